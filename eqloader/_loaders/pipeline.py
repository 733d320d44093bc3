"""Running a list of stages, and iterating over the batches that they make."""

import collections
import contextlib
import enum
import itertools
import os
import queue
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple, Self

from .._core.batch import Batch
from .._core.chunk import Chunk, Finished, Stage
from .._core.messages import warn
from .._core.pool import (
    Context,
    Outcome,
    Pool,
    ThreadPool,
    close_at_exit,
    join,
    start,
    stop_before_libraries_imported_so_far,
)
from .._core.settings import Settings
from .stats import Meter, Stats


class _Signal(enum.Enum):
    TICKET = enum.auto()  # leave to start on one more chunk
    END = enum.auto()


class _Failure(NamedTuple):
    error: BaseException


class _Errand(NamedTuple):
    """Work that a background thread waits for the consumer to do."""

    work: Callable[[], Any]
    reply: queue.SimpleQueue[Outcome]


_Item = Chunk | _Signal | _Failure | _Errand


class Prefetcher:
    """Takes chunks from an iterator and passes them through jobs, in order.

    An error takes the place of its chunk, and ends the run.

    Args:
        chunks: It is advanced in a thread of its own.
        jobs: Each gets a thread.
        depth: The most chunks that are in hand at once.
        context: What the threads run in.
        pool: It is told how to reach the consumer.
    """

    def __init__(
        self,
        chunks: Iterator[Chunk],
        jobs: Sequence[Callable[[Chunk], Chunk]],
        depth: int,
        context: Context,
        pool: Pool,
    ) -> None:
        self._context = context
        self._replies: set[queue.SimpleQueue[Outcome]] = set()  # that threads wait for
        self._stopped = False
        all_jobs = [lambda _ticket: next(chunks, _Signal.END), *jobs]
        # Job n takes from queue n, and puts into queue n + 1.
        self._queues = [queue.SimpleQueue[_Item]() for _ in range(len(all_jobs) + 1)]
        self._tickets = self._queues[0]
        self._results = self._queues[-1]
        pool.by_consumer = self._by_consumer
        for _ in range(depth):
            self._tickets.put(_Signal.TICKET)
        self._threads = [
            start("eqloader", partial(self._serve, number, job))
            for number, job in enumerate(all_jobs)
        ]

    def _serve(self, number: int, job: Callable[..., _Item]) -> None:
        with self._context():
            while True:
                item = self._queues[number].get()
                if self._stopped:
                    return
                if not _is_last(item):
                    try:
                        item = job(item)
                    except BaseException as error:
                        item = _Failure(error)
                self._queues[number + 1].put(item)
                if _is_last(item):
                    return
                del item  # a waiting thread must not keep a batch alive

    def _by_consumer(self, work: Callable[[], Any]) -> Any:
        reply = queue.SimpleQueue[Outcome]()
        self._replies.add(reply)
        try:
            if self._stopped:
                raise CancelledError
            self._results.put(_Errand(work, reply))
            return reply.get().result()
        finally:
            self._replies.discard(reply)

    def get(self) -> Chunk | None:
        """The next finished chunk, or `None` at the end."""
        while isinstance(item := self._results.get(), _Errand):
            with self._context():
                item.reply.put(Outcome.of(item.work))
        if isinstance(item, _Failure):
            raise item.error
        if isinstance(item, _Signal):
            return None
        self._tickets.put(_Signal.TICKET)
        return item

    def stop(self) -> None:
        """Tell the threads to end after the jobs under way."""
        self._stopped = True
        for waiting in self._queues:
            waiting.put(_Signal.END)
        for reply in self._replies.copy():
            reply.put(Outcome(error=CancelledError()))

    def join(self) -> None:
        """After `stop`, wait for the threads and let go of the finished chunks."""
        join(self._threads)
        with contextlib.suppress(queue.Empty):
            while True:
                self._results.get_nowait()
        self._results.put(_Signal.END)


def _is_last(item: _Item) -> bool:
    return item is _Signal.END or isinstance(item, _Failure)


class Pipeline:
    """One pass of some chunks through the stages. It starts when it is made.

    Args:
        chunks: What an order gives.
        stages: What is done to each chunk, in turn.
        depth: How many chunks to work ahead. With 0, all runs in the caller of `get`.
        pool_size: The number of threads for per-sample work.
        settings: What every stage runs under.
        meter: Where the stages' times go.
    """

    def __init__(
        self,
        chunks: Iterator[Chunk],
        stages: Sequence[Stage],
        *,
        depth: int,
        pool_size: int,
        settings: Settings,
        meter: Meter,
    ) -> None:
        self._stages = stages
        self._settings = settings
        self._pool = ThreadPool(pool_size, settings.pinned)
        self._closed = False
        self._prefetcher = None

        background, in_consumer = _by_thread(stages)
        background[-1].append(_CountBytes(meter))
        first, *later = [_Leg(leg, self._pool, meter) for leg in background]
        self._last = _Leg(in_consumer, self._pool, meter)
        self._chunks = _sparing_good_steps(first, chunks)
        self._later = later
        close_at_exit(self)
        if depth:
            self._prefetcher = Prefetcher(
                self._chunks, later, depth, settings.pinned, self._pool
            )

    def get(self) -> Chunk | None:
        """The next chunk that has passed every stage, or `None` at the end."""
        if self._prefetcher is None:
            with self._settings.applied():
                return self._get_by_itself()
        chunk = self._prefetcher.get()
        if chunk is None or self._last.is_empty:
            return chunk
        with self._settings.applied():
            return self._last(chunk)

    def _get_by_itself(self) -> Chunk | None:
        chunk = next(self._chunks, None)
        if chunk is None:
            return None
        for leg in (*self._later, self._last):
            chunk = leg(chunk)
        return chunk

    def close(self) -> None:
        """Stop after the samples under way, and let go of everything."""
        if self._closed:
            return
        self._closed = True
        if self._prefetcher is not None:
            self._prefetcher.stop()
        self._pool.close()
        for stage in self._stages:
            stage.close()
        if self._prefetcher is not None:
            self._prefetcher.join()


class Lifetime:
    """Releases shared stages once the loader and iterators that hold this are gone.

    The stages themselves can live on for long, in the traceback of an error.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        for stage in stages:
            # Weakly, since a stage's dataset or `preprocess` may hold the loader.
            weakref.finalize(self, _release, weakref.ref(stage))

    def __reduce__(self) -> tuple[type, tuple[Sequence[Stage]]]:
        return Lifetime, (self._stages,)


def _release(reference: weakref.ref[Stage]) -> None:
    if (stage := reference()) is not None:
        stage.release()


class _Leg:
    """The stages that one thread runs. Neighbours with one name are timed as one."""

    def __init__(self, stages: Sequence[Stage], pool: Pool, meter: Meter) -> None:
        by_name = itertools.groupby(stages, key=lambda stage: stage.name)
        self._spans = [(name, list(span)) for name, span in by_name]
        self._pool = pool
        self._meter = meter
        self.is_empty = not stages

    def __call__(self, chunk: Chunk) -> Chunk:
        for name, stages in self._spans:
            with self._meter.timing(name, chunk.steps):
                chunk = chunk.through(stages, self._pool)
        return chunk


class _CountBytes(Stage):
    """Counts a chunk as in flight, once only the consumer's stages are left."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        self._meter.bytes_made += chunk.nbytes * len(chunk.steps)
        return chunk


def _by_thread(stages: Sequence[Stage]) -> tuple[list[list[Stage]], list[Stage]]:
    """The stages of each background thread, and those of the consumer."""
    background: list[list[Stage]] = [[]]
    for number, stage in enumerate(stages):
        if stage.thread == "consumer":
            return background, list(stages[number:])
        if stage.thread == "own":
            background.append([])
        background[-1].append(stage)
    return background, []


def _sparing_good_steps(leg: _Leg, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """`map(leg, chunks)`, where an error in a block comes after the steps before it."""
    for chunk in chunks:
        failure = None
        try:
            yield leg(chunk)
        except Exception as error:
            if len(chunk.steps) == 1:
                raise
            failure = repr(error)
        if failure is not None:
            for step in chunk.step_by_step():
                yield leg(step)  # the step that is at fault raises here
            warn(
                f"Loading steps {chunk.steps[0]} to {chunk.steps[-1]} together failed "
                f"with {failure}. They loaded one by one, so the run goes on."
            )


stop_before_libraries_imported_so_far()


class BatchIterator:
    """The batches of a run. Loading begins as soon as it is made.

    The iterator cleans up when it ends or is dropped; `close()` or a `with` block does
    so at a time of your choosing.

    ```python
    with eql.Dataloader(np.arange(100), 10).stream() as batches:
        first = next(batches)
    ```
    """

    def __init__(
        self,
        pipeline: Pipeline,
        steps: range,
        meter: Meter,
        endless: bool = False,
        lifetime: Lifetime | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._lifetime = lifetime
        self._pid = os.getpid()
        self._steps = steps
        self._meter = meter
        self._endless = endless
        self._failure: str | None = None  # the name of the error that ended the run
        self._closed = False
        # What is left of the latest chunk's `finished`.
        self._ready = collections.deque[Finished]()
        self._nbytes = 0
        # The threads do not refer to this object, so dropping it runs the finaliser.
        self._close_pipeline = weakref.finalize(self, pipeline.close)

    def __iter__(self) -> Self:
        """The iterator itself."""
        return self

    def __next__(self) -> Batch:
        """The next batch.

        An error in loading is raised here, with its own type, after the good batches
        before it.

        Raises:
            RuntimeError: If the iterator has raised an error before or came through a
                fork, or if the user's code raised `StopIteration`.
        """
        if os.getpid() != self._pid:
            raise RuntimeError(
                "This iterator came through a fork, which neither its threads nor "
                "JAX's survive. Start the process with multiprocessing's 'spawn', and "
                "call the loader there."
            )
        try:
            if self._ready or self._take_chunk():
                moved, samples, when_taken = self._ready.popleft()
                batch = moved.batch if when_taken is None else when_taken(moved)
                self._meter.count_batch(samples, self._nbytes)
                return batch
        except BaseException as error:
            self._failure = type(error).__name__
            self.close()
            if isinstance(error, StopIteration):
                raise RuntimeError("StopIteration was raised while loading.") from error
            raise
        if self._failure:
            raise RuntimeError(
                f"This iterator ended with {self._failure} at step "
                f"{self._steps.start + self._meter.batches}. Make a new one with "
                "`start=`."
            )
        self.close()
        raise StopIteration

    def _take_chunk(self) -> bool:
        """Wait for the next chunk, and say whether there was one."""
        if self._closed:
            return False
        start = time.perf_counter()
        chunk = self._pipeline.get()
        if chunk is None:
            return False
        self._ready.extend(chunk.finished())
        self._nbytes = chunk.nbytes
        self._meter.count_wait(start, self._ready[0][1])
        self._meter.skipped |= chunk.skipped
        if chunk.effort:
            self._meter.count_effort(chunk.effort)
        if chunk.decoded:
            self._meter.decoded.update(chunk.decoded)
        return True

    def __len__(self) -> int:
        """The number of batches still to come.

        Raises:
            TypeError: If the stream has no end.
        """
        if self._endless:
            raise TypeError(
                "An endless stream has no length. Pass `epochs=` or `stop=`."
            )
        if self._closed:
            return 0
        return len(self._steps) - self._meter.batches

    def __bool__(self) -> bool:
        return True

    def stats(self) -> Stats:
        """How the run is doing. It can be asked at any time, also after the end.

        Returns:
            The throughput, the waiting and the time in each stage, so far.
        """
        return self._meter.stats()

    def close(self) -> None:
        """Stop loading, and release the threads and the batches in flight.

        The iterator then yields nothing more. Closing it again does nothing.
        """
        self._closed = True
        self._meter.stop()
        self._ready.clear()
        self._close_pipeline()
        self._lifetime = None

    def __enter__(self) -> Self:
        """The iterator itself, which is closed at the end of the block."""
        return self

    def __exit__(self, *_: object) -> None:
        """Close the iterator."""
        self.close()
