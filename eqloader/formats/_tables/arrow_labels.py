"""The label column of Parquet files, whose shards may each number classes their way."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._core.messages import option, options
from ..._sources.arrow_types import plain
from ..._sources.classes import number_classes
from .arrow_columns import ArrowColumn, Values
from .arrow_nulls import first_null
from .decisions import Decisions
from .parquet_files import Shard
from .text import Place


class ClassNames(ArrowColumn):
    """Labels that are text.

    Attributes:
        classes: After `review`, the name of each class number.
    """

    def __init__(self, name: str, classes: list[str] | None) -> None:
        super().__init__(name)
        self.classes = classes
        self._numbers: dict[str, int] = {}

    def see(self, array: pa.Array, first: Place) -> None:
        _check_present(array, first)
        self._numbers |= dict.fromkeys(plain(array).unique().to_pylist(), 0)

    def review(self, decisions: Decisions) -> None:
        names = sorted(self._numbers)
        numbers, self.classes = number_classes(names, self.classes)
        self._numbers = dict(zip(names, numbers, strict=True))

    def convert(self, array: pa.Array, first: Place) -> Values:
        return np.array([self._numbers[x] for x in plain(array).to_pylist()], np.int32)


class ClassNumbers(ArrowColumn):
    """Labels that number the classes of their shard, or else those that were given.

    Attributes:
        classes: The name of each class number. By default, in the first shard's order.
    """

    def __init__(
        self, name: str, classes: list[str] | None, shards: Sequence[Shard]
    ) -> None:
        super().__init__(name)
        lists = {shard.file.where: shard.class_names(name) for shard in shards}
        if classes is None:
            classes = list(next(names for names in lists.values() if names))
            known = set(classes)
            later = (
                x for names in lists.values() for x in names or () if x not in known
            )
            classes += dict.fromkeys(later)
        self.classes = classes
        self._names = {where: _names(own, classes) for where, own in lists.items()}
        self._number_of = {name: number for number, name in enumerate(classes)}

    def see(self, array: pa.Array, first: Place) -> None:
        self.convert(array, first)

    def convert(self, array: pa.Array, first: Place) -> Values:
        _check_present(array, first)
        labels = plain(array).to_numpy()
        names = self._names[first.file]
        numbers = []
        for row, label in enumerate(labels.tolist()):
            if names is not self.classes and label >= len(names):
                raise first.plus(row).error(
                    f"there is no class {label} among the {len(names)} that the file "
                    "names. Correct the row"
                )
            # A negative number marks a row with no label.
            if label < 0 or names is self.classes:
                numbers.append(label)
            elif names[label] in self._number_of:
                numbers.append(self._number_of[names[label]])
            else:
                raise first.plus(row).error(
                    f"the class {names[label]!r} is not among {option('classes')}. Add "
                    "it, or leave that option out"
                )
        holds_all = len(self.classes) - 1 <= np.iinfo(labels.dtype).max
        return np.array(numbers, labels.dtype if holds_all else np.int32)


def _names(own: list[str] | None, classes: list[str]) -> list[str]:
    """What a shard's numbers mean. Names such as "0" and "1" say nothing of that."""
    if not own or own == classes:
        return classes
    if own == list(map(str, range(len(own)))) and not set(own) & set(classes):
        return classes
    return own


def _check_present(array: pa.Array, first: Place) -> None:
    if gap := first_null(array, first):
        raise gap.error(
            "the label is missing. Fill it in or remove the row, or keep the column as "
            f"it is with {options({'label_column': 'none', 'missing': 'nan'})}"
        )
