"""A table in which each row names an image, and the fields that it gives them."""

import dataclasses
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..._core.messages import option, some_of
from ..._sources.file_kinds import composed, is_sample
from .._containers.file import File
from .._download import Download
from .._names import endings
from .._options import Options
from .._splits import matching_splits, split_word
from . import json_text
from .base import Choice, Decisions, Rows, choose, columns_named, find_column
from .delimited import DelimitedFile, Row
from .fields import TableFields
from .header import HEAD_ROWS
from .json_table import Objects
from .text import Position
from .text_table import Cells

KAGGLE_BOXES = "PredictionString"  # "synset x0 y0 x1 y1 ...", in LOC_val_solution.csv

PLAIN_FIELDS = frozenset({"image", "audio", "video", "label"})

_CAPTION_NAME = re.compile(
    r"(.*[-_ ])?(caption|text|description|prompt|sentence|comment)s?", re.IGNORECASE
)
_CAPTION_WORDS = 6


def split_of_table(table: File, download: Download) -> str | None:
    """The split of the images that a table's path speaks of, as `train.csv` does."""
    word = split_word(table.name)
    if word is None:
        return None
    matches = matching_splits(download.arranged, word[0])
    if len(matches) > 1:  # such as val2014 and val2017
        matches = [split for split in matches if split in table.name]
    return matches[0] if len(matches) == 1 else None


class ImageFinder:
    """Matches paths in any letter case, with other leading folders, or with no suffix.

    Args:
        download: It holds the images.
        table: The file that names them. If it is of one split, a bare name is too.
    """

    def __init__(self, download: Download, table: File) -> None:
        self._download = download
        self._index = index = download.image_index
        self._starts = [index.shared_folder]
        if download.holds(table):
            self._starts.insert(0, posixpath.dirname(composed(table.name)))
        split = split_of_table(table, download)
        self._own = download.arranged[split] if split else download.images
        self._unfiled = index.sole_folders.get(split or "", index.shared_folder)

    def find(self, cell: str, place: Position) -> File | None:
        paths = endings(composed(cell).replace("\\", "/"))
        # Leading folders may name the root itself, or be from another machine.
        for path in paths:
            for start in self._starts:
                if found := self._index.exact.get(posixpath.join(start, path)):
                    return found
            matches = self._index.loose.get(path.casefold(), [])
            own = [file for file in matches if file.name in self._own]
            if "/" in path:
                matches = own or matches
            elif len(paths) > 1:  # its folder is none of ours
                matches = [file for file in own if self._is_unfiled(file)]
            else:
                matches = own
            if len(matches) > 1:
                raise place.error(
                    f"{cell!r} could be any of {some_of([x.name for x in matches])}. "
                    "Give the folder that holds the right ones as the source"
                )
            if matches:
                return matches[0]
        return None

    def require(self, cell: str, place: Position) -> File:
        found = self.find(cell, place)
        if found is None:
            raise place.error(
                f"there is no image {cell!r} in {self._download.where}. Add the image, "
                "or remove the entry"
            )
        return found

    def _is_unfiled(self, file: File) -> bool:
        return posixpath.dirname(composed(file.name)) == self._unfiled


USUAL_LABELS = ("label", "class", "category", "target", KAGGLE_BOXES)

_NAMES_A_FILE = re.compile(r"file|image|img|photo|path|name|id$", re.IGNORECASE)
_USUAL_FILES = ("file_name", "filename", "file", "path", "image", "image_id", "id")


class Entry(NamedTuple):
    """A row: its image, and its other values by column."""

    place: Position
    image: File
    values: dict[str, Any]


@dataclasses.dataclass
class Listing:
    """The rows of a table, or of some that are alike.

    Attributes:
        columns: The names of all but the images' own. Without a header, their numbers.
        positions: The name of each column by its number from 0, where they are ordered.
        entries: The rows.
        delimiter: That of its text. For JSON, it is `None`.
    """

    columns: list[str]
    positions: list[str]
    entries: list[Entry]
    delimiter: str | None


def read_listing(file: File, download: Download, head_only: bool = False) -> Listing:
    """It has no entries if the table names none of the images."""
    limit = HEAD_ROWS if head_only else None
    finder = ImageFinder(download, file)
    if file.suffix in json_text.SUFFIXES:
        records = json_text.records(file, download.given.encoding)
        return _from_json(list(itertools.islice(records, limit)), finder)
    table = DelimitedFile(file, download.given)
    return _from_text(table, itertools.islice(table, limit), finder, download)


def _from_json(
    records: Sequence[tuple[Position, json_text.JsonObject]], finder: ImageFinder
) -> Listing:
    if not records:
        return Listing([], [], [], None)
    place, first = records[0]
    cells = {key: str(x) for key, x in first.items() if isinstance(x, str | int)}
    keys = [key for key, cell in cells.items() if is_sample(cell)]
    keys = keys or [x for x in cells if x != "label" and finder.find(cells[x], place)]
    if not keys:
        return Listing([], [], [], None)
    key = keys[_usual_file(keys, place)]

    entries = []
    for place, record in records:
        if not isinstance(record.get(key), str | int):
            raise place.error(f"it has no {key!r} to name its image. Add one")
        entries.append(
            Entry(place, finder.require(str(record.pop(key)), place), record)
        )
    columns = dict.fromkeys(name for entry in entries for name in entry.values)
    return Listing(list(columns), [], entries, None)


def _from_text(
    table: DelimitedFile, rows: Iterator[Row], finder: ImageFinder, download: Download
) -> Listing:
    wanted = download.given.label_column
    header: list[str] = []
    comments = 0
    head = list(itertools.islice(rows, HEAD_ROWS))
    rows = itertools.chain(head, rows)
    if any(len(row.cells) > 1 for row in head):
        rows = itertools.dropwhile(_is_title, rows)
    for first in rows:
        if places := _file_places(first, header, finder, wanted):
            break
        if _names_label(header, wanted) and len(first.cells) >= len(header):
            raise first.place.error(
                f"{first.cells} names no image in {download.where}. Add the image, or "
                "remove the row"
            )
        # Of several comments, none is sure to be the header.
        comments += first.cells[0].startswith("#")
        is_comment = comments > 1 and first.cells[0].startswith("#")
        header = [] if is_comment else first.cells
    else:
        return Listing([], [], [], None)

    header = _aligned(header, first, places[0])
    width = max(len(first.cells), len(header))
    names = _distinct_names(header, width)
    file_at = places[_usual_file([names[at] for at in places], first.place)]
    others = [at for at in range(width) if at != file_at]
    if header and not header[0] and len(others) > 1 and first.cells[0].isdigit():
        others = [at for at in others if at != 0]  # the row numbers that pandas saves

    entries = []
    for row in itertools.chain([first], rows):
        # Empty cells at a row's end may have been left off.
        cells = row._replace(width=max(row.width, width)).filled(width)
        image = finder.require(cells[file_at], row.place)
        entries.append(Entry(row.place, image, {names[at]: cells[at] for at in others}))
    return Listing([names[at] for at in others], names, entries, table.delimiter)


def _is_title(row: Row) -> bool:
    """CelebA's tables start with a count, which is also the stem of an image."""
    return len(row.cells) == 1 and not is_sample(row.cells[0])


def _aligned(header: list[str], first: Row, file_at: int) -> list[str]:
    """R and CelebA give the first column no name, and not even an empty one."""
    lacking = len(first.cells) - len(header)
    if not header or lacking <= 0:
        return header
    if file_at < len(header) and _NAMES_A_FILE.search(header[file_at]):
        return header
    if lacking == 1 and (file_at == 0 or _NAMES_A_FILE.search(header[file_at - 1])):
        return ["", *header]
    raise first.place.error(
        f"the row has {len(first.cells)} values, and the header {len(header)} names. "
        "Give each column a name"
    )


def _distinct_names(header: list[str], width: int) -> list[str]:
    """A column with no name, or one that is taken, goes by its number."""
    names: dict[str, None] = {}
    for at, name in itertools.zip_longest(range(width), header):
        name = name if name and name not in names else str(at)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _file_places(
    row: Row, header: list[str], finder: ImageFinder, wanted: str | None
) -> list[int]:
    """The cells that could be the file's name. A bare number may be anything."""
    if with_suffix := [at for at, x in enumerate(row.cells) if is_sample(x)]:
        return with_suffix
    others: set[int | None] = {at for at, name in enumerate(header) if not name}
    others |= {find_column(name, header) for name in _label_names(wanted)}
    if wanted is not None and wanted.isdigit():
        others.add(int(wanted))
    return [
        at
        for at, cell in enumerate(row.cells)
        if at not in others and finder.find(cell, row.place)
    ]


def _usual_file(names: list[str], place: Position) -> int:
    """Which of the columns that each name an image is meant."""
    if len(names) == 1:
        return 0
    for usual in _USUAL_FILES:
        if (at := find_column(usual, names)) is not None:
            return at
    raise place.error(
        f"the columns {names} each name an image. Say which is the label with "
        f"{option('label_column')}, or call the images' column 'file_name'"
    )


def _label_names(wanted: str | None) -> Sequence[str]:
    return USUAL_LABELS if wanted is None else [wanted]


def _names_label(header: list[str], wanted: str | None) -> bool:
    places = [find_column(name, header) for name in _label_names(wanted)]
    return len(header) > 1 and any(place is not None for place in places)


def listed_fields(listing: Listing, choice: Choice, given: Options) -> TableFields:
    entries = listing.entries
    where = entries[0].place.file
    decisions = Decisions(given, ["image"])
    if listing.delimiter is None:
        objects = Objects(given)
        objects.add((entry.place, entry.values) for entry in entries)
        return TableFields(objects.table(choice, where), given, decisions)
    columns = {name: [own.values[name] for own in entries] for name in choice.wanted}
    if choice.label is not None and choice.label.lower() == KAGGLE_BOXES.lower():
        columns[choice.label] = [
            cell.partition(" ")[0] for cell in columns[choice.label]
        ]
    arrays = {name: pa.array(cells, pa.string()) for name, cells in columns.items()}
    cells = Cells(choice, given, where)
    places = [entry.place for entry in entries].__getitem__
    cells.add([Rows(arrays or {"": pa.nulls(len(entries))}, places)])
    return TableFields(cells.table(listing.delimiter, decisions), given, decisions)


def is_caption_name(name: str) -> bool:
    return _CAPTION_NAME.fullmatch(name) is not None


def usual_labels(listing: Listing) -> list[str]:
    places = [find_column(name, listing.columns) for name in USUAL_LABELS]
    return [listing.columns[at] for at in places if at is not None]


def listed_columns(download: Download, listing: Listing) -> Choice:
    given = download.given
    where = listing.entries[0].place.file
    label = _label_column(download, listing)
    if given.fields is not None and PLAIN_FIELDS.issuperset(given.fields):
        return _only(label, listing, given)
    fields = given.fields and [name for name in given.fields if name != download.field]
    own = dataclasses.replace(given, fields=fields, label_column=label or "none")
    choice = choose(listing.columns, label, own, where)
    if download.field in choice.wanted and label != download.field:
        raise ValueError(
            f"In {where}, the column 'image' would replace the images. Rename it."
        )
    return choice


def _only(label: str | None, listing: Listing, given: Options) -> Choice:
    named = columns_named(given.categorical or (), listing.columns)
    return Choice([] if label is None else [label], label, set(named), [], False)


def _label_column(download: Download, listing: Listing) -> str | None:
    wanted = download.given.label_column
    first = listing.entries[0]
    if wanted is not None:
        if wanted.lower() == "none":
            return None
        if wanted.isdigit() and int(wanted) < len(listing.positions):
            wanted = listing.positions[int(wanted)]
        return columns_named([wanted], listing.columns, first.place.file)[0]
    at = find_column("label", listing.columns)
    if not download.label_files or listing.delimiter is None:
        return None if at is None else listing.columns[at]

    usual = usual_labels(listing)
    if len(usual) == 1:
        return usual[0]
    if at is not None:
        return listing.columns[at]
    if len(listing.columns) == 1:
        (name,) = listing.columns
        return None if _holds_captions(name, listing.entries) else name
    if listing.columns and all(map(str.isdigit, listing.columns)):
        raise first.place.error(
            "there is no header to say which column is the label. Pass "
            f"{option('label_column')} with its number from 0, or add a header"
        )
    return None


def _holds_captions(name: str, entries: Sequence[Entry]) -> bool:
    if is_caption_name(name):
        return True
    texts = {entry.values[name] for entry in entries}
    words = sum(len(text.split()) for text in texts)
    return 2 * len(texts) > len(entries) and words >= _CAPTION_WORDS * len(texts)
