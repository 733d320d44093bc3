"""Moving small NumPy arrays to devices.

On the CPU they travel as the arguments of a jitted function. That is several times
quicker than `device_put`, which costs more for each leaf than gathering a small batch
does. On an accelerator the function could queue behind the train step, so there they
take `device_put`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Sharding

from .._core.settings import Device, default_device

T = TypeVar("T")

_TINY_BYTES = 1 << 12  # in one step of a leaf
_JITTED_PLATFORM = "cpu"


def move(
    arrays: list[np.ndarray], shardings: tuple[Sharding, ...] | None = None
) -> Sequence[jax.Array]:
    """Move each array to its sharding, or all to the default device."""
    if shardings is None:
        device = default_device()
    else:
        device = next(iter(shardings[0].device_set))
    if device.platform != _JITTED_PLATFORM:
        return jax.device_put(tuple(arrays), shardings)
    return _only_move(_identity(len(arrays), shardings), *arrays)


def move_steps(
    leaves: list[np.ndarray], block: int, shardings: tuple[Sharding, ...] | None
) -> list[Sequence[jax.Array]]:
    """Cut each leaf along its leading axis of steps, and move the parts.

    Fewer steps than `block` travel as that many, so that one compilation serves all.
    """
    count = len(leaves[0])
    steps = np.minimum(np.arange(block), count - 1).tolist()
    if shardings is not None:
        moved = _move_to_shardings(leaves, steps, shardings)
    elif default_device().platform == _JITTED_PLATFORM:
        moved = _move_and_cut(leaves, steps)
    else:
        moved = jax.device_put([list(leaf) for leaf in leaves])
    return [parts[:count] for parts in moved]


def _move_to_shardings(
    leaves: list[np.ndarray], steps: list[int], shardings: tuple[Sharding, ...]
) -> list[Sequence[jax.Array]]:
    parts = [leaf[step] for leaf in leaves for step in steps]
    moved = move(parts, tuple(sharding for sharding in shardings for _ in steps))
    firsts = range(0, len(moved), len(steps))
    return [moved[first : first + len(steps)] for first in firsts]


def _move_and_cut(leaves: list[np.ndarray], steps: list[int]) -> list[list[jax.Array]]:
    """A tiny leaf travels whole, and is cut on arrival. The others are cut first."""
    apart = {}
    whole = {}
    for number, leaf in enumerate(leaves):
        if leaf[0].nbytes > _TINY_BYTES:
            apart[number] = [leaf[step] for step in steps]
        elif len(leaf) < len(steps):
            whole[number] = leaf[steps]
        else:
            whole[number] = leaf
    moved = _only_move(_cut, apart, whole, _live_places(len(steps)))
    return [moved[number] for number in range(len(leaves))]


@partial(jax.jit, donate_argnums=0)
def _cut(
    apart: dict[int, list[jax.Array]],
    whole: dict[int, jax.Array],
    places: list[jax.Array],
) -> dict[int, list[jax.Array]]:
    # With the places as arguments, a leaf's slices share one kernel and compile fast.
    take = partial(jax.lax.dynamic_index_in_dim, keepdims=False)
    cut = dict(apart)
    for number, leaf in whole.items():
        cut[number] = [take(leaf, place) for place in places]
    return cut


def _live_places(count: int) -> list[jax.Array]:
    """The numbers below `count`, each on the default device."""
    device = default_device()
    if _places(count, device)[0].is_deleted():  # by a user who frees `live_arrays()`
        _places.cache_clear()
    return _places(count, device)


@lru_cache(maxsize=64)
def _places(count: int, device: Device) -> list[jax.Array]:
    with jax.default_device(device):
        return jax.device_put(list(np.arange(count, dtype=np.uint32)))


def _only_move(function: Callable[..., T], *args: object) -> T:
    """Call a jitted function that computes nothing, whatever is being debugged."""
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return function(*args)


@lru_cache(maxsize=64)
def _identity(
    count: int, shardings: tuple[Sharding, ...] | None
) -> Callable[..., tuple[jax.Array, ...]]:
    def identity(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        return arrays

    # The arguments are donated, so the copy that is made on the way in is the result.
    jit = partial(jax.jit, identity, donate_argnums=range(count))
    if shardings is None:
        return jit()
    return jit(in_shardings=shardings, out_shardings=shardings)
