"""`RandomResizedCrop`."""

import numpy as np

from ..._core.checks import height_and_width, interval
from .._draws import MIN_RATIO, Draws
from .base import (
    AbstractCrop,
    Interpolation,
    Sizes,
    Traits,
    Window,
    checked_interpolation,
)
from .dali_tools import DaliTools, Node


class RandomResizedCrop(AbstractCrop):
    """Cuts out a random rectangle and resizes it, as torchvision's does.

    Where ten tries find no rectangle that fits, it takes the largest central one with
    an allowed ratio.

    ```python
    decode = images.Decode(images.RandomResizedCrop(224, scale=(0.25, 1.0)))
    ```

    Args:
        size: The output's side, or `(height, width)`.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its width over its height.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.

    Raises:
        ValueError: If a side is below 1, a range is not `(min, max)` within its
            limits, or the interpolation is unknown.
    """

    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    interpolation: Interpolation

    def __init__(
        self,
        size: int | tuple[int, int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = height_and_width("size", size)
        self.scale = interval("scale", scale, 0, 1)
        self.ratio = interval("ratio", ratio, MIN_RATIO)
        self.interpolation = checked_interpolation(interpolation)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=True)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        drawn = draws.rectangles(sizes, self.scale, self.ratio)

        # The width limits the central rectangle's height, and the height its width.
        narrowest, widest = self.ratio
        limits = np.rint(sizes[:, ::-1] * [1 / narrowest, widest])
        central_sides = np.clip(limits, 1, sizes)
        central_corners = (sizes - central_sides) // 2

        corners = np.where(drawn.found, drawn.corners, central_corners)
        sides = np.where(drawn.found, drawn.sides, central_sides)
        return Window.stretching(corners, sides, self.size)

    @property
    def _dali_reads_window(self) -> bool:
        return False

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        return dali.resize(image, self.size, self.interpolation)
