"""Turning what users have into a `Source`: an object, or a path."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from .._core.checks import local_path, one_of
from .._core.urls import is_url
from .._sources.adapters.foreign import Data
from .._sources.base import Source
from .._sources.columns import is_numeric
from .._sources.view import with_lists
from .._store.opening import needs_no_layout, open_in_place, wrap
from .._store.remote.cache import Cache


def as_source(
    data: Data,
    *,
    lists: Literal["array", "list"] | None = None,
    dtype: DTypeLike | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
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
            store, a folder from mmap-ninja, Zarr or `save_to_disk`, or anything that
            `eqloader pack` reads.
            A pattern of `.npy` or `.bin` files gives a sample for each file, and
            Megatron's `.bin` and `.idx` pairs give one for each document. Stores, and
            what `pack` reads, may be at a URL. Compressed archives and tables, but for
            large Parquet, are read once, into temporary files.
        lists: How your code gets a column that holds lists of numbers: as a `"list"`,
            or as an `"array"`, which is quicker. By default `preprocess`, `map` and
            `collate` get lists, and indexing gives arrays.
        dtype: What the numbers are, in raw files that have no header to say so.
        cache: The local folder for indexes of shards and for what is fetched from a
            URL, as in `open_store`.
        cache_size: The most bytes to keep of a URL's files, and of Parquet's rows.
        storage_options: fsspec's options for a URL, such as credentials.
        **options: For a path, those of `formats.read`, such as `split` or `files`.

    Returns:
        A source of the same samples, or `data` itself if it is one already.

    Raises:
        TypeError: If samples cannot be read from `data` by index.
        FileNotFoundError: If nothing is at the path.
        ValueError: If columns differ in length or have missing values, or if the files
            at the path are damaged or could be read in two ways.
    """
    one_of("lists", lists, "array", "list", None)
    is_path = isinstance(data, str | os.PathLike) and not is_url(data)
    if dtype is not None and (
        options or not is_path or not is_numeric(np.dtype(dtype))
    ):
        raise TypeError(
            "`dtype` says what numbers raw files hold, as in "
            "`as_source('shards/*.bin', dtype='uint16')`. It converts nothing."
        )
    if not is_path and not is_url(data):
        reaching = dict(
            cache=cache, cache_size=cache_size, storage_options=storage_options
        )
        if given := [*options, *(x for x in reaching if reaching[x] is not None)]:
            raise TypeError(f"`{given[0]}=` says how to read files. Pass their path.")
        source = wrap(data)
    elif dtype is not None:
        source = open_in_place(local_path(data), np.dtype(dtype))
    elif is_path and not options and needs_no_layout(local_path(data)):
        source = open_in_place(local_path(data))
    else:
        from ..formats._containers.remote import Access  # these import pyarrow
        from ..formats._pack import open_files

        access = Access(Cache(cache, cache_size), storage_options, in_place=True)
        source = open_files(data, options, access)
    return source if lists is None else with_lists(source, lists)
