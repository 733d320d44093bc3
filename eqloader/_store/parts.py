"""Opening the parts of a store."""

import hashlib
import json
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import jax
from jaxtyping import PyTree

from .._core.fields import Fields, describe
from .._sources.fingerprints import digest
from .._sources.views.numbering import IndexMap, LazyField
from .._sources.views.table import table_of
from . import manifest
from .columns import FixedColumn, VaryingColumn
from .manifest import Contents, FieldEntry, Part, Structure, assemble, split
from .places import Place, place_of
from .stored import StoredArray


class OverwrittenError(ValueError):
    """A store was replaced after its manifest was read."""


class OpenPart(NamedTuple):
    """One part of a store.

    Attributes:
        entry: What the manifest says of it.
        columns: Each field by its number, and then any file names.
        arrays: All of theirs, each with how a message refers to its field.
    """

    entry: Part
    columns: list[FixedColumn]
    arrays: list[tuple[str, StoredArray]]


class Origin(NamedTuple):
    """Some first parts of a store, unopened. It is unpickled as their `StoreParts`."""

    place: Place
    structure: Structure
    entries: list[Part]

    def identity(self) -> str:
        """It covers every field's checksum, so it is the same for the same samples."""
        fields = [[entry["fields"], entry["names"]] for entry in self.entries]
        described = json.dumps([self.structure, *fields], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    def __reduce__(self) -> tuple[object, ...]:
        where = self.place if self.place.is_remote else str(self.place.path)
        return _reopen, (where, self.identity(), len(self.entries))


class StoreParts:
    """The parts that a manifest names. They are opened together, when first needed."""

    def __init__(self, place: Place, contents: Contents) -> None:
        self.place = place
        self.contents = contents

    @cached_property
    def opened(self) -> list[OpenPart]:
        try:
            entries = [*self._earlier(), *self.contents["parts"]]
            form = digest([[entry["length"] for entry in entries[:-1]]])
            origin = Origin(self.place, self.contents["structure"], entries)
            return [self.open(own, form, (origin, n)) for n, own in enumerate(entries)]
        except manifest.DamagedStoreError:
            ours = manifest.data_folders(self.contents)[0]
            if ours in manifest.data_folders(self.place.contents()):
                raise
        raise overwritten(self.place.path)

    def first(self, count: int) -> "StoreParts":
        """The store as it was when it had so many parts."""
        contents = self.contents.copy()
        contents["earlier"] = []
        contents["parts"] = [part.entry for part in self.opened[:count]]
        parts = StoreParts(self.place, contents)
        parts.opened = self.opened[:count]
        return parts

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # they never change

    def __reduce__(self) -> tuple[object, ...]:
        return self.origin().__reduce__()

    def origin(self) -> Origin:
        entries = [part.entry for part in self.opened]
        return Origin(self.place, self.contents["structure"], entries)

    def open(self, part: Part, form: str = "", where: tuple = ()) -> OpenPart:
        """Open every array of a part. That checks the sizes of local files."""
        opened = OpenPart(part, [], [])

        def add(label: str, folder: str, entry: FieldEntry) -> None:
            damaged = partial(_damaged, self.place.path, label)
            arrays = {}
            for role in ("values", "offsets", "shapes"):
                if array := entry["arrays"].get(role):
                    try:
                        arrays[role] = self.place.array(
                            part, f"{folder}/{role}", array, damaged
                        )
                    except ValueError as error:
                        raise damaged(str(error)) from None
                    opened.arrays.append((label, arrays[role]))
            kind = FixedColumn if entry["kind"] == "fixed" else VaryingColumn
            pickled = (_column, (*where, len(opened.columns)))
            opened.columns.append(kind(entry, arrays, form, pickled))

        names = {n: name for name, n in split(field_numbers(self.contents))[1]}
        for field, entry in enumerate(part["fields"]):
            add(describe(names[field]), str(field), entry)
        if part["names"] is not None:
            add("the list of names", "names", part["names"])
        return opened

    def _earlier(self) -> list[Part]:
        indexes = self.contents["earlier"]
        path = self.place.path
        try:
            pairs = zip(indexes, self.place.index_texts(indexes), strict=True)
        except FileNotFoundError:
            raise manifest.damaged(path, "a list of its parts is missing") from None
        return [part for pair in pairs for part in manifest.decode_index(*pair, path)]

    def map(self) -> IndexMap:
        """The parts, end to end."""
        meanings = manifest.meanings_of(self.contents)
        numbers = field_numbers(self.contents)
        sources = []
        for entry, columns, _ in self.opened:
            tree = jax.tree.map(columns.__getitem__, numbers)
            for name, column in Fields.of(tree).items():
                if name in meanings:
                    column._info = column._info.but(meanings={"": meanings[name]})
            source = table_of(tree)
            names = None if entry["names"] is None else LazyField(columns[-1:], 4096)
            source._info = source._info.but(meanings=meanings, names=names)
            sources.append(source)
        return IndexMap.of(sources)


def field_numbers(contents: Contents) -> PyTree[int]:
    """A sample's pytree, with each field's number in place of its value."""
    count = len(contents["parts"][-1]["fields"])
    return assemble(contents["structure"], range(count))


def overwritten(path: Path | str) -> OverwrittenError:
    return OverwrittenError(
        f"The store at {path} has been overwritten with other samples since it was "
        "opened. Open it again, and make its views and loaders anew."
    )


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


def _reopen(where: str | Place, identity: str, count: int) -> StoreParts:
    """Unpickle the first so many parts of a store."""
    place = place_of(where) if isinstance(where, str) else where
    parts = opened_parts(place, place.contents()).first(count)
    if parts.origin().identity() != identity:
        raise overwritten(place.path)
    return parts


def _column(parts: StoreParts, part: int, number: int) -> FixedColumn:
    return parts.opened[part].columns[number]


def _damaged(path: Path | str, label: str, fault: str) -> Exception:
    return manifest.damaged(path, f"{label} {fault}")
