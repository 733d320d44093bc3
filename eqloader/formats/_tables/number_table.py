"""Parsing a table of numbers once, in bounded memory."""

import io
import itertools
import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ..._core.messages import option
from ..._sources.columns import objects
from .._containers.spool import Spool
from .._options import Options
from .categories import Decisions, categorical_columns
from .cells import ColumnReader, column_metadata
from .delimited import DelimitedFile, Lines, column_named
from .header import HEAD_ROWS, Heading, find_header
from .labels import LabelReader
from .numbers import Numbers, narrowed
from .text import Position

_FIELDS = ("features", "image", "label")


class TextColumns:
    """Each becomes a field of strings, with the column's name.

    Args:
        header: The table's.
        given: The user's options.
        taken: The names of the table's other fields.

    Attributes:
        places: Those of the columns.
    """

    def __init__(self, header: Heading, given: Options, taken: Collection[str]) -> None:
        def places_of(names: Collection[str] | None) -> set[int]:
            where = header.place.file
            return {column_named(name, header.names, where) for name in names or ()}

        self.places = sorted(places_of(given.text))
        self._names = [header.names[at] for at in self.places]
        not_text = {header.label, *places_of(given.categorical)}
        for at, name in zip(self.places, self._names, strict=True):
            if at in not_text:
                raise header.place.error(
                    f"column {name!r} is the label or is categorical. Leave it out of "
                    f"{option('text')}"
                )
            if name in taken:
                raise header.place.error(
                    f"the text in column {name!r} needs a field of its own, and that "
                    "name is taken. Rename the column"
                )

    def saved(self, cells_by_column: list[list[str]]) -> np.ndarray:
        """The text of some rows, as an array of bytes."""
        texts = [cells_by_column[at] for at in self.places]
        return np.frombuffer(json.dumps(texts).encode(), np.uint8)

    def fields(self, saved: np.ndarray) -> dict[str, np.ndarray]:
        """Undo `saved`."""
        if not self.places:
            return {}
        texts = map(objects, json.loads(saved.tobytes()))
        return dict(zip(self._names, texts, strict=True))


class _Parsed(NamedTuple):
    """Some rows, before the whole table has settled what their values mean.

    Attributes:
        values: A column for each reader.
        nanoseconds: The same, or no columns if they would all be 0.
        labels: As `LabelReader.read` gave them, or none.
        texts: As `TextColumns.saved` gave them, or none.
    """

    values: np.ndarray
    nanoseconds: np.ndarray
    labels: np.ndarray
    texts: np.ndarray


class NumberTable:
    """The rows of some tables with one header. They wait in a temporary file.

    Attributes:
        length: The number of rows.
        classes: The name of each class number, or `None`.
        feature_names: The columns of the field `features`.
        gappy_names: The columns that have a missing value.
        metadata: For the store.
    """

    def __init__(self, tables: Iterator[DelimitedFile], given: Options) -> None:
        first = next(tables)
        self._given = given
        header = find_header(first, given)
        self._header = header
        self._texts = TextColumns(header, given, taken=_FIELDS)
        self._places = _feature_places(first, header, given, self._texts.places)
        categorical = categorical_columns(given, header.names, first.file.where)
        names = [header.names[at] for at in self._places]
        self._readers = [ColumnReader(x, x in categorical, given) for x in names]
        label = None if header.label is None else header.names[header.label]
        self._labels = LabelReader(given, are_names=label in categorical)
        self._unnamed = _unnamed_columns(first, header) if given.fields is None else []
        self._spool = Spool()
        self._sizes: list[int] = []  # of each block in the spool
        self._saw_plain_numbers = False
        self.length = 0

        self._parse(first, header)
        for table in tables:
            self._parse(table, self._same_header(table))
        if self.length == 0:
            raise ValueError(f"{first.file.where} has a header, but no rows.")
        self._review()

        self.classes = self._labels.classes
        self.feature_names = [x.name for x in self._readers if not x.is_time]
        self.gappy_names = [x.name for x in self._readers if "missing" in x.first]
        self.metadata = {
            "columns": self.feature_names,
            **column_metadata(self._readers),
        }
        self._dtype = self._narrowest_dtype()

    def columns(self) -> Iterator[dict[str, np.ndarray]]:
        """The fields of a block of rows at a time."""
        for columns in self._finished():
            if "features" in columns:
                features = columns["features"]
                columns["features"] = features.astype(self._dtype, copy=False)
            yield columns

    def _same_header(self, table: DelimitedFile) -> Heading:
        header = find_header(table, self._given)
        if header.names != self._header.names:
            raise header.place.error(
                f"the columns are not those of {self._header.place.file}. Pack the "
                "files one at a time"
            )
        return header

    def _parse(self, table: DelimitedFile, header: Heading) -> None:
        read = [*self._places, *([] if header.label is None else [header.label])]
        numbers = Numbers(table, header.first_line, read, self._given.decimal)
        has_categories = any(reader.categories for reader in self._readers)
        may_be_plain = not has_categories and not self._texts.places
        for block in table.blocks(header.first_line):
            parsed = self._plain(table, block, numbers) if may_be_plain else None
            if parsed is None:
                parsed = self._cell_by_cell(table, block, numbers)
            if parsed is not None:
                self._keep(parsed)

    def _plain(
        self, table: DelimitedFile, block: Lines, numbers: Numbers
    ) -> _Parsed | None:
        """A block of nothing but plain numbers, in one call."""
        matrix = numbers.matrix(block)
        if matrix is None or matrix.shape[1] != len(self._header.names):
            return None
        first = Position(table.file.where, block.first)
        if not self._saw_plain_numbers:
            self._saw_plain_numbers = True
            for reader in self._readers:
                reader.see_numbers(first)
        labels = np.empty(0)
        if self._header.label is not None:
            cells = table.plain_column(block, self._header.label, matrix.shape[1])
            places = list(map(first.plus, range(len(cells))))
            labels = self._labels.read(cells, places, numbers)
        values = matrix.take(self._places, axis=1)
        return _Parsed(values, np.empty((len(values), 0)), labels, np.empty(0))

    def _cell_by_cell(
        self, table: DelimitedFile, block: Lines, numbers: Numbers
    ) -> _Parsed | None:
        width = len(self._header.names)
        may_be_all_gaps = self._given.missing is not None and self._header.label is None
        rows = list(table.rows(block, width if may_be_all_gaps else None))
        if not rows:
            return None
        places = [row.place for row in rows]
        filled = [row.filled(width) for row in rows]
        columns = [list(cells) for cells in zip(*filled, strict=True)]
        labels = np.empty(0)
        if self._header.label is not None:
            labels = self._labels.read(columns[self._header.label], places, numbers)
        texts = self._texts.saved(columns)
        if not self._readers:
            nothing = np.empty((len(rows), 0))
            return _Parsed(nothing, nothing, labels, texts)
        pairs = zip(self._readers, self._places, strict=True)
        read = [reader.read(columns[at], places, numbers) for reader, at in pairs]
        values = np.column_stack([values for values, _ in read])
        nanoseconds = np.column_stack([nanoseconds for _, nanoseconds in read])
        if not nanoseconds.any():
            nanoseconds = nanoseconds[:, :0]
        return _Parsed(narrowed(values), nanoseconds, labels, texts)

    def _keep(self, parsed: _Parsed) -> None:
        saved = io.BytesIO()
        for array in parsed:
            np.save(saved, array)
        self._sizes.append(self._spool.write(saved.getvalue()))
        self.length += len(parsed.values)

    def _kept(self) -> Iterator[_Parsed]:
        starts = itertools.accumulate(self._sizes, initial=0)
        for start, size in zip(starts, self._sizes, strict=False):
            saved = io.BytesIO(self._spool.read_at(start, size))
            yield _Parsed(*(np.load(saved) for _ in _Parsed._fields))

    def _review(self) -> None:
        header = self._header
        decisions = Decisions(self._given)
        if header.label is None and self._given.label_column is None:
            decisions.no_label(header.place)
        for at in self._unnamed:
            decisions.leave_out(
                "", header.place, f"column {at + 1} has values but no name"
            )
        names = [reader.name for reader in self._readers]
        for reader in self._readers:
            if reader.is_prose:
                cell = reader.first["text"]
                decisions.text(reader.name, cell.place, cell.complaint(reader.name))
                continue
            reader.review(decisions)
            if not reader.is_time:
                continue
            if reader.name in _FIELDS or names.count(reader.name) > 1:
                raise header.place.error(
                    f"the times in column {reader.name!r} need a field of their own, "
                    "and that name is taken. Rename the column"
                )
        decisions.raise_if_any(names)
        if header.label is not None:
            self._labels.settle()

    def _finished(self) -> Iterator[dict[str, np.ndarray]]:
        readers = self._readers
        features = [at for at, reader in enumerate(readers) if not reader.is_time]
        unfinished = {
            at: x for at, x in enumerate(readers) if x.is_time or x.categories
        }
        for values, nanoseconds, labels, texts in self._kept():
            columns = self._texts.fields(texts)
            if unfinished:
                values = values.astype(np.float64)
                if nanoseconds.size == 0:
                    nanoseconds = np.zeros(values.shape, np.int32)
                for at, reader in unfinished.items():
                    final = reader.finish(values[:, at], nanoseconds[:, at])
                    if reader.is_time:
                        columns[reader.name] = final
                    else:
                        values[:, at] = final
                values = values[:, features]
            if features:
                columns["features"] = values
            if self._header.label is not None:
                columns["label"] = self._labels.finish(labels)
            yield columns

    def _narrowest_dtype(self) -> np.dtype:
        """That of the features: the first that holds each of them exactly."""
        blocks = (x["features"] for x in self._finished() if "features" in x)
        dtypes = {narrowed(block).dtype for block in blocks}
        return np.result_type(np.uint8, *dtypes)


def _feature_places(
    table: DelimitedFile, header: Heading, given: Options, texts: list[int]
) -> list[int]:
    where = table.file.where
    places = range(len(header.names))
    if given.fields is not None:
        places = [column_named(name, header.names, where) for name in given.fields]
    others = {header.label, *texts}
    places = [at for at in places if at not in others and header.names[at]]
    if not places and not texts:
        raise ValueError(
            f"{where} has no columns but the label's. To read that as a feature, pass "
            f"{option('label_column', 'none')}."
        )
    return places


def _unnamed_columns(table: DelimitedFile, header: Heading) -> list[int]:
    """Those with values, but for the row numbers that pandas and R save."""
    found = []
    for at, name in enumerate(header.names):
        if name or at == header.label:
            continue
        rows = table.rows_from(header.first_line)
        if at == 0:
            rows = itertools.islice(rows, HEAD_ROWS)
        cells = (row.filled(len(header.names))[at] for row in rows)
        if any(cell and not (at == 0 and cell.isdigit()) for cell in cells):
            found.append(at)
    return found
