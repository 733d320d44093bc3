"""The fields that a listing gives its images, from columns or from JSON."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import INT32_MAX
from ..._core.messages import option, some_of, warn
from .._download import Download
from .._options import Options
from .categories import Decisions, categorical_columns
from .cells import MISSING, ColumnReader, column_metadata, is_value
from .delimited import column_named, find_column
from .header import wanted_columns
from .json_fields import JsonFields
from .labels import LabelReader
from .listing import KAGGLE_BOXES, USUAL_LABELS, Entry, Listing
from .numbers import EXACT_LIMIT

_IDENTIFIER = re.compile(r"0[0-9]+|[0-9]{16,}")  # as a number, it would lose digits
PLAIN_FIELDS = frozenset({"image", "label"})

_CAPTION_NAME = re.compile(
    r"(.*[-_ ])?(caption|text|description|prompt|sentence|comment)s?", re.IGNORECASE
)
_CAPTION_WORDS = 6


class ListedFields(NamedTuple):
    columns: dict[str, Sequence[Any] | np.ndarray]
    classes: list[str] | None
    metadata: dict[str, object]


def listed_fields(
    listing: Listing, wanted: Sequence[str], label: str | None, given: Options
) -> ListedFields:
    """The columns `wanted`, of which `label` becomes the field `label`."""
    entries = listing.entries
    where = entries[0].place.file
    if listing.numbers is None:
        fields = JsonFields(wanted, label, given, where)
        for entry in entries:
            fields.see(entry.values, entry.place)
        fields.settle()
        samples = [fields.convert(entry.values, entry.place) for entry in entries]
        by_field = {name: [sample[name] for sample in samples] for name in samples[0]}
        return ListedFields({**by_field}, fields.classes, fields.metadata)

    places = [entry.place for entry in entries]
    categorical = categorical_columns(given, listing.columns, where)
    decisions = Decisions(given)
    columns: dict[str, Sequence[Any] | np.ndarray] = {}
    readers = []
    classes = given.classes
    for name in wanted:
        cells = [entry.values[name] for entry in entries]
        if name == label:
            if name.casefold() == KAGGLE_BOXES.casefold():
                cells = [cell.partition(" ")[0] for cell in cells]
            labels = LabelReader(given)
            read = labels.read(cells, places, listing.numbers)
            labels.settle()
            columns["label"] = labels.finish(read)
            classes = labels.classes
        elif name not in categorical and _is_text(cells):
            columns[name] = cells
        else:
            reader = ColumnReader(name, name in categorical, given)
            read = reader.read(cells, places, listing.numbers)
            if reader.is_text:
                columns[name] = cells
                continue
            reader.review(decisions)
            readers.append(reader)
            columns[name] = _narrowed(reader.finish(*read), reader)
    decisions.raise_if_any(["image", *wanted])
    return ListedFields(columns, classes, column_metadata(readers))


def _is_text(cells: list[str]) -> bool:
    present = set(cells) - MISSING
    if not present or not all(map(is_value, present)):
        return True
    return any(map(_IDENTIFIER.fullmatch, present))


def _narrowed(values: np.ndarray, reader: ColumnReader) -> np.ndarray:
    """Bool, int32 or int64 where that holds every value, and otherwise float64."""
    if reader.is_time:
        return values
    if reader.first.keys() == {"truth"}:
        return values.astype(np.bool_)
    farthest = np.abs(values).max()
    if not (values == np.rint(values)).all() or farthest >= EXACT_LIMIT:
        return values
    return values.astype(np.int32 if farthest <= INT32_MAX else np.int64)


def is_caption_name(name: str) -> bool:
    return _CAPTION_NAME.fullmatch(name) is not None


def usual_labels(listing: Listing) -> list[str]:
    places = [find_column(name, listing.columns) for name in USUAL_LABELS]
    return [listing.columns[at] for at in places if at is not None]


def listed_columns(
    download: Download, listing: Listing
) -> tuple[list[str], str | None]:
    """The columns to keep, and the label among them."""
    given = download.given
    where = listing.entries[0].place.file
    label = _label_column(download, listing)
    if given.fields is not None and PLAIN_FIELDS.issuperset(given.fields):
        wanted = [] if label is None else [label]
        return wanted, label
    fields = given.fields and [name for name in given.fields if name != "image"]
    if _keeps_label_alone(download, listing, label):
        assert label is not None
        if others := [name for name in listing.columns if name != label]:
            warn(
                f"Of {where}, only the label is kept, and not {some_of(others)}. To "
                f"keep every column, pass {option('layout', 'image-table')}."
            )
        return [label], label
    own = dataclasses.replace(given, fields=fields, label_column=label or "none")
    wanted, label = wanted_columns(listing.columns, own, where)
    if "image" in wanted and label != "image":
        raise ValueError(
            f"In {where}, the column 'image' would replace the images. Rename it."
        )
    return wanted, label


def _label_column(download: Download, listing: Listing) -> str | None:
    wanted = download.given.label_column
    first = listing.entries[0]
    if wanted is not None:
        if wanted.lower() == "none":
            return None
        if wanted.isdigit() and int(wanted) < len(listing.positions):
            wanted = listing.positions[int(wanted)]
        at = column_named(wanted, listing.columns, first.place.file)
        return listing.columns[at]
    at = find_column("label", listing.columns)
    if not download.label_files or listing.numbers is None:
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


def _keeps_label_alone(download: Download, listing: Listing, label: str | None) -> bool:
    """Whether this is a plain file of labels, whose store has just two fields."""
    given = download.given
    asks_for_more = (given.layout, given.fields, given.categorical, given.missing)
    if label is None or listing.numbers is None or any(asks_for_more):
        return False
    if len({entry.image for entry in listing.entries}) < len(listing.entries):
        return False
    return bool(download.label_files)
