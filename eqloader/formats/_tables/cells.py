"""Reading one column of a text table, and finding out what it holds."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._options import Options
from .categories import Coder, Decisions
from .delimited import NANOSECONDS, finer, in_unit, read_time
from .numbers import EXACT_LIMIT, INT64_LIMIT, Numbers, is_number
from .text import Position

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL"}
)

_MISSING_NUMBER = frozenset({"?", "None"})  # as a category, each is a value like any
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_LONG_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{16,}")
_TRUTHS = {"false": 0.0, "true": 1.0}
_MAX_CATEGORIES = 100  # a column of more distinct texts is better left out
_WORDS_OF_PROSE = 3
_SHOWN = 40  # characters of a cell

CellKind = Literal[
    "number", "truth", "time", "time in a zone", "text", "missing", "large"
]


class Cell(NamedTuple):
    place: Position
    text: str

    def complaint(self, column: str) -> str:
        if not self.text:
            return f"column {column!r} is empty"
        return f"column {column!r} holds {self.text[:_SHOWN]!r}, which is not a number"


def kind_of(cell: str) -> CellKind:
    """What a cell that is not missing looks like."""
    if is_number(cell):
        return "number"
    if cell.lower() in _TRUTHS:
        return "truth"
    return "text" if read_time(cell) is None else "time"


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a truth or a time, and so unlike a column's name."""
    return kind_of(cell) != "text"


class ColumnReader:
    """Turns cells into float64, and notes the first cell of each kind.

    Text and missing values become NaN. A time becomes its seconds, and a category the
    number of its arrival, until `finish` gives them their final values.

    Attributes:
        name: The column's.
        categories: Its values, if it is categorical.
        first: The first cell of each kind.
        unit: That of its times.
    """

    def __init__(self, name: str, categorical: bool, given: Options) -> None:
        self.name = name
        self.categories = Coder(name, given) if categorical else None
        self.first: dict[CellKind, Cell] = {}
        self.unit = "D"
        self._allows_gaps = given.missing is not None
        self._texts: set[str] = set()  # up to one more than `_MAX_CATEGORIES`
        self._farthest = 0  # seconds from 1970

    @property
    def is_time(self) -> bool:
        kinds = self.first.keys() - {"missing"}
        return kinds in ({"time"}, {"time in a zone"})

    @property
    def is_text(self) -> bool:
        """Whether it holds text, or kinds of value that do not go together."""
        kinds = self.first.keys() - {"missing"}
        return not self.is_time and not kinds <= {"number", "truth"}

    @property
    def is_prose(self) -> bool:
        """Whether most of its texts have several words, as categories seldom do."""
        wordy = sum(len(text.split()) >= _WORDS_OF_PROSE for text in self._texts)
        return 2 * wordy > len(self._texts)

    def see_numbers(self, place: Position) -> None:
        """Note that a block of plain numbers was read without this reader."""
        self.first.setdefault("number", Cell(place, "a number"))

    def read(
        self, cells: list[str], places: Sequence[Position], numbers: Numbers
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's value, and its nanoseconds if it is a time."""
        nanoseconds = np.zeros(len(cells), np.int32)
        values = None if self.categories else numbers.column(cells)
        if values is not None:
            self.see_numbers(places[0])
            return values, nanoseconds
        values = np.empty(len(cells))
        for row, (cell, place) in enumerate(zip(cells, places, strict=True)):
            kind, values[row], nanoseconds[row] = self._read_cell(cell, place, numbers)
            if kind not in self.first:
                self.first[kind] = Cell(place, cell)
        return values, nanoseconds

    def _read_cell(
        self, cell: str, place: Position, numbers: Numbers
    ) -> tuple[CellKind, float, int]:
        if cell in MISSING:
            return "missing", math.nan, 0
        if self.categories is not None:
            return "number", self.categories.see(cell, place), 0
        if cell in _MISSING_NUMBER:
            return "missing", math.nan, 0
        if _INFINITY.fullmatch(cell):
            return "number", float(cell), 0
        if _LONG_WHOLE_NUMBER.fullmatch(cell) and abs(float(cell)) >= EXACT_LIMIT:
            return "large", math.nan, 0
        if cell.lower() in _TRUTHS:
            return "truth", _TRUTHS[cell.lower()], 0
        if time := read_time(cell):
            self.unit = finer(self.unit, time.unit)
            self._farthest = max(self._farthest, abs(time.seconds) + 1)
            kind = "time in a zone" if time.has_zone else "time"
            return kind, time.seconds, time.nanoseconds
        # Once the column is text, a cell such as "1,2" is no cause for an error.
        value = None if "text" in self.first else numbers.value(cell, self.name, place)
        if value is not None:
            return "number", value, 0
        if len(self._texts) <= _MAX_CATEGORIES:
            self._texts.add(cell)
        return "text", math.nan, 0

    def review(self, decisions: Decisions) -> None:
        """Say what stands between this column and an array of numbers."""
        if large := self.first.get("large"):
            complaint = f"column {self.name!r} holds a number too large to keep exactly"
            decisions.leave_out(self.name, large.place, complaint)
            return
        if self.is_text:
            kinds: list[CellKind] = ["text", "time in a zone", "time"]
            cell = next(self.first[kind] for kind in kinds if kind in self.first)
            if not 0 < len(self._texts) <= _MAX_CATEGORIES:
                complaint = self._unlike_the_rest(cell)
                decisions.leave_out(self.name, cell.place, complaint)
                return
            decisions.categorical(self.name, cell.place, cell.complaint(self.name))
        gap = self.first.get("missing")
        if gap is not None and not self._allows_gaps:
            decisions.gap(gap.place, gap.complaint(self.name))
        if self.is_time:
            limit = INT64_LIMIT if gap is None else EXACT_LIMIT
            if self._farthest * NANOSECONDS["s"] // NANOSECONDS[self.unit] >= limit:
                cell = gap or next(iter(self.first.values()))
                complaint = f"no dtype holds all the times of column {self.name!r}"
                decisions.leave_out(self.name, cell.place, complaint)

    def _unlike_the_rest(self, cell: Cell) -> str:
        if "text" in self.first:
            return cell.complaint(self.name)
        return f"column {self.name!r} holds {cell.text!r}, and values of another form"

    def finish(self, values: np.ndarray, nanoseconds: np.ndarray) -> np.ndarray:
        """The final values of what `read` gave, once the whole column has been read."""
        present = ~np.isnan(values)
        if self.categories is not None:
            final = self.categories.codes[values[present].astype(np.intp)]
        elif self.is_time:
            seconds = values[present].astype(np.int64).tolist()
            pairs = zip(seconds, nanoseconds[present].tolist(), strict=True)
            final = np.array([in_unit(*pair, self.unit) for pair in pairs], np.int64)
        else:
            return values
        if "missing" not in self.first:
            return final
        values = values.astype(np.float64)
        values[present] = final
        return values


def column_metadata(readers: Sequence[ColumnReader]) -> dict[str, object]:
    """What a store's metadata says of categorical columns and of times."""
    categories = {x.name: x.categories.vocabulary() for x in readers if x.categories}
    units = {reader.name: reader.unit for reader in readers if reader.is_time}
    return described(categories, units)


def described(
    categories: dict[str, list[str]], units: dict[str, str]
) -> dict[str, object]:
    metadata = {"categories": categories, "time_units": units}
    return {key: value for key, value in metadata.items() if value}
