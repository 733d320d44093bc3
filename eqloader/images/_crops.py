"""The operations that come first, and fix the output's size."""

from typing import Literal, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from .._core.checks import height_and_width, interval, one_of, whole_number
from ._draws import Draws

Size = int | tuple[int, int]
Interpolation = Literal["bilinear", "bicubic"]
Sizes = Int[np.ndarray, "batch 2"]


class Window(NamedTuple):
    """How each upright image maps to the output. Every pair is `(y, x)`."""

    start: Sizes  # the pixels that the resampling filter may see
    shape: Sizes
    low: Float[np.ndarray, "batch 2"]  # the box to resample, relative to `start`
    high: Float[np.ndarray, "batch 2"]
    scaled: Sizes  # its size afterwards
    offset: Sizes  # its place in the output, whose other pixels are 0


def _filling(start: np.ndarray, shape: np.ndarray, size: tuple[int, int]) -> Window:
    start, shape = start.astype(np.int32), shape.astype(np.int32)
    zero, scaled = np.zeros_like(shape), np.full_like(shape, size)
    return Window(start, shape, zero.astype("f4"), shape.astype("f4"), scaled, zero)


def _interpolation(name: Interpolation) -> Interpolation:
    return one_of("interpolation", name, "bilinear", "bicubic")


class RandomResizedCrop(eqx.Module):
    """Cuts out a random rectangle and resizes it, as torchvision's does.

    Args:
        size: The output's side, or `(height, width)`.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its width over its height.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.
    """

    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    interpolation: Interpolation

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = height_and_width("size", size)
        self.scale = interval("scale", scale, 0, 1)
        self.ratio = interval("ratio", ratio, 1e-6)
        self.interpolation = _interpolation(interpolation)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        corners, sides, found = draws.rectangles(sizes, self.scale, self.ratio)
        # Where none fits, take the largest central rectangle with an allowed ratio.
        limits = np.rint(sizes[:, ::-1] * [1 / self.ratio[0], self.ratio[1]])
        central = np.clip(limits, 1, sizes)
        corners = np.where(found, corners, (sizes - central) // 2)
        return _filling(corners, np.where(found, sides, central), self.size)


class Resize(eqx.Module):
    """Stretches the whole image to one size.

    A batch needs one shape, so unlike in torchvision an int means a square. To scale
    the short side and keep the proportions, use `CenterCrop(size, resize=...)`.

    Args:
        size: The output's side, or `(height, width)`.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.
    """

    size: tuple[int, int]
    interpolation: Interpolation

    def __init__(
        self, size: Size, *, interpolation: Interpolation = "bilinear"
    ) -> None:
        self.size = height_and_width("size", size)
        self.interpolation = _interpolation(interpolation)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        return _filling(np.zeros_like(sizes), sizes, self.size)


class CenterCrop(eqx.Module):
    """torchvision's `Resize(resize)` and then `CenterCrop(size)`, in one resampling.

    Args:
        size: The output's side, or `(height, width)`. A smaller image is padded with 0.
        resize: The length to scale the short side to first, if any.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.
    """

    size: tuple[int, int]
    resize: int | None
    interpolation: Interpolation

    def __init__(
        self,
        size: Size,
        *,
        resize: int | None = None,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = height_and_width("size", size)
        self.resize = None if resize is None else whole_number("resize", resize)
        self.interpolation = _interpolation(interpolation)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        resized = sizes
        if self.resize is not None:
            resized = self.resize * sizes // sizes.min(axis=1, keepdims=True)
        scaled, step = np.minimum(resized, self.size), sizes / resized
        first = np.rint((resized - scaled) / 2)
        low, high = first * step, np.minimum((first + scaled) * step, sizes)
        reach = np.where(step == 1, 0, 2 * np.maximum(step, 1))
        start = np.maximum(np.floor(low - reach), 0)
        end = np.minimum(np.ceil(high + reach), sizes)
        return Window(
            start.astype(np.int32),
            (end - start).astype(np.int32),
            (low - start).astype(np.float32),
            (high - start).astype(np.float32),
            scaled.astype(np.int32),
            ((self.size - scaled) // 2).astype(np.int32),
        )


Crop = RandomResizedCrop | Resize | CenterCrop
