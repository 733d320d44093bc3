"""A CSV table: the fields `features` and `label`, and one for each time or text."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.messages import option, some_of
from ..._store.feed import Block
from .._containers.file import File
from .._download import Download
from .._stream import Record, Stream
from .._tables.delimited import SUFFIXES, DelimitedFile
from .._tables.number_table import NumberTable
from .._tables.text import lines
from .base import Fit, Layout, chosen_shards, fit_of_tables, nothing_to_read


def _files(download: Download) -> list[File]:
    """A `.txt` file counts only if the user names it, or the layout."""
    files = download.with_suffix(*SUFFIXES)
    if download.tree.is_named or (not files and download.given.layout is not None):
        return download.with_suffix(*SUFFIXES, ".txt")
    return files


def _fit(download: Download) -> Fit:
    if files := _files(download):
        return fit_of_tables(download, files)
    if download.with_suffix(".txt") and not download.images:
        return Fit.POSSIBLE
    return Fit.NONE


def _read(download: Download) -> Stream:
    files = _files(download)
    if not files:
        raise nothing_to_read(download, "tables")
    given = download.given
    shards = chosen_shards(download, files)
    # Spark writes a file even for a part with no rows.
    filled = [
        file for file in shards if any(map(str.strip, lines(file, given.encoding)))
    ]
    has_text = given.text is not None
    tables = (
        DelimitedFile(file, given.encoding, has_text) for file in filled or shards
    )
    table = NumberTable(tables, given)
    _check_shape(given.shape, table.feature_names, download.where)
    if table.gappy_names:
        download.account.notes.append(f"gaps, as NaN, in: {some_of(table.gappy_names)}")

    def blocks() -> Iterator[Block]:
        for columns in table.columns():
            if given.shape is not None:
                columns["image"] = columns.pop("features").reshape(-1, *given.shape)
            yield Block(columns, len(next(iter(columns.values()))))

    def records() -> Iterator[Record]:
        for block in blocks():
            for row in range(block.length):
                columns = block.columns.items()
                yield None, {name: _row(name, column, row) for name, column in columns}

    stream = Stream(records, table.length, table.classes, table.metadata)
    if not has_text:
        stream.blocks = blocks
    return stream


def _row(name: str, column: np.ndarray, row: int) -> object:
    if name == "label" and column.dtype == np.int32:
        return column[row, ...]  # a class number is an array with no axes
    return column[row]


def _check_shape(
    shape: Sequence[int] | None, features: Sequence[str], where: str
) -> None:
    if shape is not None and math.prod(shape) != len(features):
        raise ValueError(
            f"{where} has {len(features)} features, which do not make {shape}. Correct "
            f"{option('shape')}, or pick the pixels with {option('fields')}."
        )


_OPTIONS = ["label_column", "shape", "decimal", "missing", "categorical", "text"]
LAYOUT = Layout("csv", _fit, _read, _OPTIONS)
