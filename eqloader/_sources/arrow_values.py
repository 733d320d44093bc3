"""Arrow's arrays as NumPy's, with no Python for each number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import PyTree

from .._core.buffers import empty
from .._core.fields import describe
from . import columns
from .arrow_types import innermost, is_list, is_number, list_lengths, plain, plain_type
from .base import Indices


def number_dtype(kind: pa.DataType) -> np.dtype | None:
    """The dtype of a number, or of nested lists of numbers."""
    items = innermost(plain_type(kind))
    if not is_number(items):
        return None
    return np.dtype(items.to_pandas_dtype())


def holds_number_lists(kind: pa.DataType) -> bool:
    return is_list(plain_type(kind)) and number_dtype(kind) is not None


def number_column(array: pa.Array, name: str, indices: Indices) -> np.ndarray:
    """A column of the samples `indices`, for an array that has a `number_dtype`."""
    column = _regular(array)
    if column is not None:
        return column
    values = _row_by_row(array)
    for index, value in zip(indices, values, strict=True):
        if isinstance(value, np.ndarray | np.generic):
            continue
        if _has_null(value):
            raise columns.missing_value(describe(name), index)
        raise ValueError(
            f"In sample {index}, {describe(name)} holds lists of different lengths. "
            "Flatten or pad them in `preprocess`, or leave the field out with `select`."
        )
    return columns.objects(values)


def number_values(array: pa.Array, as_lists: bool) -> list[PyTree]:
    """Each sample's array or scalar. Nulls and uneven lists stay as Python's."""
    if as_lists and is_list(plain_type(array.type)):
        if isinstance(array, pa.FixedShapeTensorArray):
            return [np.asarray(value).tolist() for value in number_values(array, False)]
        return array.to_pylist()
    column = _regular(array)
    if column is None:
        return _row_by_row(array)
    return list(columns.owned(column))


def _regular(array: pa.Array) -> np.ndarray | None:
    """The column, if nothing is null and only the samples' first axes differ."""
    if isinstance(array, pa.FixedShapeTensorArray) and not array.null_count:
        return array.to_numpy_ndarray().copy()
    rows = len(array)
    levels = []
    items = plain(array)
    while is_list(items.type) and not items.null_count:
        levels.append(list_lengths(items))
        items = plain(items.flatten())
    if items.null_count or not all(map(_are_equal, levels[1:])):
        return None

    if len(levels) > 1 and not levels[0].all():  # `[]` has one axis, in any company
        if rows > 1:
            return None
        levels = levels[:1]
    numbers = items.to_numpy(zero_copy_only=False)
    sides = [int(lengths[0]) if len(lengths) else 0 for lengths in levels]
    if not levels or _are_equal(levels[0]):
        column = empty((rows, *sides), numbers.dtype, reuse=True)
        column[...] = numbers.reshape(column.shape)
        return column
    ends = np.cumsum(levels[0]).tolist()
    numbers = numbers.reshape(ends[-1], *sides[1:])
    spans = zip([0, *ends], ends, strict=False)
    return columns.objects([numbers[start:end] for start, end in spans])


def _are_equal(lengths: np.ndarray) -> bool:
    return bool((lengths == lengths[:1]).all())


def _row_by_row(array: pa.Array) -> list[PyTree]:
    values = []
    for row in range(len(array)):
        alone = array.slice(row, 1)
        column = _regular(alone)
        values.append(alone.to_pylist()[0] if column is None else column[0])
    return values


def _has_null(value: Any) -> bool:
    if isinstance(value, Sequence):
        return any(map(_has_null, value))
    return value is None
