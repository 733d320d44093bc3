"""Reading a field of a store whose samples differ in size."""

import json
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.pool import SERIAL, Pool
from .. import columns
from ..base import Indices, Lengths, checked_indices
from ..column_tree import Column
from ..cuts import Cuts
from ..gather import copied, gather
from ..read_ahead import read_spans_ahead
from ..spans import cut_spans
from .manifest import FieldEntry


class VaryingColumn(Column, Sequence):
    """A mapped field of ragged arrays, bytes, strings or JSON values.

    An integer gives one sample's value. A slice or a vector of indices gives a list.
    """

    def __init__(self, entry: FieldEntry, arrays: dict[str, np.ndarray]) -> None:
        self._kind = entry["kind"]
        self._shape = tuple(entry["shape"])
        self._values = arrays["values"]
        self._offsets = arrays["offsets"]
        self._shapes = arrays.get("shapes")  # only ragged arrays have these

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            item = np.arange(*item.indices(len(self)))
        if np.ndim(item) == 0:
            (value,) = self[[operator.index(item)]]
            return value
        column = self._read(checked_indices(item, len(self)), SERIAL)
        return list(columns.owned(column))

    def __repr__(self) -> str:
        return f"<{self._kind} field of {len(self):,} samples>"

    def _lengths(self, axis: int) -> Lengths:
        """The size of each sample's axis, or its number of bytes."""
        if self._shapes is None:
            return np.diff(self._offsets)
        return self._shapes[:, axis]

    def _type(self) -> FieldType:
        if self._shapes is None:
            return UNKNOWN_TYPE
        return FieldType(self._values.dtype, self._shape)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        """A column of views into the map, or of strings or JSON values."""
        starts, ends = self._spans(indices)
        read_spans_ahead(self._values, starts, ends)
        return self._values_at(indices, starts, ends)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        starts, ends = self._spans(indices)
        item_shape = [side or 0 for side in self._shape[1:]]
        if 0 in item_shape:  # other axes vary too, or are empty
            return copied(cuts.out_of(self._values_at(indices, starts, ends)))
        items = self._values.reshape(-1, *item_shape)
        return cut_spans(items, starts // math.prod(item_shape), cuts, pool)

    def _spans(self, indices: Indices) -> tuple[Indices, Indices]:
        """Where each sample's values start, and where they end."""
        read_spans_ahead(self._offsets, indices, indices + 2)
        return self._offsets[indices], self._offsets[indices + 1]

    def _values_at(
        self, indices: Indices, starts: Indices, ends: Indices
    ) -> np.ndarray:
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        if self._shapes is None:
            memory = self._values.data
            values = [memory[start:end] for start, end in spans]
            if self._kind == "json":
                return columns.json_column([json.loads(bytes(v)) for v in values])
            if self._kind == "str":
                values = [str(value, "utf-8", "surrogatepass") for value in values]
            return columns.objects(values)

        flat = self._values
        arrays = [flat[start:end] for start, end in spans]
        if len(self._shape) > 1:
            shapes = gather(self._shapes, indices, SERIAL).tolist()
            arrays = list(map(np.ndarray.reshape, arrays, shapes))
        return columns.objects(arrays)
