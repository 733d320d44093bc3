"""`Dataloader`."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from ._agreement import check_agreement
from ._batch import Batch
from ._checks import INT32_MAX, whole_number
from ._iterator import BatchIterator, Delivery
from ._order.buckets import BucketOrder
from ._order.loader import Slots, checked_key, order_for
from ._order.samplers import Sampler
from ._order.schedule import HostKey, Schedule, host_key, rest_of_epoch
from ._per_sample import check_callable, transform_batch
from ._placement import Placement, Transfer, exact
from ._prefetch import Prefetcher, Settings
from ._reader import Reader
from ._sources.adapters import as_source
from ._sources.ragged import Ragged
from ._stats import Meter
from ._workers import Workers, cpu_count
from .images._decode import Decode
from .images._decoder import Decoder


class Dataloader:
    """Streams batches from a dataset on the host to the devices, in the background.

    The loader holds no position. Each batch is a function of the key and the step, so
    it is the same however it is reached, on any devices and any number of processes.

    ```python
    loader = eql.Dataloader({"x": np.arange(10.0)}, batch_size=4)
    for batch in loader.stream(jax.random.key(0), epochs=2):
        print(batch.step, batch.mean(batch.data["x"]))
    ```

    A sample goes through `preprocess`, `ragged`, `decode` and `transform`, in that
    order.

    Args:
        source: A store, or anything else that `as_source` takes.
        batch_size: The number of rows in the global batch.
        drop_last: Leave out the tail of each epoch's order in place of padding it.
        shuffle: With `False` the order is kept, and the key only drives augmentation.
        sampler: Draws the indices in place of a permutation.
        preprocess: `preprocess(sample, *, rng)`, in plain Python on the host's threads.
            `rng` is a NumPy generator seeded from the sample's key.
        ragged: A `Pad` or `Buckets` for each field of varying length, by name.
        decode: An `images.Decode`.
        transform: `transform(sample, *, key)`, written in JAX for one sample.
        sharding: The sharding of `batch.data`, or a pytree prefix of shardings.
        prefetch: How many batches to load ahead. With 0, all runs in the caller.
        threads: The size of the pool. By default `preprocess` and `decode` use every
            core, and your own `__getitem__`, which may not be thread-safe, uses one.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        drop_last: bool = False,
        *,
        shuffle: bool = True,
        sampler: Sampler | None = None,
        preprocess: Callable[..., Any] | None = None,
        ragged: Ragged = None,
        decode: Decode | None = None,
        transform: Callable[..., Any] | None = None,
        sharding: PyTree[jax.sharding.Sharding] | None = None,
        prefetch: int = 2,
        threads: int | None = None,
    ) -> None:
        check_callable("preprocess", preprocess)
        check_callable("transform", transform)
        if not isinstance(decode, Decode | None):
            raise TypeError(
                f"`decode` must be an `images.Decode(...)`, not {decode!r}."
            )
        self._prefetch = whole_number("prefetch", prefetch, low=0, high=1 << 16)
        self._threads = None if threads is None else whole_number("threads", threads)
        source = as_source(source)
        self._order = order = order_for(
            len(source), batch_size, drop_last, shuffle, sampler
        )
        self._placement = Placement(sharding, order.batch_size)
        self._transform = transform
        self._transfer = Transfer(
            self._placement.by_rows() if transform else self._placement
        )
        self._reader = Reader(source, preprocess, ragged)
        if self._reader.buckets is not None:
            if sampler is not None:
                raise ValueError("Buckets set the order, so they take no `sampler`.")
            order = BucketOrder(self._reader.buckets, order.batch_size, drop_last)
        seeded = any(stage is not None for stage in (preprocess, decode, transform))
        self._schedule = Schedule(order, shuffle, seeded)
        self._decoder = None
        if decode is not None:
            groups = [(len(rows), device) for rows, device in self._transfer.groups]
            self._decoder = Decoder(
                decode._options, groups, self._threads or cpu_count()
            )
        self._warned: set[int] = set()

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._schedule.order)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "Call the loader to iterate: `for batch in loader(key)` shuffles, and "
            "`for batch in loader()` keeps the order."
        )

    def __repr__(self) -> str:
        samples, size = self._order.length, self._order.batch_size
        return f"Dataloader({samples:,} samples in {len(self):,} batches of {size:,})"

    def __call__(
        self, key: PRNGKeyArray | None = None, epoch: int = 0, start: int = 0
    ) -> BatchIterator:
        """Iterate over an epoch, from its batch number `start`. No key, no shuffle."""
        return self._iterate(key, rest_of_epoch(len(self), epoch, start))

    def stream(
        self, key: PRNGKeyArray | None = None, epochs: int | None = None, start: int = 0
    ) -> BatchIterator:
        """Iterate from step `start` to the end of a run of `epochs`, or without end."""
        if epochs is None:
            steps = range(whole_number("start", start, low=0), INT32_MAX + 1)
            return self._iterate(key, steps, endless=True)
        stop = len(self) * whole_number("epochs", epochs, 0, INT32_MAX // len(self))
        return self._iterate(key, range(whole_number("start", start, 0, stop), stop))

    def batch(self, key: PRNGKeyArray | None, step: int) -> Batch:
        """The batch of one step, counted from the run's start, loaded on the spot."""
        words = host_key(checked_key(self._order, key))
        step = whole_number("step", step, low=0)
        with _Run(self, words, range(step, step + 1)).start(depth=0) as batches:
            return next(batches)

    def warm_up(self) -> None:
        """Load one batch and drop it, so that building and compiling are paid for."""
        jax.block_until_ready(self.batch(np.zeros(2, np.uint32), 0))  # pyright: ignore[reportArgumentType]

    def _iterate(
        self, key: PRNGKeyArray | None, steps: range, endless: bool = False
    ) -> BatchIterator:
        words = host_key(checked_key(self._order, key))
        if not self._placement.is_local:
            with Settings().applied():
                check_agreement(
                    self._placement, self._order, self._schedule, words, steps
                )
        return _Run(self, words, steps).start(self._prefetch, endless)


class _Loaded(NamedTuple):
    """This process's part of one step, or of a block of steps, on the host."""

    step: int
    slots: Slots
    data: Any
    is_block: bool = False


class _Run:
    """The stages that take one iterator's batches from the source to the devices."""

    def __init__(self, loader: Dataloader, key: HostKey, steps: range) -> None:
        self._loader, self._key, self._steps = loader, key, steps
        self._meter, self._settings = Meter(), Settings()
        if loader._decoder is not None:
            loader._decoder.check_key(key is not None)

    def start(self, depth: int, endless: bool = False) -> BatchIterator:
        loader, threads = self._loader, self._loader._threads
        size = threads or (cpu_count() if loader._prefetch else 1)
        self._workers = Workers(size, share_sources=threads is not None)
        if loader._decoder is None:
            items, stages, engine = map(self._deliver, self._read()), [], None
        else:  # one thread reads the next batch while another waits for the decoder
            items, stages, engine = (
                self._read(),
                [self._deliver],
                loader._decoder.engine,
            )
        prefetcher = Prefetcher(items, stages, depth, self._workers, self._settings)
        return BatchIterator(prefetcher, self._steps, self._meter, engine, endless)

    def _read(self) -> Iterator[_Loaded]:
        loader, size = self._loader, 1
        if loader._decoder is None and loader._placement.is_local:
            size = loader._reader.block_size(loader._order.batch_size, len(self._steps))
            size = min(size, loader._schedule.chunk)
        for first, block in loader._schedule.blocks(self._key, self._steps, size):
            count = min(size, self._steps.stop - first)
            if size > 1 and (loaded := self._read_block(first, block, count)):
                yield loaded
                continue
            for at in range(count):
                slots = Slots(*(part[at][loader._transfer.rows] for part in block))
                yield _Loaded(first + at, slots, self._read_rows(slots, 1))

    def _read_block(self, first: int, block: Slots, count: int) -> _Loaded | None:
        try:
            data = self._read_rows(block._replace(rows=block.rows.reshape(-1)), count)
        except Exception:
            return None  # step by step, the batches before the bad one get through
        stacked = jax.tree.map(
            lambda x: x.reshape(*block.rows.shape, *x.shape[1:]), data
        )
        return _Loaded(first, block, stacked, is_block=True)

    def _read_rows(self, slots: Slots, batches: int) -> Any:
        loader, seeds = self._loader, None if self._key is None else slots.seeds
        with self._meter.stage("read", batches):
            loader._schedule.check(slots.rows)
            data = loader._reader.read(slots.rows, seeds, self._workers)
            if loader._decoder is None:
                return loader._reader.finish(data, slots.rows)
            names = loader._reader.source.names
            return loader._decoder.prepare(
                data, slots.rows, seeds, names, self._workers
            )

    def _deliver(self, loaded: _Loaded) -> list[Delivery]:
        loader, (step, slots, data, is_block) = self._loader, loaded
        indices, broken = slots.indices, {}
        if loader._decoder is not None:
            with self._meter.stage("decode"):
                data, broken = loader._decoder.run(data, self._workers)
                data = loader._reader.finish(data, slots.rows)
            indices = np.where(np.isin(np.arange(len(indices)), [*broken]), -1, indices)
            broken = {int(slots.rows[row]): reason for row, reason in broken.items()}
        if loader._transform is not None:
            data = (data, slots.seeds)

        count = min(len(indices), self._steps.stop - step) if is_block else 1
        with self._meter.stage("transfer", count):
            if is_block:
                steps = np.int32(step) + np.arange(len(indices), dtype=np.int32)
                batches = loader._transfer.several(Batch(data, indices, steps))  # pyright: ignore[reportArgumentType]
            else:
                batches = [loader._transfer(Batch(data, indices, np.int32(step)))]  # pyright: ignore[reportArgumentType]
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(data)) // len(batches)
        self._meter.bytes_made += size * count
        samples = np.atleast_1d((indices >= 0).sum(axis=-1)).tolist()
        finish = partial(self._finish, broken) if broken or loader._transform else None
        return [
            Delivery(batches[i], samples[i], size, [*broken], finish)
            for i in range(count)
        ]

    def _finish(self, broken: dict[int, str], batch: Batch) -> Batch:
        loader = self._loader
        for index in sorted(broken.keys() - loader._warned):
            loader._warned.add(index)
            warnings.warn(f"{broken[index]} It is skipped.", stacklevel=3)
        if loader._transform is None:
            return batch
        with self._settings.applied():
            arguments = (
                loader._transform,
                loader._placement,
                batch,
                self._key is not None,
            )
            return exact(transform_batch, loader._placement, *arguments)
