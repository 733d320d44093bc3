"""Pickling what lies in a file as its path, so that workers share its pages."""

import functools
import importlib
import mmap
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

_Reduced = tuple[Any, ...]  # what `__reduce__` returns


class Reopener:
    """Says how one pickle is to hold maps, HDF5 files and overlapping views."""

    def __init__(self) -> None:
        self._storages: dict[tuple[int, int], np.ndarray] = {}

    def reduce(self, value: Any) -> _Reduced | None:
        """How to make `value` again, or `None` if pickle's own way will do."""
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self._reduce_array(value)
        package = kind.__module__.partition(".")[0]
        if package == "h5py" and kind.__name__ in ("File", "Group", "Dataset"):
            return _reduce_hdf5(value)
        if package == "torch" and kind.__name__ == "Tensor":
            return self._reduce_tensor(value)
        if package == "mmap_ninja" and kind.__name__ == "StringsMmap":
            return functools.partial(kind, mode="rb"), (Path(value.out_dir).absolute(),)
        return None

    def _reduce_array(self, array: np.ndarray) -> _Reduced | None:
        root = _root_of(array)
        if array.dtype.hasobject or array.size == 0 or not root.flags.forc:
            return None
        is_mapped = self._is_in_a_file(root)
        if root is array and is_mapped:
            assert isinstance(array, np.memmap)
            mode = "r" if array.mode == "r" else "r+"
            order = "C" if array.flags.c_contiguous else "F"
            place = (
                array.filename,
                array.dtype,
                mode,
                array.offset,
                array.shape,
                order,
            )
            return np.memmap, place
        if is_mapped or array.nbytes > root.nbytes:  # as overlapping windows have
            offset = array.ctypes.data - root.ctypes.data
            return _view, (root, array.shape, array.dtype, offset, array.strides)
        return None

    def _reduce_tensor(self, tensor: Any) -> _Reduced | None:
        """torch's own way repeats all of a tensor's memory for each view of it."""
        torch = sys.modules["torch"]
        is_plain = tensor.is_cpu and tensor.layout == torch.strided
        is_special = tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
        if not is_plain or is_special or tensor.requires_grad or not tensor.numel():
            return None
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._storages:
            self._storages[key] = (
                tensor.new_empty(0, dtype=torch.uint8).set_(storage).numpy()
            )
        place = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return _tensor, (self._storages[key], tensor.dtype, *place)

    def _is_in_a_file(self, root: np.ndarray) -> bool:
        if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)):
            return False
        if root.filename is None or root.mode == "c":  # its changes are in no file
            return False
        path = os.path.realpath(root.filename)
        return os.path.isfile(path) and f"{path} (deleted)" not in self._maps

    @functools.cached_property
    def _maps(self) -> str:
        """Where Linux marks the mapped files that others have since replaced."""
        maps = Path("/proc/self/maps")
        return os.fsdecode(maps.read_bytes()) if maps.exists() else ""


def _root_of(array: np.ndarray) -> np.ndarray:
    """The array whose memory `array` views."""
    root = array
    holder: object = array
    while (holder := getattr(holder, "base", None)) is not None:
        if isinstance(holder, np.ndarray):
            root = holder
    return root


def _view(
    root: np.ndarray,
    shape: tuple[int, ...],
    dtype: np.dtype,
    offset: int,
    strides: tuple[int, ...],
) -> np.ndarray:
    return np.ndarray(shape, dtype, root.ravel("K").view(np.uint8), offset, strides)


def _tensor(memory: np.ndarray, dtype: object, *place: object) -> Any:
    torch = sys.modules["torch"]  # unpickling `dtype` has imported it
    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, *place)


def _reduce_hdf5(node: Any) -> _Reduced:
    is_writable = node.file.mode != "r"
    if is_writable:
        node.file.flush()
    return _open_hdf5, (os.path.abspath(node.file.filename), node.name, is_writable)


def _open_hdf5(path: str, name: str, is_locked: bool) -> Any:
    locking = False if is_locked else None
    file = importlib.import_module("h5py").File(path, "r", locking=locking)
    return file if name == "/" else file[name]
