"""How a column of text spells its numbers or times. That is proved, never guessed."""

import re
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ..._core.checks import INT32_MAX
from ..._core.messages import option
from ..._sources.arrow_text import (
    ISO,
    UNITS,
    cast_or_none,
    compute,
    first_fault,
    has_zone,
    iso_times,
    only,
    respelt,
)
from .._options import Options
from .base import EXACT_IN_FLOAT32, EXACT_LIMIT, Decisions, Place, Places

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL"}
)
_GAPS = sorted({*MISSING, "?", "None"})  # the last two only among numbers and times

# What a column has to be. "number" includes truths and times.
Need = Literal["number", "any", "label"]

_ANY_NUMBER = re.compile("[-+\u2212]?[.,]*+[0-9][0-9.,\xa0\u202f]*+([eE][-+]?[0-9]+)?")
_NUMBER = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)$"
_LONG_WHOLE = r"^[-+]?[0-9]{16,}$"
_IDENTIFIER = r"^(0[0-9]+|[0-9]{16,})$"  # as a number, it would lose digits
_SPACES = "\xa0\u202f"  # between thousands, and never anything else in a number
_OTHER_MARK = {".": ",", ",": "."}

_ANY_TIME = re.compile(rf"{ISO}|[0-9]+([-/.])[0-9]+[-/.][0-9]{{2,4}}( [0-9:]+( .M)?)?")
_DATES = [
    *("%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"),
]
_SHORT_DATES = [form.replace("%Y", "%y") for form in _DATES]  # which century?
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_YEAR_1000 = np.datetime64("1000", "s").item()

_MAX_CATEGORIES = 100  # a column of more distinct texts is better left out
_WORDS_OF_PROSE = 3
_SHOWN = 40  # characters of a cell


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under some convention."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_truth(cell: str) -> bool:
    return cell.lower() in ("false", "true")


def is_time(cell: str) -> bool:
    return _ANY_TIME.fullmatch(cell) is not None


class Cell(NamedTuple):
    place: Place
    text: str

    def __str__(self) -> str:
        return repr(self.text[:_SHOWN])


def _first(flags: pa.Array, cells: pa.Array, places: Places) -> Cell | None:
    row = compute.index(flags, True).as_py()
    return None if row < 0 else Cell(lambda: places(row), cells[row].as_py())


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return compute.match_substring_regex(cells, pattern)


def _holds(cells: pa.Array, characters: bytes) -> bool:
    """Whether any of the characters may be in a cell. It is quicker than a match."""
    contents = bytes(cells.buffers()[2] or b"")
    return any(character in contents for character in characters)


def _grouped(mark: str) -> str:
    return rf"[-+\x{{2212}}]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+"


class Marks:
    """The decimal mark of a table. `1,234` proves nothing, and `1,25` does.

    Attributes:
        decimal: The mark, once the user or a cell has settled it.
        doubt: The first number that could be read in two ways, for each mark in it.
    """

    def __init__(self, given: Options) -> None:
        self.decimal = given.decimal or _OTHER_MARK.get(given.thousands or "")
        self.is_given = self.decimal is not None
        self._follows_other_data = given.like is not None
        self.doubt: dict[str, Cell] = {}

    def see(self, cells: pa.Array, places: Places) -> None:
        for mark in _OTHER_MARK:
            if self.decimal is None and _holds(cells, b".,"):
                if proves(cells[:64], mark) or proves(cells, mark):
                    self.decimal = mark
                elif cell := _first(
                    _matches(cells, f"^{_grouped(mark)}$"), cells, places
                ):
                    self.doubt.setdefault(mark, cell)

    def is_in_doubt(self, delimiter: str) -> bool:
        # Where commas are the decimal mark, files use semicolons.
        # So may the training data's, which alone would prove it.
        is_open = delimiter == ";" or (delimiter != "," and self._follows_other_data)
        marks = ",." if is_open else ","
        return self.decimal is None and any(mark in self.doubt for mark in marks)

    def settle(self, delimiter: str) -> None:
        if self.is_in_doubt(delimiter):
            mark = "," if "," in self.doubt else "."
            cell = self.doubt[mark]
            raise cell.place().error(
                f"in {cell}, {mark!r} could mark decimals or thousands. Pass "
                f"{option('decimal', mark)} or {option('thousands', mark)}"
            )
        self.decimal = self.decimal or "."


def proves(cells: pa.Array, mark: str) -> bool:
    """Whether some cell is a number only if `mark` is the decimal one."""
    other = _OTHER_MARK[mark]
    whole = rf"({_grouped(other + _SPACES)}|[-+\x{{2212}}]?[0-9]*)"
    fraction = rf"[{mark}][0-9]+([eE][-+]?[0-9]+)?"
    pattern = rf"^({whole}{fraction}|{_grouped(other)}[{other}][0-9]{{3}})$"
    found = cells.filter(_matches(cells, pattern))
    return _matches(found, f"^{_grouped(mark)}$").false_count > 0


class Spelling:
    """Finds out what one column holds, and then casts it.

    `first_pass` casts a block at once if it is plain. After all the blocks, `see` gets
    those that are still text. Then come `settle` and `cast`.

    Attributes:
        gaps: The spellings of its missing values, among numbers or times.
        has_text_left: Whether `see` has anything to do.
        type: After `settle`, that of the column.
    """

    def __init__(self, name: str, need: Need, marks: Marks, given: Options) -> None:
        self.name = name
        self.gaps: set[str] = set()
        self.has_text_left = False
        self.type = pa.string()
        self._need = need
        self._marks = marks
        self._given = given
        self._groups = _SPACES + (given.thousands or "")
        self._may_group = marks.is_given
        is_feature = need == "number" and given.features is not None
        self._tries_dates_first = given.dates is not None and not is_feature
        self._first: dict[str, Cell] = {}  # of each kind
        self._counts = {"number": 0, "text": 0}
        self._texts: set[str] = set()  # up to a few more than `_MAX_CATEGORIES`
        self._farthest = 0  # of the numbers, from 0
        self._are_whole = self._are_bytes = True
        self._unit = "D"
        self._latest: pa.DataType | None = None  # of the latest block, if it was plain
        self._forms: list[str] | None = None  # of dates, that fit every cell so far

    def expected(self, has_digits_only: bool, has_points: bool) -> pa.DataType | None:
        """The type that the next block can be cast to, if it is like the last."""
        if self._need != "number" or self._given.dates is not None:
            return None
        if has_digits_only and self._are_bytes:
            return pa.uint8()
        is_unsure = has_points and self._marks.decimal != "."
        return None if self._latest == pa.float64() and is_unsure else self._latest

    def first_pass(self, cells: pa.Array, places: Places) -> pa.Array:
        self._are_bytes &= cells.type == pa.uint8()
        if cells.type != pa.string():
            first = Cell(partial(places, 0), "a value")
            if cells.type == pa.float64():
                self._note_numbers(cells, False, first)
            elif cells.type == pa.uint8():
                self._note("number", first, len(cells))
            return cells
        self._latest = None
        self._marks.see(cells, places)
        if self._need == "number" and self._given.dates is None:
            plain = self._if_plain(self._without_gaps(cells), places)
            if plain is not None:
                self._latest = None if plain.type == pa.null() else plain.type
                return plain
        self.has_text_left = True
        return cells

    def _without_gaps(self, cells: pa.Array) -> pa.Array:
        are_gaps = compute.is_in(cells, pa.array(_GAPS))
        if not are_gaps.true_count:
            return cells
        self.gaps.update(cells.filter(are_gaps).unique().to_pylist())
        return only(compute.invert(are_gaps), cells)

    def _if_plain(self, cells: pa.Array, places: Places) -> pa.Array | None:
        """The values, if Arrow reads all as numbers, or all as ISO's times."""
        first = _first(cells.is_valid(), cells, places)
        if first is None:
            return pa.nulls(len(cells))
        if re.match(ISO, first.text):
            times = iso_times(cells, has_zone(first.text))
            return times and self._noted_times(times, first)
        if self._marks.decimal != "." and _holds(cells, b"."):
            return None
        numbers = cast_or_none(cells, pa.float64())
        if numbers is None or not farthest(numbers) < EXACT_LIMIT:
            return None
        self._note_numbers(numbers, _holds(cells, b"eE"), first)
        return numbers

    def _note(self, kind: str, first: Cell | None, count: int = 0) -> None:
        if first is not None:
            self._first.setdefault(kind, first)
            self._counts[kind] = self._counts.get(kind, 0) + count

    def _note_numbers(self, numbers: pa.Array, has_powers: bool, first: Cell) -> None:
        self._note("number", first, len(numbers) - numbers.null_count)
        self._farthest = max(self._farthest, farthest(numbers))
        if self._are_whole:
            is_rounded = has_powers and self._farthest > EXACT_IN_FLOAT32
            fractions = compute.not_equal(compute.trunc(numbers), numbers).true_count
            self._are_whole = not (fractions or is_rounded or self._farthest == np.inf)

    def _noted_times(self, times: pa.Array, first: Cell) -> pa.Array:
        self._note("zoned" if getattr(times.type, "tz", None) else "time", first)
        self._unit = max(self._unit, getattr(times.type, "unit", "D"), key=UNITS.index)
        return times

    def see(self, cells: pa.Array, places: Places) -> None:
        """Note the first cell of each kind. The table's decimal mark is settled."""
        if not pa.types.is_string(cells.type) or self._is_surely_text():
            return
        if self._need != "number":
            self._note("digits", _first(_matches(cells, _IDENTIFIER), cells, places))
        present = self._without_gaps(cells)
        if self._given.dates is None and self._if_plain(present, places) is not None:
            return
        cells = self._without_gaps(compute.utf8_trim_whitespace(present))
        steps = [self._see_numbers]
        if self._need != "label":
            steps += [self._see_truths, self._see_iso_times]
            steps.insert(0 if self._tries_dates_first else len(steps), self._see_dates)
        for step in steps:
            if cells.null_count < len(cells):
                cells = only(step(cells, places).is_null(), cells)
        count = len(cells) - cells.null_count
        self._note("text", _first(cells.is_valid(), cells, places), count)
        if len(self._texts) <= _MAX_CATEGORIES:
            self._texts.update(
                cells.drop_null().unique()[: _MAX_CATEGORIES + 1].to_pylist()
            )

    def _is_surely_text(self) -> bool:
        return self._need == "any" and (
            "text" in self._first or "digits" in self._first
        )

    # Each of these gives the values of the cells of its kind, and nulls for the others.

    def _see_numbers(self, cells: pa.Array, places: Places) -> pa.Array:
        mark = self._marks.decimal or "."
        self._may_group = self._may_group or proves(cells, mark)
        has_groups = _matches(cells, f"^{_grouped(_OTHER_MARK[mark])}$")
        self._note("grouped", _first(has_groups, cells, places))
        plain = self._plain_numbers(cells)
        numbers = plain.cast(pa.float64())
        if first := _first(numbers.is_valid(), cells, places):
            self._note_numbers(numbers, _holds(plain, b"eE"), first)
            is_far = compute.greater_equal(compute.abs(numbers), EXACT_LIMIT)
            is_long = compute.and_(is_far, _matches(plain, _LONG_WHOLE))
            self._note("long", _first(is_long, cells, places))
            if is_long.true_count and cast_or_none(plain, pa.int64()) is None:
                self._are_whole = False
            is_lost = compute.and_(compute.is_inf(numbers), _matches(plain, "[0-9]"))
            self._note("lost", _first(is_lost, cells, places))
        return numbers

    def _plain_numbers(self, cells: pa.Array) -> pa.Array:
        """With a decimal point and nothing between their thousands, or null."""
        mark = self._marks.decimal or "."
        groups = self._groups + _OTHER_MARK[mark]
        if _holds(cells, b"\xe2+"):
            cells = compute.replace_substring(cells, "\u2212", "-")
            cells = compute.replace_substring_regex(cells, r"^\+([0-9])", r"\1")
        if _holds(cells, groups.encode()):
            is_grouped = _matches(cells, rf"^{_grouped(groups)}([{mark}][0-9]*)?$")
            joined = compute.replace_substring_regex(cells, f"[{groups}]", "")
            cells = compute.if_else(is_grouped, joined, cells)
        if mark == ",":
            has_no_point = compute.invert(compute.match_substring(cells, "."))
            cells = compute.replace_substring(only(has_no_point, cells), ",", ".")
        return only(_matches(cells, _NUMBER), cells)

    def _see_truths(self, cells: pa.Array, places: Places) -> pa.Array:
        truths = _truths(cells)
        self._note("truth", _first(truths.is_valid(), cells, places))
        return truths

    def _see_iso_times(self, cells: pa.Array, places: Places) -> pa.Array:
        found = pa.nulls(len(cells), pa.bool_())
        for zoned in (False, True):
            own = respelt(cells, zoned)
            first = _first(own.is_valid(), cells, places)
            if first and (times := iso_times(own, zoned)):
                found = compute.coalesce(found, only(own.is_valid(), own.is_valid()))
                self._noted_times(times, first)
            elif first:
                row = first_fault(own, zoned)
                self._note("no time", Cell(partial(places, row), cells[row].as_py()))
        return found

    def _see_dates(self, cells: pa.Array, places: Places) -> pa.Array:
        first = _first(cells.is_valid(), cells, places)
        assert first is not None
        forms = self._forms
        if forms is None:
            forms = [self._given.dates] if self._given.dates else _DATES + _SHORT_DATES
            alone = pa.array([first.text])
            forms = [form for form in forms if not _dates(alone, form).null_count]
        by_form = {form: _dates(cells, form) for form in forms}
        fewest = min((own.null_count for own in by_form.values()), default=None)
        self._forms = [form for form in forms if by_form[form].null_count == fewest]
        if not self._forms:
            return pa.nulls(len(cells))
        times = by_form[self._forms[0]]
        self._note("date", _first(times.is_valid(), cells, places))
        # Two forms do no harm where they agree, as on the 1st of January.
        for form in self._forms[1:]:
            self._note(
                "either", _first(compute.not_equal(times, by_form[form]), cells, places)
            )
        has_clock = compute.not_equal(compute.floor_temporal(times, unit="day"), times)
        if has_clock.true_count or _holds(cells, b":"):
            self._unit = max(self._unit, "s", key=UNITS.index)
        return times

    def settle(self, decisions: Decisions) -> None:
        """Fix `type`, and say what stands in the way of the one that is needed."""
        first = self._first
        kinds = first.keys() & {"number", "truth", "time", "zoned", "date", "text"}
        if not kinds and (unit := self._given.unit_of(self.name)) in UNITS:
            self.type = pa.date32() if unit == "D" else pa.timestamp(unit)
            return
        has_numbers = bool(kinds) or self._given.dtype_of(self.name) is not None
        if self._need != "number" and (not has_numbers or "digits" in first):
            return
        if kinds <= {"number", "truth"}:
            self._settle_numbers(decisions)
        elif kinds in ({"time"}, {"zoned"}, {"date"}):
            self.type = pa.date32() if self._unit == "D" else pa.timestamp(self._unit)
            self._check_dates(decisions)
        elif self._need == "number":
            self._refuse_text(decisions)
        elif self._need == "label" and "number" in kinds:
            cell = first["text"]
            complaint = f"the label {cell} is not a number, in a column of numbers"
            decisions.add(cell.place, complaint, categorical=[self.name])

    def _settle_numbers(self, decisions: Decisions) -> None:
        first = self._first
        if "number" not in first:
            self.type = pa.bool_() if "truth" in first else pa.float64()
        elif self._are_bytes and self._need == "number":
            self.type = pa.uint8()  # the features get their own dtype
        elif not self._are_whole or (
            self._farthest >= EXACT_LIMIT and "long" not in first
        ):
            self.type = pa.float64()
        else:
            self.type = pa.int32() if self._farthest <= INT32_MAX else pa.int64()
        is_float = self.type == pa.float64()
        if cell := first.get("lost") or (is_float and first.get("long")):
            complaint = f"in column {self.name!r}, {cell} is too large to keep exactly"
            decisions.leave_out(self.name, cell.place, complaint)
        if (cell := first.get("grouped")) and not self._may_group:
            mark = self._marks.decimal or "."
            complaint = (
                f"column {self.name!r} holds {cell}, but the decimal mark is {mark!r}"
            )
            decisions.add(cell.place, complaint, thousands=_OTHER_MARK[mark])

    def _check_dates(self, decisions: Decisions) -> None:
        forms = self._forms or []
        if "date" not in self._first or self._given.dates is not None:
            return
        if len(forms) > 1 and "either" in self._first:
            cell = self._first["either"]
            choices = " or ".join(option("dates", form) for form in forms)
            raise cell.place().error(
                f"in column {self.name!r}, the date {cell} could be read in several "
                f"ways. Pass {choices}"
            )
        if forms[0] in _SHORT_DATES:
            cell = self._first["date"]
            complaint = f"in column {self.name!r}, the date {cell} has no century"
            decisions.add(cell.place, complaint, dates=forms[0])

    def _refuse_text(self, decisions: Decisions) -> None:
        first = self._first
        kinds = ("no time", "text", "zoned", "time", "date")
        cell = next(first[kind] for kind in kinds if kind in first)
        holds = f"column {self.name!r} holds {cell}"
        wordy = sum(len(text.split()) >= _WORDS_OF_PROSE for text in self._texts)
        if first.keys() & {"no time", "zoned", "time", "date"} or is_time(cell.text):
            complaint = (
                f"{holds}, which is no time or is unlike the others (their format can "
                f"be given in {option('dates')})"
            )
            decisions.leave_out(self.name, cell.place, complaint)
        elif is_number(cell.text) and "number" in first:
            complaint = f"{holds}, but the decimal mark is {self._marks.decimal!r}"
            decisions.leave_out(self.name, cell.place, complaint)
        elif self._counts["number"] > self._counts["text"]:
            complaint = f"{holds}, which is not a number, among numbers"
            if re.fullmatch(r"\(.*[0-9]\)|.*[0-9]-", cell.text):
                complaint += " (a negative one starts with its minus sign)"
            decisions.leave_out(self.name, cell.place, complaint)
        elif 2 * wordy > len(self._texts):
            decisions.add(cell.place, f"{holds}, which is text", text=[self.name])
        elif len(self._texts) > _MAX_CATEGORIES:
            decisions.leave_out(self.name, cell.place, f"{holds}, and much other text")
        else:
            decisions.add(
                cell.place, f"{holds}, which is text", categorical=[self.name]
            )
            if "" in self.gaps and self._given.missing is None:
                decisions.add(
                    cell.place, f"column {self.name!r} has gaps", missing="nan"
                )

    @property
    def form(self) -> str | None:
        """The format of its dates, if it has some."""
        return self._forms[0] if self._forms and self.has_dates else None

    @property
    def has_dates(self) -> bool:
        return "date" in self._first

    def as_floats(self, cells: pa.Array) -> np.ndarray:
        """A block from `first_pass`, with NaN for whatever is no number."""
        if pa.types.is_string(cells.type):
            cells = self._plain_numbers(cells)
        if pa.types.is_temporal(cells.type):
            cells = pa.nulls(len(cells))
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def cast(self, cells: pa.Array) -> pa.Array:
        """A block from `first_pass`, in the column's type."""
        kind = self.type
        if cells.type == kind:
            return cells
        if not pa.types.is_string(cells.type):
            return cells.cast(kind, safe=pa.types.is_temporal(kind))
        cells = self._without_gaps(compute.utf8_trim_whitespace(cells))
        if self._forms and self.has_dates:
            return _dates(cells, self._forms[0]).cast(kind)
        if pa.types.is_temporal(kind):
            zoned = "zoned" in self._first
            times = iso_times(cells, zoned) or iso_times(respelt(cells, zoned), zoned)
            return (times or pa.nulls(len(cells))).cast(kind)
        is_plain = self._marks.decimal == "." and "long" not in self._first
        values = cast_or_none(cells, pa.float64()) if is_plain else None
        if values is None:
            plain = self._plain_numbers(cells)
            values = plain.cast(pa.float64())
            if "long" in self._first and kind == pa.int64():
                values = cast_or_none(plain, kind) or values
            values = compute.coalesce(values, _truths(cells).cast(values.type))
        return values.cast(kind, safe=False)


def farthest(numbers: pa.Array) -> float:
    """The largest size. It is NaN if any is, as one that is spelt "NAN" would be."""
    values = (numbers.fill_null(0) if numbers.null_count else numbers).to_numpy()
    return np.abs(values).max(initial=0).item()


def _truths(cells: pa.Array) -> pa.Array:
    places = compute.index_in(compute.ascii_lower(cells), pa.array(["false", "true"]))
    return places.cast(pa.bool_())


def _dates(cells: pa.Array, form: str) -> pa.Array:
    """The times in a form of `strptime`'s, to which a clock may be added, or nulls."""
    times = pa.nulls(len(cells), pa.timestamp("s"))
    for clock in _CLOCKS:
        if times.null_count > cells.null_count:
            found = compute.strptime(cells, form + clock, "s", error_is_null=True)
            times = compute.coalesce(times, found.cast(times.type))
    return only(compute.greater_equal(times, _YEAR_1000), times)  # %Y takes "24" too
