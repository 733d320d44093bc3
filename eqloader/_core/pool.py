"""A pool of threads for per-sample work."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, TypeVar

from . import threads as _threads
from .buffers import Buffers

T = TypeVar("T")


def cpu_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """Maps a function over samples, in order, and can be stopped between samples.

    `ThreadPoolExecutor` would hold the interpreter's exit up until its queue is empty,
    and for ever if a sample never returns. These threads start on first use.
    """

    def __init__(
        self,
        threads: int = 1,
        context: Callable[[], Any] = contextlib.nullcontext,
        *,
        share_sources: bool = False,
        buffers: Buffers | None = None,
    ) -> None:
        self.share_sources = share_sources  # may a user's __getitem__ run in parallel?
        self.buffers = buffers  # where large columns get their memory
        self.size, self._context = threads, context
        self.threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue = queue.SimpleQueue()
        self._lock = threading.RLock()  # a finaliser may call `stop` within `submit`
        self._closed = False

    def map(
        self, function: Callable[[Any], T], items: Sequence[Any], parallel: bool = True
    ) -> list[T]:
        """`[function(item) for item in items]`. The earliest item's error is raised."""
        results: list[Any] = [None] * len(items)
        errors: dict[int, BaseException] = {}
        numbers = iter(range(len(items)))

        def work(caller: bool = False) -> None:
            for number in numbers:
                try:
                    self.raise_if_stopped()
                    results[number] = function(items[number])
                except BaseException as error:
                    errors[number] = error
                    if isinstance(error, KeyboardInterrupt) and caller:
                        raise
                if errors:
                    return

        def help_out() -> None:
            with _threads.user_code():
                work()

        count = min(self.size, len(items)) - 1 if parallel else 0
        helpers = [self.submit(help_out, threads=count) for _ in range(count)]
        with _threads.user_code():
            work(caller=True)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        if errors:
            raise errors[min(errors)]
        return results

    def raise_if_stopped(self) -> None:
        """For long work to call between its steps."""
        if self._closed:
            raise CancelledError

    def submit(self, work: Callable[[], T], threads: int) -> Future[T]:
        """Queue `work`, and see to it that at least so many threads serve the queue."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.cancel()
                return future
            while len(self.threads) < threads:
                serve = partial(_serve, self._tasks, self._context)
                self.threads.append(_threads.start("eqloader-pool", serve))
            self._tasks.put((future, work))
        return future

    def stop(self) -> None:
        """Cancel what has not started, and tell the threads to end."""
        with self._lock:
            self._closed = True
        self.buffers = None
        with contextlib.suppress(queue.Empty):
            while True:
                if task := self._tasks.get_nowait():
                    task[0].cancel()
        self._tasks.put(None)

    def close(self) -> None:
        """Stop, and wait for the threads."""
        self.stop()
        _threads.join(self.threads)


class DeviceQueues:
    """A queue of jobs for each device, whose threads wait while the device works.

    Args:
        context: What the threads run in. With `None`, jobs run in the caller at once.
    """

    IN_FLIGHT = 2  # jobs under way for each device

    def __init__(self, context: Callable[[], Any] | None) -> None:
        self._context = context
        self._queues: dict[Any, Workers] = {}
        self._closed = False

    @property
    def threads(self) -> list[threading.Thread]:
        return [t for workers in list(self._queues.values()) for t in workers.threads]

    def submit(self, device: Any, job: Callable[[], T]) -> Future[T]:
        if self._context is None:
            return finished(job())
        if device not in self._queues:
            self._queues[device] = Workers(self.IN_FLIGHT, self._context)
        if self._closed:  # `close` may have missed this queue
            self._queues[device].stop()
        return self._queues[device].submit(job, threads=self.IN_FLIGHT)

    def close(self) -> None:
        """Cancel the jobs that have not started, and wait for the others."""
        self._closed = True
        for workers in list(self._queues.values()):
            workers.stop()
        _threads.join(self.threads)


def finished(result: T) -> Future[T]:
    """A future that has its result already."""
    future: Future[T] = Future()
    future.set_result(result)
    return future


def _serve(tasks: queue.SimpleQueue, context: Callable[[], Any]) -> None:
    with context():
        while (task := tasks.get()) is not None:
            future, work = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            del task, future, work  # an idle thread must not keep a batch alive
    tasks.put(None)


SERIAL = Workers()
