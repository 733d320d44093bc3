"""Measuring how many cores users' code keeps busy, to tell if the GIL holds it back."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from .._core.chunk import Chunk, Stage
from .._core.pool import Pool
from .stats import Meter

T = TypeVar("T")
U = TypeVar("U")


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
