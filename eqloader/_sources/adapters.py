"""Turning what users have into a `Source`, without importing their libraries."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.checks import local_path
from .._core.messages import either
from . import columns
from .base import Source
from .column_tree import AnyColumn, Column, Columns, SourceColumn
from .folders import image_folder
from .hdf5 import Hdf5Column
from .huggingface import HuggingFaceSource
from .numpy_files import load_npy, load_npz
from .samples import Samples
from .store import manifest
from .store.reader import open_store

Data = Any  # whatever `as_source` takes, which includes types that are never imported

_MAX_STACKED_BYTES = 1 << 28  # a longer list of arrays is read in place, not copied


def as_source(data: Data) -> Source:
    """Wrap a dataset, in place, so that it can be indexed and selected from.

    Loaders call this themselves. Call it to pick fields:

    ```python
    rows = [{"x": 1.0, "note": "a"}, {"x": 2.0, "note": "b"}]
    loader = eql.Dataloader(eql.as_source(rows).select("x"), 2)
    ```

    Args:
        data: An array or memmap; a dict or tuple of columns; a pandas frame; an h5py
            file or dataset; a Hugging Face dataset; any object with `__len__` and
            `__getitem__`; or the path of a store, a `.npy` or `.npz` file, an
            mmap-ninja folder, or a folder of images, flat or with a folder for each
            class.

    Returns:
        A source of the same samples, or `data` itself if it is one already.

    Raises:
        TypeError: If samples cannot be read from `data` by index.
        FileNotFoundError: If nothing is at the path.
        ValueError: If columns differ in length or have missing values, or if the files
            at the path are damaged or cannot be read in place.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open(local_path(data))
    if _is(data, "datasets", "DatasetDict"):
        raise TypeError(f"Pick one of the splits {list(data)}, as in `data['train']`.")
    if _is(data, "datasets", "Dataset"):
        return HuggingFaceSource(data)
    if isinstance(data, Mapping | tuple) or _is_array(data):
        return Columns(_as_columns(data))
    if not is_indexable(data):
        raise TypeError(
            f"A loader reads samples by index, and a {type(data).__name__} has no "
            "`__len__` and `__getitem__` for that. Write its samples to a store first: "
            "`store = eql.write_store(path, samples)`."
        )
    thread_safe = isinstance(data, list) or _is(data, "mmap_ninja", "RaggedMmap")
    source = Samples(data, thread_safe=thread_safe)
    classes = getattr(data, "classes", None)  # torchvision's convention
    if isinstance(classes, list) and all(isinstance(name, str) for name in classes):
        source.classes = classes
    return source


def is_indexable(data: object) -> bool:
    """Whether `data` has a length, and samples that can be asked for by number."""
    if _is(data, "torch", "IterableDataset"):
        return False  # it inherits a `__getitem__` that only raises
    return hasattr(data, "__len__") and hasattr(data, "__getitem__")


def _is(data: object, package: str, class_name: str) -> bool:
    """`isinstance`, for a class whose package may not be installed."""
    return any(
        base.__name__ == class_name and base.__module__.partition(".")[0] == package
        for base in type(data).__mro__
    )


def _is_array(data: object) -> bool:
    return hasattr(data, "__array__") and hasattr(data, "shape")


def _open(path: Path) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path}. Check the path.")
    if path.is_file():
        return _open_file(path)
    if manifest.resembles_store(path):
        return open_store(path)
    if (path / "type.ninja").is_file():
        return _open_mmap_ninja(path)
    return image_folder(path)


def _open_file(path: Path) -> Source:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return as_source(load_npy(path))
    if suffix == ".npz" and zipfile.is_zipfile(path):
        return as_source(load_npz(path))
    pack = either(
        python=f"`formats.pack({str(path)!r}, dest)`",
        command=f"`eqloader pack {path} STORE`",
    )
    raise ValueError(
        f"{path} is not a .npy or .npz file, so it cannot be used in place. "
        f"Convert it with {pack}."
    )


def _open_mmap_ninja(path: Path) -> Source:
    import mmap_ninja  # here, so that data in memory can be loaded without it

    if (path / "type.ninja").read_text() == "string":
        return as_source(mmap_ninja.StringsMmap(path, mode="rb"))
    if np.dtype((path / "dtype.ninja").read_text()).hasobject:
        raise ValueError(
            f"{path} holds pointers to Python objects, and not their data."
        )
    return as_source(mmap_ninja.open_existing(path, mode="r"))


def _as_columns(data: Data) -> PyTree[AnyColumn]:
    """A pytree of columns. Anything else stays as it is, for `Columns` to refuse."""
    if _is(data, "pandas", "DataFrame"):
        return _from_frame(data)
    if isinstance(data, Mapping):
        return {name: _as_columns(column) for name, column in data.items()}
    if isinstance(data, tuple):
        return columns.tuple_like(data, map(_as_columns, data))
    if _is(data, "h5py", "Dataset") and data.ndim > 0:
        return Hdf5Column(data)
    if _is(data, "pandas", "Series"):
        return _from_series(data)
    if _is(data, "torch", "Tensor"):
        return _from_array(columns.plain(data))
    if isinstance(data, np.ma.MaskedArray):
        if np.ma.is_masked(data):
            raise ValueError("A column is a masked array. Use `.filled(value)` first.")
        return data.data
    if isinstance(data, np.ndarray | jax.Array):
        return _from_array(np.asarray(data))
    if isinstance(data, list):
        return _from_list(data)
    if isinstance(data, Column):  # a field of a store
        return data

    is_one_value = isinstance(data, (np.generic, *columns.TEXT))
    if hasattr(data, "__getitem__") and not is_one_value:
        return _from_dataset(data)
    if _is_array(data):
        return np.asarray(data)
    return data


def _from_frame(frame: Data) -> PyTree[AnyColumn]:
    if not frame.columns.is_unique:
        raise ValueError(f"The frame repeats a column's name: {list(frame.columns)}.")
    return {name: _as_columns(frame[name]) for name in frame.columns}


def _from_series(series: Data) -> PyTree[AnyColumn]:
    if series.hasnans and series.dtype.kind in "biu":
        raise ValueError(
            f"Column {series.name!r} has missing values. Use `fillna` first."
        )
    return _as_columns(columns.plain(series))


def _from_array(array: np.ndarray) -> PyTree[AnyColumn]:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype == object:
        return _from_list(list(array))
    return array


def _from_list(values: list[PyTree]) -> PyTree[AnyColumn]:
    if not values:
        return np.empty(0)
    values = [columns.plain(value) for value in values]
    first = values[0]
    if isinstance(first, dict | tuple):
        return columns.collate(values, range(len(values)))
    if (
        isinstance(first, np.ndarray)
        and first.nbytes * len(values) > _MAX_STACKED_BYTES
    ):
        return SourceColumn(Samples(values, thread_safe=True))
    return columns.stack(values)


def _from_dataset(data: Data) -> Column:
    if _is_array(data):
        # An array of some other library. `as_source` would only send it back here.
        return SourceColumn(Samples(data))
    return SourceColumn(as_source(data))
