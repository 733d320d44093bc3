"""Gathering rows, with read-ahead for those that are mapped but not in memory.

A page fault reads one place at a time, along with much that is not wanted. Asking for
all of a batch's rows first lets the disk fetch just those, and at once.
"""

import mmap
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.buffers import empty
from .._core.pool import Pool

_PIECE_BYTES = 1 << 22  # the least that is worth handing to another thread
_CAN_ADVISE = hasattr(mmap, "MADV_WILLNEED")
_thread = threading.local()


def gather(array: np.ndarray, indices: np.ndarray, pool: Pool) -> np.ndarray:
    """`array[indices]` for indices that are known to be in range."""
    row = array[:1]
    if row.nbytes >= mmap.PAGESIZE and row.flags.c_contiguous and disk_was_read():
        starts = indices.astype(np.int64) * array.strides[0]
        read_ahead(array, starts.tolist(), (starts + row.nbytes).tolist())
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array[indices]  # `take` would copy all of `array` first
    out = empty((len(indices), *array.shape[1:]), array.dtype, reuse=True)
    if out.nbytes <= 2 * _PIECE_BYTES:
        return array.take(indices, axis=0, out=out, mode="clip")
    # One piece for each thread, since each new piece has to wait for the GIL.
    step = -(-len(indices) // min(pool.size, out.nbytes // _PIECE_BYTES))

    def piece(at: int) -> None:
        array.take(
            indices[at : at + step], axis=0, out=out[at : at + step], mode="clip"
        )

    pool.map(piece, range(0, len(indices), step))
    return out


def read_ahead(array: np.ndarray, starts: Iterable[int], ends: Iterable[int]) -> None:
    """If `array` is mapped, start to load these ranges of its bytes."""
    file: Any = array
    while isinstance(file, np.ndarray):
        file = file.base
    if _CAN_ADVISE and isinstance(file, mmap.mmap):
        shift = array.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data
        for start, end in zip(starts, ends, strict=True):
            if end > start:
                page = (start + shift) // mmap.PAGESIZE * mmap.PAGESIZE
                file.madvise(mmap.MADV_WILLNEED, page, end + shift - page)


def disk_was_read() -> bool:
    """Whether this process has used a disk since this thread's last few gathers.

    On rows that are in memory already, the advice costs a tenth of the copy.
    """
    if not _CAN_ADVISE:
        return False
    import resource  # POSIX only

    usage = resource.getrusage(resource.RUSAGE_SELF)
    earlier, quiet = getattr(_thread, "history", (None, 0))
    reads = usage.ru_inblock + usage.ru_majflt
    _thread.history = reads, quiet + 1 if reads == earlier else 0
    return _thread.history[1] < 4
