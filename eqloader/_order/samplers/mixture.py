"""Interleaving the parts of a dataset in fixed proportions."""

import itertools
import math
from collections.abc import Mapping, Sequence, Sized
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jaxtyping import Array, Int32, PRNGKeyArray, UInt32

from ..._core.checks import INT32_MAX, sample_count, whole_number
from ..._core.messages import some_of
from .. import keys, wide
from ..bijection import permute_each
from .protocol import AbstractShippedSampler, read_epoch_length, read_shares

Counts = Sequence[int]  # each part's draws in an epoch

_UNCLAIMED = -1


# Which part of a mixture has each position of an epoch.
#
# Each part in turn claims its number of draws, evenly spaced among the places that the
# parts before it have left free. This is part of the order that releases promise to
# keep.


class Claims(NamedTuple):
    """The owner of each position.

    Attributes:
        parts: The part that has claimed it.
        ranks: The number of earlier positions that its part has. Until it is claimed,
            the number of earlier positions that are free.
    """

    parts: Int32[Array, " n"]
    ranks: UInt32[Array, " n"]


def claims(
    counts: Sequence[Counts], stages: Int32[Array, " n"], positions: Int32[Array, " n"]
) -> Claims:
    """The owners of `positions`, where each follows the `counts` of its stage.

    The parts are rows of a table, so their number does not lengthen the program.
    """
    wanted = np.transpose(counts)  # a row for each part, and a column for each stage
    free = wanted[::-1].cumsum(axis=0)[::-1]
    shares = wide.fractions(wanted, np.maximum(free, 1))

    def claim(so_far: Claims, row: tuple[Array, wide.Fraction]) -> tuple[Claims, None]:
        part, by_stage = row
        share = wide.Fraction(*(jnp.asarray(terms)[stages] for terms in by_stage))
        # The part has claimed `place * count // free` earlier places. It claims this
        # one if that number is higher at the next.
        places = so_far.ranks
        earlier, remainder = wide.times(places, share)
        is_claimed = remainder >= share.denominator - share.numerator
        now = Claims(
            parts=jnp.where(is_claimed, part, _UNCLAIMED),
            ranks=jnp.where(is_claimed, earlier, places - earlier),
        )
        was_free = so_far.parts == _UNCLAIMED
        return jax.tree.map(lambda a, b: jnp.where(was_free, a, b), now, so_far), None

    parts = jnp.arange(len(wanted), dtype=jnp.int32)
    nobody = jnp.full_like(positions, _UNCLAIMED, dtype=jnp.int32)
    at_first = Claims(nobody, positions.astype(jnp.uint32))
    return jax.lax.scan(claim, at_first, (parts, shares))[0]


def draws_before(counts: Counts, draw: int) -> list[int]:
    """Each part's number of draws before `draw`, in a run that always has `counts`."""
    free = sum(counts)
    epoch, place = divmod(draw, free)
    totals = []
    for count in counts:
        earlier = place * count // max(free, 1)
        totals.append(epoch * count + earlier)
        place -= earlier
        free -= count
    return totals


class _Stage(NamedTuple):
    """A stretch of the run with one set of proportions."""

    first_draw: int
    counts: tuple[int, ...]  # each part's draws in an epoch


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

    To change the proportions during a run, use `changes`. A new `Mixture` with other
    `proportions` would put each part somewhere else, and so repeat and miss samples.

    Args:
        lengths: The length of each part, in the order of their concatenation.
        proportions: Each part's share of the draws. They are scaled to sum to 1, and
            rounded to whole draws an epoch.
        epoch_length: The number of draws in an epoch. By default, `sum(lengths)`.
        changes: Other proportions, by the first draw that has them. Draws are counted
            from the run's start, as `epoch * epoch_length + position`. Earlier draws
            stay as they are without the change, so it can be added at a resume, and
            each part goes on where it was.

    Attributes:
        epoch_length: The number of draws in an epoch.

    Raises:
        TypeError: If a length is not a whole number, or `proportions` is traced.
        ValueError: If a length is out of range, there is not one finite proportion of
            0 or more for each part, they are all 0, or a positive one rounds to no
            draw.
    """

    _lengths: tuple[int, ...] = eqx.field(static=True)
    _stages: tuple[_Stage, ...] = eqx.field(static=True)
    epoch_length: int = eqx.field(static=True)

    def __init__(
        self,
        lengths: Sequence[int],
        proportions: Sequence[float],
        *,
        epoch_length: int | None = None,
        changes: Mapping[int, Sequence[float]] | None = None,
    ) -> None:
        if any(_is_collection(length) for length in lengths):
            raise TypeError("`lengths` takes numbers: `[len(part) for part in parts]`.")
        self._lengths = tuple(whole_number("lengths", length) for length in lengths)
        sample_count("The mixture", sum(self._lengths))
        if not isinstance(changes, Mapping | None):
            raise TypeError(
                "`changes` maps a draw's number to the proportions from there on, as "
                f"in `{{10_000: [0.5, 0.5]}}`, but is {changes!r}."
            )
        self.epoch_length = read_epoch_length(epoch_length, sum(self._lengths))
        sizes = (len(lengths), self.epoch_length)
        stages = [_Stage(0, _draw_counts("proportions", proportions, *sizes))]
        last_draw = INT32_MAX * self.epoch_length
        for draw, others in (changes or {}).items():
            first_draw = whole_number("changes", draw, high=last_draw)
            stages.append(
                _Stage(first_draw, _draw_counts(f"changes[{draw}]", others, *sizes))
            )
        self._stages = tuple(sorted(stages))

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
        counts = [stage.counts for stage in self._stages]
        stages = _stages_at(self._stages, self.epoch_length, epoch, positions)
        parts, ranks = claims(counts, stages, positions)

        # A part's draws are an endless chain of its shuffles. Ours is the element
        # `epoch * count + rank + lead` of it, which need not fit a word.
        count = jnp.asarray(np.array(counts, np.uint32))[stages, parts]
        length = jnp.asarray(np.array(self._lengths, np.uint32))[parts]
        lead = jnp.asarray(_leads(self._stages, self._lengths))[stages, parts]
        passes, places = wide.product_divmod(epoch.astype(jnp.uint32), count, length)
        passes += lead[:, 0]
        for more_places in (lead[:, 1], ranks):
            more_passes, places = jnp.divmod(places + more_places, length)
            passes += more_passes

        pass_keys = jax.vmap(jr.fold_in)(keys.fold_in(key, parts), passes)
        in_part = permute_each(pass_keys, places, self._lengths, parts)
        first_indices = np.cumsum([0, *self._lengths[:-1]]).astype(np.int32)
        return jnp.asarray(first_indices)[parts] + in_part.astype(jnp.int32)

    def _dataset_length(self) -> int:
        return sum(self._lengths)

    def _settings(self) -> tuple[object, ...]:
        return self._lengths, self._stages

    def _check_parts(self, partitions: Sequence[Sequence[int]]) -> None:
        for lengths in partitions:
            filled = tuple(length for length in lengths if length > 0)
            if filled != self._lengths and sorted(filled) == sorted(self._lengths):
                raise ValueError(
                    f"The mixture's lengths are {_listed(self._lengths)}, but the "
                    f"concatenated parts have {_listed(filled)}. Give the lengths and "
                    "the proportions in the order of the parts."
                )


def _listed(lengths: Sequence[int]) -> str:
    return some_of([str(length) for length in lengths])


def _is_collection(value: object) -> bool:
    """Whether it holds items. An array with no axes has `__len__`, but is a number."""
    return isinstance(value, Sized) and getattr(value, "ndim", 1) != 0


def _draw_counts(
    name: str, proportions: Sequence[float], parts: int, epoch_length: int
) -> tuple[int, ...]:
    """Each part's draws in an epoch. Rounding the running total keeps their sum."""
    shares = read_shares(name, proportions)
    if len(shares) != parts:
        raise ValueError(
            f"There are {parts} lengths but {len(shares)} proportions in `{name}`. "
            "Give one of each for every part."
        )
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


def _stages_at(
    stages: Sequence[_Stage],
    epoch_length: int,
    epoch: Int32[Array, ""],
    positions: Int32[Array, " n"],
) -> Int32[Array, " n"]:
    """The number of the stage that each position of an epoch is in."""
    first_draws = np.array([stage.first_draw for stage in stages[1:]], np.int64)
    first_epochs = (first_draws[:, None] // epoch_length).astype(np.int32)
    first_positions = (first_draws[:, None] % epoch_length).astype(np.int32)
    begins_here = (epoch == first_epochs) & (positions[None] >= first_positions)
    return ((epoch > first_epochs) | begins_here).sum(axis=0, dtype=jnp.int32)


def _leads(
    stages: Sequence[_Stage], lengths: Sequence[int]
) -> UInt32[np.ndarray, "stages parts 2"]:
    """How far each part is ahead of a run that has always had the stage's counts.

    That is given as passes, which wrap if it is behind, and places in a pass.
    """
    leads = [np.zeros(len(lengths), np.int64)]
    for before, stage in itertools.pairwise(stages):
        drawn = leads[-1] + draws_before(before.counts, stage.first_draw)
        leads.append(drawn - draws_before(stage.counts, stage.first_draw))
    return np.stack(np.divmod(leads, lengths), axis=-1).astype(np.uint32)


def steady_counts(mixture: Mixture) -> Sequence[int] | None:
    """Each part's draws in an epoch, unless the proportions change."""
    first, *later = mixture._stages
    return None if later else first.counts
