"""Pickling what lies in a file as its path, so that workers share its pages."""

import functools
import importlib
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

_Reduced = tuple[Any, ...]  # what `__reduce__` returns


class Reopener:
    """Says how one pickle is to hold maps, HDF5 files and overlapping views."""

    def reduce(self, value: Any) -> _Reduced | None:
        """How to make `value` again, or `None` if pickle's own way will do."""
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self._reduce_array(value)
        package = kind.__module__.partition(".")[0]
        if package == "h5py" and kind.__name__ in ("File", "Group", "Dataset"):
            return _open_hdf5, (os.path.abspath(value.file.filename), value.name)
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
            order = "C" if array.flags.c_contiguous else "F"
            place = (array.filename, array.dtype, "r", array.offset, array.shape, order)
            return np.memmap, place
        if is_mapped or array.nbytes > root.nbytes:  # as overlapping windows have
            offset = array.ctypes.data - root.ctypes.data
            return _view, (root, array.shape, array.dtype, offset, array.strides)
        return None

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


def _open_hdf5(path: str, name: str) -> Any:
    file = importlib.import_module("h5py").File(path, "r")
    return file if name == "/" else file[name]
