"""The stage that turns this process's rows into global arrays."""

from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding

from .._core.batch import Batch, Pieces
from .._core.chunk import NO_FIELDS, Chunk, DeviceBatch, Stage
from .._core.pool import Pool
from .._core.settings import default_device, put_on
from .._order.base import numbers_of
from . import small_arrays
from .groups import Group, rows_of
from .placement import Placement, is_pieces

_SMALL_BYTES = 1 << 18  # so few are copied sooner than `device_put` adopts them

_Leaf = np.ndarray | Pieces


class Transfer(Stage):
    """Moves a chunk's columns to their devices, as a batch for each step.

    A column is a NumPy array of the local rows, or `Pieces` with a JAX array for each
    of the groups.

    Args:
        placement: Where the fields go.
        groups: This process's rows.
        block: The most steps that a chunk has.
        with_seeds: Whether a later stage needs the rows' seeds.
    """

    name = "transfer"

    def __init__(
        self, placement: Placement, groups: list[Group], block: int, with_seeds: bool
    ) -> None:
        self._placement = placement
        self._groups = groups
        self._rows = rows_of(groups)
        self._block = block
        self._with_seeds = with_seeds
        self._by_rows = placement.rows
        if block > 1:
            # Moving many small arrays holds the GIL. In the background it would only
            # fight the consumer for that, and both would lose.
            self.thread = "consumer"

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if self._block > 1:
            moved = self._move_block(chunk)
        else:
            moved = [self._move_step(chunk)]
        return chunk._replace(fields=NO_FIELDS, on_device=moved)

    def _move_step(self, chunk: Chunk) -> DeviceBatch:
        on_host = self._on_host(chunk)
        leaves, structure = jax.tree.flatten(on_host, is_leaf=is_pieces)
        shardings = self._shardings(on_host)
        if shardings is None:
            return structure.unflatten(_to_default_device(leaves))
        return structure.unflatten(map(self._to_sharding, leaves, shardings))

    def _move_block(self, chunk: Chunk) -> list[DeviceBatch]:
        """Move all the steps in one call."""
        on_host = self._on_host(chunk)
        leaves, structure = jax.tree.flatten(_by_step(on_host, chunk.steps))
        moved = small_arrays.move_steps(leaves, self._block, self._shardings(on_host))
        return [structure.unflatten(arrays) for arrays in zip(*moved, strict=True)]

    def _on_host(self, chunk: Chunk) -> DeviceBatch:
        """All the chunk's rows, in the pytree that each step will have."""
        step = np.int32(chunk.steps.start)
        batch = Batch(chunk.fields.tree(), chunk.slots.indices, step)
        if self._with_seeds:
            return DeviceBatch(batch, chunk.slots.seeds)
        return DeviceBatch(batch)

    def _shardings(self, on_host: DeviceBatch) -> tuple[Sharding, ...] | None:
        """One for each leaf, or `None` for the default device."""
        if self._by_rows is None:
            return None
        shardings = self._placement.shardings(on_host.batch)
        if self._with_seeds:
            return *shardings, self._by_rows
        return shardings

    def _to_sharding(self, leaf: _Leaf, sharding: Sharding) -> jax.Array:
        if isinstance(leaf, Pieces):
            return self._assemble(leaf, sharding)
        if sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        if leaf.ndim == 0:
            return self._placement.replicate(np.asarray(leaf))

        def shard(index: tuple[slice, ...] | None) -> np.ndarray:
            assert index is not None
            rows = range(self._placement.batch_size)[index[0]]
            first = np.searchsorted(self._rows, rows.start)
            return leaf[first : first + len(rows), *index[1:]]

        shape = (self._placement.batch_size, *leaf.shape[1:])
        return jax.make_array_from_callback(shape, sharding, shard)

    def _assemble(self, pieces: Pieces, sharding: Sharding) -> jax.Array:
        """One global array from the groups' arrays, which are on devices already."""
        shape = (self._placement.batch_size, *pieces[0].shape[1:])
        shards = []
        for device, index in sharding.addressable_devices_indices_map(shape).items():
            assert index is not None
            rows = range(shape[0])[index[0]]
            parts = [
                put_on(piece, device)
                for piece, group in zip(pieces, self._groups, strict=True)
                if group.rows.start in rows
            ]
            shard = parts[0] if len(parts) == 1 else jnp.concatenate(parts)
            if shard.shape != sharding.shard_shape(shape):  # other axes are split too
                shard = shard[:, *index[1:]]
            shards.append(shard)
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def _to_default_device(leaves: list[_Leaf]) -> list[jax.Array]:
    """Small leaves travel together, and large ones alone."""
    small = iter(small_arrays.move([leaf for leaf in leaves if _is_small(leaf)]))
    moved = []
    for leaf in leaves:
        if _is_small(leaf):
            moved.append(next(small))
        elif isinstance(leaf, Pieces):
            moved.append(put_on(leaf[0], default_device()))
        else:
            moved.append(jax.device_put(leaf))
    return moved


def _is_small(leaf: _Leaf) -> TypeGuard[np.ndarray]:
    return not isinstance(leaf, Pieces) and leaf.nbytes <= _SMALL_BYTES


def _by_step(on_host: DeviceBatch, steps: range) -> DeviceBatch:
    """Give every leaf a leading axis of steps."""

    def split(column: np.ndarray) -> np.ndarray:
        return column.reshape(len(steps), len(column) // len(steps), *column.shape[1:])

    batch, seeds = on_host
    data, indices, seeds = jax.tree.map(split, (batch.data, batch.indices, seeds))
    return DeviceBatch(Batch(data, indices, numbers_of(steps)), seeds)
