"""Other libraries' arrays on disk, as columns that are read by the batch.

None of the libraries is imported, so their objects are `Any`.
"""

import abc
import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.fields import FieldType
from .._core.pool import Pool
from .base import Indices, Lengths
from .column_tree import Column
from .columns import is_numeric
from .cuts import Cuts
from .foreign import Data, is_a
from .gather import copied
from .reading import Reading

_PACKING = {"scale_factor", "add_offset"}
_XARRAY_MARKS = {
    *_PACKING,
    "_ARRAY_DIMENSIONS",
    "_FillValue",
    "missing_value",
    "calendar",
}


class LazyArray(Column):
    """An array whose first axis counts the samples.

    Attributes:
        array: The library's object. Its slices count from 0, and convert to NumPy's.
    """

    def __init__(self, array: Any) -> None:
        self.array = array
        self._splits_records = False

    @abc.abstractmethod
    def _at(self, ascending: Indices) -> np.ndarray:
        """The values at indices that strictly ascend."""

    def _dtype(self) -> np.dtype:
        return self.array.dtype

    def __len__(self) -> int:
        return self.array.shape[0]

    def _adapted(self, reading: Reading) -> Column:
        if reading.goal != "batch" or not self._dtype().names:
            return self
        view = copy.copy(self)
        view._splits_records = True
        return view

    def _read(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        ascending, rows = np.unique(indices, return_inverse=True)
        values = self._at(ascending)
        if self._splits_records:
            return {name: values[name][rows] for name in values.dtype.names or ()}
        return values[rows]

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> PyTree[np.ndarray]:
        if not is_numeric(self._dtype()):  # records, or h5py's ragged arrays
            return super()._cut(indices, cuts, pool)
        boxes = zip(indices.tolist(), cuts.boxes(), strict=True)
        return copied([self.array[index, *box] for index, box in boxes])

    def _lengths(self, axis: int) -> Lengths | None:
        if not is_numeric(self._dtype()) or self.array.ndim <= axis + 1:
            return None
        return np.broadcast_to(self.array.shape[axis + 1], len(self))

    def _type(self) -> PyTree[FieldType]:
        dtype = self._dtype()
        shape = tuple(self.array.shape[1:])
        if self._splits_records:
            return {name: _type(dtype[name], shape) for name in dtype.names or ()}
        return _type(dtype, shape)


def _type(dtype: np.dtype, shape: tuple[int, ...]) -> FieldType:
    metadata = dtype.metadata or {}
    item_dtype = metadata.get("vlen")  # how h5py marks a ragged dataset
    if isinstance(item_dtype, np.dtype) and not shape:
        return FieldType(item_dtype, (None,))
    # A dtype can be an array itself, whose axes come last.
    return FieldType(dtype.base, (*shape, *dtype.shape))


class Hdf5Array(LazyArray):
    def _at(self, ascending: Indices) -> np.ndarray:
        return self.array[ascending]


class ZarrArray(LazyArray):
    def _at(self, ascending: Indices) -> np.ndarray:
        return self.array.oindex[ascending]


class TensorStoreArray(LazyArray):
    def __init__(self, array: Any) -> None:
        super().__init__(array[:].translate_to[0])  # a slice keeps its parent's indices

    def _dtype(self) -> np.dtype:
        return self.array.dtype.numpy_dtype

    def _at(self, ascending: Indices) -> np.ndarray:
        return self.array[ascending].read().result()


class XarrayVariable(LazyArray):
    def _at(self, ascending: Indices) -> np.ndarray:
        return self.array[ascending].values


_KINDS: dict[tuple[str, str], type[LazyArray]] = {
    ("h5py", "Dataset"): Hdf5Array,
    ("zarr", "Array"): ZarrArray,
    ("tensorstore", "TensorStore"): TensorStoreArray,
    ("xarray", "Variable"): XarrayVariable,
}


def lazy_array(data: Data) -> LazyArray | None:
    """`data` as a column, if it is an array of one of these libraries, with an axis."""
    if is_a(data, "xarray", "DataArray"):
        data = data.variable  # without the coordinates, which are slow to index
    for (package, class_name), kind in _KINDS.items():
        if is_a(data, package, class_name) and data.ndim > 0:
            return kind(data)
    return None


def check_first_axes(axes: Mapping[str, Sequence[str | None]]) -> None:
    """Refuse arrays whose axes have names, if those disagree on what a sample is."""
    for name, own in axes.items():
        for other_name, others in axes.items():
            if not (own and others) or own[0] in (None, others[0]):
                continue
            if own[0] in others:
                raise ValueError(
                    f"A field's first axis counts the samples, but {name!r} has the "
                    f"axes {tuple(own)} and {other_name!r} has {tuple(others)}. With "
                    f"xarray, choose as in `data.transpose({own[0]!r}, ...)`, and "
                    "leave out what lacks that axis."
                )


def zarr_members(group: Any) -> dict[str, Any]:
    """The arrays and groups in a Zarr group, which xarray may have written."""
    members = {name: group[name] for name in sorted(group.keys())}
    axes = {}
    for name, member in members.items():
        if _PACKING & set(member.attrs):
            raise ValueError(
                f"The Zarr array {name!r} is packed with a scale or an offset, which "
                "Zarr does not apply. Load `xarray.open_zarr(path)` for the true "
                "values, or a dict of the arrays for the stored ones."
            )
        axes[name] = _axes_of(member)
    check_first_axes(axes)
    return members


def is_from_xarray(group: Any) -> bool:
    """Whether a Zarr group has coordinates or encodings that only xarray reads."""
    for name, array in group.arrays():
        if tuple(_axes_of(array)) == (name,) or _XARRAY_MARKS & set(array.attrs):
            return True
    return False


def _axes_of(array: Any) -> Sequence[str | None]:
    declared = getattr(getattr(array, "metadata", None), "dimension_names", None)
    return declared or array.attrs.get("_ARRAY_DIMENSIONS", ())
