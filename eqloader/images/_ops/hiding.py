"""The operations that hide detail: `GaussianBlur` and `RandomErasing`."""

import math
from collections.abc import Sequence

import numpy as np

from ..._core.checks import interval, number
from .._draws import MIN_RATIO, Draws
from .._kernels import kernels
from .base import (
    UNMOVED,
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
    one_step,
)

_SIGMAS = (1e-3, 100)  # the smallest and the largest
_REACH = 3  # sigmas on each side, as DALI's kernel has


class GaussianBlur(AbstractNumpyEdit):
    """Blurs with a random width, as torchvision's does with a kernel of 6 sigmas.

    The image is reflected at its edges. It must come before `Normalize`.

    ```python
    blur = images.RandomApply(images.GaussianBlur(sigma=(0.1, 2.0)), p=0.5)
    ```

    Args:
        sigma: The range of the standard deviation, in pixels, or one number.

    Raises:
        ValueError: If `sigma` is not `(min, max)` from 0.001 to 100.
    """

    sigma: tuple[float, float]

    def __init__(self, *, sigma: float | tuple[float, float] = (0.1, 2.0)) -> None:
        if not isinstance(sigma, tuple | list):
            sigma = (sigma, sigma)
        self.sigma = interval("sigma", sigma, *_SIGMAS)

    @property
    def _traits(self) -> Traits:
        smallest, largest = self.sigma
        return Traits(is_random=smallest < largest, needs_bytes=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {"sigma": draws.uniform(1, *self.sigma)[:, 0].astype(np.float32)}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return one_step(
            lambda image: dali.fn.gaussian_blur(image, sigma=drawn["sigma"])
        )

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        sigma = drawn["sigma"][row]
        reach = math.ceil(_REACH * sigma)
        distances = np.arange(-reach, reach + 1, dtype=np.float32)
        kernel = np.exp(-0.5 * (distances / sigma) ** 2)
        return kernels().blurred(pixels, kernel / kernel.sum())

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED


class RandomErasing(AbstractNumpyEdit):
    """Fills a random rectangle, as torchvision's does.

    It may follow `Normalize`. Annotations stay as they are.

    Args:
        p: The probability of erasing.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its height over its width.
        value: What to fill it with: one number, or one for each channel.

    Raises:
        ValueError: If `p` is not from 0 to 1, a range is not `(min, max)` within its
            limits, or a value is not finite.
    """

    p: float
    scale: tuple[float, float]
    ratio: tuple[float, float]
    value: tuple[float, ...]

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: float | Sequence[float] = 0,
    ) -> None:
        self.p = number("p", p, 0, 1)
        self.scale = interval("scale", scale, 0, 1)
        self.ratio = interval("ratio", ratio, MIN_RATIO)
        levels = np.ravel(value).tolist()
        self.value = tuple(number("value", level, -np.inf) for level in levels)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=True, per_channel=(self.value,))

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        sizes = np.tile(size, (len(draws), 1))
        flattest, tallest = self.ratio
        width_over_height = (1 / tallest, 1 / flattest)
        drawn = draws.rectangles(sizes, self.scale, width_over_height, margin=1)
        is_erased = drawn.found & (draws.uniform(1) < self.p)
        # The other samples get an empty rectangle.
        return {
            "anchor": np.where(is_erased, drawn.corners, 0).astype(np.float32),
            "shape": np.where(is_erased, drawn.sides, 0).astype(np.float32),
        }

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        def erase(image: Node) -> Node:
            return dali.fn.erase(
                image,
                anchor=drawn["anchor"],
                shape=drawn["shape"],
                axes=(0, 1),
                fill_value=self.value,
            )

        return one_step(erase)

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        top, left = drawn["anchor"][row].astype(int)
        height, width = drawn["shape"][row].astype(int)
        if height == 0:
            return pixels
        value = np.array(self.value)
        if pixels.dtype == np.uint8:
            value = value.astype(int)  # and then it wraps round, as in DALI
        erased = pixels.copy() if pixels.dtype == np.uint8 else pixels
        erased[top : top + height, left : left + width] = value
        return erased

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
