"""An h5py dataset as a column, read by the batch."""

from typing import Any

import numpy as np

from .._core.fields import FieldType
from .._core.pool import Pool
from .base import Indices
from .column_tree import Column


class Hdf5Column(Column):
    def __init__(self, dataset: Any) -> None:  # h5py is never imported
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        # h5py reads many samples at once only if their indices strictly ascend.
        ascending, rows = np.unique(indices, return_inverse=True)
        return self._dataset[ascending][rows]

    def _type(self) -> FieldType:
        dtype = self._dataset.dtype
        shape = self._dataset.shape[1:]
        metadata = dtype.metadata or {}
        item_dtype = metadata.get("vlen")  # how h5py marks a ragged dataset
        if isinstance(item_dtype, np.dtype) and not shape:
            return FieldType(item_dtype, (None,))
        # A dtype in HDF5 can be an array itself, whose axes come last.
        return FieldType(dtype.base, (*shape, *dtype.shape))
