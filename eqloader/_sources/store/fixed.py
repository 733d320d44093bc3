"""Reading a field of a store whose samples all have one shape."""

import math

import numpy as np

from ..._core.fields import FieldType
from ..._core.pool import Pool
from ..base import Indices, Lengths
from ..column_tree import Column
from ..cuts import Cuts
from .stored import StoredArray
from .varying import Places, read_boxes


class FixedColumn(Column):
    """The rows of a stored array."""

    def __init__(self, array: StoredArray) -> None:
        self.array = array
        self._is_remote = array.is_remote

    def __len__(self) -> int:
        return self.array.shape[0]

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        return self.array.rows(indices, pool)

    def _runs(self, starts: Indices, length: int, pool: Pool) -> np.ndarray:
        return self.array.rows(starts, pool, length)

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        shapes = np.tile(self.array.shape[1:], (len(indices), 1))
        places = Places(*self.array.spans_of(indices), shapes)
        return read_boxes(self.array, places, cuts, pool)

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        starts, stops = self.array.spans_of(indices)
        if cuts is not None:
            starts, stops = cuts.spans(starts, math.prod(self.array.shape[2:]))
        return self.array.fetch(starts, stops, pool)

    def _lengths(self, axis: int) -> Lengths | None:
        if len(self.array.shape) <= axis + 1:
            return None
        return np.broadcast_to(self.array.shape[axis + 1], len(self))

    def _type(self) -> FieldType:
        return FieldType(self.array.dtype, self.array.shape[1:])
