"""The stages that have worker processes make the samples."""

import itertools
from collections.abc import Sequence
from functools import partial

from jaxtyping import PyTree

from .._core import threads
from .._core.chunk import Chunk, Slots, Stage
from .._core.pool import SERIAL, Pool, even_parts
from .._sources.columns import listed
from .._workers.pool import ProcessPool, results

_Part = tuple[Slots, bool]  # some rows of a chunk, and whether it is keyed


class StartWorkers(Stage):
    """Deals a chunk's rows out to the workers.

    Args:
        stages: What makes the samples. The workers run it.
        processes: The number of workers.
    """

    name = "read"

    def __init__(self, stages: Sequence[Stage], processes: int) -> None:
        self._workers = ProcessPool(partial(_make_samples, stages), processes)

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        pending = []
        for rows in even_parts(len(chunk.slots.indices), self._workers.size):
            slots = chunk.slots.at(rows)
            held = f"the samples {listed(slots.to_read.tolist(), most=None)}"
            pending.append(self._workers.submit((slots, chunk.keyed), held, pool))
        return chunk._replace(samples=pending)

    def release(self) -> None:
        self._workers.close()


class AwaitWorkers(Stage):
    """Waits for the samples, while the next chunk's rows queue behind them."""

    name = "read"
    thread = "own"

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.samples is not None
        with threads.user_code():
            parts = results(chunk.samples, pool)
        return chunk._replace(samples=list(itertools.chain(*parts)))


def _make_samples(stages: Sequence[Stage], part: _Part) -> Sequence[PyTree] | None:
    return Chunk(range(1), *part).through(stages, SERIAL).samples
