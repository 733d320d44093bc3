"""Orders in which every batch comes from one group of samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Int32, UInt32

from .._core.chunk import Slots
from . import keys
from .base import Basis
from .bijection import permute
from .keys import HostKey
from .samplers.mixture import Mixture, steady_counts

_BATCHES_TAG = 0  # folded into the key that shuffles the batches; buckets count from 1


class _Bucket(NamedTuple):
    tag: int  # folded into the key that shuffles its samples
    batch_size: int
    members: range  # its part of an epoch's draws
    batches: range  # its batches' numbers in an epoch that is not shuffled


class BucketedOrder:
    """Shuffles each bucket, cuts it into batches, and shuffles all the batches.

    Args:
        bucket_of: The number of each sample's bucket.
        batch_sizes: The number of rows in the global batch, for each bucket. Every
            step has slots for the largest, of which its bucket uses the first.
        drop_last: Leave out each bucket's incomplete batch.
        shuffle: With `False` nothing is shuffled, even with a key.
        seeded: Whether any stage needs the seeds.
        draws: Those of each bucket in an epoch, if not one of each of its samples.
    """

    def __init__(
        self,
        bucket_of: Int32[np.ndarray, " length"],
        batch_sizes: Sequence[int],
        drop_last: bool,
        shuffle: bool,
        seeded: bool,
        draws: Sequence[int] | None = None,
    ) -> None:
        # The dataset's indices, bucket by bucket.
        self._members = np.argsort(bucket_of, kind="stable").astype(np.int32)
        self._place_of_last = int(self._members.argmax())
        self._turns: np.ndarray | None = None  # the batch of each step, if not in turn
        self._shuffle = shuffle
        self._seeded = seeded
        sizes = draws or np.bincount(bucket_of, minlength=len(batch_sizes)).tolist()
        self._buckets = _lay_out(sizes, batch_sizes, drop_last)
        tables = (bucket_of, np.array(batch_sizes))
        self.basis = Basis(len(bucket_of), max(batch_sizes), drop_last, tables=tables)
        if len(self) == 0:
            raise ValueError(
                f"`drop_last=True` leaves no batch: the buckets hold {sizes} samples, "
                f"and their batches take {list(batch_sizes)}. Use smaller batches or "
                "fewer buckets."
            )

    def __len__(self) -> int:
        return self._buckets[-1].batches.stop

    def by_first_samples(self) -> Int32[np.ndarray, " steps"]:
        """Sort the batches, which are not shuffled, by those. Return their indices."""
        places = [own.members[:: own.batch_size] for own in self._buckets]
        firsts = self._members[np.concatenate(places).astype(np.int64)]
        self._turns = np.argsort(firsts)
        return firsts[self._turns]

    def slots(self, key: HostKey | None, steps: Int32[np.ndarray, " steps"]) -> Slots:
        epochs, numbers = np.divmod(steps[:, None], len(self))
        is_one_epoch = (epochs == epochs[0]).all()  # its keys are then derived once
        epoch_keys = None
        if key is not None and self._shuffle:
            own = epochs[:1] if is_one_epoch else epochs
            epoch_keys = keys.derive(key, keys.BUCKETS, own)
        if self._turns is not None:
            numbers = self._turns[numbers]
        numbers = _shuffle(
            epoch_keys, _BATCHES_TAG, numbers.astype(np.uint32), len(self)
        )

        width = np.uint32(self.basis.batch_size)
        rows = np.arange(width, dtype=np.uint32)
        members = np.empty((len(steps), width), np.uint32)
        positions = np.empty_like(members)
        padding = np.empty(members.shape, bool)
        for number, bucket in enumerate(self._buckets):
            first = bucket.batches.start
            mine = ((numbers >= first) & (numbers < bucket.batches.stop))[:, 0]
            if not mine.any():
                continue
            size = len(bucket.members)
            places = (numbers[mine] - first) * np.uint32(bucket.batch_size) + rows
            padding[mine] = places >= size
            positions[mine] = bucket.members.start + places
            if key is None or epoch_keys is None:
                # Padding holds the last sample, which `-1` names, once that has had
                # its turn. Until then, it would not fit.
                filler = min(self._place_of_last, bucket.members.stop - 1)
                positions[mine] = np.where(padding[mine], filler, positions[mine])
                members[mine] = positions[mine]
            else:
                own_keys = epoch_keys if is_one_epoch else epoch_keys[mine]
                shuffled = _shuffle(own_keys, bucket.tag, places % size, size)
                members[mine] = self._drawn(key, number, epochs[mine], shuffled)

        to_read = self._members[members]
        seeds = keys.sample_seeds(key if self._seeded else None, epochs, positions)
        return Slots(np.where(padding, -1, to_read), to_read, seeds)

    def _drawn(
        self,
        key: HostKey,
        bucket: int,
        epochs: Int32[np.ndarray, "steps 1"],
        draws: UInt32[np.ndarray, "steps rows"],
    ) -> Int[np.ndarray, "steps rows"]:
        """The place in `_members` of some of a bucket's draws."""
        return self._buckets[bucket].members.start + draws


def _lay_out(
    sizes: Sequence[int], batch_sizes: Sequence[int], drop_last: bool
) -> list[_Bucket]:
    buckets = []
    members = batches = range(0)
    for number, size in enumerate(sizes):
        batch_size = batch_sizes[number]
        count, rest = divmod(size, batch_size)
        if rest and not drop_last:
            count += 1
        members = range(members.stop, members.stop + size)
        batches = range(batches.stop, batches.stop + count)
        buckets.append(_Bucket(_BATCHES_TAG + 1 + number, batch_size, members, batches))
    return buckets


def _shuffle(
    epoch_keys: UInt32[np.ndarray, "steps 1 2"] | None,
    tag: int,
    places: UInt32[np.ndarray, "steps count"],
    length: int,
) -> UInt32[np.ndarray, "steps count"]:
    if epoch_keys is None:
        return places
    return np.asarray(permute(keys.fold_in(epoch_keys, tag), places, length))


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
