"""A `Dataloader`'s work on the host: from row numbers to columns of static shape."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from . import _fields
from ._per_sample import preprocess_all
from ._sources.base import Source
from ._sources.jax_ready import jax_ready
from ._sources.ragged import Padder, Ragged
from ._workers import SERIAL, Workers

_BLOCK_BYTES = 1 << 22
_BLOCK_STEPS = 32
_EXAMPLES = 1000


class Reader:
    """Reads, preprocesses and pads rows, and holds every batch to one shape."""

    def __init__(
        self, source: Source, preprocess: Callable[..., Any] | None, ragged: Ragged
    ) -> None:
        self.source, self._preprocess = source, preprocess
        self._padder = Padder(ragged)
        self.buckets = None  # the number of each sample's bucket
        if self._padder.buckets:
            self.buckets = self._padder.assign(source, preprocess is not None)
        self._shapes: dict[int, tuple[int, dict[str, str]]] = {}

    def read(self, rows: np.ndarray, seeds: np.ndarray | None, workers: Workers) -> Any:
        """The padded columns of `rows`. Images are still encoded."""
        tree = self._columns(rows, seeds, workers)
        return self._padder(tree, rows, self._examples, self._boundary(rows))

    def _columns(
        self, rows: np.ndarray, seeds: np.ndarray | None, workers: Workers
    ) -> Any:
        if self._preprocess is None:
            return self.source._columns(rows, workers)
        samples = self.source._samples(rows, workers)
        return preprocess_all(self._preprocess, samples, rows, seeds, workers)

    def _examples(self) -> Iterator[Any]:
        for row in range(min(len(self.source), _EXAMPLES)):
            yield self._columns(np.array([row]), np.zeros((1, 2), np.uint32), SERIAL)

    def _boundary(self, rows: np.ndarray) -> int:
        if self.buckets is None:
            return 0
        return self._padder.buckets[0].boundaries[self.buckets[rows[0]]]

    def finish(self, tree: Any, rows: np.ndarray) -> Any:
        """Make columns ready for JAX, unless they would make the step compile anew."""
        ready = jax_ready(tree, rows)
        found = {
            name: _type_of(column)
            for name, column in zip(*_fields.flatten(tree)[:2], strict=True)
        }
        row, known = self._shapes.setdefault(self._boundary(rows), (rows[0], found))
        for name in known.keys() | found.keys():
            if found.get(name) != known.get(name):
                shapes = {x.get(name, "").partition(" ")[2] for x in (found, known)}
                fix = f"If lengths differ, pass `ragged={{{name!r}: eql.Pad(length)}}`."
                fix = fix if len(shapes) > 1 else "Convert it, as with `np.float32(x)`."
                raise ValueError(
                    f"In sample {rows[0]}, {_fields.describe(name)} is "
                    f"{found.get(name, 'missing')}, but in sample {row} it is "
                    f"{known.get(name, 'missing')}. Every sample needs the same "
                    f"fields, dtypes and shapes. {fix}"
                )
        return ready

    def block_size(self, batch_size: int, steps: int) -> int:
        """How many steps to read and move at once: a power of two.

        Blocks need a compilation, so they only pay for many small batches. They are
        kept from user code, which would see reads beyond `prefetch`.
        """
        simple = self._preprocess is None and self.buckets is None
        if steps < 2 * _BLOCK_STEPS or not (simple and self.source._vectorised):
            return 1
        try:
            row = jax.tree.leaves(self.read(np.array([0]), None, SERIAL))
        except Exception:
            return 1  # the error belongs to the step that holds this sample
        fitting = _BLOCK_BYTES // (batch_size * (1 + sum(leaf.nbytes for leaf in row)))
        return 1 if fitting < 8 else min(_BLOCK_STEPS, 1 << fitting.bit_length() - 1)


def _type_of(column: Any) -> str:
    column = jax.tree.leaves(column)[0]
    return f"{column.dtype.name} with shape {column.shape[1:]}"
