"""Small samples on their way into a batch, kept field by field.

For a cheap `__getitem__`, a snapshot of each sample and then a stack would cost more
than the reading does, and each copy of an array would hand the GIL to another thread.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from . import columns

_MAX_ARRAY_BYTES = 1 << 14


class _Field(NamedTuple):
    key: Any  # its place in a sample
    kind: type
    shape: tuple[int, ...] | None  # if it is an array
    dtype: np.dtype | None
    values: list[Any]  # numbers, or each array's bytes


class Packed(Sequence):
    """Tuples or dicts of numbers and small arrays, which are all like the first."""

    def __init__(self, first: tuple | dict, fields: list[_Field]) -> None:
        self._kind = type(first)
        self._fields = fields
        self._length = 0

    @classmethod
    def like(cls, first: PyTree) -> "Packed | None":
        """An empty one for samples like this snapshot, if those can be packed."""
        if type(first) not in (tuple, dict) or not first:
            return None
        pairs = first.items() if isinstance(first, dict) else enumerate(first)
        fields = []
        for key, value in pairs:
            if type(value) is np.ndarray and _is_small(value):
                fields.append(_Field(key, np.ndarray, value.shape, value.dtype, []))
            elif isinstance(value, int | float | np.number | np.bool_):
                fields.append(_Field(key, type(value), None, None, []))
            else:
                return None
        return cls(first, fields)

    def add(self, sample: Any) -> bool:
        """Take the sample's values, or say that it differs. Then add no more."""
        if type(sample) is not self._kind or len(sample) != len(self._fields):
            return False
        for key, kind, shape, dtype, values in self._fields:
            try:
                value = sample[key]
            except KeyError:
                return False
            if type(value) is not kind:
                if kind is not np.ndarray or not columns.is_tensor(value):
                    return False
                value = columns.plain(value)
            if shape is not None:
                if value.shape != shape or value.dtype != dtype:
                    return False
                value = value.tobytes()
            values.append(value)
        self._length += 1
        return True

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: Any) -> PyTree:
        row = range(self._length)[row]
        values = []
        for field in self._fields:
            value = field.values[row]
            if field.shape is not None:
                value = np.ndarray(field.shape, field.dtype, bytearray(value))
            values.append(value)
        return self._tree(values)

    def collated(self) -> PyTree[np.ndarray]:
        """What `columns.collate` makes of the samples."""
        stacked = []
        for field in self._fields:
            if field.shape is None:
                stacked.append(columns.stack(field.values))
            else:
                shape = (self._length, *field.shape)
                contents = bytearray().join(field.values)
                stacked.append(np.ndarray(shape, field.dtype, contents))
        return self._tree(stacked)

    def _tree(self, values: list[Any]) -> PyTree:
        if self._kind is tuple:
            return tuple(values)
        return {f.key: value for f, value in zip(self._fields, values, strict=True)}


def _is_small(array: np.ndarray) -> bool:
    is_plain = array.dtype.kind in "biuf" and array.dtype.isnative
    return is_plain and 0 < array.nbytes <= _MAX_ARRAY_BYTES
