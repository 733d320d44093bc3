"""`RandomCrop`."""

import numpy as np

from ..._core.checks import height_and_width, interval
from .._draws import Draws
from .base import (
    AbstractCrop,
    Interpolation,
    Sizes,
    Traits,
    Window,
    checked_fill,
    checked_interpolation,
    checked_label_fill,
)
from .dali_tools import DaliTools, Node
from .part_of_resized import padded_in_dali, resized_in_dali, window_of_part

_SCALES = (1e-3, 1e3)  # the smallest and the largest


class RandomCrop(AbstractCrop):
    """Scales the image by a random factor and cuts out a random window.

    An image that is smaller than the window lies at a random place in it, as with
    torchvision's `pad_if_needed=True`.

    ```python
    decode = images.Decode(images.RandomCrop(513, scale=(0.5, 2.0), label_fill=255))
    ```

    Args:
        size: The output's side, or `(height, width)`.
        scale: The range of the factor for both sides. By default the pixels stay as
            they are.
        fill: The level to pad images with.
        label_fill: What to pad label maps with, such as an "ignore" class.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.

    Raises:
        ValueError: If a side is below 1, `scale` is not `(min, max)` from 0.001 to
            1,000, `fill` is not from 0 to 255, or the interpolation is unknown.
    """

    size: tuple[int, int]
    scale: tuple[float, float]
    fill: int
    label_fill: int
    interpolation: Interpolation

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        scale: tuple[float, float] = (1.0, 1.0),
        fill: int = 0,
        label_fill: int = 0,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = height_and_width("size", size)
        self.scale = interval("scale", scale, *_SCALES)
        self.fill = checked_fill(fill)
        self.label_fill = checked_label_fill(label_fill)
        self.interpolation = checked_interpolation(interpolation)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=True, fill=self.fill, label_fill=self.label_fill)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        factors = draws.uniform(1, *self.scale)
        resized = np.maximum(np.rint(sizes * factors), 1).astype(np.int64)
        scaled = np.minimum(resized, self.size)
        places = draws.uniform(2)
        # Along each axis, either the image or the output has room to spare.
        first = np.floor(places * (resized - scaled + 1))
        offset = np.floor(places * (self.size - scaled + 1))
        return window_of_part(sizes, resized, first, scaled, offset)

    @property
    def _dali_reads_window(self) -> bool:
        return True

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        # Even without `scale`, the larger image of a pair is resized.
        image = resized_in_dali(dali, window, image, self.interpolation)
        return padded_in_dali(dali, window, image, self.size, self.fill)
