"""Numbering the windows that fit in each of many arrays."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from ..base import Indices
from .choice import Sides

Corners = Int[np.ndarray, "*rows axes"]


class Grid:
    """Windows are counted array by array, and within one in C order of their corners.

    Args:
        sides: The arrays' sizes.
        size: A window's length on each axis.
        strides: The distance between windows on each axis.

    Attributes:
        too_short: The arrays in which no window fits.
    """

    def __init__(
        self, sides: Sides, size: Sequence[int], strides: Sequence[int]
    ) -> None:
        self._strides = np.array(strides)
        room = np.stack(sides, axis=1).astype(np.int64) - size
        self._counts = np.maximum(room // self._strides + 1, 0)  # on each axis
        totals = self._counts.prod(axis=1)
        self._firsts = np.concatenate([[0], np.cumsum(totals)])
        self.too_short = np.flatnonzero(totals == 0)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def facts(self) -> list[object]:
        """What decides the windows, for a fingerprint."""
        return [self._strides, self._counts]

    def locate(self, indices: Indices) -> tuple[Indices, Corners]:
        """Each window's array, and its first corner there."""
        owners = np.searchsorted(self._firsts, indices, side="right") - 1
        numbers = indices - self._firsts[owners]
        steps = np.empty((len(indices), len(self._strides)), np.int64)
        for axis in range(len(self._strides) - 1, 0, -1):
            numbers, steps[:, axis] = np.divmod(numbers, self._counts[owners, axis])
        steps[:, 0] = numbers
        return owners, steps * self._strides
