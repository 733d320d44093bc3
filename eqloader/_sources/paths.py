"""Opening what is at a path, in place."""

import importlib
import zipfile
from pathlib import Path
from types import ModuleType

import numpy as np

from .._core.messages import either
from .folders import image_folder
from .foreign import Data, is_a
from .lazy_arrays import is_from_xarray
from .numpy_files import load_npy, load_npz
from .shards.opening import names_shards, open_shards
from .store import manifest
from .store.reader import open_store

_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")


def open_path(path: Path, dtype: np.dtype | None = None) -> Data:
    """A source, or another library's object for `as_source` to wrap."""
    if dtype is not None or names_shards(path):
        return open_shards(path, dtype)
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path}. Check the path.")
    if path.is_file():
        return _open_file(path)
    if manifest.resembles_store(path):
        return open_store(path)
    if (path / "type.ninja").is_file():
        return _open_mmap_ninja(path)
    if any((path / name).is_file() for name in _ZARR_FILES):
        return _open_zarr(path)
    if _is_from_save_to_disk(path):
        return _library("datasets", path).load_from_disk(str(path.absolute()))
    return image_folder(path)


def _open_file(path: Path) -> Data:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return load_npy(path)
    if suffix == ".npz" and zipfile.is_zipfile(path):
        return load_npz(path)
    pack = either(
        python=f"`formats.pack({str(path)!r}, dest)`",
        command=f"`eqloader pack {path} STORE`",
    )
    raise ValueError(
        f"{path} is not a .npy or .npz file, so it cannot be used in place. "
        f"Convert it with {pack}."
    )


def _open_mmap_ninja(path: Path) -> Data:
    import mmap_ninja  # here, so that data in memory can be loaded without it

    if (path / "type.ninja").read_text() == "string":
        return mmap_ninja.StringsMmap(path, mode="rb")
    if np.dtype((path / "dtype.ninja").read_text()).hasobject:
        raise ValueError(
            f"{path} holds pointers to Python objects, and not their data."
        )
    return mmap_ninja.open_existing(path, mode="r")


def _open_zarr(path: Path) -> Data:
    where = str(path.absolute())
    node = _library("zarr", path).open(where, mode="r")
    if is_a(node, "zarr", "Group") and is_from_xarray(node):
        return _library("xarray", path).open_zarr(
            where, chunks=None, consolidated=False
        )
    return node


def _is_from_save_to_disk(path: Path) -> bool:
    if (path / "dataset_dict.json").is_file():
        return True
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def _library(name: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        error.add_note(f"{name} wrote {path}. To read it, run `pip install {name}`.")
        raise
