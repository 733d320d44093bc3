"""A source that holds each field as a column of its own."""

import abc
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.fields import UNKNOWN_TYPE, Fields, FieldType
from .._core.pool import Pool
from .base import Indices, Lengths, Source, common_length, pick
from .mapped import gather


class Column(abc.ABC):
    """One field of a dataset, where that is not a plain array.

    Its hooks mean what those of `Source` do.
    """

    _vectorised: bool = True

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _read(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        """The values at `indices`, which are in range."""

    def _lengths(self) -> Lengths | None:
        """The length of every value, if that is known without reading."""
        return None

    def _type(self) -> PyTree[FieldType]:
        """The type of a value, as far as it is known without reading."""
        return UNKNOWN_TYPE

    def _assume_thread_safe(self) -> "Column":
        """The same data, with leave to call users' `__getitem__` from many threads."""
        return self


class SourceColumn(Column):
    """A whole dataset in the role of one field."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._vectorised = source._vectorised

    def __len__(self) -> int:
        return len(self._source)

    def _read(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return self._source._columns(indices, pool)

    def _type(self) -> PyTree[FieldType]:
        return self._source._types()

    def _assume_thread_safe(self) -> Column:
        return SourceColumn(self._source._assume_thread_safe())


AnyColumn = np.ndarray | Column


class Columns(Source):
    """A pytree of equally long columns: arrays, or instances of `Column`."""

    def __init__(self, tree: PyTree[AnyColumn]) -> None:
        self._tree = tree
        self._leaves, self._structure = jax.tree.flatten(tree)
        self._length = common_length(tree)
        self._vectorised = all(
            leaf._vectorised for leaf in self._leaves if isinstance(leaf, Column)
        )

    def __len__(self) -> int:
        """The number of samples."""
        return self._length

    def select(self, *fields: str | int) -> Source:
        return columns_like(self, pick(self._tree, fields))

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        values = [_read(leaf, indices, pool) for leaf in self._leaves]
        return self._structure.unflatten(values)

    def _lengths(self, name: str) -> Lengths | None:
        fields = Fields.of(self._tree)
        if name in fields and isinstance(fields[name], Column):
            return fields[name]._lengths()
        return None

    def _types(self) -> PyTree[FieldType]:
        return jax.tree.map(_type_of, self._tree)

    def _assume_thread_safe(self) -> Source:
        if self._vectorised:
            return self  # it calls no user code
        return columns_like(self, jax.tree.map(_assume_thread_safe, self._tree))

    def _field(self, name: str) -> PyTree:
        field = pick(self._tree, [name])[name]
        leaves = jax.tree.leaves(field)
        if all(isinstance(leaf, np.ndarray | Sequence) for leaf in leaves):
            return field  # users can index these, so nothing has to be read
        return super()._field(name)


def tree_of(source: Columns) -> PyTree[AnyColumn]:
    """The columns themselves, with nothing read or copied."""
    return source._tree


def columns_like(source: Source, tree: PyTree[AnyColumn]) -> Columns:
    """Other columns for the samples of `source`, with its classes and names."""
    view = Columns(tree)
    view.classes = source.classes
    view.names = source.names
    return view


def _read(column: AnyColumn, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
    if isinstance(column, np.ndarray):
        return gather(column, indices, pool)
    return column._read(indices, pool)


def _assume_thread_safe(column: AnyColumn) -> AnyColumn:
    if isinstance(column, Column):
        return column._assume_thread_safe()
    return column


def _type_of(column: object) -> PyTree[FieldType]:
    if isinstance(column, Column):
        return column._type()
    if not isinstance(column, np.ndarray):
        return UNKNOWN_TYPE
    if column.dtype == object:
        return _type_of_objects(column)
    return FieldType(column.dtype, column.shape[1:])


def _type_of_objects(column: np.ndarray) -> FieldType:
    """Judge ragged arrays by the first that has items, taking its length to vary."""
    found = UNKNOWN_TYPE
    for value in column:
        if not isinstance(value, np.ndarray):
            return UNKNOWN_TYPE
        if value.ndim == 0:
            return FieldType(value.dtype, ())
        found = FieldType(value.dtype, (None, *value.shape[1:]))
        if len(value) > 0:  # an empty sample's dtype and shape are often accidents
            break
    return found
