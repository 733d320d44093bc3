"""Checking the arguments that say which steps to run."""

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Int, Int32

from .._core.checks import INT32_MAX, whole_number

_STEP_LIMIT = INT32_MAX + 1  # a step is an int32

Counter = np.int32 | Int32[Array, ""]


def counter(name: str, value: Int[ArrayLike, ""]) -> Counter:
    """A step or an epoch as an int32 scalar, so that new values never recompile."""
    if not isinstance(value, Tracer):
        return np.int32(whole_number(name, value, low=0))
    if value.shape != () or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(
            f"`{name}` must be one whole number, but is an array of {value.dtype} with "
            f"shape {value.shape}."
        )
    if value.dtype.itemsize > np.int32().itemsize:
        # A value that would wrap round becomes -1, which gives only padding.
        outside = (value < 0) | (value > INT32_MAX)
        value = jnp.where(outside, -1, value.astype(int))
    return value.astype(jnp.int32)


def rest_of_epoch(
    length: int, epoch: Int[ArrayLike, ""], start: Int[ArrayLike, ""]
) -> range:
    """The steps of `epoch` from its batch number `start`. An epoch has `length`."""
    epoch = whole_number("epoch", epoch, low=0, high=INT32_MAX // length)
    start = whole_number("start", start, low=0)
    if start > length:
        raise ValueError(
            f"`start` counts batches within the epoch, which has {length}, but is "
            f"{start}. To resume from a step: `epoch, start = divmod(step, "
            "len(loader))`."
        )
    first = epoch * length
    return range(first + start, min(first + length, _STEP_LIMIT))


def rest_of_run(length: int, epochs: int | None, start: int, stop: int | None) -> range:
    """The steps from `start` to `stop`, to the end of `epochs`, or to the very last."""
    if epochs is not None and stop is not None:
        raise ValueError("`epochs` and `stop` both end the run. Give one of them.")
    if epochs is not None:
        stop = length * whole_number("epochs", epochs, low=0, high=INT32_MAX // length)
    if stop is None:
        return range(whole_number("start", start, low=0), _STEP_LIMIT)
    stop = whole_number("stop", stop, low=0)
    return range(whole_number("start", start, low=0, high=stop), stop)
