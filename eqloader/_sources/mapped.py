"""Gathering samples, with read-ahead for those that are mapped but not in memory.

A page fault reads one place at a time, along with much that is not wanted. Asking for
all of a batch's samples first lets the disk fetch just those, and at once.
"""

import math
import mmap
import threading
from collections.abc import Iterable

import numpy as np

from .._core.buffers import empty
from .._core.pool import Pool
from .base import Indices

_PIECE_BYTES = 1 << 22  # the least that is worth handing to another thread
_QUIET_GATHERS = 4  # after so many with no use of a disk, the data counts as in memory
_CAN_ADVISE = hasattr(mmap, "MADV_WILLNEED")


class _DiskHistory(threading.local):
    """What one thread has seen of the process's use of disks."""

    reads: int | None = None
    quiet_gathers: int = 0


_history = _DiskHistory()


def gather(array: np.ndarray, indices: Indices, pool: Pool) -> np.ndarray:
    """`array[indices]` for indices that are known to be in range."""
    sample = array[:1]
    if sample.nbytes >= mmap.PAGESIZE and sample.flags.c_contiguous and disk_was_read():
        starts = indices.astype(np.int64) * array.strides[0]
        ends = starts + sample.nbytes
        read_ahead(array, starts.tolist(), ends.tolist())
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array[indices]  # `take` would copy all of `array` first

    # In its default mode, `take` would fill a buffer of its own and copy that to `out`.
    out = empty((len(indices), *array.shape[1:]), array.dtype, reuse=True)
    if out.nbytes <= 2 * _PIECE_BYTES:
        return array.take(indices, axis=0, out=out, mode="clip")

    # One piece for each thread, since each new piece has to wait for the GIL.
    pieces = min(pool.size, out.nbytes // _PIECE_BYTES)
    piece_rows = math.ceil(len(indices) / pieces)

    def gather_piece(first_row: int) -> None:
        rows = slice(first_row, first_row + piece_rows)
        array.take(indices[rows], axis=0, out=out[rows], mode="clip")

    pool.map(gather_piece, range(0, len(indices), piece_rows))
    return out


def read_ahead(array: np.ndarray, starts: Iterable[int], ends: Iterable[int]) -> None:
    """If `array` is mapped, start to load these ranges of its bytes."""
    memory: object = array
    while isinstance(memory, np.ndarray):
        memory = memory.base
    if not (_CAN_ADVISE and isinstance(memory, mmap.mmap)):
        return
    array_offset = array.ctypes.data - np.frombuffer(memory, np.uint8).ctypes.data
    for start, end in zip(starts, ends, strict=True):
        if end > start:
            first = array_offset + start
            first -= first % mmap.PAGESIZE  # advice has to start at a page's boundary
            memory.madvise(mmap.MADV_WILLNEED, first, array_offset + end - first)


def disk_was_read() -> bool:
    """Whether this process has used a disk since this thread's last few gathers.

    On samples that are in memory already, the advice costs a tenth of the copy.
    """
    if not _CAN_ADVISE:
        return False
    import resource  # POSIX only

    usage = resource.getrusage(resource.RUSAGE_SELF)
    reads = usage.ru_inblock + usage.ru_majflt
    if reads == _history.reads:
        _history.quiet_gathers += 1
    else:
        _history.reads = reads
        _history.quiet_gathers = 0
    return _history.quiet_gathers < _QUIET_GATHERS
