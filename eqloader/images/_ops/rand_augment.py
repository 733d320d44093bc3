"""`RandAugment`."""

import numpy as np

from ..._core.checks import whole_number
from .._draws import Draws
from . import policy
from .base import Parameters, Size, checked_fill
from .policy import AbstractPolicy, Interpolation, Limits

_LONGEST_SHIFT = 150 / 331  # as a share of the side, which is torchvision's


class RandAugment(AbstractPolicy):
    """Several of 14 changes at one strength, as torchvision's does.

    It must come before `Grayscale` and `Normalize`. Annotations cannot follow its
    shears, shifts and rotations, so `Decode` refuses it together with them.

    Args:
        num_ops: The number of changes.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of strengths.
        interpolation: For shears and rotations, `"nearest"` or `"bilinear"`.
        fill: The level of the pixels that come from outside the image.

    Raises:
        ValueError: If `num_ops` is below 1, there are fewer than 2 strengths, the
            magnitude is not among them, the interpolation is unknown, or `fill` is not
            from 0 to 255.
    """

    num_ops: int
    magnitude: int
    num_magnitude_bins: int
    interpolation: Interpolation
    fill: int

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        *,
        interpolation: Interpolation = "nearest",
        fill: int = 0,
    ) -> None:
        self.num_ops = whole_number("num_ops", num_ops)
        self.num_magnitude_bins = policy.checked_bins(num_magnitude_bins)
        self.magnitude = whole_number("magnitude", magnitude, 0, num_magnitude_bins - 1)
        self.interpolation = policy.checked_interpolation(interpolation)
        self.fill = checked_fill(fill)

    @property
    def _rounds(self) -> int:
        return self.num_ops

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        strengths = np.full((len(draws), self.num_ops), strength)
        height, width = size
        shift = (_LONGEST_SHIFT * height, _LONGEST_SHIFT * width)
        limits = Limits(shear=0.3, shift=shift, degrees=30, colour=0.9, bits_lost=4)
        return policy.draw_changes(draws, strengths, limits, size)
