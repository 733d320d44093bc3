"""A source that asks a user's object for one sample at a time."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from jaxtyping import PyTree

from .._core import threads
from .._core.pool import Pool
from . import columns
from .base import Indices, Source, blame

# One lock for each dataset, by its `id`, for as long as some `Samples` holds it.
_LOCKS: "weakref.WeakValueDictionary[int, threading.RLock]"
_LOCKS = weakref.WeakValueDictionary()


class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> PyTree: ...


class Samples(Source):
    """Any object with `__len__` and `__getitem__`.

    Args:
        dataset: The object.
        thread_safe: Whether several threads may be in its `__getitem__` at once.
    """

    def __init__(self, dataset: Indexable, *, thread_safe: bool = False) -> None:
        self._dataset = dataset
        self._length = len(dataset)
        self._thread_safe = thread_safe
        self._lock = _LOCKS.setdefault(id(dataset), threading.RLock())

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Callable[..., "Samples"], tuple[Indexable]]:
        # A lock cannot be pickled.
        return partial(Samples, thread_safe=self._thread_safe), (self._dataset,)

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return columns.collate(self._samples(indices, pool), indices)

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        if self._thread_safe:
            return pool.map(self._read, indices.tolist())
        samples = []
        with threads.user_code():
            for index in indices.tolist():
                pool.raise_if_stopped()
                with self._lock:  # each iterator, of each loader, has its own thread
                    samples.append(self._read(index))
        return samples

    def _assume_thread_safe(self) -> Source:
        view = Samples(self._dataset, thread_safe=True)
        view._length = self._length  # the dataset may have grown since it was wrapped
        view.classes = self.classes
        view.names = self.names
        return view

    def _read(self, index: int) -> PyTree:
        with blame(f"reading sample {index}"):
            return columns.plain(self._dataset[index])
