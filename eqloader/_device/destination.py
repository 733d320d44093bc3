"""Where a streaming loader sends the batches of one size."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Sharding
from jaxtyping import Int, PyTree

from .groups import Group, local_groups, rows_of
from .placement import Placement


class Destination(NamedTuple):
    """The places of a batch's fields and rows.

    Attributes:
        placement: Where the fields end up.
        arrival: Where the transfer puts them.
        groups: This process's rows, with their devices.
        rows: The same rows, end to end.
    """

    placement: Placement
    arrival: Placement
    groups: list[Group]
    rows: Int[np.ndarray, " rows"]


def destination(
    sharding: PyTree[Sharding] | None, batch_size: int, transformed: bool
) -> Destination:
    placement = Placement(sharding, batch_size)
    # A transform sees whole samples, so they reach it split by rows alone.
    arrival = placement.by_rows() if transformed else placement
    groups = local_groups(arrival)
    return Destination(placement, arrival, groups, rows_of(groups))
