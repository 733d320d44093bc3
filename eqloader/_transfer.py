"""Which rows this process owns, and how they become global arrays."""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding

from ._batch import Batch
from ._placement import Placement, first_axes, is_pieces
from .images._decoder import default_device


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
        if not self._placement.leaves:
            leaves = [leaf[0] if is_pieces(leaf) else leaf for leaf in leaves]
            devices = [
                default_device() if isinstance(x, jax.Array) else None for x in leaves
            ]
            return structure.unflatten(jax.device_put(leaves, devices))
        shardings = jax.tree.leaves(self._placement.shardings(batch))
        return structure.unflatten(map(self._global, leaves, shardings))

    def several(self, block: Batch) -> list[Batch]:
        """Move small batches, stacked on a leading axis, in one call.

        `device_put` costs more for each leaf than gathering a small batch does. The
        arguments of a jitted function take a quicker road.
        """
        leaves, structure = jax.tree.flatten(block)
        rows = list(zip(*leaves, strict=True))
        shardings = None
        if self._placement.leaves:
            first = self._placement.shardings(structure.unflatten(rows[0]))
            shardings = (tuple(jax.tree.leaves(first)),) * len(rows)
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            moved = _mover(shardings)(*rows)
        return [structure.unflatten(row) for row in moved]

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
                jax.device_put(piece, device)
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


@lru_cache(maxsize=64)
def _mover(shardings: Any) -> Callable[..., Any]:
    def move(*batches: Any) -> tuple[Any, ...]:
        return batches

    if shardings is None:
        return jax.jit(move)
    return jax.jit(move, in_shardings=shardings, out_shardings=shardings)
