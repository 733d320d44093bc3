"""Columns in memory that a batch and users' code see in different forms."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, PyTree

from .._core.fields import FieldType, describe
from .._core.pool import Pool
from . import columns
from .base import Indices
from .column_tree import AnyColumn, Column, type_of
from .mapped import gather
from .reading import Lists, Reading


class ListColumn(Column):
    """Arrays that were lists in the user's data.

    Attributes:
        arrays: The column of those arrays.
    """

    def __init__(self, arrays: np.ndarray, lists: Lists | None = None) -> None:
        self.arrays = arrays
        self._lists: Lists | None = lists

    def __len__(self) -> int:
        return len(self.arrays)

    def _adapted(self, reading: Reading) -> AnyColumn:
        if reading.goal in ("batch", "store"):
            return self.arrays
        return ListColumn(self.arrays, reading.choice_for_lists(self._lists))

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        return gather(self.arrays, indices, pool)

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        values = super()._samples(indices, pool)
        if self._lists != "list":
            return values
        return [v.tolist() if isinstance(v, np.ndarray) else v for v in values]

    def _type(self) -> PyTree[FieldType]:
        return type_of(self.arrays)


class Categories(Column):
    """A categorical column of text. Users' code gets the text, and a batch the codes.

    Args:
        codes: Each sample's place in `categories`, or -1 where it has none.
        categories: The values.
        missing: What the column's own library gives where there is none.
    """

    def __init__(
        self,
        codes: Int[np.ndarray, " samples"],
        categories: Sequence[object],
        missing: object,
    ) -> None:
        self._codes = codes
        self._categories = list(categories)
        self._value_of = columns.objects([*categories, missing])

    def __len__(self) -> int:
        return len(self._codes)

    def _adapted(self, reading: Reading) -> AnyColumn:
        if reading.goal != "batch":
            return self
        if len(gaps := np.flatnonzero(self._codes < 0)):
            raise columns.missing_value(describe(reading.field), gaps[0])
        reading.check_categories(self._categories)
        return self._codes.astype(np.int32)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        return self._value_of[self._codes[indices]]
