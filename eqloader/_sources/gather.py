"""Copying rows and spans out of arrays, and asking the disk for them in time."""

import functools
import math
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np
from jaxtyping import Int, Shaped
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from .._core.buffers import empty
from .._core.pool import SERIAL, Pool
from . import columns
from .base import Indices
from .cuts import Cuts
from .pages import ranges

_Bytes = Int[np.ndarray, " spans"]  # offsets from an array's first item

_CAN_ADVISE = hasattr(mmap, "MADV_WILLNEED")
_QUIET_READS = 4  # after so many with no use of a disk, a map counts as in memory
_TRIAL_SPANS = 64  # enough to tell whether a map is in memory
_MAX_SPANS = 1 << 20
# `StoredArray.located`: gives a flat array that holds some spans, and their places.
Locate = Callable[..., tuple[np.ndarray, Indices]]

_PIECE_BYTES = 1 << 22  # the least that is worth handing to another thread


# Asking the disk for just the pages that a batch needs of a mapped array.
#
# A page fault reads one place at a time, along with much that is not wanted. Asking for
# all of a batch's pages first lets the disk fetch just those, and at once. For pages
# that are in memory the request is wasted, so it is made only while the process uses a
# disk.


class _History:
    """The process's use of disks, as far as the reads of one map have seen it."""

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


# They outlast a run's threads. If two threads race, one read gets the wrong advice.
_histories = weakref.WeakKeyDictionary[mmap.mmap, _History]()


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
    if memory not in _histories:
        _histories[memory] = _History()
    return _histories[memory].look()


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
    history = _histories[memory]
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


def gather(array: np.ndarray, indices: Indices, pool: Pool) -> np.ndarray:
    """`array[indices]` for indices that are known to be in range."""
    read_rows_ahead(array, indices)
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


def gather_boxes(array: np.ndarray, indices: Indices, cuts: Cuts) -> np.ndarray:
    """`cuts` of `array[indices]`, with nothing else read."""
    size = cuts.common_size()
    if size is None or len(size) != 1 or not array.flags.c_contiguous:
        return copied(cuts.out_of(array[index] for index in indices.tolist()))
    end_to_end = array.reshape(len(array) * array.shape[1], *array.shape[2:])
    starts = indices.astype(np.int64) * array.shape[1] + cuts.starts[:, 0]
    return gather(slide(end_to_end, size[0]), starts, SERIAL)


def slide(values: np.ndarray, length: int) -> Shaped[np.ndarray, "windows length ..."]:
    """A view of every run of `length` rows."""
    shape = (len(values) - length + 1, length, *values.shape[1:])
    strides = (values.strides[0], *values.strides)
    return as_strided(values, shape, strides, writeable=False)


def copied(views: Sequence[ArrayLike]) -> np.ndarray:
    """Parts of arrays as a column, which keeps none of those arrays open."""
    arrays = [columns.to_array(view) for view in views]
    read_views_ahead(arrays)
    if len({array.shape for array in arrays}) == 1:
        return columns.stack(arrays)
    return columns.objects([array.copy() for array in arrays])


def read_spans(
    locate: Locate, starts: Indices, shapes: np.ndarray, cuts: Cuts | None, pool: Pool
) -> np.ndarray | columns.Ragged:
    """The arrays of these shapes that lie from `starts` on, or `cuts` of them."""
    used = None
    if cuts is not None:
        starts, _, shapes = cuts.rows_of(starts, shapes)
        if cuts.starts.shape[1] > 1:
            used = functools.partial(_in_rows, starts, shapes, cuts)
    sizes = shapes.prod(axis=1)
    values, at = locate(starts, starts + sizes, pool, used)
    rows = columns.Ragged("ragged", values, at, at + sizes, shapes)
    if cuts is not None and (used or not sizes.any()):
        return copied(cuts.from_first_row().out_of(rows))
    if cuts is not None and (shapes == shapes[0]).all():
        return gather(slide(values, sizes[0]), at, pool).reshape(len(at), *shapes[0])
    read_spans_ahead(values, at, at + sizes)
    return rows


def _in_rows(
    starts: Indices, shapes: np.ndarray, cuts: Cuts
) -> tuple[Indices, Indices]:
    """The span that a box takes in each of its rows, which lie from `starts` on."""
    counts = shapes[:, 0]
    boxes = np.repeat(np.arange(len(counts)), counts)
    rows = ranges(np.zeros_like(counts), counts)
    item_sizes = shapes[:, 2:].prod(axis=1)[boxes]
    row_starts = starts[boxes] + rows * shapes[boxes, 1] * item_sizes
    return (
        row_starts + cuts.starts[boxes, 1] * item_sizes,
        row_starts + cuts.stops[boxes, 1] * item_sizes,
    )
