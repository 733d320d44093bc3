"""Opening the parts of a store. Each field of a part is a source."""

import functools
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe
from .._core.pool import SERIAL, Pool
from .._sources.base import Indices, Info, Lengths, Request, Source
from .._sources.columns import Ragged
from .._sources.fingerprints import digest, fingerprint
from .._sources.gather import read_spans, read_spans_ahead
from .._sources.joining import codes_of
from .._sources.meanings import NOTHING, Meaning
from .._sources.pictures import with_palette
from .._sources.views.numbering import IndexMap, LazyField
from .._sources.views.table import table_of
from . import manifest
from .manifest import (
    NUMERIC_KINDS,
    Contents,
    FieldEntry,
    Part,
    Structure,
    assemble,
    split,
)
from .places import Place, place_of
from .stored import StoredArray

_CHECKED_AT_ONCE = 1 << 20  # samples


def type_of(entry: FieldEntry, meaning: Meaning = NOTHING) -> FieldType:
    if entry["kind"] == "str" and meaning.given == "text":  # a batch gets its codes
        return FieldType(np.dtype(np.int32), ())
    if entry["kind"] not in NUMERIC_KINDS:
        return UNKNOWN_TYPE
    return FieldType(
        np.dtype(entry["arrays"]["values"]["dtype"]), tuple(entry["shape"])
    )


class FixedColumn(Source):
    """A field whose samples all have one shape.

    Args:
        entry: What the manifest says of it.
        arrays: Its arrays, by their names there.
        form: How its store is cut into parts. Only stores alike in that are compared.
        pickled: A function that opens it again, and its arguments.
    """

    def __init__(
        self,
        entry: FieldEntry,
        arrays: Mapping[str, StoredArray],
        form: str,
        pickled: tuple[object, ...],
    ) -> None:
        self._pickled = pickled
        self.values = arrays["values"]
        self._arrays = arrays
        self._kind = entry["kind"]
        self._shape = tuple(entry["shape"])
        facts = [self._kind, *(sorted(own.entry.items()) for own in arrays.values())]
        self._info = Info(
            type_of(entry),
            is_plain=True,
            is_remote=self.values.is_remote,
            fingerprint=functools.partial(fingerprint, form, facts),
        )

    def __len__(self) -> int:
        return self.values.shape[0]

    def __deepcopy__(self, memo: dict[int, object]) -> Source:
        return self  # it never changes

    def __reduce__(self) -> tuple[object, ...]:
        return *self._pickled, {"_info": self._info}

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        return self._read(request, pool)

    def _read(self, request: Request, pool: Pool) -> np.ndarray | Ragged:
        if request.cuts is None:
            return self.values.rows(request.indices, pool, request.run)
        starts, _ = self.values.spans_of(request.indices)
        shapes = np.tile(self.values.shape[1:], (len(starts), 1))
        return read_spans(self.values.located, starts, shapes, request.cuts, pool)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        values = super()._samples(request, pool)
        palette = self._info.meanings.get("", NOTHING).palette
        if palette is None or request.reader == "batch":
            return values
        return [with_palette(indices, palette) for indices in values]

    def _fetch(self, request: Request, pool: Pool) -> float:
        starts, stops = self.values.spans_of(request.indices, request.run)
        if request.cuts is not None:
            starts, stops = request.cuts.spans(starts, math.prod(self.values.shape[2:]))
        return self.values.fetch(starts, stops, pool)


class VaryingColumn(FixedColumn):
    """A field of ragged arrays, bytes, strings or JSON values."""

    def __len__(self) -> int:
        return self._arrays["offsets"].size - 1

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if request.run is None:
            return self._read(request, pool)
        return Source._columns(self, request, pool)

    def _read(self, request: Request, pool: Pool) -> np.ndarray | Ragged:
        starts, stops, shapes = self._places(request.indices, pool)
        if shapes is not None:
            return read_spans(self.values.located, starts, shapes, request.cuts, pool)
        values, at = self.values.located(starts, stops, pool)
        ends = at + (stops - starts)
        read_spans_ahead(values, at, ends)
        kind = cast(Any, self._kind)
        column = Ragged(kind, values, at, ends, damaged=self.values.damaged)
        if request.reader == "batch" and self._info.types != UNKNOWN_TYPE:
            return codes_of(column.objects(), self._code_of, describe(request.field))
        return column

    @cached_property
    def _code_of(self) -> dict[str, int]:
        categories = self._info.meanings[""].categories or ()
        return {text: code for code, text in enumerate(categories)}

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        """The size of each sample's axis, or its number of bytes."""
        if name or axis >= max(len(self._shape), 1):
            return None
        lengths = np.empty(len(self), np.int64)
        for first in range(0, len(self), _CHECKED_AT_ONCE):
            indices = np.arange(first, min(first + _CHECKED_AT_ONCE, len(self)))
            starts, stops, shapes = self._places(indices, SERIAL)
            lengths[indices] = stops - starts if shapes is None else shapes[:, axis]
        return lengths

    def _fetch(self, request: Request, pool: Pool) -> float:
        indices = request.whole().indices.astype(np.int64)
        wanted = [(self._arrays["offsets"], indices, indices + 2)]
        if shapes := self._arrays.get("shapes"):
            wanted.append((shapes, *shapes.spans_of(indices)))
        shares = pool.map(lambda own: own[0].fetch(own[1], own[2], pool), wanted)
        starts, stops, shapes = self._places(indices, pool)
        if request.cuts is not None and shapes is not None:
            starts, stops = request.cuts.spans(starts, shapes[:, 1:].prod(axis=1))
        return sum(shares) + self.values.fetch(starts, stops, pool)

    def _places(
        self, indices: Indices, pool: Pool
    ) -> tuple[Indices, Indices, np.ndarray | None]:
        """Where some samples start and stop in the values, and any shapes."""
        indices = indices.astype(np.int64)
        offsets, at = self._arrays["offsets"].located(indices, indices + 2, pool)
        read_spans_ahead(offsets, at, at + 2)
        starts, stops = offsets[at], offsets[at + 1]
        is_possible = (starts >= 0) & (starts <= stops) & (stops <= self.values.size)
        shapes = None
        if "shapes" in self._arrays:
            shapes = self._arrays["shapes"].rows(indices, pool)
            sizes = np.ones(len(indices))  # in floats, so that no product wraps
            for sides, fixed in zip(shapes.T, self._shape, strict=True):
                is_possible &= sides >= 0 if fixed is None else sides == fixed
                sizes *= sides
            is_possible &= sizes == stops - starts
        if not is_possible.all():
            index = indices[is_possible.argmin()]
            raise self.values.damaged(
                f"has an impossible place or shape for sample {index}"
            )
        return starts, stops, shapes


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
        named = Fields.of(numbers)
        sources = []
        for entry, columns, _ in self.opened:
            tree = jax.tree.map(columns.__getitem__, numbers)
            for name, number in named.items():
                if own := meanings.get(name):
                    kind = type_of(entry["fields"][number], own)
                    info = columns[number]._info
                    columns[number]._info = info.but(types=kind, meanings={"": own})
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
