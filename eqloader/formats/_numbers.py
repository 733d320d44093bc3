"""Numbers in a table, with a decimal mark that is established and never guessed."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from .._core.messages import option
from ._table import Row, Table

_PLAIN = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_ROW = re.compile(rf"{_PLAIN}(?:\0{_PLAIN})*+")
_NUMBER = re.compile(r"[-+\u2212]?[0-9.,]*[0-9][.,]?([eE][-+]?[0-9]+)?")
_GROUPED = {
    m: re.compile(rf"[-+\u2212]?[1-9][0-9]{{0,2}}(\{m}[0-9]{{3}})+") for m in ".,"
}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def decimal_mark(table: Table, rows: Iterable[Row]) -> str:
    """The mark that the cells prove. `1,234` proves nothing, and `1,25` does."""
    doubtful = {}
    for line, cells in rows:
        text = "".join(cells)
        for cell in cells if "." in text or "," in text else ():
            marks = [char for char in cell if char in ".,"]
            if marks and is_number(cell):
                if not _GROUPED[marks[-1]].fullmatch(cell):
                    return marks[-1]
                doubtful.setdefault(marks[-1], (line, cell))
    if (
        table.delimiter != ";"
    ):  # where commas are the decimal mark, files use semicolons
        doubtful.pop(".", None)
    for mark, (line, cell) in doubtful.items():
        raise table.error(
            line,
            f"in {cell!r}, {mark!r} could mark decimals or thousands. Say which mark "
            f"is the decimal one, with {option('decimal', ',')} or "
            f"{option('decimal', '.')}",
        )
    return "."


def parse(
    table: Table,
    line: int,
    cells: list[str],
    names: Sequence[str],
    decimal: str,
    given: bool,
) -> np.ndarray:
    """One row as float64. Thousands may be grouped only if the mark was `given`."""
    text = "\0".join(cells)
    if not (decimal == "." and _ROW.fullmatch(text)):
        cells = [_respell(cell, decimal, given) for cell in cells]
        if not _ROW.fullmatch("\0".join(cells)):
            at = next(at for at, cell in enumerate(cells) if not _ROW.fullmatch(cell))
            raise table.error(
                line, _complaint(text.split("\0")[at], names[at], decimal)
            )
    values = np.array(cells, np.float64)
    for at in np.flatnonzero(np.abs(values) >= 2**53):
        if np.isinf(values[at]) or cells[at].lstrip("+-").isdigit():
            raise table.error(line, f"{cells[at]} is too large to hold exactly")
    return values


def _respell(cell: str, decimal: str, given: bool) -> str:
    other = "," if decimal == "." else "."
    if other in cell:
        whole, mark, fraction = cell.partition(decimal)
        if not (_GROUPED[other].fullmatch(whole) and (given or mark)):
            return ""
        cell = whole.replace(other, "") + mark + fraction
    return cell.replace(",", ".").replace("\u2212", "-")


def _complaint(cell: str, name: str, decimal: str) -> str:
    if not cell:
        return f"column {name!r} is empty. Fill it in, or remove the row"
    if is_number(cell):
        return (
            f"column {name!r} holds {cell!r}, but the decimal mark is {decimal!r}. If "
            f"the other mark groups thousands, pass {option('decimal', decimal)}"
        )
    return (
        f"column {name!r} holds {cell!r}, which is not a number. Correct it, or choose "
        f"columns with {option('fields')}"
    )
