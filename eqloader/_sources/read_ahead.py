"""Asking the disk for just the pages that a batch needs of a mapped array.

A page fault reads one place at a time, along with much that is not wanted. Asking for
all of a batch's pages first lets the disk fetch just those, and at once. For pages that
are in memory the request is wasted, so it is made only while the process uses a disk.
"""

import mmap
import threading
import weakref
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from jaxtyping import Int

_Bytes = Int[np.ndarray, " spans"]  # offsets from an array's first item

_CAN_ADVISE = hasattr(mmap, "MADV_WILLNEED")
_QUIET_READS = 4  # after so many with no use of a disk, a map counts as in memory
_TRIAL_SPANS = 64  # enough to tell whether a map is in memory
_MAX_SPANS = 1 << 20


class _History:
    """What one thread has seen of the process's use of disks, as it read one map."""

    def __init__(self) -> None:
        self._disk_reads = disk_reads()
        self._quiet_reads = 0
        self.has_seen_disk = False

    def look(self) -> bool:
        """Whether a disk has been used since the last few looks."""
        latest = disk_reads()
        self._quiet_reads += 1
        if latest != self._disk_reads:
            self._disk_reads = latest
            self._quiet_reads = 0
            self.has_seen_disk = True
        return self._quiet_reads <= _QUIET_READS


class _Histories(threading.local):
    def __init__(self) -> None:
        self.by_map = weakref.WeakKeyDictionary[mmap.mmap, _History]()


_histories = _Histories()


def read_rows_ahead(array: np.ndarray, indices: Int[np.ndarray, " rows"]) -> None:
    """If `array` is mapped, start to load `array[indices]`."""
    memory = map_of(array)
    if _is_worth_advising(memory):
        _advise_rows(memory, array, indices)


def read_spans_ahead(
    array: np.ndarray, starts: Int[np.ndarray, " n"], stops: Int[np.ndarray, " n"]
) -> None:
    """If `array` is mapped, start to load each `array[start:stop]`. It has no gaps."""
    memory = map_of(array)
    if _is_worth_advising(memory):
        row_bytes = np.int64(array.strides[0])
        _advise(memory, array, starts * row_bytes, stops * row_bytes)


def read_views_ahead(views: Sequence[np.ndarray]) -> None:
    """Start to load those of `views` that are parts of mapped arrays."""
    maps = list(map(map_of, views))
    wanted = set(filter(_is_worth_advising, set(maps)))
    for memory, view in zip(maps, views, strict=True):
        if memory is not None and memory in wanted:
            _advise_rows(memory, view[None], np.zeros(1, np.int64))


def map_of(array: np.ndarray) -> mmap.mmap | None:
    """The map whose memory `array` views, if there is one."""
    holder: object = array
    while not isinstance(holder, mmap.mmap | None):
        holder = getattr(holder, "base", None)
    return holder


def _is_worth_advising(memory: mmap.mmap | None) -> TypeGuard[mmap.mmap]:
    if memory is None or not _CAN_ADVISE:
        return False
    if memory not in _histories.by_map:
        _histories.by_map[memory] = _History()
    return _histories.by_map[memory].look()


def _advise_rows(
    memory: mmap.mmap, array: np.ndarray, indices: Int[np.ndarray, " rows"]
) -> None:
    if array.size == 0:
        return
    offsets, size = _runs_of(array[0, ...])
    if len(indices) * len(offsets) <= _MAX_SPANS:
        row_starts = indices.astype(np.int64) * array.strides[0]
        starts = np.add.outer(row_starts, offsets).ravel()
        _advise(memory, array, starts, starts + size)


def _runs_of(view: np.ndarray) -> tuple[_Bytes, int]:
    """Where the stretches of memory that hold `view` start, and the size of each."""
    offsets = np.zeros(1, np.int64)
    size = view.itemsize
    for axis in np.argsort(np.abs(view.strides)):
        count = view.shape[axis]
        stride = view.strides[axis]
        if abs(stride) < size + mmap.PAGESIZE:  # no page fits in the gaps
            offsets += min(stride, 0) * (count - 1)
            size += abs(stride) * (count - 1)
        elif len(offsets) <= _MAX_SPANS:
            offsets = np.add.outer(stride * np.arange(count), offsets).ravel()
    return offsets, size


def _advise(
    memory: mmap.mmap, array: np.ndarray, starts: _Bytes, stops: _Bytes
) -> None:
    origin = array.ctypes.data - np.frombuffer(memory, np.uint8).ctypes.data
    history = _histories.by_map[memory]
    if len(starts) > _TRIAL_SPANS and not history.has_seen_disk:
        some = slice(None, None, len(starts) // _TRIAL_SPANS)
        _ask_for(memory, origin + starts[some], origin + stops[some])
        history.look()
        if not history.has_seen_disk:
            return
    _ask_for(memory, origin + starts, origin + stops)


def _ask_for(memory: mmap.mmap, starts: _Bytes, stops: _Bytes) -> None:
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        if stop > start:
            start -= start % mmap.PAGESIZE  # advice has to start at a page's boundary
            memory.madvise(mmap.MADV_WILLNEED, start, stop - start)


def disk_reads() -> int:
    """A number that grows whenever the process reads from a disk."""
    if not _CAN_ADVISE:
        return 0
    import resource  # POSIX only

    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt
