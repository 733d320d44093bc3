"""The fields that a listing gives its images, from columns or from JSON."""

import dataclasses
import re
from collections.abc import Sequence

import pyarrow as pa

from ..._core.messages import option
from .._download import Download
from .._options import Options
from .base import Choice, Decisions, Rows, choose, columns_named, find_column
from .fields import TableFields
from .json_table import Objects
from .listing import KAGGLE_BOXES, USUAL_LABELS, Entry, Listing
from .text_table import Cells

PLAIN_FIELDS = frozenset({"image", "audio", "video", "label"})

_CAPTION_NAME = re.compile(
    r"(.*[-_ ])?(caption|text|description|prompt|sentence|comment)s?", re.IGNORECASE
)
_CAPTION_WORDS = 6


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
