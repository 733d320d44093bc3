"""IDX files: MNIST and its relatives."""

import gzip
import math
import re
import struct
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from .._core.messages import option
from .._sources.adapters import as_source
from .._sources.base import Source

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NAME = re.compile(
    r"([^.].*?)??[-_.]?(images|labels)[-.]idx\d[-.]\w+(\.gz)?", re.IGNORECASE
)
_BEST_GZIP_RATIO = 1032
_CHUNK = 1 << 20


def is_idx(path: Path) -> bool:
    """Whether a file is named as IDX files are, or a folder holds such a file."""
    if path.is_dir():
        return bool(_sets(path, "images"))
    return re.search(r"[-.]idx\d?\b", path.name, re.IGNORECASE) is not None


def _sets(folder: Path, part: str) -> dict[str, Path]:
    """The images or the labels of each set in a folder, by the start of their names."""
    found = {}
    for path in sorted(folder.iterdir(), reverse=True):  # so unpacked files win
        if (
            (match := _NAME.fullmatch(path.name))
            and match[2].lower() == part
            and path.is_file()
        ):
            found[(match[1] or "").lower()] = path
    return found


def read_idx(
    path: Path, split: str | None = None, labels: Path | None = None
) -> Source:
    """The fields `image` and `label`, from a folder or from a file of images."""
    if path.is_dir():
        path = _choose(path, split)
    if labels is None and (match := _NAME.fullmatch(path.name)):
        if match[2].lower() == "labels":
            raise ValueError(
                f"{path} holds labels. Name the images' file, or the folder."
            )
        labels = _sets(path.parent, "labels").get((match[1] or "").lower())
    data = {"image": _array(path)}
    if labels is not None:
        label = _array(labels)
        if len(label) != len(data["image"]):
            raise ValueError(
                f"{path} has {len(data['image']):,} images, but {labels} has "
                f"{len(label):,} labels. They must be from the same set."
            )
        data["label"] = label.astype(np.int32) if label.dtype.kind in "iu" else label
    return as_source(data)


def _choose(folder: Path, split: str | None) -> Path:
    sets = _sets(folder, "images")
    wanted = (split or "train").lower()
    words = {"test", "t10k"} if wanted in ("test", "t10k") else {wanted}
    matches = [n for n in sets if n == wanted or words & set(re.split("[-_.]", n))]
    matches = list(sets) if split is None and len(sets) == 1 else matches
    if len(matches) != 1:
        raise ValueError(
            f"{folder} holds the sets {sorted(sets)}. Pick one with {option('split')}."
        )
    return sets[matches[0]]


def _array(path: Path) -> np.ndarray:
    """Map the file, or a temporary copy of it unpacked."""
    size = path.stat().st_size
    with open(path, "rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        if not zipped:
            dtype, shape, claimed = _header(file, path)
            _check_size(path, claimed, size - file.tell())
            return np.memmap(file, dtype, "r", file.tell(), shape)
        try:
            with gzip.open(file) as stream, tempfile.TemporaryFile() as copy:
                dtype, shape, claimed = _header(stream, path)
                if claimed > _BEST_GZIP_RATIO * size:
                    _check_size(path, claimed, size)
                while copy.tell() <= claimed and (chunk := stream.read(_CHUNK)):
                    copy.write(chunk)
                _check_size(path, claimed, copy.tell())
                copy.flush()
                return np.memmap(copy, dtype, "r", 0, shape)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(
                f"{path} is damaged: {error}. Download it again."
            ) from None


def _header(file: Any, path: Path) -> tuple[np.dtype, tuple[int, ...], int]:
    try:
        zeros, code, axes = struct.unpack(">HBB", file.read(4))
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
    except struct.error:
        zeros, code, shape = 1, 0, ()
    if zeros or code not in _DTYPES or not shape or 0 in shape:
        raise ValueError(
            f"{path} is not an IDX file with data in it. Download it again."
        )
    dtype = np.dtype(_DTYPES[code])
    return dtype, shape, math.prod(shape) * dtype.itemsize


def _check_size(path: Path, claimed: int, held: int) -> None:
    if claimed != held:
        raise ValueError(
            f"The header of {path} claims {claimed:,} bytes of data, but the file "
            f"holds {'fewer' if held < claimed else 'more'}. Download it again."
        )
