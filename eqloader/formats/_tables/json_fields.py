"""Turning JSON objects into samples that all have the same fields."""

from collections.abc import Sequence

import numpy as np

from ..._core.messages import option
from .._options import Options
from .._stream import Sample
from .categories import categorical_columns
from .cells import described
from .decisions import Decisions
from .json_text import Record
from .labels import number_labels
from .text import Place
from .values import ValueColumn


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
        self._label_places: dict[object, Place] = {}  # of each string, int and null
        self._labels_are_classes = label is not None
        self._numbers: dict[object, np.int32] = {}
        self.classes = given.classes
        self.metadata: dict[str, object] = {}

    def see(self, record: Record, place: Place) -> None:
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

    def convert(self, record: Record, place: Place) -> Sample:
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
