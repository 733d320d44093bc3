"""Which rows of the global batch this process loads, and for which devices."""

import itertools
from typing import NamedTuple

import numpy as np
from jax.sharding import Sharding

from .._core.settings import Device
from .placement import Placement, first_axes


class Group(NamedTuple):
    """Consecutive rows of the global batch that always stay together."""

    rows: range
    device: Device | None  # one local device that needs them, or the default one


def local_groups(placement: Placement) -> list[Group]:
    """This process's rows, in order, cut wherever some field's sharding cuts them."""
    batch = range(placement.batch_size)
    if not placement.leaves:
        return [Group(batch, None)]
    needs = [need for leaf in placement.leaves for need in _needs(leaf, batch)]
    if not needs:
        raise ValueError("This process has no device in `sharding`.")

    edges = {need.rows.start for need in needs} | {need.rows.stop for need in needs}
    groups = []
    for start, stop in itertools.pairwise(sorted(edges)):
        if needing := [need for need in needs if start in need.rows]:
            narrowest = min(needing, key=lambda need: len(need.rows))
            groups.append(Group(range(start, stop), narrowest.device))
    return groups


def rows_of(groups: list[Group]) -> np.ndarray:
    """The rows of all the groups, end to end."""
    return np.concatenate([np.arange(rows.start, rows.stop) for rows, _ in groups])


def _needs(sharding: Sharding, batch: range) -> list[Group]:
    """The rows that each local device holds of a field with this sharding."""
    index_of = first_axes(sharding, 1).addressable_devices_indices_map((len(batch),))
    needs = []
    for device in sorted(index_of, key=lambda device: device.id):
        index = index_of[device]
        rows = batch[index[0]] if index else batch
        needs.append(Group(rows, device))
    return needs
