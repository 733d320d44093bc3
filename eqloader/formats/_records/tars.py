"""Plain WebDataset shards, as a source."""

import copy
import io
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.messages import printable
from ..._core.pool import Pool
from ..._sources import columns
from ..._sources.base import Indices, Info, Request, Source, pick
from ..._sources.views.numbering import IndexMap, LazyList, Numbering
from .._arrangement import is_bare_split
from .._containers.file import File
from .index import Index
from .shards import Shards, Spans, fetch_spans, read_spans
from .tar_members import Member, ReadMember, members_of, read_parts, value_of

# For each field, its place among a sample's files, and its extension.
Slots = Mapping[str, tuple[int, str]]

_EXAMPLES = 20  # of folders, and of files that belong to no sample


def index_of(shard: File) -> Index:
    """Samples with the same extensions and split are of one *kind*."""
    passed_over: list[str] = []
    kinds: dict[tuple[str, ...], tuple[int, str]] = {}
    folders: dict[str, str] = {}
    rows = []
    members = members_of(shard, passed_over.append, seeks=True)
    for key, group in itertools.groupby(members, lambda member: member.key):
        own = list(group)
        folder = key.rpartition("/")[0]
        if len(folders) < _EXAMPLES:
            folders.setdefault(folder, key)
        split = next(filter(is_bare_split, folder.split("/")), "")
        kind = (split, *(member.extension for member in own))
        number, _ = kinds.setdefault(kind, (len(kinds), key))
        places = [(x.start, x.size) for x in own]
        rows.append((os.fsencode(key), number, places))
    width = max((len(kind) - 1 for kind in kinds), default=1)
    longest = max((len(key) for key, *_ in rows), default=1)
    dtype = [("key", f"S{longest}"), ("kind", "<u4"), ("files", "<i8", (width, 2))]
    filled = [(k, n, own + [(0, 0)] * (width - len(own))) for k, n, own in rows]
    facts = {
        "kinds": [[key, kind[1:]] for kind, (_, key) in kinds.items()],
        "keys": list(folders.values()),
        "passed_over": passed_over,
    }
    return Index(np.array(filled, dtype), facts)


def slots_of(extensions: Sequence[str], where: str) -> Slots:
    members = [Member("", extension, 0, io.BytesIO) for extension in extensions]
    parts = read_parts(members, (), where).items()
    return {x: (extensions.index(own.extension), own.extension) for x, own in parts}


class Tars(Source):
    """Each sample takes one read, which covers the files that are wanted.

    Args:
        files: The shards.
        tables: The table of each one's index.
        slots: Those of each kind of sample, in each shard.
        fields: Those that are read.
    """

    def __init__(
        self,
        files: Sequence[File],
        tables: Sequence[np.ndarray],
        slots: Sequence[Sequence[Slots]],
        fields: Sequence[str],
    ) -> None:
        self._shards = shards = Shards(files, list(map(len, tables)))
        self._tables = tables
        self._slots = slots
        kinds = [own for kinds in slots for own in kinds]
        self._info = Info(
            {name: _type_of(name, kinds) for name in fields},
            names=LazyList(Numbering(len(self), IndexMap.of([self])), _names),
            is_remote=shards.is_remote,
            fingerprint=shards.fingerprint,
        )

    def __len__(self) -> int:
        return len(self._shards)

    def select(self, *fields: str | int) -> Source:
        view = copy.copy(self)
        view._info = self._info.but(types=pick(self._info.types, fields))
        return view

    def _spans(self, number: int, entries: np.ndarray) -> Spans:
        kinds = self._slots[number]
        names = self._info.types
        slots = [[own.get(name, (0,))[0] for name in names] for own in kinds]
        wanted = np.array(slots)[entries["kind"]]
        files = entries["files"][np.arange(len(entries))[:, None], wanted]
        starts, sizes = files[..., 0], files[..., 1]
        return starts.min(axis=1), (starts + sizes).max(axis=1)

    def _fetch(self, request: Request, pool: Pool) -> float:
        wanted = [
            (self._shards.files[n], self._spans(n, self._tables[n][places]))
            for n, _, places in self._shards.by_file(request.whole().indices)
        ]
        return fetch_spans(wanted, pool)

    def _read(self, request: Request, pool: Pool) -> PyTree:
        found = {name: [None] * len(request.indices) for name in self._info.types}

        def read(group: tuple[int, Indices, Indices]) -> None:
            number, rows, places = group
            entries = self._tables[number][places]
            spans = self._spans(number, entries)
            stretches = read_spans(self._shards.unchanged(number), spans)
            each = zip(entries.tolist(), spans[0].tolist(), stretches, strict=True)
            for row, own in zip(rows.tolist(), each, strict=True):
                for name, column in found.items():
                    column[row] = self._value(number, name, *own)

        pool.map(read, list(self._shards.by_file(request.indices)))
        return {name: columns.stack(values) for name, values in found.items()}

    def _value(
        self, number: int, name: str, entry: tuple, first: int, stretch: bytes
    ) -> Any:
        key, kind, files = entry
        slot, extension = self._slots[number][kind][name]
        start, size = files[slot].tolist()
        at = start - first
        shard = self._shards.files[number]
        where = printable(f"{os.fsdecode(key)} in {shard.origin or shard.name}")
        return value_of(ReadMember(extension, stretch[at : at + size]), where)


def _type_of(name: str, kinds: Sequence[Slots]) -> FieldType:
    suffixes = {own[name][1].rpartition(".")[2].lower() for own in kinds if name in own}
    return FieldType(np.dtype(np.int32), ()) if suffixes == {"cls"} else UNKNOWN_TYPE


def _names(source: Any, indices: Indices) -> list[str]:
    names = [""] * len(indices)
    for number, rows, places in source._shards.by_file(indices):
        for row, entry in zip(rows, source._tables[number][places], strict=True):
            image = source._slots[number][entry["kind"]].get("image")
            names[row] = os.fsdecode(entry["key"]) + (f".{image[1]}" if image else "")
    return names
