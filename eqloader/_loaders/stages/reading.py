"""The first stages, which turn indices into columns, with or without users' code."""

import itertools
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
from jaxtyping import PyTree, UInt32

from ..._core.buffers import Buffers
from ..._core.chunk import Chunk, Effort, Slots, Stage
from ..._core.draws import Draws, Reseed
from ..._core.fields import Fields
from ..._core.messages import few, warn
from ..._core.pool import SERIAL, Pool, even_parts, user_code
from ..._core.skip import skipped_rows
from ..._order.keys import NO_KEY
from ..._order.numpy_generators import default_rngs
from ..._sources import columns
from ..._sources.base import FOR_BATCH, Request, Source
from ..._sources.calls import Calls, code_of, preprocessed, takes_rng
from ..._sources.snapshots import Collated
from ..._sources.views.mapped import in_batch_order
from ..._workers.pool import ProcessPool, results
from .collate import Collate
from .examples import Examples

_Part = tuple[Sequence[int], Slots, bool]  # a chunk's steps, some rows, and `keyed`

_MOST_WARNINGS = 10


class Read(Stage):
    """Reads a column for each field."""

    name = "read"

    def __init__(self, source: Source, pattern: Request) -> None:
        self._source = source
        self._pattern = pattern
        self._buffers = Buffers()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        with self._buffers.lending(), user_code():
            tree = self._source._read(self._pattern.at(chunk.slots.to_read), pool)
        return chunk._replace(fields=Fields.of(tree))


class MakeSamples(Stage):
    """Runs users' code, which gives whole samples that need not be arrays yet.

    Args:
        source: The dataset.
        pattern: How it is asked.
        preprocess: The user's function.
        packs: Whether the samples go straight into a batch.
    """

    name = "read"

    def __init__(
        self,
        source: Source,
        pattern: Request,
        preprocess: Callable[..., PyTree] | None,
        packs: bool = True,
    ) -> None:
        self._source = source
        self._pattern = pattern
        self._preprocess = preprocess
        self._takes_rng = preprocess is not None and takes_rng(preprocess, True)
        self._calls = Calls(preprocess, "preprocessing")
        self._for_results = pattern._replace(reader="batch" if packs else "preprocess")
        self._buffers = Buffers()
        self.draws = Draws(
            partial(code_of, source, preprocess), "sample", pattern.thread_safe
        )

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        return self.draws.run(partial(self._attempt, chunk, pool), pool)

    def _attempt(self, chunk: Chunk, pool: Pool, reseed: Reseed) -> Chunk:
        start, own_start = time.perf_counter(), time.thread_time()
        indices = chunk.slots.to_read
        seeds = chunk.seeds
        with self._buffers.lending(), user_code():
            if reseed is None:
                samples = self._samples(indices, seeds, pool)
            else:
                samples = []
                for row, words in enumerate(chunk.seeds_of_draws().tolist()):
                    own = slice(row, row + 1)
                    reseed(words)
                    samples += self._samples(
                        indices[own], None if seeds is None else seeds[own], pool
                    )
        effort = Effort(
            time.perf_counter() - start,
            time.thread_time() - own_start,
            len(indices),
            threads=pool.size if self._pattern.thread_safe and not reseed else 1,
            is_seeded=self.draws.needs_consumer,
        )
        return chunk._replace(samples=samples, effort=effort)

    def _samples(
        self,
        indices: np.ndarray,
        seeds: UInt32[np.ndarray, "rows 2"] | None,
        pool: Pool,
    ) -> Sequence[PyTree]:
        samples = self._source._samples(self._pattern.at(indices), pool)
        if self._pattern.reader == "preprocess":
            samples = in_batch_order(self._source, samples)
        if self._preprocess is None:
            return samples
        rngs = None
        if self._takes_rng:
            rngs = itertools.repeat(_NoKey()) if seeds is None else default_rngs(seeds)
        return preprocessed(
            self._calls,
            self._preprocess,
            samples,
            rngs,
            self._for_results.at(indices),
            pool,
        )


class _NoKey:
    """The `rng` of a loader that was called without a key."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(f"`preprocess` used `rng.{name}`. {NO_KEY}")


class Stack(Stage):
    """Stacks each field. A skipped sample's row becomes padding, with a stand-in."""

    name = "read"

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._buffers = Buffers()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.samples is not None
        if isinstance(chunk.samples, Collated):
            fields = Fields.of(chunk.samples.collated())
            return chunk._replace(samples=None, fields=fields)
        samples = list(chunk.samples)
        if rows := skipped_rows(samples):
            index, stand_in = self._examples.stand_in(chunk, pool)
            chunk = chunk.without_skipped(rows)
            to_read = chunk.slots.to_read.copy()
            for row in rows:
                to_read[row], samples[row] = index, stand_in
            chunk = chunk._replace(slots=chunk.slots._replace(to_read=to_read))
        with self._buffers.lending():
            fields = Fields.of(
                columns.collate(samples, chunk.slots.to_read, self._examples.lists)
            )
        return chunk._replace(samples=None, fields=fields)


class WarnOfSkipped(Stage):
    """Warns of the first few samples that are left out, from the user's own loop."""

    thread = "consumer"

    def __init__(self) -> None:
        self._warned: set[int] = set()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        for index, reason in sorted(chunk.skipped.items()):
            if index not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(index)
                is_last = len(self._warned) == _MOST_WARNINGS
                others = " Any others are only listed in `stats().skipped`." * is_last
                warn(f"{reason} It is skipped.{others}")
        return chunk


class StartWorkers(Stage):
    """Deals a chunk's rows out to the workers.

    Args:
        make: What makes the samples. The workers run it.
        processes: The number of workers.
    """

    name = "read"

    def __init__(self, make: Stage, processes: int) -> None:
        self._workers = ProcessPool(partial(_make_samples, make), processes)

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        pending = []
        for rows in even_parts(len(chunk.slots.indices), self._workers.size):
            slots = chunk.slots.at(rows)
            held = f"the samples {few(slots.to_read)}"
            part = (chunk.steps, slots, chunk.keyed)
            pending.append(self._workers.submit(part, held, pool))
        return chunk._replace(samples=pending)

    def release(self) -> None:
        self._workers.close()


class AwaitWorkers(Stage):
    """Waits for the samples, while the next chunk's rows queue behind them."""

    name = "read"
    thread = "own"

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.samples is not None
        with user_code():
            parts = results(chunk.samples, pool)
        return chunk._replace(samples=list(itertools.chain(*parts)))


def _make_samples(make: Stage, part: _Part) -> Sequence[PyTree] | None:
    return make(Chunk(*part), SERIAL).samples


class Reading(NamedTuple):
    """How a loader gets from indices to columns.

    Attributes:
        stages: Those that give the columns.
        examples: A way to search the dataset.
        draws: Those of the code that makes the samples, if that is in this process.
        runs_user_code: Whether there is any, here or in workers.
    """

    stages: list[Stage]
    examples: Examples
    draws: Draws | None = None
    runs_user_code: bool = False


def reading_of(
    source: Source,
    pattern: Request = FOR_BATCH,
    preprocess: Callable[..., PyTree] | None = None,
    processes: int = 0,
    bucket_of: np.ndarray | None = None,
    collate: Collate | None = None,
    masks: Collection[str] = (),
) -> Reading:
    """The stages for these arguments of a loader."""
    if not source._info.is_python and preprocess is None and collate is None:
        stages: list[Stage] = [Read(source, pattern)]
        return Reading(stages, Examples(stages, len(source)))
    make = MakeSamples(source, pattern, preprocess, packs=collate is None)
    stages = [StartWorkers(make, processes), AwaitWorkers()] if processes else [make]
    examples = Examples(stages, len(source), bucket_of, lists=masks)
    stages = [*stages, collate or Stack(examples)]
    return Reading(stages, examples, None if processes else make.draws, True)
