"""Moving small NumPy arrays to devices.

On the CPU they travel as the arguments of a jitted function. That is several times
quicker than `device_put`, which costs more for each leaf than gathering a small batch
does. On an accelerator the function could queue behind the train step, so there they
take `device_put`.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from .._core.settings import default_device

_TINY = 1 << 12  # bytes in a row
_JITTED_PLATFORM = "cpu"


def move(arrays: list[Any], shardings: Any = None) -> tuple[jax.Array, ...]:
    """Move each array to its sharding, or all to the default device."""
    device = default_device() if shardings is None else _any_device(shardings[0])
    if device.platform != _JITTED_PLATFORM:
        return jax.device_put(tuple(arrays), shardings)
    return _only_move(_mover(len(arrays), shardings), *arrays)


def _any_device(sharding: jax.sharding.Sharding) -> Any:
    return next(iter(sharding.device_set))


def move_rows(leaves: list[np.ndarray]) -> list[list[jax.Array]]:
    """Move each leaf's rows. Tiny ones travel together, and are cut on arrival."""
    if default_device().platform != _JITTED_PLATFORM:
        return jax.device_put([list(leaf) for leaf in leaves])
    apart = [list(leaf) if leaf[0].nbytes > _TINY else None for leaf in leaves]
    whole = [None if rows else leaf for rows, leaf in zip(apart, leaves, strict=True)]
    where = len(leaves[0]), default_device()
    if _places(*where)[0].is_deleted():  # by a user who frees all `jax.live_arrays()`
        _places.cache_clear()
    return _only_move(_cut, apart, whole, _places(*where))


@partial(jax.jit, donate_argnums=0)
def _cut(apart: list[Any], whole: list[Any], places: list[jax.Array]) -> list[Any]:
    # With the places as arguments, a leaf's slices share one kernel and compile fast.
    take = partial(jax.lax.dynamic_index_in_dim, keepdims=False)
    return [
        rows or [take(leaf, place) for place in places]
        for rows, leaf in zip(apart, whole, strict=True)
    ]


@lru_cache(maxsize=64)
def _places(count: int, device: Any) -> list[jax.Array]:
    with jax.default_device(device):
        return jax.device_put(list(np.arange(count, dtype=np.uint32)))


def _only_move(function: Callable[..., Any], *args: Any) -> Any:
    """Call a jitted function that computes nothing, whatever is being debugged."""
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return function(*args)


@lru_cache(maxsize=64)
def _mover(count: int, shardings: Any) -> Callable[..., Any]:
    def identity(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        return arrays

    # Donated, the copy that is made on the way in is the result.
    options: dict[str, Any] = {"donate_argnums": range(count)}
    if shardings is not None:
        options |= {"in_shardings": shardings, "out_shardings": shardings}
    return jax.jit(identity, **options)
