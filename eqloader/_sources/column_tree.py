"""A source that holds each field as a column of its own."""

import abc
import contextlib
import operator
from collections.abc import Sequence

import jax
import numpy as np
from jax.tree_util import KeyPath
from jaxtyping import PyTree

from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, name_of, name_within
from .._core.pool import Pool
from .._core.skip import Skipped
from . import columns
from .base import Indices, Lengths, Source, common_length, pick
from .cuts import Cuts
from .fingerprints import Fingerprint, fingerprint
from .gather import gather, gather_boxes
from .reading import Lists, Reading, warn_of_lists


class Column(abc.ABC):
    """One field of a dataset, where that is not a plain array.

    Its hooks mean what those of `Source` do.
    """

    _vectorised: bool = True
    _by_sample: bool = False
    _is_remote: bool = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _read(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        """The values at `indices`, which are in range."""

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        """The same, one by one and in memory of their own."""
        return columns.separate(self._read(indices, pool))

    def _runs(self, starts: Indices, length: int, pool: Pool) -> PyTree[np.ndarray]:
        """So many consecutive values from each of `starts` on."""
        rows = self._read(np.add.outer(starts, np.arange(length)).ravel(), pool)
        return jax.tree.map(
            lambda a: a.reshape(len(starts), length, *a.shape[1:]), rows
        )

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        """Parts of the values at `indices`."""
        distinct, rows = np.unique(indices, return_inverse=True)
        return cuts.applied(self._read(distinct, pool), rows.tolist())

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        """Bring those values, or those parts, into the local cache."""
        return 0.0

    def _lengths(self, axis: int) -> Lengths | None:
        """The length of every value, if that is known without reading."""
        return None

    def _type(self) -> PyTree[FieldType]:
        """The type of a value, as far as it is known without reading."""
        return UNKNOWN_TYPE

    def _adapted(self, reading: Reading) -> "AnyColumn":
        """The same data, in the form that suits `reading`."""
        return self


class SourceColumn(Column):
    """A whole dataset in the role of one field.

    Users' code gets its values as those of any column, where numbers and lists are
    NumPy's. It gets them as they are if lists were asked for, or if that fails.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._vectorised = source._vectorised
        self._by_sample = source._by_sample
        self._is_remote = source._is_remote
        self._lists: Lists | None = None
        self._as_they_are = False
        self._watched_as: str | None = None  # the field's name, until lists are seen

    def __len__(self) -> int:
        return len(self.source)

    def _read(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return self.source._columns(indices, pool)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        return self.source._cut(indices, cuts, pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self.source._fetch(indices, cuts, pool)

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        if not (self._as_they_are or self._by_sample):
            with contextlib.suppress(ValueError):  # it has nulls or uneven lists
                return super()._samples(indices, pool)
        samples = list(self.source._samples(indices, pool))
        rows = [row for row, s in enumerate(samples) if not isinstance(s, Skipped)]
        if self._as_they_are or not rows:
            return samples
        try:
            tree = columns.collate([samples[row] for row in rows], indices[rows])
        except ValueError:
            return samples
        values = columns.separate(tree)
        self._watch(samples[rows[0]], values[0])
        for row, value in zip(rows, values, strict=True):
            samples[row] = value
        return samples

    def _watch(self, sample: PyTree, value: PyTree) -> None:
        """Only reading tells whether users' code gives lists."""
        if self._watched_as is None:
            return
        pairs = zip(Fields.of(sample).values, Fields.of(value).values, strict=True)
        if any(isinstance(a, list) and isinstance(b, np.ndarray) for a, b in pairs):
            name = self._watched_as
            self._watched_as = None
            warn_of_lists([name])

    def _type(self) -> PyTree[FieldType]:
        return self.source._types()

    def _adapted(self, reading: Reading) -> Column:
        view = SourceColumn(self.source._adapted(reading))
        view._lists = reading.lists or self._lists
        choices = {view._lists, *reading.choices_within()}
        view._as_they_are = reading.goal == "batch" or "list" in choices
        if reading.goal == "preprocess" and choices == {None}:
            view._watched_as = reading.field
        return view


AnyColumn = np.ndarray | Column


class Columns(Source):
    """A pytree of equally long columns: arrays, or instances of `Column`.

    Args:
        tree: The columns.
        known: The fingerprint of the source that they were taken from.
    """

    def __init__(
        self, tree: PyTree[AnyColumn], known: Fingerprint | None = None
    ) -> None:
        self._tree = tree
        self._known = known
        pairs, self._structure = jax.tree.flatten_with_path(tree)
        self._leaves = [leaf for _, leaf in pairs]
        self._named_leaves = [(name_of(path), leaf) for path, leaf in pairs]
        self._length = common_length(tree)
        special = [leaf for leaf in self._leaves if isinstance(leaf, Column)]
        self._vectorised = all(leaf._vectorised for leaf in special)
        self._by_sample = any(leaf._by_sample for leaf in special)
        self._is_remote = any(leaf._is_remote for leaf in special)

    def __len__(self) -> int:
        """The number of samples."""
        return self._length

    def select(self, *fields: str | int) -> Source:
        return columns_like(self, pick(self._tree, fields))

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        values = [read_column(leaf, indices, pool) for leaf in self._leaves]
        return self._structure.unflatten(values)

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        by_field = [_values(leaf, indices, pool) for leaf in self._leaves]
        return [self._sample(values) for values in zip(*by_field, strict=True)]

    def _sample(self, values: Sequence[PyTree]) -> PyTree:
        if self._by_sample:
            for value in values:
                if isinstance(value, Skipped):
                    return value
        return self._structure.unflatten(values)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        values = []
        for name, leaf in self._named_leaves:
            values.append(cut_column(leaf, indices, cuts.within(name), pool))
        return self._structure.unflatten(values)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        def fetch(named: tuple[str, AnyColumn]) -> float:
            name, leaf = named
            own_cuts = None if cuts is None else cuts.within(name)
            return fetch_column(leaf, indices, own_cuts, pool)

        return sum(pool.map(fetch, self._named_leaves))

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        for own_name, leaf in self._named_leaves:
            inner_name = name_within(name, own_name)
            if isinstance(leaf, SourceColumn) and inner_name is not None:
                return leaf.source._lengths(inner_name, axis)
            if own_name == name:
                return lengths_of(leaf, axis)
        return None

    def _partitions(self) -> list[list[int]]:
        found = super()._partitions()
        for source in self._sources():
            found += source._partitions()
        return found

    def _fingerprint(self) -> Fingerprint:
        if self._known is not None:
            return self._known
        parts = [source._fingerprint() for source in self._sources()]
        return fingerprint("columns", [], parts)

    def _sources(self) -> list[Source]:
        return [leaf.source for leaf in self._leaves if isinstance(leaf, SourceColumn)]

    def _types(self) -> PyTree[FieldType]:
        return jax.tree.map(type_of, self._tree)

    def _adapted(self, reading: Reading) -> Source:
        def adapt(path: KeyPath, column: AnyColumn) -> AnyColumn:
            if isinstance(column, Column):
                return column._adapted(reading.within(name_of(path)))
            return column

        tree = jax.tree.map_with_path(adapt, self._tree)
        if all(map(operator.is_, jax.tree.leaves(tree), self._leaves)):
            return self
        return columns_like(self, tree)

    def _field(self, name: str) -> PyTree:
        field = pick(self._tree, [name])[name]
        leaves = jax.tree.leaves(field)
        if all(isinstance(leaf, np.ndarray | Sequence) for leaf in leaves):
            return field  # users can index these, so nothing has to be read
        return super()._field(name)


def tree_of(source: Columns) -> PyTree[AnyColumn]:
    """The columns themselves, with nothing read or copied."""
    return source._tree


def columns_like(source: Columns, tree: PyTree[AnyColumn]) -> Columns:
    """Other columns for the samples of `source`, with its classes and names."""
    view = Columns(tree, source._known)
    view.classes = source.classes
    view.names = source.names
    return view


def read_column(column: AnyColumn, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
    if isinstance(column, np.ndarray):
        return gather(column, indices, pool)
    return column._read(indices, pool)


def cut_column(
    column: AnyColumn, indices: Indices, cuts: Cuts, pool: Pool
) -> PyTree[np.ndarray]:
    if not cuts.fields:
        return read_column(column, indices, pool)
    if isinstance(column, Column):
        return column._cut(indices, cuts, pool)
    if column.dtype == object:
        return columns.objects(cuts.out_of(column[indices]))
    return gather_boxes(column, indices, cuts)


def fetch_column(
    column: AnyColumn, indices: Indices, cuts: Cuts | None, pool: Pool
) -> float:
    if not (isinstance(column, Column) and column._is_remote):
        return 0.0
    is_cut = cuts is not None and cuts.fields
    return column._fetch(indices, cuts if is_cut else None, pool)


def lengths_of(column: AnyColumn, axis: int) -> Lengths | None:
    if isinstance(column, Column):
        return column._lengths(axis)
    if column.ndim > axis + 1:
        return np.broadcast_to(column.shape[axis + 1], len(column))
    if column.dtype != object:
        return None
    if not all(isinstance(item, np.ndarray) and item.ndim > axis for item in column):
        return None
    return np.array([item.shape[axis] for item in column], np.int64)


def _values(column: AnyColumn, indices: Indices, pool: Pool) -> Sequence[PyTree]:
    if isinstance(column, np.ndarray):
        return list(columns.owned(gather(column, indices, pool)))
    return column._samples(indices, pool)


def type_of(column: object) -> PyTree[FieldType]:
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
