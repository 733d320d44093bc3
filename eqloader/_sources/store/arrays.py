"""One array on disk, as a folder in mmap-ninja's NumPy layout."""

import hashlib
import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..columns import is_numeric

DATA = "data.ninja"

_BUFFER_BYTES = 1 << 18
_EMPTY_DATA = b"\0"  # for an array with no elements: an empty file cannot be mapped


class ArrayEntry(TypedDict):
    """What the manifest says of one array."""

    dtype: str
    shape: list[int]
    sha256: str


class ArrayWriter:
    """Appends to an array.

    mmap-ninja's own writers go through a map, where a full disk is a SIGBUS and not an
    exception, and they cannot start from an empty array. So this uses plain writes.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._file = io.BufferedWriter(io.FileIO(folder / DATA, "w"), _BUFFER_BYTES)
        self._hash = hashlib.sha256()

    def append(self, values: np.ndarray | bytes | memoryview) -> None:
        if isinstance(values, np.ndarray):
            values = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        self._file.write(values)
        self._hash.update(values)

    def finish(self, dtype: np.dtype, shape: Sequence[int]) -> ArrayEntry:
        """Make the array durable, and return its entry in the manifest."""
        if math.prod(shape) == 0:
            self.append(_EMPTY_DATA)
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        entry = ArrayEntry(
            dtype=dtype.name, shape=list(shape), sha256=self._hash.hexdigest()
        )
        for name, contents in _header_files(entry).items():
            write_durably(self._folder / name, contents)
        sync_folder(self._folder)
        return entry

    def close(self) -> None:
        """Write what is buffered, for an array that will be read back and dropped."""
        self._file.close()

    def abandon(self) -> None:
        """Close the file without trying to write what is still buffered."""
        self._file.raw.close()


def open_array(folder: Path, entry: ArrayEntry) -> np.ndarray:
    """Map an array, read-only, once its files agree with the manifest.

    Raises:
        ValueError: With the rest of a sentence that starts with the field's name.
    """
    import mmap_ninja  # here, so that data in memory can be loaded without it

    dtype = np.dtype(entry["dtype"])
    if not is_numeric(dtype):
        raise ValueError(f"has the dtype {dtype}, which a store cannot hold")
    for name, contents in _header_files(entry).items():
        if (folder / name).read_bytes() != contents:
            raise ValueError(f"has a {name} that contradicts the manifest")
    expected = max(size_in_bytes(entry), len(_EMPTY_DATA))
    size = (folder / DATA).stat().st_size
    sizes = f"with {size:,} bytes in place of {expected:,}"
    if size < expected:
        raise ValueError(f"is truncated, {sizes}")
    if size > expected:
        raise ValueError(f"is too long, {sizes}")
    return np.asarray(mmap_ninja.np_open_existing(folder, mode="r"))


def size_in_bytes(entry: ArrayEntry) -> int:
    return math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize


def is_intact(array: np.ndarray, entry: ArrayEntry) -> bool:
    """Whether a mapped array still has the checksum that it was written with."""
    contents = _EMPTY_DATA
    if array.size > 0:
        contents = array.reshape(-1).view(np.uint8).data
    return hashlib.sha256(contents).hexdigest() == entry["sha256"]


def _header_files(entry: ArrayEntry) -> dict[str, bytes]:
    """The small files from which mmap-ninja learns how to read the data."""
    return {
        "type.ninja": b"numpy",
        "order.ninja": b"C",
        "dtype.ninja": entry["dtype"].encode(),
        "shape.ninja": np.array(entry["shape"], "<u8").tobytes(),
    }


def write_durably(path: Path, contents: bytes) -> None:
    """Write a file, and wait until it is on the disk."""
    with open(path, "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Wait until a folder's list of files is on the disk, where the system can."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
