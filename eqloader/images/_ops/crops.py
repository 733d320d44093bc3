"""The operations that crop."""

import numpy as np

from ..._core.checks import height_and_width, interval, whole_number
from .._draws import MIN_RATIO, Draws
from .base import (
    AbstractCrop,
    DaliTools,
    Interpolation,
    Node,
    Size,
    Sizes,
    Traits,
    Window,
    checked_fill,
    checked_interpolation,
    checked_label_fill,
)

_SCALES = (1e-3, 1e3)  # the smallest and the largest


def window_of_part(
    sizes: Sizes, resized: Sizes, first: np.ndarray, scaled: Sizes, offset: np.ndarray
) -> Window:
    """The window that does it in one resampling.

    Args:
        sizes: Those of the upright images.
        resized: Their sizes after scaling.
        first: The part's corner, in pixels of the scaled image.
        scaled: The part's size.
        offset: Its place in the output.
    """
    step = sizes / resized
    high = np.minimum((first + scaled) * step, sizes)
    return Window.around(first * step, high, step, sizes, scaled, offset)


def resized_in_dali(
    dali: DaliTools, window: Window, image: Node, interpolation: Interpolation
) -> Node:
    return dali.fn.resize(
        image,
        size=dali.fn.cast(window.scaled, dtype=dali.types.DALIDataType.FLOAT),
        roi_start=window.low,
        roi_end=window.high,
        interp_type=dali.filter_type(interpolation),
    )


def padded_in_dali(
    dali: DaliTools, window: Window, image: Node, size: Size, fill: int
) -> Node:
    return dali.fn.slice(
        image,
        start=-window.offset,
        shape=size,
        axes=(0, 1),
        out_of_bounds_policy="pad",
        fill_values=fill,
    )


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
    label_fill: int | None

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        resize: int | None = None,
        interpolation: Interpolation = "bilinear",
        fill: int = 0,
        label_fill: int | None = None,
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
    label_fill: int | None
    interpolation: Interpolation

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        scale: tuple[float, float] = (1.0, 1.0),
        fill: int = 0,
        label_fill: int | None = None,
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
