"""Windows of a table with a row for each step: of one length, or around each step."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PyTree

from .._core.batch import Padded
from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe, is_within
from .._core.messages import few
from .._sources import columns
from .._sources.base import Indices, Info, Request, Source, first_sample, pick
from .._sources.gather import slide
from .._sources.meanings import Meanings, changed, regiven
from .._sources.view import Route
from .._sources.views.mapped import Mapped
from .series import Series, field_names
from .windows import (
    Corners,
    Extents,
    Flags,
    Grid,
    PadWith,
    Windows,
    known_with_fresh,
    pad_outside,
    report_too_short,
    with_fresh,
)

Offsets = tuple[int, ...]


class _OfSeries(Windows):
    """Windows that stay within a series. The grid has an array for each of those."""

    def _lay_out(
        self, table: Source, series: Series, size: int, stride: int, cover: bool
    ) -> None:
        self._stride = stride
        self._first_rows = series.first_rows(table)
        sizes = np.diff(self._first_rows, append=len(table))
        self._grid = Grid([sizes], [size], [stride], cover)

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        series, corners = self._grid.locate(indices)
        return self._first_rows[series] + corners[:, 0], corners

    def _rows_at(
        self, indices: Indices, offsets: Sequence[int] | np.ndarray
    ) -> tuple[Int[np.ndarray, "windows steps"], Flags]:
        """The nearest row within the series for each offset, and whether it is that."""
        series, corners = self._grid.locate(indices)
        wanted = corners + offsets
        nearest = wanted.clip(0, self._grid.sides[series] - 1)
        return self._first_rows[series, None] + nearest, nearest == wanted

    def _extents_of(self, indices: Indices, first: int, last: int) -> Extents:
        rows, _ = self._rows_at(indices, [first, last])
        return rows[:, 0], rows[:, 1] + 1


class RowWindows(_OfSeries):
    """Windows of consecutive rows."""

    def __init__(
        self,
        table: Source,
        length: int,
        stride: int,
        series: Series,
        cover: bool,
        pad: PadWith,
    ) -> None:
        is_divided = series.groups is not None or series.ends is not None
        types = _row_types(table, is_divided)
        self._lay_out(table, series, length, stride, cover)
        if not is_divided and not _is_long_table(table, series):
            raise _not_arrays()
        if not is_divided and length > len(table) and not cover:
            raise ValueError(
                f"A window of {length} is longer than the {len(table)} rows. To cut "
                "the sequences that each row holds, pass `across=True` or "
                "`across=False`."
            )
        self._length = length
        self._pad: PadWith = pad
        self._keeps_fields = not cover
        self._in_runs = types == table._info.types and not self._grid.may_overhang
        self.too_short = self._first_rows[self._grid.too_short]
        fix = "A group is a run of equal values, so sort the table by its groups."
        report_too_short(self.too_short, len(self._first_rows), "groups", length, fix)
        meanings = _with_steps(table, types)
        known = {"types": _lengthened(types, length), "meanings": meanings}
        facts = [self._first_rows, pad, *self._grid.facts()]
        super().__init__([table], **known_with_fresh(known, self._grid), facts=facts)

    def _extents(self, indices: Indices) -> Extents:
        return self._extents_of(indices, 0, self._length - 1)

    def _route(self, request: Request) -> Route:
        indices = request.indices
        if self._in_runs:
            starts, _ = self._origins(indices)
            own = request._replace(indices=starts, run=self._length, lists="array")
            is_real = None
        else:
            rows, is_real = self._rows_at(indices, np.arange(self._length))
            own = request._replace(indices=rows.ravel(), lists="array")

        def assemble(tree: PyTree) -> PyTree:
            if is_real is not None:
                tree = _by_window(tree, is_real, self._pad)
            return (
                with_fresh(tree, self._grid.fresh(indices))
                if self._grid.cover
                else tree
            )

        return Route([(self._parents[0], own)], assemble)

    def _field(self, name: str) -> PyTree:
        """A view of the table's field, where the windows are evenly spaced."""
        is_even = len(self._first_rows) == 1 and self._in_runs and not self._grid.cover
        rows = self._parents[0][name] if is_even else None
        if not isinstance(rows, np.ndarray):
            return super()._field(name)
        return slide(rows, self._length)[:: self._stride]


class Anchored(_OfSeries):
    """Each field has its own steps around an anchor, or else the anchor's value."""

    def __init__(
        self,
        table: Source,
        offsets: Mapping[str, Offsets],
        stride: int,
        series: Series,
        pad: PadWith,
    ) -> None:
        names = field_names(table)
        if unknown := [name for name in offsets if name not in names]:
            raise KeyError(
                f"`offsets` names {unknown[0]!r}, but the table's rows are dicts of "
                f"{few(names)}."
                if names
                else "`offsets` needs rows that are dicts."
            )
        types = _row_types(table, is_divided=True)
        self._lay_out(table, series, 1, stride, cover=False)
        self._pad: PadWith = pad
        self._table = table
        self._offsets = {name: offsets.get(name) for name in names}
        self._reach = [
            min(0, *map(min, offsets.values())),
            max(0, *map(max, offsets.values())),
        ]
        meanings = _with_steps(table, types, list(offsets))
        if types != UNKNOWN_TYPE:
            types = {
                name: _padded_type(types[name], offsets.get(name)) for name in names
            }
        facts = [self._first_rows, pad, self._offsets, *self._grid.facts()]
        super().__init__([table], types=types, meanings=meanings, facts=facts)
        self._narrow(names)

    def _narrow(self, fields: Sequence[Any]) -> Sequence[Info]:
        self._offsets = pick(self._offsets, fields)
        self._asked: list[tuple[Offsets | None, Source]] = []
        for offsets in dict.fromkeys(self._offsets.values()):
            names = [name for name, own in self._offsets.items() if own == offsets]
            self._asked.append((offsets, self._table.select(*names)))
        return [source._info for _, source in self._asked]

    def _may_overlap(self) -> bool:
        return self._reach[1] - self._reach[0] >= self._stride

    def _extents(self, indices: Indices) -> Extents:
        return self._extents_of(indices, *self._reach)

    def _route(self, request: Request) -> Route:
        asked = []
        flags = []
        for offsets, source in self._asked:
            rows, is_real = self._rows_at(request.indices, offsets or [0])
            asked.append(
                (source, request._replace(indices=rows.ravel(), lists="array"))
            )
            flags.append(offsets and is_real)
        return Route(asked, functools.partial(self._joined, flags))

    def _joined(self, flags: list[Flags | None], *trees: PyTree) -> PyTree:
        fields = {}
        for is_real, tree in zip(flags, trees, strict=True):
            if is_real is None:
                fields |= jax.tree.map(columns.dense, tree)
            else:
                stacks = _by_window(tree, is_real, self._pad)
                padded = functools.partial(Padded, padding=~is_real)
                fields |= jax.tree.map(padded, stacks)
        return {name: fields[name] for name in self._offsets}


def _by_window(tree: PyTree, is_real: Flags, pad: PadWith) -> PyTree:
    """Columns with a row for each step, as columns with an axis of steps."""
    fields = Fields.of(tree)
    values = []
    for name, column in fields.items():
        column = columns.dense(column)
        values.append(column.reshape(is_real.shape + column.shape[1:]))
        pad_outside(name, values[-1], is_real, pad)
    return fields.with_values(values).tree()


def _row_types(table: Source, is_divided: bool) -> PyTree[FieldType]:
    """The table's, where a list that has one length in every row is a vector."""
    types = Fields.of(table._info.types)
    kinds = []
    for name, kind in types.items():
        if None in kind.shape:
            lengths = table._lengths(name, 0)
            if not is_divided and (not name or lengths is None):
                raise _not_arrays()
            if lengths is not None and lengths.min() != lengths.max():
                raise _not_arrays() if not is_divided else _uneven(name)
            kind = FieldType(kind.dtype, np.shape(Fields.of(table[0])[name]))
        kinds.append(kind)
    return types.with_values(kinds).tree()


def _lengthened(types: PyTree[FieldType], length: int) -> PyTree[FieldType]:
    def lengthened(kind: FieldType) -> FieldType:
        if kind == UNKNOWN_TYPE:
            return kind
        return FieldType(kind.dtype, (length, *kind.shape))

    return jax.tree.map(lengthened, types)


def _padded_type(types: PyTree[FieldType], offsets: Offsets | None) -> PyTree:
    if offsets is None:
        return types
    flags = FieldType(np.dtype(bool), (len(offsets),))
    return jax.tree.map(
        lambda own: Padded(own, flags), _lengthened(types, len(offsets))
    )


def _with_steps(
    table: Source, types: PyTree, stepped: list[str] | None = None
) -> Meanings:
    """Fields that may hold pictures are known as frames. By default, all have steps."""
    meanings = regiven(table._info.meanings, dict.fromkeys(["lists"]))
    kinds = Fields.of(types).items()
    pictures = [n for n, own in kinds if own == UNKNOWN_TYPE or len(own.shape) > 1]
    if types == UNKNOWN_TYPE and isinstance(first := first_sample(table), dict):
        pictures = [
            str(name)
            for name, own in first.items()
            if isinstance(own, bytes | dict) or getattr(own, "ndim", 0) > 1
        ]
    for name in pictures:
        if stepped is None or any(is_within(name, own) for own in stepped):
            meanings = changed(meanings, name, has_steps=True)
    return meanings


def _is_long_table(source: Source, series: Series) -> bool:
    """Whether its samples are the rows of plain arrays, in an order that is known."""
    if isinstance(source, Mapped):
        return _is_long_table(source._parents[0], series)
    if series.has_clock(source):  # which has been checked
        return True
    return source._info.is_plain and getattr(source, "_is_stretch", True)


def _uneven(name: str) -> ValueError:
    return ValueError(
        f"The rows of {describe(name)} differ in length, so they cannot be stacked "
        "into windows. Pad them, or leave the field out with `select`."
    )


def _not_arrays() -> TypeError:
    return TypeError(
        "These samples are not the rows of one long array or table. If each holds a "
        "sequence, pass `across=True` for windows through all of them, or "
        "`across=False` for windows within each. If they are rows of series, pass "
        "`groups=`, or hold rows out with `subset(table, slice(n))`."
    )
