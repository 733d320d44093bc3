"""Reading a field of a store whose samples differ in size."""

import dataclasses
import functools
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.pool import SERIAL, Pool
from .. import columns
from ..base import Indices, Lengths, checked_indices
from ..column_tree import Column
from ..cuts import Cuts
from ..gather import copied, gather, slide
from ..pages import ranges
from ..read_ahead import read_spans_ahead
from .manifest import FieldEntry, Kind
from .stored import StoredArray

Shapes = Int[np.ndarray, "rows axes"]

_CHECKED_AT_ONCE = 1 << 20  # samples


class ListedColumn(Column, Sequence):
    """A column that users index.

    An integer gives one sample's value. A slice or a vector of indices gives a list.
    """

    kind: Kind

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            item = np.arange(*item.indices(len(self)))
        if np.ndim(item) == 0:
            (value,) = self[[operator.index(item)]]
            return value
        indices = checked_indices(item, len(self))
        if len(indices) == 0:
            return []
        return list(columns.owned(self._read(indices, SERIAL)))

    def __repr__(self) -> str:
        return f"<{self.kind} field of {len(self):,} samples>"


@dataclasses.dataclass(frozen=True)
class Flat:
    """Some samples of a field, as spans of one flat array.

    Attributes:
        shapes: Those of ragged arrays. Other kinds have none.
    """

    kind: Kind
    values: np.ndarray
    starts: Indices
    stops: Indices
    shapes: Shapes | None

    def column(self) -> np.ndarray:
        """A column of views of `values`, or of strings or JSON values."""
        spans = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        if self.shapes is None:
            memory = self.values.data
            values = [memory[start:stop] for start, stop in spans]
            if self.kind == "json":
                return columns.json_column([json.loads(bytes(v)) for v in values])
            if self.kind == "str":
                values = [str(value, "utf-8", "surrogatepass") for value in values]
            return columns.objects(values)

        flat = self.values
        arrays = [flat[start:stop] for start, stop in spans]
        if self.shapes.shape[1] > 1:
            arrays = list(map(np.ndarray.reshape, arrays, self.shapes.tolist()))
        return columns.objects(arrays)


class Places(NamedTuple):
    """Where some samples lie in a field's values."""

    starts: Indices
    stops: Indices
    shapes: Shapes | None


class VaryingColumn(ListedColumn):
    """A field of ragged arrays, bytes, strings or JSON values.

    Args:
        entry: What the manifest says of it.
        arrays: Its arrays, by their names there.
    """

    def __init__(self, entry: FieldEntry, arrays: Mapping[str, StoredArray]) -> None:
        self.kind = entry["kind"]
        self._shape = tuple(entry["shape"])
        self._values = arrays["values"]
        self._offsets = arrays["offsets"]
        self._shapes = arrays.get("shapes")  # only ragged arrays have these
        self._damaged = self._values.damaged
        self._is_remote = self._values.is_remote

    def __len__(self) -> int:
        return self._offsets.size - 1

    def flat(self, indices: Indices, pool: Pool) -> Flat:
        """The samples at `indices`, with no Python for each."""
        starts, stops, shapes = self._places(indices, pool)
        values, at = self._values.located(starts, stops, pool)
        return Flat(self.kind, values, at, at + (stops - starts), shapes)

    def nbytes(self, indices: Indices) -> Lengths:
        """The size of each of these samples."""
        starts, stops, _ = self._places(indices, SERIAL)
        return (stops - starts) * self._values.dtype.itemsize

    def _lengths(self, axis: int) -> Lengths:
        """The size of each sample's axis, or its number of bytes."""
        lengths = np.empty(len(self), np.int64)
        for first in range(0, len(self), _CHECKED_AT_ONCE):
            indices = np.arange(first, min(first + _CHECKED_AT_ONCE, len(self)))
            starts, stops, shapes = self._places(indices, SERIAL)
            lengths[indices] = stops - starts if shapes is None else shapes[:, axis]
        return lengths

    def _type(self) -> FieldType:
        if self._shapes is None:
            return UNKNOWN_TYPE
        return FieldType(self._values.dtype, self._shape)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        flat = self.flat(indices, pool)
        read_spans_ahead(flat.values, flat.starts, flat.stops)
        try:
            return flat.column()
        except ValueError:
            raise self._damaged(f"holds bytes that are no {self.kind}") from None

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        return read_boxes(self._values, self._places(indices, pool), cuts, pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        indices = indices.astype(np.int64)
        wanted = [(self._offsets, indices, indices + 2)]
        if self._shapes is not None:
            axes = len(self._shape)
            wanted.append((self._shapes, axes * indices, axes * (indices + 1)))
        shares = pool.map(lambda own: own[0].fetch(own[1], own[2], pool), wanted)
        starts, stops, shapes = self._places(indices, pool)
        if cuts is not None and shapes is not None:
            starts, stops = cuts.spans(starts, shapes[:, 1:].prod(axis=1))
        return sum(shares) + self._values.fetch(starts, stops, pool)

    def _places(self, indices: Indices, pool: Pool) -> Places:
        indices = indices.astype(np.int64)
        offsets, at = self._offsets.located(indices, indices + 2, pool)
        read_spans_ahead(offsets, at, at + 2)
        shapes = None if self._shapes is None else self._shapes.rows(indices, pool)
        places = Places(offsets[at], offsets[at + 1], shapes)
        self._check(places, indices)
        return places

    def _check(self, places: Places, indices: Indices) -> None:
        starts, stops, shapes = places
        is_possible = (starts >= 0) & (starts <= stops) & (stops <= self._values.size)
        if shapes is not None:
            sizes = np.ones(len(indices))  # in floats, so that no product wraps
            for sides, fixed in zip(shapes.T, self._shape, strict=True):
                is_possible &= sides >= 0 if fixed is None else sides == fixed
                sizes *= sides
            is_possible &= sizes == stops - starts
        if not is_possible.all():
            index = indices[is_possible.argmin()]
            raise self._damaged(f"has an impossible place or shape for sample {index}")


def read_boxes(
    array: StoredArray, places: Places, cuts: Cuts, pool: Pool
) -> np.ndarray:
    """`cuts` of the samples at some places in a stored array."""
    assert places.shapes is not None
    shapes = places.shapes.copy()
    shapes[:, 0] = cuts.lengths()
    starts, stops = cuts.spans(places.starts, shapes[:, 1:].prod(axis=1))
    has_whole_rows = cuts.starts.shape[1] == 1
    used = None if has_whole_rows else functools.partial(_in_rows, starts, shapes, cuts)
    values, at = array.located(starts, stops, pool, used)

    sizes = stops - starts
    if has_whole_rows and sizes[0] > 0 and (shapes == shapes[0]).all():
        return gather(slide(values, sizes[0]), at, pool).reshape(len(at), *shapes[0])
    rows = Flat("ragged", values, at, at + sizes, shapes).column()
    if has_whole_rows and sizes.any():
        read_spans_ahead(values, at, at + sizes)
        return rows
    return copied(cuts.from_first_row().out_of(rows))


def _in_rows(starts: Indices, shapes: Shapes, cuts: Cuts) -> tuple[Indices, Indices]:
    """The span that a box takes in each of its rows, which lie from `starts` on."""
    counts = shapes[:, 0]
    boxes = np.repeat(np.arange(len(counts)), counts)
    rows = ranges(np.zeros_like(counts), counts)
    item_sizes = shapes[:, 2:].prod(axis=1)[boxes]
    row_starts = starts[boxes] + rows * shapes[boxes, 1] * item_sizes
    return (
        row_starts + cuts.starts[boxes, 1] * item_sizes,
        row_starts + cuts.stops[boxes, 1] * item_sizes,
    )
