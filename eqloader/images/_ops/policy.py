"""Policies that draw from a table of changes: `RandAugment` and `TrivialAugment`."""

import abc
from functools import partial
from typing import Literal, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from ..._core.checks import one_of, whole_number
from .._draws import Draws
from .._kernels import kernels
from . import colour_changes
from .base import (
    WHITE,
    AbstractNumpyEdit,
    DaliTools,
    FedParameters,
    Matrices,
    Node,
    Parameters,
    Pixels,
    Size,
    Step,
    Traits,
    checked_fill,
)

Interpolation = Literal["nearest", "bilinear"]
Strengths = Float[np.ndarray, "batch rounds"]

# A change is drawn as its place in the warps followed by the changes of colour.
_WARPS = ("shear x", "shear y", "shift x", "shift y", "rotate")
_COLOUR_CHANGES = (
    "identity",
    "brightness",
    "saturation",
    "contrast",
    "sharpness",
    "posterize",
    "solarize",
    "autocontrast",
    "equalize",
)
_LONGEST_SHIFT = 150 / 331  # as a share of the side, which is torchvision's


# In the DALI graph, all the warps are one branch with different matrices.
BRANCHES = ("warp", *_COLOUR_CHANGES)


class Limits(NamedTuple):
    """The changes at full strength."""

    shear: float
    shift: tuple[float, float]  # pixels in y and x
    degrees: float
    colour: float  # how far a factor gets from 1
    bits_lost: int


class AbstractPolicy(AbstractNumpyEdit):
    """Rounds of changes, each of which is chosen for each sample."""

    interpolation: eqx.AbstractVar[Interpolation]
    fill: eqx.AbstractVar[int]

    @property
    @abc.abstractmethod
    def _rounds(self) -> int:
        """How many changes each image gets."""

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=True, needs_bytes=True, needs_rgb=True, branches=True)

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        def warp(matrix: Node, image: Node) -> Node:
            return dali.fn.warp_affine(
                image,
                matrix=matrix,
                interp_type=dali.filter_type(self.interpolation),
                fill_value=self.fill,
            )

        steps = []
        for number in range(self._rounds):
            branches = [
                partial(warp, drawn["matrix"][number]),
                *colour_changes.by_name(_COLOUR_CHANGES, dali, drawn["amount"][number]),
            ]
            steps.append(Step(branches, drawn["choice"][number]))
        return steps

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        for number in range(self._rounds):
            name = BRANCHES[drawn["choice"][row, number]]
            if name == "warp":
                matrix = drawn["matrix"][row, number]
                pixels = kernels().warped(pixels, matrix, self.interpolation, self.fill)
            else:
                amount = drawn["amount"][row, number]
                pixels = colour_changes.in_numpy(name, amount, pixels)
        return pixels

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        raise ValueError(
            f"`{type(self).__name__}` moves pixels away from their annotations. "
            "Use `ColorJitter` here, and `transforms.RandomAffine` after."
        )


def checked_bins(count: int) -> int:
    return whole_number("num_magnitude_bins", count, low=2)


def checked_interpolation(name: Interpolation) -> Interpolation:
    return one_of("interpolation", name, "nearest", "bilinear")


def draw_changes(
    draws: Draws, strengths: Strengths, limits: Limits, size: Size
) -> Parameters:
    """A branch, an amount and a matrix for each sample and each round.

    Args:
        draws: The batch's generators.
        strengths: From 0 to 1.
        limits: What a strength of 1 does.
        size: That of the images.
    """
    rounds = strengths.shape[1]
    count = len(_WARPS) + len(_COLOUR_CHANGES)
    changes = draws.uniform(rounds, 0, count).astype(np.int32)
    signed = np.where(draws.uniform(rounds) < 0.5, -strengths, strengths)
    branches = np.maximum(changes - len(_WARPS) + 1, 0)  # every warp gives 0

    kept_bits = WHITE + 1 - 2 ** np.rint(strengths * limits.bits_lost)
    thresholds = WHITE * (1 - strengths)
    amounts = 1 + signed * limits.colour
    amounts = np.where(branches == BRANCHES.index("posterize"), kept_bits, amounts)
    amounts = np.where(branches == BRANCHES.index("solarize"), thresholds, amounts)
    return {
        "choice": branches,
        "amount": amounts.astype(np.float32),
        "matrix": _warp_matrices(changes, signed, limits, size),
    }


def _warp_matrices(
    changes: Int[np.ndarray, "batch rounds"],
    signed: Strengths,
    limits: Limits,
    size: Size,
) -> Float[np.ndarray, "batch rounds 2 3"]:
    """The maps from an output's `(x, y)` to the input's."""

    def strength_of(warp: str) -> Strengths:
        return np.where(changes == _WARPS.index(warp), signed, 0)

    shear_x = strength_of("shear x") * limits.shear
    shear_y = strength_of("shear y") * limits.shear
    shift_x = np.trunc(strength_of("shift x") * limits.shift[1])
    shift_y = np.trunc(strength_of("shift y") * limits.shift[0])
    angle = np.radians(strength_of("rotate") * limits.degrees)
    cos = np.cos(angle)
    sin = np.sin(angle)

    # A rotation holds the middle still, and a shear the top left corner.
    middle_y = size[0] / 2
    middle_x = size[1] / 2
    x_terms = [cos, shear_x - sin, shift_x + (1 - cos) * middle_x + sin * middle_y]
    y_terms = [shear_y + sin, cos, shift_y + (1 - cos) * middle_y - sin * middle_x]
    flat = np.stack([*x_terms, *y_terms], axis=-1, dtype=np.float32)
    return flat.reshape(*changes.shape, 2, 3)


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
        self.num_magnitude_bins = checked_bins(num_magnitude_bins)
        self.magnitude = whole_number("magnitude", magnitude, 0, num_magnitude_bins - 1)
        self.interpolation = checked_interpolation(interpolation)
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
        return draw_changes(draws, strengths, limits, size)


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
        self.num_magnitude_bins = checked_bins(num_magnitude_bins)
        self.interpolation = checked_interpolation(interpolation)
        self.fill = checked_fill(fill)

    @property
    def _rounds(self) -> int:
        return 1

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        bins = self.num_magnitude_bins
        strengths = np.floor(draws.uniform(1, 0, bins)) / (bins - 1)
        return draw_changes(draws, strengths, _LIMITS, size)
