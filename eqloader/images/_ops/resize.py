"""`Resize`."""

import numpy as np

from ..._core.checks import height_and_width
from .._draws import Draws
from .base import (
    AbstractCrop,
    Interpolation,
    Sizes,
    Traits,
    Window,
    checked_interpolation,
)
from .dali_tools import DaliTools, Node


class Resize(AbstractCrop):
    """Stretches the whole image to one size.

    A batch needs one shape, so unlike in torchvision an int means a square. To scale
    the short side and keep the proportions, use `CenterCrop(size, resize=...)`.

    Args:
        size: The output's side, or `(height, width)`.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.

    Raises:
        ValueError: If a side is below 1, or the interpolation is unknown.
    """

    size: tuple[int, int]
    interpolation: Interpolation

    def __init__(
        self, size: int | tuple[int, int], *, interpolation: Interpolation = "bilinear"
    ) -> None:
        self.size = height_and_width("size", size)
        self.interpolation = checked_interpolation(interpolation)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        return Window.stretching(np.zeros_like(sizes), sizes, self.size)

    @property
    def _dali_reads_window(self) -> bool:
        return False

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        return dali.resize(image, self.size, self.interpolation)
