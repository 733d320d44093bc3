"""A table of numbers with a label column."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .._core.checks import one_of
from .._core.messages import either, option
from . import _numbers
from ._labels import number_labels
from ._stream import Record, Stream, find_column
from ._table import Row, Table

_TITLE_ROWS = 50


def read_csv(
    path: Path,
    label_column: str | None = None,
    classes: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
    shape: Sequence[int] | None = None,
    decimal: str | None = None,
) -> Stream:
    """The fields `features` (`image`, given a shape) and `label`.

    The file is read through once to check it and to choose the narrowest exact dtype,
    so memory does not grow with it.
    """
    table = Table(path)
    layout = _Layout(table, "label" if label_column is None else label_column, fields)
    given = one_of("decimal", decimal, None, ".", ",") is not None
    mark = decimal or _numbers.decimal_mark(table, layout.rows())
    names = [layout.header[at] for at in layout.features]
    if shape is not None and math.prod(shape) != len(names):
        raise ValueError(
            f"{path} has {len(names)} features, which do not make {shape}."
        )

    def parsed() -> Iterator[tuple[int, np.ndarray, str]]:
        for line, cells in layout.rows():
            features = [cells[at] for at in layout.features]
            label = "" if layout.label is None else cells[layout.label]
            yield line, _numbers.parse(table, line, features, names, mark, given), label

    length, low, high, whole = 0, 0.0, 0.0, True
    first_lines: dict[str, int] = {}
    regression = False  # some label is a fraction, so labels are values and not classes
    for line, values, label in parsed():
        length, whole = length + 1, whole and bool((values == np.rint(values)).all())
        low, high = min(low, values.min()), max(high, values.max())
        if regression or (
            classes is None and _numbers.is_number(label) and not label.isdigit()
        ):
            regression |= (
                _numbers.parse(table, line, [label], ["label"], mark, given)[0] % 1 != 0
            )
        if not regression:
            first_lines.setdefault(label, line)
    if not length:
        raise ValueError(f"{path} has a header, but no rows.")
    numbers = {}
    if layout.label is not None and not regression:
        numbers, classes = number_labels(table, first_lines, classes)
    fitting = (
        t
        for t in ("u1", "i4", "i8")
        if np.iinfo(t).min <= low and high <= np.iinfo(t).max
    )
    dtype = next(fitting, "f8") if whole else "f8"

    def records() -> Iterator[Record]:
        for line, values, label in parsed():
            values = values.astype(dtype)
            sample = (
                {"features": values}
                if shape is None
                else {"image": values.reshape(shape)}
            )
            if regression:
                (sample["label"],) = _numbers.parse(
                    table, line, [label], ["label"], mark, given
                )
            elif numbers:
                sample["label"] = np.array(numbers[label], np.int32)
            yield None, sample

    return Stream(records, length, classes, {"columns": names})


class _Layout:
    """Where a table's data starts, and which columns are which."""

    def __init__(self, table: Table, label: str, fields: Sequence[str] | None) -> None:
        self._table = table
        head = list(itertools.islice(table, _TITLE_ROWS))
        self._first, self.header, self.label = self._find_header(head, label)
        self.features = [at for at in range(len(self.header)) if at != self.label]
        if fields is not None:
            self.features = [self._place(name) for name in fields]
            self.features = [at for at in self.features if at != self.label]
        for at in [at for at in self.features if not self.header[at]]:
            # pandas and R save row numbers under no name. They would leak the order.
            cells = [
                cells[at] for _, cells in itertools.islice(self.rows(), _TITLE_ROWS)
            ]
            if any(cells) and not (at == 0 and all(map(str.isdigit, cells))):
                raise table.error(
                    self._first - 1, f"column {at + 1} has values but no name"
                )
            self.features.remove(at)
        if not self.features:
            raise ValueError(f"{table.path} has no columns but the label's.")

    def _find_header(
        self, head: list[Row], label: str
    ) -> tuple[int, list[str], int | None]:
        by_name = not label.isdigit() and label.lower() != "none"
        for line, cells in head:
            numeric = [_numbers.is_number(cell) for cell in cells if cell]
            if (
                len(numeric) == 1
                and not any(numeric)
                and any(len(c) > 1 for _, c in head)
            ):
                continue  # a title
            if by_name and (place := find_column(label, cells)) is not None:
                return line + 1, cells, place
            if not by_name:
                place = int(label) if label.isdigit() else None
                if place is not None and place >= len(cells):
                    raise self._table.error(
                        line, f"there is no column {place}, counting from 0"
                    )
                if not any(numeric):
                    return line + 1, cells, place
                names = [
                    c[place] for _, c in head if place is not None and place < len(c)
                ]
                if (
                    place is not None
                    and not numeric[min(place, len(numeric) - 1)]
                    and names.count(cells[place]) == 1
                    and len(set(names)) < len(names)
                ):
                    raise self._table.error(
                        line,
                        "this row could be the header or a sample. If it is the "
                        f"header, pass {option('label_column', cells[place])}; if "
                        "not, add a header",
                    )
                return line, [str(at) for at in range(len(cells))], place
            if all(numeric):
                break
        line, cells = next((row for row in head if len(row[1]) > 1), head[0])
        none = either(python="`'none'`", command="`none`")
        raise self._table.error(
            line,
            f"expected one column named {label!r}, but the row starts {cells[:6]}. "
            f"Pass {option('label_column')} with a name, a number from 0, or {none}",
        )

    def _place(self, name: str) -> int:
        if (place := find_column(name, self.header)) is None:
            raise ValueError(
                f"{self._table.path} has no column {name!r}: {self.header[:20]}"
            )
        return place

    def rows(self) -> Iterator[Row]:
        for line, cells in self._table:
            if line >= self._first:
                if len(cells) != len(self.header):
                    raise self._table.error(
                        line,
                        f"the row has {len(cells)} values, and the table "
                        f"{len(self.header)} columns. Correct the row, or remove it",
                    )
                yield line, cells
