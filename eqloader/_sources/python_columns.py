"""Columns in memory that a batch and users' code see in different forms."""

import copy
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, PyTree

from .._core.fields import UNKNOWN_TYPE, FieldType, describe
from .._core.pool import Pool
from . import columns
from .base import Indices, Lengths
from .column_tree import AnyColumn, Column, cut_column, lengths_of, type_of
from .cuts import Cuts
from .gather import gather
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

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        return cut_column(self.arrays, indices, cuts, pool)

    def _lengths(self, axis: int) -> Lengths | None:
        return lengths_of(self.arrays, axis)

    def _type(self) -> PyTree[FieldType]:
        return type_of(self.arrays)


class Categories(Column):
    """A categorical column of text. Users' code gets the text, and a batch the codes.

    Args:
        codes: Each sample's place in `categories`, or -1 where it has none.
        categories: The values.
        missing: What the column's own library gives where there is none.

    Attributes:
        has_own_order: False if the categories only come in the order of the rows.
    """

    def __init__(
        self,
        codes: Int[np.ndarray, " samples"],
        categories: Sequence[object],
        missing: object,
    ) -> None:
        self.has_own_order = True
        self._batched_as: str | None = None  # the field's name, once it gives codes
        self._codes = codes
        self._categories = list(categories)
        self._value_of = columns.objects([*categories, missing])

    def __len__(self) -> int:
        return len(self._codes)

    def _adapted(self, reading: Reading) -> AnyColumn:
        if reading.goal != "batch":
            return self
        if not self.has_own_order:
            raise ValueError(
                f"The codes of {describe(reading.field)} depend on the rows that its "
                "frame holds, so they would differ between splits. Cast it to "
                "`pl.Enum(names)`, or leave it out with `select`."
            )
        reading.check_categories(self._categories)
        view = copy.copy(self)
        view._batched_as = reading.field
        return view

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        codes = self._codes[indices]
        if self._batched_as is None:
            return self._value_of[codes]
        if codes.min() < 0:
            field = describe(self._batched_as)
            raise columns.missing_value(field, indices[codes.argmin()])
        return codes.astype(np.int32)

    def _type(self) -> FieldType:
        if self._batched_as is None:
            return UNKNOWN_TYPE
        return FieldType(np.dtype(np.int32), ())
