"""`ArrayDataloader`."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree

from .._core.batch import Batch
from .._core.checks import not_iterable, whole_number
from .._core.pool import SERIAL, ThreadPool
from .._core.settings import Settings
from .._device.agreement import check_agreement
from .._device.batch_function import BatchFunction, is_traced
from .._device.placement import Placement
from .._device.transform import check_transform, transform_all
from .._host.jax_ready import jax_ready
from .._host.ragged import Padder, Ragged
from .._order.idx_dataloader import (
    IdxDataloader,
    Slots,
    checked_key,
    counter,
    dataset_length,
    order_for,
    slots,
)
from .._order.samplers import Sampler
from .._order.schedule import HostKey, Schedule, host_key, rest_of_epoch
from .._pixels.resampling import take
from .._sources.adapters import as_source
from .._sources.base import common_length
from .iterator import BatchIterator, Delivery
from .prefetch import Prefetcher
from .stats import Meter

Carry = TypeVar("Carry")

_SLOTS_AHEAD = 1 << 22  # `scan` computes its order in advance, up to this size


class ArrayDataloader(eqx.Module):
    """Batches of data that fits on the device, drawn inside `jit`.

    The data is this module's leaves. Pass the loader to a jitted function as an
    argument, and the data is never baked into the program.

    ```python
    loader = eql.ArrayDataloader({"x": np.arange(10.0)}, batch_size=4)

    def step(total, batch):
        return total + batch.sum(batch.data["x"]), batch.count

    total, counts = loader.scan(step, 0.0, jax.random.key(0))  # 45.0 and [4, 4, 2]
    ```

    Args:
        data: A pytree of arrays, a store, or anything else that `Dataloader` takes. It
            is read whole, and replicated over the sharding's devices.
        batch_size: The number of rows in the global batch.
        drop_last: Leave out the tail of each epoch's order in place of padding it.
        shuffle: With `False` the order is kept, and the key only drives `transform`.
        sampler: Draws the indices in place of a permutation.
        ragged: A `Pad` for each field of varying length, by name.
        transform: `transform(sample, *, key)`, written in JAX for one sample.
        sharding: The sharding of `batch.data`, or a pytree prefix of shardings.

    Attributes:
        data: The whole dataset, on the devices.
    """

    data: PyTree[Array]
    _transform: Callable[..., Any] | None
    _order: IdxDataloader
    _shuffle: bool = eqx.field(static=True)
    _placement: Placement = eqx.field(static=True)

    def __init__(
        self,
        data: Any,
        batch_size: int,
        drop_last: bool = False,
        *,
        shuffle: bool = True,
        sampler: Sampler | None = None,
        ragged: Ragged = None,
        transform: Callable[..., Any] | None = None,
        sharding: PyTree[jax.sharding.Sharding] | None = None,
    ) -> None:
        check_transform(transform)
        self._placement = Placement(sharding, whole_number("batch_size", batch_size))
        leaves = jax.tree.leaves(data, is_leaf=lambda node: isinstance(node, list))
        on_device = bool(leaves) and all(isinstance(x, jax.Array) for x in leaves)
        if not on_device or ragged is not None:
            data = _read_whole(data, Padder(ragged))
        order = order_for(common_length(data), batch_size, drop_last, shuffle, sampler)
        self.data, self._order = jax.tree.map(self._replicate, (data, order))
        self._transform, self._shuffle = transform, shuffle

    def _replicate(self, leaf: Any) -> Any:
        everywhere = self._placement.replicated
        if isinstance(leaf, np.ndarray):
            return self._placement.replicate(leaf)
        if everywhere is None or not isinstance(leaf, jax.Array) or is_traced(leaf):
            return leaf
        if leaf.is_fully_addressable and not everywhere.is_fully_addressable:
            return self._placement.replicate(np.asarray(leaf))
        return jax.device_put(leaf, everywhere)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._order)

    def __iter__(self) -> NoReturn:
        raise not_iterable()

    def batch(self, key: PRNGKeyArray | None, step: Int[ArrayLike, ""]) -> Batch:
        """The batch of one step, counted from the run's start. Works inside `jit`."""
        key, step = self._key(key), counter("step", step)
        return BatchFunction(_batch, self._placement, self)(key, step)

    def __call__(
        self, key: PRNGKeyArray | None = None, epoch: int = 0, start: int = 0
    ) -> BatchIterator:
        """Iterate over an epoch, from its batch number `start`. No key, no shuffle."""
        words = host_key(checked_key(self._order, key))
        steps, meter = rest_of_epoch(len(self), epoch, start), Meter()
        self._agree(words, steps)
        deliveries = _deliveries(self, words, steps, meter)
        prefetcher = Prefetcher(deliveries, [], 0, ThreadPool(1), Settings())
        return BatchIterator(prefetcher, steps, meter)

    def scan(
        self,
        step_fn: Callable[[Carry, Batch], tuple[Carry, Any]],
        carry: Carry,
        key: PRNGKeyArray | None = None,
        epoch: Int[ArrayLike, ""] = 0,
        start: Int[ArrayLike, ""] = 0,
        steps: int | None = None,
    ) -> tuple[Carry, Any]:
        """Run many steps as one jitted `lax.scan`.

        Like any jitted function, it compiles again for a new `step_fn` object, so
        define that once, outside the loop over epochs.

        Args:
            step_fn: `step_fn(carry, batch) -> (carry, output)`.
            carry: Any pytree. It may hold an Equinox model with non-array leaves.
            key: Drives the shuffle and `transform`.
            epoch: The epoch to run.
            start: The first step is `epoch * len(loader) + start`.
            steps: How many steps to run, across epochs if need be. By default, the
                rest of the epoch.

        Returns:
            The last carry, and the outputs stacked on a leading axis.
        """
        if steps is None:
            if is_traced(start):
                raise TypeError("With a traced `start`, say how many `steps` to run.")
            steps = len(rest_of_epoch(len(self), 0, start))
        steps = whole_number("steps", steps, low=0)
        key, epoch, start = (
            self._key(key),
            counter("epoch", epoch),
            counter("start", start),
        )
        if is_traced((epoch, start)):
            first = jnp.asarray(epoch) * len(self) + start
        else:
            first = counter("step", np.asarray(epoch, np.int64) * len(self) + start)
            if not is_traced((self, key, carry)):
                self._agree(key, range(first, int(first) + steps))
        return _scan(self, step_fn, _as_carry(carry), key, first, steps)

    def _key(self, key: Any) -> Any:
        key = checked_key(self._order, key)
        # On the host, a key is not tied to devices other than the data's.
        here = (
            self._placement.leaves
            and not is_traced(key)
            and getattr(key, "committed", False)
        )
        return host_key(key) if here else key

    def _agree(self, key: Any, steps: range) -> None:
        if not self._placement.is_local:
            with Settings().applied():
                schedule, words = _schedule(self), host_key(key)
                check_agreement(self._placement, self._order, schedule, words, steps)


def _schedule(loader: ArrayDataloader) -> Schedule:
    order = jax.device_get(loader._order)
    return Schedule(order, loader._shuffle, seeded=loader._transform is not None)


def _deliveries(
    loader: ArrayDataloader, key: HostKey, steps: range, meter: Meter
) -> Iterator[Delivery]:
    """The order comes from the host, many steps at a time, so a step only gathers."""
    schedule, placement = _schedule(loader), loader._placement
    size = min(schedule.chunk, 1 << len(loader).bit_length())
    draw = BatchFunction(_batch_of_block, placement, loader, key is not None)
    for first, block in schedule.blocks(key, steps, size):
        samples = (block.indices[: steps.stop - first] >= 0).sum(axis=1).tolist()
        placed = jax.tree.map(placement.replicate, (block, np.array(first, np.int32)))
        for at, count in enumerate(samples):
            with meter.stage("read"):
                batch = draw(*placed, np.int32(at))
            yield Delivery([batch], [count])


def _as_carry(carry: Any) -> Any:
    """Make arrays of Python's numbers, except for the settings of a module."""

    def convert(node: Any) -> Any:
        return jnp.asarray(node) if isinstance(node, int | float | complex) else node

    return jax.tree.map(convert, carry, is_leaf=lambda n: isinstance(n, eqx.Module))


def _read_whole(data: Any, padder: Padder) -> Any:
    if padder.buckets:
        raise ValueError(
            "Buckets change the batch's shape between steps, which `scan` cannot. Use "
            "`Pad`, or a `Dataloader`."
        )
    source = as_source(data)
    rows = np.arange(dataset_length(len(source)))
    # A copy, which the user cannot change, and which JAX's CPU adopts as it is. NumPy
    # asks for huge pages, where gathering random rows is quicker.
    return jax_ready(padder(source._columns(rows, SERIAL), rows, tuple), rows)


def _gather(loader: ArrayDataloader, found: Slots, step: Array, keyed: bool) -> Batch:
    """Each device takes its own rows from its copy of the data, and transforms them."""
    placement = loader._placement
    arrays, rest = eqx.partition(loader._transform, eqx.is_array)

    def local(data: Any, arrays: Any, found: Slots) -> tuple[Any, Array]:
        if isinstance(placement.rows, NamedSharding) and any(placement.rows.spec):
            (count,) = placement.rows.shard_shape((placement.batch_size,))
            first = jax.lax.axis_index(placement.rows.spec[0]) * count
            found = Slots(
                *(jax.lax.dynamic_slice_in_dim(x, first, count) for x in found)
            )
        rows = jax.tree.map(lambda x: take(x, found.rows.clip(0, len(x) - 1)), data)
        if loader._transform is not None:
            transform = eqx.combine(arrays, rest)
            rows = transform_all(transform, rows, found.seeds if keyed else None)
        return rows, found.indices

    whole = PartitionSpec()
    data, indices = placement.map_rows(local, whole, whole, whole)(
        loader.data, arrays, found
    )
    return placement.constrain(Batch(data, indices, step))


def _batch(loader: ArrayDataloader, key: PRNGKeyArray | None, step: Array) -> Batch:
    found = slots(loader._order, key, step, loader._shuffle)
    return _gather(loader, found, step, key is not None)


def _batch_of_block(
    loader: ArrayDataloader, keyed: bool, block: Slots, first: Array, at: Array
) -> Batch:
    return _gather(loader, Slots(*(part[at] for part in block)), first + at, keyed)


@eqx.filter_jit
def _scan(
    loader: ArrayDataloader,
    step_fn: Callable[[Any, Batch], tuple[Any, Any]],
    carry: Any,
    key: PRNGKeyArray | None,
    first: Array,
    steps: int,
) -> tuple[Any, Any]:
    arrays, static = eqx.partition(carry, eqx.is_array)

    def find(step: Array) -> Slots:
        return slots(loader._order, key, step, loader._shuffle)

    def body(arrays: Any, inputs: tuple[Array, Slots | None]) -> tuple[Any, Any]:
        step, found = inputs
        batch = _gather(loader, found or find(step), step, key is not None)
        result = step_fn(eqx.combine(arrays, static), batch)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(
                "`step_fn` must return `(carry, output)`; the output may be None."
            )
        arrays, after = eqx.partition(_as_carry(result[0]), eqx.is_array)
        if eqx.tree_equal(after, static) is not True:
            raise ValueError(
                "`step_fn` must return a carry with the structure and the non-array "
                "leaves that it was given: only arrays can change from step to step."
            )
        return arrays, result[1]

    numbers = first + jnp.arange(steps, dtype=jnp.int32)
    ahead = steps * loader._order.batch_size <= _SLOTS_AHEAD
    found = jax.vmap(find)(numbers) if ahead else None
    arrays, outputs = jax.lax.scan(body, arrays, (numbers, found))
    return eqx.combine(arrays, static), outputs
