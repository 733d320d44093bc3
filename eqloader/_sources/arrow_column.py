"""One of Arrow's chunked arrays as a column, read in place."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import PyTree
from pyarrow import types

from .._core.fields import UNKNOWN_TYPE, FieldType
from .._core.pool import Pool
from . import columns
from .arrow_types import is_list, list_lengths, plain_type
from .arrow_values import holds_number_lists, number_column, number_dtype, number_values
from .base import Indices, Lengths
from .column_tree import Column
from .reading import Lists, Reading

_LENGTHS_AT_ONCE = 1 << 18


class _View(NamedTuple):
    """A chunk of numbers, or of flat lists of them, as NumPy sees it."""

    values: np.ndarray
    offsets: np.ndarray | None


class ArrowColumn(Column):
    """A chunked array.

    Args:
        array: The values.
        name: The field's name, for messages.
        places: Where each sample lies in `array`, if they are not all there in order.

    Attributes:
        dtype: That of its numbers, if it holds numbers or lists of them.
    """

    def __init__(
        self, array: pa.ChunkedArray, name: str, places: Indices | None = None
    ) -> None:
        self.dtype = number_dtype(array.type)
        self._chunks = array.chunks
        self._kind = array.type
        self._name = name
        self._places = places
        self._starts = np.cumsum([0, *map(len, self._chunks)])
        self._views: dict[int, _View | None] = {}
        self._lists: Lists | None = None

    def __len__(self) -> int:
        if self._places is None:
            return int(self._starts[-1])
        return len(self._places)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_views": {}}  # they would double the pickle

    def _adapted(self, reading: Reading) -> "ArrowColumn":
        view = copy.copy(self)
        if reading.goal == "batch":
            view._name = reading.field
        if holds_number_lists(self._kind):
            view._lists = reading.choice_for_lists(self._lists)
        return view

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        if viewed := self._viewed(indices):
            return columns.stack(viewed)
        rows = self.take(indices)
        if self.dtype is not None:
            return number_column(rows, self._name, indices)
        if types.is_temporal(rows.type):
            return rows.to_numpy(zero_copy_only=False, writable=True)
        if types.is_nested(rows.type):
            return columns.json_column(rows.to_pylist())
        return columns.objects(rows.to_pylist())

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        if self.dtype is None:
            return super()._samples(indices, pool)
        as_lists = self._lists == "list"
        if not as_lists and (viewed := self._viewed(indices)):
            return [value.copy() for value in viewed]
        return number_values(self.take(indices), as_lists)

    def take(self, indices: Indices) -> pa.Array:
        """`ChunkedArray.take` would join all the chunks first."""
        rows = [self._chunks[n].slice(at, 1) for n, at in self._locate(indices)]
        return pa.concat_arrays(rows)

    def _locate(self, indices: Indices) -> Iterator[tuple[int, int]]:
        """Each sample's chunk, and its place there."""
        if self._places is not None:
            indices = self._places[indices]
        numbers = np.searchsorted(self._starts, indices, side="right") - 1
        within = indices - self._starts[numbers]
        return zip(numbers.tolist(), within.tolist(), strict=True)

    def _viewed(self, indices: Indices) -> list[np.ndarray] | None:
        """The values with no copy and no call of Arrow's, where their chunks allow."""
        found = []
        for number, at in self._locate(indices):
            if number not in self._views:
                self._views[number] = _view(self._chunks[number])
            view = self._views[number]
            if view is None:
                return None
            values, offsets = view
            if offsets is None:
                found.append(values[at])
            else:
                found.append(values[offsets.item(at) : offsets.item(at + 1)])
        return found

    def _lengths(self, axis: int) -> Lengths | None:
        if axis > 0 or not is_list(self._kind):
            return None
        # In place of `np.concatenate`, which would hold every length twice.
        lengths = np.empty(self._starts[-1], np.int64)
        for start, chunk in zip(self._starts.tolist(), self._chunks, strict=False):
            for first in range(0, len(chunk), _LENGTHS_AT_ONCE):
                own = list_lengths(chunk.slice(first, _LENGTHS_AT_ONCE))
                lengths[start + first :][: len(own)] = own
        return lengths if self._places is None else lengths[self._places]

    def _type(self) -> FieldType:
        kind = self._kind
        if self.dtype is None:
            return UNKNOWN_TYPE
        if isinstance(kind, pa.FixedShapeTensorType):
            return FieldType(self.dtype, tuple(kind.shape))
        shape = []
        while is_list(kind := plain_type(kind)):
            shape.append(getattr(kind, "list_size", None))
            kind = kind.value_type
        return FieldType(self.dtype, tuple(shape))


def _view(chunk: pa.Array) -> _View | None:
    values = chunk
    offsets = None
    if types.is_list(chunk.type) or types.is_large_list(chunk.type):
        values = chunk.values
        offsets = chunk.offsets.to_numpy(zero_copy_only=False)
    is_viewable = types.is_integer(values.type) or types.is_floating(values.type)
    if not is_viewable or chunk.null_count or values.null_count:
        return None
    return _View(values.to_numpy(), offsets)
