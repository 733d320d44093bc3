"""Opening what can be read where it lies: a path, or a library's object."""

import importlib
import mmap
import re
import zipfile
from functools import partial
from pathlib import Path
from types import ModuleType

import jax
import numpy as np

from .._core.files import mapped
from .._core.messages import few, if_not_installed, printable
from .._sources.adapters.as_columns import as_columns, holds_columns
from .._sources.adapters.files import FileNames, partners
from .._sources.adapters.foreign import Data, is_a, is_indexable, refuse_if_table
from .._sources.adapters.lazy_arrays import is_from_xarray
from .._sources.adapters.numpy_files import load_npy, load_npz
from .._sources.adapters.samples import Samples
from .._sources.adapters.shards import is_megatron, names_shards, open_shards
from .._sources.base import Source, common_length
from .._sources.fingerprints import of_files
from .._sources.gather import map_of
from .._sources.views.numbering import LazyField
from .._sources.views.renumbered import Concatenation, Subset
from .._sources.views.table import table_of
from . import manifest
from .reader import open_store

_LAYOUT_SUFFIX = re.compile(
    r"\.(csv|tsv|jsonl?|ndjson|parquet|tar|tgz|zip|npz|h5|hdf5|nc)(\.(gz|bz2|xz|zst))?$"
    r"|\.(tfrec|record|array_?record)[^/]*$",
    re.IGNORECASE,
)
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")


def describes_itself(path: Path) -> bool:
    """Whether `path` has the marks of a store, or of another library's like of one."""
    if any((path / name).is_file() for name in ("type.ninja", *_ZARR_FILES)):
        return True
    if manifest.resembles_store(path) or _is_from_save_to_disk(path):
        return True
    return is_megatron(path)


def needs_no_layout(path: Path) -> bool:
    """Whether `open_in_place` reads it."""
    is_raw = names_shards(path) and not _LAYOUT_SUFFIX.search(str(path))
    return is_raw or _is_numpy_s(path) or describes_itself(path)


def _data_at(path: Path, dtype: np.dtype | None = None) -> Data:
    """A source, or another library's object for `as_source` to wrap."""
    if dtype is not None or names_shards(path):
        return open_shards(path, dtype)
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path}. Check the path.")
    if _is_numpy_s(path):
        return load_npy(path) if path.suffix.lower() == ".npy" else load_npz(path)
    if manifest.resembles_store(path):
        return open_store(path)
    if (path / "type.ninja").is_file():
        return _open_mmap_ninja(path)
    if any((path / name).is_file() for name in _ZARR_FILES):
        return _open_zarr(path)
    if _is_from_save_to_disk(path):
        return library("datasets", path).load_from_disk(str(path.absolute()))
    raise ValueError(f"{printable(path)} is not a store. Pack it first.")


def _is_numpy_s(path: Path) -> bool:
    suffix = path.suffix.lower() if path.is_file() else ""
    return suffix == ".npy" or (suffix == ".npz" and zipfile.is_zipfile(path))


def _open_mmap_ninja(path: Path) -> Data:
    import mmap_ninja  # here, so that data in memory can be loaded without it

    if (path / "type.ninja").read_text() == "string":
        return _without_descriptors(mmap_ninja.StringsMmap(path, mode="rb"))
    if np.dtype((path / "dtype.ninja").read_text()).hasobject:
        raise ValueError(
            f"{path} holds pointers to Python objects, and not their data."
        )
    return _without_descriptors(mmap_ninja.open_existing(path, mode="r"))


def _without_descriptors(opened: Data) -> Data:
    """One of mmap-ninja's objects, with maps of our own in place of Python's."""
    if isinstance(opened, np.memmap) and opened.filename:
        order = "C" if opened.flags.c_contiguous else "F"
        return mapped(opened.filename, opened.dtype, opened.shape, opened.offset, order)
    if type(opened).__module__.startswith("mmap_ninja"):
        vars(opened).update(
            {k: _without_descriptors(v) for k, v in vars(opened).items()}
        )
    own = getattr(opened, "__dict__", {})
    if isinstance(own.get("buffer"), mmap.mmap):
        own["file"].close()
        contents = mapped(own["data_file"], np.dtype(np.uint8), (len(own["buffer"]),))
        own["buffer"] = map_of(contents) or bytes(contents)
    return opened


def _open_zarr(path: Path) -> Data:
    where = str(path.absolute())
    node = library("zarr", path).open(where, mode="r")
    if is_a(node, "zarr", "Group") and is_from_xarray(node):
        return library("xarray", path).open_zarr(where, chunks=None, consolidated=False)
    return node


def _is_from_save_to_disk(path: Path) -> bool:
    if (path / "dataset_dict.json").is_file():
        return True
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def library(name: str, path: Path) -> ModuleType:
    with if_not_installed(
        f"{name} wrote {path}. To read it, run `pip install {name}`."
    ):
        return importlib.import_module(name)


def open_in_place(path: Path, dtype: np.dtype | None = None) -> Source:
    data = _data_at(path, dtype)
    if isinstance(data, Source):  # a reader of our own knows its files
        return data
    source = wrap(data)
    source._info = source._info.but(fingerprint=partial(of_files, [path.absolute()]))
    return source


def wrap(data: Data) -> Source:
    """The source of any dataset but a path."""
    if isinstance(data, Source):
        return data
    if isinstance(data, LazyField):
        return Concatenation(data.columns)
    if is_a(data, "datasets", "DatasetDict"):
        raise TypeError(
            f"Pick one of the splits {few(data)}, as in `data['train']`, or by the "
            "path of its folder."
        )
    if is_a(data, "datasets", "Dataset"):
        from .._sources.adapters.huggingface import (
            HuggingFaceSource,  # it imports `datasets`
        )

        return HuggingFaceSource(data)
    if holds_columns(data):
        return _of_columns(data)
    if not is_indexable(data):
        raise TypeError(
            f"A loader reads samples by index, and a {type(data).__name__} has no "
            "`__len__` and `__getitem__` for that. Write its samples to a store first: "
            "`store = eql.write_store(path, samples)`."
        )
    refuse_if_table(data)
    stored = type(data) is list or is_a(data, "mmap_ninja", "RaggedMmap")
    source = Samples(data, stored=stored)
    classes = getattr(data, "classes", None)  # torchvision's convention
    if isinstance(classes, list) and all(isinstance(name, str) for name in classes):
        source.classes = classes
    return source


def _of_columns(data: Data) -> Source:
    """The samples are named after their first column of files, for messages."""
    tree = as_columns(data, wrap)
    common_length(tree)
    names = [getattr(leaf, "names", None) for leaf in jax.tree.leaves(tree)]
    files = [own for own in names if isinstance(own, FileNames)]
    matched = [own for own in files if own.matched]

    def in_step(column: Data) -> Data:
        own = getattr(column, "names", None)
        if not isinstance(own, FileNames) or not own.matched or own is matched[0]:
            return column
        order = partners(matched[0], own)
        return column if order is None else Subset(column, order)

    source = table_of(jax.tree.map(in_step, tree))
    if files:
        source.names = files[0]
    return source
