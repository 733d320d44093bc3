"""A column of labels that are written as text: classes, or values to predict."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..._core.checks import INT32_MAX
from ..._core.messages import option
from ..._sources.arrangement import number_classes
from ..._sources.file_kinds import composed
from .._options import Options
from .categories import in_order, plain_spelling
from .cells import MISSING
from .numbers import Numbers, is_number
from .text import Position

_TOTALS = {"total", "totals", "grand total", "sum"}
_NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "null", "-"}
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]*[.,][0-9]{3}")


class LabelReader:
    """Labels are classes, unless one is a fraction, or is missing among numbers.

    Args:
        given: The user's options.
        are_names: Whether even numbers are the names of classes.

    Attributes:
        classes: After `settle`, the name of each class number, or `None`.
    """

    def __init__(self, given: Options, are_names: bool = False) -> None:
        self._are_names = are_names
        self.classes = given.classes
        self._allows_gaps = given.missing is not None
        self._are_values = False
        self._arrivals: dict[str, int] = {}
        self._first: dict[str, tuple[Position, Numbers]] = {}
        self._final = np.empty(0)  # for each label, in the order of arrival

    def read(
        self, cells: Sequence[str], places: Sequence[Position], numbers: Numbers
    ) -> np.ndarray:
        """What `finish` takes: floats for values, and otherwise numbers of arrival."""
        if not self._are_values:
            for cell, place in zip(cells, places, strict=True):
                if cell not in self._arrivals:
                    self._arrivals[cell] = len(self._arrivals)
                    self._first[cell] = place, numbers
                    self._are_values |= self._is_fraction(cell, place, numbers)
        if self._are_values:
            pairs = zip(cells, places, strict=True)
            return np.array(
                [self._value(cell, place, numbers) for cell, place in pairs]
            )
        return np.array([self._arrivals[cell] for cell in cells], np.int64)

    def _is_fraction(self, cell: str, place: Position, numbers: Numbers) -> bool:
        if self.classes is not None or self._are_names or cell.isdigit():
            return False
        value = numbers.value(cell, "label", place)
        return value is not None and not value.is_integer()

    def _value(self, cell: str, place: Position, numbers: Numbers) -> float:
        if cell in MISSING:
            if self._allows_gaps:
                return math.nan
            raise place.error(
                f"the label is missing. Fill it in, or pass {option('missing', 'nan')}"
            )
        value = numbers.value(cell, "label", place)
        if value is None:
            raise place.error(
                f"the label {cell!r} is not a number, in a column of numbers. Correct "
                f"it, or list the classes with {option('classes')}"
            )
        return value

    def settle(self) -> None:
        """Call it once every label has been read."""
        present = self._first.keys() - MISSING
        if self._are_names and self.classes is None:
            self.classes = in_order(set(map(composed, present)))
        has_gaps = len(present) < len(self._first)
        if has_gaps and self.classes is None and all(map(is_number, present)):
            self._are_values = True
        if self._are_values:
            values = [self._value(cell, *at) for cell, at in self._first.items()]
            self._final = np.array(values)
            return
        first_places = {cell: place for cell, (place, _) in self._first.items()}
        numbers, self.classes = number_labels(first_places, self.classes)
        self._final = np.array(numbers, np.int32)

    def finish(self, read: np.ndarray) -> np.ndarray:
        if read.dtype.kind == "f":
            return read
        return self._final[read]


def number_labels(
    first_places: Mapping[str, Position], classes: Sequence[str] | None
) -> tuple[list[int], list[str] | None]:
    """Number each distinct label, given where it is first seen.

    Whole numbers stay as they are, unless `classes` lists them. Names are sorted.
    """
    known = set(map(composed, classes or ()))
    if known.issuperset(map(composed, first_places)):
        return number_classes(list(first_places), classes)
    numbers = [n for n in map(_whole, first_places) if n is not None]
    if len(numbers) < len(first_places):
        _check_names(first_places, None if classes is None else known)
        return number_classes(list(first_places), classes)
    if classes is None:
        return numbers, None
    for number, (label, place) in zip(numbers, first_places.items(), strict=True):
        if not 0 <= number < len(known):
            raise place.error(
                f"there is no class {label} among the {len(known)} of "
                f"{option('classes')}. Add it to the list"
            )
    return numbers, list(classes)


def _check_names(first_places: Mapping[str, Position], known: set[str] | None) -> None:
    """Raise for a label that is more likely a slip than a class."""
    fix = f"Correct it, or list the classes with {option('classes')}"
    has_numbers = any(map(is_number, first_places))
    last = next(reversed(list(first_places)))
    spellings: dict[str, str] = {}
    for label, place in first_places.items():
        if label.casefold() in _NO_LABEL:
            raise place.error(
                f"the label is missing ({label!r}). Fill it in, list it with "
                f"{option('classes')} if it is a class, or keep the column as a "
                f"feature with {option('label_column', 'none')}"
            )
        if known is not None and composed(label) not in known:
            raise place.error(
                f"the label {label!r} is not among {option('classes')}. Add it to them"
            )
        if has_numbers and known is None and _whole(label) is None:
            raise place.error(
                f"the label {label!r} is not a whole number, in a column of numbers. "
                f"{fix}"
            )
        plain = plain_spelling(label)
        if plain in _TOTALS and label == last:
            raise place.error(f"the row {label!r} looks like a total. {fix}")
        other = spellings.setdefault(plain, composed(label))
        if other != composed(label):
            raise place.error(
                f"the labels {other!r} and {label!r} look like one. {fix}"
            )


def _whole(label: str) -> int | None:
    """The class number that `3`, `3.0` or `3e0` means. `3.000` might mean thousands."""
    if not is_number(label) or _MAY_BE_THOUSANDS.fullmatch(label):
        return None
    try:
        value = float(label.replace(",", "."))
    except ValueError:
        return None
    if value.is_integer() and abs(value) <= INT32_MAX:
        return int(value)
    return None
