"""Other libraries' arrays on disk, as columns that are read by the batch.

None of the libraries is imported, so their objects are `Any`.
"""

import base64
import collections
import contextlib
import importlib
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import FieldType
from ..._core.messages import printable
from ..._core.pool import Pool
from ..base import Indices, Info, Request, Source
from ..columns import is_numeric
from ..fingerprints import Fingerprint, fingerprint, of_files, probed_rows
from ..gather import copied
from .foreign import Data, is_a

_PROBED = 16  # items on each axis of a sample, for a fingerprint
_MOST_OPEN = 256  # files. A process may often have only 1,024 descriptors.
_PACKING = ("scale_factor", "add_offset")
_GAPS = ("_FillValue", "missing_value")
_XARRAY_MARKS = {*_PACKING, *_GAPS, "_ARRAY_DIMENSIONS", "calendar"}

_opened_files = collections.deque["weakref.ref[Hdf5File]"]()  # the oldest first


class _Unpacked(NamedTuple):
    """An array of netCDF's CF conventions. Indexing gives the true values."""

    array: Any
    scale: Any
    offset: Any
    gaps: list[Any]
    dtype: np.dtype
    meant: np.dtype  # that of the stored numbers. Classic netCDF has no unsigned ones.

    @classmethod
    def of(cls, array: Any) -> "_Unpacked | None":
        marks = [name for name in (*_PACKING, *_GAPS) if name in array.attrs]
        found = {n: own for n in marks if len(own := _numbers(array.attrs[n]))}
        meant = array.dtype.newbyteorder("=")
        is_unsigned = str(array.attrs.get("_Unsigned")).strip("b'").lower() == "true"
        if is_unsigned and meant.kind == "i":
            meant = np.dtype(f"u{meant.itemsize}")
        if not (found or is_unsigned) or meant.kind not in "iuf":
            return None
        gaps = [gap for name in _GAPS for gap in found.get(name, ())]
        factors = [found[name] for name in _PACKING if name in found]
        # With no factors, floats would round large integers, and spoil labels.
        dtype = np.result_type(np.float32, meant, *factors) if factors else meant
        scale, offset = found.get(_PACKING[0], [1])[0], found.get(_PACKING[1], [0])[0]
        return cls(array, scale, offset, gaps, dtype, meant)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def true(self, stored: Any) -> np.ndarray:
        stored = np.asarray(stored)
        is_gap = np.isin(stored, np.array(self.gaps).astype(stored.dtype))
        stored = stored.astype(self.meant, copy=False)
        if self.dtype.kind == "f":
            values = (stored * np.float64(self.scale) + self.offset).astype(self.dtype)
            return np.where(is_gap, np.nan, values)
        if is_gap.any():
            raise ValueError(
                f"The integers in {self.array.name!r} include {stored[is_gap][0]}, "
                "which marks a missing value. Open the file with xarray to get floats "
                "with NaN, or pass `array[:]` for the integers as they are."
            )
        return stored

    def __getitem__(self, where: Any) -> Any:
        return self.true(self.array[where])


def _numbers(attribute: Any) -> np.ndarray:
    """The numbers in an attribute. Other text has none."""
    if isinstance(attribute, str):  # so xarray writes a float into Zarr's JSON
        with contextlib.suppress(ValueError):
            return np.array([float(attribute)])
        if attribute.endswith("="):
            with contextlib.suppress(ValueError):
                return np.frombuffer(base64.b64decode(attribute), "<f8")
    values = np.ravel(attribute)
    return values if values.dtype.kind in "iuf" else np.zeros(0)


class Hdf5File:
    """An HDF5 file that is opened when needed. Only the latest hold a descriptor."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.filename = os.path.abspath(path)
        self._version = of_files([path]).version
        self._nodes: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_nodes": {}}

    def node(self, name: str) -> Any:
        """One of h5py's groups or datasets. The file closes with the last of them."""
        nodes = self._nodes or self._opened()
        if name not in nodes:
            nodes[name] = nodes["/"][name]
        return nodes[name]

    def _opened(self) -> dict[str, Any]:
        if of_files([self.filename]).version != self._version:
            raise ValueError(
                f"{printable(self.filename)} has changed since it was opened. Open it "
                "again."
            )
        file = importlib.import_module("h5py").File(self.filename, "r")
        self._nodes = nodes = {"/": file}
        _opened_files.append(weakref.ref(self))
        if len(_opened_files) > _MOST_OPEN and (oldest := _opened_files.popleft()()):
            oldest._nodes = {}
        return nodes


class Hdf5Array:
    """What is used of one of h5py's datasets, in a file that may have been closed."""

    def __init__(self, file: Hdf5File, name: str) -> None:
        dataset = file.node(name)
        self.file = file
        self.name = dataset.name
        self.shape, self.ndim, self.dtype = dataset.shape, dataset.ndim, dataset.dtype

    @property
    def attrs(self) -> Any:
        return self.file.node(self.name).attrs

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, where: Any) -> Any:
        return self.file.node(self.name)[where]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


class LazyArray(Source):
    """An array whose first axis counts the samples.

    Args:
        array: The library's object.
        at: Gives its values at indices that strictly ascend.
        dtype: That of those.
        file: Where it lies, if that is known.
        unpacked: Its true values, if they are packed.
        prefers_slices: Whether slices are read quicker than lists of indices.

    Attributes:
        values: The array. Its slices count from 0, and convert to NumPy's.
    """

    def __init__(
        self,
        array: Any,
        at: Callable[[Any, Indices], np.ndarray],
        dtype: np.dtype,
        file: Any = None,
        unpacked: _Unpacked | None = None,
        prefers_slices: bool = False,
    ) -> None:
        self.values = array if unpacked is None else unpacked
        self.dtype = dtype if unpacked is None else unpacked.dtype
        self._array = array
        self._at = at
        self._prefers_slices = prefers_slices
        shape = tuple(array.shape[1:])
        types = {name: _type(dtype[name], shape) for name in dtype.names or ()}
        self._files = [os.path.abspath(file)] if file else []
        self._info = Info(types or _type(self.dtype, shape), is_plain=True)

    def __len__(self) -> int:
        return self._array.shape[0]

    def _fingerprint(self) -> Fingerprint:
        if self._info.fingerprint is not None:
            return self._info.fingerprint()
        array = self._array
        middle = [slice(side // 2, side // 2 + _PROBED) for side in array.shape[1:]]
        rows = probed_rows(len(self)) if is_numeric(self.dtype) else []
        probes = [np.asarray(array[row, *middle]) for row in rows]
        facts = [tuple(array.shape), getattr(array, "name", None), *probes]
        files = of_files(self._files) if self._files else Fingerprint()
        return fingerprint("array", facts, [files])

    def _read(self, request: Request, pool: Pool) -> PyTree[np.ndarray]:
        ascending, rows = np.unique(request.indices, return_inverse=True)
        values = self._at(self._array, ascending)
        if isinstance(self.values, _Unpacked):
            values = self.values.true(values)
        if request.reader == "batch" and self.dtype.names:
            return {name: values[name][rows] for name in self.dtype.names}
        return values[rows]

    def _columns(self, request: Request, pool: Pool) -> PyTree[np.ndarray]:
        if is_numeric(self.dtype):  # and not records, or h5py's ragged arrays
            indices = request.indices
            if request.cuts is not None:
                boxes = zip(indices.tolist(), request.cuts.boxes(), strict=True)
                return copied([self.values[index, *box] for index, box in boxes])
            if (run := request.run) is not None and self._prefers_slices:
                return copied([self.values[n : n + run] for n in indices.tolist()])
        return super()._columns(request, pool)


def _type(dtype: np.dtype, shape: tuple[int, ...]) -> FieldType:
    metadata = dtype.metadata or {}
    item_dtype = metadata.get("vlen")  # how h5py marks a ragged dataset
    if isinstance(item_dtype, np.dtype) and not shape:
        return FieldType(item_dtype, (None,))
    # A dtype can be an array itself, whose axes come last.
    return FieldType(dtype.base, (*shape, *dtype.shape))


def _by_index(array: Any, ascending: Indices) -> np.ndarray:
    return np.asarray(array[ascending])


def _by_outer_index(array: Any, ascending: Indices) -> np.ndarray:
    return array.oindex[ascending]


def lazy_array(data: Data) -> LazyArray | None:
    """`data` as a column, if it is an array of one of these libraries, with an axis."""
    if getattr(data, "ndim", 0) == 0:
        return None
    if is_a(data, "h5py", "Dataset") or isinstance(data, Hdf5Array):
        path = data.file.filename
        return LazyArray(data, _by_index, data.dtype, path, _Unpacked.of(data), True)
    if is_a(data, "zarr", "Array"):
        root = getattr(data.store, "root", None)
        folder = root and os.path.join(root, data.path)
        return LazyArray(data, _by_outer_index, data.dtype, folder, _Unpacked.of(data))
    if is_a(data, "tensorstore", "TensorStore"):
        from_0 = data[:].translate_to[0]  # a slice keeps its parent's indices
        return LazyArray(from_0, _by_index, data.dtype.numpy_dtype)
    if is_a(data, "xarray", "DataArray"):
        data = data.variable  # without the coordinates, which are slow to index
    if is_a(data, "xarray", "Variable"):
        file = data.encoding.get("source")
        return LazyArray(data, _by_index, data.dtype, file, prefers_slices=True)
    return None


def true_values(data: Data) -> Data:
    """All of an array's, if its attributes say that it is packed. Otherwise, itself."""
    is_on_disk = is_a(data, "h5py", "Dataset") or is_a(data, "zarr", "Array")
    unpacked = _Unpacked.of(data) if is_on_disk else None
    return data if unpacked is None else unpacked[...]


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
    check_first_axes({name: _axes_of(own) for name, own in members.items()})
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
