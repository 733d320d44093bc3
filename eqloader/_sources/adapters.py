"""Turning what users have into a `Source`, without importing their libraries."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.fields import (
    FieldType,
)
from .._core.pool import Pool
from . import columns
from .base import Column, Columns, Samples, Source
from .folders import class_folders
from .huggingface import HuggingFaceSource
from .numpy_files import load_npy, load_npz
from .store import manifest
from .store.reader import open_store


def as_source(data: Any) -> Source:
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
            mmap-ninja folder or class folders of images.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open(Path(data).expanduser())
    if _is(data, "datasets", "DatasetDict"):
        raise TypeError(f"Pick one of the splits {list(data)}, as in `data['train']`.")
    if _is(data, "datasets", "Dataset"):
        return HuggingFaceSource(data)
    if isinstance(data, Mapping | tuple) or _is_array(data):
        return Columns(_column_tree(data))
    if not is_indexable(data):
        raise TypeError(
            f"A loader reads samples by index, and a {type(data).__name__} has no "
            "`__len__` and `__getitem__` for that. Write its samples to a store first: "
            "`store = eql.write_store(path, samples)`."
        )
    ours = isinstance(data, list) or _is(data, "mmap_ninja", "RaggedMmap")
    source = Samples(data, thread_safe=ours)
    classes = getattr(data, "classes", None)  # torchvision's convention
    if isinstance(classes, list) and all(isinstance(name, str) for name in classes):
        source.classes = classes
    return source


def is_indexable(data: Any) -> bool:
    """Whether `data` has a length, and samples that can be asked for by number."""
    methods = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return methods and not _is(data, "torch", "IterableDataset")


def _is(data: Any, package: str, name: str) -> bool:
    return any(
        base.__name__ == name and base.__module__.partition(".")[0] == package
        for base in type(data).__mro__
    )


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array__") and hasattr(data, "shape")


def _open(path: Path) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path}. Check the path.")
    if path.is_file():
        if path.suffix.lower() == ".npy":
            return as_source(load_npy(path))
        if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
            return as_source(load_npz(path))
        raise ValueError(
            f"{path} is not a .npy or .npz file, so it cannot be used in place. "
            f"Convert it with `eqloader pack {path} STORE`."
        )
    if manifest.resembles_store(path):
        return open_store(path)
    if not (path / "type.ninja").is_file():
        return class_folders(path)
    return _open_mmap_ninja(path)


def _open_mmap_ninja(path: Path) -> Source:
    import mmap_ninja  # here, so that data in memory can be loaded without it

    if (path / "type.ninja").read_text() == "string":
        return as_source(mmap_ninja.StringsMmap(path, mode="rb"))
    if np.dtype((path / "dtype.ninja").read_text()).hasobject:
        raise ValueError(
            f"{path} holds pointers to Python objects, and not their data."
        )
    return as_source(mmap_ninja.open_existing(path, mode="r"))


def _column_tree(data: Any) -> Any:
    if _is(data, "pandas", "DataFrame"):
        if not data.columns.is_unique:
            raise ValueError(
                f"The frame repeats a column's name: {list(data.columns)}."
            )
        data = {name: data[name] for name in data.columns}
    if isinstance(data, Mapping):
        return {name: _column_tree(column) for name, column in data.items()}
    if isinstance(data, tuple):
        items = map(_column_tree, data)
        return type(data)(*items) if hasattr(data, "_fields") else tuple(items)
    if _is(data, "h5py", "Dataset") and data.ndim:
        return _SortedColumn(data)
    if _is(data, "pandas", "Series") and data.hasnans and data.dtype.kind in "biu":
        raise ValueError(
            f"Column {data.name!r} has missing values. Use `fillna` first."
        )
    if _is(data, "pandas", "Series") or _is(data, "torch", "Tensor"):
        data = columns.plain(data)
    if isinstance(data, np.ma.MaskedArray):
        if np.ma.is_masked(data):
            raise ValueError("A column is a masked array. Use `.filled(value)` first.")
        return data.data
    if isinstance(data, np.ndarray | jax.Array):
        data = np.asarray(data)
        if data.dtype.names:
            return {name: data[name] for name in data.dtype.names}
        if data.dtype != object:
            return data
        data = list(data)
    if isinstance(data, list):
        return _list_column(data)
    if hasattr(data, "__getitem__") and not isinstance(
        data, (np.generic, *columns.TEXT)
    ):
        if isinstance(data, Column):
            return data  # a field of a store
        return _SourceColumn(Samples(data) if _is_array(data) else as_source(data))
    return np.asarray(data) if _is_array(data) else data


def _list_column(items: list[Any]) -> Any:
    if not items:
        return np.empty(0)
    items = [columns.plain(item) for item in items]
    if isinstance(items[0], dict | tuple):
        return columns.collate(items, range(len(items)))
    if isinstance(items[0], np.ndarray) and items[0].nbytes * len(items) > 1 << 28:
        return _SourceColumn(Samples(items, thread_safe=True))  # too much to copy
    return columns.stack(items)


class _SortedColumn(Column):
    """An h5py dataset, which reads many rows at once only if they ascend."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def _read(self, indices: np.ndarray, pool: Pool) -> np.ndarray:
        ascending, back = np.unique(indices, return_inverse=True)
        return self._dataset[ascending][back]

    def _type(self) -> FieldType:
        dtype = self._dataset.dtype
        item = (dtype.metadata or {}).get("vlen")  # how h5py marks a ragged dataset
        if isinstance(item, np.dtype):
            return FieldType(item, (None,))
        return FieldType(dtype, self._dataset.shape[1:])


class _SourceColumn(Column):
    """A dataset in the role of one field."""

    def __init__(self, source: Source) -> None:
        self._source, self._vectorised = source, source._vectorised

    def __len__(self) -> int:
        return len(self._source)

    def _read(self, indices: np.ndarray, pool: Pool) -> Any:
        return self._source._columns(indices, pool)

    def _type(self) -> PyTree[FieldType]:
        return self._source._types()

    def _assume_thread_safe(self) -> Column:
        return _SourceColumn(self._source._assume_thread_safe())
