"""WebDataset's tars: their files' keys, fields and values, and a source of them."""

import collections
import copy
import io
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.messages import option, printable
from ..._core.pool import Pool
from ..._sources import columns
from ..._sources.adapters.numpy_files import load_npy_bytes
from ..._sources.base import Indices, Info, Request, Source, pick
from ..._sources.file_kinds import clip_kind, has_image_suffix, is_clutter, is_document
from ..._sources.views.numbering import IndexMap, LazyList, Numbering
from .._containers.file import File, check_size, clean_name, pieces
from .._containers.tar import members
from .._splits import is_bare_split
from .shards import Index, Shards, Spans, fetch_spans, read_spans

_NAMES = {"cls": "label", "txt": "text", "text": "text"}
_TEXT = ("txt", "text", "json")
_ABOUT_THE_SHARD = re.compile(r"__[^/]*__($|/)")

# For each field, its place among a sample's files, and its extension.
Slots = Mapping[str, tuple[int, str]]

_EXAMPLES = 20  # of folders, and of files that belong to no sample


class Member(NamedTuple):
    """A file of a sample. `open` works until the next member is asked for."""

    key: str
    extension: str
    size: int
    open: Callable[[], IO[bytes]]
    start: int = 0  # in the tar


class ReadMember(NamedTuple):
    """A file of a sample, once it has been read."""

    extension: str
    contents: bytes


def members_of(
    shard: File, pass_over: Callable[[str], object], seeks: bool = False
) -> Iterator[Member]:
    """As the `webdataset` library has them, without hidden files and readmes."""
    for member, opener in members(shard, seeks):
        if member.isdir():
            continue
        name = clean_name(member.name)
        folder, slash, base = name.rpartition("/")
        stem, dot, extension = base.partition(".")
        is_ordinary = member.isreg() and not member.issparse()
        if is_no_data(name) or not dot or not is_ordinary:
            pass_over(name)
        else:
            start = member.offset_data
            yield Member(folder + slash + stem, extension, member.size, opener, start)


def is_no_data(name: str) -> bool:
    if _ABOUT_THE_SHARD.match(name):
        return True
    return is_document(name) or is_clutter(name)


def is_image_extension(extension: str) -> bool:
    return has_image_suffix(f"key.{extension}")


def read_parts(
    group: Iterable[Member], asked: Collection[str] | None, where: str
) -> dict[str, ReadMember]:
    """One sample's files by field. Those that are not `asked` for are left empty."""
    parts: dict[str, ReadMember] = {}
    for member in group:
        extension = member.extension
        if extension.lower() in parts:
            raise ValueError(
                f"{where} has two files that end in {extension!r}. Remove one."
            )
        contents = b""
        if (
            asked is None
            or _field_name(extension) in asked
            or extension.lower() in asked
        ):
            check_size(member.size, where)
            with member.open() as stream:  # memory follows the data, not the header
                contents = b"".join(pieces(stream, where))
        parts[extension.lower()] = ReadMember(extension, contents)
    names = _field_names([part.extension for part in parts.values()])
    return {names[part.extension]: part for part in parts.values()}


def _field_name(extension: str) -> str:
    """`jpg` gives `image`, `cls` gives `label`, and `seg.png` gives `seg`."""
    name, dot, _ = extension.rpartition(".")
    if dot:
        return name
    if is_image_extension(extension):
        return "image"
    extension = extension.lower()
    return clip_kind(f"key.{extension}") or _NAMES.get(extension, extension)


def _field_names(extensions: list[str]) -> dict[str, str]:
    """Where two would get one name, they keep their whole extensions."""
    extensions = sorted(extensions, key=str.lower)
    names = {extension: _field_name(extension) for extension in extensions}
    images = [x for x in extensions if "." not in x and names[x] == "image"]
    to_rename = images[1:]
    while True:
        names |= {extension: extension.lower() for extension in to_rename}
        counts = collections.Counter(names.values())
        shared = [extension for extension in names if counts[names[extension]] > 1]
        to_rename = [x for x in shared if names[x] != x.lower()]
        if not to_rename:
            return names


def value_of(part: ReadMember, where: str) -> Any:
    kind = part.extension.rpartition(".")[2].lower()
    where = f"The {printable(part.extension)} file of {where}"
    if kind == "npy":
        return load_npy_bytes(part.contents, where)
    if kind != "cls" and kind not in _TEXT:
        return part.contents
    try:
        text = part.contents.decode("utf-8-sig")
        return np.int32(int(text)) if kind == "cls" else text
    except (ValueError, OverflowError):
        expected = "a class number" if kind == "cls" else "UTF-8 text"
        raise ValueError(
            f"{where} must be {expected}, but starts {part.contents[:20]!r}. Correct "
            f"it, or leave it out with {option('fields')}."
        ) from None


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
