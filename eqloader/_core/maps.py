"""Mapping a file without keeping a descriptor of it.

Python's `mmap` holds one for as long as the map lives, and a process may often have
only 1,024. Mapping anew on demand is no way out, since the file may be gone by then.
"""

import ctypes
import errno
import functools
import math
import mmap
import os
import weakref
from collections.abc import Callable
from typing import Literal

import numpy as np

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_MANY_MAPS = 30_000  # Linux allows 65,530, and libraries and threads need some
_SMALL_BYTES = 1 << 20

_live = weakref.WeakSet[mmap.mmap]()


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
