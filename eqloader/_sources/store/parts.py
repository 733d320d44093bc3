"""Opening the parts of a store, and reading a field that lies in several."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._core.fields import FieldType, describe
from ..._core.pool import Pool
from .. import columns
from ..base import Indices, Lengths
from ..column_tree import Column
from ..cuts import Cuts
from ..parts import Parts
from . import layout, manifest
from .fixed import FixedColumn
from .manifest import Contents, FieldEntry, Part
from .places import Place
from .stored import StoredArray
from .varying import ListedColumn, VaryingColumn

StoredColumn = FixedColumn | VaryingColumn

NAMES = -1  # the file names come after the fields, among a part's columns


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
    columns: list[StoredColumn]
    arrays: list[tuple[str, StoredArray]]


class StoreParts:
    """The parts that a manifest names. They are opened together, when first needed."""

    def __init__(self, place: Place, contents: Contents) -> None:
        self.place = place
        self.contents = contents

    @cached_property
    def opened(self) -> list[OpenPart]:
        try:
            entries = [*self._earlier(), *self.contents["parts"]]
            return [open_part(self.place, self.contents, entry) for entry in entries]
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

    def _earlier(self) -> list[Part]:
        indexes = self.contents["earlier"]
        path = self.place.path
        try:
            pairs = zip(indexes, self.place.index_texts(indexes), strict=True)
        except FileNotFoundError:
            raise manifest.damaged(path, "a list of its parts is missing") from None
        return [part for pair in pairs for part in manifest.decode_index(*pair, path)]

    def column(self, number: int) -> Column:
        """A field, or `NAMES`, through all the parts."""
        if len(manifest.data_folders(self.contents)) == 1:
            return self.opened[0].columns[number]
        newest = self.contents["parts"][-1]
        entry = newest["names"] if number == NAMES else newest["fields"][number]
        assert entry is not None
        joined = _Joined if entry["kind"] == "fixed" else _JoinedListed
        length = manifest.length_of(self.contents)
        pieces = partial(self._pieces, number)
        return joined(pieces, entry, length, self.place.is_remote)

    def _pieces(self, number: int) -> list[StoredColumn]:
        return [part.columns[number] for part in self.opened]


def overwritten(path: Path | str) -> OverwrittenError:
    return OverwrittenError(
        f"The store at {path} has been overwritten with other samples since it was "
        "opened. Open it again, and make its views and loaders anew."
    )


def open_part(place: Place, contents: Contents, part: Part) -> OpenPart:
    """Open every array of a part. That checks the sizes of local files."""
    opened = OpenPart(part, [], [])

    def add(label: str, folder: str, entry: FieldEntry) -> None:
        damaged = partial(_damaged, place.path, label)
        arrays = {}
        for role in ("values", "offsets", "shapes"):
            if array := entry["arrays"].get(role):
                try:
                    arrays[role] = place.array(part, f"{folder}/{role}", array, damaged)
                except ValueError as error:
                    raise damaged(str(error)) from None
                opened.arrays.append((label, arrays[role]))
        if entry["kind"] == "fixed":
            opened.columns.append(FixedColumn(arrays["values"]))
        else:
            opened.columns.append(VaryingColumn(entry, arrays))

    numbers = layout.assemble(contents["structure"], range(len(part["fields"])))
    names = {number: name for name, number in layout.split(numbers)[1]}
    for number, entry in enumerate(part["fields"]):
        add(describe(names[number]), str(number), entry)
    if part["names"] is not None:
        add("the list of names", "names", part["names"])
    return opened


def _damaged(path: Path | str, label: str, fault: str) -> Exception:
    return manifest.damaged(path, f"{label} {fault}")


class _Joined(Column):
    """Columns of one type, end to end. `pieces` gives them when first needed."""

    def __init__(
        self,
        pieces: Callable[[], Sequence[StoredColumn]],
        entry: FieldEntry,
        length: int,
        is_remote: bool,
    ) -> None:
        self.kind = entry["kind"]
        self._pieces = pieces
        self._length = length
        self._is_remote = is_remote

    @cached_property
    def _columns(self) -> Sequence[StoredColumn]:
        return self._pieces()

    @cached_property
    def _parts(self) -> Parts:
        return Parts([len(column) for column in self._columns])

    def __getstate__(self) -> dict[str, Any]:
        """Only this field's pieces, and not all the store's."""
        return {**vars(self), "_columns": self._columns, "_pieces": None}

    def __len__(self) -> int:
        return self._length

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        requests, order = self._parts.group(indices)
        pieces = [self._columns[n]._read(own, pool) for n, own, _ in requests]
        return columns.join(pieces)[order]

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        requests, order = self._parts.group(indices)
        pieces = [
            self._columns[number]._cut(own, cuts.at(places), pool)
            for number, own, places in requests
        ]
        return columns.join(pieces)[order]

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        def fetch(number: int, own: Indices, own_cuts: Cuts | None) -> float:
            return self._columns[number]._fetch(own, own_cuts, pool)

        return self._parts.fetch(fetch, indices, cuts, pool)

    def _lengths(self, axis: int) -> Lengths | None:
        pieces = [column._lengths(axis) for column in self._columns]
        known = [lengths for lengths in pieces if lengths is not None]
        return np.concatenate(known) if known else None

    def _type(self) -> FieldType:
        return self._columns[0]._type()


class _JoinedListed(_Joined, ListedColumn):
    pass
