"""The keys that a loader derives from the user's.

Only `fold_in` and `key_data` are used. Unlike `split` and `bits`, their results do not
depend on `jax_threefry_partitionable`. Every derivation here is part of the order that
releases promise to keep.

Given a NumPy array of epochs, `derive` stays on the host and gives the same bits there.
Its keys are then raw words, one pair for each epoch, and broadcast as `vmap` would.
"""

from types import ModuleType

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax.core import Tracer
from jaxtyping import ArrayLike, PRNGKeyArray, UInt32

from .._core.batch import AnyArray
from . import threefry

HostKey = UInt32[np.ndarray, " words"]
Key = PRNGKeyArray | UInt32[np.ndarray, "... words"]

NO_KEY = (
    "The loader was called without a key, so there is no randomness. Call "
    "`loader(key)`; with `shuffle=False` that still keeps the order."
)

# Tags lie above 2**31, where no step and no index of a `split` can reach.
ORDER = 0xE910AD01
SAMPLE = 0xE910AD02
SAMPLER = 0xE910AD03
BUCKETS = 0xE910AD04
SPLIT = 0xE910AD05
PACKING = 0xE910AD06
MIXED_BUCKETS = 0xE910AD07

_LEGACY_SHAPES = ((2,), (4,))
_THREEFRY = "threefry2x32"


def checked(key: object) -> Key:
    """Return `key` if it is one typed or legacy JAX key."""
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            if key.shape == ():
                return key
            raise ValueError(
                f"Expected one key, but got an array of keys with shape {key.shape}. "
                "Pick one, or use `jax.vmap` over them."
            )
        if key.dtype == np.uint32 and key.shape in _LEGACY_SHAPES:
            return key
    seed = key if isinstance(key, int | np.integer) else "seed"
    raise TypeError(
        f"`key` must be a JAX key, but is {key!r}. Make one with "
        f"`jax.random.key({seed})`."
    )


def host_key(key: Key | None) -> HostKey | None:
    """A copy of a key's data, which outlives the donation of the key."""
    if isinstance(key, Tracer):
        raise TypeError(
            "This runs on the host, so it cannot be called inside `jit`. There, use "
            "`batch` or `scan` of an `ArrayDataloader`."
        )
    if key is None:
        return None
    with jax.ensure_compile_time_eval():  # a jitted function may close over the key
        return np.array(jax.device_get(words(key)))


def namespace(array: object) -> ModuleType:
    """`np` for a NumPy array, and `jnp` for all else."""
    return np if isinstance(array, np.ndarray) else jnp


def words(key: Key) -> UInt32[AnyArray, "... words"]:
    """The raw data of a typed or legacy key."""
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        return jr.key_data(key)
    return key


def from_words(data: UInt32[ArrayLike, "... 2"]) -> PRNGKeyArray:
    """The threefry keys with this raw data."""
    return jr.wrap_key_data(jnp.asarray(data), impl=_THREEFRY)


def derive(key: Key, tag: int, epoch: ArrayLike) -> AnyArray:
    """The threefry key for one purpose in one epoch. It depends on all of `key`."""
    data = words(key)
    derived = data[:2]
    if namespace(epoch) is jnp:
        derived = from_words(derived)
    for number in (*data[2:], np.uint32(tag), epoch):
        derived = fold_in(derived, number)
    return derived


def fold_in(key: Key, numbers: AnyArray) -> Key:
    """One key for each element of `numbers`."""
    if isinstance(key, np.ndarray):
        return threefry.fold_in(key, numbers)
    if np.ndim(numbers) == 0:
        return jr.fold_in(key, numbers)
    folded = jax.vmap(jr.fold_in, in_axes=(None, 0))(key, numbers.reshape(-1))
    return folded.reshape(numbers.shape)


def random_words(key: Key, numbers: AnyArray) -> UInt32[AnyArray, "... 2"]:
    """64 random bits for each element of `numbers`."""
    return words(fold_in(key, numbers))


def sample_seeds(
    key: Key | None, epoch: AnyArray, positions: AnyArray
) -> UInt32[AnyArray, "... 2"]:
    """The data of the key of the sample at each position of an epoch, or zeros."""
    if key is None:
        return namespace(positions).zeros((*positions.shape, 2), np.uint32)
    return random_words(derive(key, SAMPLE, epoch), positions)
