"""Taking a sample's values, since the code that made it may use their memory again."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree
from PIL import Image

from .._core.pool import Pool
from . import columns
from .base import blame

_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)}).union(
    set(np.sctypeDict.values()) - {np.void, np.object_}
)


def snapshot(sample: PyTree) -> PyTree:
    """`columns.plain(sample)`, in memory of its own."""
    kind = type(sample)
    if kind is np.ndarray:
        return sample.copy()
    if kind in _IMMUTABLE:
        return sample
    if kind is tuple:
        return tuple([snapshot(value) for value in sample])
    if kind is dict:
        return {name: snapshot(value) for name, value in sample.items()}
    if isinstance(sample, Image.Image):
        return columns.plain(sample)  # that is a copy
    return _copy(columns.plain(sample))


def _copy(value: Any) -> Any:
    """A copy in which every type is kept, but for `memoryview`."""
    if isinstance(value, np.ndarray | np.void | bytearray | Image.Image):
        return value.copy()
    if columns.is_tensor(value):
        return value.clone()
    if isinstance(value, memoryview):
        return bytes(value)
    if type(value) is list and _IMMUTABLE.issuperset(map(type, value)):
        return value.copy()
    if type(value) is dict:  # as a pytree, its keys would be sorted
        return {name: _copy(item) for name, item in value.items()}
    children, structure = jax.tree.flatten(value, lambda node: node is not value)
    if children and children[0] is value:  # it is no pytree
        return value
    return structure.unflatten(map(_copy, children))


def share_memory(owners: Sequence[int], samples: Iterable[PyTree]) -> bool:
    """Whether samples with different owners, such as indices, share any value."""
    owner_at: dict[int, int] = {}
    for owner, sample in zip(owners, samples, strict=True):
        for address in _addresses(sample):
            if owner_at.setdefault(address, owner) != owner:
                return True
    return False


def _addresses(sample: PyTree) -> Iterator[int]:
    """Where each of a sample's values lies, if it can be written to."""
    if isinstance(sample, np.ndarray):
        if sample.size:
            yield sample.ctypes.data
    elif isinstance(sample, bytearray | Image.Image):
        yield id(sample)
    elif isinstance(sample, memoryview):
        yield id(sample.obj)
    elif isinstance(sample, list):
        yield id(sample)
        if not _IMMUTABLE.issuperset(map(type, sample)):
            yield from _addresses(tuple(sample))
    elif isinstance(sample, Mapping):
        yield id(sample)
        yield from _addresses(tuple(sample.values()))
    elif isinstance(sample, tuple):
        for value in sample:
            yield from _addresses(value)
    elif columns.is_tensor(sample):
        if sample.numel():
            yield sample.data_ptr()
    elif type(sample) not in _IMMUTABLE:
        leaves = jax.tree.leaves(sample)
        yield from _addresses(tuple(leaf for leaf in leaves if leaf is not sample))


class _Watched(NamedTuple):
    thread: int
    original: PyTree  # while it is held, no other sample can be given its memory
    taken: PyTree


class Snapshots:
    """Runs users' code in a pool's threads, and takes a snapshot of each result.

    Threads that refill one buffer would spoil each other's samples before a snapshot
    can be taken. So the first work that threads share is watched. If the code refills
    a buffer, that work is done again, and from then on one thread runs it at a time.

    Args:
        activity: What the code does to a sample, for errors.
    """

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._refills: bool | None = None  # not known yet
        self._alone = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Snapshots, (self._activity,)

    def may_repeat(self, pool: Pool) -> bool:
        """Whether `map` may make a sample twice."""
        return self._refills is None and pool.size > 1

    def map(
        self, make: Callable[[int], PyTree], indices: Sequence[int], pool: Pool
    ) -> list[PyTree]:
        """`snapshot(make(row))` for each row. `indices` has the rows' samples."""
        rows = range(len(indices))

        def values_of(row: int, sample: PyTree) -> PyTree:
            with blame(f"{self._activity} sample {indices[row]}"):
                return snapshot(sample)  # Pillow reads a file only now

        def take(row: int) -> PyTree:
            return values_of(row, make(row))

        def take_alone(row: int) -> PyTree:
            with self._alone:
                return take(row)

        def watch(row: int) -> _Watched:
            original = make(row)
            return _Watched(threading.get_ident(), original, values_of(row, original))

        if self._refills:
            return pool.map(take_alone, rows)
        if not self.may_repeat(pool):
            return pool.map(take, rows)

        watched = pool.map(watch, rows)
        threads = [one.thread for one in watched]
        if share_memory(threads, [one.original for one in watched]):
            watched = [watch(row) for row in rows]
            if any(map(_has_changed, watched)):
                self._refills = True
            elif len(set(indices)) > 1:
                self._refills = False  # what they share is a constant
        elif len(set(threads)) > 1:
            self._refills = False
        return [one.taken for one in watched]


def _has_changed(watched: _Watched) -> bool:
    return _contents(snapshot(watched.original)) != _contents(watched.taken)


def _contents(sample: PyTree) -> list[object]:
    leaves = map(columns.plain, jax.tree.leaves(sample))
    return [
        leaf.tobytes() if isinstance(leaf, np.ndarray | np.generic) else leaf
        for leaf in leaves
    ]
