"""Transforms that change the values of images. Other fields pass through.

White is 1 in a float or bool image, and the dtype's largest value in an integer one.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import height_and_width, interval, mean_and_std, number
from .._core.roles import FrozenRoles, Roles, freeze_roles
from .._pixels.resampling import as_float, to_dtype
from ._sample import Sample, constant, required


class ToFloat(eqx.Module):
    """Scales 8- and 16-bit images to floats from 0 to 1. Floats are only converted.

    Args:
        dtype: The float type to give.
        fields: The role of each field.
    """

    dtype: str = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self, dtype: DTypeLike = "float32", *, fields: Roles | None = None
    ) -> None:
        self.dtype, self.fields = _float_name(dtype), freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        return parts.map_images(lambda x: (as_float(x) / _white(x)).astype(self.dtype))


class Normalize(eqx.Module):
    """Gives `(image - mean) / std`, after scaling an integer image as `ToFloat` does.

    Args:
        mean: One number, or one for each channel.
        std: Likewise.
        dtype: The float type to give. By default a float image's own, or float32.
        fields: The role of each field.
    """

    mean: tuple[float, ...] = eqx.field(static=True)
    std: tuple[float, ...] = eqx.field(static=True)
    dtype: str | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        dtype: DTypeLike | None = None,
        *,
        fields: Roles | None = None,
    ) -> None:
        self.mean, self.std = mean_and_std(mean, std)
        self.dtype = None if dtype is None else _float_name(dtype)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        return Sample(sample, self.fields).map_images(self._normalize)

    def _normalize(self, image: Array) -> Array:
        values, white = jnp.atleast_3d(as_float(image)), _white(image)
        if not {len(self.mean), len(self.std)} <= {1, values.shape[2]}:
            raise ValueError(
                f"`mean={self.mean}` and `std={self.std}` do not suit an HW or HWC "
                f"image with shape {image.shape}. `ChannelsFirst` must come last."
            )
        if white > 1 and max(self.mean) > 1:
            raise ValueError(
                f"`mean` is on the scale from 0 to 1: divide it by {white:g}."
            )
        # Whole rows vectorise on the CPU, where a last axis of 3 does not.
        rows = values.reshape(len(values), -1)
        mean, std = (
            np.resize(x, (1, rows.shape[1])) * white for x in (self.mean, self.std)
        )
        result = (rows - mean.astype(rows.dtype)) * (1 / std).astype(rows.dtype)
        result = result.reshape(image.shape)
        own = image.dtype if jnp.issubdtype(image.dtype, jnp.floating) else "float32"
        return result.astype(self.dtype or own)


class ColorJitter(eqx.Module):
    """Changes brightness, contrast and saturation, in that order, and keeps the dtype.

    As in torchvision, each argument is the `(min, max)` range of a factor, or a number
    `x` for the range from `1 - x` to `1 + x`. Values are clipped to black and white,
    so it comes before `Normalize`.
    """

    brightness: tuple[float, float] = eqx.field(static=True)
    contrast: tuple[float, float] = eqx.field(static=True)
    saturation: tuple[float, float] = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        brightness: float | tuple[float, float] = 0,
        contrast: float | tuple[float, float] = 0,
        saturation: float | tuple[float, float] = 0,
        *,
        fields: Roles | None = None,
    ) -> None:
        self.brightness = interval("brightness", brightness, 0, centre=1)
        self.contrast = interval("contrast", contrast, 0, centre=1)
        self.saturation = interval("saturation", saturation, 0, centre=1)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        draws = jr.uniform(required(key, self), (3,), "float32")
        return Sample(sample, self.fields).map_images(partial(self._jitter, draws))

    def _jitter(self, draws: Array, image: Array) -> Array:
        values = jnp.atleast_3d(as_float(image))
        changes = [
            (self.brightness, jnp.zeros_like),
            (self.contrast, lambda x: _grey(x).mean()),
            (self.saturation, _grey),
        ]
        for ((low, high), base_of), draw in zip(
            changes, draws.astype(values.dtype), strict=True
        ):
            if (low, high) != (1, 1):
                base, factor = base_of(values), low + (high - low) * draw
                values = (base + factor * (values - base)).clip(0, _white(image))
        return to_dtype(values.reshape(image.shape), image.dtype)


class Cutout(eqx.Module):
    """Fills a rectangle around a random pixel. It may reach over the edge.

    Args:
        size: The rectangle's side, or `(height, width)`.
        p: The probability of doing so.
        fill: What to fill it with.
        fields: The role of each field.
    """

    size: tuple[int, int] = eqx.field(static=True)
    p: float = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: int | tuple[int, int],
        p: float = 1.0,
        *,
        fill: float = 0,
        fields: Roles | None = None,
    ) -> None:
        self.size, self.p = height_and_width("size", size), number("p", p, 0, 1)
        self.fill, self.fields = fill, freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        draws = jr.uniform(required(key, self), (3,), "float32")

        def cut(image: Array) -> Array:
            inside = rectangle(
                image.shape[:2], draws[:2], jnp.array(self.size, "int32")
            )
            inside = (inside & (draws[2] < self.p))[(..., *[None] * (image.ndim - 2))]
            return jnp.where(inside, constant(self.fill, image, "fill"), image)

        return Sample(sample, self.fields).map_images(cut)


def rectangle(size: Sequence[int], centre: Array, sides: Array) -> Array:
    """An HW array that is True around a centre, which is given as shares of `size`."""
    spans = []
    for axis in (0, 1):
        first = (centre[axis] * size[axis]).astype("int32") - sides[axis] // 2
        places = jnp.arange(size[axis], dtype="int32")
        spans.append((places >= first) & (places < first + sides[axis]))
    return spans[0][:, None] & spans[1][None, :]


def _white(image: Array) -> float:
    if not jnp.issubdtype(image.dtype, jnp.integer):
        return 1.0
    if image.dtype.itemsize > 2:
        raise TypeError(
            f"An image of {image.dtype} has no agreed white. Convert it first, as with "
            "`.astype('uint8')`, or scale it to floats from 0 to 1."
        )
    return float(jnp.iinfo(image.dtype).max)


def _grey(values: Array) -> Array:
    if values.shape[2] == 1:
        return values
    if values.shape[2] != 3:
        raise ValueError(
            f"Expected 1 or 3 channels last, but got shape {values.shape}."
        )
    luma = jnp.array([[[0.299, 0.587, 0.114]]], values.dtype)
    return (values * luma).sum(axis=2, keepdims=True)


def _float_name(dtype: DTypeLike) -> str:
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"`dtype` must be a float type, but is {dtype!r}.")
    return jnp.dtype(dtype).name
