"""Turning the columns of a table of images into fields, a value for each row."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import INT32_MAX
from .._options import Options
from .categories import categorical_columns
from .cells import MISSING, ColumnReader, column_metadata, is_value
from .decisions import Decisions
from .json_fields import JsonFields
from .labels import LabelReader
from .listing import KAGGLE_BOXES, Listing
from .numbers import EXACT_LIMIT

_IDENTIFIER = re.compile(r"0[0-9]+|[0-9]{16,}")  # as a number, it would lose digits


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
