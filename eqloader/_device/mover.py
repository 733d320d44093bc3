"""Which rows this process owns, and how they become global arrays."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding

from .._core.batch import Batch
from .._core.settings import default_device, put_on
from . import small_arrays
from .placement import Placement, first_axes, is_pieces

_SMALL = 1 << 18  # bytes that are copied sooner than `device_put` adopts them


class Group(NamedTuple):
    """Consecutive rows of the global batch that always stay together."""

    rows: range
    device: Any  # one local device that needs them; `None` is the default device


class Transfer:
    """Moves this process's rows of a batch to their devices.

    A field arrives as a NumPy column of the local rows, or as `Pieces`, with one JAX
    array for each of `groups`.
    """

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.groups = _groups(placement)
        if not self.groups:
            raise ValueError("This process has no device in `sharding`.")
        self.rows = np.concatenate([np.array(group.rows) for group in self.groups])

    def __call__(self, batch: Batch) -> Batch:
        leaves, structure = jax.tree.flatten(batch, is_leaf=is_pieces)
        if self._placement.leaves:
            shardings = self._placement.shardings(batch)
            return structure.unflatten(map(self._global, leaves, shardings))
        small = [not is_pieces(leaf) and leaf.nbytes <= _SMALL for leaf in leaves]
        moved = iter(small_arrays.move([*itertools.compress(leaves, small)]))
        return structure.unflatten(
            next(moved) if is_small else _move_large(leaf)
            for leaf, is_small in zip(leaves, small, strict=True)
        )

    def several(self, block: Batch) -> Iterator[Batch]:
        """Move small batches, stacked on a leading axis, in one call."""
        leaves, structure = jax.tree.flatten(block)
        if not self._placement.leaves:
            rows = small_arrays.move_rows(leaves)
            return map(structure.unflatten, zip(*rows, strict=True))
        count = len(block.step)
        first = self._placement.shardings(jax.tree.map(lambda x: x[0], block))
        shardings = tuple(sharding for sharding in first for _ in range(count))
        moved = small_arrays.move([*itertools.chain(*leaves)], shardings)
        return (structure.unflatten(moved[at::count]) for at in range(count))

    def _global(self, leaf: Any, sharding: Sharding) -> jax.Array:
        if is_pieces(leaf):
            return self._assemble(leaf, sharding)
        if sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        if leaf.ndim == 0:
            return self._placement.replicate(np.asarray(leaf))

        def shard(index: Any) -> np.ndarray:
            rows = range(self._placement.batch_size)[index[0]]
            first = np.searchsorted(self.rows, rows.start)
            return leaf[(slice(first, first + len(rows)), *index[1:])]

        shape = (self._placement.batch_size, *leaf.shape[1:])
        return jax.make_array_from_callback(shape, sharding, shard)

    def _assemble(self, pieces: list[jax.Array], sharding: Sharding) -> jax.Array:
        shape = (self._placement.batch_size, *pieces[0].shape[1:])
        shards = []
        for device, index in sharding.addressable_devices_indices_map(shape).items():
            assert index is not None
            rows = range(shape[0])[index[0]]
            parts = [
                put_on(piece, device)
                for piece, group in zip(pieces, self.groups, strict=True)
                if group.rows.start in rows
            ]
            shard = jnp.concatenate(parts) if len(parts) > 1 else parts[0]
            whole = sharding.shard_shape(shape) == shard.shape
            shards.append(shard if whole else shard[(slice(None), *index[1:])])
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def _groups(placement: Placement) -> list[Group]:
    everything = range(placement.batch_size)
    spans = [Group(everything, None)] if not placement.leaves else []
    for leaf in placement.leaves:
        indices = first_axes(leaf, 1).addressable_devices_indices_map(
            (len(everything),)
        )
        for device in sorted(indices, key=lambda device: device.id):
            spans.append(
                Group(everything[(indices[device] or [slice(None)])[0]], device)
            )
    edges = sorted({edge for rows, _ in spans for edge in (rows.start, rows.stop)})
    groups = []
    for start, stop in itertools.pairwise(edges):
        if needing := [span for span in spans if start in span.rows]:
            narrowest = min(needing, key=lambda span: len(span.rows))
            groups.append(Group(range(start, stop), narrowest.device))
    return groups


def _move_large(leaf: Any) -> jax.Array:
    if is_pieces(leaf):
        return put_on(leaf[0], default_device())
    return jax.device_put(leaf)
