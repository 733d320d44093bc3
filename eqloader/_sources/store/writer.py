"""Writing a store."""

import contextlib
import operator
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtyping import PyTree
from tqdm import tqdm

from ..._core.checks import flag, whole_number
from ..._core.messages import warn
from ..._core.skip import Skipped
from ..._workers.pool import MAX_PROCESSES
from ..adapters import as_source
from ..base import Source
from ..columns import listed
from ..foreign import Data, is_indexable
from ..reading import Reading
from . import appending, manifest
from .arrays import write_durably
from .commit import staged
from .copying import Stretch, column_blocks, stored_blocks, stretches_of
from .feed import Block, Feed
from .manifest import Contents
from .places import LocalPlace, RemotePlace, place_of
from .preparing import Preprocess, prepared
from .reader import Store, open_at
from .table import TableWriter
from .upload import staged_for_upload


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
            index plus the length of the store that it joins.
        processes: Read a dataset and run `preprocess` in so many worker processes. The
            store is the same for any number.
        append: Add the samples to the store at `path`, or start one. They must fit its
            fields. `metadata` updates its own, and `classes` may extend its own.
        storage_options: fsspec's options for a URL, such as credentials.

    Returns:
        The new store, as `open_store` gives it.

    Raises:
        FileExistsError: If something is at `path` that may not be replaced, or another
            process is writing there.
        ValueError: If there are no samples, if a sample does not fit the earlier ones,
            or if there are more or fewer `names` than samples.
        TypeError: If JSON cannot hold `metadata`, or `classes` is not a list of
            strings.
    """
    overwrite = flag("overwrite", overwrite)
    if flag("append", append) and overwrite:
        raise ValueError("`append` keeps the samples that `overwrite` drops. Pass one.")
    if preprocess is not None and not callable(preprocess):
        raise TypeError(f"`preprocess` must be a function, but is {preprocess!r}.")
    processes = whole_number("processes", processes, low=0, high=MAX_PROCESSES)
    place = place_of(path, storage_options=storage_options)
    if isinstance(data, str | os.PathLike) or is_indexable(data):
        reading = Reading("store" if preprocess is None else "preprocess")
        data = as_source(data)._adapted(reading)
        reading.warn_of_lists()
    own_metadata = _checked_metadata(metadata, data)
    class_list = _checked_classes(classes, data)

    with _staged(place, overwrite or append) as folder:
        earlier = _earlier(place) if append else None
        has_names = names is not None or _has_names(data)
        if earlier is not None:
            has_names = appending.has_names(earlier, names is not None, has_names)
            class_list = appending.classes_after(earlier, class_list)
            meanings = _checked_metadata(None, data)
            own_metadata = appending.metadata_after(earlier, meanings, metadata or {})

        stretches = None
        if isinstance(data, Source) and preprocess is None:
            stretches = stretches_of(data)
        copies_names = has_names and names is None and stretches is not None
        if has_names and names is None:
            names = () if copies_names else data.names
        table = TableWriter(folder, names, earlier)
        if preprocess is not None:
            first_seed = manifest.length_of(earlier) if earlier else 0
            items = prepared(data, Preprocess(preprocess, first_seed), processes)
        else:
            items = _items(data, processes, stretches, copies_names)
        _fill(table, items, operator.length_hint(data), Path(place.path).name)
        contents = Contents(
            structure=table.structure,
            parts=[*(earlier["parts"] if earlier else ()), table.finish()],
            classes=class_list,
            metadata=own_metadata,
        )
        write_durably(folder.parent / manifest.FILE, manifest.encode(contents))
    _warn_of_skipped(table.skipped)
    return open_at(place)


def _staged(
    place: LocalPlace | RemotePlace, may_exist: bool
) -> contextlib.AbstractContextManager[Path]:
    if isinstance(place, RemotePlace):
        return staged_for_upload(place, may_exist)
    return staged(place.path, may_exist)


def _earlier(place: LocalPlace | RemotePlace) -> Contents | None:
    """The store to append to. What is left of a damaged one is not built upon."""
    if not place.has_traces():
        return None
    try:
        open_at(place)
    except FileNotFoundError:
        raise manifest.damaged(place.path, f"{manifest.FILE} is missing") from None
    return place.contents()


def _has_names(data: object) -> bool:
    return isinstance(data, Source) and data.names is not None


def _checked_metadata(metadata: object, data: object) -> dict[str, Any]:
    if metadata is None:
        metadata = {}
        if isinstance(data, Store):
            metadata = data.metadata
        elif isinstance(data, Feed | Source):
            metadata = data._meanings()
    if not isinstance(metadata, dict):
        raise TypeError(f"`metadata` must be a dict, but is {metadata!r}.")
    manifest.check_metadata(metadata)
    return metadata


def _checked_classes(classes: Sequence[str] | None, data: object) -> list[str] | None:
    if classes is None:
        classes = getattr(data, "classes", None)
    if classes is None:
        return None
    if not isinstance(classes, str):
        classes = list(classes)
        if all(isinstance(name, str) for name in classes):
            return classes
    raise TypeError(f"`classes` must be a list of strings, not {classes!r}.")


def _items(
    data: Source | Iterable[PyTree],
    processes: int,
    stretches: list[Stretch] | None,
    with_names: bool,
) -> Generator[PyTree | Block | Skipped, None, None]:
    """The samples of `data`, in the form that is quickest to write."""
    if stretches is not None:
        yield from stored_blocks(stretches, with_names)
    elif isinstance(data, Source) and data._vectorised:
        yield from column_blocks(data)
    elif isinstance(data, Source):
        yield from prepared(data, None, processes)
    elif isinstance(data, Feed):
        yield from data._to_store()
    else:
        yield from data


def _fill(
    table: TableWriter, items: Generator[PyTree, None, None], total: int, name: str
) -> None:
    """Add all the items, with a progress bar if there is a terminal."""
    title = f"Writing {name}"
    with (
        tqdm(desc=title, total=total or None, unit=" samples", disable=None) as bar,
        contextlib.closing(items),
    ):
        for item in items:
            bar.update(table.add(item))


def _warn_of_skipped(skipped: Mapping[int, Skipped]) -> None:
    if skipped:
        index, first = next(iter(skipped.items()))
        warn(
            f"The store leaves out the samples {listed(list(skipped))}, so later ones "
            f"have moved up. {first.message(index)}"
        )
