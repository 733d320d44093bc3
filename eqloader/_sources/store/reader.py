"""Opening a store."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.checks import local_path
from ..._core.fields import describe
from ..base import pick
from ..column_tree import AnyColumn, Columns, tree_of
from ..fingerprints import Fingerprint, fingerprint
from . import layout, manifest
from .arrays import ArrayEntry, is_intact, open_array
from .manifest import Contents, FieldEntry
from .varying import VaryingColumn

_Selections = tuple[tuple[str | int, ...], ...]  # the arguments of each `select` so far


class _Mapped(NamedTuple):
    """One of a store's arrays, with what `verify` needs."""

    label: str  # how an error refers to its field
    array: np.ndarray
    entry: ArrayEntry


class Store(Columns):
    """A read-only, memory-mapped dataset. `open_store` and `write_store` return one.

    It is a `Source`: `store[i]` is a sample, `store.take(indices)` is several, and
    `store["label"]` is a whole field, still mapped. A store pickles as its path.

    Attributes:
        path: The store's folder.
        metadata: The dict that was given to `write_store`, or that `pack` made.
        classes: The name of each class number, or `None`.
        names: The file name of each sample, or `None`. They never enter a batch.
    """

    def __init__(self, path: Path, contents: Contents) -> None:
        self.path: Path = path
        self.metadata: dict[str, Any] = contents["metadata"]
        self.classes = contents["classes"]
        self._contents = contents
        self._selections: _Selections = ()
        self._mapped: list[_Mapped] = []

        # A sample's pytree, with each field's number in place of its value.
        entries = contents["fields"]
        self._numbers = layout.assemble(contents["structure"], range(len(entries)))
        _, numbered = layout.split(self._numbers)
        opened = {
            number: self._open_field(describe(name), str(number), entries[number])
            for name, number in numbered
        }
        super().__init__(
            jax.tree.map(opened.get, self._numbers),
            _fingerprint(contents, self._numbers),
        )
        if contents["names"] is not None:
            names = self._open_field("the list of names", "names", contents["names"])
            self.names = cast(Sequence[str], names)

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
        # `copy.copy` would go through `__reduce__`, and open the path anew.
        view = object.__new__(Store)
        for name, value in vars(self).items():
            setattr(view, name, value)
        view._numbers = pick(self._numbers, fields)
        known = _fingerprint(self._contents, view._numbers)
        Columns.__init__(view, pick(tree_of(self), fields), known)
        view._selections = (*self._selections, fields)
        return view

    def verify(self) -> None:
        """Read every byte, and compare it with the checksums made when it was written.

        Raises:
            ValueError: If any fields are damaged. It names them all.
        """
        damaged = []
        for label, array, entry in self._mapped:
            if not is_intact(array, entry) and label not in damaged:
                damaged.append(label)
        if damaged:
            listed = " and ".join(damaged)
            raise manifest.damaged(self.path, f"the checksum of {listed} is wrong")

    def __reduce__(self) -> tuple[Callable[..., "Store"], tuple[object, ...]]:
        return _reopen, (str(self.path), self._selections, _identity(self._contents))

    def __repr__(self) -> str:
        fields = []
        for name, entry in field_entries(self).items():
            text = manifest.describe_type(entry)
            if name:
                text = f"{name}: {text}"
            fields.append(text)
        listed = ", ".join(fields)
        return f"Store({str(self.path)!r}, {len(self):,} samples of {listed})"

    def _open_field(self, label: str, folder_name: str, entry: FieldEntry) -> AnyColumn:
        folder = self.path / self._contents["data"] / folder_name
        arrays = {}
        for part in ("values", "offsets", "shapes"):
            if array_entry := entry["arrays"].get(part):
                arrays[part] = self._open_array(label, folder / part, array_entry)
        if entry["kind"] == "fixed":
            return arrays["values"]
        return VaryingColumn(entry, arrays)

    def _open_array(self, label: str, folder: Path, entry: ArrayEntry) -> np.ndarray:
        try:
            array = open_array(folder, entry)
        except FileNotFoundError as error:
            fault = f"{label} lacks the file {error.filename}"
            raise manifest.damaged(self.path, fault) from None
        except ValueError as error:
            raise manifest.damaged(self.path, f"{label} {error}") from None
        self._mapped.append(_Mapped(label, array, entry))
        return array


def field_entries(store: Store) -> dict[str, FieldEntry]:
    """The manifest's entry for each field, by name."""
    _, numbered = layout.split(store._numbers)
    entries = store._contents["fields"]
    return {name: entries[number] for name, number in numbered}


def open_store(path: str | os.PathLike[str]) -> Store:
    """Open a store, read-only and in a time that does not depend on its size.

    ```python
    eql.write_store("squares.store", {"x": np.arange(5) ** 2}, overwrite=True)
    assert eql.open_store("squares.store")[3] == {"x": 9}
    ```

    Args:
        path: The store's folder.

    Returns:
        The store. It keeps its data even if the folder is overwritten later.

    Raises:
        FileNotFoundError: If nothing is at `path`.
        ValueError: If it is not a store, is damaged, or needs a newer eqloader.
    """
    path = local_path(path).resolve()
    contents = manifest.read(path)
    while True:
        try:
            return Store(path, contents)
        except manifest.DamagedStoreError:
            # A writer may have replaced the store since we read its manifest.
            latest = manifest.read(path)
            if latest["data"] == contents["data"]:
                raise
            contents = latest


def _fingerprint(contents: Contents, numbers: PyTree[int]) -> Fingerprint:
    fields = [contents["fields"][number] for number in jax.tree.leaves(numbers)]
    return fingerprint("store", [json.dumps(fields, sort_keys=True)])


def _identity(contents: Contents) -> str:
    """It covers every field's checksum, so it is the same for the same samples."""
    described = json.dumps([contents["structure"], contents["fields"]], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


def _reopen(path: str, selections: _Selections, identity: str | None = None) -> Store:
    """Unpickle a store. Pickles refer to this function by its module and name."""
    store = open_store(path)
    if identity not in (None, _identity(store._contents)):
        raise ValueError(
            f"The store at {path} has been overwritten with other samples since it was "
            "opened. Open it again, and make its views and loaders anew."
        )
    for fields in selections:
        store = store.select(*fields)
    return store
