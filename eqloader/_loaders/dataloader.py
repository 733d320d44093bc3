"""`Dataloader`."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
from jaxtyping import PRNGKeyArray, PyTree

from .._core.batch import Batch
from .._core.buffers import Buffers
from .._core.checks import INT32_MAX, not_iterable, whole_number
from .._core.settings import Settings
from .._device.agreement import check_agreement
from .._device.mover import Transfer
from .._device.placement import Placement
from .._device.transform import check_callable, check_transform
from .._host.conform import Reader
from .._host.ragged import Ragged
from .._order.buckets import BucketOrder
from .._order.idx_dataloader import checked_key, order_for
from .._order.samplers import Sampler
from .._order.schedule import Schedule, host_key, rest_of_epoch
from .._sources.adapters import as_source
from ..images._decode import Decode
from ..images._decoder import Decoder
from .iterator import BatchIterator
from .pipeline import Parts, Run


class Dataloader:
    """Streams batches from a dataset on the host to the devices, in the background.

    The loader holds no position. Each batch is a function of the key and the step, so
    it is the same however it is reached, on any devices and any number of processes.
    Only pixels that a GPU decodes may differ slightly.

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
            On GPUs, DALI's pipelines share as many again; by default, up to 16 a GPU.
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
        check_transform(transform)
        if not isinstance(decode, Decode | None):
            raise TypeError(
                f"`decode` must be an `images.Decode(...)`, not {decode!r}."
            )
        prefetch = whole_number("prefetch", prefetch, low=0, high=1 << 16)
        threads = None if threads is None else whole_number("threads", threads)
        source = as_source(source)
        if threads is not None and threads > 1:
            source = source._assume_thread_safe()
        order = self._order = order_for(
            len(source), batch_size, drop_last, shuffle, sampler
        )
        placement = Placement(sharding, order.batch_size)
        transfer = Transfer(placement if transform is None else placement.by_rows())
        reader = Reader(source, preprocess, ragged)
        if reader.buckets is not None:
            if sampler is not None:
                raise ValueError("Buckets set the order, so they take no `sampler`.")
            order = BucketOrder(reader.buckets, order.batch_size, drop_last)
        seeded = any(stage is not None for stage in (preprocess, decode, transform))
        groups = [(len(rows), device) for rows, device in transfer.groups]
        repeatable = source._vectorised and preprocess is None
        decoder = decode and Decoder(
            decode._options,
            groups,
            threads,
            overlap=prefetch > 1,
            length=len(source) if repeatable else None,
        )
        schedule = Schedule(order, shuffle, seeded)
        self._parts = Parts(
            schedule,
            reader,
            decoder,
            transfer,
            transform,
            placement,
            prefetch,
            threads,
            Buffers(),
            set(),
        )

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._parts.schedule.order)

    def __iter__(self) -> NoReturn:
        raise not_iterable()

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
        with Run(self._parts, words, range(step, step + 1)).start(depth=0) as batches:
            return next(batches)

    def warm_up(self) -> None:
        """Load one batch and drop it, so that building and compiling are paid for."""
        jax.block_until_ready(self.batch(jax.random.key(0), 0))

    def _iterate(
        self, key: PRNGKeyArray | None, steps: range, endless: bool = False
    ) -> BatchIterator:
        words = host_key(checked_key(self._order, key))
        if not self._parts.placement.is_local:
            with Settings().applied():
                check_agreement(
                    self._parts.placement,
                    self._order,
                    self._parts.schedule,
                    words,
                    steps,
                )
        return Run(self._parts, words, steps).start(self._parts.prefetch, endless)
