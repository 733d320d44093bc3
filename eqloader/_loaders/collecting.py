"""A function's outputs for every sample, in the dataset's order."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .._api.write_store import write_store
from .._core.batch import Batch, Padded
from .._core.fields import describe, name_of
from .._core.messages import few, warn
from .._sources import columns
from .._sources.base import Source
from .._sources.columns import Ragged
from .._sources.interleaving import interleaved
from .._sources.snapshots import snapshot
from .._store.feed import Block
from .._store.reader import Store, open_store
from .agreement import everyones
from .pipeline import BatchIterator
from .placement import Placement

Into = str | os.PathLike[str] | None

_copied = jax.jit(jnp.copy)  # which is dispatched sooner than the bare function


@dataclasses.dataclass(frozen=True)
class Known:
    """What a store of outputs keeps of the dataset. It can be a static field."""

    names: Sequence[str] | None
    classes: tuple[str, ...] | None

    @classmethod
    def of(cls, source: Source | None) -> "Known":
        if source is None:
            return cls(None, None)
        return cls(source.names, tuple(source.classes or ()) or None)

    def __eq__(self, other: object) -> bool:
        # Comparing the names one by one would read them all, at each call of `jit`.
        if not isinstance(other, Known):
            return False
        return self.classes == other.classes and self.names is other.names

    def __hash__(self) -> int:
        return hash(self.classes)


class _Rows(NamedTuple):
    """The outputs of some samples, whose indices rise."""

    indices: np.ndarray
    columns: PyTree

    def at(self, rows: slice) -> "_Rows":
        return _Rows(self.indices[rows], jax.tree.map(lambda c: c[rows], self.columns))


def collect(
    function: Callable[[Batch], PyTree],
    batches: BatchIterator,
    firsts: Iterable[int],
    placement: Placement,
    known: Known,
    into: Into,
    overwrite: bool,
) -> PyTree[np.ndarray] | Store:
    """The outputs for `batches`, whose first samples rise, and are `firsts`."""
    with batches:
        if not callable(function):
            raise TypeError(f"`collect` takes a function of a batch, not {function!r}.")
        outputs = _outputs(function, batches, placement)
        if into is None:
            result = jax.tree.map(columns.owned, _joined(list(outputs)).columns)
        else:
            in_order = _in_order(outputs, firsts)
            result = _stored(in_order, placement, known, into, overwrite)
    if skipped := sorted(batches.stats().skipped):
        warn(
            f"The outputs leave out the samples {few(skipped)}, so later ones moved up."
        )
    return result


def _outputs(
    function: Callable[[Batch], PyTree], batches: BatchIterator, placement: Placement
) -> Iterator[_Rows]:
    """Those of each batch. The devices work on the next while one is fetched."""
    waiting = None
    for batch in batches:
        indices = placement.whole(_copied(batch.indices))  # they may be donated
        result = function(batch)
        if not jax.tree.leaves(result):
            raise TypeError(f"The function of `collect` gave {result!r}, not arrays.")
        result = jax.tree.map(_held, placement.whole(result))
        previous, waiting = waiting, (indices, result)
        if previous is not None:
            yield _real_rows(*previous)
    if waiting is not None:
        yield _real_rows(*waiting)


def _held(output: object) -> object:
    """The function may fill the same buffer of NumPy's again."""
    return output if isinstance(output, jax.Array) else snapshot(output)


def _real_rows(indices: jax.Array, result: PyTree) -> _Rows:
    on_host = np.asarray(indices)
    (real,) = (on_host >= 0).nonzero()

    def rows(path: jax.tree_util.KeyPath, output: PyTree) -> np.ndarray | Ragged:
        if isinstance(output, Padded):
            return _unpadded(*(np.asarray(rows(path, part)) for part in output))
        array = columns.to_array(columns.plain(output))
        if array.shape[:1] != on_host.shape:
            raise ValueError(
                f"`collect` needs an output for each of the {len(on_host)} rows, but "
                f"{describe(name_of(path))} has the shape {array.shape}. A list is a "
                "pytree: to make one array of it, use `np.array`."
            )
        return array[real]

    def is_output(node: object) -> bool:
        return isinstance(node, Padded)

    return _Rows(on_host[real], jax.tree.map_with_path(rows, result, is_leaf=is_output))


def _unpadded(values: np.ndarray, padding: np.ndarray) -> Ragged:
    if padding.ndim != 2 or values.shape[:2] != padding.shape:
        raise ValueError(
            f"`collect` cuts a `Padded` on the axis after its rows. Its values have "
            f"the shape {values.shape}, and its padding {padding.shape}: move the axis."
        )
    shapes = np.tile(values.shape[1:], (len(values), 1))
    shapes[:, 0] = (~padding).sum(axis=1)
    return Ragged.end_to_end("ragged", values[~padding].ravel(), shapes.prod(1), shapes)


def _in_order(outputs: Iterable[_Rows], firsts: Iterable[int]) -> Iterator[_Rows]:
    """Rows wait only for the other buckets, and so at most one batch of each does."""
    limits = iter(firsts)
    next(limits)
    waiting: list[_Rows] = []
    for rows in outputs:
        limit = next(limits, np.inf)  # every sample before it has had its turn
        cut = [(own, own.indices.searchsorted(limit)) for own in (*waiting, rows)]
        waiting = [own.at(slice(n, None)) for own, n in cut if n < len(own.indices)]
        if due := [own.at(slice(n)) for own, n in cut if n]:
            yield _joined(due)


def _joined(pieces: Sequence[_Rows]) -> _Rows:
    pieces = [own for own in pieces if len(own.indices)]
    if not pieces:
        raise ValueError("Every sample was skipped, so there is nothing to collect.")
    if len(pieces) == 1:
        return pieces[0]
    indices = np.sort(np.concatenate([own.indices for own in pieces]))
    rows = [indices.searchsorted(own.indices) for own in pieces]
    return _Rows(indices, interleaved(rows, (own.columns for own in pieces)))


def _stored(
    outputs: Iterator[_Rows],
    placement: Placement,
    known: Known,
    into: str | os.PathLike[str],
    overwrite: bool,
) -> Store:
    """One process writes. The others keep in step with it, and hear if it fails."""
    writer = (
        jax.process_index()
        if placement.is_local
        else placement.devices[0].process_index
    )
    coming = collections.deque[
        int
    ]()  # the samples whose names the store has yet to take
    is_awaited = not placement.is_local  # whether the others next wait for `go_on`

    def go_on() -> None:
        if not placement.is_local and not everyones([1], placement).all():
            raise RuntimeError(f"Process {writer} could not write {into}. It says why.")

    def blocks() -> Iterator[Block]:
        nonlocal is_awaited
        while True:
            go_on()
            is_awaited = False
            rows = next(outputs, None)
            is_awaited = not placement.is_local
            if rows is None:
                return
            if known.names is not None and jax.process_index() == writer:
                coming.extend(rows.indices.tolist())
            yield Block(rows.columns, len(rows.indices))

    def names(own: Sequence[str]) -> Iterator[str]:
        while coming:
            yield own[coming.popleft()]

    if jax.process_index() != writer:
        collections.deque(blocks(), maxlen=0)
        go_on()
        return open_store(into)
    own_names = None if known.names is None else names(known.names)
    try:
        store = write_store(
            into, blocks(), overwrite, classes=known.classes, names=own_names
        )
    except Exception:
        if is_awaited:
            everyones([0], placement)
        raise
    go_on()
    return store
