"""How many small batches a loader reads and moves together."""

import math
from typing import NamedTuple

import jax

from .._core.chunk import Chunk, Stage
from .._core.fields import Fields, FieldType
from .._core.pool import Pool
from .._order.base import floor_power_of_two, steps_at_once
from .._sources.base import Source
from .stages.ragged import Rule, Rules, pad_in

# A block needs a compilation, so it only pays for many small batches.
MIN_BLOCK_STEPS = 8
MAX_BLOCK_STEPS = 64
MAX_BLOCK_BYTES = 1 << 23
_MANY_PARTS = 16
CODE_BLOCK_STEPS = 16
_QUICK_SECONDS = 0.003  # for a step. Beside more, the stages' own time hardly counts.


class Blocks(NamedTuple):
    """The numbers of steps that are read together, and that are moved in one call."""

    read: int = 1
    moved: int = 1

    def for_run_of(self, steps: int) -> "Blocks":
        """A call moves a whole block, however few steps there are to fill it."""
        if steps >= MAX_BLOCK_STEPS:
            return self
        return self._replace(moved=min(self.moved, 2 * MIN_BLOCK_STEPS))


def blocks_for(source: Source, rules: Rules, batch_size: int) -> Blocks:
    """Those of a long run without users' code."""
    info = source._info
    if not info.is_plain or info.is_remote or info.sees_batches:
        return Blocks()
    sample_bytes = 0
    for name, field in Fields.of(info.types).items():
        for kind in jax.tree.leaves(field):  # a `Padded` has two
            sample_bytes += _padded_bytes(kind, rules.get(name))
    fitting = MAX_BLOCK_BYTES / (batch_size * (1 + sample_bytes))
    if fitting < MIN_BLOCK_STEPS:
        return Blocks()
    most = min(floor_power_of_two(int(fitting)), steps_at_once(batch_size))
    steps = min(most, MAX_BLOCK_STEPS)
    # Each bucket and each part costs about a small batch, so these read more at once.
    longest = min(2 * most, steps_at_once(batch_size))
    if rules.buckets:  # each has only some of the steps, and a call moves one bucket's
        return Blocks(min(longest, 2 * steps), max(steps // 4, 2))
    if len(source._partitions()[-1]) > _MANY_PARTS:
        return Blocks(min(longest, 4 * steps), steps)
    return Blocks(steps, steps)


def _padded_bytes(kind: FieldType, rule: Rule | None) -> float:
    """The size of one sample's value after padding, or infinity if it is not known."""
    sides = list(kind.shape)
    flags = 0
    if rule is not None and -len(sides) <= rule.axis < len(sides):
        sides[rule.axis] = flags = pad_in(rule, -1).length
    known = [side for side in sides if side is not None]
    if kind.dtype.hasobject or len(known) < len(sides):
        return math.inf
    return math.prod(known) * kind.dtype.itemsize + flags


class PaceOfCode(Stage):
    """Puts a run's steps in blocks, while users' code proves quick and small."""

    def __init__(self) -> None:
        self._steps_done = 0
        self._is_quick = False

    def steps(self) -> int:
        """Those of the next chunk."""
        has_settled = self._steps_done >= MIN_BLOCK_STEPS
        return CODE_BLOCK_STEPS if has_settled and self._is_quick else 1

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        assert chunk.effort is not None
        self._steps_done += len(chunk.steps)
        is_small = CODE_BLOCK_STEPS * chunk.nbytes <= MAX_BLOCK_BYTES
        seconds = chunk.effort.seconds / len(chunk.steps)
        self._is_quick = is_small and seconds < _QUICK_SECONDS
        return chunk
