"""Writing a store."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from ..._core.checks import flag, local_path
from ..._core.pool import SERIAL
from .. import columns
from ..adapters import as_source
from ..base import Source
from ..foreign import Data, is_indexable
from ..reading import Reading
from . import manifest
from .arrays import write_durably
from .commit import staged
from .feed import Block, Feed
from .reader import Store, open_store
from .table import TableWriter

# Columns are copied in pieces, which start at one sample and grow up to these limits.
_PIECE_GROWTH = 4
_MAX_PIECE_SAMPLES = 1 << 16
_MAX_PIECE_BYTES = 1 << 24

_Progress = Callable[[int], object]  # is told of each number of samples that went in


def write_store(
    path: str | os.PathLike[str],
    data: Data,
    overwrite: bool = False,
    metadata: dict[str, Any] | None = None,
    *,
    classes: Sequence[str] | None = None,
    names: Iterable[str] | None = None,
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
        path: The folder to make.
        data: Columns (an array, or a dict or tuple of them), any source that a loader
            takes, or any iterable of samples.
        overwrite: Replace a store at `path`. Any other folder is never replaced.
        metadata: A dict that JSON can hold, to be read back as `store.metadata`. By
            default, that of `data` if it is a store.
        classes: The name of each class number. By default, those of `data`.
        names: Each sample's file name. By default, those of `data`.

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
    path = local_path(path).resolve()
    overwrite = flag("overwrite", overwrite)
    if isinstance(data, str | os.PathLike) or is_indexable(data):
        data = as_source(data)._adapted(Reading("store"))
        if names is None:
            names = data.names
    metadata = _checked_metadata(metadata, data)
    class_list = _checked_classes(classes, data)

    with staged(path, overwrite) as folder:
        table = TableWriter(folder, names)
        try:
            _copy(data, table, f"Writing {path.name}")
            contents = table.finish(class_list, metadata)
        finally:
            table.abandon()
        write_durably(folder.parent / manifest.FILE, manifest.encode(contents))
    return open_store(path)


def _checked_metadata(metadata: object, data: object) -> dict[str, Any]:
    if metadata is None:
        metadata = {}
        if isinstance(data, Store):
            metadata = data.metadata
        elif isinstance(data, Feed):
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


def _copy(data: Source | Iterable[PyTree], table: TableWriter, title: str) -> None:
    """Add all of `data` to `table`, with a progress bar if there is a terminal."""
    total = operator.length_hint(data) or None
    with tqdm(desc=title, total=total, unit=" samples", disable=None) as bar:
        if isinstance(data, Source) and data._vectorised:
            _copy_columns(data, table, bar.update)
        elif isinstance(data, Feed):
            _copy_samples(data._to_store(), table, bar.update)
        else:
            _copy_samples(data, table, bar.update)


def _copy_samples(
    samples: Iterable[PyTree], table: TableWriter, progress: _Progress
) -> None:
    for sample in samples:
        if isinstance(sample, Block):
            table.add_columns(sample.columns, sample.length)
            progress(sample.length)
        else:
            table.add_sample(columns.plain(sample))
            progress(1)


def _copy_columns(source: Source, table: TableWriter, progress: _Progress) -> None:
    count = 1
    while table.length < len(source):
        indices = np.arange(table.length, min(table.length + count, len(source)))
        size = table.add_columns(source._columns(indices, SERIAL), len(indices))
        progress(len(indices))
        fitting = len(indices) * _MAX_PIECE_BYTES // max(size, 1)
        count = min(_PIECE_GROWTH * count, _MAX_PIECE_SAMPLES, max(fitting, 1))
