"""The keys that a loader derives from the user's.

Only `fold_in` and `key_data` are used. Unlike `split` and `bits`, their results do not
depend on `jax_threefry_partitionable`. Every derivation here is part of the order that
releases promise to keep.

Given a NumPy array of epochs, `derive` stays on the host and gives the same bits there.
Its keys are then raw words, one pair for each epoch, and broadcast as `vmap` would.
"""

from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray, UInt32

from . import threefry

Key = PRNGKeyArray | UInt32[np.ndarray, "... words"]

# Tags lie above 2**31, where no step and no index of a `split` can reach.
ORDER = 0xE910AD01
SAMPLE = 0xE910AD02
SAMPLER = 0xE910AD03
BUCKETS = 0xE910AD04
SPLIT = 0xE910AD05


def checked(key: Any) -> Any:
    """Return `key` if it is one typed or legacy JAX key."""
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            if key.shape == ():
                return key
            raise ValueError(
                f"Expected one key, but got an array of keys with shape {key.shape}. "
                "Pick one, or use `jax.vmap` over them."
            )
        if key.dtype == np.uint32 and key.shape in ((2,), (4,)):
            return key
    seed = key if isinstance(key, int | np.integer) else "seed"
    raise TypeError(
        f"`key` must be a JAX key, but is {key!r}. Make one with "
        f"`jax.random.key({seed})`."
    )


def namespace(x: Any) -> Any:
    """`np` for a NumPy array, and `jnp` for all else."""
    return np if isinstance(x, np.ndarray) else jnp


def words(key: Key) -> UInt32[Any, "... words"]:
    """The raw data of a typed or legacy key."""
    typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return jr.key_data(key) if typed else key


def derive(key: Key, tag: int, epoch: ArrayLike) -> Any:
    """The threefry key for one purpose in one epoch. It depends on all of `key`."""
    data = words(key)
    key = data[:2]
    if namespace(epoch) is jnp:
        key = jr.wrap_key_data(jnp.asarray(key), impl="threefry2x32")
    for number in (*data[2:], np.uint32(tag), epoch):
        key = fold_in(key, number)
    return key


def fold_in(key: Key, numbers: Any) -> Key:
    """One key for each element of `numbers`."""
    if isinstance(key, np.ndarray):
        return threefry.fold_in(key, numbers)
    if np.ndim(numbers) == 0:
        return jr.fold_in(key, numbers)
    folded = jax.vmap(jr.fold_in, in_axes=(None, 0))(key, numbers.reshape(-1))
    return folded.reshape(numbers.shape)


def random_words(key: Key, numbers: Any) -> UInt32[Any, "... 2"]:
    """64 random bits for each element of `numbers`."""
    return words(fold_in(key, numbers))
