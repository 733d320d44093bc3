"""Running a list of stages. It knows their threads, and nothing of what they do."""

import itertools
import weakref
from collections.abc import Iterator, Sequence

from .._core import threads
from .._core.chunk import Chunk, Stage
from .._core.messages import warn
from .._core.pool import Pool, ThreadPool
from .._core.settings import Settings
from .prefetch import Prefetcher
from .stats import Meter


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
        self._pool = ThreadPool(pool_size, settings.applied)
        self._closed = False
        self._prefetcher = None

        background, in_consumer = _by_thread(stages)
        background[-1].append(_CountBytes(meter))
        first, *later = [_Leg(leg, self._pool, meter) for leg in background]
        self._last = _Leg(in_consumer, self._pool, meter)
        self._chunks = _sparing_good_steps(first, chunks)
        self._later = later
        threads.close_at_exit(self)
        if depth:
            self._prefetcher = Prefetcher(self._chunks, later, depth, settings.applied)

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


threads.stop_before_libraries_imported_so_far()
