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
    checked_interpolation,
)
from .dali_tools import DaliTools, Node

_FILTER_RADIUS = 2  # that of the bicubic filter, which is the wider one


class CenterCrop(AbstractCrop):
    """torchvision's `Resize(resize)` and then `CenterCrop(size)`, in one resampling.

    ```python
    decode = images.Decode(images.CenterCrop(224, resize=256))
    ```

    Args:
        size: The output's side, or `(height, width)`. A smaller image is padded with 0.
        resize: The length to scale the short side to first, if any.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.

    Raises:
        ValueError: If a side or `resize` is below 1, or the interpolation is unknown.
    """

    size: tuple[int, int]
    resize: int | None
    interpolation: Interpolation

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        resize: int | None = None,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = height_and_width("size", size)
        if resize is not None:
            resize = whole_number("resize", resize)
        self.resize = resize
        self.interpolation = checked_interpolation(interpolation)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        resized = sizes
        if self.resize is not None:
            short_sides = sizes.min(axis=1, keepdims=True)
            resized = self.resize * sizes // short_sides

        # The central part, in pixels of the resized image.
        scaled = np.minimum(resized, self.size)
        first = np.rint((resized - scaled) / 2)

        # The same part, in pixels of the original.
        step = sizes / resized
        low = first * step
        high = np.minimum((first + scaled) * step, sizes)

        # The filter also reads the pixels around it, unless the scale stays the same.
        reach = np.where(step == 1, 0, _FILTER_RADIUS * np.maximum(step, 1))
        start = np.maximum(np.floor(low - reach), 0)
        end = np.minimum(np.ceil(high + reach), sizes)
        return Window(
            start=start.astype(np.int32),
            shape=(end - start).astype(np.int32),
            low=(low - start).astype(np.float32),
            high=(high - start).astype(np.float32),
            scaled=scaled.astype(np.int32),
            offset=((self.size - scaled) // 2).astype(np.int32),
        )

    @property
    def _dali_reads_window(self) -> bool:
        return True

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        if self.resize is not None:
            image = dali.fn.resize(
                image,
                size=dali.fn.cast(window.scaled, dtype=dali.types.DALIDataType.FLOAT),
                roi_start=window.low,
                roi_end=window.high,
                interp_type=dali.filter_type(self.interpolation),
            )
            if self.resize >= max(self.size):  # so no image needs padding
                return image
        return dali.fn.slice(
            image,
            start=-window.offset,
            shape=self.size,
            axes=(0, 1),
            out_of_bounds_policy="pad",
        )
