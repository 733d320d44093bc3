"""The plain orders, and choosing a loader's order from its arguments."""

from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int32, UInt32

from .._core.checks import flag, sample_count
from .._core.chunk import Chunk, Slots, Stage
from .._core.pool import Pool
from .._core.programs import Program
from .._core.settings import Device
from .base import Basis, Order, cut, repeat_last, steps_at_once
from .bucketed import BucketedOrder, MixedBuckets
from .idx_dataloader import IdxDataloader, slots
from .keys import HostKey
from .samplers import Mixture, Sampler, check_drawn
from .samplers.protocol import AbstractShippedSampler

MAX_PADDING = 1 << 24  # rows in one batch
_FEWEST_STEPS = 64  # that a sampler is asked for, if they fit


class ShuffledOrder:
    """An `IdxDataloader`'s order, computed in NumPy with nothing to compile.

    Args:
        indexer: One without a sampler.
        shuffle: With `False` the dataset's order is kept, even with a key.
        seeded: Whether any stage needs the seeds.
    """

    def __init__(self, indexer: IdxDataloader, shuffle: bool, seeded: bool) -> None:
        self.basis = Basis(indexer.length, indexer.batch_size, indexer.drop_last)
        self._indexer = indexer
        self._shuffle = shuffle
        self._seeded = seeded

    def __len__(self) -> int:
        return len(self._indexer)

    def slots(self, key: HostKey | None, steps: Int32[np.ndarray, " steps"]) -> Slots:
        return slots(self._indexer, key, steps[:, None], self._shuffle, self._seeded)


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
        # There is one shape to compile, and a short epoch does not pay for a long run.
        count = min(steps_at_once(self.basis.batch_size), max(len(self), _FEWEST_STEPS))
        draw = Program(_draw, self._indexer, self._seeded)
        pieces = []
        for own in cut(range(len(steps)), count):
            numbers = repeat_last(steps[own.start : own.stop], count)
            pieces.append(draw(*jax.device_put((key, numbers), self._device)))
        drawn = Slots(*map(np.concatenate, zip(*jax.device_get(pieces), strict=True)))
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


def dataset_length(length: int) -> int:
    """Return `length` if a loader can order that many samples."""
    if length == 0:
        raise ValueError("The dataset is empty, so there is nothing to load.")
    return sample_count("The loader", length)


def make_indexer(
    partitions: Sequence[Sequence[int]],
    batch_size: int,
    drop_last: bool,
    shuffle: bool | None,
    sampler: Sampler | None,
) -> IdxDataloader:
    """Check the arguments that both data loaders take for their order.

    Each of `partitions` has the lengths of datasets that the data was joined from.
    """
    if shuffle is not None and not flag("shuffle", shuffle) and sampler is not None:
        raise ValueError("A sampler sets the order, so leave `shuffle=False` out.")
    length = dataset_length(sum(partitions[0]))
    indexer = IdxDataloader(length, batch_size, drop_last, sampler=sampler)
    if isinstance(sampler, AbstractShippedSampler):
        sampler._check_parts(partitions)
    if len(indexer) == 1 and indexer.pad > MAX_PADDING:
        raise ValueError(
            f"`batch_size` is {indexer.batch_size:,}, and an epoch has only "
            f"{indexer.batch_size - indexer.pad:,} samples. Lower it: a batch can have "
            f"at most {MAX_PADDING:,} more rows than that."
        )
    return indexer


def make_order(
    indexer: IdxDataloader,
    shuffle: bool,
    seeded: bool,
    bucket_of: np.ndarray | None,
    batch_sizes: Sequence[int],
) -> Order:
    """The order on the host.

    With buckets, `bucket_of` has each sample's, and `batch_sizes` each one's size.
    """
    if bucket_of is not None:
        if isinstance(sampler := indexer.sampler, Mixture):
            return MixedBuckets(
                bucket_of, batch_sizes, indexer.drop_last, sampler, seeded
            )
        if sampler is not None:
            raise ValueError(
                "Buckets set the order, so they take no `sampler` but a `Mixture`. "
                "With another, use `Pad` or `pack_sequences`."
            )
        return BucketedOrder(bucket_of, batch_sizes, indexer.drop_last, shuffle, seeded)
    if indexer.sampler is not None:
        return SampledOrder(indexer, seeded)
    return ShuffledOrder(indexer, shuffle, seeded)
