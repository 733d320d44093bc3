"""The order as the host sees it: NumPy arrays, computed many steps at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, PRNGKeyArray, UInt32

from .._checks import INT32_MAX, whole_number
from . import keys
from .buckets import BucketOrder
from .loader import IdxDataloader, Slots, slots
from .samplers import check_drawn

HostKey = UInt32[np.ndarray, " words"] | None

_SLOTS_AT_ONCE = 1 << 16


class Schedule:
    """Computes slots on the CPU, where they do not queue behind an accelerator."""

    def __init__(
        self, order: IdxDataloader | BucketOrder, shuffle: bool, seeded: bool
    ) -> None:
        self._device = jax.local_devices()[0]
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may exclude the CPU
            self._device = jax.local_devices(backend="cpu")[0]
        arrays, rest = eqx.partition(order, eqx.is_array)
        with jax.set_mesh(None):
            self.order = eqx.combine(jax.device_put(arrays, self._device), rest)
        self._shuffle, self._seeded = shuffle, seeded
        # A power of two, so that blocks of steps divide it.
        self.chunk = 1 << min(9, (_SLOTS_AT_ONCE // order.batch_size >> 1).bit_length())

    def blocks(
        self, key: HostKey, steps: range, size: int
    ) -> Iterator[tuple[int, Slots]]:
        """The first step and the slots of each `size` steps. The last may overshoot."""
        for first in steps[:: self.chunk]:
            local, step = jax.device_put((key, np.int32(first)), self._device)
            chunk = jax.device_get(
                _chunk(self.order, local, step, self.chunk, self._shuffle, self._seeded)
            )
            for at in range(0, min(self.chunk, steps.stop - first), size):
                yield first + at, Slots(*(part[at : at + size] for part in chunk))

    def check(self, rows: np.ndarray) -> None:
        """Raise if a user's sampler left the dataset."""
        if isinstance(self.order, IdxDataloader) and self.order.sampler is not None:
            check_drawn(rows, self.order.length)


@eqx.filter_jit
def _chunk(
    order: IdxDataloader | BucketOrder,
    key: PRNGKeyArray | None,
    first: Array,
    count: int,
    shuffle: bool,
    seeded: bool,
) -> Slots:
    def one(step: Array) -> Slots:
        if isinstance(order, BucketOrder):
            found = order.slots(key, step, shuffle)
        else:
            found = slots(order, key, step, shuffle)
        return found if seeded else found._replace(seeds=found.seeds[:, :0])

    return jax.vmap(one)(first + jnp.arange(count, dtype=jnp.int32))


def host_key(key: PRNGKeyArray | None) -> HostKey:
    """A copy of a key's data, which outlives the donation of the key."""
    if isinstance(key, Tracer):
        raise TypeError(
            "This runs on the host, so it cannot be called inside `jit`. There, use "
            "`batch` or `scan` of an `ArrayDataloader`."
        )
    if key is None:
        return None
    with jax.set_mesh(None):
        return np.array(jax.device_get(keys.words(key)))


def rest_of_epoch(length: int, epoch: Any, start: Any) -> range:
    """The steps of `epoch` from its batch number `start`."""
    epoch = whole_number("epoch", epoch, low=0, high=INT32_MAX // length)
    start = whole_number("start", start, low=0)
    if start > length:
        raise ValueError(
            f"`start` counts batches within the epoch, which has {length}, but is "
            f"{start}. To resume from a step: `epoch, start = divmod(step, "
            "len(loader))`."
        )
    return range(epoch * length + start, min((epoch + 1) * length, INT32_MAX + 1))
