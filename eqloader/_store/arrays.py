"""One array on disk, as a folder in mmap-ninja's NumPy layout."""

import contextlib
import hashlib
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from .._core.files import mapped
from .._core.pool import ThreadPool
from .._sources.columns import is_numeric
from .._sources.pages import CRC, PAGE_BYTES, Bytes, Pages, crcs_of, page_count

FILE = "pages.crc32"

_PER_PAGE = PAGE_BYTES // CRC.itemsize - 1
DATA = "data.ninja"
EMPTY_DATA = b"\0"  # for an array with no elements: an empty file cannot be mapped

_BUFFER_BYTES = 1 << 17
_WORTH_A_THREAD = 1 << 20  # bytes to hash


# A CRC-32 for each page of an array, with which a part of it can be checked.
#
# They are in a file beside the array's data. That is read in parts too, so each of its
# own pages ends with a CRC-32 of the rest, which starts from the page's number.


_FULL_BYTES = _PER_PAGE * CRC.itemsize


class Encoder:
    """Turns an array's bytes, as they come, into those of its file of checksums."""

    def __init__(self) -> None:
        self._waiting = b""
        self._pages = 0

    def add(self, contents: Bytes) -> bytes:
        """Take whole pages, or the array's end."""
        crcs = self._waiting + crcs_of(contents).tobytes()
        full = len(crcs) - len(crcs) % _FULL_BYTES
        self._waiting = crcs[full:]
        starts = range(0, full, _FULL_BYTES)
        return b"".join(self._sealed(crcs[at : at + _FULL_BYTES]) for at in starts)

    def finish(self) -> bytes:
        return self._sealed(self._waiting) if self._waiting else b""

    def _sealed(self, crcs: bytes) -> bytes:
        self._pages += 1
        return crcs + _seal(crcs, self._pages - 1)


def are_sealed(contents: bytes, offset: int) -> bool:
    """Whether some pages of the file of checksums, from `offset` on, are intact."""
    for at in range(0, len(contents), PAGE_BYTES):
        page = contents[at : at + PAGE_BYTES]
        crcs = page[: -CRC.itemsize]
        if crcs + _seal(crcs, (offset + at) // PAGE_BYTES) != page:
            return False
    return True


def places_of(pages: Pages) -> Pages:
    """Where the CRCs of these pages are, if the file of checksums is read as CRCs."""
    return pages + pages // _PER_PAGE


def file_size(array_bytes: int) -> int:
    """The size of the file of checksums. An array of one page has none."""
    pages = page_count(array_bytes)
    if pages <= 1:
        return 0
    return (pages + -(-pages // _PER_PAGE)) * CRC.itemsize


def _seal(crcs: bytes, number: int) -> bytes:
    return zlib.crc32(crcs, number).to_bytes(CRC.itemsize, "little")


class ArrayEntry(TypedDict):
    """What the manifest says of one array."""

    dtype: str
    shape: list[int]
    sha256: str


class ArrayWriter:
    """Appends to an array.

    mmap-ninja's own writers go through a map, where a full disk is a SIGBUS and not an
    exception, and they cannot start from an empty array. So this uses plain writes. It
    keeps no file open between them, since a store may have thousands of arrays.

    Attributes:
        nbytes: The size of what has been appended.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.nbytes = 0
        self._folder = folder
        self._buffer = bytearray()
        self._hash = hashlib.sha256()
        self._checksums = Encoder()

    def append(self, contents: Bytes) -> None:
        self.nbytes += len(contents)
        if len(self._buffer) + len(contents) < _BUFFER_BYTES:
            self._buffer += contents
            return
        # Only whole pages are written, and the bulk of `contents` with no copy.
        view = memoryview(contents)
        head = view[: -len(self._buffer) % PAGE_BYTES]
        rest = view[len(head) :]
        self._buffer += head
        if rest:
            bulk = len(rest) - len(rest) % PAGE_BYTES
            self._write(self._buffer)
            self._write(rest[:bulk])
            self._buffer = bytearray(rest[bulk:])

    def extend(self, values: np.ndarray) -> None:
        self.append(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def finish(self, dtype: np.dtype, shape: Sequence[int]) -> ArrayEntry:
        """Make the array durable, and return its entry in the manifest."""
        if math.prod(shape) == 0:
            self.append(EMPTY_DATA)
        self.close()
        _add_to(self._folder / DATA, b"", durably=True)
        if file_size(self.nbytes):
            last = self._checksums.finish()
            _add_to(self._folder / FILE, last, durably=True)
        entry = ArrayEntry(
            dtype=dtype.name, shape=list(shape), sha256=self._hash.hexdigest()
        )
        for name, contents in _header_files(entry).items():
            write_durably(self._folder / name, contents)
        sync_folder(self._folder)
        return entry

    def close(self) -> None:
        """Write what is buffered. Nothing more can be appended."""
        self._write(self._buffer)
        self._buffer = bytearray()

    def _write(self, contents: Bytes) -> None:
        def store() -> None:
            _add_to(self._folder / DATA, contents)
            if checksums := self._checksums.add(contents):
                _add_to(self._folder / FILE, checksums)

        jobs = [store, lambda: self._hash.update(contents)]
        threads = len(jobs) if len(contents) >= _WORTH_A_THREAD else 1
        with contextlib.closing(ThreadPool(threads)) as pool:
            pool.map(lambda job: job(), jobs)


def open_array(folder: Path, entry: ArrayEntry) -> np.ndarray:
    """Map an array, read-only, once its files agree with the manifest.

    Raises:
        ValueError: With the rest of a sentence that starts with the field's name.
    """
    dtype = checked_dtype(entry)
    for name, contents in _header_files(entry).items():
        if (folder / name).read_bytes() != contents:
            raise ValueError(f"has a {name} that contradicts the manifest")
    _check_size(folder / DATA, max(size_in_bytes(entry), len(EMPTY_DATA)), "is")
    return np.asarray(mapped(folder / DATA, dtype, tuple(entry["shape"])))


def open_page_checksums(folder: Path, entry: ArrayEntry) -> np.ndarray:
    """The same for the file of checksums of an array that has one."""
    file = folder / FILE
    size = file_size(size_in_bytes(entry))
    _check_size(file, size, f"has a {file.name} that is")
    if size <= PAGE_BYTES:  # maps are scarce
        return np.frombuffer(file.read_bytes(), CRC)
    return np.asarray(mapped(file, CRC, (size // CRC.itemsize,)))


def _check_size(file: Path, expected: int, start_of_fault: str) -> None:
    size = file.stat().st_size
    if size != expected:
        fault = "truncated" if size < expected else "too long"
        raise ValueError(
            f"{start_of_fault} {fault}, with {size:,} bytes in place of {expected:,}"
        )


def checked_dtype(entry: ArrayEntry) -> np.dtype:
    dtype = np.dtype(entry["dtype"])
    if not is_numeric(dtype):
        raise ValueError(f"has the dtype {dtype}, which a store cannot hold")
    return dtype


def size_in_bytes(entry: ArrayEntry) -> int:
    return math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize


def _header_files(entry: ArrayEntry) -> dict[str, bytes]:
    """The small files from which mmap-ninja learns how to read the data."""
    return {
        "type.ninja": b"numpy",
        "order.ninja": b"C",
        "dtype.ninja": entry["dtype"].encode(),
        "shape.ninja": np.array(entry["shape"], "<u8").tobytes(),
    }


def write_durably(path: Path, contents: bytes) -> None:
    """Write a new file, and wait until it is on the disk."""
    _add_to(path, contents, durably=True)


def _add_to(path: Path, contents: Bytes, durably: bool = False) -> None:
    with open(path, "ab") as file:
        file.write(contents)
        if durably:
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
