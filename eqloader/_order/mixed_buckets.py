"""Buckets that are filled in the proportions of a `Mixture`."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Int32, UInt32

from . import keys
from .bijection import permute
from .bucketed import BucketedOrder
from .keys import HostKey
from .samplers.mixture import Mixture, steady_counts


class MixedBuckets(BucketedOrder):
    """Each part shares its draws of an epoch among the buckets, as its samples lie.

    A *cell* is the samples of one part in one bucket. Its draws are an endless chain of
    its shuffles, of which each epoch takes the next so many.
    """

    def __init__(
        self,
        bucket_of: Int32[np.ndarray, " length"],
        batch_sizes: Sequence[int],
        drop_last: bool,
        mixture: Mixture,
        seeded: bool,
    ) -> None:
        if (counts := steady_counts(mixture)) is None:
            raise ValueError(
                "With `Buckets`, other proportions would change the number of batches "
                "in an epoch, so a `Mixture` takes no `changes`. Use `Pad` or "
                "`pack_sequences`."
            )
        parts = np.split(bucket_of, np.cumsum(mixture._lengths)[:-1])
        sizes = [np.bincount(own, minlength=len(batch_sizes)) for own in parts]
        draws = map(_shared_out, counts, sizes)
        # These have a row for each bucket, and a column for each part.
        self._cell_sizes = np.transpose(sizes)
        self._cell_draws = np.transpose(list(draws))
        ends = self._cell_sizes.cumsum().reshape(self._cell_sizes.shape)
        self._cell_firsts = ends - self._cell_sizes
        totals = self._cell_draws.sum(axis=1).tolist()
        super().__init__(bucket_of, batch_sizes, drop_last, True, seeded, totals)
        self.basis = self.basis._replace(sampler=mixture)

    def _drawn(
        self,
        key: HostKey,
        bucket: int,
        epochs: Int32[np.ndarray, "steps 1"],
        draws: UInt32[np.ndarray, "steps rows"],
    ) -> Int[np.ndarray, "steps rows"]:
        ends = self._cell_draws[bucket].cumsum()
        parts = ends.searchsorted(draws, side="right")
        counts = self._cell_draws[bucket, parts]
        in_chain = epochs * counts + draws - (ends[parts] - counts)
        passes, places = np.divmod(in_chain, self._cell_sizes[bucket, parts])
        pass_keys = keys.derive(key, keys.MIXED_BUCKETS, np.array([bucket]))
        for numbers in (parts, passes):
            pass_keys = keys.fold_in(pass_keys, numbers.astype(np.uint32))
        for part in np.unique(parts).tolist():
            own = parts == part
            size = int(self._cell_sizes[bucket, part])
            places[own] = permute(pass_keys[own], places[own].astype(np.uint32), size)
        return self._cell_firsts[bucket, parts] + places


def _shared_out(count: int, sizes: Int[np.ndarray, " buckets"]) -> np.ndarray:
    """A part's draws for each bucket. None that has samples goes without."""
    draws = np.diff(count * sizes.cumsum() // sizes.sum(), prepend=0)
    for bucket in np.flatnonzero((draws == 0) & (sizes > 0) & (count > 0)):
        if draws.max() == 1:
            raise ValueError(
                f"A part of the mixture has {count} draws an epoch, which is too few "
                "for all its buckets. Pass a larger `epoch_length`."
            )
        draws[draws.argmax()] -= 1
        draws[bucket] = 1
    return draws
