"""From the cells of delimited text to a `Table`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._core.fields import UNKNOWN_TYPE
from ..._core.messages import few, option
from .._options import Options
from .base import (
    Choice,
    Decisions,
    Kept,
    Places,
    Rows,
    Table,
    choose,
    columns_named,
    compute,
)
from .delimited import DelimitedFile, Expected
from .header import Heading, find_header
from .spelling import MISSING, Marks, Need, Spelling

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read_delimited(
    files: Iterable[DelimitedFile], given: Options, decisions: Decisions
) -> Table:
    """The rows of some files, which have one header."""
    files = iter(files)
    first = next(files)
    heading = find_header(first, given)
    names = heading.names
    label = None if heading.label is None else names[heading.label]
    where = first.file.where
    like = given.like
    if like and like.columns and (given.label_column or "").isdigit():
        # A competition's test set has no label, so a feature takes its place.
        is_feature = label in like.columns or len(names) <= len(like.columns)
        label = None if is_feature else label
    choice = choose(names, label, given, where, stacks=True)
    is_chosen = (given.label_column, given.features, given.like) != (None, None, None)
    if label is None and not is_chosen:
        complaint = "no column is named 'label'"
        decisions.add(lambda: heading.place, complaint, label_column="none")
    if choice.wanted == [label]:
        raise ValueError(
            f"{where} has no columns but the label's. To read that as a feature, pass "
            f"{option('label_column', 'none')}."
        )
    cells = Cells(choice, given, where)
    # A row with no label is no sample, but in a test set, each row needs a prediction.
    blanks = "drop" if label is not None else "keep" if given.missing else "ask"

    def rows_of(
        file: DelimitedFile, own: Heading, is_typed: bool = True
    ) -> Iterator[Rows]:
        if own.names != names:
            raise own.place.error(
                f"the columns are not those of {where}. Pack the files one at a time"
            )
        expect = partial(cells.expected, names if is_typed else [], file.delimiter)
        for block in file.blocks(own.first_line, len(names), blanks, expect):
            yield Rows(dict(zip(names, block.columns, strict=True)), block.places)

    cells.add(rows_of(first, heading))
    for file in files:
        cells.add(rows_of(file, find_header(file, given)))
    if cells.marks.is_in_doubt(first.delimiter):  # the other columns may settle it
        for columns, places in rows_of(first, heading, is_typed=False):
            for name in columns.keys() - choice.wanted:
                cells.marks.see(columns[name], places)
    table = cells.table(first.delimiter, decisions)
    quoting = {} if first.quotes else {"quoting": "none"}
    return table._replace(proved={**table.proved, **quoting})


class Cells:
    """Takes columns of text, and gives them back with their types."""

    def __init__(self, choice: Choice, given: Options, where: str) -> None:
        self.marks = Marks(given)
        self._proved: dict[str, str] = {}
        self._choice = choice
        self._given = given
        self._where = where
        self._kept = Kept()
        self._coded = {name for name in choice.wanted if name in choice.categorical}
        self._texts = set(columns_named(given.text or (), choice.wanted))
        self._needs: dict[str, Need] = dict.fromkeys(choice.wanted, "any")
        self._needs |= dict.fromkeys(choice.stacked, "number")
        for name, kind in given.like.types.items() if given.like else ():
            for own in columns_named([name], choice.wanted):
                if self._needs[own] == "any" and kind == UNKNOWN_TYPE:
                    self._texts.add(own)
        if choice.label is not None:
            self._needs[choice.label] = "label"
            if given.classes is not None:
                self._coded.add(choice.label)
        self._spellings = {
            name: Spelling(name, need, self.marks, given)
            for name, need in self._needs.items()
            if name not in self._coded and name not in self._texts
        }
        self._last: Rows | None = None
        self._gaps: dict[str, pa.Array] = {}  # for each column that gets codes

    def numbers(self) -> list[str]:
        """The columns that can only be numbers or times."""
        return [name for name in self._spellings if self._needs[name] == "number"]

    def expected(self, names: Sequence[str], delimiter: str, text: bytes) -> Expected:
        digits = b"0123456789\r\n" + delimiter.encode()
        has_digits_only = not any(
            own.translate(None, digits) for own in (text[:999], text)
        )
        has_points = not has_digits_only and b"." in text
        spellings = {at: self._spellings.get(name) for at, name in enumerate(names)}
        types = {
            at: kind
            for at, own in spellings.items()
            if own and (kind := own.expected(has_digits_only, has_points))
        }
        return Expected(types, set().union(*(x.gaps for x in self._spellings.values())))

    def add(self, batches: Iterable[Rows]) -> None:
        for columns, places in batches:
            own = {name: columns[name] for name in self._choice.wanted}
            length = len(next(iter(columns.values())))
            self._last = Rows(own, lambda _, at=places, row=length - 1: at(row))
            own = {x: self._first_pass(x, cells, places) for x, cells in own.items()}
            self._kept.add(own, length, places)

    def _first_pass(self, name: str, cells: pa.Array, places: Places) -> pa.Array:
        """Labels and categories are few, so only the distinct ones are read."""
        spelling = self._spellings.get(name)
        if name not in self._coded and name != self._choice.label:
            return cells if spelling is None else spelling.first_pass(cells, places)
        cells = cells.dictionary_encode()
        if spelling is not None:
            spelling.first_pass(*_distinct(cells, places))
        return cells

    def table(self, delimiter: str, decisions: Decisions) -> Table:
        if self._last is None:
            raise ValueError(f"{self._where} has a header, but no rows.")
        if self.marks.decimal is not None and delimiter != ",":
            self._proved["decimal"] = self.marks.decimal
        self.marks.settle(delimiter)
        spellings = self._spellings
        left = [name for name, own in spellings.items() if own.has_text_left]
        for columns, places in self._kept.batches(left) if left else ():
            for name in left:
                spellings[name].see(*_distinct(columns[name], places))
        self._refuse_totals(self._last)
        for spelling in spellings.values():
            spelling.settle(decisions)
        self._check_dates()
        types = dict.fromkeys(self._choice.wanted, pa.string())
        types |= {name: spelling.type for name, spelling in spellings.items()}
        choice = self._choice
        if choice.label is not None and types[choice.label] == pa.string():
            self._coded.add(choice.label)
        self._gaps = {name: self._gaps_among_codes(name, types) for name in self._coded}
        # Text that was to be numbers has had its complaint.
        refused = {name for name in self.numbers() if types[name] == pa.string()}
        stacked = [name for name in choice.stacked if name not in refused]
        choice = choice._replace(stacked=stacked)
        length = self._kept.length
        return Table(
            self._where, length, choice, types, self._batches, proved=self._proved
        )

    def _check_dates(self) -> None:
        given = self._given
        forms = {x.name: x.form for x in self._spellings.values() if x.form}
        if len(set(forms.values())) == 1:
            self._proved["dates"] = min(forms.values())
        if given.dates and not forms:
            raise ValueError(
                f"No column of {self._where} starts with a time in the format of "
                f"{option('dates', given.dates)}. Correct it, or leave it out."
            )
        is_digits = re.fullmatch("(%[YymdjHMS])+", given.dates or "")
        if is_digits and len(forms) > 1 and given.features is None:
            raise ValueError(
                f"In {self._where}, the columns {few(forms)} all fit "
                f"{option('dates', given.dates)}. Name the columns of numbers in "
                f"{option('features')}."
            )

    def _gaps_among_codes(self, name: str, types: dict[str, pa.DataType]) -> pa.Array:
        """`NA` is a category, unless the table's numbers show it to spell a gap."""
        given = self._given
        known = given.classes if name == self._choice.label else given.codes_of(name)
        if known is not None:
            gaps = MISSING.difference(known)
        else:
            typed = (
                x for x in self._spellings.values() if types[x.name] != pa.string()
            )
            gaps = MISSING & set().union(*(spelling.gaps for spelling in typed))
        return pa.array(sorted({"", *gaps}))

    def _batches(self, names: Sequence[str]) -> Iterator[Rows]:
        for columns, places in self._kept.batches(names):
            yield Rows(
                {name: self._cast(name, columns[name]) for name in names}, places
            )

    def _cast(self, name: str, cells: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(cells.type):
            values = self._cast(name, cells.dictionary)
            if name in self._coded:
                return pa.DictionaryArray.from_arrays(cells.indices, values)
            return values.take(cells.indices)
        if name in self._gaps:
            are_gaps = compute.is_in(cells, self._gaps[name])
            if are_gaps.true_count:
                return compute.if_else(are_gaps, pa.scalar(None, cells.type), cells)
        if name in self._coded or name in self._texts:
            return cells
        spelling = self._spellings[name]
        if spelling.type == pa.string():
            return cells if cells.type == pa.string() else pa.repeat("", len(cells))
        try:
            return spelling.cast(cells)
        except pa.ArrowInvalid:
            raise ValueError(
                f"In {self._where}, no unit holds all the times of column {name!r}. "
                f"Round them, or leave the column out with {option('fields')}."
            ) from None

    def _refuse_totals(self, last: Rows) -> None:
        """A spreadsheet's last row may say that it is the sum of the others, and be."""
        words = [str(column[-1].as_py()) for column in last.columns.values()]
        word = next(filter(_TOTAL.fullmatch, words), None)
        sums = dict.fromkeys(self.numbers(), 0.0)
        ends = sums.copy()
        for columns, _ in self._kept.batches(list(sums)) if word else ():
            for name, cells in columns.items():
                values = self._spellings[name].as_floats(cells)
                sums[name] += np.nansum(values)
                ends[name] = values[-1]
        agree = [
            np.isclose(sums[name], 2 * end) for name, end in ends.items() if end > 0
        ]
        if word and self._kept.length > 1 and agree and all(agree):
            raise last.places(0).error(
                f"the row {word!r} is the total of the others. Remove it"
            )


def _distinct(cells: pa.Array, places: Places) -> tuple[pa.Array, Places]:
    """The values of a column that has a dictionary, with the first place of each."""
    if not pa.types.is_dictionary(cells.type):
        return cells, places
    return cells.dictionary, lambda at: places(compute.index(cells.indices, at).as_py())
