"""Arrow's tables and arrays, and whatever exports itself as one, as columns."""

import copy
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import PyTree
from pyarrow import types

from .._core.fields import UNKNOWN_TYPE, FieldType
from .._core.pool import Pool
from . import columns
from .arrow_types import is_list, is_number, list_lengths, plain, plain_type
from .arrow_values import holds_number_lists, number_column, number_dtype, number_values
from .base import Indices, Lengths
from .column_tree import AnyColumn, Column
from .python_columns import Categories
from .reading import Lists, Reading


class ArrowColumn(Column):
    """A chunked array that NumPy cannot view whole: lists or text, or with nulls."""

    def __init__(self, array: pa.ChunkedArray, name: str) -> None:
        self._array = array
        self._name = name
        self._chunks = array.chunks
        self._starts = np.cumsum([0, *map(len, self._chunks)])
        self._dtype = number_dtype(array.type)
        self._lists: Lists | None = None

    def __len__(self) -> int:
        return len(self._array)

    def _adapted(self, reading: Reading) -> Column:
        if not holds_number_lists(self._array.type):
            return self
        view = copy.copy(self)
        view._lists = reading.choice_for_lists(self._lists)
        return view

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        rows = self._take(indices)
        if self._dtype is not None:
            return number_column(rows, self._name, indices)
        if types.is_temporal(rows.type):
            return rows.to_numpy(zero_copy_only=False, writable=True)
        if types.is_nested(rows.type):
            return columns.json_column(rows.to_pylist())
        return columns.objects(rows.to_pylist())

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        if self._dtype is None:
            return super()._samples(indices, pool)
        return number_values(self._take(indices), as_lists=self._lists == "list")

    def _take(self, indices: Indices) -> pa.Array:
        # `ChunkedArray.take` would join all the chunks first.
        numbers = np.searchsorted(self._starts, indices, side="right") - 1
        places = indices - self._starts[numbers]
        pairs = zip(numbers.tolist(), places.tolist(), strict=True)
        return pa.concat_arrays([self._chunks[n].slice(at, 1) for n, at in pairs])

    def _lengths(self) -> Lengths | None:
        kind = self._array.type
        if not is_list(kind):
            return None
        return np.concatenate([list_lengths(chunk) for chunk in self._chunks])

    def _type(self) -> FieldType:
        kind = self._array.type
        if self._dtype is None:
            return UNKNOWN_TYPE
        if isinstance(kind, pa.FixedShapeTensorType):
            return FieldType(self._dtype, tuple(kind.shape))
        shape = []
        while is_list(kind := plain_type(kind)):
            shape.append(getattr(kind, "list_size", None))
            kind = kind.value_type
        return FieldType(self._dtype, tuple(shape))


def arrow_columns(data: Any) -> PyTree[AnyColumn]:
    """A dict of columns for a table, and one column for an array."""
    return _columns_of(pa.chunked_array(data), "")


def _columns_of(array: pa.ChunkedArray, name: str) -> PyTree[AnyColumn]:
    kind = array.type
    if types.is_struct(kind):  # a table, or fields within a field
        names = [field.name for field in kind]
        if len(set(names)) < len(names):
            raise ValueError(f"The table repeats a column's name: {names}.")
        prefix = f"{name}." if name else ""
        parts = zip(names, array.flatten(), strict=True)
        return {part: _columns_of(values, prefix + part) for part, values in parts}
    if types.is_dictionary(kind):
        if not is_number(kind.value_type):
            return _categories(array)
        array = pa.chunked_array(map(plain, array.chunks), kind.value_type)
    if is_number(array.type) and not array.null_count:
        return array.to_numpy()
    return ArrowColumn(array, name)


def _categories(array: pa.ChunkedArray) -> Categories:
    """Each chunk has a dictionary of its own, in which a null may stand too."""
    code_of: dict[object, int] = {}
    pieces = [np.empty(0, np.int32)]
    for chunk in array.chunks:
        codes = []
        for value in chunk.dictionary.to_pylist():
            codes.append(
                -1 if value is None else code_of.setdefault(value, len(code_of))
            )
        places = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        pieces.append(np.array([*codes, -1], np.int32)[places])
    return Categories(np.concatenate(pieces), list(code_of), missing=None)
