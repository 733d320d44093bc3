"""A `Dataloader`'s work on the host: from row numbers to columns of static shape."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from .._core.fields import (
    Fields,
    describe,
)
from .._core.pool import SERIAL, Pool
from .._device.transform import preprocess_all
from .._order.bijection import permute
from .._sources.base import Source
from .jax_ready import ready_fields
from .ragged import Padder, Ragged

_BLOCK_BYTES = 1 << 23
_BLOCK_STEPS = 64
_EXAMPLES_AT_ONCE = 1024

_Type = tuple[np.dtype, tuple[int, ...]]
_Types = dict[str, _Type]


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
        self._types: dict[int, tuple[int, _Types]] = {}

    def read(self, rows: np.ndarray, seeds: np.ndarray | None, pool: Pool) -> Any:
        """The padded columns of `rows`. Images are still encoded."""
        tree = self._columns(rows, seeds, pool)
        return self._padder(tree, rows, self._examples, self._boundary(rows))

    def _columns(self, rows: np.ndarray, seeds: np.ndarray | None, pool: Pool) -> Any:
        if self._preprocess is None:
            return self.source._columns(rows, pool)
        samples = self.source._samples(rows, pool)
        return preprocess_all(self._preprocess, samples, rows, seeds, pool)

    def _examples(self) -> Iterator[Any]:
        """Every sample, in an order that is shuffled and always the same."""
        zeros, length = np.zeros((1, 2), np.uint32), len(self.source)
        for first in range(0, length, _EXAMPLES_AT_ONCE):
            places = np.arange(first, min(first + _EXAMPLES_AT_ONCE, length))
            for row in permute(zeros, places.astype(np.uint32), length):
                yield self._columns(np.array([row], np.int64), zeros, SERIAL)

    def _boundary(self, rows: np.ndarray) -> int:
        if self.buckets is None:
            return 0
        return self._padder.buckets[0].boundaries[self.buckets[rows[0]]]

    def finish(self, tree: Any, rows: np.ndarray) -> Any:
        """Make columns ready for JAX, unless they would make the step compile anew."""
        flat = Fields.of(tree)
        names, values, structure = flat.names, flat.values, flat.structure
        ready = structure.unflatten(ready_fields(names, values, rows))
        found = dict(zip(names, map(_type_of, values), strict=True))
        row, known = self._types.setdefault(self._boundary(rows), (rows[0], found))
        if found != known:
            raise _mismatch(rows[0], found, row, known)
        return ready

    def block_size(self, batch_size: int, steps: int) -> int:
        """How many steps to read and move at once: a power of two.

        Blocks need a compilation, so they only pay for many small batches. They are
        kept from user code, which would see reads beyond `prefetch`.
        """
        simple = self._preprocess is None and self.buckets is None
        if steps < _BLOCK_STEPS or not (simple and self.source._vectorised):
            return 1
        try:
            row = jax.tree.leaves(self.read(np.array([0]), None, SERIAL))
        except Exception:
            return 1  # the error belongs to the step that holds this sample
        fitting = _BLOCK_BYTES // (batch_size * (1 + sum(leaf.nbytes for leaf in row)))
        return 1 if fitting < 8 else min(_BLOCK_STEPS, 1 << fitting.bit_length() - 1)


def _type_of(column: Any) -> _Type:
    if not isinstance(column, np.ndarray):
        column = jax.tree.leaves(column)[0]
    dtype = column.dtype
    return dtype if dtype.isnative else dtype.newbyteorder("="), column.shape[1:]


def _mismatch(row: int, types: _Types, other_row: int, others: _Types) -> ValueError:
    name = next(n for n in types | others if types.get(n) != others.get(n))
    ours, theirs = types.get(name), others.get(name)
    if ours is None or theirs is None:
        fix = "Add it, or leave it out with `select`."
    elif ours[1] != theirs[1]:
        fix = f"If lengths differ, pass `ragged={{{name!r}: eql.Pad(length)}}`."
    else:
        fix = "Convert it, as with `np.float32(x)`."
    here, there = (
        f"{kind[0].name} with shape {kind[1]}" if kind else "missing"
        for kind in (ours, theirs)
    )
    return ValueError(
        f"In sample {row}, {describe(name)} is {here}, but in sample "
        f"{other_row} it is {there}. Every sample needs the same fields, dtypes and "
        f"shapes. {fix}"
    )
