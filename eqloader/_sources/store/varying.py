"""Reading a field of a store whose samples differ in size."""

import json
import mmap
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.pool import SERIAL, Pool
from .. import columns
from ..base import Indices, Lengths, checked_indices
from ..column_tree import Column
from ..mapped import disk_was_read, read_ahead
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

    def _lengths(self) -> Lengths:
        """The size of each sample's first axis, or its number of bytes."""
        if self._shapes is None:
            return np.diff(self._offsets)
        return self._shapes[:, 0]

    def _type(self) -> FieldType:
        if self._shapes is None:
            return UNKNOWN_TYPE
        return FieldType(self._values.dtype, self._shape)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        """A column of views into the map, or of strings or JSON values."""
        starts = self._offsets[indices]
        ends = self._offsets[indices + 1]
        self._read_ahead(starts, ends)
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
            shapes = self._shapes[indices].tolist()
            arrays = list(map(np.ndarray.reshape, arrays, shapes))
        return columns.objects(arrays)

    def _read_ahead(self, starts: np.ndarray, ends: np.ndarray) -> None:
        """Ask the disk for these spans of values, if they average a page or more."""
        width = self._values.itemsize
        total_bytes = width * (ends - starts).sum()
        if total_bytes >= len(starts) * mmap.PAGESIZE and disk_was_read():
            read_ahead(self._values, (width * starts).tolist(), (width * ends).tolist())
