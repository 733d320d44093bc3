"""A view that has a source for each field."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.fields import is_field, name_of, name_within
from ..._core.pool import Pool
from ..._core.skip import Skipped
from .. import columns
from ..adapters.arrays import Array, array_of, is_bare_array
from ..base import Info, Lengths, Request, Source, common_length, pick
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
        return Route(asked, self._structure.unflatten, in_turn=True)

    def _samples(self, request: Request, pool: Pool) -> list[PyTree]:
        asked = self._routed(request).asked
        by_field = [column._samples(own, pool) for column, own in asked]
        make = self._sample if self._info.is_python else self._structure.unflatten
        return list(map(make, zip(*by_field, strict=True)))

    def _sample(self, values: Sequence[PyTree]) -> PyTree:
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
        if all(map(is_bare_array, jax.tree.leaves(field))):
            return jax.tree.map(array_of, field)  # nothing is read
        return super()._field(name)


def table_of(tree: PyTree[np.ndarray | Source]) -> Source:
    """The source of a pytree of columns. One that is bare is that source itself."""
    common_length(tree)
    tree = jax.tree.map(lambda c: c if isinstance(c, Source) else Array(c), tree)
    return tree if isinstance(tree, Source) else Table(tree)


class AsField(SameSamples):
    """A whole dataset in the role of one field. `lists="array"` holds for it too."""

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        samples = super()._samples(request, pool)
        if request.lists != "array" or request.reader == "batch":
            return samples
        return jax.tree.map(_as_array, tuple(samples), is_leaf=is_field)


def _as_array(value: object) -> object:
    with contextlib.suppress(ValueError):  # uneven lists stay as they are
        if type(value) is list and columns.is_numeric(columns.to_array(value).dtype):
            return columns.to_array(value)
    return value
