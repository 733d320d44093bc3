"""A pool of threads for per-sample work."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from ._buffers import Buffers

T = TypeVar("T")

PATIENCE = 2.0  # seconds to wait for a thread that is stuck in user code
_PATIENCE_AT_EXIT = 60.0

_mapping: set[int | None] = set()  # the threads that may be waiting for user code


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
                    if self._closed:
                        raise CancelledError
                    results[number] = function(items[number])
                except BaseException as error:
                    errors[number] = error
                    if isinstance(error, KeyboardInterrupt) and caller:
                        raise
                if errors:
                    return

        count = min(self.size, len(items)) - 1 if parallel else 0
        helpers = [self.submit(work, threads=count) for _ in range(count)]
        outermost = (me := threading.get_ident()) not in _mapping
        _mapping.add(me)
        try:
            work(caller=True)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        finally:
            if outermost:
                _mapping.discard(me)
        if errors:
            raise errors[min(errors)]
        return results

    def submit(self, work: Callable[[], T], threads: int) -> Future[T]:
        """Queue `work`, and see to it that at least so many threads serve the queue."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.cancel()
                return future
            while len(self.threads) < threads:
                thread = threading.Thread(
                    target=_serve,
                    args=[self._tasks, self._context],
                    name="eqloader-pool",
                    daemon=True,
                )
                thread.start()
                self.threads.append(thread)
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
        join(self.threads)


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
        join(self.threads)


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


def join(threads: Sequence[threading.Thread]) -> None:
    """Wait for threads that were told to stop, but not for ever."""
    deadline = time.monotonic() + PATIENCE
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0.0, deadline - time.monotonic()))


def outlast(threads: Sequence[threading.Thread]) -> None:
    """At exit, wait for threads that are inside XLA or DALI, or they would crash it."""
    deadline = time.monotonic() + _PATIENCE_AT_EXIT
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            if thread.ident in _mapping:
                break
            thread.join(0.05)


SERIAL = Workers()
