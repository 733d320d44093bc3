"""The stages that take one iterator's batches from the source to the devices."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.batch import Batch
from .._core.buffers import Buffers
from .._core.pool import ThreadPool, cpu_count
from .._core.settings import Settings
from .._device.batch_function import BatchFunction
from .._device.mover import Transfer
from .._device.placement import Placement
from .._device.transform import transform_batch
from .._host.conform import Reader
from .._order.idx_dataloader import Slots
from .._order.schedule import HostKey, Schedule
from ..images._decoder import Decoder
from ..images._engines.device_queues import DeviceQueues
from .iterator import BatchIterator, Delivery
from .prefetch import Prefetcher
from .stats import Meter


class Parts(NamedTuple):
    """What a `Dataloader` is made of. All its runs share these."""

    schedule: Schedule
    reader: Reader
    decoder: Decoder | None
    transfer: Transfer
    transform: Callable[..., Any] | None
    placement: Placement
    prefetch: int
    threads: int | None
    buffers: Buffers
    warned: set[int]  # the broken images that the user has heard of


class _Loaded(NamedTuple):
    """This process's part of one step, or of a block of steps, on the host."""

    step: int
    slots: Slots
    data: Any


class Run:
    """One pass over some steps."""

    def __init__(self, parts: Parts, key: HostKey, steps: range) -> None:
        self._parts, self._key, self._steps = parts, key, steps
        self._meter, self._settings = Meter(), Settings()
        size = parts.threads or (cpu_count() if parts.prefetch else 1)
        self._workers = ThreadPool(
            size,
            self._settings.applied,
        )
        if parts.transform is not None:
            fixed = parts.transform, parts.placement, key is not None
            self._transform = BatchFunction(transform_batch, parts.placement, *fixed)
        if parts.decoder is not None:
            parts.decoder.check_key(key is not None)

    def start(self, depth: int, endless: bool = False) -> BatchIterator:
        threaded = depth > 0 or self._workers.size > 1
        queues = DeviceQueues(self._settings.applied if threaded else None)
        if (decoder := self._parts.decoder) is None:
            items, stages, engine = map(self._deliver, self._read()), [], None
        else:  # one thread reads, one starts the engine, and one waits for it
            items, engine = self._read(), decoder.engine.name
            stages = [partial(self._start_decoding, decoder, queues), self._deliver]
        prefetcher = Prefetcher(
            items, stages, depth, self._workers, self._settings, queues
        )
        return BatchIterator(prefetcher, self._steps, self._meter, engine, endless)

    def _read(self) -> Iterator[_Loaded]:
        parts, size = self._parts, 1
        if parts.decoder is None and parts.placement.is_local:
            size = parts.reader.block_size(parts.placement.batch_size, len(self._steps))
            size = min(size, parts.schedule.chunk)
        for first, block in parts.schedule.blocks(self._key, self._steps, size):
            count = min(size, self._steps.stop - first)
            if size > 1 and (loaded := self._read_block(first, block, count)):
                yield loaded
                continue
            for at in range(count):
                slots = Slots(*(part[at][parts.transfer.rows] for part in block))
                yield _Loaded(first + at, slots, self._read_rows(slots, 1))

    def _read_block(self, first: int, block: Slots, count: int) -> _Loaded | None:
        try:
            data = self._read_rows(block._replace(rows=block.rows.reshape(-1)), count)
        except Exception:
            return None  # step by step, the batches before the bad one get through
        shape = block.rows.shape
        return _Loaded(
            first, block, jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), data)
        )

    def _read_rows(self, slots: Slots, batches: int) -> Any:
        reader, decoder = self._parts.reader, self._parts.decoder
        rows, seeds = slots.rows, None if self._key is None else slots.seeds
        with self._meter.stage("read", batches), self._parts.buffers.lending():
            self._parts.schedule.check(rows)
            data = reader.read(rows, seeds, self._workers)
            if decoder is None:
                return reader.finish(data, rows)
            return decoder.prepare(
                data, rows, seeds, reader.source.names, self._workers
            )

    def _start_decoding(
        self, decoder: Decoder, queues: DeviceQueues, loaded: _Loaded
    ) -> _Loaded:
        with self._meter.stage("decode"):
            started = decoder.start(loaded.data, self._workers, queues)
        return loaded._replace(data=started)

    def _deliver(self, loaded: _Loaded) -> Delivery:
        """Wait for the images, and transfer."""
        parts, (step, slots, data) = self._parts, loaded
        indices, broken = slots.indices, {}
        if parts.decoder is not None:
            with self._meter.stage("decode", batches=0):  # counted when it started
                data, broken = parts.decoder.collect(data)
                data = parts.reader.finish(data, slots.rows)
        if broken:
            indices = np.where(np.isin(np.arange(len(indices)), [*broken]), -1, indices)
            broken = {int(slots.rows[row]): reason for row, reason in broken.items()}
        if parts.transform is not None:
            data = (data, slots.seeds)

        size = sum(leaf.nbytes for leaf in jax.tree.leaves(data))
        if indices.ndim == 2:
            size //= len(indices)
            samples = (indices[: self._steps.stop - step] >= 0).sum(axis=1).tolist()
            steps = np.int32(step) + np.arange(len(indices), dtype=np.int32)
            batches = self._move_block(Batch(data, indices, steps), len(samples))
        else:
            samples = [int(np.count_nonzero(indices >= 0))]
            with self._meter.stage("transfer"):
                batches = [parts.transfer(Batch(data, indices, np.int32(step)))]
        self._meter.bytes_made += size * len(samples)
        unfinished = broken or parts.transform is not None
        finish = partial(self._finish, broken) if unfinished else None
        return Delivery(batches, samples, size, [*broken], finish)

    def _move_block(self, block: Batch, count: int) -> Iterator[Batch]:
        """A generator, and so left to the consumer's thread.

        Moving many small arrays holds the GIL. In the background it would only fight
        the consumer for that, and both would lose.
        """
        with self._settings.applied(), self._meter.stage("transfer", count):
            batches = self._parts.transfer.several(block)
        yield from batches

    def _finish(self, broken: dict[int, str], batch: Batch) -> Batch:
        parts = self._parts
        for index in sorted(broken.keys() - parts.warned):
            parts.warned.add(index)
            warnings.warn(f"{broken[index]} It is skipped.", stacklevel=3)
        if parts.transform is None:
            return batch
        with self._settings.applied():
            return self._transform(batch)
