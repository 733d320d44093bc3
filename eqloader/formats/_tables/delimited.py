"""Delimited text as people save it, as rows or as batches of text.

`DelimitedFile._rows` says what the text means. Arrow parses only what it reads alike.
"""

import csv
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.csv

from ..._core.messages import few, option
from ..._sources.arrow_text import compute
from .._containers.file import File
from .._options import Options
from .base import EXACT_LIMIT, Places
from .spelling import farthest, is_time
from .text import MAX_LINE, Position, line_ends, lines, passages, too_long

SUFFIXES = (".csv", ".tsv")

# A comma may be a decimal mark and a space may be anything, so they are tried last.
_DELIMITERS = "\t;|, "
_DECLARATION = "sep="  # Excel's way to state the delimiter, on the first line
_LINES_FOR_THE_DELIMITER = 200
_BLOCK_LINES = 1 << 14
_MAX_BLOCK_CHARACTERS = 1 << 24
_A_GLANCE = 1 << 16  # characters
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_QUOTED = r'"((?:[^"]++|"")*+)"'
_END = r"\r\n?|\n|\Z"

T = TypeVar("T")


class Row(NamedTuple):
    """A row that is not blank.

    Attributes:
        place: The line that it starts on.
        cells: Its cells up to the last that is not blank, with no space around
            them but in quotation marks.
        width: The number of its cells, with the blank ones at its end.
        lines: The number of its lines.
    """

    place: Position
    cells: list[str]
    width: int
    lines: int = 1

    def filled(self, width: int) -> list[str]:
        """Exactly `width` cells, if the row has that many and any more are blank."""
        if not len(self.cells) <= width <= self.width:
            shown = few(cell[:20] for cell in self.cells)
            raise self.place.error(
                f"the row {shown} has {len(self.cells)} values, and the table "
                f"{width} columns. Correct the row, or remove it"
            )
        return self.cells + [""] * (width - len(self.cells))


class Block(NamedTuple):
    """Some rows. Each column is text, or has the type that was expected of it."""

    columns: list[pa.Array]
    places: Places


class Expected(NamedTuple):
    """What a block is likely to hold. Casting it while it is parsed is quicker.

    Attributes:
        types: Those of some columns, by their places.
        gaps: How they spell a missing value.
    """

    types: Mapping[int, pa.DataType] = {}
    gaps: Collection[str] = ()


class _NotQuotedError(ValueError):
    """Text follows the quotation mark that would close a cell."""


class DelimitedFile:
    """A file of delimited text. It is read afresh for each pass."""

    def __init__(self, file: File, given: Options) -> None:
        self.file = file
        self._encoding = given.encoding
        self._first_line = 1
        numbered = enumerate(lines(file, self._encoding), start=1)
        filled = ((number, text) for number, text in numbered if text.strip())
        head = list(itertools.islice(filled, _LINES_FOR_THE_DELIMITER))
        if not head:
            raise ValueError(f"{file.where} is empty. Check that it is the right file.")
        typical = sum(len(text) for _, text in head) // len(head)
        self._block_size = min(typical * _BLOCK_LINES, _MAX_BLOCK_CHARACTERS)
        self._quotes = given.quoting != "none"
        self._is_unsure = given.quoting is None
        number, text = head[0]
        text = text.rstrip("\r\n")
        if text[:-1].lower() == _DECLARATION:
            self.delimiter = text[-1]
            self._first_line = number + 1
        else:
            self.delimiter = _delimiter([text for _, text in head], self._quotes)
            if given.text is not None and self.delimiter == " ":  # cells are sentences
                self.delimiter = ","
        if self.delimiter == "\t" and self._is_unsure:
            self._quotes = self._may_quote()

    @property
    def quotes(self) -> bool:
        """Whether quotation marks enclose its cells."""
        return self._quotes

    def __iter__(self) -> Iterator[Row]:
        """The rows that are not blank."""
        for rows in self._parts(1, 0, lambda *_: None):
            yield from (row for row in rows if row.cells)

    def blocks(
        self,
        first_line: int,
        width: int,
        blanks: Literal["drop", "keep", "ask"],
        expect: Callable[[bytes], Expected] = lambda _: Expected(),
    ) -> Iterator[Block]:
        """The rows from `first_line` on.

        Args:
            first_line: It starts a row.
            width: The number of columns.
            blanks: What becomes of a row of just so many empty cells. With `"ask"`
                it is an error, unless no data follows.
            expect: It is asked of each block's text.
        """
        by_arrow = partial(self._by_arrow, width, expect)
        blank = None
        for part in self._parts(first_line, self._block_size, by_arrow):
            if isinstance(part, Block):
                _refuse_blank(blank)
                yield part
                continue
            rows = []
            for row in part:
                if row.cells or (blanks == "keep" and row.width == width):
                    _refuse_blank(blank)
                    rows.append(row)
                elif blanks == "ask" and row.width == width:
                    blank = blank or row
            if rows:
                by_column = zip(*(row.filled(width) for row in rows), strict=True)
                columns = [pa.array(cells, pa.string()) for cells in by_column]
                starts = pa.array([row.place.number for row in rows])
                yield Block(columns, partial(self._place, starts))

    def _place(self, starts: pa.Array, row: int) -> Position:
        return Position(self.file.where, starts[row].as_py())

    def _parts(
        self, first_line: int, size: int, quickly: Callable[[int, str], T | None]
    ) -> Iterator[T | list[Row]]:
        """What `quickly` makes of each passage of whole rows, or else its rows."""
        first_line = max(first_line, self._first_line)
        rest = ""
        number = first_line

        def wanted() -> int:  # it doubles while a row is unfinished
            return size + len(rest)

        for start, text in passages(self.file, self._encoding, wanted):
            if start < first_line:
                skipped = itertools.islice(_LINE.finditer(text), first_line - start)
                text = text[max(match.end() for match in skipped) :]
            number = max(start, first_line) - line_ends(rest)
            text = rest + text
            end = _end_of_pairs(text) if self._quotes and '"' in text else len(text)
            part = quickly(number, text[:end]) if end else None
            if part is None:
                part, end = self._rows(number, text, is_last=False)
            rest = text[end:]
            yield part
            number += line_ends(text[:end]) if rest else 0
            if len(rest) > MAX_LINE:
                raise too_long(Position(self.file.where, number))
        yield self._rows(number, rest, is_last=True)[0]

    def _rows(self, number: int, text: str, is_last: bool) -> tuple[list[Row], int]:
        """The whole rows at the start of `text`, and where they end."""
        rows = []
        at = 0
        where = self.file.where
        separator = None if self.delimiter == " " else self.delimiter
        while at < len(text) and (line := _LINE.match(text, at)):
            place = Position(where, number)
            if self._quotes and '"' in line[1]:
                cells, end = self._quoted_cells(text, at, place, is_last)
                if end is None:
                    break
                count = max(line_ends(text[at:end]), 1)
            else:
                cells = (
                    list(map(str.strip, line[1].split(separator))) if line[1] else []
                )
                end, count = line.end(), 1
            at = end
            number += count
            width = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            rows.append(Row(place, cells, width, count))
        return rows, at

    def _quoted_cells(
        self, text: str, at: int, place: Position, is_last: bool
    ) -> tuple[list[str], int | None]:
        """The cells of the row that starts `at`, and its end if that is in `text`."""
        cells = []
        pattern = _cell_pattern(self.delimiter)
        while match := pattern.match(text, at):
            quoted, bare, end = match.groups()
            cells.append(quoted.replace('""', '"') if quoted else (bare or "").strip())
            at = match.end()
            if end is None:
                continue
            if self.delimiter == "\t" and self._is_unsure and _holds_other_rows(cells):
                raise place.error(
                    "a quotation mark opens a cell that takes in the next lines, which "
                    f"look like rows. If they are, pass {option('quoting', 'none')}, "
                    f"and otherwise {option('quoting', 'standard')}"
                )
            return cells, at
        is_closed = re.compile(rf"\s*{_QUOTED}").match(text, at) is not None
        if not is_closed and not is_last:
            return cells, None
        cause = "text follows a closing" if is_closed else "nothing closes a"
        raise (_NotQuotedError if is_closed else ValueError)(
            f"{place}: {cause} quotation mark. Correct that or, if such marks are part "
            f"of the text, pass {option('quoting', 'none')}."
        )

    def _may_quote(self) -> bool:
        """Many TSV files quote nothing, as a cell such as `"Heroes" is on` proves."""

        def is_regular(_: int, text: str) -> bool | None:
            return '"' not in text or self._is_regular(text) or None

        try:
            for _ in self._parts(1, self._block_size, is_regular):
                pass
        except _NotQuotedError:
            return False
        return True

    def _is_regular(self, text: str) -> bool:
        """Whether each cell is quoted, or has neither a first mark nor edge spaces."""
        mark = rf"\x{{{ord(self.delimiter):x}}}"
        edge = rf"[^{mark}\s\p{{Z}}"
        # In a TSV file, a quoted cell with a tab may hold other rows.
        other = r'[^"\t]' if self.delimiter == "\t" else '[^"]'
        cell = rf'(?:"(?:{other}|"")*"|{edge}"](?:[^{mark}\r\n]*{edge}])?)?'
        pattern = rf"\A(?:{cell}[{mark}\r\n])*{cell}\z"
        return compute.match_substring_regex(pa.array([text]), pattern)[0].as_py()

    def _by_arrow(
        self, width: int, expect: Callable[[bytes], Expected], number: int, text: str
    ) -> Block | None:
        """The block, unless it has blank rows, rows of other widths or odd quoting."""
        is_quoted = self._quotes and '"' in text
        if not self.delimiter.isascii() or (is_quoted and not self._is_regular(text)):
            return None
        data = text.encode()
        if self.delimiter == " ":
            if is_quoted or not text.isascii():
                return None
            data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
        first, _ = self._rows(number, text[: text.find("\n") + 1], is_last=False)
        count = max([width, *(row.width for row in first)])  # it may end in a delimiter
        expected = expect(data)
        columns = self._parsed(data, count, expected, is_quoted)
        if expected.types and (columns is None or not all(map(_is_exact, columns))):
            columns = self._parsed(data, count, Expected(), is_quoted)
        if columns is not None and not is_quoted:
            trim = compute.utf8_trim_whitespace
            columns = [trim(x) if x.type == pa.string() else x for x in columns]
        if columns is None or _has_blank_row(columns):
            return None
        if any(compute.max(compute.binary_length(x)).as_py() for x in columns[width:]):
            return None
        return Block(columns[:width], partial(self._place_in, number))

    def _parsed(
        self, data: bytes, count: int, expected: Expected, is_quoted: bool
    ) -> list[pa.Array] | None:
        types = {str(at): expected.types.get(at, pa.string()) for at in range(count)}
        reading = pyarrow.csv.ReadOptions(
            column_names=list(types), block_size=len(data) // 2 + _A_GLANCE
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char='"' if is_quoted else False,
            newlines_in_values=is_quoted,
        )
        converting = pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=list(expected.gaps)
        )
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data), reading, parsing, converting
            )
        except pa.ArrowInvalid:
            return None
        return table.combine_chunks().to_batches()[0].columns if len(table) else None

    def _place_in(self, first_line: int, row: int) -> Position:
        """That of a row in a block of Arrow's, which passes over only empty lines."""
        rows = itertools.chain.from_iterable(
            self._parts(first_line, 0, lambda *_: None)
        )
        return next(itertools.islice((x for x in rows if x.cells), row, None)).place


def _refuse_blank(row: Row | None) -> None:
    if row is not None:
        raise row.place.error(
            "every cell is empty. If that is a sample, pass "
            f"{option('missing', 'nan')}. Otherwise remove the row"
        )


@functools.cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Its groups are a quoted cell, a bare one, and any end of the row after it."""
    if delimiter == " ":
        return re.compile(
            rf'[ \t]*+(?:{_QUOTED}|([^"\s]\S*+))(?:[ \t]*+({_END})|[ \t])'
        )
    mark = re.escape(delimiter)
    space = rf"[^\S{mark}\r\n]*+"
    bare = rf'([^"{mark}\r\n][^{mark}\r\n]*+)?'
    return re.compile(rf"{space}(?:{_QUOTED}{space}|{bare})(?:{mark}|({_END}))")


def _end_of_pairs(text: str) -> int:
    """The last end of a line with an even number of quotation marks before it, or 0."""
    end = len(text)
    count = text.count('"')
    while count % 2:
        start = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
        count -= text.count('"', start, end)
        end = start
    return end


def _is_exact(column: pa.Array) -> bool:
    return column.type != pa.float64() or farthest(column) < EXACT_LIMIT


def _has_blank_row(columns: list[pa.Array]) -> bool:
    """Or one that may be, with nothing but gaps."""
    are_blank = pa.scalar(True)
    for column in sorted(columns, key=lambda column: column.type == pa.string()):
        is_text = column.type == pa.string()
        own = compute.equal(column, "") if is_text else column.is_null()
        are_blank = compute.and_(are_blank, own)
        if not are_blank.true_count:
            return False
    return True


def _holds_other_rows(cells: list[str]) -> bool:
    """Whether each line of a row would be a whole row, in a TSV that quotes nothing."""
    row_lines = "\t".join(cells).split("\n")
    if len(cells) == 1 or len(row_lines) == 1:
        return False
    return all(line.count("\t") == len(cells) - 1 for line in row_lines)


def _delimiter(head: list[str], quotes: bool) -> str:
    """The first candidate that splits at least half of the lines, and a late one."""
    if is_time(head[-1].strip()):  # one column, with a space in its times
        return ","
    if not quotes or any(len(line) > csv.field_size_limit() for line in head):
        head = [line[:_A_GLANCE].replace('"', "") for line in head]
    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # a quotation mark has opened a cell that does not end
            rows = [line.split(delimiter) for line in head]
        is_split = [len(row) > 1 for row in rows]
        if 2 * sum(is_split) >= len(rows) and any(is_split[-2:]):
            return "," if _is_within_cells(delimiter, head) else delimiter
    return ","


def _is_within_cells(delimiter: str, head: list[str]) -> bool:
    """Whether commas split the lines, and `delimiter` only the text in some cell."""
    if delimiter not in ";|":
        return False
    rows = list(csv.reader(head))
    firsts = [row[0] for row in rows]
    is_in_a_first = delimiter in head[0] and any(delimiter in first for first in firsts)
    if len(set(map(len, rows))) > 1 or len(rows[0]) == 1 or is_in_a_first:
        return False
    has_decimal_commas = all(first.lstrip("+-").isdigit() for first in firsts)
    return not has_decimal_commas or not all(delimiter in text for text in head)
