"""Pixel values that depend on the dtype."""

import jax.numpy as jnp
from jaxtyping import Array

from .._core.checks import fill_value


def white_of(image: Array) -> float:
    """1 for a float or bool image, and the dtype's largest value for an integer one."""
    if not jnp.issubdtype(image.dtype, jnp.integer):
        return 1.0
    limits = jnp.iinfo(image.dtype)
    if limits.bits > 16:
        raise TypeError(
            f"An image of {image.dtype} has no agreed white. Convert it first, as with "
            "`.astype('uint8')`, or scale it to floats from 0 to 1."
        )
    return float(limits.max)


def fill_like(grid: Array, name: str, value: float) -> Array:
    """The argument `name` in the dtype of `grid`, which must be able to hold it."""
    return jnp.asarray(fill_value(f"`{name}`", value, grid.dtype, "a field"))
