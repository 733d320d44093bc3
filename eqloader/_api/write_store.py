"""`write_store`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from jaxtyping import PyTree

from .._sources.adapters.foreign import Data, is_indexable
from .._store.reader import Store
from .._store.writing import write
from .as_source import as_source


def write_store(
    path: str | os.PathLike[str],
    data: Data,
    overwrite: bool = False,
    metadata: dict[str, Any] | None = None,
    *,
    classes: Sequence[str] | None = None,
    names: Iterable[str] | None = None,
    preprocess: Callable[..., PyTree] | None = None,
    processes: int = 0,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    resume: bool = False,
) -> Store:
    """Write a memory-mapped store, and return it opened.

    The write is atomic: if it fails or is killed, `path` keeps what it had. Memory use
    does not grow with the data. Each field takes its dtype from the first sample, and
    is ragged if shapes differ. A later value that does not fit is an error.

    ```python
    samples = ({"tokens": np.arange(n), "text": "x" * n} for n in range(100))
    store = eql.write_store("example.store", samples, overwrite=True)
    ```

    Args:
        path: The folder to make, or a URL to upload to, as `open_store` takes it.
        data: Columns (an array, or a dict or tuple of them), any source that a loader
            takes, or any iterable of samples.
        overwrite: Replace a store at `path`. Any other folder is never replaced.
        metadata: A dict that JSON can hold, to be read back as `store.metadata`. By
            default, that of `data` if it is a store.
        classes: The name of each class number. By default, those of `data`.
        names: Each sample's file name. By default, those of `data`.
        preprocess: `preprocess(sample)` gives what is stored in a sample's place, or
            raises `Skip` to leave it out. Pillow's images come to it as arrays. If it
            has a parameter `rng`, that gets a NumPy generator, seeded with the sample's
            index plus the length of the store that it joins. Any other generator that
            it or the dataset draws from is seeded so too.
        processes: Read a dataset and run `preprocess` in so many worker processes. The
            store is the same for any number.
        append: Add the samples to the store at `path`, or start one. They must fit its
            fields. `metadata` updates its own. A dataset's classes, categories and
            columns are joined by name. Any number of processes may append at once.
        storage_options: fsspec's options for a URL, such as credentials.
        executor: Its workers each read some samples of a dataset, and write them to
            `path`, which they must all reach. The samples are those of one process.
        resume: Keep the parts that the same write, with an `executor`, had finished
            when it failed or was killed.

    Returns:
        The new store, as `open_store` gives it.

    Raises:
        FileExistsError: If something is at `path` that may not be replaced, or another
            process's write conflicts with this one, which then changes nothing.
        ValueError: If there are no samples or `2**31` of them, if a sample does not fit
            the earlier ones, or if there are more or fewer `names` than samples.
        TypeError: If JSON cannot hold `metadata`, or `classes` is not a list of
            strings.
    """
    if isinstance(data, str | os.PathLike) or is_indexable(data):
        data = as_source(data)
    return write(
        path,
        data,
        overwrite,
        metadata,
        classes=classes,
        names=names,
        preprocess=preprocess,
        processes=processes,
        append=append,
        storage_options=storage_options,
        executor=executor,
        resume=resume,
    )
