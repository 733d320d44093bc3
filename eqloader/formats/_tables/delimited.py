"""Delimited text as people save it: its delimiter and its rows."""

import csv
import datetime
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .._containers.file import File
from .text import Position, lines

# Each unit that a column can get, coarsest first, with its length in nanoseconds.
NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_UNIT_OF_DIGITS = ("s", "ms", "ms", "ms", "us", "us", "us", "ns", "ns", "ns")
_ISO = re.compile(
    r"(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"(?:[T ](?P<clock>[0-9]{2}:[0-9]{2}(?::[0-9]{2})?)"
    r"(?:(?<=:[0-9]{2}:[0-9]{2})[.,](?P<fraction>[0-9]{1,9}))?"
    r" ?(?P<zone>Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
SUFFIXES = (".csv", ".tsv")

# A comma may be a decimal mark and a space may be anything, so they are tried last.
_DELIMITERS = "\t;|, "
_DECLARATION = "sep="  # Excel's way to state the delimiter, on the first line
_LINES_FOR_THE_DELIMITER = 200
_MAX_BLOCK_LINES = 1024
_MAX_BLOCK_CHARACTERS = 1 << 20
_END_OF_FILE = "\x1a"  # DOS's
_BOM = "\ufeff"


class Time(NamedTuple):
    """A moment. Without a zone, it is counted as if it were in UTC.

    Attributes:
        seconds: Whole seconds since 1970.
        nanoseconds: The rest.
        unit: The coarsest that holds all the digits that were written.
        has_zone: Whether a time zone was written.
    """

    seconds: int
    nanoseconds: int
    unit: str
    has_zone: bool


def read_time(cell: str) -> Time | None:
    match = _ISO.fullmatch(cell)
    if match is None:
        return None
    zone = (match["zone"] or "Z").replace("UTC", "Z")
    try:
        moment = datetime.datetime.fromisoformat(
            f"{match['day']}T{match['clock'] or '00:00'}{zone}"
        )
    except ValueError:  # such as the 31st of February
        return None
    digits = match["fraction"] or ""
    return Time(
        seconds=(moment - _EPOCH) // datetime.timedelta(seconds=1),
        nanoseconds=int(digits.ljust(9, "0")),
        unit=_UNIT_OF_DIGITS[len(digits)] if match["clock"] else "D",
        has_zone=match["zone"] is not None,
    )


def finer(unit: str, other: str) -> str:
    return min(unit, other, key=NANOSECONDS.__getitem__)


def in_unit(seconds: int, nanoseconds: int, unit: str) -> int:
    return (seconds * NANOSECONDS["s"] + nanoseconds) // NANOSECONDS[unit]


class Row(NamedTuple):
    """A row that is not blank.

    Attributes:
        place: The line that it starts on.
        cells: Its cells up to the last that is not blank, with no space around them.
        width: The number of its cells, with the blank ones at its end.
    """

    place: Position
    cells: list[str]
    width: int

    def filled(self, width: int) -> list[str]:
        """Exactly `width` cells, if the row has that many and any more are blank."""
        if not len(self.cells) <= width <= self.width:
            raise self.place.error(
                f"the row has {len(self.cells)} values, and the table {width} columns. "
                "Correct the row, or remove it"
            )
        return self.cells + [""] * (width - len(self.cells))


class Lines(NamedTuple):
    """Consecutive lines that hold whole rows, from line number `first`."""

    first: int
    texts: list[str]


class DelimitedFile:
    """A file of delimited text. It is read afresh for each pass.

    With `has_text`, cells may be sentences, so spaces never split them.
    """

    def __init__(
        self, file: File, encoding: str | None, has_text: bool = False
    ) -> None:
        self.file = file
        self._encoding = encoding
        self._first_line = 1
        numbered = enumerate(self._lines(), start=1)
        filled = ((number, text) for number, text in numbered if text.strip())
        head = list(itertools.islice(filled, _LINES_FOR_THE_DELIMITER))
        if not head:
            raise ValueError(f"{file.where} is empty. Check that it is the right file.")
        number, text = head[0]
        text = text.rstrip("\r\n")
        if text[:-1].lower() == _DECLARATION:
            self.delimiter = text[-1]
            self._first_line = number + 1
        else:
            self.delimiter = _delimiter([text for _, text in head])
            if has_text and self.delimiter == " ":
                self.delimiter = ","

    def __iter__(self) -> Iterator[Row]:
        return self.rows_from(1)

    def rows_from(self, first_line: int) -> Iterator[Row]:
        for block in self.blocks(first_line):
            yield from self.rows(block)

    def blocks(self, first_line: int) -> Iterator[Lines]:
        """The lines from `first_line` on, in blocks of a bounded size."""
        number = max(first_line, self._first_line)
        remaining = itertools.islice(self._lines(), number - 1, None)
        while texts := _next_block(remaining):
            if any('"' in text for text in texts):
                texts = self._to_the_end_of_a_row(Lines(number, texts), remaining)
            yield Lines(number, texts)
            number += len(texts)

    def rows(self, block: Lines, keep_width: int | None = None) -> Iterator[Row]:
        """Those that are not blank, and those of `keep_width` empty cells."""
        for place, cells in self._parse(block.first, block.texts):
            if self.delimiter == "\t" and _holds_other_rows(cells):
                raise place.error(
                    "a quotation mark opens a cell that takes in the next lines, which "
                    "look like rows. Save the table as CSV, which escapes such marks"
                )
            width = len(cells)
            cells = list(map(str.strip, cells))
            while cells and not cells[-1]:
                cells.pop()
            if cells or width == keep_width:
                yield Row(place, cells, width)

    def plain_column(self, block: Lines, at: int, width: int) -> list[str]:
        """One column of lines that each have `width` cells, and no quotation marks."""
        delimiter = None if self.delimiter == " " else self.delimiter
        if at == width - 1:
            return [text.rsplit(delimiter, 1)[-1].strip() for text in block.texts]
        return [text.split(delimiter, at + 1)[at].strip() for text in block.texts]

    def _to_the_end_of_a_row(self, block: Lines, remaining: Iterator[str]) -> list[str]:
        """The block's lines, and any more that a quoted cell in them runs into."""
        taken = []

        def take() -> Iterator[str]:
            for text in itertools.chain(block.texts, remaining):
                taken.append(text)
                yield text

        for _ in self._parse(block.first, take()):
            if len(taken) >= len(block.texts):
                break
        return taken

    def _parse(
        self, first: int, texts: Iterable[str]
    ) -> Iterator[tuple[Position, list[str]]]:
        reader = csv.reader(
            texts, delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        where = self.file.where
        place = Position(where, first)
        try:
            for cells in reader:
                yield place, cells
                place = Position(where, first + reader.line_num)
        except csv.Error as error:
            raise place.error(f"{error}. Check its quotation marks") from None

    def _lines(self) -> Iterator[str]:
        for text in lines(self.file, self._encoding):
            # Files that were joined keep their marks.
            text = text.lstrip(_BOM)
            if _END_OF_FILE in text:
                text = text.replace(_END_OF_FILE, "")
            yield text


def _holds_other_rows(cells: list[str]) -> bool:
    """Whether each line of a row would be a whole row, in a TSV that quotes nothing."""
    row_lines = "\t".join(cells).split("\n")
    if len(cells) == 1 or len(row_lines) == 1:
        return False
    return all(line.count("\t") == len(cells) - 1 for line in row_lines)


def _next_block(remaining: Iterator[str]) -> list[str]:
    texts = []
    size = 0
    for text in itertools.islice(remaining, _MAX_BLOCK_LINES):
        texts.append(text)
        size += len(text)
        if size >= _MAX_BLOCK_CHARACTERS:
            break
    return texts


def _delimiter(head: list[str]) -> str:
    """The first candidate that splits at least half of the lines, and a late one."""
    if read_time(head[-1].strip()):  # one column, with a space in its times
        return ","
    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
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
    if len(set(map(len, rows))) > 1 or any(delimiter in first for first in firsts):
        return False
    has_decimal_commas = all(first.lstrip("+-").isdigit() for first in firsts)
    return not has_decimal_commas or not all(delimiter in text for text in head)


def find_column(wanted: str, header: Sequence[str]) -> int | None:
    """The place of a column, whatever the letter case of its name."""
    if header.count(wanted) == 1:
        return header.index(wanted)
    names = list(map(str.casefold, header))
    if names.count(wanted.casefold()) == 1:
        return names.index(wanted.casefold())
    return None


def column_named(wanted: str, header: Sequence[str], where: str) -> int:
    """`find_column`, for a column that the user has named."""
    place = find_column(wanted, header)
    if place is None:
        raise ValueError(
            f"{where} has no single column named {wanted!r}. Its columns start "
            f"{list(header[:20])}."
        )
    return place
