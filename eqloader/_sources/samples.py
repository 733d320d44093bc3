"""A source that asks a user's object for its samples."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, cast

import numpy as np
from jaxtyping import PyTree

from .._core.pool import Pool, even_parts
from .._core.skip import Skip, Skipped
from . import columns
from .base import Indices, Source, blame, collate
from .foreign import is_a
from .packed import Packed
from .reading import Reading
from .snapshots import Snapshots, share_memory, snapshot
from .turns import Turns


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

    _by_sample = True

    def __init__(self, dataset: Indexable, *, stored: bool = False) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self._stored = stored
        self._take = snapshot
        self._thread_safe = False
        self._to_batch = False
        self._in_batches = _reads_in_batches(dataset)
        self._snapshots = Snapshots("reading")
        self._turns = Turns.of(dataset)

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_turns": None}  # a lock cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._turns = Turns.of(self._dataset)

    def _adapted(self, reading: Reading) -> Source:
        view = copy.copy(self)
        view._thread_safe = reading.thread_safe
        view._to_batch = reading.goal == "batch"
        if self._stored and reading.goal in ("batch", "store"):
            view._take = columns.plain  # nothing there changes a sample
        return view

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return collate(self._samples(indices, pool), indices)

    def _samples(self, indices: Indices, pool: Pool) -> Sequence[PyTree]:
        wanted = indices.tolist()
        if self._stored:
            return pool.map(lambda n: self._values_of(n, self._read(n)), wanted)
        if self._thread_safe:
            return self._side_by_side(wanted, pool)
        with self._turns.taken(pool, len(wanted)):
            self._turns.index = wanted[0]
            samples = self._read_batch(wanted)
            if samples is None:
                samples = self._one_by_one(wanted, pool)
            return self._taken(wanted, samples)

    def _one_by_one(self, wanted: list[int], pool: Pool) -> Iterator[PyTree]:
        for index in wanted:
            pool.raise_if_stopped()
            self._turns.index = index
            yield self._read(index)

    def _taken(self, wanted: list[int], samples: Iterable[PyTree]) -> Sequence[PyTree]:
        """Each sample's values, which are taken before the next is asked for."""
        pairs = zip(wanted, samples, strict=True)
        first = self._values_of(*next(pairs))
        packed = Packed.like(first) if self._to_batch else None
        if packed is None:
            return [first, *itertools.starmap(self._values_of, pairs)]
        packed.add(first)
        for index, sample in pairs:
            if not packed.add(sample):
                rest = itertools.chain([(index, sample)], pairs)
                return [*packed, *itertools.starmap(self._values_of, rest)]
        return packed

    def _values_of(self, index: int, sample: PyTree) -> PyTree:
        try:
            return self._take(sample)
        except Exception:  # Pillow reads a file only now
            with blame(f"reading sample {index}"):
                raise

    def _side_by_side(self, wanted: list[int], pool: Pool) -> list[PyTree]:
        def read_part(rows: slice) -> list[PyTree] | None:
            samples = self._read_batch(wanted[rows])
            if samples is None:
                return None
            return list(map(self._values_of, wanted[rows], samples))

        if self._in_batches:
            parts = pool.map(read_part, even_parts(len(wanted), pool.size))
            read = [part for part in parts if part is not None]
            if len(read) == len(parts):
                return list(itertools.chain(*read))
        return self._snapshots.map(lambda row: self._read(wanted[row]), wanted, pool)

    def _read(self, index: int) -> PyTree:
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
            with blame(f"reading the samples {columns.listed(wanted)}"):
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
                f"indices {columns.listed(wanted)}. Return one for each. To leave a "
                "sample out, raise `eql.Skip`."
            )
        if is_array or not hasattr(self._dataset, "__getitem__"):
            return True
        return not share_memory(wanted, samples)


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
