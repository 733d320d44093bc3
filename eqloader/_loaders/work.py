"""How a loader divides its work: into blocks of batches, and among the cores."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax

from .._core.chunk import Chunk, Stage
from .._core.fields import Fields, FieldType
from .._core.pool import Pool
from .._order.base import floor_power_of_two, steps_at_once
from .._sources.base import Source
from .stages.ragged import Rule, Rules, pad_in
from .stats import Meter

# A block needs a compilation, so it only pays for many small batches.
MIN_BLOCK_STEPS = 8
MAX_BLOCK_STEPS = 64
MAX_BLOCK_BYTES = 1 << 23
_MANY_PARTS = 16

T = TypeVar("T")
U = TypeVar("U")


class Blocks(NamedTuple):
    """The numbers of steps that are read together, and that are moved in one call."""

    read: int = 1
    moved: int = 1


def blocks_for(source: Source, rules: Rules, batch_size: int) -> Blocks:
    """Those of a long run.

    Blocks are kept from user code, which would see reads beyond `prefetch`.
    """
    if not source._info.is_plain or source._info.is_remote:
        return Blocks()
    sample_bytes = 0
    for name, field in Fields.of(source._info.types).items():
        for kind in jax.tree.leaves(field):  # a `Padded` has two
            sample_bytes += _padded_bytes(kind, rules.get(name))
    fitting = MAX_BLOCK_BYTES / (batch_size * (1 + sample_bytes))
    if fitting < MIN_BLOCK_STEPS:
        return Blocks()
    most = min(floor_power_of_two(int(fitting)), steps_at_once(batch_size))
    steps = min(most, MAX_BLOCK_STEPS)
    if rules.buckets:  # each has only some of the steps, and a call moves one bucket's
        return Blocks(steps, min(steps, max(steps // 4, 2)))
    if len(source._partitions()[-1]) > _MANY_PARTS:  # each costs about a small batch
        return Blocks(min(most, 2 * steps), steps)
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


class CountCores(Stage):
    """Runs some stages, and tells the meter how much of their time was on a core."""

    name = "read"

    def __init__(self, stages: Sequence[Stage], meter: Meter) -> None:
        self._stages = stages
        self._meter = meter

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        timed = _TimedPool(pool)
        start = time.perf_counter()
        own_start = time.thread_time()
        chunk = chunk.through(self._stages, timed)
        on_cores = time.thread_time() - own_start + sum(timed.helpers_seconds)
        seconds = time.perf_counter() - start
        self._meter.count_user_code(seconds, on_cores, len(chunk.slots.indices))
        return chunk


class _TimedPool:
    """A pool that notes the processor time of its other threads."""

    def __init__(self, pool: Pool) -> None:
        self.size = pool.size
        self.raise_if_stopped = pool.raise_if_stopped
        self.helpers_seconds: list[float] = []
        self._pool = pool

    @property
    def stopped(self) -> bool:
        return self._pool.stopped

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        caller = threading.get_ident()

        def timed(item: T) -> U:
            if threading.get_ident() == caller:
                return function(item)
            start = time.thread_time()
            result = function(item)
            self.helpers_seconds.append(time.thread_time() - start)
            return result

        return self._pool.map(timed, items)
