"""Resampling one HW or HWC image of any dtype, in JAX.

Coordinates are in pixels, and the first pixel covers the square from 0 to 1.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

_PIXEL_CENTRE = 0.5

_HALF_BITS = 16  # of a 32-bit integer
_LOW_HALF = 2**_HALF_BITS - 1
_ROUNDING_ERROR = 2**-20  # relative; what a weighted sum in float32 can gather


def to_dtype(values: Array, dtype: DTypeLike) -> Array:
    """Convert floats, rounding and clamping where a cast would truncate or wrap."""
    if dtype == jnp.bool_:
        return values >= 0.5
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        values = jnp.round(values).clip(float(limits.min), float(limits.max))
    return values.astype(dtype)


def as_float(values: Array) -> Array:
    """The values as float32, unless they are float64."""
    if values.dtype == np.float64:
        return values
    return values.astype(jnp.float32)


def resize_box(
    image: Array,
    low: Float[Array, "2"],
    high: Float[Array, "2"],
    size: tuple[int, int],
    method: str = "bilinear",
) -> Array:
    """Stretch the box between two `(y, x)` corners to `size`, with antialiasing."""
    if method == "nearest":
        return _resize_box_nearest(image, low, high, size)
    scale = jnp.array(size, jnp.float32) / (high - low)
    shape = (*size, *image.shape[2:])

    def stretch(values: Array) -> Array:
        shift = -low * scale
        return jax.image.scale_and_translate(
            values, shape, (0, 1), scale, shift, method
        )

    return _in_own_dtype(stretch, image)


def _resize_box_nearest(
    image: Array, low: Float[Array, "2"], high: Float[Array, "2"], size: tuple[int, int]
) -> Array:
    for axis in (0, 1):
        new_centres = jnp.arange(size[axis], dtype=jnp.float32) + _PIXEL_CENTRE
        sources = low[axis] + new_centres * (high - low)[axis] / size[axis]
        image = image.take(sources.astype(jnp.int32), axis=axis, mode="clip")
    return image


def warp(image: Array, inverse: Float[Array, "2 3"], fill: Array, method: str) -> Array:
    """Give each pixel the value at `inverse @ (x, y, 1)`, or `fill` from outside.

    `method` is `"nearest"` or `"bilinear"`. `jax.scipy.ndimage.map_coordinates` would
    take every channel as a separate gather, and large integers through floats.
    """
    height, width = image.shape[:2]
    new_y, new_x = jnp.indices((height, width), jnp.float32) + _PIXEL_CENTRE
    for_x, for_y = inverse
    source_x = for_x[0] * new_x + for_x[1] * new_y + for_x[2]
    source_y = for_y[0] * new_x + for_y[1] * new_y + for_y[2]

    def for_every_channel(per_pixel: Array) -> Array:
        if image.ndim == 2:
            return per_pixel
        return per_pixel[..., None]

    def pixels_at(y: Array, x: Array) -> Array:
        y = y.astype(jnp.int32)
        x = x.astype(jnp.int32)
        inside = for_every_channel((y >= 0) & (y < height) & (x >= 0) & (x < width))
        return jnp.where(inside, image.at[y, x].get(mode="clip"), fill)

    if method == "nearest":
        return pixels_at(jnp.floor(source_y), jnp.floor(source_x))

    # Each source lies among the centres of four pixels, and takes a share of each.
    top = jnp.floor(source_y - _PIXEL_CENTRE)
    left = jnp.floor(source_x - _PIXEL_CENTRE)
    bottom_share = for_every_channel(source_y - _PIXEL_CENTRE - top)
    right_share = for_every_channel(source_x - _PIXEL_CENTRE - left)
    offsets = [(0, 0), (0, 1), (1, 0), (1, 1)]
    neighbours = [pixels_at(top + down, left + right) for down, right in offsets]

    def blend(
        top_left: Array, top_right: Array, bottom_left: Array, bottom_right: Array
    ) -> Array:
        upper = _interpolate(top_left, top_right, right_share)
        lower = _interpolate(bottom_left, bottom_right, right_share)
        return _interpolate(upper, lower, bottom_share)

    return _in_own_dtype(blend, *neighbours)


def _interpolate(start: Array, end: Array, share: Array) -> Array:
    return start + (end - start) * share.astype(start.dtype)


def _in_own_dtype(average: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a weighted average of floats to arrays of one dtype, and keep the dtype."""
    dtype = arrays[0].dtype
    if jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize == 4:
        return _in_halves(average, *arrays)
    return to_dtype(average(*map(as_float, arrays)), dtype)


def _in_halves(average: Callable[..., Array], *arrays: Array) -> Array:
    """Average 32-bit integers 16 bits at a time, since float32 holds only 24."""
    dtype = arrays[0].dtype
    high = average(*(as_float(array >> _HALF_BITS) for array in arrays))
    low = average(*(as_float(array & _LOW_HALF) for array in arrays))

    # The high half's fraction moves to the low half, unless it is only rounding error,
    # which would spoil a region of one value.
    whole = jnp.round(high)
    fraction = high - whole
    is_error = abs(fraction) <= _ROUNDING_ERROR * abs(high)
    fraction = jnp.where(is_error, 0, fraction)
    low = jnp.round(low + fraction * 2**_HALF_BITS).astype(jnp.int32)

    # What does not fit the low half is carried back.
    high = whole.astype(jnp.int32) + (low >> _HALF_BITS)
    joined = (high.astype(dtype) << _HALF_BITS) | (low & _LOW_HALF).astype(dtype)

    # A bicubic filter can overshoot the dtype's range.
    limits = jnp.iinfo(dtype)
    too_large = high > (limits.max >> _HALF_BITS)
    joined = jnp.where(too_large, dtype.type(limits.max), joined)
    too_small = high < (limits.min >> _HALF_BITS)
    return jnp.where(too_small, dtype.type(limits.min), joined)
