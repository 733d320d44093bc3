"""Opening a store."""

import copy
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
from jaxtyping import PyTree

from ..._core.fields import describe
from ..base import pick
from ..column_tree import AnyColumn, Columns, tree_of
from ..fingerprints import Fingerprint, fingerprint
from . import layout, manifest
from .feed import MEANINGS
from .joined import joined
from .manifest import Contents, FieldEntry, Part
from .places import LocalPlace, Place, place_of
from .remote_array import RemoteArray, RemoteRows
from .stored import MappedArray, StoredArray
from .varying import VaryingColumn

_Selections = tuple[tuple[str | int, ...], ...]  # the arguments of each `select` so far


class OpenPart(NamedTuple):
    """The columns of one of a store's parts."""

    fields: PyTree[AnyColumn]
    names: VaryingColumn | None


class Store(Columns):
    """A read-only dataset, mapped or at a URL. `open_store` and `write_store` give one.

    It is a `Source`: `store[i]` is a sample, `store.take(indices)` is several, and
    `store["label"]` is a whole field. That is still mapped, unless the store has been
    appended to or is at a URL. A store pickles as its path.

    Attributes:
        path: The store's folder. For a URL, it is a `str` without the credentials.
        metadata: The dict that was given to `write_store`, or that `pack` made.
        classes: The name of each class number, or `None`.
        names: The file name of each sample, or `None`. They never enter a batch.
    """

    def __init__(self, place: Place, contents: Contents) -> None:
        self.path = cast(Path, place.path)
        self.metadata: dict[str, Any] = contents["metadata"]
        self.classes = contents["classes"]
        self._place = place
        self._contents = contents
        self._selections: _Selections = ()
        self._arrays: list[tuple[str, StoredArray]] = []  # each with its field's label

        # A sample's pytree, with each field's number in place of its value.
        count = len(contents["parts"][0]["fields"])
        self._numbers = layout.assemble(contents["structure"], range(count))
        self._parts = [self._open_part(part) for part in contents["parts"]]
        fields = [part.fields for part in self._parts]
        tree = jax.tree.map(lambda *columns: joined(columns), *fields)
        super().__init__(tree, _fingerprint(contents, self._numbers))
        if names := [part.names for part in self._parts if part.names is not None]:
            self.names = cast(Sequence[str], joined(names))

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
        view._parts = [OpenPart(pick(own, fields), names) for own, names in self._parts]
        view._selections = (*self._selections, fields)
        known = _fingerprint(self._contents, view._numbers)
        Columns.__init__(view, pick(tree_of(self), fields), known)
        return view

    def verify(self) -> None:
        """Read every byte, and compare it with the checksums made when it was written.

        Raises:
            ValueError: If any fields are damaged. It names them all.
        """
        damaged = []
        for label, array in self._arrays:
            if label not in damaged and not array.is_intact():
                damaged.append(label)
        if damaged:
            listed = " and ".join(damaged)
            raise manifest.damaged(self.path, f"the checksum of {listed} is wrong")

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
        place = str(self.path) if isinstance(self._place, LocalPlace) else self._place
        identity = _identity(self._contents)
        arguments = (place, self._selections, identity, len(self._parts))
        return _reopen, arguments, {"classes": self.classes, "metadata": self.metadata}

    def __repr__(self) -> str:
        fields = []
        for name, (entry, *_) in field_entries(self).items():
            text = manifest.describe_type(entry)
            if name:
                text = f"{name}: {text}"
            fields.append(text)
        listed = ", ".join(fields)
        return f"Store({str(self.path)!r}, {len(self):,} samples of {listed})"

    def _open_part(self, part: Part) -> OpenPart:
        opened = {}
        for name, number in layout.split(self._numbers)[1]:
            entry = part["fields"][number]
            opened[number] = self._open_field(describe(name), part, str(number), entry)
        names = None
        if part["names"] is not None:
            names = self._open_field("the list of names", part, "names", part["names"])
        fields = jax.tree.map(opened.get, self._numbers)
        return OpenPart(fields, cast(VaryingColumn | None, names))

    def _open_field(
        self, label: str, part: Part, folder: str, entry: FieldEntry
    ) -> AnyColumn:
        damaged = partial(_damaged, self.path, label)
        arrays = {}
        for role in ("values", "offsets", "shapes"):
            if array_entry := entry["arrays"].get(role):
                try:
                    arrays[role] = self._place.array(
                        part, f"{folder}/{role}", array_entry
                    )
                except ValueError as error:
                    raise damaged(str(error)) from None
                self._arrays.append((label, arrays[role]))
        if entry["kind"] != "fixed":
            return VaryingColumn(entry, arrays, damaged)
        if isinstance(arrays["values"], RemoteArray):
            return RemoteRows(arrays["values"])
        return cast(MappedArray, arrays["values"]).array


def _damaged(path: Path, label: str, fault: str) -> Exception:
    return manifest.damaged(path, f"{label} {fault}")


def field_entries(store: Store) -> dict[str, list[FieldEntry]]:
    """The manifest's entries for each field, by name: one from each part."""
    _, numbered = layout.split(store._numbers)
    parts = store._contents["parts"]
    return {name: [part["fields"][n] for part in parts] for name, n in numbered}


def parts_of(store: Store) -> list[OpenPart]:
    return store._parts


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
    return open_at(place_of(path, cache, cache_size, storage_options))


def open_at(place: Place, parts: int | None = None) -> Store:
    """Open a store, or only its first so many parts."""
    contents = place.contents()
    while True:
        wanted = contents.copy()
        wanted["parts"] = contents["parts"][:parts]
        try:
            return Store(place, wanted)
        except manifest.DamagedStoreError:
            # A writer may have replaced the store since we read its manifest.
            latest = place.contents()
            if latest["parts"] == contents["parts"]:
                raise
            contents = latest


def _fingerprint(contents: Contents, numbers: PyTree[int]) -> Fingerprint:
    """The checksums of stores that were cut into other parts cannot be compared."""
    parts = contents["parts"]
    cuts = [part["length"] for part in parts[:-1]]
    fields = [part["fields"][n] for part in parts for n in jax.tree.leaves(numbers)]
    return fingerprint(f"store {cuts}", [json.dumps(fields, sort_keys=True)])


def _identity(contents: Contents) -> str:
    """It covers every field's checksum, so it is the same for the same samples."""
    fields = [[part["fields"], part["names"]] for part in contents["parts"]]
    described = json.dumps([contents["structure"], *fields], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


def _reopen(
    place: str | Place,
    selections: _Selections,
    identity: str | None = None,
    parts: int = 1,
) -> Store:
    """Unpickle a store. Pickles refer to this function by its module and name."""
    store = open_at(place_of(place) if isinstance(place, str) else place, parts)
    if identity not in (None, _identity(store._contents)):
        raise ValueError(
            f"The store at {store.path} has been overwritten with other samples since "
            "it was opened. Open it again, and make its views and loaders anew."
        )
    for fields in selections:
        store = store.select(*fields)
    return store
