"""CIFAR-10 and CIFAR-100, in their binary distribution."""

import math
import re

import numpy as np

from ..._core.messages import some_of
from ..._sources.base import Source
from ..._store.opening import wrap
from .._containers.file import DamagedFileError, File
from .._download import Download
from .._splits import number_classes
from .._tables.text import names_in
from .base import Fit, Layout, nothing_to_read, with_given_options

_SHAPE = (3, 32, 32)
_BATCH_OF_10 = re.compile(r"data_batch_([1-9])\.bin|test_batch\.bin")
_TRAINING_OF_10 = [f"data_batch_{number}.bin" for number in range(1, 6)]
_BATCHES_OF_100 = ("train.bin", "test.bin")
_NAMES_OF_10 = "batches.meta.txt"
_NAMES_OF_100 = "fine_label_names.txt"
_COARSE_NAMES = "coarse_label_names.txt"


def _batches(download: Download) -> list[File]:
    of_10 = [file for file in download.files if _BATCH_OF_10.fullmatch(file.base)]
    return of_10 or [file for file in download.files if file.base in _BATCHES_OF_100]


def _is_pickled(download: Download) -> bool:
    bases = {file.base for file in download.files}
    return bool({"data_batch_1", "test_batch"} & bases) or {"train", "meta"} <= bases


def _fit(download: Download) -> Fit:
    batches = _batches(download)
    if not batches:
        return Fit.CERTAIN if _is_pickled(download) else Fit.NONE
    has_names = any(file.base == _NAMES_OF_100 for file in download.files)
    if has_names or batches[0].base not in _BATCHES_OF_100:
        return Fit.CERTAIN
    return Fit.POSSIBLE


def _read(download: Download) -> Source:
    batches = _chosen_batches(download)
    is_100 = batches[0].base in _BATCHES_OF_100
    label_counts = {"coarse_label": 20, "label": 100} if is_100 else {"label": 10}
    rows = np.concatenate(
        [_rows(file, list(label_counts.values())) for file in batches]
    )
    pixels = rows[:, len(label_counts) :].reshape(-1, *_SHAPE)
    columns = {"image": pixels.transpose(0, 2, 3, 1)}
    for at, name in enumerate(label_counts):
        columns[name] = rows[:, at].astype(np.int32)

    classes = _names(download, _NAMES_OF_100 if is_100 else _NAMES_OF_10)
    if classes is not None:
        if len(classes) <= columns["label"].max():
            raise DamagedFileError(
                download.where, "its list of class names is too short"
            )
        if download.given.classes is not None:
            numbers, classes = number_classes(classes, download.given.classes)
            columns["label"] = np.array(numbers, np.int32)[columns["label"]]
    if coarse := _names(download, _COARSE_NAMES):
        download.metadata["categories"] = {"coarse_label": coarse}
    source = wrap(columns)
    source.classes = classes
    return with_given_options(source, download)


def _chosen_batches(download: Download) -> list[File]:
    batches = _batches(download)
    if not batches and _is_pickled(download):
        raise ValueError(
            f"{download.where} is CIFAR's pickled version, and nothing is unpickled "
            "here. Take cifar-10-binary.tar.gz or cifar-100-binary.tar.gz from the "
            "same page."
        )
    if not batches:
        raise nothing_to_read(download, "batches of CIFAR")
    if len({file.base for file in batches}) < len(batches):
        names = [file.name for file in batches]
        raise ValueError(
            f"{download.where} holds several copies of CIFAR: {some_of(names)}. Give "
            "the folder of one."
        )
    split_of = {x: "test" if x.base.startswith("test") else "train" for x in batches}
    chosen = download.choose(sorted(set(split_of.values())))
    wanted = [file for file in batches if split_of[file] in chosen]
    bases = {file.base for file in wanted}
    lacking = [base for base in _TRAINING_OF_10 if base not in bases]
    if 0 < len(lacking) < len(_TRAINING_OF_10) and not download.tree.is_named:
        raise ValueError(
            f"{download.where} lacks {some_of(lacking)}. Download it again. To "
            "read only some batches, give a pattern of their names."
        )
    download.account.use(wanted)
    download.account.set_aside(set(batches) - set(wanted))
    return sorted(wanted, key=lambda file: split_of[file] == "test")


def _rows(file: File, label_counts: list[int]) -> np.ndarray:
    """A row of bytes for each sample: its labels, and then its three colour planes."""
    width = len(label_counts) + math.prod(_SHAPE)
    data = np.frombuffer(file.read(), np.uint8)
    if len(data) == 0 or len(data) % width:
        raise DamagedFileError(
            file.where, f"its size is no multiple of {width:,} bytes"
        )
    rows = data.reshape(-1, width)
    wrong = (rows[:, : len(label_counts)] >= label_counts).any(axis=1)
    if wrong.any():
        raise DamagedFileError(
            file.where, f"row {wrong.argmax()} has no label of CIFAR's"
        )
    return rows


def _names(download: Download, base: str) -> list[str] | None:
    for file in download.files:
        if file.base == base:
            download.account.use([file])
            return names_in(file, download.given.encoding)
    return None


LAYOUT = Layout("cifar", _fit, _read)
