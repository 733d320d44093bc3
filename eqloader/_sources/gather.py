"""Copying samples or parts of them out of arrays, which may be mapped."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from .._core.buffers import empty
from .._core.pool import SERIAL, Pool
from . import columns
from .base import Indices
from .cuts import Cuts
from .read_ahead import read_rows_ahead, read_views_ahead

_PIECE_BYTES = 1 << 22  # the least that is worth handing to another thread


def gather(array: np.ndarray, indices: Indices, pool: Pool) -> np.ndarray:
    """`array[indices]` for indices that are known to be in range."""
    read_rows_ahead(array, indices)
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array[indices]  # `take` would copy all of `array` first

    # In its default mode, `take` would fill a buffer of its own and copy that to `out`.
    out = empty((len(indices), *array.shape[1:]), array.dtype, reuse=True)
    if out.nbytes <= 2 * _PIECE_BYTES:
        return array.take(indices, axis=0, out=out, mode="clip")

    # One piece for each thread, since each new piece has to wait for the GIL.
    pieces = min(pool.size, out.nbytes // _PIECE_BYTES)
    piece_rows = math.ceil(len(indices) / pieces)

    def gather_piece(first_row: int) -> None:
        rows = slice(first_row, first_row + piece_rows)
        array.take(indices[rows], axis=0, out=out[rows], mode="clip")

    pool.map(gather_piece, range(0, len(indices), piece_rows))
    return out


def gather_boxes(array: np.ndarray, indices: Indices, cuts: Cuts) -> np.ndarray:
    """`cuts` of `array[indices]`, with nothing else read."""
    size = cuts.common_size()
    if size is None or len(size) != 1 or not array.flags.c_contiguous:
        return copied(cuts.out_of(array[index] for index in indices.tolist()))
    end_to_end = array.reshape(len(array) * array.shape[1], *array.shape[2:])
    starts = indices.astype(np.int64) * array.shape[1] + cuts.starts[:, 0]
    return gather(slide(end_to_end, size[0]), starts, SERIAL)


def slide(values: np.ndarray, length: int) -> Shaped[np.ndarray, "windows length ..."]:
    """A view of every run of `length` rows."""
    shape = (len(values) - length + 1, length, *values.shape[1:])
    strides = (values.strides[0], *values.strides)
    return as_strided(values, shape, strides, writeable=False)


def copied(views: Sequence[ArrayLike]) -> np.ndarray:
    """Parts of arrays as a column, which keeps none of those arrays open."""
    arrays = [columns.to_array(view) for view in views]
    read_views_ahead(arrays)
    if len({array.shape for array in arrays}) == 1:
        return columns.stack(arrays)
    return columns.objects([array.copy() for array in arrays])
