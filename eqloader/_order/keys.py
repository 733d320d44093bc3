"""The keys that a loader derives from the user's.

Only `fold_in` and `key_data` are used. Unlike `split` and `bits`, their results do not
depend on `jax_threefry_partitionable`. Every derivation here is part of the order that
releases promise to keep.
"""

from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt32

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


def words(key: PRNGKeyArray) -> UInt32[Array, " words"]:
    """The raw data of a typed or legacy key."""
    typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return jr.key_data(key) if typed else key


def threefry(key: PRNGKeyArray) -> PRNGKeyArray:
    """A typed threefry key that depends on all of `key`, whatever its kind."""
    data = words(key)
    result = jr.wrap_key_data(data[:2], impl="threefry2x32")
    for extra in range(2, len(data)):
        result = jr.fold_in(result, data[extra])
    return result


def derive(key: PRNGKeyArray, tag: int, epoch: ArrayLike) -> PRNGKeyArray:
    """The key for one purpose in one epoch."""
    return jr.fold_in(jr.fold_in(threefry(key), np.uint32(tag)), epoch)


def fold_each(key: PRNGKeyArray, numbers: Array) -> PRNGKeyArray:
    """One key for each element of `numbers`."""
    folded = jax.vmap(jr.fold_in, in_axes=(None, 0))(key, numbers.reshape(-1))
    return folded.reshape(numbers.shape)


def random_words(key: PRNGKeyArray, numbers: Array) -> UInt32[Array, "... 2"]:
    """64 random bits for each element of `numbers`."""
    return jr.key_data(fold_each(key, numbers))
