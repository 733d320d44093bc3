"""Resampling one HW or HWC image of any dtype, in JAX.

Coordinates are in pixels, and the first pixel covers the square from 0 to 1.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def to_dtype(values: Array, dtype: Any) -> Array:
    """Convert floats, rounding and clamping where a cast would truncate or wrap."""
    if dtype == jnp.bool_:
        return values >= 0.5
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return (
            jnp.round(values).clip(float(limits.min), float(limits.max)).astype(dtype)
        )
    return values.astype(dtype)


def as_float(values: Array) -> Array:
    return values if values.dtype == np.float64 else values.astype(jnp.float32)


def _linearly(function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a weighted average to arrays of one dtype, and keep that dtype."""
    dtype = arrays[0].dtype
    if not jnp.issubdtype(dtype, jnp.integer) or dtype.itemsize != 4:
        return to_dtype(function(*map(as_float, arrays)), dtype)
    # float32 has 24 bits, so the two halves of a 32-bit integer are averaged apart.
    high = function(*(as_float(x >> 16) for x in arrays))
    low = function(*(as_float(x & 0xFFFF) for x in arrays))
    whole = jnp.round(high)
    fraction = jnp.where(abs(high - whole) <= 2**-20 * abs(high), 0, high - whole)
    low = jnp.round(low + fraction * 65536).astype(jnp.int32)
    high = whole.astype(jnp.int32) + (low >> 16)
    limits = jnp.iinfo(dtype)
    result = (high.astype(dtype) << 16) | (low & 0xFFFF).astype(dtype)
    result = jnp.where(high > limits.max >> 16, dtype.type(limits.max), result)
    return jnp.where(high < limits.min >> 16, dtype.type(limits.min), result)


def take(array: Array, indices: Array, axis: int = 0) -> Array:
    """`jnp.take` for indices in range. XLA's CPU gather is faster on flat rows."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    flat = array.reshape(*before, array.shape[axis], math.prod(after))
    place = flat.at[(*[slice(None)] * axis, indices)]
    taken = place.get(mode="promise_in_bounds", wrap_negative_indices=False)
    return taken.reshape(*before, *indices.shape, *after)


def resize_box(
    image: Array,
    low: Float[Array, "2"],
    high: Float[Array, "2"],
    size: tuple[int, int],
    method: str = "bilinear",
) -> Array:
    """Stretch the box between two `(y, x)` corners to `size`, with antialiasing."""
    scale = jnp.array(size, jnp.float32) / (high - low)
    if method == "nearest":
        for axis in (0, 1):
            steps = jnp.arange(size[axis], dtype=jnp.float32) + 0.5
            centres = low[axis] + steps * (high - low)[axis] / size[axis]
            image = image.take(centres.astype(jnp.int32), axis=axis, mode="clip")
        return image
    shape = (*size, *image.shape[2:])
    return _linearly(
        lambda x: jax.image.scale_and_translate(
            x, shape, (0, 1), scale, -low * scale, method
        ),
        image,
    )


def warp(image: Array, inverse: Float[Array, "2 3"], fill: Array, method: str) -> Array:
    """Give each pixel the value at `inverse @ (x, y, 1)`, or `fill` from outside.

    `jax.scipy.ndimage.map_coordinates` would take every channel as a separate gather,
    and large integers through floats.
    """
    height, width = image.shape[:2]
    ys, xs = jnp.indices((height, width), jnp.float32) + 0.5
    x, y = (row[0] * xs + row[1] * ys + row[2] for row in inverse)
    per_pixel = (..., *[None] * (image.ndim - 2))

    def at(y: Array, x: Array) -> Array:
        y, x = y.astype(jnp.int32), x.astype(jnp.int32)
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return jnp.where(inside[per_pixel], image.at[y, x].get(mode="clip"), fill)

    if method == "nearest":
        return at(jnp.floor(y), jnp.floor(x))
    top, left = jnp.floor(y - 0.5), jnp.floor(x - 0.5)
    down, right = (y - 0.5 - top)[per_pixel], (x - 0.5 - left)[per_pixel]

    def blend(a: Array, b: Array, c: Array, d: Array) -> Array:
        upper, lower = (
            a + (b - a) * right.astype(a.dtype),
            c + (d - c) * right.astype(a.dtype),
        )
        return upper + (lower - upper) * down.astype(a.dtype)

    return _linearly(
        blend, *(at(top + dy, left + dx) for dy in (0, 1) for dx in (0, 1))
    )
