"""Codes for the values of a categorical column."""

import functools
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from ..._core.messages import option, warn
from ..._sources.file_kinds import composed
from .._options import Options
from .delimited import column_named, find_column
from .text import Place

_WHOLE_AS_FLOAT = re.compile(r"-?[0-9]+\.0")


def categorical_columns(given: Options, header: Sequence[str], where: str) -> set[str]:
    """The columns that the user named, and those that another store has codes for."""
    named = {header[column_named(x, header, where)] for x in given.categorical or ()}
    places = [find_column(name, header) for name in given.vocabularies]
    return named | {header[at] for at in places if at is not None}


class Categories:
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

    def see(self, value: str, place: Place) -> int:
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
