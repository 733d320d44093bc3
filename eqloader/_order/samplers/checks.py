"""Holding a sampler to the protocol."""

import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax.core import Tracer
from jaxtyping import Int

from ..._core.checks import whole_number
from .protocol import AbstractShippedSampler, Sampler

_TRIAL_POSITIONS = 1024


def check_sampler(sampler: Sampler, length: int, batch_size: int) -> None:
    """Raise unless `sampler` follows the protocol, and suits a loader's sizes."""
    stated = getattr(sampler, "epoch_length", None)
    if stated is None or not callable(sampler):
        raise TypeError(
            "A sampler needs an `epoch_length` and `__call__(key, epoch, positions)`, "
            f"but got a {type(sampler).__name__}. For weights, use `Weighted(weights)`."
        )
    epoch_length = whole_number("sampler.epoch_length", stated)
    if not isinstance(sampler, AbstractShippedSampler):
        _try_out(sampler, epoch_length, length)
        return
    sampler._check_batch_size(batch_size)
    made_for = sampler._dataset_length()
    if made_for != length:
        raise ValueError(
            f"The sampler was made for {made_for:,} samples, but the dataset has "
            f"{length:,}. Build it from the same data, after any split or subset."
        )


def check_drawn(indices: Int[np.ndarray, "..."], length: int) -> None:
    """Raise if a sampler left the dataset."""
    outside = indices[(indices < 0) | (indices >= length)]
    if outside.size:
        raise IndexError(
            f"The sampler drew index {outside[0]}, but the dataset has {length:,} "
            f"samples. It must return indices from 0 to {length - 1}."
        )


def _try_out(sampler: Sampler, epoch_length: int, length: int) -> None:
    """Catch a user's mistakes early, since nothing can be raised inside `jit`."""
    count = min(epoch_length, _TRIAL_POSITIONS)
    positions = np.linspace(0, epoch_length - 1, count).astype(np.int32)
    key = jr.key(0, impl="threefry2x32")
    indices = jnp.asarray(sampler(key, jnp.int32(0), jnp.asarray(positions)))
    are_integers = jnp.issubdtype(indices.dtype, jnp.integer)
    if indices.shape != positions.shape or not are_integers:
        raise TypeError(
            f"A sampler must return one integer for each position. For {count} "
            f"positions it gave {indices.dtype} with shape {indices.shape}."
        )
    if not isinstance(indices, Tracer):  # the loader may be built inside `jit`
        check_drawn(np.asarray(indices), length)
