"""Finding where a table's data starts, and what its columns are called."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.messages import option, options
from .._options import Options
from .cells import MISSING, is_value, kind_of
from .delimited import DelimitedFile, Row, column_named, find_column
from .numbers import is_number
from .text import Position

HEAD_ROWS = 50  # how many are looked at

_NO_COINCIDENCE = 8  # cells that count up from 0


class Heading(NamedTuple):
    """The columns of a table.

    Attributes:
        place: The header's line, or the first row's if there is no header.
        first_line: Where the data starts.
        names: Each column's name, or its number if there is no header.
        label: The place of the label's column, if there is one.
    """

    place: Position
    first_line: int
    names: list[str]
    label: int | None


def find_header(table: DelimitedFile, given: Options) -> Heading:
    """If the user named no label and no column is called so, the label is `None`."""
    head = list(itertools.islice(table, HEAD_ROWS))
    if not head:
        raise ValueError(
            f"{table.file.where} has no values. Check that it is the right file."
        )
    if any(len(row.cells) > 1 for row in head):
        head = list(itertools.dropwhile(lambda row: _is_title(row, head), head)) or head
    wanted = given.label_column or "label"
    if wanted.isdigit():
        return _by_position(head, int(wanted), given)
    if wanted.lower() == "none":
        return _by_position(head, None, given)

    for row in head:
        label = find_column(wanted, row.cells)
        if label is not None:
            return _header_in(row, label)
        if all(is_number(cell) for cell in row.cells if cell):
            break
    if given.label_column is None and _has_names(head):
        return _by_position(head, None, given)
    raise head[0].place.error(
        f"expected one column named {wanted!r}, but the row starts "
        f"{head[0].cells[:6]}. Pass {option('label_column')} with a name or a number "
        f"from 0, or {option('label_column', 'none')}"
    )


def _is_title(row: Row, head: list[Row]) -> bool:
    """A spreadsheet pads its title with empty cells, as it does a row with gaps."""
    if len(row.cells) > 1 or is_number(row.cells[0]):
        return False
    return row.width == 1 or not _is_like_its_column(row, 0, head)


def _has_names(head: list[Row]) -> bool:
    """Whether the first row has no number, and is mostly unlike the rows below."""
    row = head[0]
    if any(map(is_number, row.cells)):
        return False
    filled = [at for at, cell in enumerate(row.cells) if cell]
    alike = sum(_is_like_its_column(row, at, head) for at in filled)
    return 2 * alike <= len(filled)


def _is_like_its_column(row: Row, at: int, head: list[Row]) -> bool:
    cell = row.cells[at]
    others = [x.cells[at] for x in head if x is not row and at < len(x.cells)]
    if cell in MISSING or cell in others:
        return True
    return is_value(cell) and kind_of(cell) in map(kind_of, others)


def _header_in(row: Row, label: int | None) -> Heading:
    return Heading(row.place, row.place.number + 1, row.cells, label)


def _by_position(head: list[Row], label: int | None, given: Options) -> Heading:
    head = _without_wordy_titles(head)
    row = head[0]
    if label is not None and label >= len(row.cells):
        raise row.place.error(
            f"there is no column {label}, counting from 0. Pass "
            f"{option('label_column')} with a number below {len(row.cells)}"
        )
    named = [*(given.fields or ()), *(given.categorical or ()), *(given.text or ())]
    names_a_column = any(
        find_column(name, row.cells) is not None for name in named if not name.isdigit()
    )
    if names_a_column:
        return _header_in(row, label)
    numbers_a_column = any(name.isdigit() and name not in row.cells for name in named)
    if not numbers_a_column:
        if _has_names(head):
            return _header_in(row, label)
        _check_is_not_numbering(head)
        _check_is_a_sample(head, label)
    names = [str(at) for at in range(_width(head))]
    return Heading(row.place, row.place.number, names, label)


def _without_wordy_titles(head: list[Row]) -> list[Row]:
    """Drop leading rows of text that are narrower than a header which follows them."""
    widths = collections.Counter(len(row.cells) for row in head)
    ((usual, _),) = widths.most_common(1)
    for at, row in enumerate(head):
        if not _has_names(head[at:]):
            break
        if len(row.cells) >= usual:
            return head[at:]
    return head


def _check_is_not_numbering(head: list[Row]) -> None:
    """pandas saves a frame with no names under the header `0,1,2`."""
    first = head[0]
    has_index = first.cells[0] == ""
    cells = first.cells[has_index:]
    if len(cells) < 2 or cells != list(map(str, range(len(cells)))):
        return
    has_fractions = any("." in cell for row in head[1:] for cell in row.cells[1:])
    if has_index or has_fractions or len(cells) >= _NO_COINCIDENCE:
        raise first.place.error(
            "this row could be the header or a sample. If it is the header, remove it; "
            "if not, add one with names"
        )


def _check_is_a_sample(head: list[Row], label: int | None) -> None:
    """Raise if the first row, which has numbers, has text that looks like a name."""
    first = head[0]
    for at, cell in enumerate(first.cells):
        if cell in MISSING or is_value(cell):
            continue
        column = [row.cells[at] for row in head if at < len(row.cells)]
        if column.count(cell) > 1:
            continue
        if at != label:
            fix = options({"categorical": [cell]})
        elif len(set(column)) < len(column):
            fix = option("label_column", cell)
        else:
            continue  # every label so far is new, so this one is nothing special
        raise first.place.error(
            "this row could be the header or a sample. If it is the header, pass "
            f"{fix}; if not, add a header"
        )


def _width(head: list[Row]) -> int:
    """The columns of a table with no header, whose first row may end in empty cells."""
    fullest = max(len(row.cells) for row in head)
    return min(fullest, head[0].width)


def wanted_columns(
    columns: Sequence[str], given: Options, where: str
) -> tuple[list[str], str | None]:
    """The columns to read, and the one among them that becomes the field `label`."""
    label = _label_column(columns, given, where)
    wanted = list(columns)
    if given.fields is not None:
        # The label may go by its column's name, or by its field's.
        names = [label if x == "label" and label else x for x in given.fields]
        wanted = [columns[column_named(name, columns, where)] for name in names]
        if given.label_column is not None and label is not None:
            wanted.append(label)
    if label not in wanted:
        label = None
    if label not in (None, "label") and "label" in wanted:
        raise ValueError(
            f"In {where}, {label!r} would replace the column 'label'. Leave that out "
            f"with {option('fields', [x for x in wanted if x != 'label'])}."
        )
    return list(dict.fromkeys(wanted)), label


def _label_column(columns: Sequence[str], given: Options, where: str) -> str | None:
    named = given.label_column
    place = find_column(named or "label", columns)
    if place is not None:
        return columns[place]
    if named is None or named.lower() == "none":
        return None
    if named.isdigit() and int(named) < len(columns):
        return columns[int(named)]
    return columns[column_named(named, columns, where)]
