"""Turning JSON objects into samples that all have the same fields."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._core.messages import option
from ..._store.feed import MAX_NESTING, Json
from .._options import Options
from .._stream import Sample
from .categories import Coder, Decisions, categorical_columns
from .cells import described
from .json_text import JsonObject, too_deep
from .labels import number_labels
from .numbers import EXACT_LIMIT, INT64_LIMIT
from .text import Position

_MAX_AXES = 30  # NumPy has a limit too

# "wide" is a whole number that int64 holds and float64 does not. "empty" is `[]`.
_Kind = Literal["bool", "int", "wide", "float", "str", "null", "empty", "other"]


class _Form(NamedTuple):
    """The kinds of item in a value, and its shape if it could be an array."""

    kinds: frozenset[_Kind]
    shape: tuple[int, ...] = ()


_OTHER = _Form(frozenset({"other"}))
_SCALAR_KINDS: dict[type, _Kind] = {
    bool: "bool",
    float: "float",
    str: "str",
    type(None): "null",
}


class ValueColumn:
    """Sees every value of a field, and then converts each to one kind.

    Numbers and regular lists of them become arrays, and strings stay strings. Anything
    else, and any mixture, is kept as JSON.

    Attributes:
        name: The field's.
        categories: Its values, if it is categorical.
    """

    def __init__(self, name: str, categorical: bool, given: Options) -> None:
        self.name = name
        self.categories = Coder(name, given) if categorical else None
        self._allows_gaps = given.missing is not None
        self._kinds: set[_Kind] = set()
        self._ranks: set[int] = set()
        self._first_gap: Position | None = None
        self._dtype: type | None = None

    @property
    def is_text(self) -> bool:
        return self._kinds == {"str"}

    def see(self, value: Any, place: Position) -> None:
        if value is None:
            self._first_gap = self._first_gap or place
        elif self.categories is not None:
            if isinstance(value, dict | list):
                raise place.error(
                    f"{self.name!r} is not a single value, so no category"
                )
            self.categories.see(str(value), place)
            return
        form = _form(value, place, depth=0)
        self._kinds |= form.kinds
        if value is not None and form.kinds != {"empty"}:
            self._ranks.add(len(form.shape))

    def settle(self, decisions: Decisions) -> None:
        """Call it once every value has been seen."""
        if self.categories is None:
            self._dtype = self._numeric_dtype()
            return
        self._dtype = np.int32 if self._first_gap is None else np.float64
        if self._first_gap is not None and not self._allows_gaps:
            decisions.gap(self._first_gap, f"{self.name!r} has no value")

    def _numeric_dtype(self) -> type | None:
        kinds = self._kinds
        if len(self._ranks) != 1:
            return None
        if self._ranks != {0}:
            kinds = kinds - {"empty"}
        elif self._allows_gaps and "null" in kinds:
            return np.float64 if kinds <= {"null", "bool", "int", "float"} else None
        if kinds == {"bool"}:
            return np.bool_
        if kinds <= {"int", "wide"}:
            return np.int64
        if kinds <= {"int", "float"}:
            return np.float64
        return None

    def convert(self, value: Any, place: Position) -> object:
        if self._dtype is None:
            return value if self.is_text else Json(value)
        if value is None:
            value = math.nan
        elif self.categories is not None:
            value = self.categories.codes[self.categories.see(str(value), place)]
        return np.array(value, self._dtype)[()]


def _form(value: Any, place: Position, depth: int) -> _Form:
    if type(value) is int:
        return _Form(frozenset({_kind_of_whole(abs(value))}))
    if type(value) in _SCALAR_KINDS:
        return _Form(frozenset({_SCALAR_KINDS[type(value)]}))
    if depth == MAX_NESTING:
        raise too_deep(place)
    if isinstance(value, dict):
        for item in value.values():
            _form(item, place, depth + 1)
        return _OTHER
    if not value:
        return _Form(frozenset({"empty"}), (0,))

    # The usual lists, such as tokens, need no Python for each item.
    types = set(map(type, value))
    if types == {int}:
        farthest = max(max(value), -min(value))
        return _Form(frozenset({_kind_of_whole(farthest)}), (len(value),))
    if types == {float}:
        return _Form(frozenset({"float"}), (len(value),))
    forms = {_form(item, place, depth + 1) for item in value}
    kinds = frozenset().union(*(form.kinds for form in forms))
    shapes = {form.shape for form in forms}
    if len(shapes) > 1 or kinds & {"str", "null", "empty"} or depth > _MAX_AXES:
        return _OTHER
    return _Form(kinds, (len(value), *shapes.pop()))


def _kind_of_whole(size: int) -> _Kind:
    if size < EXACT_LIMIT:
        return "int"
    if size < INT64_LIMIT:
        return "wide"
    return "other"


class JsonFields:
    """Sees every object, settles the kind of each field, and then converts them.

    A key that an object lacks counts as null.

    Args:
        keys: Those to keep.
        label: The one that becomes the field `label`.
        given: The user's options.
        where: How a message refers to the objects.

    Attributes:
        classes: After `settle`, the name of each class number, or `None`.
        metadata: After `settle`, for the store.
    """

    def __init__(
        self, keys: Sequence[str], label: str | None, given: Options, where: str
    ) -> None:
        categorical = categorical_columns(given, keys, where) - {label}
        self._columns = {
            key: ValueColumn(key, key in categorical, given) for key in keys
        }
        self._label = label
        self._given = given
        self._label_places: dict[object, Position] = {}  # of each string, int and null
        self._labels_are_classes = label is not None
        self._numbers: dict[object, np.int32] = {}
        self.classes = given.classes
        self.metadata: dict[str, object] = {}

    def see(self, record: JsonObject, place: Position) -> None:
        for key, column in self._columns.items():
            column.see(record.get(key), place)
        if self._label is not None and self._labels_are_classes:
            label = record.get(self._label)
            if label is None or type(label) in (str, int):
                self._label_places.setdefault(label, place)
            else:
                self._labels_are_classes = False

    def settle(self) -> None:
        decisions = Decisions(self._given)
        for column in self._columns.values():
            column.settle(decisions)
        decisions.raise_if_any(list(self._columns))
        categories = {
            key: column.categories.vocabulary()
            for key, column in self._columns.items()
            if column.categories is not None
        }
        self.metadata = described(categories, {})
        if self._labels_are_classes:
            self._number_labels()

    def _number_labels(self) -> None:
        places = self._label_places
        if None in places:
            if not any(isinstance(label, str) for label in places):
                return  # numbers with gaps are like those of any other field
            raise places[None].error(
                "the label is missing. Fill it in or remove the line, or keep it as it "
                f"is with {option('label_column', 'none')}"
            )
        texts = {str(label): place for label, place in places.items()}
        numbers, self.classes = number_labels(texts, self.classes)
        number_of = dict(zip(texts, numbers, strict=True))
        self._numbers = {label: np.int32(number_of[str(label)]) for label in places}

    def convert(self, record: JsonObject, place: Position) -> Sample:
        sample = {}
        for key, column in self._columns.items():
            value = record.get(key)
            if key != self._label:
                sample[key] = column.convert(value, place)
            elif self._numbers:
                sample["label"] = self._numbers[value]
            else:
                sample["label"] = column.convert(value, place)
        return sample
