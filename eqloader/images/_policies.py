"""TrivialAugment and RandAugment: random choices from one suite of changes."""

from typing import Literal, NamedTuple

import equinox as eqx
import numpy as np

from .._core.checks import one_of, whole_number
from ._draws import Draws
from ._operations import Parameters

# Shears, translations and the rotation are all "warp", with different matrices.
BRANCHES = (
    *("warp", "identity", "brightness", "saturation", "contrast", "sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize"),
)
_WARPS = 5
_SUITE = _WARPS + len(BRANCHES) - 1

Interpolation = Literal["nearest", "bilinear"]


class _Limits(NamedTuple):
    """The changes at full strength."""

    shear: float
    shift: tuple[float, float]  # pixels in y and x
    degrees: float
    colour: float
    bits_lost: int


class TrivialAugment(eqx.Module):
    """One of 14 changes at a random strength: torchvision's `TrivialAugmentWide`.

    Args:
        num_magnitude_bins: The number of strengths.
        interpolation: For shears and rotations, `"nearest"` or `"bilinear"`.
        fill: The level of the pixels that come from outside the image.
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
        self.num_magnitude_bins = whole_number(
            "num_magnitude_bins", num_magnitude_bins, 2
        )
        self.interpolation = one_of(
            "interpolation", interpolation, "nearest", "bilinear"
        )
        self.fill = whole_number("fill", fill, 0, 255)

    def _draw(self, draws: Draws, size: tuple[int, int]) -> Parameters:
        bins = self.num_magnitude_bins
        strength = np.floor(draws.uniform(1, 0, bins)) / (bins - 1)
        return _choose(draws, strength, _Limits(0.99, (32, 32), 135, 0.99, 6), size)


class RandAugment(eqx.Module):
    """Several of 14 changes at one strength, as torchvision's does.

    Args:
        num_ops: The number of changes.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of strengths.
        interpolation: For shears and rotations, `"nearest"` or `"bilinear"`.
        fill: The level of the pixels that come from outside the image.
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
        self.num_magnitude_bins = whole_number(
            "num_magnitude_bins", num_magnitude_bins, 2
        )
        self.magnitude = whole_number("magnitude", magnitude, 0, num_magnitude_bins - 1)
        self.interpolation = one_of(
            "interpolation", interpolation, "nearest", "bilinear"
        )
        self.fill = whole_number("fill", fill, 0, 255)

    def _draw(self, draws: Draws, size: tuple[int, int]) -> Parameters:
        level = self.magnitude / (self.num_magnitude_bins - 1)
        strength = np.full((len(draws), self.num_ops), level)
        shift = (150 / 331 * size[0], 150 / 331 * size[1])
        return _choose(draws, strength, _Limits(0.3, shift, 30, 0.9, 4), size)


def _choose(
    draws: Draws, strength: np.ndarray, limits: _Limits, size: tuple[int, int]
) -> Parameters:
    """A branch, an amount and a matrix for each sample and each round."""
    rounds = strength.shape[1]
    change = draws.uniform(rounds, 0, _SUITE).astype(np.int32)
    signed = np.where(draws.uniform(rounds) < 0.5, -strength, strength)
    choice = np.maximum(change - _WARPS + 1, 0)
    amount = np.select(
        [choice == BRANCHES.index("posterize"), choice == BRANCHES.index("solarize")],
        [256 - 2 ** np.rint(strength * limits.bits_lost), 255 * (1 - strength)],
        1 + signed * limits.colour,
    )

    shear_x, shear_y, shift_x, shift_y, turn = (
        signed * (change == n) for n in range(5)
    )
    angle = np.radians(turn * limits.degrees)
    cos, sin = np.cos(angle), np.sin(angle)
    middle_y, middle_x = size[0] / 2, size[1] / 2
    # From output (x, y) to input. Shears hold the top left corner still.
    matrix = [
        cos,
        shear_x * limits.shear - sin,
        np.trunc(shift_x * limits.shift[1]) + (1 - cos) * middle_x + sin * middle_y,
        shear_y * limits.shear + sin,
        cos,
        np.trunc(shift_y * limits.shift[0]) + (1 - cos) * middle_y - sin * middle_x,
    ]
    return {
        "choice": choice,
        "amount": amount.astype(np.float32),
        "matrix": np.stack(matrix, axis=-1, dtype=np.float32).reshape(-1, rounds, 2, 3),
    }
