"""`RandomFlip`."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from ..._core.checks import number, one_of
from ..._pixels.geometry import Pairs, checked_pairs
from .._draws import Draws
from .._kernels import kernels
from .base import (
    UNMOVED,
    AbstractNumpyEdit,
    DaliTools,
    FedParameters,
    Matrices,
    Parameters,
    Pixels,
    Size,
    Step,
    Traits,
    one_step,
)


class RandomFlip(AbstractNumpyEdit):
    """Mirrors the image, along with its label maps, boxes and keypoints.

    It must come before `Normalize`.

    Args:
        p: The probability of a flip.
        axis: `"horizontal"` swaps left and right, and `"vertical"` top and bottom.
        pairs: The joints that change sides, as in `[(1, 2)]`. By default their names in
            the dataset tell, and without those, keypoints are an error.

    Raises:
        ValueError: If `p` is not from 0 to 1, or the axis is unknown.
    """

    p: float
    axis: str
    pairs: Pairs | None

    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: Literal["horizontal", "vertical"] = "horizontal",
        pairs: Iterable[Sequence[int]] | None = None,
    ) -> None:
        self.p = number("p", p, 0, 1)
        self.axis = one_of("axis", axis, "horizontal", "vertical")
        self.pairs = checked_pairs(pairs)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=True, needs_bytes=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        flips = draws.uniform(1)[:, 0] < self.p
        return {"flip": flips.astype(np.int32)}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        flags = {"horizontal": 0, "vertical": 0, self.axis: drawn["flip"]}
        return one_step(lambda image: dali.fn.flip(image, **flags))

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        if not drawn["flip"][row]:
            return pixels
        if self.axis == "vertical":
            return pixels[::-1]
        return kernels().mirrored(pixels)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        height, width = size
        if self.axis == "horizontal":
            mirror = [[-1, 0, width], [0, 1, 0], [0, 0, 1]]
        else:
            mirror = [[1, 0, 0], [0, -1, height], [0, 0, 1]]
        return np.array([UNMOVED, mirror]).take(drawn["flip"], axis=0)
