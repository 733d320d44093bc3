"""Separate arrays as one column, which reads only the parts that are asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.fields import FieldType
from .._core.pool import Pool
from . import columns
from .as_columns import members_of
from .base import Indices, Lengths
from .column_tree import AnyColumn, Column, Columns
from .cuts import Cuts
from .foreign import Data, is_array
from .gather import copied
from .lazy_arrays import lazy_array
from .read_ahead import map_of
from .spans import Spans

_MAX_JOINED_BYTES = 1 << 28

Shape = tuple[int, ...]


class ArrayList(Column):
    """A column with an array for each sample: NumPy's, or one on disk like h5py's.

    Args:
        arrays: The arrays. The sequence may open each when it is asked for.
        shapes: The shape of each. They have the same number of axes.
        dtype: The dtype that they share.
    """

    def __init__(
        self, arrays: Sequence[Any], shapes: Sequence[Shape], dtype: np.dtype
    ) -> None:
        self._arrays = arrays
        self._shapes = np.array(shapes, np.int64)
        self._dtype = dtype.newbyteorder("=")

    def __len__(self) -> int:
        return len(self._shapes)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        shapes = self._shapes[indices]
        return self._cut(indices, Cuts([""], np.zeros_like(shapes), shapes), pool)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        return copied(cuts.out_of(self._arrays[index] for index in indices.tolist()))

    def _lengths(self, axis: int) -> Lengths:
        return self._shapes[:, axis]

    def _type(self) -> FieldType:
        varies = (self._shapes != self._shapes[0]).any(axis=0)
        sides = np.where(varies, np.array(None), self._shapes[0])
        return FieldType(self._dtype, tuple(sides.tolist()))


def with_array_lists(data: Data) -> Data:
    """`data`, where lists of arrays have become columns that read nothing ahead of use.

    `as_source` would stack the arrays of such a list, or read each one whole.
    """
    if type(data) is dict:
        return {name: with_array_lists(field) for name, field in data.items()}
    if type(data) is tuple:
        return tuple(map(with_array_lists, data))
    if type(data) is not list or not data:
        return data
    by_field = _by_field(data)
    if by_field is not None:
        return with_array_lists(by_field)
    if all(map(_has_axes, data)):
        column = _as_column(data)
        return data if column is None else Columns(column)
    return data


def _has_axes(value: Any) -> bool:
    return is_array(value) and len(value.shape) > 0


def _by_field(samples: list[Any]) -> dict[str, list] | tuple[list, ...] | None:
    """Samples that hold arrays, as a list for each field. They must have the same."""
    first = samples[0]
    if type(first) is tuple and any(map(_has_axes, first)):
        if all(type(s) is tuple and len(s) == len(first) for s in samples):
            return tuple(map(list, zip(*samples, strict=True)))
        return None
    fields = members_of(first) or {}
    if not any(_has_axes(fields[name]) for name in fields):
        return None
    groups = [members_of(sample) or {} for sample in samples]
    for number, group in enumerate(groups):
        if set(group) != set(fields):
            raise ValueError(
                f"Sample {number} has the fields {list(group)}, but sample 0 has "
                f"{list(fields)}. Give every sample the same."
            )
    return {name: [group[name] for group in groups] for name in fields}


def _as_column(given: list[Any]) -> AnyColumn | None:
    """`None` if the arrays are not numbers of one dtype with equally many axes."""
    arrays, dtypes = zip(*map(_sliceable, given), strict=True)
    shapes = [tuple(array.shape) for array in arrays]
    filled = [number for number, shape in enumerate(shapes) if shape[0] > 0]
    kinds = {(dtypes[number], len(shapes[number])) for number in filled}
    if len(kinds) != 1:
        return None
    ((dtype, _),) = kinds
    if not columns.is_numeric(dtype):
        return None

    # An empty array's dtype and other axes are often accidents.
    nothing = np.empty((0, *shapes[filled[0]][1:]), dtype)
    arrays = [a if a.shape[0] > 0 else nothing for a in arrays]
    shapes = [array.shape for array in arrays]
    if not _are_worth_joining(arrays):
        return ArrayList(arrays, shapes, dtype)
    if len(set(shapes)) == 1:
        return np.stack(arrays)
    return Spans(np.concatenate(arrays), np.cumsum([0, *map(len, arrays)]))


def _sliceable(array: Any) -> tuple[Any, np.dtype]:
    """The array in a form that NumPy's slices work on, and its dtype."""
    lazy = None if type(array) is np.ndarray else lazy_array(array)
    if lazy is not None:
        return lazy.array, lazy._dtype().newbyteorder("=")
    if columns.is_tensor(array):
        array = columns.plain(array)
    array = np.asanyarray(array)  # a mask has to stay, for `to_array` to refuse it
    return array, array.dtype.newbyteorder("=")


def _are_worth_joining(arrays: Sequence[Any]) -> bool:
    """Windows are gathered from one array many times as fast as from each in turn."""
    if not all(type(a) is np.ndarray and map_of(a) is None for a in arrays):
        return False
    is_small = sum(array.nbytes for array in arrays) <= _MAX_JOINED_BYTES
    return is_small and len({array.shape[1:] for array in arrays}) == 1
