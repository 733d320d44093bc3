"""`CenterCrop`."""

import numpy as np

from ..._core.checks import height_and_width, whole_number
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


class CenterCrop(AbstractCrop):
    """torchvision's `Resize(resize)` and then `CenterCrop(size)`, in one resampling.

    ```python
    decode = images.Decode(images.CenterCrop(224, resize=256))
    ```

    Args:
        size: The output's side, or `(height, width)`. A smaller image is padded.
        resize: The length to scale the short side to first, if any.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.
        fill: The level to pad images with.
        label_fill: What to pad label maps with, such as an "ignore" class.

    Raises:
        ValueError: If a side or `resize` is below 1, `fill` is not from 0 to 255, or
            the interpolation is unknown.
    """

    size: tuple[int, int]
    resize: int | None
    interpolation: Interpolation
    fill: int
    label_fill: int

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        resize: int | None = None,
        interpolation: Interpolation = "bilinear",
        fill: int = 0,
        label_fill: int = 0,
    ) -> None:
        self.size = height_and_width("size", size)
        if resize is not None:
            resize = whole_number("resize", resize)
        self.resize = resize
        self.interpolation = checked_interpolation(interpolation)
        self.fill = checked_fill(fill)
        self.label_fill = checked_label_fill(label_fill)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, fill=self.fill, label_fill=self.label_fill)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        resized = sizes
        if self.resize is not None:
            short_sides = sizes.min(axis=1, keepdims=True)
            resized = self.resize * sizes // short_sides

        # The central part, in pixels of the resized image.
        scaled = np.minimum(resized, self.size)
        first = np.rint((resized - scaled) / 2)
        offset = (self.size - scaled) // 2
        return window_of_part(sizes, resized, first, scaled, offset)

    @property
    def _dali_reads_window(self) -> bool:
        return True

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        if self.resize is not None:
            image = resized_in_dali(dali, window, image, self.interpolation)
            if self.resize >= max(self.size):  # so no image needs padding
                return image
        return padded_in_dali(dali, window, image, self.size, self.fill)
