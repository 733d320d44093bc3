"""From a data loader's arguments to its order."""

from collections.abc import Sequence

import numpy as np

from .._core.checks import flag, sample_count
from .base import Order
from .bucketed import BucketedOrder
from .idx_dataloader import IdxDataloader
from .sampled import SampledOrder
from .samplers import Sampler
from .samplers.protocol import AbstractShippedSampler
from .shuffled import ShuffledOrder

MAX_PADDING = 1 << 24  # rows in one batch


def dataset_length(length: int) -> int:
    """Return `length` if a loader can order that many samples."""
    if length == 0:
        raise ValueError("The dataset is empty, so there is nothing to load.")
    return sample_count("The loader", length)


def make_indexer(
    partitions: Sequence[Sequence[int]],
    batch_size: int,
    drop_last: bool,
    shuffle: bool,
    sampler: Sampler | None,
) -> IdxDataloader:
    """Check the arguments that both data loaders take for their order.

    Each of `partitions` has the lengths of datasets that the data was joined from.
    """
    if not flag("shuffle", shuffle) and sampler is not None:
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
        if indexer.sampler is not None:
            raise ValueError(
                "Buckets set the order, so they take no `sampler`. With one, use `Pad` "
                "or `pack_sequences`."
            )
        return BucketedOrder(bucket_of, batch_sizes, indexer.drop_last, shuffle, seeded)
    if indexer.sampler is not None:
        return SampledOrder(indexer, seeded)
    return ShuffledOrder(indexer, shuffle, seeded)
