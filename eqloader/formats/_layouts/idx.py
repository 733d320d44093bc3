"""IDX files: MNIST and its relatives."""

import collections
import math
import re
import struct
import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np

from ..._core.messages import option
from ..._sources.base import Source
from ..._store.opening import wrap
from .._containers.file import File, file_on_disk
from .._download import Download
from .._splits import NO_SPLIT
from .base import Fit, Layout, end_to_end, nothing_to_read, with_given_options

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NAME = re.compile(
    r"([^.].*?)??[-_.]?(images|labels)[-.]idx\d[-.]\w+(\.gz)?", re.IGNORECASE
)
_ANY_NAME = re.compile(r"[-.]idx\d?\b", re.IGNORECASE)
_PIECE_BYTES = 1 << 20


def _set_of(file: File) -> str | None:
    """The start of a file's name, such as `train`."""
    match = _NAME.fullmatch(file.base)
    return None if match is None else (match[1] or "").lower()


def _sets(files: Iterable[File], part: str) -> dict[str, File]:
    """The images or the labels of each set, by the start of their names.

    Of several copies, the one in the fewest folders wins, and then an unpacked one.
    """
    found = {}
    for file in sorted(files, key=lambda file: (file.name.count("/"), file.name)):
        match = _NAME.fullmatch(file.base)
        if match and match[2].lower() == part:
            found.setdefault(_set_of(file), file)
    return found


def _fit(download: Download) -> Fit:
    if download.tree.is_named:
        is_idx = all(_ANY_NAME.search(file.base) for file in download.files)
    else:
        is_idx = bool(_sets(download.files, "images"))
    return Fit.CERTAIN if is_idx else Fit.NONE


def _read(download: Download) -> Source:
    if len(download.files) == 1:
        (images,) = download.files
        match = _NAME.fullmatch(images.base)
        if match and match[2].lower() == "labels":
            raise ValueError(
                f"{images.where} holds labels. Name the images' file, or the folder."
            )
        sets = {_set_of(images) or NO_SPLIT: images}
        labels = _sets(_neighbours(images, download), "labels") if match else {}
    else:
        _check_one_dataset(download)
        sets = _sets(download.files, "images")
        labels = _sets(download.files, "labels")
    if not sets:
        raise nothing_to_read(download, "IDX file of images")

    chosen = download.choose(sets, default="train")
    if download.label_files:
        if len(chosen) > 1 or len(download.label_files) > 1:
            raise ValueError(f"{option('labels')} must be one file, for one split.")
        labels = {chosen[0]: download.label_files[0]}
    parts = [_read_set(sets[name], labels.get(name)) for name in chosen]
    # A packed copy beside an unpacked one holds nothing more.
    download.account.use(file for file in download.files if _set_of(file) in chosen)
    download.account.use([*download.label_files, *(sets[name] for name in chosen)])
    source = end_to_end(parts)
    return with_given_options(source, download)


def _check_one_dataset(download: Download) -> None:
    """MNIST and Fashion-MNIST name their files alike."""
    folders = collections.defaultdict(set)  # for each set
    for file in download.files:
        if (name := _set_of(file)) is not None:
            # Some archives wrap each file in a folder of its own name.
            parts = file.name.split("/")
            folders[name].add("/".join(x for x in parts if not _NAME.fullmatch(x)))
    for own in folders.values():
        if len(own) > 1 and "" not in own:
            raise ValueError(
                f"{download.where} holds IDX files in the folders {sorted(own)}. Give "
                "the path of one of them."
            )


def _neighbours(file: File, download: Download) -> list[File]:
    if file.path is None:
        inside = file.name.removesuffix(file.base)
        return [x for x in download.tree.around if x.name == inside + x.base]
    folder = file.path.parent
    return [file_on_disk(folder, x.name) for x in folder.iterdir() if x.is_file()]


def _read_set(images: File, labels: File | None) -> Source:
    data = {"image": _array(images)}
    if labels is not None:
        label = _array(labels)
        if len(label) != len(data["image"]):
            raise ValueError(
                f"{images.where} has {len(data['image']):,} images, but {labels.where} "
                f"has {len(label):,} labels. They must be from the same set."
            )
        data["label"] = label.astype(np.int32) if label.dtype.kind in "iu" else label
    return wrap(data)


def _array(file: File) -> np.ndarray:
    """Map the file, or a temporary copy of it unpacked."""
    with file.decompressed() as stream:
        dtype, shape = _header(stream, file)
        claimed = math.prod(shape) * dtype.itemsize
        if file.path is not None and not file.is_compressed():
            start = struct.calcsize(f">HBB{len(shape)}I")
            _check_size(file, claimed, file.path.stat().st_size - start)
            return np.memmap(file.path, dtype, "r", start, shape)
        with tempfile.TemporaryFile() as copy:
            while copy.tell() <= claimed and (piece := stream.read(_PIECE_BYTES)):
                copy.write(piece)
            _check_size(file, claimed, copy.tell())
            copy.flush()
            return np.memmap(copy, dtype, "r", 0, shape)


def _header(stream: IO[bytes], file: File) -> tuple[np.dtype, tuple[int, ...]]:
    not_idx = ValueError(
        f"{file.where} is not an IDX file with data in it. Download it again."
    )
    try:
        zeros, code, axes = struct.unpack(">HBB", stream.read(4))
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
    except struct.error:
        raise not_idx from None
    if zeros or code not in _DTYPES or not shape or 0 in shape:
        raise not_idx
    return np.dtype(_DTYPES[code]), shape


def _check_size(file: File, claimed: int, held: int) -> None:
    if claimed != held:
        raise ValueError(
            f"The header of {file.where} claims {claimed:,} bytes of data, but the "
            f"file holds {'fewer' if held < claimed else 'more'}. Download it again."
        )


LAYOUT = Layout("idx", _fit, _read, ["labels"])
