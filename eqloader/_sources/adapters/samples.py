"""A source that asks a user's object for its samples."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np
from jaxtyping import PyTree

from ..._core.messages import few
from ..._core.pool import Pool, even_parts
from ..._core.skip import Skip
from .. import columns
from ..base import Info, Request, Source, blame, collate
from ..calls import Calls
from ..snapshots import share_memory, snapshot
from .foreign import is_a


class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> PyTree: ...


class Samples(Source):
    """Any object with `__len__` and `__getitem__`, and perhaps torch's `__getitems__`.

    Args:
        dataset: The object.
        stored: Whether it only looks samples up, as a list does. Then one sample
            never takes another's memory.
    """

    def __init__(self, dataset: Indexable, *, stored: bool = False) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self._stored = stored
        self._in_batches = _reads_in_batches(dataset)
        self._calls = Calls(dataset, "reading")
        self._info = Info(is_python=True, sees_batches=self._in_batches)

    def __len__(self) -> int:
        return self._length

    def _code(self) -> list[object]:
        return [] if self._stored else [self._dataset]

    def _read(self, request: Request, pool: Pool) -> PyTree[np.ndarray]:
        return collate(self._samples(request, pool), request.indices)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        if self._in_batches:
            count = pool.size if request.thread_safe else 1
            parts = even_parts(len(request.indices), count)
            read = pool.map(lambda own: self._part(request, own, pool), parts)
            return read[0] if len(read) == 1 else list(itertools.chain(*read))
        return self._one_by_one(request, pool)

    def _one_by_one(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        is_unchanged = self._stored and request.reader in ("batch", "store")
        take = columns.plain if is_unchanged else snapshot
        wanted = request.indices.tolist()
        return self._calls.each(self._dataset.__getitem__, wanted, request, pool, take)

    def _part(self, request: Request, rows: slice, pool: Pool) -> Sequence[PyTree]:
        own = request.at(request.indices[rows])
        with self._calls.turn(own, pool):
            samples = self._read_batch(own.indices.tolist())
            if samples is None:
                return self._one_by_one(own, pool)
            return self._calls.each(lambda sample: sample, samples, own, pool)

    def _read_batch(self, wanted: list[int]) -> Sequence[PyTree] | None:
        """What `__getitems__` gives, or `None` if `__getitem__` has to be asked."""
        try:
            with blame("reading", wanted):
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
