"""The stage that turns this process's rows into global arrays."""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import Int, PyTree

from ..._core.batch import Batch, Pieces
from ..._core.chunk import NO_FIELDS, Chunk, DeviceBatch, Stage
from ..._core.pool import Pool
from ..._core.settings import Device, default_device, put_on
from ..placement import Placement, first_axes, is_pieces

T = TypeVar("T")

_TINY_BYTES = 1 << 12  # in one step of a leaf
_JITTED_PLATFORM = "cpu"
_MOST_ARRAYS = 512  # in one call, which XLA compiles in a time of their number squared
_SMALL_BYTES = 1 << 18  # so few are copied sooner than `device_put` adopts them

_Leaf = np.ndarray | Pieces


# Moving small NumPy arrays to devices.
#
# On the CPU they travel as the arguments of a jitted function. That is several times
# quicker than `device_put`, which costs more for each leaf than gathering a small batch
# does. On an accelerator the function could queue behind the train step, so there they
# take `device_put`.


def move(arrays: list[np.ndarray]) -> Sequence[jax.Array]:
    """Move the arrays to the default device."""
    if default_device().platform != _JITTED_PLATFORM:
        return jax.device_put(arrays)
    moved = []
    for first in range(0, len(arrays), _MOST_ARRAYS):
        moved += _only_move(_identity, arrays[first : first + _MOST_ARRAYS])
    return moved


def move_steps(
    leaves: list[np.ndarray], block: int, shardings: tuple[Sharding, ...] | None
) -> list[Sequence[jax.Array]]:
    """Cut each leaf along its leading axis of steps, and move the parts.

    Fewer steps than `block` travel as that many, so that one compilation serves all.
    """
    count = len(leaves[0])
    steps = np.minimum(np.arange(block), count - 1).tolist()
    device = default_device() if shardings is None else _a_device_of(shardings)
    if device.platform != _JITTED_PLATFORM:
        moved = jax.device_put(
            [list(leaf) for leaf in leaves], shardings and [*shardings]
        )
    else:
        together = max(_MOST_ARRAYS // block, 1)
        moved = []
        for first in range(0, len(leaves), together):
            own = slice(first, first + together)
            moved += _move_and_cut(leaves[own], steps, shardings and shardings[own])
    return [parts[:count] for parts in moved]


def _a_device_of(shardings: tuple[Sharding, ...]) -> Device:
    return next(iter(shardings[0].device_set))


def _move_and_cut(
    leaves: list[np.ndarray], steps: list[int], shardings: tuple[Sharding, ...] | None
) -> list[list[jax.Array]]:
    """A leaf that is tiny or sharded travels whole, and is cut on arrival."""
    apart = {}
    whole = {}
    for number, leaf in enumerate(leaves):
        if leaf[0].nbytes > _TINY_BYTES and shardings is None:
            apart[number] = [leaf[step] for step in steps]
        elif len(leaf) < len(steps):
            whole[number] = leaf[steps]
        else:
            whole[number] = leaf
    where = default_device() if shardings is None else first_axes(shardings[0], 0)
    places = _live_places(len(steps), where)
    moved = _only_move(_cutter(shardings), apart, whole, places)
    return [moved[number] for number in range(len(leaves))]


@lru_cache(maxsize=64)
def _cutter(
    shardings: tuple[Sharding, ...] | None,
) -> Callable[..., dict[int, list[jax.Array]]]:
    if shardings is None:
        return jax.jit(_cut, donate_argnums=0)
    stacked = dict(enumerate(map(_with_steps, shardings)))
    return jax.jit(
        _cut, in_shardings=({}, stacked, None), out_shardings=dict(enumerate(shardings))
    )


def _cut(
    apart: dict[int, list[jax.Array]],
    whole: dict[int, jax.Array],
    places: list[jax.Array],
) -> dict[int, list[jax.Array]]:
    # With the places as arguments, a leaf's slices share one kernel and compile fast.
    take = partial(jax.lax.dynamic_index_in_dim, keepdims=False)
    cut = dict(apart)
    for number, leaf in whole.items():
        cut[number] = [take(leaf, place) for place in places]
    return cut


def _live_places(count: int, where: Device | Sharding) -> list[jax.Array]:
    """The numbers below `count`, each on the default device or with a sharding."""
    if _places(count, where)[0].is_deleted():  # by a user who frees `live_arrays()`
        _places.cache_clear()
    return _places(count, where)


@lru_cache(maxsize=64)
def _places(count: int, where: Device | Sharding) -> list[jax.Array]:
    numbers = list(np.arange(count, dtype=np.uint32))
    if isinstance(where, Sharding):
        return jax.device_put(numbers, where)
    with jax.default_device(where):
        return jax.device_put(numbers)


def _only_move(function: Callable[..., T], *args: object) -> T:
    """Call a jitted function that computes nothing, whatever is being debugged."""
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return function(*args)


@partial(jax.jit, donate_argnums=0)  # so the copy made on the way in is the result
def _identity(arrays: list[jax.Array]) -> list[jax.Array]:
    return arrays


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


class Transfer(Stage):
    """Moves a chunk's columns to their devices, as a batch for each step.

    A column is a NumPy array of the local rows, or `Pieces` with a JAX array for each
    of the groups.

    Args:
        placement: Where the fields go.
        groups: This process's rows.
        block: The most steps that are moved in one call.
        with_seeds: Whether a later stage needs the rows' seeds.
        in_consumer: Moving many small arrays holds the GIL. If nothing else does, it
            would only fight the consumer for that, and both would lose.
    """

    name = "transfer"

    def __init__(
        self,
        placement: Placement,
        groups: list[Group],
        block: int,
        with_seeds: bool,
        in_consumer: bool = False,
    ) -> None:
        self._placement = placement
        self._groups = groups
        self._rows = rows_of(groups)
        self._block = block
        self._with_seeds = with_seeds
        self._by_rows = placement.rows
        self.thread = "consumer" if in_consumer else "same"

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if len(chunk.steps) > 1 or self.thread == "consumer":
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
        on_host = self._on_host(chunk)
        leaves, structure = jax.tree.flatten(_by_step(on_host, chunk.steps))
        shardings = self._shardings(on_host)
        batches = []
        for first in range(0, len(chunk.steps), self._block):
            own = [leaf[first : first + self._block] for leaf in leaves]
            moved = move_steps(own, self._block, shardings)
            batches += map(structure.unflatten, zip(*moved, strict=True))
        return batches

    def _on_host(self, chunk: Chunk) -> DeviceBatch:
        """All the chunk's rows, in the pytree that each step will have."""
        step = np.int32(chunk.steps[0])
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
            items = range(shape[0])[index[0]]
            first = np.searchsorted(self._rows, items.start * run) // run
            return leaf[first : first + len(items), *index[1:]]

        run, length = 1, len(leaf)  # after `collate`, an item has a run of rows
        if len(self._rows) < self._placement.batch_size:
            run = len(self._rows) // len(leaf)
            length = self._placement.batch_size // run
        shape = (length, *leaf.shape[1:])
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


class TransferStacked(Transfer):
    """Moves a block whole, as one `DeviceBatch` with a leading axis of steps."""

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        on_host = self._on_host(chunk)
        leaves, structure = jax.tree.flatten(_by_step(on_host, chunk.steps))
        shardings = self._shardings(on_host)
        if shardings is not None:
            moved = jax.device_put(leaves, list(map(_with_steps, shardings)))
        elif default_device().platform == _JITTED_PLATFORM:
            moved = leaves  # the scan adopts them
        else:
            moved = jax.device_put(leaves)
        return chunk._replace(fields=NO_FIELDS, on_device=[structure.unflatten(moved)])


def _with_steps(sharding: Sharding) -> Sharding:
    if not isinstance(sharding, NamedSharding):
        return sharding
    return sharding.update(spec=PartitionSpec(None, *sharding.spec))


def _to_default_device(leaves: list[_Leaf]) -> list[jax.Array]:
    """Small leaves travel together, and large ones alone."""
    small = iter(move([leaf for leaf in leaves if _is_small(leaf)]))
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


def _by_step(on_host: DeviceBatch, steps: Sequence[int]) -> DeviceBatch:
    """Give every leaf a leading axis of steps."""

    def split(column: np.ndarray) -> np.ndarray:
        return column.reshape(len(steps), len(column) // len(steps), *column.shape[1:])

    batch, seeds = on_host
    data, indices, seeds = jax.tree.map(split, (batch.data, batch.indices, seeds))
    return DeviceBatch(Batch(data, indices, np.array(steps).astype(np.int32)), seeds)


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
