"""`Dataloader`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import jax
import numpy as np
from equinox import Partial
from jaxtyping import PRNGKeyArray, PyTree

from .._api.as_source import as_source
from .._core.batch import Batch
from .._core.checks import not_iterable, whole_number
from .._core.chunk import Stage
from .._core.fields import UNKNOWN_TYPE
from .._core.pool import SERIAL, cpu_count
from .._core.settings import Settings
from .._order.base import Order, chunks, rest_of_epoch, rest_of_run
from .._order.bucketed import BucketedOrder
from .._order.choice import CheckDrawn, make_indexer, make_order
from .._order.idx_dataloader import IdxDataloader, checked_key
from .._order.keys import HostKey, host_key
from .._order.samplers import Sampler
from .._pixels.roles import IMAGE_ROLES, MAP_ROLES
from .._sources.base import FOR_BATCH, Request, check_batchable
from .._workers.pool import MAX_PROCESSES
from ..images._decode import decoder_for, roles_of
from ..images._decoder import Decoder
from ..images._stages import CollectImages, PlanImages, StartDecoding
from ..transforms._chain import checked_boxes, informed
from .agreement import CheckTypes, check_agreement, fingerprint_to_compare
from .blocks import (
    CODE_BLOCK_STEPS,
    MAX_BLOCK_STEPS,
    MIN_BLOCK_STEPS,
    Blocks,
    PaceOfCode,
    blocks_for,
)
from .collecting import Into, Known, collect
from .fetching import FetchAhead, advice_on_order, in_windows
from .pipeline import BatchIterator, Lifetime, Pipeline
from .scanning import Carry, StepFunction, as_carry, number_of_steps, scan_blocks
from .stages.bucketing import EnterBucket, assign_buckets, for_each_bucket
from .stages.clips import AnyDecode, by_kind
from .stages.collate import Collate, OnlyRun
from .stages.conform import Conform
from .stages.padder import Padder
from .stages.ragged import RaggedRules, Rules
from .stages.reading import WarnOfSkipped, reading_of
from .stages.transfer import Transfer, TransferStacked, destination
from .stages.transform import (
    CheckBoxes,
    Transform,
    check_callable,
    check_transform,
    finished,
)
from .stats import Meter

_MAX_PREFETCH = 1 << 16


class _Run(NamedTuple):
    """One pass of a loader.

    Attributes:
        depth: The number of chunks that are loaded ahead.
        is_compared: Whether the processes check that they agree.
        is_stacked: Whether each block of steps stays in one piece, for a scan.
    """

    order: Order
    key: HostKey | None
    steps: range
    depth: int
    is_compared: bool = True
    is_stacked: bool = False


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
    order. Sounds are decoded before `ragged`.

    Args:
        source: A store, its path or URL, or anything else that `as_source` takes.
        batch_size: The number of rows in the global batch. If `Buckets` have
            `batch_sizes`, it is the largest of those.
        drop_last: Leave out the tail of each epoch's order in place of padding it.
        shuffle: By default, a key shuffles. With `False` the order is kept, and the key
            only drives augmentation. With `True`, a call without a key is an error.
        sampler: Draws the indices in place of a permutation: `Weighted`,
            `ClassBalanced`, `Mixture`, `BlockShuffle` or your own `Sampler`.
        preprocess: `preprocess(sample)`, in plain Python on the host. It may raise
            `Skip`. If it takes `rng`, that is a NumPy generator from the sample's key.
        collate: Makes arrays of fixed shapes from a list of real samples, which may be
            short or empty. It takes the place of `ragged`, `decode` and `transform`.
        collate_size: Call `collate` for each run of so many rows, and stack the
            results, which are the same on any devices. By default it gets the batch.
        ragged: A `Pad` or `Buckets` for each field of varying length, by name.
        decode: An `images.Decode`, an `audio.Decode`, a `video.Decode`, or a list.
        transform: `transform(sample, *, key)`, written in JAX for one sample.
        sharding: The sharding of `batch.data`, or a pytree prefix of shardings.
        prefetch: How many batches to load ahead. With 0, all runs in the caller.
        threads: Call your code from so many threads at once, which it must be safe for.
            By default it runs one call at a time, and `decode` uses every core. On
            GPUs, DALI's pipelines share as many again; by default, up to 16 a GPU.
        processes: Run `__getitem__`, `map` and `preprocess` in so many worker
            processes. The batches are the same. The workers get the dataset as it is
            now, and last as long as the loader.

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
        shuffle: bool | None = None,
        sampler: Sampler | None = None,
        preprocess: Callable[..., PyTree] | None = None,
        collate: Callable[[list[PyTree]], PyTree] | None = None,
        collate_size: int | None = None,
        ragged: RaggedRules = None,
        decode: AnyDecode | Sequence[AnyDecode] | None = None,
        transform: Callable[..., PyTree] | None = None,
        sharding: PyTree[jax.sharding.Sharding] | None = None,
        prefetch: int = 2,
        threads: int | None = None,
        processes: int = 0,
    ) -> None:
        check_callable("preprocess", preprocess)
        check_transform(transform)
        _check_collate(collate, collate_size, ragged, decode, transform)
        self._prefetch = whole_number("prefetch", prefetch, low=0, high=_MAX_PREFETCH)
        if threads is not None:
            threads = whole_number("threads", threads)
        self._pool_size = _pool_size(threads, self._prefetch)
        processes = whole_number("processes", processes, low=0, high=MAX_PROCESSES)
        source = as_source(source)
        decode, clips = by_kind(decode, source)
        self._clips = clips
        roles = roles_of(decode, source)
        pictures = roles.names(*IMAGE_ROLES) if roles else []
        maps = roles.names(*MAP_ROLES) if roles else []
        masks = roles.names("instances") if roles else []
        pattern = _pattern(preprocess, collate, pictures, threads)
        if clips is not None:
            clips.check(transform)
            pattern = pattern._replace(clips=clips.fields if preprocess is None else ())
        if pattern.reader == "batch":
            check_batchable(source)
        indexer = make_indexer(
            source._partitions(), batch_size, drop_last, shuffle, sampler
        )

        types = source._info.types if preprocess is None else UNKNOWN_TYPE
        rules = Rules(
            ragged, types, pictures + maps, masks, clips.ragged if clips else {}
        )
        batch_sizes = rules.batch_sizes(indexer.batch_size)
        meanings = source._info.meanings if preprocess is None else {}
        self._transform = informed(transform, meanings, roles)
        self._destinations = {
            size: destination(sharding, size, transformed=transform is not None)
            for size in batch_sizes
        }
        self._placement = self._destinations[indexer.batch_size].placement
        self._fingerprint = fingerprint_to_compare(source, self._placement)

        bucket_of = assign_buckets(rules, source, preprocess is not None, clips)
        self._bucket_of = bucket_of
        self._batch_sizes = batch_sizes
        self._shuffle = None if shuffle is None else bool(shuffle)
        self._known = Known.of(source)
        users = (preprocess, collate, decode, clips, transform)
        self._seeded = bool(source._code()) or any(own is not None for own in users)
        self._order = self._order_of(indexer, self._shuffle is not False)

        # These stages remember things from run to run, so all runs share them.
        collating = None
        if collate is not None:
            place = self._destinations[indexer.batch_size]
            collating = Collate(collate, collate_size, place, pattern.thread_safe)
            collating.try_padding(indexer.pad)
        self._is_one_run = collate is not None and collate_size is None
        self._reading = reading_of(
            source, pattern, preprocess, processes, bucket_of, collating, masks
        )
        self._lifetime = Lifetime(self._reading.stages) if processes else None
        self._padder = Padder(rules, self._reading.examples)
        self._conform = Conform(meanings)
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

        self._remote = source if source._info.is_remote else None
        self._blocks = Blocks()
        self._steps_asked = 0
        self._is_paced = False
        if decode or clips or not self._placement.is_local:
            return
        if not self._reading.runs_user_code:
            self._blocks = blocks_for(source, rules, max(batch_sizes))
        else:
            sees_batches = source._info.sees_batches and source._info.is_python
            by_step = (processes, collate, rules.buckets, sees_batches)
            self._is_paced = not (any(by_step) or source._info.is_remote)

    def _order_of(self, indexer: IdxDataloader, shuffle: bool) -> Order:
        return make_order(
            indexer, shuffle, self._seeded, self._bucket_of, self._batch_sizes
        )

    def _entering_stages(self, in_blocks: bool = False) -> list[Stage]:
        """What leaves a chunk with the slots that this process loads."""
        if self._bucket_of is None:
            return []
        rows = [self._destinations[size].rows for size in self._batch_sizes]
        return [EnterBucket(self._bucket_of, rows, in_blocks)]

    def _fetching_stages(
        self, run: _Run, rows: np.ndarray, meter: Meter
    ) -> list[Stage]:
        """What runs through the same order ahead of the chunks, for data at a URL."""
        if self._remote is None:
            return []
        shuffles = run.key is not None and self._shuffle is not False
        meter.advice = advice_on_order(self._remote, run.order, shuffles)
        entering = self._entering_stages()
        coming = chunks(run.order, run.key, run.steps, lambda: 1, rows)
        entered = (chunk.through(entering, SERIAL) for chunk in coming)
        windows = in_windows(run.order, entered, rows)
        return [FetchAhead(self._remote, windows, run.depth > 0, meter)]

    def _stages(
        self, run: _Run, block: int, settings: Settings, pace: PaceOfCode | None
    ) -> list[Stage]:
        """What happens to each chunk of a run, in order."""
        basis = run.order.basis
        stages: list[Stage] = []
        if basis.sampler is not None:
            stages += [CheckDrawn(basis.length)]
        stages += self._reading.stages
        if self._clips is not None:
            self._clips.check_key(run.key is not None)
            stages += [self._clips]
        stages += [self._padder]
        by_size = {
            size: self._later_stages(size, run, block, settings, pace)
            for size in self._destinations
        }
        every = [stages + by_size[size] for size in self._batch_sizes]
        if self._bucket_of is None:
            return every[0]
        return self._entering_stages(block > 1) + for_each_bucket(every)

    def _later_stages(
        self,
        size: int,
        run: _Run,
        block: int,
        settings: Settings,
        pace: PaceOfCode | None,
    ) -> list[Stage]:
        """What happens to padded chunks whose global batch has `size` rows."""
        place = self._destinations[size]
        decoder = self._decoders.get(size)
        keyed = run.key is not None
        stages: list[Stage] = []
        if decoder is not None:
            threaded = run.depth > 0 or self._pool_size > 1
            stages += [
                PlanImages(decoder, keyed),
                StartDecoding(decoder, settings if threaded else None),
                CollectImages(decoder),
            ]
        stages += [self._conform, OnlyRun()] if self._is_one_run else [self._conform]
        if boxes := checked_boxes(self._transform):
            stages += [CheckBoxes(boxes)]
        with_seeds = self._transform is not None
        if run.is_stacked:
            return [
                *stages,
                TransferStacked(place.arrival, place.groups, 1, with_seeds),
            ]
        in_consumer = block > 1
        if pace is not None:
            stages += [pace]
            block = CODE_BLOCK_STEPS
        stages += [
            Transfer(place.arrival, place.groups, block, with_seeds, in_consumer)
        ]
        if run.is_compared and not self._placement.is_local:
            stages += [CheckTypes(place.placement)]
        if self._reading.runs_user_code or decoder or self._clips:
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
        return self._iterate(self._run(key, steps))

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
        return self._iterate(self._run(key, steps), epochs is None and stop is None)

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
        step = whole_number("step", step, low=0)
        run = self._run(key, range(step, step + 1))
        with self._iterate(run._replace(depth=0, is_compared=False)) as batches:
            return next(batches)

    def scan(
        self,
        step_fn: StepFunction[Carry],
        carry: Carry,
        key: PRNGKeyArray | None = None,
        epoch: int = 0,
        start: int = 0,
        steps: int | None = None,
    ) -> tuple[Carry, PyTree]:
        """Run many steps under `jit`, while the next ones are loaded.

        Small batches of plain arrays run in blocks, each as one `lax.scan`. Any others
        take a call each. It compiles again for a new `step_fn` object, so define that
        once, outside the loop over epochs.

        ```python
        loader = eql.Dataloader(np.arange(10.0), batch_size=4)
        total, _ = loader.scan(lambda c, batch: (c + batch.sum(batch.data), None), 0.0)
        assert total == 45
        ```

        Args:
            step_fn: `step_fn(carry, batch) -> (carry, output)`.
            carry: Any pytree. It may hold an Equinox model with non-array leaves.
            key: As for calling the loader.
            epoch: The epoch to run.
            start: The first step is `epoch * len(loader) + start`.
            steps: How many steps to run, across epochs if need be. By default, the
                rest of the epoch.

        Returns:
            The last carry, and the outputs stacked on a leading axis.

        Raises:
            TypeError: If `step_fn` does not return a pair, or `key` is traced.
            ValueError: If `step_fn` changes more of the carry than its arrays, a number
                is out of range, or the processes disagree on what to load.
        """
        count = number_of_steps(len(self), start, steps)
        first = whole_number("epoch", epoch, low=0) * len(self)
        first += whole_number("start", start, low=0)
        run = self._run(key, rest_of_run(len(self), None, first, first + count))
        if not count:  # it takes a step to learn the outputs' shapes
            _, outputs = scan_blocks(step_fn, carry, [self.batch(key, 0)], None)
            return as_carry(carry), jax.tree.map(lambda own: own[:0], outputs)
        if self._blocks.read == 1 or self._bucket_of is not None:
            with self._iterate(run) as batches:
                return scan_blocks(step_fn, carry, batches, None)
        finish = Partial(finished, self._transform, self._placement, key is not None)
        pipeline, _ = self._pipeline(run._replace(is_stacked=True))
        with contextlib.closing(pipeline):
            blocks = (chunk.on_device[0] for chunk in iter(pipeline.get, None))
            return scan_blocks(step_fn, carry, blocks, finish)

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
        loader = eql.Dataloader(np.arange(5), batch_size=4)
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
        length, size, *_ = self._order.basis
        order = self._order_of(IdxDataloader(length, size), shuffle=False)
        firsts = range(0, length, size)
        if isinstance(order, BucketedOrder):
            firsts = order.by_first_samples().tolist()
        words = host_key(checked_key(key, None))
        batches = self._iterate(_Run(order, words, range(len(order)), self._prefetch))
        return collect(
            function, batches, firsts, self._placement, self._known, into, overwrite
        )

    def warm_up(self) -> None:
        """Load one batch and drop it, so that building and compiling are paid for."""
        jax.block_until_ready(self.batch(jax.random.key(0), 0))

    def _run(self, key: PRNGKeyArray | None, steps: range) -> _Run:
        words = host_key(checked_key(key, self._order.basis.sampler, self._shuffle))
        return _Run(self._order, words, steps, self._prefetch)

    def _iterate(self, run: _Run, endless: bool = False) -> BatchIterator:
        with contextlib.ExitStack() as stack:
            if (draws := self._reading.draws) and run.steps:
                stack.enter_context(draws.starting(in_background=run.depth > 0))
            pipeline, meter = self._pipeline(run)
            return BatchIterator(pipeline, run.steps, meter, endless, self._lifetime)

    def _pipeline(self, run: _Run) -> tuple[Pipeline, Meter]:
        order, key, steps, depth, *_ = run
        if run.is_compared:
            check_agreement(self._placement, order, self._fingerprint, key, steps)
        # A few steps would not earn back the compilation that blocks need.
        is_long = len(steps) >= MIN_BLOCK_STEPS
        self._steps_asked += len(steps) * is_long
        in_blocks = run.is_stacked or (is_long and self._steps_asked >= MAX_BLOCK_STEPS)
        read, block = self._blocks.for_run_of(len(steps)) if in_blocks else Blocks()
        pace = PaceOfCode() if in_blocks and depth and self._is_paced else None
        settings = Settings()
        batch_size = order.basis.batch_size
        decoder = self._decoders.get(batch_size)
        meter = Meter(steps.start, None if decoder is None else decoder.engine.name)
        rows = self._destinations[batch_size].rows
        if self._bucket_of is not None:
            rows = np.arange(batch_size)  # `EnterBucket` picks this process's
        stages = self._fetching_stages(run, rows, meter)
        stages += self._stages(run, block, settings, pace)
        pipeline = Pipeline(
            chunks(order, key, steps, pace.steps if pace else lambda: read, rows),
            stages,
            depth=depth,
            pool_size=self._pool_size,
            settings=settings,
            meter=meter,
        )
        return pipeline, meter


def _check_collate(collate: object, size: object, *others: object) -> None:
    check_callable("collate", collate)
    if collate is None and size is not None:
        raise ValueError("`collate_size` is for a `collate` function. Pass one.")
    if collate is not None and any(other is not None for other in others):
        raise ValueError(
            "`ragged`, `decode` and `transform` work on rows, and `collate` leaves "
            "none. Do their work in `preprocess`, in `collate` or in your step."
        )


def _pattern(
    preprocess: object, collate: object, images: list[str], threads: int | None
) -> Request:
    """How the loader asks for samples."""
    pattern = FOR_BATCH._replace(thread_safe=threads is not None and threads > 1)
    if preprocess is not None or collate is not None:
        return pattern._replace(reader="preprocess")
    return pattern._replace(images=images)


def _pool_size(threads: int | None, prefetch: int) -> int:
    if threads is not None:
        return threads
    if prefetch == 0:
        return 1
    return cpu_count()
