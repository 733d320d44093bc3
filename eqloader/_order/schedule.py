"""The order as the host sees it: NumPy arrays, computed many steps at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, PRNGKeyArray, UInt32

from .._core.checks import INT32_MAX, whole_number
from . import keys
from .buckets import BucketOrder
from .idx_dataloader import IdxDataloader, Slots, slots
from .samplers import check_drawn

HostKey = UInt32[np.ndarray, " words"] | None

_SLOTS_AT_ONCE = 1 << 16


class Schedule:
    """Computes slots on the host, where they do not queue behind an accelerator.

    That is done in NumPy, with nothing to compile. Only a sampler needs JAX's CPU.
    """

    def __init__(
        self, order: IdxDataloader | BucketOrder, shuffle: bool, seeded: bool
    ) -> None:
        self.order, self._shuffle, self._seeded = order, shuffle, seeded
        self._sampled = getattr(order, "sampler", None) is not None
        if self._sampled:
            self._device = jax.local_devices()[0]
            with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may exclude it
                self._device = jax.local_devices(backend="cpu")[0]
            arrays, rest = eqx.partition(order, eqx.is_array)
            with jax.set_mesh(None):
                self.order = eqx.combine(jax.device_put(arrays, self._device), rest)
        # A power of two, so that blocks of steps divide it.
        self.chunk = 1 << min(9, (_SLOTS_AT_ONCE // order.batch_size >> 1).bit_length())

    def blocks(
        self, key: HostKey, steps: range, size: int
    ) -> Iterator[tuple[int, Slots]]:
        """The first step and the slots of each `size` steps.

        The last step is repeated to fill the last block.
        """
        for first in steps[:: self.chunk]:
            starts = range(0, min(self.chunk, steps.stop - first), size)
            # A sampler always gets a whole chunk, so as to compile once.
            count = self.chunk if self._sampled else len(starts) * size
            numbers = np.arange(first, first + count).clip(max=steps[-1])
            chunk = self._slots(key, numbers.astype(np.int32))
            for at in starts:
                yield first + at, Slots(*(part[at : at + size] for part in chunk))

    def _slots(self, key: HostKey, steps: np.ndarray) -> Slots:
        if self._sampled:
            words, numbers = jax.device_put((key, steps), self._device)
            return jax.device_get(_drawn(self.order, words, numbers, self._seeded))
        if isinstance(self.order, BucketOrder):
            return self.order.slots(key, steps[:, None], self._shuffle, self._seeded)
        return slots(self.order, key, steps[:, None], self._shuffle, self._seeded)

    def check(self, rows: np.ndarray) -> None:
        """Raise if a user's sampler left the dataset."""
        if isinstance(self.order, IdxDataloader) and self._sampled:
            check_drawn(rows, self.order.length)


@eqx.filter_jit
def _drawn(order: Any, key: PRNGKeyArray, steps: Array, seeded: bool) -> Slots:
    return jax.vmap(lambda step: slots(order, key, step, seeded=seeded))(steps)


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
