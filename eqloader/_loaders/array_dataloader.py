"""`ArrayDataloader`."""

import dataclasses
from collections.abc import Callable
from typing import NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, PyTree

from .._api.as_source import as_source
from .._core.batch import Batch
from .._core.checks import not_iterable, whole_number
from .._core.chunk import Chunk, Slots
from .._core.fields import Fields
from .._core.pool import SERIAL
from .._core.programs import Filtered
from .._core.settings import Settings
from .._order.base import Order, counter, numbers_of, rest_of_epoch, rest_of_run
from .._order.choice import SampledOrder, ShuffledOrder, make_indexer
from .._order.idx_dataloader import IdxDataloader, checked_key
from .._order.keys import HostKey, Key, host_key
from .._order.samplers import Sampler
from .._sources.base import Source, check_batchable, common_length
from .._sources.fingerprints import Fingerprint
from ..transforms._chain import checked_boxes, informed
from .agreement import check_agreement, check_types, fingerprint_to_compare
from .collecting import Into, Known, collect
from .gather import (
    Resident,
    batch_at,
    gathered_chunks,
    scan,
    takes_order_from_host,
)
from .pipeline import BatchIterator, Pipeline
from .placement import Placement
from .scanning import Carry, StepFunction, as_carry, number_of_steps
from .stages.conform import jax_ready
from .stages.padder import Padder
from .stages.ragged import RaggedRules, Rules
from .stages.reading import WarnOfSkipped, reading_of
from .stages.transform import BatchFunction, check_boxes, check_transform, is_traced
from .stats import Meter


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
        shuffle: By default, a key shuffles. With `False` the order is kept, and the key
            only drives `transform`. With `True`, a call without a key is an error.
        sampler: Draws the indices in place of a permutation: `Weighted`,
            `ClassBalanced`, `Mixture`, `BlockShuffle` or your own `Sampler`.
        ragged: A `Pad` for each field of varying length, by name.
        transform: `transform(sample, *, key)`, written in JAX for one sample.
        sharding: The sharding of `batch.data`, or a pytree prefix of shardings.

    Attributes:
        data: The whole dataset, on the devices.

    Raises:
        TypeError: If an argument is of the wrong kind, or a field is not numbers.
        ValueError: If the dataset is empty, its fields differ in length, `ragged` has
            `Buckets`, or `batch_size` does not divide over the devices.
    """

    data: PyTree[Array]
    _skipped: Bool[Array, " length"] | None
    # Plain `jit` would refuse the functions and settings in these two.
    _transform: Filtered
    _indexer: Filtered
    _length: int = eqx.field(static=True)
    _shuffle: bool | None = eqx.field(static=True)
    _fingerprint: Fingerprint = eqx.field(static=True)
    _placement: Placement = eqx.field(static=True)
    _known: Known = eqx.field(static=True)

    def __init__(
        self,
        data: object,
        batch_size: int,
        drop_last: bool = False,
        *,
        shuffle: bool | None = None,
        sampler: Sampler | None = None,
        ragged: RaggedRules = None,
        transform: Callable[..., PyTree] | None = None,
        sharding: PyTree[jax.sharding.Sharding] | None = None,
    ) -> None:
        check_transform(transform)
        self._placement = Placement(sharding, whole_number("batch_size", batch_size))
        source = None
        if ragged is not None or not _is_on_device(data):
            source = as_source(data)
            check_batchable(source)
        partitions = [[common_length(data)]] if source is None else source._partitions()
        indexer = make_indexer(partitions, batch_size, drop_last, shuffle, sampler)
        self._fingerprint = fingerprint_to_compare(source, self._placement)
        skipped = None
        if source is not None:
            data, skipped = _read_whole(source, Rules(ragged, source._info.types))
        self.data = jax.tree.map(self._replicate, data)
        self._skipped = jax.tree.map(self._replicate, skipped)
        self._indexer = Filtered(jax.tree.map(self._replicate, indexer))
        meanings = {} if source is None else source._info.meanings
        transform = informed(transform, meanings)
        if source is not None:
            check_boxes(
                checked_boxes(transform), Fields.of(data), np.arange(len(source))
            )
        self._transform = Filtered(transform)
        self._length = len(indexer)
        self._shuffle = None if shuffle is None else bool(shuffle)
        self._known = Known.of(source)

    def _replicate(self, leaf: object) -> object:
        """Put a leaf whole on every device, if it is an array."""
        if isinstance(leaf, np.ndarray):
            return self._placement.replicate(leaf)
        everywhere = self._placement.replicated
        if everywhere is None or not isinstance(leaf, jax.Array) or is_traced(leaf):
            return leaf
        if leaf.is_fully_addressable and not everywhere.is_fully_addressable:
            return self._placement.replicate(np.asarray(leaf))
        return jax.device_put(leaf, everywhere)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return self._length

    def __iter__(self) -> NoReturn:
        """Raise a `TypeError`, since batches come from calling the loader."""
        raise not_iterable()

    def batch(self, key: PRNGKeyArray | None, step: Int[ArrayLike, ""]) -> Batch:
        """The batch of one step. It works inside `jit`.

        Args:
            key: The run's key, or `None` to keep the order.
            step: The step, counted from the run's start and across epochs. It may be
                traced.

        Returns:
            The batch that `scan` and the iterator give at that step.

        Raises:
            TypeError: If `key` is not a JAX key, or `step` is not a whole number.
            ValueError: If `step` is negative, or something random has no key.
        """
        resident = _resident(self)
        draw = BatchFunction(batch_at, self._placement, resident)
        return draw(_usable_key(self, resident, key), counter("step", step))

    def __call__(
        self, key: PRNGKeyArray | None = None, epoch: int = 0, start: int = 0
    ) -> BatchIterator:
        """Iterate over one epoch in Python. `scan` is faster.

        Args:
            key: The run's key, the same in every epoch. It drives the shuffle and
                `transform`. Without one the order is kept, and nothing may be random.
            epoch: The epoch's number, from 0.
            start: The number of batches to pass over.

        Returns:
            An iterator of `Batch`.

        Raises:
            TypeError: If `key` is not a JAX key, or is traced.
            ValueError: If `epoch` or `start` is out of range, a sampler has no key, or
                the processes disagree on what to load.
        """
        return _iterate(self, key, rest_of_epoch(len(self), epoch, start))

    def stream(
        self,
        key: PRNGKeyArray | None = None,
        epochs: int | None = None,
        start: int = 0,
        *,
        stop: int | None = None,
    ) -> BatchIterator:
        """Iterate over a whole run in Python, from one epoch into the next.

        Args:
            key: As for calling the loader.
            epochs: The length of the run, counted from step 0. By default it has no
                end.
            start: The first step.
            stop: The length of the run in steps, in place of `epochs`. The last step is
                `stop - 1`.

        Returns:
            An iterator of `Batch`.

        Raises:
            TypeError: If `key` is not a JAX key, or is traced.
            ValueError: If `epochs`, `start` or `stop` is out of range, both `epochs`
                and `stop` are given, a sampler has no key, or the processes disagree on
                what to load.
        """
        steps = rest_of_run(len(self), epochs, start, stop)
        return _iterate(self, key, steps, endless=epochs is None and stop is None)

    def scan(
        self,
        step_fn: StepFunction[Carry],
        carry: Carry,
        key: PRNGKeyArray | None = None,
        epoch: Int[ArrayLike, ""] = 0,
        start: Int[ArrayLike, ""] = 0,
        steps: int | None = None,
    ) -> tuple[Carry, PyTree]:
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

        Raises:
            TypeError: If `step_fn` does not return a pair, or `start` is traced and
                `steps` is not given.
            ValueError: If `step_fn` changes more of the carry than its arrays, a number
                is out of range, or the processes disagree on what to load.
        """
        steps = number_of_steps(len(self), start, steps)
        resident = _resident(self)
        usable_key = _usable_key(self, resident, key)
        epoch = counter("epoch", epoch)
        start = counter("start", start)
        if is_traced((epoch, start)):
            first = jnp.asarray(epoch) * len(self) + start
        else:
            first = counter("step", int(epoch) * len(self) + int(start))
        carry = as_carry(carry)
        slots = None
        if not is_traced((self, key, carry, first)):
            numbers = range(int(first), int(first) + steps)
            slots = _begin_scan(self, resident, usable_key, numbers)
        return scan(resident, step_fn, carry, usable_key, first, steps, slots)

    def collect(
        self,
        function: Callable[[Batch], PyTree],
        key: PRNGKeyArray | None = None,
        *,
        into: Into = None,
        overwrite: bool = False,
    ) -> PyTree:
        """Gather a function's outputs for every sample, in the dataset's order.

        The loader's `shuffle`, `sampler` and `drop_last` do not apply. On many hosts,
        every process calls it and gets all the outputs.

        ```python
        loader = eql.ArrayDataloader(np.arange(5), batch_size=4)
        assert loader.collect(lambda batch: 2 * batch.data).tolist() == [0, 2, 4, 6, 8]
        ```

        Args:
            function: Takes a `Batch`, and gives arrays with a first axis of rows. It is
                called as it is, so wrap it in `jit`.
            key: Drives any augmentation.
            into: The path or the URL of a store to stream the outputs to. It keeps the
                dataset's `names` and `classes`. All hosts must be able to read it.
            overwrite: Replace a store that is there.

        Returns:
            The store, or the function's pytree with a NumPy array of all the samples
                in each place. Padded rows and skipped samples are left out, and so is
                the padding of a `Padded`. Outputs of varying shape come as vectors of
                objects.

        Raises:
            ValueError: If an output does not have one value for each row.
            FileExistsError: If something is at `into` that may not be replaced.
        """
        resident = _resident(self)
        size = resident.indexer.batch_size
        indexer = IdxDataloader(resident.indexer.length, size)
        resident = dataclasses.replace(resident, indexer=indexer, shuffle=False)
        words = host_key(checked_key(key, None))
        batches = _batches(self, resident, words, range(len(indexer)))
        firsts = range(0, indexer.length, size)
        return collect(
            function, batches, firsts, self._placement, self._known, into, overwrite
        )


# These are not methods, since Equinox takes 0.1 ms to bind one.


def _resident(loader: ArrayDataloader) -> Resident:
    return Resident(
        loader.data,
        loader._skipped,
        loader._transform.tree(),
        loader._indexer.tree(),
        loader._shuffle is not False,
        loader._placement,
    )


def _iterate(
    loader: ArrayDataloader,
    key: PRNGKeyArray | None,
    steps: range,
    endless: bool = False,
) -> BatchIterator:
    resident = _resident(loader)
    words = host_key(checked_key(key, resident.indexer.sampler, loader._shuffle))
    return _batches(loader, resident, words, steps, endless)


def _batches(
    loader: ArrayDataloader,
    resident: Resident,
    words: HostKey | None,
    steps: range,
    endless: bool = False,
) -> BatchIterator:
    order = _agreed_order(loader, resident, words, steps)
    meter = Meter(steps.start)
    chunks = gathered_chunks(resident, order, words, steps, meter)
    pipeline = Pipeline(
        chunks, [], depth=0, pool_size=1, settings=Settings(), meter=meter
    )
    return BatchIterator(pipeline, steps, meter, endless)


def _begin_scan(
    loader: ArrayDataloader, resident: Resident, key: Key | None, steps: range
) -> Slots | None:
    """Compare the processes, and give the slots if the host computes them."""
    from_host = takes_order_from_host(resident.indexer, key, len(steps))
    if loader._placement.is_local and not from_host:
        return None
    words = host_key(key)
    order = _agreed_order(loader, resident, words, steps)
    if not from_host:
        return None
    return order.slots(words, numbers_of(steps))


def _agreed_order(
    loader: ArrayDataloader, resident: Resident, words: HostKey | None, steps: range
) -> Order:
    """The indexer's order on the host, once the processes have compared theirs."""
    seeded = resident.transform is not None
    if resident.indexer.sampler is None:
        order = ShuffledOrder(resident.indexer, resident.shuffle, seeded)
    else:
        with Settings().applied():
            on_host = jax.device_get(loader._indexer).tree()
        order = SampledOrder(on_host, seeded)
    check_agreement(loader._placement, order, loader._fingerprint, words, steps)
    check_types(loader._placement, loader.data)
    return order


def _usable_key(
    loader: ArrayDataloader, resident: Resident, key: PRNGKeyArray | None
) -> Key | None:
    """The checked key. If it is tied to devices, the data's may be others: untie it."""
    checked = checked_key(key, resident.indexer.sampler, loader._shuffle)
    if not resident.placement.leaves or is_traced(checked):
        return checked
    if isinstance(checked, jax.Array) and checked.committed:
        return host_key(checked)
    return checked


def _is_on_device(data: object) -> bool:
    leaves = jax.tree.leaves(data, is_leaf=lambda node: isinstance(node, list))
    return bool(leaves) and all(isinstance(leaf, jax.Array) for leaf in leaves)


def _read_whole(
    source: Source, rules: Rules
) -> tuple[PyTree[np.ndarray], Bool[np.ndarray, " length"] | None]:
    """A copy of the data, which the user cannot change, and which samples are skipped.

    JAX's CPU adopts the copy as it is. NumPy has asked for huge pages for it, where
    gathering random rows is quicker.
    """
    if rules.buckets:
        raise ValueError(
            "Buckets change the batch's shape between steps, which `scan` cannot. Use "
            "`Pad`, or a `Dataloader`."
        )
    indices = np.arange(len(source))
    reading = reading_of(source)
    stages = [*reading.stages, Padder(rules, reading.examples)]
    chunk = Chunk.of_samples(indices).through([*stages, WarnOfSkipped()], SERIAL)
    data = jax_ready(chunk.fields, chunk.slots.to_read, source._info.meanings).tree()
    return data, chunk.slots.indices < 0 if chunk.skipped else None
