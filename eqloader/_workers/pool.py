"""A function that runs in worker processes."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial
from typing import Any, Generic, TypeVar

import jax

from .._core.pool import Pool
from .child import in_worker
from .crew import Crew, Job, Task
from .pickling import write_job
from .transport import Failure, Segment, dump

T = TypeVar("T")
U = TypeVar("U")

MAX_PROCESSES = 1024

_POLL_SECONDS = 0.1

Pending = futures.Future[Callable[[], Any]]


class ProcessPool(Generic[T, U]):
    """Workers that start on first use, and end at `close` or when this is dropped.

    Args:
        function: It is pickled here and now, once for all the workers.
        size: The number of workers.
    """

    def __init__(self, function: Callable[[T], U], size: int) -> None:
        if os.name != "posix":
            raise ValueError("`processes=` needs Linux or macOS. Use `threads=`.")
        self.size = size
        self._function = function
        segment = Segment()
        spans = dump(partial(write_job, function), segment.descriptor)
        self._job = Job(segment, spans)
        self._crew: Crew | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Callable[[T], U], int]]:
        return ProcessPool, (self._function, self.size)

    def submit(self, argument: T, held: str, run: Pool) -> Pending:
        """Queue one call. `Task` explains `held` and `run`."""
        if in_worker.is_set():
            raise RuntimeError(
                "A worker process tried to start workers of its own. Workers import "
                "the modules that define the dataset and `preprocess`, so there, put "
                "the code that loads data under `if __name__ == '__main__':`."
            )
        future = Pending()
        request = (jax.enable_x64.value, argument)
        self._own_crew().tasks.put(Task(request, held, run, future))
        return future

    def close(self) -> None:
        if self._crew is not None:
            self._crew.close()

    def _own_crew(self) -> Crew:
        with self._lock:
            if self._crew is None or not self._crew.is_at_work:
                self._crew = Crew(self._job, self.size)
                weakref.finalize(self, self._crew.close)
            return self._crew


def results(pending: Sequence[Pending], run: Pool) -> list[Any]:
    """Wait for calls. The earliest one's error is raised, but a death's at once."""
    outcomes = []
    for future in pending:
        while not future.done():
            run.raise_if_stopped()
            unfinished = [other for other in pending if not other.done()]
            for other in pending:
                if other.done():
                    other.result()
            futures.wait(unfinished, _POLL_SECONDS, futures.FIRST_COMPLETED)
        outcome = future.result()()
        if isinstance(outcome, Failure):
            raise outcome.restored()
        outcomes.append(outcome)
    return outcomes
