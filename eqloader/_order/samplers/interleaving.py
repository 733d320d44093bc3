"""Which part of a mixture has each position of an epoch.

Each part in turn claims its number of draws, evenly spaced among the places that the
parts before it have left free. This is part of the order that releases promise to keep.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, UInt32

from .. import wide

Counts = Sequence[int]  # each part's draws in an epoch

_UNCLAIMED = -1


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
