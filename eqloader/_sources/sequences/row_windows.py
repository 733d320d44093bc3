"""Windows of consecutive rows: through one long array, or within a table's groups."""

import copy
import dataclasses

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.pool import Pool
from ..base import Indices, Lengths, Source
from ..column_tree import AnyColumn, Column, Columns, SourceColumn, tree_of, type_of
from ..columns import is_numeric
from ..cuts import Cuts
from ..fingerprints import Fingerprint, fingerprint
from ..gather import copied, slide
from ..lazy_arrays import Hdf5Array, XarrayVariable
from ..python_columns import ListColumn
from ..reading import Reading
from ..views.subset import as_stretch
from .grid import Corners, Grid
from .origins import Windows, report_too_short


class EvenWindows(Windows, Columns):
    """Window `i` starts at row `i * stride`."""

    def __init__(self, source: Source, length: int, stride: int) -> None:
        whole, rows = as_stretch(source)
        if not isinstance(whole, Columns):
            raise _not_arrays()
        if length > len(rows):
            raise ValueError(
                f"A window of {length} is longer than the {len(rows)} rows. To cut the "
                "sequences that each row holds, pass `across=True` or `across=False`."
            )
        starts = rows[: len(rows) - length + 1 : stride]
        super().__init__(
            jax.tree.map(lambda c: _slid(c, starts, length), tree_of(whole)),
            fingerprint("windows", [starts, length], [whole._fingerprint()]),
        )
        self._stride = stride

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        starts = indices * self._stride
        return starts, starts[:, None]


class GroupWindows(Windows):
    """The windows that lie within one run of equal `groups`."""

    def __init__(
        self, source: Source, length: int, stride: int, groups: str | int | ArrayLike
    ) -> None:
        labels = _labels(source, groups)
        self._length = min(length, len(source))
        self._use(source)
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        self._first_rows = np.concatenate([[0], changes])
        sizes = np.diff(self._first_rows, append=len(labels))
        self._grid = Grid([sizes], [length], [stride])
        self.too_short = self._first_rows[self._grid.too_short]
        fix = "A group is a run of equal values, so sort the table by its groups."
        report_too_short(self.too_short, len(sizes), "groups", length, fix)

    def __len__(self) -> int:
        return len(self._grid)

    def select(self, *fields: str | int) -> Source:
        view = copy.copy(self)
        view._use(self._table.select(*fields))
        return view

    def _adapted(self, reading: Reading) -> Source:
        view = copy.copy(self)
        view._every = self._every._adapted(reading)
        return view

    def _use(self, table: Source) -> None:
        self._table = table
        self._every = _every_window(table, self._length)
        self._vectorised = table._vectorised
        self._is_remote = table._is_remote

    def _fingerprint(self) -> Fingerprint:
        facts = [self._first_rows, self._length, *self._grid.facts()]
        return fingerprint("windows in groups", facts, [self._table._fingerprint()])

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        groups, corners = self._grid.locate(indices)
        return self._first_rows[groups] + corners[:, 0], corners

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        starts, _ = self._origins(indices)
        return self._every._columns(starts, pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        starts, _ = self._origins(indices)
        return self._every._fetch(starts, None, pool)

    def _types(self) -> PyTree[FieldType]:
        return self._every._types()


def _every_window(table: Source, length: int) -> Source:
    """A window from each row. Any dataset of rows will do, but columns are faster."""
    whole, _ = as_stretch(table)
    if isinstance(whole, Columns):
        return EvenWindows(table, length, 1)
    starts = range(len(table) - length + 1)
    return Columns(_Slid(SourceColumn(table), starts, length))


def _slid(column: AnyColumn, starts: range, length: int) -> AnyColumn:
    """A column of the windows of `column`."""
    if isinstance(column, ListColumn):
        column = column.arrays
    is_ragged = any(None in kind.shape for kind in jax.tree.leaves(type_of(column)))
    if is_ragged or isinstance(column, SourceColumn):
        raise _not_arrays()
    if isinstance(column, np.ndarray):
        return slide(column, length)[starts.start : starts.stop : starts.step]
    return _Slid(column, starts, length)


class _Slid(Column):
    """The windows of a column that NumPy has no view of."""

    def __init__(self, column: Column, starts: range, length: int) -> None:
        self._column = column
        self._starts = starts
        self._length = length
        self._is_remote = column._is_remote

    def __len__(self) -> int:
        return len(self._starts)

    def _adapted(self, reading: Reading) -> AnyColumn:
        # Windows are arrays, whatever their rows are.
        reading = dataclasses.replace(reading, lists="array")
        column = self._column._adapted(reading)
        if isinstance(column, SourceColumn):
            return _Slid(column, self._starts, self._length)
        return _slid(column, self._starts, self._length)

    def _read(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        column = self._column
        length = self._length
        starts = self._starts_of(indices)
        prefers_slices = isinstance(column, Hdf5Array | XarrayVariable)
        if prefers_slices and is_numeric(column._dtype()):
            return copied([column.array[n : n + length] for n in starts.tolist()])
        return column._runs(starts, length, pool)

    def _lengths(self, axis: int) -> Lengths | None:
        kind = self._type()
        if not isinstance(kind, FieldType) or len(kind.shape) <= axis:
            return None
        side = kind.shape[axis]
        return None if side is None else np.broadcast_to(side, len(self))

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        rows = np.add.outer(self._starts_of(indices), np.arange(self._length))
        return self._column._fetch(rows.ravel(), None, pool)

    def _starts_of(self, indices: Indices) -> Indices:
        return self._starts.start + self._starts.step * indices.astype(np.int64)

    def _type(self) -> PyTree[FieldType]:
        def lengthened(kind: FieldType) -> FieldType:
            if kind == UNKNOWN_TYPE:
                return kind
            return FieldType(kind.dtype, (self._length, *kind.shape))

        return jax.tree.map(lengthened, self._column._type())


def _labels(source: Source, groups: str | int | ArrayLike) -> np.ndarray:
    if isinstance(groups, int):
        groups = source.select(groups)[:][0]
    elif isinstance(groups, str):
        groups = source[groups]
    labels = np.asarray(groups)
    if labels.shape != (len(source),):
        raise ValueError(
            f"`groups` needs one value for each of the {len(source):,} rows, but has "
            f"shape {labels.shape}."
        )
    return labels


def _not_arrays() -> TypeError:
    return TypeError(
        "These samples are not the rows of one long array or table. If each holds a "
        "sequence, pass `across=True` for windows through all of them, or "
        "`across=False` for windows within each. If they are rows of series, pass "
        "`groups=`, or hold rows out with `subset(table, slice(n))`."
    )
