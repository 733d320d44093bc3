"""Interleaving the parts of a dataset in fixed proportions."""

import math
from collections.abc import Sequence, Sized

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Array, Float64, Int32, PRNGKeyArray, UInt32

from ..._core.checks import whole_number
from .. import keys, wide
from ..bijection import permute
from .arguments import read_epoch_length, read_shares
from .protocol import AbstractShippedSampler

_UNCLAIMED = -1


class Mixture(AbstractShippedSampler):
    """Interleaves the parts of a concatenated dataset in given proportions.

    It is a `Sampler`, for a loader's `sampler=`. Each part is shuffled and run through,
    across epochs, before any of its samples repeats. The parts are spread evenly, so
    every batch has close to these proportions.

    ```python
    web = np.arange(900)
    books = np.arange(50)
    sampler = eql.Mixture([len(web), len(books)], [0.75, 0.25])
    loader = eql.Dataloader(eql.concatenate([web, books]), 32, sampler=sampler)
    ```

    Args:
        lengths: The length of each part, in the order of their concatenation.
        proportions: Each part's share of the draws. They are scaled to sum to 1, and
            rounded to whole draws an epoch.
        epoch_length: The number of draws in an epoch. By default, `sum(lengths)`.

    Raises:
        TypeError: If a length is not a whole number, or `proportions` is traced.
        ValueError: If a length is out of range, there is not one finite proportion of
            0 or more for each part, they are all 0, or a positive one rounds to no
            draw.
    """

    _lengths: tuple[int, ...] = eqx.field(static=True)
    _counts: tuple[int, ...] = eqx.field(static=True)  # each part's draws in an epoch
    epoch_length: int = eqx.field(static=True)

    def __init__(
        self,
        lengths: Sequence[int],
        proportions: Sequence[float],
        *,
        epoch_length: int | None = None,
    ) -> None:
        if any(_is_collection(length) for length in lengths):
            raise TypeError("`lengths` takes numbers: `[len(part) for part in parts]`.")
        self._lengths = tuple(whole_number("lengths", length) for length in lengths)
        shares = read_shares("proportions", proportions)
        if len(shares) != len(lengths):
            raise ValueError(
                f"There are {len(lengths)} lengths but {len(shares)} proportions. "
                "Give one of each for every part."
            )
        self.epoch_length = read_epoch_length(epoch_length, sum(self._lengths))
        self._counts = _draw_counts(shares, self.epoch_length)

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        """Draw the samples at some positions of an epoch, as `Sampler` describes.

        Args:
            key: A threefry key, which is the same in every epoch.
            epoch: The epoch, counted from 0.
            positions: Places in the epoch, each from 0 to `epoch_length - 1`.

        Returns:
            The dataset index at each position.
        """
        # Each part in turn claims `count` evenly spaced places among the free ones.
        # A position's `place` is the number of free places before it.
        place = positions.astype(jnp.uint32)
        free_places = self.epoch_length
        indices = jnp.full_like(positions, _UNCLAIMED)
        first_index = 0
        for part, length in enumerate(self._lengths):
            count = self._counts[part]
            if count > 0:
                # The part has claimed `place * count // free_places` earlier places. It
                # claims this one if that number is higher at the next.
                rank, remainder = wide.product_divmod(place, count, free_places)
                is_free = indices < 0
                claimed = is_free & (remainder >= np.uint32(free_places - count))
                part_key = jr.fold_in(key, part)
                index_in_part = _draw(part_key, epoch, rank, count, length)
                indices = jnp.where(claimed, first_index + index_in_part, indices)
                place = place - rank
                free_places -= count
            first_index += length
        return indices

    def _dataset_length(self) -> int:
        return sum(self._lengths)


def _is_collection(value: object) -> bool:
    """Whether it holds items. An array with no axes has `__len__`, but is a number."""
    return isinstance(value, Sized) and getattr(value, "ndim", 1) != 0


def _draw_counts(
    shares: Float64[np.ndarray, " parts"], epoch_length: int
) -> tuple[int, ...]:
    """Each part's draws in an epoch. Rounding the running total keeps their sum."""
    ends = np.rint(np.cumsum(shares) * epoch_length).astype(np.int64)
    counts = tuple(np.diff(ends, prepend=0).tolist())
    for part, share in enumerate(shares):
        if share > 0 and counts[part] == 0:
            raise ValueError(
                f"Part {part} would never be drawn: its share of an epoch of "
                f"{epoch_length} rounds to 0. Pass "
                f"`epoch_length={math.ceil(2 / share)}` or more."
            )
    return counts


def _draw(
    key: PRNGKeyArray,
    epoch: Int32[Array, ""],
    rank: UInt32[Array, " n"],
    count: int,
    length: int,
) -> Int32[Array, " n"]:
    """Element `epoch * count + rank` of an endless chain of shuffles of one part."""
    earlier_passes, start = wide.product_divmod(epoch.astype(jnp.uint32), count, length)
    later_passes, place_in_pass = jnp.divmod(start + rank, np.uint32(length))
    pass_keys = keys.fold_in(key, earlier_passes + later_passes)
    permute_each = jax.vmap(permute, in_axes=(0, 0, None))
    return permute_each(pass_keys, place_in_pass, length).astype(jnp.int32)
