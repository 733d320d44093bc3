"""The order that a sampler draws."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int32, UInt32

from .._core.chunk import Chunk, Slots, Stage
from .._core.pool import Pool
from .._core.programs import Program
from .._core.settings import Device
from .base import Basis, repeat_last, steps_at_once
from .idx_dataloader import IdxDataloader, slots
from .keys import HostKey
from .samplers import check_drawn


class SampledOrder:
    """The order of an `IdxDataloader` with a sampler, which runs on JAX's CPU.

    Args:
        indexer: One with a sampler.
        seeded: Whether any stage needs the seeds.
    """

    def __init__(self, indexer: IdxDataloader, seeded: bool) -> None:
        self.basis = Basis(
            indexer.length, indexer.batch_size, indexer.drop_last, indexer.sampler
        )
        self._seeded = seeded
        self._device = _host_device()
        arrays, rest = eqx.partition(indexer, eqx.is_array)
        with jax.set_mesh(None):
            self._indexer = eqx.combine(jax.device_put(arrays, self._device), rest)

    def __len__(self) -> int:
        return len(self._indexer)

    def slots(self, key: HostKey | None, steps: Int32[np.ndarray, " steps"]) -> Slots:
        numbers = repeat_last(steps, steps_at_once(self.basis.batch_size))
        words, numbers = jax.device_put((key, numbers), self._device)
        draw = Program(_draw, self._indexer, self._seeded)
        drawn = jax.device_get(draw(words, numbers))
        return drawn.at(slice(len(steps)))


class CheckDrawn(Stage):
    """Raises at the step where a user's sampler leaves the dataset."""

    name = "read"

    def __init__(self, length: int) -> None:
        self._length = length

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        check_drawn(chunk.slots.to_read, self._length)
        return chunk


def _host_device() -> Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS excludes the CPU
        return jax.local_devices()[0]


def _draw(
    indexer: IdxDataloader,
    seeded: bool,
    key: UInt32[Array, " words"],
    steps: Int32[Array, " steps"],
) -> Slots:
    return jax.vmap(lambda step: slots(indexer, key, step, seeded=seeded))(steps)
