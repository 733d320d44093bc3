"""Arrow's tables and arrays, and whatever exports itself as one, as columns."""

from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import PyTree
from pyarrow import types

from .arrow_column import ArrowColumn
from .arrow_types import is_number, plain
from .column_tree import AnyColumn
from .python_columns import Categories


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
