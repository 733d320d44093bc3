"""What `eqloader info` says of a store."""

import collections
import contextlib
import datetime
from typing import Any, NotRequired, TypedDict

import numpy as np

from .._core.fields import Fields
from .._core.messages import printable, some_of
from .._core.urls import as_shown
from .._media.durations import durations
from .._store.arrays import size_in_bytes
from .._store.manifest import NUMERIC_KINDS, FieldEntry, describe_type
from .._store.reader import Store, field_entries
from ..formats._read import Reading

_MAX_CLASSES_IN_FULL = 20
_CLASSES_IN_EXCERPT = 5
_LABELS_AT_ONCE = 1 << 20
_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}


class FieldSummary(TypedDict):
    type: str
    dtype: str
    shape: list[int | None]
    bytes: int
    seconds: NotRequired["Durations"]


class Durations(TypedDict):
    shortest: float
    longest: float
    total: float
    broken: int  # files


class ClassCount(TypedDict):
    label: int
    name: str | None
    count: int


class Summary(TypedDict):
    """The output of `eqloader info --json`."""

    length: int
    bytes: int
    fields: dict[str, FieldSummary]
    classes: list[ClassCount] | None
    metadata: dict[str, Any]


def summarise(store: Store) -> Summary:
    entries = field_entries(store)
    fields = {name: _summarise_field(own) for name, own in entries.items()}
    for name in ("audio", "video") if not store._info.is_remote else ():
        if name in fields and fields[name]["dtype"] == "bytes":
            with contextlib.suppress(ModuleNotFoundError):  # its extra is not installed
                fields[name]["seconds"] = _durations(durations(store, name, name))
    return Summary(
        length=len(store),
        bytes=sum(field["bytes"] for field in fields.values()),
        fields=fields,
        classes=_count_classes(store),
        metadata=store.metadata,
    )


def _durations(seconds: np.ndarray) -> Durations:
    known = seconds[~np.isnan(seconds)].tolist()
    return Durations(
        shortest=min(known, default=0.0),
        longest=max(known, default=0.0),
        total=sum(known),
        broken=len(seconds) - len(known),
    )


def _summarise_field(entries: list[FieldEntry]) -> FieldSummary:
    """From the field's entry in each part of the store."""
    entry = entries[0]
    arrays = [array for own in entries for array in own["arrays"].values()]
    dtype: str = entry["kind"]
    if entry["kind"] in NUMERIC_KINDS:
        dtype = entry["arrays"]["values"]["dtype"]
    return FieldSummary(
        type=describe_type(entry),
        dtype=dtype,
        shape=entry["shape"],
        bytes=sum(map(size_in_bytes, arrays)),
    )


def _count_classes(store: Store) -> list[ClassCount] | None:
    """Each class's count, if the field `label` holds one whole number a sample."""
    fields = Fields.of(store._info.types)
    if "label" not in fields:
        return None
    kind = fields["label"]
    if kind.shape != () or kind.dtype.kind not in "biu":
        return None

    labels = store.select("label")
    names = dict(enumerate(store.classes or ()))
    counts = collections.Counter(dict.fromkeys(names, 0))  # list empty classes too
    for first in range(0, len(labels), _LABELS_AT_ONCE):
        piece = labels[first : first + _LABELS_AT_ONCE]["label"]
        values, found = np.unique(piece, return_counts=True)
        counts.update(dict(zip(values.tolist(), found.tolist(), strict=True)))
    return [
        ClassCount(label=int(label), name=names.get(label), count=counts[label])
        for label in sorted(counts)
    ]


def as_text(summary: Summary, path: str, history: list[str] | None = None) -> str:
    """The summary for people to read. `history` is from `how_it_was_read`."""
    size = _size(summary["bytes"])
    lines = [f"{as_shown(path)}: {summary['length']:,} samples, {size}"]
    lines += _field_lines(summary["fields"])
    for name, field in summary["fields"].items():
        if own := field.get("seconds"):
            total = datetime.timedelta(seconds=round(own["total"]))
            broken = f"; {own['broken']:,} cannot be read" * (own["broken"] > 0)
            span = f"{own['shortest']:,.2f} to {own['longest']:,.2f} s each"
            lines.append(f"{name}: {span}, {total} in all{broken}")
    if classes := summary["classes"]:
        lines += _class_lines(classes)
    if history is not None:
        lines += history
    elif count := summary["metadata"].get("passed_over"):
        lines.append(f"files passed over: {count}")
    return "\n".join(map(printable, lines))


def how_it_was_read(reading: Reading) -> list[str]:
    """The layout, the split, and what is not in the store."""
    lines = [f"layout: {reading.layout}"]
    download = reading.download
    if download is None:
        return lines
    if download.account.splits:
        lines.append(f"split: {', '.join(download.account.splits)}")
    if others := list(dict.fromkeys(download.account.other_splits)):
        lines.append(f"other splits, not read: {some_of(others)}")
    names = [file.name for file in download.passed_over()]
    if names := names + download.account.members_passed_over:
        lines.append(f"files passed over: {len(names):,} ({some_of(names)})")
    return lines + download.account.notes


def _field_lines(fields: dict[str, FieldSummary]) -> list[str]:
    table = [
        [name or "(sample)", field["type"], _size(field["bytes"])]
        for name, field in fields.items()
    ]
    return ["fields", *_aligned(table)]


def _class_lines(classes: list[ClassCount]) -> list[str]:
    counts = [entry["count"] for entry in classes]
    heading = f"classes: {len(classes):,}, of {_span(min(counts), max(counts))} each"
    labels = [entry["label"] for entry in classes]
    if labels != list(range(len(labels))):
        heading += f"; the labels run from {labels[0]} to {labels[-1]}"
    table = [
        [entry["name"] or str(entry["label"]), f"{entry['count']:,}"]
        for entry in classes
    ]
    if len(table) <= _MAX_CLASSES_IN_FULL:
        return [heading, *_aligned(table)]
    excerpt = _aligned(table[:_CLASSES_IN_EXCERPT])
    return [heading, *excerpt, "  ... (`eqloader info --json` lists them all)"]


def _span(fewest: int, most: int) -> str:
    """Such as `1 sample`, or `5 to 8 samples`."""
    text = f"{most:,} sample"
    if most != 1:
        text += "s"
    if fewest == most:
        return text
    return f"{fewest:,} to {text}"


def _aligned(table: list[list[str]]) -> list[str]:
    """Indented lines, with the last column set to the right and the others left."""
    table = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for *texts, number in table:
        cells = list(map(str.ljust, texts, widths))
        cells.append(number.rjust(widths[-1]))
        lines.append("  " + "  ".join(cells))
    return lines


def _size(count: int) -> str:
    """A number of bytes, in the largest unit that it reaches."""
    for unit, unit_bytes in _UNITS.items():
        if count >= unit_bytes:
            return f"{count / unit_bytes:.1f} {unit}"
    return f"{count} B"
