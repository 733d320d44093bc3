"""Mirroring, shearing, scaling, rotating and translating a sample."""

from collections.abc import Iterable, Sequence
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.checks import interval, number, one_of
from .._pixels import resampling
from .._pixels.geometry import Pairs, checked_pairs, pairs_for, with_sides_swapped
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from .._sources.meanings import Meaning
from ._sample import (
    Changer,
    Grid,
    between,
    required_key,
    scale_and_shift,
    uniform,
)

_REVERSED_AXIS = {"horizontal": 1, "vertical": 0}

_INTERPOLATIONS = ("nearest", "bilinear")
_SMALLEST_SCALE = 1e-6  # the inverse map divides by it
_LARGEST_SHEAR = 89  # degrees; the tangent of 90 is infinite


class RandomFlip(eqx.Module):
    """Mirrors the sample.

    ```python
    flip = transforms.RandomFlip(p=1)
    assert flip(np.array([[1, 2, 3]]), key=jax.random.key(0)).tolist() == [[3, 2, 1]]
    ```

    Args:
        p: The probability of a flip.
        axis: `"horizontal"` swaps left and right, and `"vertical"` top and bottom.
        pairs: The joints that change sides, as in `[(1, 2)]`. In a loader, their names
            in the dataset tell by default.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    p: float = eqx.field(static=True)
    axis: str = eqx.field(static=True)
    pairs: Pairs | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: Literal["horizontal", "vertical"] = "horizontal",
        pairs: Iterable[Sequence[int]] | None = None,
        fields: Roles | None = None,
    ) -> None:
        self.p = number("p", p, low=0, high=1)
        self.axis = one_of("axis", axis, *_REVERSED_AXIS)
        self.pairs = checked_pairs(pairs)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Flip one sample, or leave it as it is.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Decides whether to flip. It is required.

        Returns:
            The sample, with every field that has a role mirrored, or none.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, or the sample does not suit `fields`.
        """
        parts = Changer(sample, self.fields)
        axis = _REVERSED_AXIS[self.axis]
        flip = uniform(required_key(self, key), ()) < self.p

        # A flip takes the coordinate `x` to `width - x`, or `y` to `height - y`.
        scale = jnp.ones(2, "float32").at[axis].set(jnp.where(flip, -1.0, 1.0))
        shift = jnp.where(scale < 0, jnp.array(parts.size, "float32"), 0)

        def resample(kind: Grid, grid: Array) -> Array:
            return jnp.where(flip, jnp.flip(grid, axis), grid)

        def reorder(keypoints: PyTree, meaning: Meaning) -> PyTree:
            pairs = pairs_for(self.pairs, meaning.joints) if self.p else ()
            return with_sides_swapped(jnp, keypoints, pairs, flip)

        return parts.move(resample, scale_and_shift(scale, shift), parts.size, reorder)


class RandomAffine(eqx.Module):
    """Shears, scales and rotates about the centre, and translates, in one resampling.

    A box becomes the upright box around its moved corners.

    ```python
    affine = transforms.RandomAffine(degrees=15, translate=0.1, scale=(0.8, 1.2))
    image = np.ones((24, 32, 3), "uint8")
    assert affine(image, key=jax.random.key(0)).shape == (24, 32, 3)
    ```

    Args:
        degrees: The range of the clockwise rotation. A number `x` means `(-x, x)`.
        translate: The largest shift in x and in y, as shares of the width and height.
            One number serves for both.
        scale: The range of the scale.
        shear: The range of the shear along x, in degrees, as for `degrees`.
        interpolation: For images, `"nearest"` or `"bilinear"`.
        fill: The value of image pixels that come from outside.
        label_fill: The same for label maps, such as an "ignore" class.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    degrees: tuple[float, float] = eqx.field(static=True)
    translate: tuple[float, float] = eqx.field(static=True)
    scale: tuple[float, float] = eqx.field(static=True)
    shear: tuple[float, float] = eqx.field(static=True)
    interpolation: str = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    label_fill: int | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        degrees: float | tuple[float, float] = 0,
        translate: float | tuple[float, float] = 0,
        scale: tuple[float, float] = (1, 1),
        shear: float | tuple[float, float] = 0,
        *,
        interpolation: Literal["nearest", "bilinear"] = "bilinear",
        fill: float = 0,
        label_fill: int | None = None,
        fields: Roles | None = None,
    ) -> None:
        if not isinstance(translate, tuple | list):
            translate = (translate, translate)
        along_x, along_y = translate
        self.translate = (
            number("translate", along_x, low=0, high=1),
            number("translate", along_y, low=0, high=1),
        )
        self.degrees = interval("degrees", degrees, centre=0)
        self.scale = interval("scale", scale, low=_SMALLEST_SCALE)
        self.shear = interval("shear", shear, -_LARGEST_SHEAR, _LARGEST_SHEAR, centre=0)
        self.interpolation = one_of("interpolation", interpolation, *_INTERPOLATIONS)
        self.fill = fill
        self.label_fill = label_fill
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Move one sample by a random affine map.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Picks the map. It is required.

        Returns:
            The sample at its own size, with every field that has a role moved.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, a dtype cannot hold its fill, or the sample
                does not suit `fields`.
        """
        parts = Changer(sample, self.fields)
        key = required_key(self, key)
        forward, inverse = self._matrices(parts.size, key)

        def resample(kind: Grid, grid: Array) -> Array:
            fill = kind.fill(grid, self.fill, self.label_fill)
            method = kind.interpolation(self.interpolation)
            return resampling.warp(grid, inverse, fill, method)

        return parts.move(resample, forward, parts.size)

    def _matrices(
        self, image_size: tuple[int, int], key: PRNGKeyArray
    ) -> tuple[Float[Array, "2 3"], Float[Array, "2 3"]]:
        """A random map of `(x, y)` coordinates, and its inverse."""
        draws = uniform(key, (5,))
        angle = jnp.radians(between(self.degrees, draws[0]))
        slant = jnp.tan(jnp.radians(between(self.shear, draws[1])))
        scale = between(self.scale, draws[2])
        direction = 2 * draws[3:] - 1  # from -1 to 1, in x and in y

        # The shear and then the rotation make the matrix [[a, b], [c, d]]. Its
        # determinant is 1, so its inverse is [[d, -b], [-c, a]].
        cos = jnp.cos(angle)
        sin = jnp.sin(angle)
        a = cos
        b = -sin - cos * slant
        c = sin
        d = cos - sin * slant

        height, width = image_size
        centre = jnp.array((width, height), "float32") / 2
        # The centre lies at half the size, so a share of the size counts twice.
        reach = 2 * jnp.array(self.translate, "float32")
        new_centre = centre * (1 + reach * direction)

        forward = _affine(jnp.array([[a, b], [c, d]]) * scale, centre, new_centre)
        inverse = _affine(jnp.array([[d, -b], [-c, a]]) / scale, new_centre, centre)
        return forward, inverse


def _affine(
    linear: Float[Array, "2 2"], start: Float[Array, "2"], end: Float[Array, "2"]
) -> Float[Array, "2 3"]:
    """The map with this linear part that takes the point `start` to `end`."""
    moved_start = (linear * start[None]).sum(axis=1)
    return jnp.column_stack([linear, end - moved_start])
