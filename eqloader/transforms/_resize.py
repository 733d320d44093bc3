"""Stretching a sample, or a rectangle of it, to one size."""

import math
from typing import Literal, get_args

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.checks import height_and_width, interval, one_of
from .._pixels import resampling
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._sample import (
    Changer,
    Grid,
    Size,
    between,
    required_key,
    scale_and_shift,
    uniform,
)

Interpolation = Literal["nearest", "bilinear", "bicubic"]

_INTERPOLATIONS = get_args(Interpolation)
_SMALLEST_RATIO = 1e-6  # its logarithm is taken
_ATTEMPTS = 10  # at a rectangle that fits, as in torchvision


class Resize(eqx.Module):
    """Stretches the sample to one size, with antialiasing.

    ```python
    resize = transforms.Resize((8, 16))
    assert resize(np.ones((32, 32, 3), "uint8")).shape == (8, 16, 3)
    ```

    Args:
        size: The output's side, or `(height, width)`. An int means a square.
        interpolation: For images, `"nearest"`, `"bilinear"` or `"bicubic"`.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    size: tuple[int, int] = eqx.field(static=True)
    interpolation: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        *,
        interpolation: Interpolation = "bilinear",
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.interpolation = one_of("interpolation", interpolation, *_INTERPOLATIONS)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Resize one sample.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with every field that has a role stretched to `size`.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If the sample does not suit `fields`.
        """
        parts = Changer(sample, self.fields)
        low = jnp.zeros(2, "float32")
        high = jnp.array(parts.size, "float32")
        return _stretch(self, parts, low, high)


class RandomResizedCrop(eqx.Module):
    """Cuts out a random rectangle and resizes it, with torchvision's distribution.

    If none of ten random rectangles fits the image, it takes the largest central one
    whose ratio is allowed.

    ```python
    crop = transforms.RandomResizedCrop(16, scale=(0.5, 1))
    image = np.ones((24, 32, 3), "uint8")
    assert crop(image, key=jax.random.key(0)).shape == (16, 16, 3)
    ```

    Args:
        size: The output's side, or `(height, width)`.
        scale: The range of the rectangle's share of the image's area.
        ratio: The range of its width over its height.
        interpolation: For images, `"nearest"`, `"bilinear"` or `"bicubic"`.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    size: tuple[int, int] = eqx.field(static=True)
    scale: tuple[float, float] = eqx.field(static=True)
    ratio: tuple[float, float] = eqx.field(static=True)
    interpolation: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        interpolation: Interpolation = "bilinear",
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.scale = interval("scale", scale, low=0, high=1)
        self.ratio = interval("ratio", ratio, low=_SMALLEST_RATIO)
        self.interpolation = one_of("interpolation", interpolation, *_INTERPOLATIONS)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Crop and resize one sample.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Picks the rectangle. It is required.

        Returns:
            The sample, with the rectangle stretched to `size` in every field that has
            a role.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, or the sample does not suit `fields`.
        """
        parts = Changer(sample, self.fields)
        corner, sides = self._rectangle(parts.size, required_key(self, key))
        return _stretch(self, parts, corner, corner + sides)

    def _rectangle(
        self, image_size: tuple[int, int], key: PRNGKeyArray
    ) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
        """A random rectangle's `(y, x)` corner, and its height and width."""
        height, width = image_size
        narrowest, widest = self.ratio
        image_sides = jnp.array(image_size, "float32")
        draws = uniform(key, (3, _ATTEMPTS))
        area_draws = draws[0]
        ratio_draws = draws[1]
        corner_draws = draws[2, :2]

        areas = height * width * between(self.scale, area_draws)
        log_ratio = (math.log(narrowest), math.log(widest))
        ratios = jnp.exp(between(log_ratio, ratio_draws))
        squared_sides = jnp.stack([areas / ratios, areas * ratios], axis=1)
        attempts = jnp.round(jnp.sqrt(squared_sides))
        fits = ((attempts > 0) & (attempts <= image_sides[None])).all(axis=1)
        any_fits = fits.any()
        first_that_fits = attempts[fits.argmax()]

        longest_sides = jnp.array([width / narrowest, height * widest], "float32")
        largest_allowed = jnp.round(longest_sides).clip(1, image_sides)

        sides = jnp.where(any_fits, first_that_fits, largest_allowed)
        spare = image_sides - sides
        corner = jnp.where(any_fits, corner_draws * (spare + 1), spare / 2)
        return jnp.floor(corner), sides


def _stretch(
    resize: Resize | RandomResizedCrop,
    parts: Changer,
    low: Float[Array, "2"],
    high: Float[Array, "2"],
) -> PyTree:
    """Stretch the rectangle between two `(y, x)` corners to the transform's size."""

    def resample(kind: Grid, grid: Array) -> Array:
        method = kind.interpolation(resize.interpolation)
        return resampling.resize_box(grid, low, high, resize.size, method)

    scale = jnp.array(resize.size, "float32") / (high - low)
    return parts.move(resample, scale_and_shift(scale, -low * scale), resize.size)
