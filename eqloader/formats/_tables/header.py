"""Finding where a table's data starts, and what its columns are called."""

import collections
import itertools
from typing import NamedTuple

from ..._core.messages import option
from .._options import Options
from .base import distinct_names, find_column
from .delimited import DelimitedFile, Row
from .spelling import MISSING, is_number, is_time, is_truth
from .text import Position

HEAD_ROWS = 50  # how many are looked at

_VALUES = (is_number, is_truth, is_time)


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
    rows = itertools.islice(table, HEAD_ROWS)
    head = [row._replace(cells=list(map(str.strip, row.cells))) for row in rows]
    if not head:
        raise ValueError(
            f"{table.file.where} has no values. Check that it is the right file."
        )
    if any(len(row.cells) > 1 for row in head):
        rows = itertools.dropwhile(lambda row: _is_title(row, head, given), head)
        head = list(rows) or head
    wanted = given.label_column or "label"
    if wanted.isdigit():
        return _by_position(head, int(wanted), given)
    if wanted.lower() == "none":
        return _by_position(head, None, given)

    is_needless = given.like is not None or given.features is not None
    fullest = max(len(row.cells) for row in head)
    for row in head if given.header is not False else ():
        label = find_column(wanted, row.cells)
        if label is not None:
            return _header_in(row, label, head)
        if all(is_number(cell) for cell in row.cells if cell):
            break
        # Further down, a cell that holds the label's name is data.
        may_start = is_needless or given.header or any(map(is_number, row.cells))
        if len(row.cells) == fullest and may_start:
            break
    if given.label_column is None:
        is_needless |= given.header is not None or _has_names(head)
    if is_needless and (given.label_column is None or given.like is not None):
        return _by_position(head, None, given)
    raise head[0].place.error(
        f"expected one column named {wanted!r}, but the row starts "
        f"{head[0].cells[:6]}. Pass {option('label_column')} with a name or a number "
        f"from 0, or {option('label_column', 'none')}"
    )


def _is_title(row: Row, head: list[Row], given: Options) -> bool:
    """A spreadsheet pads its title with empty cells, as it does a row with gaps."""
    if len(row.cells) > 1 or is_number(row.cells[0]):
        return False
    if row.width > 1 and given.header is not None:
        below = head[head.index(row) + 1 :]
        return given.header and bool(below) and _has_names(below)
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
    return any(test(cell) and any(map(test, others)) for test in _VALUES)


def _header_in(row: Row, label: int | None, head: list[Row]) -> Heading:
    width = _width(head[head.index(row) :])
    names = distinct_names(row.filled(width))
    return Heading(row.place, row.place.number + row.lines, names, label)


def _by_position(head: list[Row], label: int | None, given: Options) -> Heading:
    if given.header is not False:
        head = _without_wordy_titles(head)
    row = head[0]
    if label is not None and label >= len(row.cells):
        raise row.place.error(
            f"there is no column {label}, counting from 0. Pass "
            f"{option('label_column')} with a number below {len(row.cells)}"
        )
    if _is_header(head, label, given):
        return _header_in(row, label, head)
    names = [str(at) for at in range(_width(head))]
    return Heading(row.place, row.place.number, names, label)


def _is_header(head: list[Row], label: int | None, given: Options) -> bool:
    if given.header is not None:
        return given.header
    first = head[0]
    lists = (given.fields, given.features, given.categorical, given.text)
    named = [name for names in lists for name in names or ()]
    if any(find_column(x, first.cells) is not None for x in named if not x.isdigit()):
        return True
    if _counts_up(head):  # as pandas names the columns of an array
        has_index = first.cells[0] == ""
        others = (cell for row in head[1:] for cell in row.cells)
        if has_index or (len(first.cells) > 2 and not all(map(str.isdigit, others))):
            return True
    elif any(name.isdigit() and name not in first.cells for name in named):
        return False
    elif _has_names(head):
        return True
    elif not _has_a_name(head, label):
        return False
    raise first.place.error(
        "this row could be the header or a sample. If it is the header, pass "
        f"{option('header', True)}, and otherwise {option('header', False)}"
    )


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


def _counts_up(head: list[Row]) -> bool:
    first = head[0].cells
    if first == ["0"]:
        return len(head) > 1 and not any(row.cells[0].isdigit() for row in head[1:])
    cells = first[first[0] == "" :]
    return bool(cells) and cells == list(map(str, range(len(cells))))


def _has_a_name(head: list[Row], label: int | None) -> bool:
    """Whether the first row, which has numbers, has text that looks like a name."""
    for at, cell in enumerate(head[0].cells):
        if cell in MISSING or any(test(cell) for test in _VALUES):
            continue
        column = [row.cells[at] for row in head if at < len(row.cells)]
        # If every label so far is new, this one is nothing special.
        if column.count(cell) == 1 and (at != label or len(set(column)) < len(column)):
            return True
    return False


def _width(head: list[Row]) -> int:
    """The columns of a table, whose first row may end in empty cells."""
    fullest = max(len(row.cells) for row in head)
    return min(fullest, head[0].width)
