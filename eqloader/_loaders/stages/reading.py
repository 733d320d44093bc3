"""The first stages, which turn indices into columns, with or without users' code."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.buffers import Buffers
from ..._core.chunk import Chunk, Slots, Stage
from ..._core.fields import Fields
from ..._core.messages import few
from ..._core.pool import SERIAL, Pool, even_parts, user_code
from ..._core.skip import Skip, Skipped
from ..._order.keys import NO_KEY
from ..._sources import columns
from ..._sources.adapters.samples import Packed
from ..._sources.base import FOR_BATCH, Request, Source, blame
from ..._sources.snapshots import Snapshots, snapshot
from ..._workers.pool import ProcessPool, results
from .examples import Examples

_Part = tuple[Slots, bool]  # some rows of a chunk, and whether it is keyed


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


class ReadSamples(Read):
    """Reads whole samples, which need not share their fields or hold arrays yet."""

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        with self._buffers.lending(), user_code():
            samples = self._source._samples(self._pattern.at(chunk.slots.to_read), pool)
        return chunk._replace(samples=samples)


class Collate(Stage):
    """Stacks each field. Until `Blank`, another sample stands in for a skipped one."""

    name = "read"

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._buffers = Buffers()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.samples is not None
        if isinstance(chunk.samples, Packed):
            fields = Fields.of(chunk.samples.collated())
            return chunk._replace(samples=None, fields=fields)
        samples = list(chunk.samples)
        indices = chunk.slots.to_read.tolist()
        skipped = {}
        if Skipped in set(map(type, samples)):
            for row, sample in enumerate(samples):
                if isinstance(sample, Skipped):
                    skipped[row] = sample.message(indices[row])
            stand_in = self._examples.any_sample(chunk, pool)
            for row in skipped:
                indices[row], samples[row] = stand_in
        with self._buffers.lending():
            fields = Fields.of(columns.collate(samples, indices))
        return chunk._replace(
            samples=None, fields=fields, skipped=skipped, blank=tuple(skipped)
        )


class Preprocess(Stage):
    """Replaces each sample from `ReadSamples` with what `function` returns."""

    name = "read"

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self._function = function
        self._snapshots = Snapshots("preprocessing")

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        samples = chunk.samples
        assert samples is not None
        indices = chunk.slots.to_read.tolist()
        may_repeat = self._snapshots.may_repeat(pool)

        def preprocess(row: int) -> PyTree:
            if isinstance(samples[row], Skipped):
                return samples[row]
            if chunk.keyed:
                rng = np.random.default_rng(chunk.slots.seeds[row])
            else:
                rng = _NoGenerator()
            sample = samples[row]
            if may_repeat:
                sample = snapshot(sample)  # the function may change it
            with blame(f"preprocessing sample {indices[row]}"):
                try:
                    result = self._function(_with_sorted_keys(sample), rng=rng)
                except Skip as skip:
                    return Skipped(str(skip))
                if result is None:
                    raise TypeError("`preprocess` returned None, and not a sample.")
                return result

        return chunk._replace(samples=self._snapshots.map(preprocess, indices, pool))


def _with_sorted_keys(sample: PyTree) -> PyTree:
    """Dicts in the order that a batch has, whatever the source."""
    leaves, structure = jax.tree.flatten(sample)
    return structure.unflatten(leaves)


class _NoGenerator:
    """The `rng` of a loader that was called without a key."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(f"`preprocess` used `rng.{name}`. {NO_KEY}")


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
            held = f"the samples {few(slots.to_read)}"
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
        with user_code():
            parts = results(chunk.samples, pool)
        return chunk._replace(samples=list(itertools.chain(*parts)))


def _make_samples(stages: Sequence[Stage], part: _Part) -> Sequence[PyTree] | None:
    return Chunk(range(1), *part).through(stages, SERIAL).samples


def runs_user_code(source: Source, preprocess: object) -> bool:
    return source._info.is_python or preprocess is not None


def reading_stages(
    source: Source,
    pattern: Request = FOR_BATCH,
    preprocess: Callable[..., PyTree] | None = None,
    processes: int = 0,
) -> tuple[list[Stage], Examples]:
    """The stages that give columns, and a way to search what they give."""
    if not runs_user_code(source, preprocess):
        stages: list[Stage] = [Read(source, pattern)]
        return stages, Examples(stages, len(source))
    stages = [ReadSamples(source, pattern)]
    if preprocess is not None:
        stages.append(Preprocess(preprocess))
    if processes:
        stages = [StartWorkers(stages, processes), AwaitWorkers()]
    examples = Examples(stages, len(source))
    return [*stages, Collate(examples)], examples
