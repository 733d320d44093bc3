"""Reading files without holding a descriptor: as maps, and as streams at offsets.

Python's `mmap` holds one for as long as the map lives, and a process may often have
only 1,024. Mapping anew on demand is no way out, since the file may be gone by then.
"""

import ctypes
import errno
import functools
import io
import math
import mmap
import os
import weakref
from collections.abc import Callable
from typing import IO, Literal

import numpy as np

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_MANY_MAPS = 30_000  # Linux allows 65,530, and libraries and threads need some
_SMALL_BYTES = 1 << 20

_live = weakref.WeakSet[mmap.mmap]()

ReadAt = Callable[[int, int], bytes]  # takes an offset and a number of bytes


def mapped(
    path: str | os.PathLike[str],
    dtype: np.dtype,
    shape: tuple[int, ...],
    offset: int = 0,
    order: Literal["C", "F"] = "C",
) -> np.ndarray:
    """A read-only `np.memmap`. Once maps run short, small files are read instead."""
    size = offset + math.prod(shape) * dtype.itemsize
    if size == offset:
        return np.ndarray(shape, dtype, b"")
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < size:
            raise ValueError(f"{path} has become shorter since it was opened.")
        if size <= _SMALL_BYTES and len(_live) > _MANY_MAPS:
            return np.ndarray(shape, dtype, file.read(size), offset, order=order)
        memory = _map(file.fileno(), size)
    _live.add(memory)
    array = np.ndarray.__new__(np.memmap, shape, dtype, memory, offset, order=order)
    array.filename = os.path.abspath(path)
    array.offset = offset
    array.mode = "r"
    return array


def _map(descriptor: int, size: int) -> mmap.mmap:
    if os.name != "posix":
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
    # Python reserves the addresses, and later frees them. The file takes them over.
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        address = np.frombuffer(memory, np.uint8).ctypes.data
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if _c_mmap()(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        if error.errno == errno.ENOMEM:
            error.add_note(
                f"{len(_live):,} files are mapped. Merge the stores, or raise "
                "`sysctl vm.max_map_count` or `ulimit -v`."
            )
        raise
    return memory


@functools.cache
def _c_mmap() -> Callable[..., int | None]:
    integers = [ctypes.c_int] * 3
    arguments = [ctypes.c_void_p, ctypes.c_size_t, *integers, ctypes.c_long]
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, *arguments, use_errno=True)
    return prototype(("mmap", ctypes.CDLL(None)))


def window(read_at: ReadAt, start: int, size: int) -> IO[bytes]:
    """A seekable stream of `size` bytes from `start`. It holds no file open."""
    return io.BufferedReader(_Window(read_at, start, size))


class _Window(io.RawIOBase):
    def __init__(self, read_at: ReadAt, start: int, size: int) -> None:
        self._read_at = read_at
        self._start = start
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if origins[whence] + offset < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = origins[whence] + offset
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, count: int) -> bytes:
        count = min(count, self._size - self._position)
        if count <= 0:
            return b""
        data = self._read_at(self._start + self._position, count)
        self._position += len(data)
        return data
