"""Random numbers for a transform."""

import jax.numpy as jnp
import jax.random as jr
from jaxtyping import Array, Float, PRNGKeyArray


def required_key(transform: object, key: PRNGKeyArray | None) -> PRNGKeyArray:
    """Return `key`, or explain that the transform needs one."""
    if key is None:
        raise ValueError(f"`{type(transform).__name__}` is random, so it needs a key.")
    return key


def uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Draws from 0 to 1. They are float32, so that the x64 setting changes none."""
    return jr.uniform(key, shape, jnp.float32)


def between(
    limits: tuple[float, float], draw: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Stretch a draw from 0 to 1 over the range `(min, max)`."""
    low, high = limits
    return low + (high - low) * draw
