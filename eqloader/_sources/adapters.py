"""Turning what users have into a `Source`."""

import itertools
import os
from typing import Literal

import jax
import numpy as np
from numpy.typing import DTypeLike

from .._core.checks import local_path, one_of
from .._core.urls import is_url
from .as_columns import as_columns, holds_columns
from .base import Source
from .column_tree import Columns, SourceColumn, tree_of
from .columns import is_numeric
from .files import Files, warn_if_mispaired
from .foreign import Data, is_a, is_indexable, refuse_if_table
from .paths import open_path
from .reading import Reading
from .samples import Samples
from .store.reader import open_store


def as_source(
    data: Data,
    *,
    lists: Literal["array", "list"] | None = None,
    dtype: DTypeLike | None = None,
) -> Source:
    """Wrap a dataset, in place, so that it can be indexed and selected from.

    Loaders call this themselves. Call it to pick fields:

    ```python
    rows = [{"x": 1.0, "note": "a"}, {"x": 2.0, "note": "b"}]
    loader = eql.Dataloader(eql.as_source(rows).select("x"), 2)
    ```

    Args:
        data: An array or memmap; a dict or tuple of columns; a pandas, Arrow or Polars
            table; an h5py, Zarr, TensorStore or xarray array or group; a Hugging Face
            dataset; any object with `__len__` and `__getitem__`; or the path of a
            store, a `.npy` or `.npz` file, a folder from mmap-ninja, Zarr or
            `save_to_disk`, or a folder of images, flat or with a folder for each class.
            A pattern of `.npy` or `.bin` files gives a sample for each file, and
            Megatron's `.bin` and `.idx` pairs give one for each document. A store may
            be at a URL.
        lists: How `preprocess` and indexing get a column that holds lists of numbers:
            as an `"array"`, or as a `"list"`. By default it is an array, and a loader
            with `preprocess` warns of that.
        dtype: What the numbers are, in raw files that have no header to say so.

    Returns:
        A source of the same samples, or `data` itself if it is one already.

    Raises:
        TypeError: If samples cannot be read from `data` by index.
        FileNotFoundError: If nothing is at the path.
        ValueError: If columns differ in length or have missing values, or if the files
            at the path are damaged or cannot be read in place.
    """
    if dtype is not None:
        data = _open_raw(data, np.dtype(dtype))
    if one_of("lists", lists, "array", "list", None) is None:
        return _wrap(data)
    return _wrap(data)._adapted(Reading(lists=lists))


def _open_raw(path: Data, dtype: np.dtype) -> Data:
    if not isinstance(path, str | os.PathLike) or not is_numeric(dtype):
        raise TypeError(
            "`dtype` says what numbers raw files hold, as in "
            "`as_source('shards/*.bin', dtype='uint16')`. It converts nothing."
        )
    return open_path(local_path(path), dtype)


def _wrap(data: Data) -> Source:
    if is_url(data):
        return open_store(data)
    if isinstance(data, str | os.PathLike):
        data = open_path(local_path(data))
    if isinstance(data, Source):
        return data
    if is_a(data, "datasets", "DatasetDict"):
        raise TypeError(
            f"Pick one of the splits {list(data)}, as in `data['train']`, or by the "
            "path of its folder."
        )
    if is_a(data, "datasets", "Dataset"):
        from .huggingface import HuggingFaceSource  # it imports `datasets`

        return HuggingFaceSource(data)
    if holds_columns(data):
        return _with_file_names(Columns(as_columns(data, _wrap)))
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


def _with_file_names(source: Columns) -> Columns:
    """Name the samples after their first column of files, for messages."""
    leaves = jax.tree.leaves(tree_of(source))
    parts = [leaf.source for leaf in leaves if isinstance(leaf, SourceColumn)]
    files = [part for part in parts if isinstance(part, Files) or part._matched]
    for first, second in itertools.pairwise(files):
        warn_if_mispaired(first, second)
    if files:
        source.names = files[0].names
    return source
