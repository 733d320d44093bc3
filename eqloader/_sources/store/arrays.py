"""One array on disk, as a folder in mmap-ninja's NumPy layout."""

import hashlib
import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..columns import is_numeric

DATA = "data.ninja"


class ArrayWriter:
    """Appends to an array.

    mmap-ninja's own writers go through a map, where a full disk is a SIGBUS and not an
    exception, and they cannot start from an empty array. So this uses plain writes.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._file = io.BufferedWriter(io.FileIO(folder / DATA, "w"), 1 << 18)
        self._hash = hashlib.sha256()

    def append(self, values: np.ndarray | bytes | memoryview) -> None:
        if isinstance(values, np.ndarray):
            values = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        self._file.write(values)
        self._hash.update(values)

    def finish(self, dtype: np.dtype, shape: tuple[int, ...]) -> dict[str, Any]:
        """Make the array durable, and return its entry in the manifest."""
        if math.prod(shape) == 0:
            self.append(b"\0")  # an empty file cannot be mapped
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        entry = {"dtype": dtype.name, "shape": list(shape)}
        for name, contents in _headers(entry).items():
            write_durably(self._folder / name, contents)
        sync_folder(self._folder)
        return {**entry, "sha256": self._hash.hexdigest()}

    def abandon(self) -> None:
        """Close the file without trying to write what is still buffered."""
        self._file.raw.close()


def open_array(folder: Path, entry: dict[str, Any]) -> np.ndarray:
    """Map an array, read-only, once its files agree with the manifest."""
    import mmap_ninja  # here, so that data in memory can be loaded without it

    dtype = np.dtype(entry["dtype"])
    if not is_numeric(dtype):
        raise ValueError(f"has the dtype {dtype}, which a store cannot hold")
    for name, contents in _headers(entry).items():
        if (folder / name).read_bytes() != contents:
            raise ValueError(f"has a {name} that contradicts the manifest")
    expected = max(1, math.prod(entry["shape"]) * dtype.itemsize)
    size = (folder / DATA).stat().st_size
    if size != expected:
        fault = "is truncated" if size < expected else "is too long"
        raise ValueError(f"{fault}, with {size:,} bytes in place of {expected:,}")
    return np.asarray(mmap_ninja.np_open_existing(folder, mode="r"))


def is_intact(array: np.ndarray, entry: dict[str, Any]) -> bool:
    """Whether a mapped array still has the checksum that it was written with."""
    contents = array.reshape(-1).view(np.uint8).data if array.size else b"\0"
    return hashlib.sha256(contents).hexdigest() == entry["sha256"]


def _headers(entry: dict[str, Any]) -> dict[str, bytes]:
    return {
        "type.ninja": b"numpy",
        "order.ninja": b"C",
        "dtype.ninja": entry["dtype"].encode(),
        "shape.ninja": np.array(entry["shape"], "<u8").tobytes(),
    }


def write_durably(path: Path, contents: bytes) -> None:
    with open(path, "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
