"""The threads that hand tasks to worker processes, one thread for each process."""

import collections
import contextlib
import os
import queue
import sys
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, NamedTuple

from .._core import threads
from .._core.pool import Pool
from .errors import Failure
from .memory import Segment, Spans
from .worker import Died, Worker


class Job(NamedTuple):
    """A pickled function."""

    segment: Segment
    spans: Spans


class Task(NamedTuple):
    """One call of the job's function.

    Attributes:
        request: What the worker is sent.
        held: How an error refers to the work, as in "the samples [1, 2]".
        run: The pool of the run that wants it. Once that stops, nobody does.
        future: It gets a function that unpickles the outcome.
    """

    request: object
    held: str
    run: Pool
    future: Future[Callable[[], Any]]


class Crew:
    """Up to `size` workers. Each starts with its first task, and after a crash."""

    def __init__(self, job: Job, size: int) -> None:
        self._pid = os.getpid()
        self.tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._job = job
        self._closed = False
        self._spare: collections.deque[Segment] = collections.deque()
        self._threads = [
            threads.start("eqloader-worker", self._serve) for _ in range(size)
        ]
        threads.close_at_exit(self)

    @property
    def is_at_work(self) -> bool:
        """False once it is closed, and in the child of a fork."""
        return not self._closed and self._pid == os.getpid()

    def close(self) -> None:
        """End the workers. Those that are busy are killed."""
        if not self.is_at_work:
            return
        self._closed = True
        self.tasks.put(None)
        threads.join(self._threads)
        self._spare.clear()

    def _serve(self) -> None:
        worker = None
        runs_served: weakref.WeakSet[Pool] = weakref.WeakSet()
        while (task := self.tasks.get()) is not None:
            if worker is not None and task.run not in runs_served and worker.is_dead:
                worker.kill()  # it died between runs, so nothing was lost
                worker = None
            runs_served.add(task.run)
            worker = self._do(task, worker)
            del task  # an idle thread must keep no error, and so no loader, alive
        self.tasks.put(None)  # tell the next thread to end too
        if worker is not None:
            worker.end()

    def _do(self, task: Task, worker: Worker | None) -> Worker | None:
        """Settle `task.future`, and return the worker if it can go on."""
        if self._closed or task.run.stopped:
            task.future.set_exception(CancelledError())
            return worker
        doing = f"started, before it took {task.held}"
        try:
            if worker is None:
                worker = Worker(self._job.segment.descriptor)
                self._load_job(worker)
            doing = f"held {task.held}"
            check = _Patience(lambda: self._closed, task.run)
            task.future.set_result(self._ask(worker, task.request, check))
            return worker
        except BaseException as error:
            if worker is not None:
                worker.kill()
                if isinstance(error, Died):
                    error = RuntimeError(
                        f"Worker process {worker.pid} {error} while it {doing}. To "
                        "find the cause, load them without `processes=`."
                    )
            task.future.set_exception(error)
            return None

    def _load_job(self, worker: Worker) -> None:
        request = (sys.argv, self._job.segment.descriptor, self._job.spans)
        outcome = self._ask(worker, request, _Patience(lambda: self._closed))()
        if isinstance(outcome, Failure):
            raise outcome.restored()

    def _ask(
        self, worker: Worker, request: object, check: Callable[[], None]
    ) -> Callable[[], Any]:
        segment = None
        with contextlib.suppress(IndexError):
            segment = self._spare.pop()
        segment = segment or Segment()
        spans = worker.ask(request, segment, check)
        return partial(segment.load, spans, self._spare.append)


class _Patience:
    """Ends the wait for a worker: at once for a closed crew, and soon for a closed run.

    A short task may finish, which saves starting its worker again.
    """

    def __init__(self, is_closed: Callable[[], bool], run: Pool | None = None) -> None:
        self._is_closed = is_closed
        self._run = run
        self._wanted_at = time.monotonic()

    def __call__(self) -> None:
        now = time.monotonic()
        if self._run is None or not self._run.stopped:
            self._wanted_at = now
        if self._is_closed() or now - self._wanted_at > threads.PATIENCE:
            raise CancelledError
