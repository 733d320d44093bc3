"""A source that asks a user's object for its samples."""

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from jaxtyping import PyTree

from ..._core.messages import few, warn
from ..._core.pool import Pool, even_parts
from ..._core.skip import Skip, Skipped
from .. import columns
from ..base import Info, Request, Source, blame, collate
from ..snapshots import Snapshots, share_memory, snapshot
from .foreign import is_a

_MAX_ARRAY_BYTES = 1 << 14
PATIENCE = 5.0  # seconds in one call, after which it may count as stalled
_TIMES_THE_USUAL = 10
_POLL_SECONDS = 0.05

# For each dataset, by its `id`, for as long as some source holds it.
_TURNS: "weakref.WeakValueDictionary[int, Turns]" = weakref.WeakValueDictionary()


# Small samples on their way into a batch, kept field by field.
#
# For a cheap `__getitem__`, a snapshot of each sample and then a stack would cost more
# than the reading does, and each copy of an array would hand the GIL to another thread.


class _Field(NamedTuple):
    key: Any  # its place in a sample
    kind: type
    shape: tuple[int, ...] | None  # if it is an array
    dtype: np.dtype | None
    values: list[Any]  # numbers, or each array's bytes


class Packed(Sequence):
    """Tuples or dicts of numbers and small arrays, which are all like the first."""

    def __init__(self, first: tuple | dict, fields: list[_Field]) -> None:
        self._kind = type(first)
        self._fields = fields
        self._length = 0

    @classmethod
    def like(cls, first: PyTree) -> "Packed | None":
        """An empty one for samples like this snapshot, if those can be packed."""
        if type(first) not in (tuple, dict) or not first:
            return None
        pairs = first.items() if isinstance(first, dict) else enumerate(first)
        fields = []
        for key, value in pairs:
            if type(value) is np.ndarray and _is_small(value):
                fields.append(_Field(key, np.ndarray, value.shape, value.dtype, []))
            elif isinstance(value, int | float | np.number | np.bool_):
                fields.append(_Field(key, type(value), None, None, []))
            else:
                return None
        return cls(first, fields)

    def add(self, sample: Any) -> bool:
        """Take the sample's values, or say that it differs. Then add no more."""
        if type(sample) is not self._kind or len(sample) != len(self._fields):
            return False
        for key, kind, shape, dtype, values in self._fields:
            try:
                value = sample[key]
            except KeyError:
                return False
            if type(value) is not kind:
                if kind is not np.ndarray or not columns.is_tensor(value):
                    return False
                value = columns.plain(value)
            if shape is not None:
                if value.shape != shape or value.dtype != dtype:
                    return False
                value = value.tobytes()
            values.append(value)
        self._length += 1
        return True

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: Any) -> PyTree:
        row = range(self._length)[row]
        values = []
        for field in self._fields:
            value = field.values[row]
            if field.shape is not None:
                value = np.ndarray(field.shape, field.dtype, bytearray(value))
            values.append(value)
        return self._tree(values)

    def collated(self) -> PyTree[np.ndarray]:
        """What `columns.collate` makes of the samples."""
        stacked = []
        for field in self._fields:
            if field.shape is None:
                stacked.append(columns.stack(field.values))
            else:
                shape = (self._length, *field.shape)
                contents = bytearray().join(field.values)
                stacked.append(np.ndarray(shape, field.dtype, contents))
        return self._tree(stacked)

    def _tree(self, values: list[Any]) -> PyTree:
        if self._kind is tuple:
            return tuple(values)
        return {f.key: value for f, value in zip(self._fields, values, strict=True)}


def _is_small(array: np.ndarray) -> bool:
    is_plain = array.dtype.kind in "biuf" and array.dtype.isnative
    return is_plain and 0 < array.nbytes <= _MAX_ARRAY_BYTES


class Turns:
    """The lock of one dataset. Each iterator, of each loader, has its own thread.

    Attributes:
        index: The sample that is being read. The holder keeps it up to date.
    """

    def __init__(self) -> None:
        self.index = 0
        self._holder: Pool | None = None
        self._lock = threading.RLock()
        self._usual_seconds = 0.0  # for a sample, in the slowest turn so far

    @staticmethod
    def of(dataset: object) -> "Turns":
        return _TURNS.setdefault(id(dataset), Turns())

    @contextlib.contextmanager
    def taken(self, pool: Pool, samples: int) -> Iterator[None]:
        """Have the dataset alone, to read so many samples for the run of `pool`."""
        lock = self._lock
        if not lock.acquire(blocking=False):
            self._wait(pool)
        try:
            self._holder = pool
            start = time.monotonic()
            yield
            seconds = (time.monotonic() - start) / max(samples, 1)
            self._usual_seconds = max(self._usual_seconds, seconds)
        finally:
            self._holder = None
            lock.release()

    def _wait(self, pool: Pool) -> None:
        patience = max(PATIENCE, _TIMES_THE_USUAL * self._usual_seconds)
        seen = None
        since = time.monotonic()
        warned = False
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            pool.raise_if_stopped()
            holder = self._holder
            if (holder, self.index) != seen:
                seen = (holder, self.index)
                since = time.monotonic()
            if holder is None or time.monotonic() - since < patience:
                continue
            stall = (
                f"The dataset's `__getitem__({self.index})` has not returned for "
                f"{patience:.0f} s, and a dataset is read by one thread at a time."
            )
            if holder.stopped:
                raise TimeoutError(
                    f"{stall} The iterator that called it is closed. Make a new "
                    "dataset object, or pass `threads=2` if it is thread-safe. With "
                    "`processes=`, a stalled read is ended."
                )
            if not warned:
                warned = True
                warn(f"{stall} Another reader is waiting for it.")


def _free_all() -> None:
    """The threads that held them do not exist in the child of a fork."""
    for turns in _TURNS.values():
        turns.__init__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)


class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> PyTree: ...


class Samples(Source):
    """Any object with `__len__` and `__getitem__`, and perhaps torch's `__getitems__`.

    Args:
        dataset: The object.
        stored: Whether it only looks samples up, as a list does. Then threads may
            share it, and one sample never takes another's memory.
    """

    def __init__(self, dataset: Indexable, *, stored: bool = False) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self._stored = stored
        self._in_batches = _reads_in_batches(dataset)
        self._snapshots = Snapshots("reading")
        self._turns = Turns.of(dataset)
        self._info = Info(is_python=True)

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_turns": None}  # a lock cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._turns = Turns.of(self._dataset)

    def _read(self, request: Request, pool: Pool) -> PyTree[np.ndarray]:
        return collate(self._samples(request, pool), request.indices)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        wanted = request.indices.tolist()
        if self._stored:
            is_unchanged = request.reader in ("batch", "store")
            take = columns.plain if is_unchanged else snapshot
            return pool.map(lambda n: _values_of(n, self._item(n), take), wanted)
        if request.thread_safe:
            return self._side_by_side(wanted, pool)
        with self._turns.taken(pool, len(wanted)):
            self._turns.index = wanted[0]
            samples = self._read_batch(wanted)
            if samples is None:
                samples = self._one_by_one(wanted, pool)
            return self._taken(wanted, samples, request.reader == "batch")

    def _one_by_one(self, wanted: list[int], pool: Pool) -> Iterator[PyTree]:
        for index in wanted:
            pool.raise_if_stopped()
            self._turns.index = index
            yield self._item(index)

    def _taken(
        self, wanted: list[int], samples: Iterable[PyTree], packs: bool
    ) -> Sequence[PyTree]:
        """Each sample's values, which are taken before the next is asked for."""
        pairs = zip(wanted, samples, strict=True)
        first = _values_of(*next(pairs))
        packed = Packed.like(first) if packs else None
        if packed is None:
            return [first, *itertools.starmap(_values_of, pairs)]
        packed.add(first)
        for index, sample in pairs:
            if not packed.add(sample):
                rest = itertools.chain([(index, sample)], pairs)
                return [*packed, *itertools.starmap(_values_of, rest)]
        return packed

    def _side_by_side(self, wanted: list[int], pool: Pool) -> list[PyTree]:
        def read_part(rows: slice) -> list[PyTree] | None:
            samples = self._read_batch(wanted[rows])
            if samples is None:
                return None
            return list(map(_values_of, wanted[rows], samples))

        if self._in_batches:
            parts = pool.map(read_part, even_parts(len(wanted), pool.size))
            read = [part for part in parts if part is not None]
            if len(read) == len(parts):
                return list(itertools.chain(*read))
        return self._snapshots.map(lambda row: self._item(wanted[row]), wanted, pool)

    def _item(self, index: int) -> PyTree:
        try:
            return self._dataset[index]
        except Skip as skip:
            return Skipped(str(skip))
        except Exception:
            with blame(f"reading sample {index}"):
                raise

    def _read_batch(self, wanted: list[int]) -> Iterable[PyTree] | None:
        """What `__getitems__` gives, or `None` if `__getitem__` has to be asked."""
        if not self._in_batches:
            return None
        try:
            with blame(f"reading the samples {few(wanted)}"):
                samples = cast(Any, self._dataset).__getitems__(list(wanted))
        except Skip:
            return None  # it does not say which sample is meant
        if not self._are_samples(samples, wanted):
            self._in_batches = False
            return None
        return samples

    def _are_samples(self, samples: Any, wanted: Sequence[int]) -> bool:
        """Whether `__getitems__` gave each sample, and in memory of its own."""
        is_array = isinstance(samples, np.ndarray) or columns.is_tensor(samples)
        if not (is_array or isinstance(samples, list)):
            if hasattr(self._dataset, "__getitem__"):
                return False  # a finished batch, for a `collate_fn` that passes it on
            raise TypeError(
                f"`__getitems__` must return a list of samples, and not a "
                f"{type(samples).__name__}."
            )
        if len(samples) != len(wanted):
            raise ValueError(
                f"`__getitems__` returned {len(samples)} samples for the {len(wanted)} "
                f"indices {few(wanted)}. Return one for each. To leave a "
                "sample out, raise `eql.Skip`."
            )
        if is_array or not hasattr(self._dataset, "__getitem__"):
            return True
        return not share_memory(wanted, samples)


def _values_of(index: int, sample: PyTree, take: Callable = snapshot) -> PyTree:
    try:
        return take(sample)
    except Exception:  # Pillow reads a file only now
        with blame(f"reading sample {index}"):
            raise


def _reads_in_batches(dataset: Any) -> bool:
    """Whether there is a `__getitems__`, which no later `__getitem__` has outdated."""
    for base in type(dataset).__mro__:
        if "__getitems__" in vars(base):
            if base.__name__ == "Subset" and is_a(dataset, "torch", "Subset"):
                return _reads_in_batches(dataset.dataset)  # it only passes the call on
            return callable(dataset.__getitems__)
        if "__getitem__" in vars(base):
            return False
    return False
