"""What is decided for each column of a table, and the codes of its categories."""

import functools
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from ..._core.fields import is_within
from ..._core.messages import option, options, warn
from ..._sources.file_kinds import composed
from .._options import Options
from .delimited import column_named, find_column
from .text import Position

_WHOLE_AS_FLOAT = re.compile(r"-?[0-9]+\.0")
_MAX_LISTED = 30


def categorical_columns(given: Options, header: Sequence[str], where: str) -> set[str]:
    """The columns that the user named, and those that another store has codes for."""
    named = {header[column_named(x, header, where)] for x in given.categorical or ()}
    places = [find_column(name, header) for name in given.vocabularies]
    return named | {header[at] for at in places if at is not None}


class Coder:
    """The distinct values of a column, numbered first as they come and then for good.

    Args:
        name: The column's.
        given: Its `vocabularies` may fix the codes.
    """

    def __init__(self, name: str, given: Options) -> None:
        self._name = name
        at = find_column(name, list(given.vocabularies))
        self._fixed = None if at is None else list(given.vocabularies.values())[at]
        self._known = set(self._fixed or ())
        self._arrivals: dict[str, int] = {}

    def see(self, value: str, place: Position) -> int:
        """The number of `value` in the order of arrival."""
        value = composed(value)
        if _WHOLE_AS_FLOAT.fullmatch(value):  # as pandas writes a column with a gap
            value = value.removesuffix(".0")
        if self._fixed is not None and value not in self._known:
            raise place.error(
                f"column {self._name!r} holds {value!r}, which has no code in the "
                f"store that {option('classes')} names. Remove the row, or pack that "
                "store from rows that include it"
            )
        return self._arrivals.setdefault(value, len(self._arrivals))

    def vocabulary(self) -> list[str]:
        """The value of each code."""
        if self._fixed is not None:
            return list(self._fixed)
        return in_order(self._arrivals)

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """Once all have been seen, the code of each value in the order of arrival."""
        vocabulary = self.vocabulary()
        spellings: dict[str, str] = {}
        for value in vocabulary:
            other = spellings.setdefault(plain_spelling(value), value)
            if other != value and len(value) > 1:
                warn(
                    f"In column {self._name!r}, {other!r} and {value!r} look like one "
                    "category, but get two codes."
                )
                break
        code_of = {value: code for code, value in enumerate(vocabulary)}
        return np.array([code_of[value] for value in self._arrivals], np.int32)


def plain_spelling(text: str) -> str:
    """One form for `Cat`, `cat.` and `cat `."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".:")


def in_order(values: Collection[str]) -> list[str]:
    """Sorted, and by value if all are whole numbers."""
    if all(value.isascii() and value.isdigit() for value in values):
        return sorted(
            values, key=lambda value: (len(value.lstrip("0")), value.lstrip("0"), value)
        )
    return sorted(values)


class Decisions:
    """Collects what is wrong with columns, and the options that would settle it."""

    def __init__(self, given: Options) -> None:
        self._given = given
        self._complaints: list[tuple[Position, str]] = []
        self._lacks_label = False
        self._has_gaps = False
        self._categorical: list[str] = []
        self._text: list[str] = []
        self._left_out: list[str] = []

    def no_label(self, place: Position) -> None:
        self._lacks_label = True
        self._complaints.append((place, "no column is named 'label'"))

    def gap(self, place: Position, complaint: str) -> None:
        self._has_gaps = True
        self._complaints.append((place, complaint))

    def categorical(self, name: str, place: Position, complaint: str) -> None:
        self._categorical.append(name)
        self._complaints.append((place, complaint))

    def text(self, name: str, place: Position, complaint: str) -> None:
        self._text.append(name)
        self._complaints.append((place, complaint))

    def leave_out(self, name: str, place: Position, complaint: str) -> None:
        self._left_out.append(name)
        self._complaints.append((place, complaint))

    def raise_if_any(self, columns: Sequence[str]) -> None:
        """`columns` are all that are being read."""
        if not self._complaints:
            return
        message = f"{self._listed()}. Correct that, or "
        left_out = {_column_of(name, columns) for name in self._left_out}
        kept = [name for name in columns if name not in left_out]
        if not kept:
            raise ValueError(f"{message}convert the values yourself for `write_store`.")
        message += f"pass {options(self._settling(kept))}."
        if self._lacks_label:
            message += (
                f" To take labels from a column, name it in {option('label_column')}."
            )
        raise ValueError(message)

    def _listed(self) -> str:
        parts = []
        file = None
        for place, complaint in self._complaints[:_MAX_LISTED]:
            where = f"{place.unit} {place.number}" if place.file == file else place
            parts.append(f"{where}: {complaint}")
            file = place.file
        if more := len(self._complaints[_MAX_LISTED:]):
            parts.append(f"and {more:,} more")
        return "; ".join(parts)

    def _settling(self, kept: list[str]) -> dict[str, object]:
        settling: dict[str, object] = {}
        if self._lacks_label:
            settling["label_column"] = "none"
        if self._categorical:
            settling["categorical"] = [
                *(self._given.categorical or ()),
                *self._categorical,
            ]
        if self._text:
            settling["text"] = [*(self._given.text or ()), *self._text]
        if self._has_gaps:
            settling["missing"] = "nan"
        if self._left_out:
            settling["fields"] = kept
        return settling


def _column_of(name: str, columns: Sequence[str]) -> str:
    """`name`, or the column of structs that it is a part of."""
    return max((x for x in columns if is_within(name, x)), key=len, default=name)
