"""Having the image fields of a sample share their random crops."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Pairing(NamedTuple):
    """For each field and row, the size of the image whose crop it follows.

    Attributes:
        leaders: That of the sample's smallest image with the same proportions. A larger
            one can always match its region to the nearest pixel.
        odd_rows: The rows whose images do not all have the same proportions.
    """

    leaders: Int[np.ndarray, "fields batch 2"]
    odd_rows: list[int]


def pair_up(
    sizes: Int[np.ndarray, "fields batch 2"], skipped: Collection[int]
) -> Pairing:
    is_kept = ~np.isin(np.arange(sizes.shape[1]), list(skipped))
    leaders = sizes.copy()
    is_odd = np.zeros(sizes.shape[1], bool)
    for own, leader in zip(sizes, leaders, strict=True):
        for other in sizes:
            is_alike = _have_one_proportion(own, other)
            is_smaller = other.prod(axis=1) < leader.prod(axis=1)
            follows = is_alike & is_smaller & is_kept
            leader[follows] = other[follows]
            is_odd |= ~is_alike & is_kept
    return Pairing(leaders, np.flatnonzero(is_odd).tolist())


def _have_one_proportion(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether one factor scales one to the other, but for the rounding of each side."""
    crossed = first * second[:, ::-1]
    longest_sides = np.maximum(first, second).max(axis=1)
    return abs(crossed[:, 0] - crossed[:, 1]) < longest_sides
