"""JSON Lines: a field for each key."""

from collections.abc import Iterator, Sequence

from ..._core.messages import option
from .._containers.file import File
from .._download import Download
from .._stream import Record, Stream
from .._tables import json_text
from .._tables.header import wanted_columns
from .._tables.json_fields import JsonFields
from .._tables.text import Position
from .base import Fit, Layout, chosen_shards, fit_of_tables, nothing_to_read

MAX_KEYS = 1000

_OTHER_DATA = (".csv", ".tsv", ".parquet", ".npy", ".npz", ".tar", ".zip")


def _files(download: Download) -> list[File]:
    """Beside other data, a plain `.json` file is more likely about it."""
    return download.with_suffix(".jsonl", ".ndjson") or download.with_suffix(".json")


def _fit(download: Download) -> Fit:
    files = _files(download)
    fit = fit_of_tables(download, files)
    others = download.with_suffix(*_OTHER_DATA)
    if others and all(file.suffix == ".json" for file in files):
        return min(fit, Fit.POSSIBLE)
    return fit


def _read(download: Download) -> Stream:
    files = _files(download)
    if not files:
        raise nothing_to_read(download, "JSON Lines")
    files = chosen_shards(download, files)
    given = download.given

    def objects() -> Iterator[tuple[Position, json_text.JsonObject]]:
        for file in files:
            yield from json_text.records(file, given.encoding)

    keys, length = _keys(objects(), given.fields)
    if not keys:
        raise ValueError(
            f"{download.where} has no values. Check that it is the right file."
        )
    wanted, label = wanted_columns(keys, given, download.where)
    fields = JsonFields(wanted, label, given, download.where)
    for place, record in objects():
        fields.see(record, place)
    fields.settle()

    def records() -> Iterator[Record]:
        for place, record in objects():
            yield None, fields.convert(record, place)

    return Stream(records, length, fields.classes, fields.metadata)


def _keys(
    objects: Iterator[tuple[Position, json_text.JsonObject]],
    asked: Sequence[str] | None,
) -> tuple[list[str], int]:
    """The keys of any object, and the number of objects."""
    keys: dict[str, None] = {}
    length = 0
    for place, record in objects:
        length += 1
        if len(keys) > MAX_KEYS:
            record = record.keys() & (asked or ())
        keys.update(dict.fromkeys(record))
        if len(keys) > MAX_KEYS and asked is None:
            raise place.error(
                f"the objects so far have more than {MAX_KEYS:,} different keys. Name "
                f"those to keep with {option('fields')}"
            )
    return list(keys), length


LAYOUT = Layout("jsonl", _fit, _read, ["label_column", "missing", "categorical"])
