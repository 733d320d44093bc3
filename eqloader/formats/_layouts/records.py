"""TFDS's folders, and bare files in TFRecord or ArrayRecord."""

import dataclasses
import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..._core.files import window
from ..._core.messages import option, some_of
from ..._sources.base import Source
from ..._sources.file_kinds import DATA_SUFFIXES, has_image_suffix, is_document
from .._containers.file import DamagedFileError, File, Spool
from .._download import Download
from .._records.examples import Examples, RawRecords, example_type
from .._records.features import evident_features, stated_features, wanted_features
from .._records.record_files import (
    ArrayRecords,
    Records,
    TfRecords,
    is_array_record,
    is_plain_tfrecord,
    is_tfrecord,
    unpacked,
)
from .._records.shards import compressed
from .._shards import chosen_shards
from .base import Fit, Layout, nothing_to_read

_FEATURES = "features.json"
_INFO = "dataset_info.json"
_KINDS = {"tfrecord": TfRecords, "array_record": ArrayRecords}
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_OTHER_SUFFIXES = (DATA_SUFFIXES - {".tfrecord", ".bin"}) | {".txt", ".md"}
_FILES_LOOKED_AT = 4
_EVENTS = re.compile(r"(^|/)events\.out\.tfevents")  # TensorBoard's logs


def _folders(download: Download) -> list[str]:
    """The start of the paths in each of TFDS's folders."""
    names = {file.name for file in download.files}
    starts = [
        x.name.removesuffix(_FEATURES) for x in download.files if x.base == _FEATURES
    ]
    return [start for start in starts if start + _INFO in names]


def _fit_tfds(download: Download) -> Fit:
    return Fit.CERTAIN if _folders(download) else Fit.NONE


def _json(file: File) -> Any:
    try:
        return json.loads(file.read())
    except ValueError as error:
        raise DamagedFileError(file.where, error) from None


def _read_tfds(download: Download) -> Source:
    folders = _folders(download)
    if not folders:
        raise nothing_to_read(download, f"{_FEATURES} beside a {_INFO}")
    if len(folders) > 1:
        raise ValueError(
            f"{download.where} holds several of TFDS's datasets or versions: "
            f"{some_of(folders)}. Give the path of one."
        )
    start = folders[0]
    files = {
        x.name.removeprefix(start): x
        for x in download.files
        if x.name.startswith(start)
    }
    download.account.set_aside(files.values())
    info, description = _json(files[_INFO]), _json(files[_FEATURES])
    kind = _KINDS.get(info.get("fileFormat", "tfrecord"))
    if kind is None or "pythonClassName" not in description:
        raise ValueError(
            f"{download.where} is from a TFDS before 4.5, or is in neither TFRecord "
            "nor ArrayRecord. Prepare it again with `file_format='array_record'`."
        )

    def names_in(name: str) -> tuple[str, ...] | None:
        lines = files[name].read().decode().split("\n") if name in files else []
        return tuple(filter(None, map(str.strip, lines))) or None

    stated = stated_features(description, names_in)
    features = wanted_features(stated, download.given.fields, download.where)
    splits = {split["name"]: split for split in info.get("splits", [])}
    lengths = {}
    for name in download.choose(splits):
        lengths |= _shard_lengths(info, splits[name])
    if missing := [name for name in lengths if name not in files]:
        raise ValueError(
            f"{download.where} lacks the shards {some_of(missing)}. Download the rest."
        )
    shards = [files[name] for name in lengths]
    download.account.use([*shards, files[_INFO], files[_FEATURES]])
    records = _opened(download, kind, shards)
    edges = records.shards.edges.tolist()
    for file, length, first, end in zip(
        shards, lengths.values(), edges, edges[1:], strict=False
    ):
        if end - first != length:
            reason = f"it has {end - first:,} records, and {_INFO} says {length:,}"
            raise DamagedFileError(file.where, reason)
    return download.given.give_classes(Examples(records, features), download.where)


def _shard_lengths(info: Mapping[str, Any], split: Mapping[str, Any]) -> dict[str, int]:
    lengths = list(map(int, split.get("shardLengths", [])))
    digits = max(5, len(str(len(lengths))))
    total = f"{len(lengths):0{digits}}"
    found = {}
    for number, length in enumerate(lengths):
        values = {
            "DATASET": info["name"],
            "SPLIT": split["name"],
            "FILEFORMAT": info.get("fileFormat", "tfrecord"),
            "SHARD_INDEX": f"{number:0{digits}}",
            "NUM_SHARDS": total,
            "SHARD_X_OF_Y": f"{number:0{digits}}-of-{total}",
        }
        name = split.get("filepathTemplate", _TEMPLATE)
        for key, value in values.items():
            name = name.replace(f"{{{key}}}", value)
        found[posixpath.normpath(name)] = length
    return found


def _opened(download: Download, kind: Any, shards: Sequence[File]) -> Records:
    """To pack TFRecord that is compressed, it is first unpacked."""
    access = download.given.access
    spool = None
    plain = list(shards)
    for at, file in enumerate(shards if kind is TfRecords else ()):
        if spool is None and at > 0:  # the first tells for all
            break
        is_compressed = file.byte_count() > 0 and not is_plain_tfrecord(file)
        is_compressed = is_compressed and is_tfrecord(file)
        if access.in_place and (is_compressed or not file.stays_in_place):
            raise compressed(download, file)
        if is_compressed or not file.is_seekable:
            spool = spool or Spool()
            with unpacked(file) if is_compressed else file.open() as stream:
                start, size = spool.add(stream)
            opener = partial(window, spool.read_at, start, size)
            copy = {"size": size, "open": opener, "location": None, "remote": None}
            plain[at] = dataclasses.replace(file, **copy, is_seekable=True)
    records = kind(plain, access.cache.folder)
    if not len(records.shards):
        raise nothing_to_read(download, "records")
    return records


def _candidates(download: Download) -> list[File]:
    """Their names are often as bare as `train-00000-of-01024`."""
    return [
        file
        for file in download.files
        if file.suffix not in _OTHER_SUFFIXES and not has_image_suffix(file.name)
        if not is_document(file.name) and not _EVENTS.search(file.name)
    ]


def _fit_bare(has_mark: Callable[[File], bool], download: Download) -> Fit:
    if not any(map(has_mark, _candidates(download)[:_FILES_LOOKED_AT])):
        return Fit.NONE
    if _folders(download) or download.images:
        return Fit.POSSIBLE
    return Fit.CERTAIN


def _read_bare(
    kind: Any, has_mark: Callable[[File], bool], download: Download
) -> Source:
    candidates = _candidates(download)
    first = next(filter(has_mark, candidates), None)
    if first is None:
        raise nothing_to_read(download, "records of that kind")
    # A damaged shard has lost its mark, and is known by being named like the first.
    shape = re.sub("[0-9]+", "", first.base)
    files = [
        x for x in candidates if re.sub("[0-9]+", "", x.base) == shape or has_mark(x)
    ]
    records = _opened(download, kind, chosen_shards(download, files))
    example_type()
    given = download.given
    features = evident_features(kind, records, given.access.cache.folder)
    if features is not None:
        features = wanted_features(features, given.fields, download.where)
        return given.give_classes(Examples(records, features), download.where)
    if given.fields is not None:
        raise ValueError(
            f"The records of {download.where} are no `tf.train.Example`, so each is "
            f"read as bytes. Leave {option('fields')} out."
        )
    return RawRecords(records)


def _bare(name: str, kind: Any, has_mark: Callable[[File], bool]) -> Layout:
    fit, read = partial(_fit_bare, has_mark), partial(_read_bare, kind, has_mark)
    return Layout(name, fit, read, lists_classes=True)


TFDS = Layout("tfds", _fit_tfds, _read_tfds, lists_classes=True)
TFRECORD = _bare("tfrecord", TfRecords, is_tfrecord)
ARRAY_RECORD = _bare("array-record", ArrayRecords, is_array_record)
