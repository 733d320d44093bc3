"""Arrays of different lengths that lie end to end in one array."""

import numpy as np
from jaxtyping import Int

from .._core.fields import FieldType
from .._core.pool import Pool
from . import columns
from .base import Indices, Lengths
from .column_tree import Column
from .cuts import Cuts
from .gather import copied, gather, slide
from .read_ahead import read_spans_ahead


class Spans(Column):
    """A column whose value `i` is `values[offsets[i] : offsets[i + 1]]`."""

    def __init__(self, values: np.ndarray, offsets: Int[np.ndarray, " edges"]) -> None:
        self._values = values
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        return _views(self._values, self._offsets[indices], self._offsets[indices + 1])

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        return cut_spans(self._values, self._offsets[indices], cuts, pool)

    def _lengths(self, axis: int) -> Lengths:
        if axis == 0:
            return np.diff(self._offsets)
        return np.broadcast_to(self._values.shape[axis], len(self))

    def _type(self) -> FieldType:
        return FieldType(self._values.dtype, (None, *self._values.shape[1:]))


def cut_spans(
    values: np.ndarray, firsts: Indices, cuts: Cuts, pool: Pool
) -> np.ndarray:
    """`cuts` of the arrays that start at the rows `firsts` of `values`."""
    size = cuts.common_size()
    starts = firsts + cuts.starts[:, 0]
    if size is not None and len(size) == 1:
        return gather(slide(values, size[0]), starts, pool)
    if cuts.starts.shape[1] == 1:
        return _views(values, starts, firsts + cuts.stops[:, 0])
    return copied(cuts.out_of(values[first:] for first in firsts.tolist()))


def _views(values: np.ndarray, starts: Indices, stops: Indices) -> np.ndarray:
    read_spans_ahead(values, starts, stops)
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    return columns.objects([values[start:stop] for start, stop in spans])
