"""`Dataloader`."""

from collections.abc import Callable
from typing import NoReturn

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from .._api.as_source import as_source
from .._core.batch import Batch
from .._core.checks import not_iterable, whole_number
from .._core.chunk import Stage
from .._core.pool import SERIAL, cpu_count
from .._core.settings import Settings
from .._order.base import chunks, rest_of_epoch, rest_of_run
from .._order.choice import CheckDrawn, make_indexer, make_order
from .._order.idx_dataloader import checked_key
from .._order.keys import HostKey, host_key
from .._order.samplers import Sampler
from .._sources.base import FOR_BATCH, Request, check_reader
from .._workers.pool import MAX_PROCESSES
from ..images._decode import Decode, decoder_for, image_fields
from ..images._decoder import Decoder
from ..images._stages import CollectImages, PlanImages, StartDecoding
from .agreement import check_agreement, fingerprint_to_compare
from .fetching import FetchAhead, in_windows
from .iterator import BatchIterator
from .pipeline import Lifetime, Pipeline
from .stages.bucketing import EnterBucket, assign_buckets, for_each_bucket
from .stages.conform import Conform
from .stages.padder import Padder
from .stages.ragged import RaggedRules, Rules
from .stages.reading import reading_stages, runs_user_code
from .stages.skipping import Blank, WarnOfSkipped
from .stages.transfer import Transfer, destination
from .stages.transform import Transform, check_callable, check_transform
from .stats import Meter
from .work import MAX_BLOCK_STEPS, Blocks, CountCores, blocks_for

_MAX_PREFETCH = 1 << 16


class Dataloader:
    """Streams batches from a dataset on the host to the devices, in the background.

    The loader holds no position. Each batch is a function of the key and the step, so
    it is the same however it is reached, on any devices and any number of processes.
    Only pixels may differ slightly, between engines or with `hw_decoder_load`.

    ```python
    loader = eql.Dataloader({"x": np.arange(10.0)}, batch_size=4)
    for batch in loader.stream(jax.random.key(0), epochs=2):
        print(batch.step, batch.mean(batch.data["x"]))
    ```

    A sample goes through `preprocess`, `ragged`, `decode` and `transform`, in that
    order.

    Args:
        source: A store, its path or URL, or anything else that `as_source` takes.
        batch_size: The number of rows in the global batch. If `Buckets` have
            `batch_sizes`, it is the largest of those.
        drop_last: Leave out the tail of each epoch's order in place of padding it.
        shuffle: With `False` the order is kept, and the key only drives augmentation.
        sampler: Draws the indices in place of a permutation: `Weighted`,
            `ClassBalanced`, `Mixture`, `BlockShuffle` or your own `Sampler`.
        preprocess: `preprocess(sample, *, rng)`, in plain Python on the host. `rng` is
            a NumPy generator seeded from the sample's key. It may raise `Skip`.
        ragged: A `Pad` or `Buckets` for each field of varying length, by name.
        decode: An `images.Decode`.
        transform: `transform(sample, *, key)`, written in JAX for one sample.
        sharding: The sharding of `batch.data`, or a pytree prefix of shardings.
        prefetch: How many batches to load ahead. With 0, all runs in the caller.
        threads: The size of the pool. By default `preprocess` and `decode` use every
            core, and your own `__getitem__`, which may not be thread-safe, uses one.
            On GPUs, DALI's pipelines share as many again; by default, up to 16 a GPU.
        processes: Run `__getitem__` and `preprocess` in so many worker processes, for
            work that holds the GIL. The batches are the same. The workers get the
            dataset as it is now, and last as long as the loader.

    Raises:
        TypeError: If an argument is of the wrong kind, `source` cannot be indexed, or
            it cannot be pickled for `processes`.
        ValueError: If the dataset is empty, `batch_size` does not divide over the
            devices, or arguments contradict each other.
    """

    def __init__(
        self,
        source: object,
        batch_size: int,
        drop_last: bool = False,
        *,
        shuffle: bool = True,
        sampler: Sampler | None = None,
        preprocess: Callable[..., PyTree] | None = None,
        ragged: RaggedRules = None,
        decode: Decode | None = None,
        transform: Callable[..., PyTree] | None = None,
        sharding: PyTree[jax.sharding.Sharding] | None = None,
        prefetch: int = 2,
        threads: int | None = None,
        processes: int = 0,
    ) -> None:
        check_callable("preprocess", preprocess)
        check_transform(transform)
        if not isinstance(decode, Decode | None):
            raise TypeError(
                f"`decode` must be an `images.Decode(...)`, not {decode!r}."
            )
        self._prefetch = whole_number("prefetch", prefetch, low=0, high=_MAX_PREFETCH)
        if threads is not None:
            threads = whole_number("threads", threads)
        self._pool_size = _pool_size(threads, self._prefetch)
        processes = whole_number("processes", processes, low=0, high=MAX_PROCESSES)
        source = as_source(source)
        pattern = _pattern(preprocess, decode, threads)
        check_reader(source, pattern.reader)
        indexer = make_indexer(
            source._partitions(), batch_size, drop_last, shuffle, sampler
        )

        rules = Rules(ragged)
        batch_sizes = rules.batch_sizes(indexer.batch_size)
        self._transform = transform
        self._destinations = {
            size: destination(sharding, size, transformed=transform is not None)
            for size in batch_sizes
        }
        self._placement = self._destinations[indexer.batch_size].placement
        self._fingerprint = fingerprint_to_compare(source, self._placement)

        bucket_of = assign_buckets(rules, source, preprocess is not None)
        seeded = any(user is not None for user in (preprocess, decode, transform))
        self._order = make_order(indexer, shuffle, seeded, bucket_of, batch_sizes)
        self._bucket_of = bucket_of
        self._batch_sizes = batch_sizes

        # These stages remember things from run to run, so all runs share them.
        self._reading, examples = reading_stages(source, pattern, preprocess, processes)
        self._lifetime = Lifetime(self._reading) if processes else None
        self._padder = Padder(rules, examples)
        self._conform = Conform()
        self._warn_of_skipped = WarnOfSkipped()
        self._decoders: dict[int, Decoder] = {}  # for each batch size
        if decode is not None:
            for size, place in self._destinations.items():
                self._decoders[size] = decoder_for(
                    decode,
                    source,
                    place.groups,
                    threads,
                    overlap=self._prefetch > 1,
                    preprocessed=preprocess is not None,
                )

        self._runs_user_code = runs_user_code(source, preprocess)
        self._remote = source if source._info.is_remote else None
        self._processes = processes
        self._blocks = Blocks()
        if preprocess is None and decode is None and self._placement.is_local:
            self._blocks = blocks_for(source, rules, max(batch_sizes))

    def _entering_stages(self, in_blocks: bool = False) -> list[Stage]:
        """What leaves a chunk with the slots that this process loads."""
        if self._bucket_of is None:
            return []
        rows = [self._destinations[size].rows for size in self._batch_sizes]
        return [EnterBucket(self._bucket_of, rows, in_blocks)]

    def _fetching_stages(
        self,
        key: HostKey | None,
        steps: range,
        rows: np.ndarray,
        depth: int,
        meter: Meter,
    ) -> list[Stage]:
        """What runs through the same order ahead of the chunks, for data at a URL."""
        if self._remote is None:
            return []
        entering = self._entering_stages()
        coming = chunks(self._order, key, steps, 1, rows)
        entered = (chunk.through(entering, SERIAL) for chunk in coming)
        windows = in_windows(self._order, entered, rows)
        return [FetchAhead(self._remote, windows, depth > 0, meter)]

    def _stages(
        self, keyed: bool, block: int, threaded: bool, settings: Settings, meter: Meter
    ) -> list[Stage]:
        """What happens to each chunk of a run, in order."""
        basis = self._order.basis
        stages: list[Stage] = []
        if basis.sampler is not None:
            stages += [CheckDrawn(basis.length)]
        if self._runs_user_code and not self._processes:
            stages += [CountCores(self._reading, meter)]
        else:
            stages += self._reading
        stages += [self._padder]
        by_size = {
            size: self._later_stages(size, keyed, block, threaded, settings)
            for size in self._destinations
        }
        every = [stages + by_size[size] for size in self._batch_sizes]
        if self._bucket_of is None:
            return every[0]
        return self._entering_stages(block > 1) + for_each_bucket(every)

    def _later_stages(
        self, size: int, keyed: bool, block: int, threaded: bool, settings: Settings
    ) -> list[Stage]:
        """What happens to padded chunks whose global batch has `size` rows."""
        place = self._destinations[size]
        decoder = self._decoders.get(size)
        stages: list[Stage] = []
        if decoder is not None:
            stages += [
                PlanImages(decoder, keyed),
                StartDecoding(decoder, settings if threaded else None),
                CollectImages(decoder),
            ]
        if self._runs_user_code:
            stages += [Blank()]
        with_seeds = self._transform is not None
        stages += [
            self._conform,
            Transfer(place.arrival, place.groups, block, with_seeds),
        ]
        if self._runs_user_code or decoder is not None:
            stages += [self._warn_of_skipped]
        if self._transform is not None:
            stages += [Transform(self._transform, place.placement, keyed, settings)]
        return stages

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._order)

    def __iter__(self) -> NoReturn:
        """Raise a `TypeError`, since batches come from calling the loader."""
        raise not_iterable()

    def __repr__(self) -> str:
        basis = self._order.basis
        return (
            f"Dataloader({basis.length:,} samples in {len(self):,} batches of "
            f"{basis.batch_size:,})"
        )

    def __call__(
        self, key: PRNGKeyArray | None = None, epoch: int = 0, start: int = 0
    ) -> BatchIterator:
        """Iterate over one epoch.

        Args:
            key: The run's key, the same in every epoch. It drives the shuffle and all
                augmentation. Without one the order is kept, and nothing may be random.
            epoch: The epoch's number, from 0.
            start: The number of batches to pass over, which are not read.

        Returns:
            An iterator of `Batch`, which has begun to load.

        Raises:
            TypeError: If `key` is not a JAX key, or is traced.
            ValueError: If `epoch` or `start` is out of range, something random has no
                key, or the processes disagree on what to load.
        """
        steps = rest_of_epoch(len(self), epoch, start)
        return self._iterate(key, steps)

    def stream(
        self,
        key: PRNGKeyArray | None = None,
        epochs: int | None = None,
        start: int = 0,
        *,
        stop: int | None = None,
    ) -> BatchIterator:
        """Iterate over a whole run, reading ahead from one epoch into the next.

        ```python
        loader = eql.Dataloader(np.arange(10), batch_size=4)
        resumed = loader.stream(jax.random.key(0), epochs=2, start=4)  # steps 4 and 5
        ```

        Args:
            key: As for calling the loader.
            epochs: The length of the run, counted from step 0. By default it has no
                end.
            start: The first step. Those before it are not read.
            stop: The length of the run in steps, in place of `epochs`. The last step is
                `stop - 1`.

        Returns:
            An iterator of `Batch`, which has begun to load.

        Raises:
            TypeError: If `key` is not a JAX key, or is traced.
            ValueError: If `epochs`, `start` or `stop` is out of range, both `epochs`
                and `stop` are given, something random has no key, or the processes
                disagree on what to load.
        """
        steps = rest_of_run(len(self), epochs, start, stop)
        return self._iterate(key, steps, endless=epochs is None and stop is None)

    def batch(self, key: PRNGKeyArray | None, step: int) -> Batch:
        """Load the batch of one step, on the spot.

        Args:
            key: The run's key, or `None` to keep the order.
            step: The step, counted from the run's start and across epochs.

        Returns:
            The batch that an iterator with this key gives at that step.

        Raises:
            TypeError: If `key` is not a JAX key, or is traced.
            ValueError: If `step` is negative, or something random has no key.
        """
        words = self._host_key(key)
        step = whole_number("step", step, low=0)
        with self._start(words, range(step, step + 1), depth=0) as batches:
            return next(batches)

    def warm_up(self) -> None:
        """Load one batch and drop it, so that building and compiling are paid for."""
        jax.block_until_ready(self.batch(jax.random.key(0), 0))

    def _host_key(self, key: PRNGKeyArray | None) -> HostKey | None:
        return host_key(checked_key(key, self._order.basis.sampler))

    def _iterate(
        self, key: PRNGKeyArray | None, steps: range, endless: bool = False
    ) -> BatchIterator:
        words = self._host_key(key)
        check_agreement(self._placement, self._order, self._fingerprint, words, steps)
        return self._start(words, steps, self._prefetch, endless)

    def _start(
        self, key: HostKey | None, steps: range, depth: int, endless: bool = False
    ) -> BatchIterator:
        # A short run would not earn back the compilation that blocks need.
        read, block = self._blocks if len(steps) >= MAX_BLOCK_STEPS else Blocks()
        threaded = depth > 0 or self._pool_size > 1
        settings = Settings()
        batch_size = self._order.basis.batch_size
        decoder = self._decoders.get(batch_size)
        meter = Meter(steps.start, None if decoder is None else decoder.engine.name)
        rows = self._destinations[batch_size].rows
        if self._bucket_of is not None:
            rows = np.arange(batch_size)  # `EnterBucket` picks this process's
        stages = self._fetching_stages(key, steps, rows, depth, meter)
        stages += self._stages(key is not None, block, threaded, settings, meter)
        pipeline = Pipeline(
            chunks(self._order, key, steps, read, rows),
            stages,
            depth=depth,
            pool_size=self._pool_size,
            settings=settings,
            meter=meter,
        )
        return BatchIterator(pipeline, steps, meter, endless, self._lifetime)


def _pattern(preprocess: object, decode: Decode | None, threads: int | None) -> Request:
    """How the loader asks for samples."""
    pattern = FOR_BATCH._replace(thread_safe=threads is not None and threads > 1)
    if preprocess is not None:
        return pattern._replace(reader="preprocess")
    return pattern._replace(images=() if decode is None else image_fields(decode))


def _pool_size(threads: int | None, prefetch: int) -> int:
    if threads is not None:
        return threads
    if prefetch == 0:
        return 1
    return cpu_count()
