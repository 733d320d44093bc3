"""The views that call a user's function: on each sample, or on columns."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.batch import Padded
from ..._core.fields import UNKNOWN_TYPE, Fields, describe, is_field
from ..._core.pool import Pool
from ..._core.skip import Skip, Skipped
from .. import columns
from ..base import Info, Request, Source, blame
from ..calls import Calls, check_returned
from ..meanings import through_code
from ..snapshots import Collated, snapshot
from ..view import Route, Selection


class Mapped(Selection):
    """What `function` makes of each sample."""

    def __init__(self, parent: Source, function: Callable[[PyTree], PyTree]) -> None:
        meanings = through_code(parent._info.meanings)
        super().__init__(parent, types=UNKNOWN_TYPE, meanings=meanings)
        self._info = self._info.but(is_plain=False, is_python=True)
        self._function = function
        self._calls = Calls(function, "mapping")

    def _code(self) -> list[object]:
        return [*super()._code(), self._function]

    def _narrow(self, fields: Sequence[str | int]) -> Sequence[Info]:
        super()._narrow(fields)
        return [self._info]

    def _route(self, request: Request) -> Route:
        own = Request(request.indices, "preprocess", thread_safe=request.thread_safe)
        return Route([(self._parents[0], own._replace(lists=request.lists))])

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        if self._picks:
            return super()._samples(request, pool)
        return self._whole(request, pool)

    def _whole(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        ((parent, own),) = self._routed(request).asked
        given = in_batch_order(parent, parent._samples(own, pool))
        samples = self._calls.each(self._function, given, request, pool)
        check_returned("The function of `map`", samples, request)
        return samples


class MappedInBatches(Mapped):
    """What `function` makes of the columns of many samples."""

    def _whole(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        ((parent, own),) = self._routed(request).asked
        has_lists = any(m.given == "lists" for m in parent._info.meanings.values())
        if not (parent._info.is_python or has_lists):
            given = jax.tree.map(columns.owned, parent._read(own, pool))
            return self._made(given, request, pool)
        samples = list(parent._samples(own, pool))
        rows = [row for row, s in enumerate(samples) if not isinstance(s, Skipped)]
        if not rows:
            return samples
        kept = request.at(request.indices[rows])
        lists = Fields.of(samples[rows[0]]).names if own.wants_lists else ()
        given = columns.collate([samples[n] for n in rows], kept.indices, lists)
        made = self._made(given, kept, pool)
        if len(rows) == len(samples):
            return made
        for row, sample in zip(rows, made, strict=False):
            samples[row] = sample
        return samples

    def _made(self, given: PyTree, request: Request, pool: Pool) -> Sequence[PyTree]:
        indices = request.indices
        try:
            with self._calls.turn(request, pool), blame("mapping", indices):
                return _Columns(snapshot(self._function(given)), indices)
        except Skip as skip:
            if len(indices) == 1:
                return [Skipped(str(skip))]
        # It does not say which sample is meant, and may have changed its columns.
        return [self._whole(request.at(own), pool)[0] for own in indices[:, None]]


class _Columns(Collated):
    """The result of a batched function. A column is an array or a list."""

    def __init__(self, tree: PyTree, indices: np.ndarray) -> None:
        self._fields = Fields.of(tree)
        self._indices = indices
        for name, column in list(self._fields.items()) or [("", tree)]:
            first: Any = column[0] if isinstance(column, Padded) else column
            is_column = isinstance(first, list) or getattr(first, "ndim", 0) > 0
            if not is_column or len(first) != len(indices):
                found = f"has {len(first)}" if is_column else f"is {first!r:.40}"
                raise ValueError(
                    f"A batched function must return a row for each of its "
                    f"{len(indices)} samples, but {describe(name)} {found}. To leave a "
                    "sample out, raise `eql.Skip`."
                )

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, row: Any) -> PyTree:
        row = range(len(self))[row]
        return self._fields.with_values(_at(c, row) for c in self._fields.values).tree()

    def collated(self) -> PyTree[np.ndarray]:
        return self._fields.with_values(map(self._column, self._fields.values)).tree()

    def _column(self, column: Any) -> PyTree:
        if isinstance(column, list) or getattr(column, "dtype", None) == np.dtype("O"):
            return columns.collate(list(map(columns.plain, column)), self._indices)
        return column


def _at(column: Any, row: int) -> object:
    if isinstance(column, Padded):
        return jax.tree.map(lambda part: part[row], column)
    return column[row]


def in_batch_order(source: Source, samples: Sequence[PyTree]) -> Sequence[PyTree]:
    """The samples, with their dicts in the order that a batch has."""
    if source._info.is_plain:
        return samples
    return list(map(_with_sorted_keys, samples))


def _with_sorted_keys(sample: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(sample, is_field)
    return structure.unflatten(leaves)
