"""Numbers in a table, with a decimal mark that is established and never guessed."""

import functools
import math
import re
from collections.abc import Sequence

import numpy as np

from ..._core.messages import option
from .delimited import DelimitedFile, Lines
from .text import Position

EXACT_LIMIT = 2**53  # float64 holds every whole number below this
INT64_LIMIT = 2**63

_WHOLE_DTYPES = (np.uint8, np.int32, np.int64)
_MARKS = ".,"
_MINUS = "\u2212"
_PLAIN = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_PLAIN_CELLS = re.compile(rf"{_PLAIN}(?:\0{_PLAIN})*+")
_NUMBER = re.compile(rf"[-+{_MINUS}]?[.,]*+[0-9][0-9.,]*+([eE][-+]?[0-9]+)?")
_GROUPED = {
    mark: re.compile(rf"[-+{_MINUS}]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+")
    for mark in _MARKS
}
_IN_WHOLE_NUMBERS = b"0123456789\r\n"
_IN_OTHER_NUMBERS = b"+-.eE "


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under some convention."""
    return _NUMBER.fullmatch(cell) is not None


def narrowed(values: np.ndarray) -> np.ndarray:
    """In the first of `_WHOLE_DTYPES` that holds them exactly, if one does."""
    if values.dtype.kind == "f" and not (values == np.rint(values)).all():
        return values
    low = values.min().item()
    high = values.max().item()
    for dtype in _WHOLE_DTYPES:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return values.astype(dtype, copy=False)
    return values


class Numbers:
    """Reads the numbers of one table.

    Args:
        table: The table.
        first_line: Where its data starts.
        columns: The places of the columns that are read.
        decimal: The user's decimal mark. With it, the other mark may group thousands.
    """

    def __init__(
        self,
        table: DelimitedFile,
        first_line: int,
        columns: Sequence[int],
        decimal: str | None,
    ) -> None:
        self._table = table
        self._first_line = first_line
        self._columns = columns
        self._given = decimal

    @functools.cached_property
    def _mark(self) -> str:
        """The mark that the cells prove. `1,234` proves nothing, and `1,25` does."""
        if self._given is not None:
            return self._given
        doubtful: dict[str, tuple[Position, str]] = {}
        elsewhere = None  # what a column that is not read proves
        own = set(self._columns)
        for row in self._table.rows_from(self._first_line):
            for at, cell in enumerate(row.cells):
                marks = [char for char in cell if char in _MARKS]
                if not marks or not is_number(cell):
                    continue
                if _GROUPED[marks[-1]].fullmatch(cell):
                    if at in own:
                        doubtful.setdefault(marks[-1], (row.place, cell))
                elif at in own:
                    return marks[-1]
                elif marks.count(marks[-1]) == 1:
                    elsewhere = elsewhere or marks[-1]
        if elsewhere is not None:
            return elsewhere
        # Where commas are the decimal mark, files use semicolons.
        if self._table.delimiter != ";":
            doubtful.pop(".", None)
        if not doubtful:
            return "."
        mark, (place, cell) = next(iter(doubtful.items()))
        raise place.error(
            f"in {cell!r}, {mark!r} could mark decimals or thousands. Say which mark "
            f"is the decimal one, with {option('decimal', ',')} or "
            f"{option('decimal', '.')}"
        )

    def matrix(self, block: Lines) -> np.ndarray | None:
        """A block of nothing but plain numbers, with a row for each line, or `None`.

        This is many times quicker than going cell by cell, and gives the same values.
        """
        delimiter = self._table.delimiter
        text = "".join(block.texts).encode()
        rest = text.translate(None, _IN_WHOLE_NUMBERS + delimiter.encode())
        if rest.translate(None, _IN_OTHER_NUMBERS):
            return None
        if b"." in rest and self._mark != ".":
            return None
        if not all(map(str.strip, block.texts)):
            return None
        try:
            matrix = np.loadtxt(
                block.texts,
                np.float64 if rest else np.int64,
                comments=None,
                delimiter=None if delimiter == " " else delimiter,
                ndmin=2,
                max_rows=len(block.texts),  # so that it allocates once
            )
        except ValueError:  # such as an empty cell. Going cell by cell will name it
            return None
        matrix = narrowed(matrix)
        if (
            matrix.dtype != np.uint8
            and np.abs(matrix, dtype=float).max() >= EXACT_LIMIT
        ):
            return None
        return matrix

    def column(self, cells: list[str]) -> np.ndarray | None:
        """The cells as float64, if they are all plain numbers, and `None` otherwise."""
        text = "\0".join(cells)
        if not _PLAIN_CELLS.fullmatch(text) or ("." in text and self._mark != "."):
            return None
        values = np.array(cells, np.float64)
        if np.abs(values).max() >= EXACT_LIMIT:
            return None
        return values

    def value(self, cell: str, column: str, place: Position) -> float | None:
        """A cell's number, or `None` if it is not one."""
        if not is_number(cell):
            return None
        plain = cell.replace(_MINUS, "-")
        if "." in cell or "," in cell:
            plain = self._with_a_point(plain)
        if plain is None or not _PLAIN_CELLS.fullmatch(plain):
            return self._refuse_other_mark(cell, column, place)
        value = float(plain)
        is_whole = plain.lstrip("+-").isdigit()
        if math.isinf(value) or (is_whole and abs(value) >= EXACT_LIMIT):
            raise place.error(
                f"in column {column!r}, {cell[:40]} is too large to hold exactly. "
                f"Leave the column out with {option('fields')}"
            )
        return value

    def _with_a_point(self, cell: str) -> str | None:
        """`cell` with a decimal point, and nothing between its thousands."""
        other = _MARKS.replace(self._mark, "")
        if other in cell:
            whole, mark, fraction = cell.partition(self._mark)
            may_group = self._given is not None or mark != ""
            if not may_group or not _GROUPED[other].fullmatch(whole):
                return None
            cell = whole.replace(other, "") + mark + fraction
        return cell.replace(",", ".")

    def _refuse_other_mark(self, cell: str, column: str, place: Position) -> None:
        """Raise for a number with the wrong mark. `1.2.3` is merely text."""
        other = _MARKS.replace(self._mark, "")
        is_grouped = _GROUPED[other].fullmatch(cell) is not None
        if is_grouped and self._given is None:
            fix = f"If {other!r} groups thousands, pass {option('decimal', self._mark)}"
        elif cell.count(other) == 1 and self._mark not in cell:
            fix = "Use one decimal mark throughout"
        else:
            return
        raise place.error(
            f"column {column!r} holds {cell!r}, but the decimal mark is "
            f"{self._mark!r}. {fix}"
        )
