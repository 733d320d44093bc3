"""Tables of samples: delimited text, JSON Lines and Parquet."""

import re
from collections.abc import Sequence
from functools import partial

from ..._sources.file_kinds import DATA_SUFFIXES
from .._containers.file import File
from .._download import Download
from .._options import TABLE_OPTIONS, TEXT_OPTIONS
from .._shards import chosen_shards
from .._stream import Stream
from .._tables.base import Decisions, Table
from .._tables.delimited import SUFFIXES, DelimitedFile
from .._tables.fields import TableFields
from .._tables.json_table import read_json
from .._tables.parquet_table import read_parquet
from .._tables.text import is_text, lines
from .._tables.text_table import read_delimited
from .base import (
    Fit,
    Layout,
    fit_of_tables,
    lies_among_images,
    nothing_to_read,
)

_OTHER_DATA = (".csv", ".tsv", ".parquet", ".npy", ".npz", ".tar", ".zip")
_TABLE_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")


def _stream(
    download: Download,
    table: Table,
    decisions: Decisions | None = None,
    files: Sequence[File] = (),
) -> Stream:
    download.given.take_shape()
    fields = TableFields(table, download.given, decisions or Decisions(download.given))
    download.account.notes += fields.notes
    stream = fields.stream()
    if table.groups:
        stream.in_place = partial(fields.in_place, files)
    return stream


def _csv_files(download: Download) -> list[File]:
    """Text under any other suffix counts only if the user names it, or the layout."""
    files = download.with_suffix(*SUFFIXES)
    if download.tree.is_named and not files:
        others = (file for file in download.files if file.suffix not in DATA_SUFFIXES)
        return [
            x
            for x in others
            if x.suffix == ".txt" or is_text(x, download.given.encoding)
        ]
    if download.tree.is_named or (not files and download.given.layout is not None):
        return download.with_suffix(*SUFFIXES, ".txt", ".data")
    return files


def _fit_csv(download: Download) -> Fit:
    if files := _csv_files(download):
        return fit_of_tables(download, files)
    if download.with_suffix(".txt", ".data") and not download.images:
        return Fit.POSSIBLE
    return Fit.NONE


def _read_csv(download: Download) -> Stream:
    files = _csv_files(download)
    if not files:
        raise nothing_to_read(download, "tables")
    given = download.given
    shards = chosen_shards(download, files)
    # Spark writes a file even for a part with no rows.
    filled = [x for x in shards if any(map(str.strip, lines(x, given.encoding)))]
    decisions = Decisions(given)
    delimited = (DelimitedFile(file, given) for file in filled or shards)
    return _stream(download, read_delimited(delimited, given, decisions), decisions)


def _json_files(download: Download) -> list[File]:
    """Beside other data, a plain `.json` file is more likely about it."""
    return download.with_suffix(".jsonl", ".ndjson") or download.with_suffix(".json")


def _fit_json(download: Download) -> Fit:
    files = _json_files(download)
    fit = fit_of_tables(download, files)
    others = download.with_suffix(*_OTHER_DATA)
    if others and all(file.suffix == ".json" for file in files):
        return min(fit, Fit.POSSIBLE)
    return fit


def _read_json(download: Download) -> Stream:
    files = _json_files(download)
    if not files:
        raise nothing_to_read(download, "JSON Lines")
    shards = chosen_shards(download, files)
    return _stream(download, read_json(shards, download.given, download.where))


def _parquet_files(download: Download) -> list[File]:
    """Spark keeps what is not data in folders such as `_temporary`."""
    files = download.with_suffix(".parquet", ".pq")
    if download.tree.is_named:
        return files
    return [file for file in files if "/_" not in f"/{file.name}"] or files


def _fit_parquet(download: Download) -> Fit:
    files = _parquet_files(download)
    if not files:
        return Fit.NONE
    if lies_among_images(download, files):
        return Fit.POSSIBLE
    return Fit.LIKELY


def _is_versioned(download: Download) -> bool:
    """Beside such a table's log, some files hold old versions."""
    names = [file.name for file in download.tree.files]
    if download.tree.root is not None and download.name == "data":
        names += map(str, download.tree.root.resolve().parent.glob("metadata/*.json"))
    return any(map(_TABLE_LOG.search, names))


def _read_parquet(download: Download) -> Stream:
    files = _parquet_files(download)
    if not files:
        raise nothing_to_read(download, "Parquet files")
    if _is_versioned(download):
        raise ValueError(
            f"{download.where} is a Delta, Hudi or Iceberg table, whose files may hold "
            "rows that were deleted. Export it to plain Parquet with its own library."
        )
    download.account.set_aside(set(download.with_suffix(".parquet")) - set(files))
    shards = chosen_shards(download, files)
    table = read_parquet(shards, download.given, download.where)
    return _stream(download, table, files=shards)


_OPTIONS = [*TABLE_OPTIONS, "features", "shape"]
CSV = Layout("csv", _fit_csv, _read_csv, [*_OPTIONS, *TEXT_OPTIONS, "text", "header"])
JSONL = Layout("jsonl", _fit_json, _read_json, _OPTIONS)
PARQUET = Layout("parquet", _fit_parquet, _read_parquet, _OPTIONS)
