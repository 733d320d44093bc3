"""`write_store`."""

import itertools
import operator
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..._core.checks import flag
from ..._core.fields import describe
from ..._core.pool import SERIAL
from .. import columns
from ..adapters import as_source, is_indexable
from ..base import Source
from . import manifest
from .arrays import write_durably
from .commit import staged
from .fields import FieldWriter
from .reader import Store, open_store

_CHUNK_BYTES = 1 << 24


def write_store(
    path: str | os.PathLike[str],
    data: Any,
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
    """
    path, overwrite = Path(path).expanduser().resolve(), flag("overwrite", overwrite)
    if isinstance(data, str | os.PathLike) or (is_indexable(data)):
        data = as_source(data)
        names = data.names if names is None else names
    classes = getattr(data, "classes", None) if classes is None else classes
    if metadata is None:
        metadata = data.metadata if isinstance(data, Store) else {}
    if not isinstance(metadata, dict):
        raise TypeError(f"`metadata` must be a dict, but is {metadata!r}.")
    manifest.check_metadata(metadata)
    if classes is not None:
        classes = classes if isinstance(classes, str) else list(classes)
        if isinstance(classes, str) or not all(isinstance(c, str) for c in classes):
            raise TypeError(f"`classes` must be a list of strings, not {classes!r}.")

    with staged(path, overwrite) as folder:
        table = _Table(folder, names)
        total = operator.length_hint(data) or None
        try:
            with tqdm(
                desc=f"Writing {path.name}", total=total, unit=" samples", disable=None
            ) as progress:
                for count in _copy(data, table):
                    progress.update(count)
            contents = table.finish()
        finally:
            table.abandon()
        contents |= {"data": folder.name, "classes": classes, "metadata": metadata}
        write_durably(folder.parent / manifest.FILE, manifest.encode(contents))
    return open_store(path)


def _copy(data: Any, table: "_Table") -> Iterator[int]:
    """Add all of `data` to `table`, yielding the number of samples as they go in."""
    if not (isinstance(data, Source) and data._vectorised):
        for sample in data:
            table.add(columns.plain(sample))
            yield 1
        return
    count = 1
    while rows := range(table.length, min(table.length + count, len(data))):
        size = table.add(data._columns(np.array(rows), SERIAL), len(rows))
        count = min(4 * count, 1 << 16, max(1, len(rows) * _CHUNK_BYTES // (size + 1)))
        yield len(rows)


class _Table:
    """The fields of a store that is being written."""

    def __init__(self, folder: Path, names: Iterable[str] | None) -> None:
        self.length = 0
        self._folder = folder
        self._structure: Any = None
        self._known: list[str] = []
        self._fields: list[FieldWriter] = []
        self._names = None if names is None else iter(names)
        self._name_field = None if names is None else FieldWriter(folder / "names")

    def add(self, tree: Any, count: int | None = None) -> int:
        """Add one sample, or `count` samples as columns. Return the columns' bytes."""
        size = 0
        for number, (name, value) in enumerate(self._split(tree)):
            field, index = self._fields[number], self.length
            try:
                if count is None:
                    field.append(value)
                elif value.dtype.kind in "OUST":
                    for item in value:
                        field.append(columns.plain(item))
                        index += 1
                        size += getattr(item, "nbytes", 64)
                else:
                    field.extend(value)
                    size += value.nbytes
            except ValueError as error:
                raise ValueError(
                    f"Cannot store {describe(name)} of sample {index}: {error}."
                ) from None
        self._add_names(count or 1)
        self.length += count or 1
        return size

    def _split(self, tree: Any) -> list[tuple[str, Any]]:
        try:
            structure, fields = manifest.split(tree)
        except ValueError as error:
            raise ValueError(f"Cannot store sample {self.length}: {error}.") from None
        if not self.length:
            if not fields:
                raise ValueError("Cannot store sample 0: it has no fields.")
            self._structure, self._known = structure, [name for name, _ in fields]
            name, count = Counter(self._known).most_common(1)[0]
            if count > 1:
                raise ValueError(
                    f"Cannot store sample 0: two fields are called {name!r}, since the "
                    "names of nested ones are joined with dots. Rename one."
                )
            for number in range(len(fields)):
                self._fields.append(FieldWriter(self._folder / str(number)))
        if structure != self._structure:
            found = [name for name, _ in fields]
            odd = sorted(set(found) ^ set(self._known)) or found
            raise ValueError(
                f"Cannot store sample {self.length}: it differs from earlier ones in "
                f"{describe(odd[0])}. It has {found}, and they have {self._known}. "
                "Every sample needs the same structure."
            )
        return fields

    def _add_names(self, count: int) -> None:
        if self._names is None or self._name_field is None:
            return
        names = list(itertools.islice(self._names, count))
        if len(names) < count:
            raise ValueError(
                f"`names` ends after {self.length + len(names)}, before the samples do."
            )
        for name in names:
            self._name_field.append(os.fsdecode(name))

    def finish(self) -> dict[str, Any]:
        if not self.length:
            raise ValueError(
                "There are no samples to store. If the data is a generator, it may "
                "have been used up already."
            )
        if self._names is not None and next(self._names, None) is not None:
            raise ValueError(f"There are more `names` than the {self.length} samples.")
        return {
            "length": self.length,
            "structure": self._structure,
            "fields": [field.finish() for field in self._fields],
            "names": self._name_field and self._name_field.finish(),
        }

    def abandon(self) -> None:
        for field in filter(None, [*self._fields, self._name_field]):
            field.abandon()
