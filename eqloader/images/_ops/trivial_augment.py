"""`TrivialAugment`."""

import numpy as np

from .._draws import Draws
from . import policy
from .base import Parameters, Size, checked_fill
from .policy import AbstractPolicy, Interpolation, Limits

_LIMITS = Limits(shear=0.99, shift=(32, 32), degrees=135, colour=0.99, bits_lost=6)


class TrivialAugment(AbstractPolicy):
    """One of 14 changes at a random strength: torchvision's `TrivialAugmentWide`.

    It must come before `Grayscale` and `Normalize`. Annotations cannot follow its
    shears, shifts and rotations, so `Decode` refuses it together with them.

    Args:
        num_magnitude_bins: The number of strengths.
        interpolation: For shears and rotations, `"nearest"` or `"bilinear"`.
        fill: The level of the pixels that come from outside the image.

    Raises:
        ValueError: If there are fewer than 2 strengths, the interpolation is unknown,
            or `fill` is not from 0 to 255.
    """

    num_magnitude_bins: int
    interpolation: Interpolation
    fill: int

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        *,
        interpolation: Interpolation = "nearest",
        fill: int = 0,
    ) -> None:
        self.num_magnitude_bins = policy.checked_bins(num_magnitude_bins)
        self.interpolation = policy.checked_interpolation(interpolation)
        self.fill = checked_fill(fill)

    @property
    def _rounds(self) -> int:
        return 1

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        bins = self.num_magnitude_bins
        strengths = np.floor(draws.uniform(1, 0, bins)) / (bins - 1)
        return policy.draw_changes(draws, strengths, _LIMITS, size)
