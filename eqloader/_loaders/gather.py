"""Gathering batches from arrays on the device, one at a time or in a scan."""

import dataclasses
import math
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int32, PyTree

from .._core.batch import Batch
from .._core.chunk import Chunk, DeviceBatch, Slots
from .._core.programs import Program
from .._order.base import (
    Counter,
    Order,
    cut,
    end_to_end,
    floor_power_of_two,
    numbers_of,
    repeat_last,
    steps_at_once,
)
from .._order.idx_dataloader import IdxDataloader, slots
from .._order.keys import HostKey, Key
from .._sequences.segments import without_padded_rows
from .placement import Placement
from .scanning import StepFunction, scanned, with_arrays
from .stages.transform import (
    BatchFunction,
    TransformFunction,
    is_traced,
    transform_rows,
)
from .stats import Meter

_MOST_ARRAYS_TOGETHER = 64
_MOST_BYTES_TOGETHER = 1 << 21
_MAX_SLOTS_AHEAD = 1 << 22  # up to this size, the order is computed before the loop
_MAX_SLOTS_FROM_HOST = 1 << 18  # for more, an accelerator might wait for the host


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Resident:
    """A dataset that is whole on every device, and how to make its batches."""

    data: PyTree[Array]
    skipped: Bool[Array, " length"] | None
    transform: TransformFunction | None
    indexer: IdxDataloader
    shuffle: bool = dataclasses.field(metadata={"static": True})
    placement: Placement = dataclasses.field(metadata={"static": True})

    def slots(self, key: Key | None, step: Int32[Array, ""]) -> Slots:
        return slots(self.indexer, key, step, self.shuffle)

    def gather(self, wanted: Slots, step: Int32[Array, ""], keyed: bool) -> Batch:
        """Each device takes its own rows from its copy, and transforms them."""
        arrays, rest = eqx.partition(self.transform, eqx.is_array)

        def on_each_device(
            data: PyTree[Array], skipped: Array | None, arrays: PyTree, wanted: Slots
        ) -> tuple[PyTree[Array], Int32[Array, " rows"]]:
            mine = _own_rows(self.placement, wanted)
            data = jax.tree.map(lambda column: _take(column, mine.to_read), data)
            indices = mine.indices
            if skipped is not None:
                indices = jnp.where(_take(skipped, mine.to_read), -1, indices)
            data = without_padded_rows(jnp, data, indices < 0)
            if self.transform is not None:
                transform = eqx.combine(arrays, rest)
                data = transform_rows(transform, data, mine.seeds, keyed)
            return data, indices

        whole = PartitionSpec()
        mapped = self.placement.map_rows(on_each_device, *[whole] * 4)
        data, indices = mapped(self.data, self.skipped, arrays, wanted)
        return self.placement.constrain(Batch(data, indices, step))


def _take(column: Array, indices: Int32[Array, " rows"]) -> Array:
    # A user's sampler may have left the dataset. Such rows are padding.
    indices = indices.clip(0, len(column) - 1)
    flat = column.reshape(len(column), math.prod(column.shape[1:]))  # gathers faster
    taken = flat.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return taken.reshape(len(indices), *column.shape[1:])


def _own_rows(placement: Placement, wanted: Slots) -> Slots:
    """Inside `map_rows`, this device's part of a batch's slots."""
    rows = placement.rows
    if not isinstance(rows, NamedSharding) or not any(rows.spec):
        return wanted
    (count,) = rows.shard_shape((placement.batch_size,))
    first = jax.lax.axis_index(rows.spec[0]) * count
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, count), wanted)


def batch_at(resident: Resident, key: Key | None, step: Int32[Array, ""]) -> Batch:
    """The batch of one step, with its order computed on the device."""
    return resident.gather(resident.slots(key, step), step, key is not None)


def gathered_chunks(
    resident: Resident, order: Order, key: HostKey | None, steps: range, meter: Meter
) -> Iterator[Chunk]:
    """The finished chunks of some steps.

    The order comes from the host, many steps at a time, so that a step only gathers.
    """
    placement = resident.placement
    keyed = key is not None
    draw = BatchFunction(_batches_of_block, placement, resident, keyed)
    enough_for_an_epoch = 2 * floor_power_of_two(len(order))
    size = min(steps_at_once(placement.batch_size), enough_for_an_epoch)
    together = min(size, _steps_to_draw_together(resident))
    offsets = [placement.replicate(np.array(n, np.int32)) for n in range(together)]
    is_skipped = jax.device_get(resident.skipped)
    for block in cut(steps, size):
        on_host = order.slots(key, repeat_last(numbers_of(block), size))
        first = np.array(block.start, np.int32)
        placed = jax.tree.map(placement.replicate, (on_host, first))
        for rows in cut(range(len(block)), together):
            drawn = block[rows.start : rows.stop]
            with meter.timing("read", drawn):
                batches = draw(*placed, np.int32(rows.start), offsets)
            # The last block repeats its last step, so drop what lies past its end.
            on_device = [DeviceBatch(batch) for batch in batches[: len(drawn)]]
            wanted = end_to_end(on_host.at(slice(rows.start, rows.stop)))
            chunk = Chunk(drawn, wanted, keyed, on_device=on_device)
            yield chunk if is_skipped is None else _noting_skipped(chunk, is_skipped)


def _noting_skipped(chunk: Chunk, is_skipped: Bool[np.ndarray, " length"]) -> Chunk:
    """Tell the statistics what the devices have left out."""
    flags = is_skipped.take(chunk.slots.to_read, mode="clip")
    rows = np.flatnonzero(flags).tolist()
    return chunk.without(dict.fromkeys(rows, "It raised `Skip`."))


def _steps_to_draw_together(resident: Resident) -> int:
    """A power of two. One call costs several times as much as a small batch does."""
    if resident.transform is not None:
        return 1  # it may make a batch large, or fail at one step
    columns = jax.tree.leaves(resident.data)
    row_bytes = sum(column.nbytes // len(column) for column in columns)
    batch_bytes = max(1, row_bytes * resident.placement.batch_size)
    arrays = len(columns) + 2  # with `indices` and `step`
    fitting = min(_MOST_ARRAYS_TOGETHER // arrays, _MOST_BYTES_TOGETHER // batch_bytes)
    return floor_power_of_two(fitting)


def _batches_of_block(
    resident: Resident,
    keyed: bool,
    block: Slots,
    first: Int32[Array, ""],
    at: Int32[Array, ""],
    offsets: list[Int32[Array, ""]],
) -> list[Batch]:
    """With the offsets as arguments, the batches share kernels and compile fast."""

    @jax.jit  # so it is traced once
    def draw(offset: Int32[Array, ""]) -> Batch:
        return resident.gather(block.at(at + offset), first + at + offset, keyed)

    return [draw(offset) for offset in offsets]


def takes_order_from_host(indexer: IdxDataloader, key: Key | None, count: int) -> bool:
    """Whether NumPy computes the order of `count` steps, whose arguments are concrete.

    XLA takes longer to compile a shuffle than the rest of a small scan.
    """
    if indexer.sampler is not None:
        return False
    if not 0 < count * indexer.batch_size <= _MAX_SLOTS_FROM_HOST:
        return False
    if isinstance(key, jax.Array) and key.committed:
        return False  # it says where the scan runs
    # Inside `jit` even this is traced, and the order would be baked into the program.
    return not is_traced(jax.device_put(np.int32(0)))


def scan(
    resident: Resident,
    step_fn: StepFunction,
    carry: PyTree,
    key: Key | None,
    first: Counter,
    count: int,
    slots_ahead: Slots | None,
) -> tuple[PyTree, PyTree]:
    """The last carry and the stacked outputs of `count` steps from `first`."""
    program = Program(_scan, resident, step_fn, carry, count)
    leaves, outputs = program(key, first, slots_ahead)
    return with_arrays(carry, leaves), outputs


def _scan(
    resident: Resident,
    step_fn: StepFunction,
    carry: PyTree,
    count: int,
    key: Key | None,
    first: Counter,
    slots_ahead: Slots | None,
) -> tuple[list[Array], PyTree]:
    def batch_of(inputs: tuple[Int32[Array, ""], Slots | None]) -> Batch:
        step, slots = inputs
        if slots is None:
            slots = resident.slots(key, step)
        return resident.gather(slots, step, key is not None)

    steps = first + jnp.arange(count, dtype=jnp.int32)
    if slots_ahead is None and count * resident.indexer.batch_size <= _MAX_SLOTS_AHEAD:
        slots_ahead = jax.vmap(lambda step: resident.slots(key, step))(steps)
    return scanned(step_fn, carry, batch_of, (steps, slots_ahead))
