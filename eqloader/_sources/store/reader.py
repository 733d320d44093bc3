"""Opening a store."""

import copy
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import jax
from jaxtyping import PyTree

from ..base import pick
from ..column_tree import Column, Columns, tree_of
from ..fingerprints import Fingerprint, fingerprint
from . import layout, manifest
from .feed import MEANINGS
from .fixed import FixedColumn
from .manifest import Contents, FieldEntry, Part
from .mapped_array import MappedArray
from .parts import NAMES, OverwrittenError, StoredColumn, StoreParts, overwritten
from .places import Place, place_of
from .varying import VaryingColumn

_Selections = tuple[tuple[str | int, ...], ...]  # the arguments of each `select` so far


class Store(Columns):
    """A read-only dataset, mapped or at a URL. `open_store` and `write_store` give one.

    It is a `Source`: `store[i]` is a sample, `store.take(indices)` is several, and
    `store["label"]` is a whole field. That is still mapped, unless the store has been
    appended to or is at a URL. A store pickles as its path.

    Each page of the data is compared with its checksum when it is first read, and
    damage raises a `ValueError`. So `store["image"]` reads that whole field once, while
    `store.select("image")` reads nothing.

    Attributes:
        path: The store's folder. For a URL, it is a `str` without the credentials.
        metadata: The dict that was given to `write_store`, or that `pack` made.
        classes: The name of each class number, or `None`.
        names: The file name of each sample, or `None`. They never enter a batch.
    """

    def __init__(self, parts: StoreParts) -> None:
        contents = parts.contents
        newest = contents["parts"][-1]
        self.path = cast(Path, parts.place.path)
        self.metadata: dict[str, Any] = contents["metadata"]
        self.classes = contents["classes"]
        self._parts = parts
        self._selections: _Selections = ()

        # A sample's pytree, with each field's number in place of its value.
        count = len(newest["fields"])
        self._numbers = layout.assemble(contents["structure"], range(count))
        super().__init__(jax.tree.map(parts.column, self._numbers))
        if newest["names"] is not None:
            self.names = cast(Sequence[str], parts.column(NAMES))

    def select(self, *fields: str | int) -> "Store":
        """Make a view of the store with only some of the fields.

        Args:
            *fields: Keys if a sample is a dict, and positions if it is a tuple.

        Returns:
            A store that shares this one's files, `metadata`, `classes` and `names`.

        Raises:
            KeyError: If there is no such field, or the samples are bare values.
            ValueError: If no field is named.
        """
        view = copy.copy(self)
        view._numbers = pick(self._numbers, fields)
        view._selections = (*self._selections, fields)
        Columns.__init__(view, pick(tree_of(self), fields))
        return view

    def verify(self) -> None:
        """Read every byte, and compare it with the checksums made when it was written.

        Raises:
            ValueError: If any fields are damaged. It names them all.
        """
        damaged = []
        for part in self._parts.opened:
            for label, array in part.arrays:
                if label not in damaged and not array.is_intact():
                    damaged.append(label)
        if damaged:
            listed = " and ".join(damaged)
            raise manifest.damaged(self.path, f"the checksum of {listed} is wrong")

    def _field(self, name: str) -> PyTree:
        field = pick(tree_of(self), [name])[name]
        leaves = jax.tree.leaves(field)
        if not all(isinstance(leaf, Sequence) or _map_of(leaf) for leaf in leaves):
            return super()._field(name)
        return jax.tree.map(lambda c: own.whole() if (own := _map_of(c)) else c, field)

    def _fingerprint(self) -> Fingerprint:
        """The checksums of stores that were cut into other parts cannot be compared."""
        parts = _entries(self)
        cuts = [part["length"] for part in parts[:-1]]
        numbers = jax.tree.leaves(self._numbers)
        fields = [part["fields"][n] for part in parts for n in numbers]
        return fingerprint(f"store {cuts}", [json.dumps(fields, sort_keys=True)])

    def _meanings(self) -> dict[str, object]:
        return {key: self.metadata[key] for key in MEANINGS if key in self.metadata}

    def __copy__(self) -> "Store":
        """Another handle on the same open data, whatever is at the path by now."""
        view = object.__new__(Store)
        vars(view).update(vars(self))
        return view

    def __deepcopy__(self, memo: dict[int, object]) -> "Store":
        view = copy.copy(self)
        view.metadata = copy.deepcopy(self.metadata, memo)
        view.classes = copy.deepcopy(self.classes, memo)
        return view

    def __reduce__(self) -> tuple[object, ...]:
        place = self._parts.place
        where = place if place.is_remote else str(self.path)
        arguments = (where, self._selections, _identity(self), len(self._parts.opened))
        return _reopen, arguments, {"classes": self.classes, "metadata": self.metadata}

    def __repr__(self) -> str:
        fields = []
        newest = self._parts.contents["parts"][-1]
        for name, number in layout.split(self._numbers)[1]:
            text = manifest.describe_type(newest["fields"][number])
            if name:
                text = f"{name}: {text}"
            fields.append(text)
        listed = ", ".join(fields)
        return f"Store({str(self.path)!r}, {len(self):,} samples of {listed})"


def _map_of(column: Column) -> MappedArray | None:
    if isinstance(column, FixedColumn) and isinstance(column.array, MappedArray):
        return column.array
    return None


def _entries(store: Store) -> list[Part]:
    return [part.entry for part in store._parts.opened]


def field_entries(store: Store) -> dict[str, list[FieldEntry]]:
    """The manifest's entries for each field, by name: one from each part."""
    _, numbered = layout.split(store._numbers)
    parts = _entries(store)
    return {name: [part["fields"][n] for part in parts] for name, n in numbered}


def parts_of(store: Store) -> list[tuple[PyTree[StoredColumn], VaryingColumn | None]]:
    """The fields and the file names of each part."""
    found = []
    for entry, columns, _ in store._parts.opened:
        names = None if entry["names"] is None else columns[NAMES]
        found.append((jax.tree.map(columns.__getitem__, store._numbers), names))
    return found


def open_store(
    path: str | os.PathLike[str],
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Store:
    """Open a store, read-only and in a time that does not depend on its size.

    ```python
    eql.write_store("squares.store", {"x": np.arange(5) ** 2}, overwrite=True)
    assert eql.open_store("squares.store")[3] == {"x": 9}
    ```

    Args:
        path: The store's folder, or its URL, such as `"s3://bucket/x"`. A URL needs the
            `remote` extra. The other arguments matter only for one.
        cache: The local folder for the bytes that are fetched, which processes share.
            By default, `$XDG_CACHE_HOME` or `~/.cache`.
        cache_size: The most bytes to keep there. By default, 8 GiB.
        storage_options: fsspec's options for the URL, such as credentials.

    Returns:
        The store. It keeps its samples if more are appended. One in a folder keeps them
            even if that is overwritten.

    Raises:
        FileNotFoundError: If nothing is at `path`.
        ValueError: If it is not a store, is damaged, or needs a newer eqloader.
        OSError: If a server still fails after some retries.
    """
    place = place_of(path, cache, cache_size, storage_options)
    return Store(opened_parts(place, place.contents()))


def opened_parts(place: Place, contents: Contents) -> StoreParts:
    """Open the parts of a manifest, or of the one that has just replaced it."""
    while True:
        parts = StoreParts(place, contents)
        try:
            _ = parts.opened
        except OverwrittenError:
            contents = place.contents()
        else:
            return parts


def _identity(store: Store) -> str:
    """It covers every field's checksum, so it is the same for the same samples."""
    fields = [[part["fields"], part["names"]] for part in _entries(store)]
    described = json.dumps(
        [store._parts.contents["structure"], *fields], sort_keys=True
    )
    return hashlib.sha256(described.encode()).hexdigest()


def _reopen(
    where: str | Place, selections: _Selections, identity: str, count: int
) -> Store:
    """Unpickle a store, with its first so many parts."""
    place = place_of(where) if isinstance(where, str) else where
    store = Store(opened_parts(place, place.contents()).first(count))
    if identity != _identity(store):
        raise overwritten(store.path)
    for fields in selections:
        store = store.select(*fields)
    return store
