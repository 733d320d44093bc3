"""A view that has a source for each field."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.fields import Fields, name_of, name_within
from ..._core.pool import Pool
from ..._core.skip import Skipped
from .. import columns
from ..adapters.arrays import Array
from ..base import Info, Lengths, Request, Source, common_length, pick, warn_of_lists
from ..meanings import Meaning
from ..view import Route, SameSamples, View


class Table(View):
    """A pytree of equally long sources."""

    _routes_parts = True

    def __init__(self, tree: PyTree[Source]) -> None:
        self._length = common_length(tree)
        self._use(tree)
        meanings: dict[str, Meaning] = {}
        for name, column in zip(self._names, self._parents, strict=True):
            for inner, meaning in column._info.meanings.items():
                meanings[f"{name}.{inner}" if inner else name] = meaning
        types = self._structure.unflatten([own._info.types for own in self._parents])
        super().__init__(self._parents, types=types, meanings=meanings)

    def _use(self, tree: PyTree[Source]) -> None:
        pairs, self._structure = jax.tree.flatten_with_path(tree)
        self._tree = tree
        self._names = [name_of(path) for path, _ in pairs]
        self._parents = [column for _, column in pairs]

    def __len__(self) -> int:
        return self._length

    def _route(self, request: Request) -> Route:
        asked = list(zip(self._parents, map(request.within, self._names), strict=True))
        return Route(asked, lambda *values: self._structure.unflatten(values))

    def _samples(self, request: Request, pool: Pool) -> list[PyTree]:
        asked, _ = self._routed(request)
        by_field = [column._samples(own, pool) for column, own in asked]
        return list(map(self._sample, zip(*by_field, strict=True)))

    def _sample(self, values: Sequence[PyTree]) -> PyTree:
        if self._info.is_python:
            for value in values:
                if isinstance(value, Skipped):
                    return value
        return self._structure.unflatten(values)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        for own, column in zip(self._names, self._parents, strict=True):
            if (inner := name_within(name, own)) is not None:
                return column._lengths(inner, axis)
        return None

    def _partitions(self) -> list[list[int]]:
        return [own for column in self._parents for own in column._partitions()]

    def _narrow(self, fields: Sequence[str | int]) -> Sequence[Info]:
        self._use(pick(self._tree, fields))
        return [column._info for column in self._parents]

    def _field(self, name: str) -> PyTree:
        field = pick(self._tree, [name])[name]
        if all(type(c) is Array and not c.was_lists for c in jax.tree.leaves(field)):
            return jax.tree.map(lambda column: column.array, field)  # nothing is read
        return super()._field(name)


def table_of(tree: PyTree[np.ndarray | Source]) -> Source:
    """The source of a pytree of columns. One that is bare is that source itself."""
    common_length(tree)
    tree = jax.tree.map(lambda c: c if isinstance(c, Source) else Array(c), tree)
    return tree if isinstance(tree, Source) else Table(tree)


class AsField(SameSamples):
    """A whole dataset in the role of one field.

    Users' code gets its values as those of any column, where numbers and lists are
    NumPy's. It gets them as they are if lists were asked for, or if that fails.
    """

    _has_warned = False

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        choices = {own.given for own in self._info.meanings.values()} | {request.lists}
        if request.reader == "batch" or "list" in choices:
            return super()._samples(request, pool)
        if not self._info.is_python:
            with contextlib.suppress(ValueError):  # it has nulls or uneven lists
                return columns.separate(self._read(request, pool))
        samples = list(super()._samples(request, pool))
        rows = [row for row, s in enumerate(samples) if not isinstance(s, Skipped)]
        try:
            kept = [samples[row] for row in rows]
            values = kept and columns.separate(columns.collate(kept, rows))
        except ValueError:
            return samples
        is_unchosen = not choices & {"lists", "array"}
        if kept and is_unchosen and request.reader == "preprocess":
            self._watch(kept[0], values[0], request.field)
        for row, value in zip(rows, values, strict=True):
            samples[row] = value
        return samples

    def _watch(self, sample: PyTree, value: PyTree, name: str) -> None:
        """Only reading tells whether users' code gives lists."""
        pairs = zip(Fields.of(sample).values, Fields.of(value).values, strict=True)
        found = (isinstance(a, list) and isinstance(b, np.ndarray) for a, b in pairs)
        if not self._has_warned and any(found):
            self._has_warned = True
            warn_of_lists([name])
