"""Where windows lie in arrays, and what becomes of the items that they lack."""

import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int

from .._core.checks import fill_value
from .._core.fields import describe
from .._sources.base import Indices
from .survey import Sides

Corners = Int[np.ndarray, "*rows axes"]
Flags = Bool[np.ndarray, "rows *size"]
PadWith = float | Literal["edge"]


class Grid:
    """Windows are counted array by array, and within one in C order of their corners.

    Args:
        sides: The arrays' sizes.
        size: A window's length on each axis.
        strides: The distance between windows on each axis.
        cover: Whether a last window ends at each edge, or overhangs a short array.

    Attributes:
        too_short: The arrays that have no window, though they have items.
    """

    def __init__(
        self, sides: Sides, size: Sequence[int], strides: Sequence[int], cover: bool
    ) -> None:
        self.size = tuple(size)
        self.cover = cover
        self.sides = np.stack(sides, axis=1).astype(np.int64)
        self._strides = np.array(strides)
        room = self.sides - size
        if cover:  # the counts are for each axis
            self._counts = -(-room.clip(0) // self._strides) + (self.sides > 0)
        else:
            self._counts = (room // self._strides + 1).clip(0)
        totals = self._counts.prod(axis=1)
        self._firsts = np.concatenate([[0], np.cumsum(totals)])
        self.too_short = np.flatnonzero((totals == 0) & (not cover))
        self.may_overhang = cover and bool((room < 0).any())
        is_uneven = cover and bool((room % self._strides).any())
        self.may_overlap = is_uneven or bool((self._strides < size).any())

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def facts(self) -> list[object]:
        """What decides the windows, for a fingerprint."""
        return [self.size, self.cover, self._strides, self.sides]

    def locate(self, indices: Indices) -> tuple[Indices, Corners]:
        """Each window's array, and its first corner there."""
        owners, corners = self._evenly_spaced(indices)
        if self.cover:
            corners = np.minimum(corners, (self.sides[owners] - self.size).clip(0))
        return owners, corners

    def real(self, indices: Indices) -> Flags:
        """Whether each item of some windows lies within its array."""
        owners, corners = self.locate(indices)
        return self._between(np.zeros_like(corners), self.sides[owners] - corners)

    def fresh(self, indices: Indices) -> Flags:
        """Whether each item is real, and in no earlier window."""
        owners, even = self._evenly_spaced(indices)
        _, corners = self.locate(indices)
        seen = np.where(even > 0, even - self._strides + self.size, 0)
        return self._between(seen - corners, self.sides[owners] - corners)

    def _between(self, firsts: Corners, ends: Corners) -> Flags:
        shape = (len(firsts), *[1] * len(self.size))
        by_axis = [
            (firsts[:, axis].reshape(shape) <= own)
            & (own < ends[:, axis].reshape(shape))
            for axis, own in enumerate(np.indices(self.size, sparse=True))
        ]
        return functools.reduce(np.logical_and, by_axis)

    def _evenly_spaced(self, indices: Indices) -> tuple[Indices, Corners]:
        owners, numbers = np.zeros(len(indices), np.intp), indices
        if len(self.sides) > 1:
            owners = np.searchsorted(self._firsts, indices, side="right") - 1
            numbers = indices - self._firsts[owners]
        steps = np.empty((len(indices), len(self._strides)), np.int64)
        for axis in range(len(self._strides) - 1, 0, -1):
            numbers, steps[:, axis] = np.divmod(numbers, self._counts[owners, axis])
        steps[:, 0] = numbers
        return owners, steps * self._strides


def pad_outside(name: str, values: np.ndarray, is_real: Flags, pad: PadWith) -> None:
    """Overwrite the items that are not real, which repeat the edge so far."""
    if pad != pad and values.dtype.kind in "biu":  # NaN is meant for the floats
        pad = 0
    if pad != "edge" and values.dtype.kind not in "OUSMm":
        values[~is_real] = fill_value("`pad`", pad, values.dtype, describe(name))
