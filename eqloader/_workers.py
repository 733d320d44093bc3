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
        self._threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue = queue.SimpleQueue()
        self._lock = threading.Lock()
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

        helpers = self._submit(work, min(self.size, len(items)) - 1 if parallel else 0)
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

    def _submit(self, work: Callable[[], None], copies: int) -> list[Future]:
        futures = [Future() for _ in range(copies)]
        with self._lock:
            while len(self._threads) < copies and not self._closed:
                thread = threading.Thread(
                    target=_serve,
                    args=[self._tasks, self._context],
                    name="eqloader-pool",
                    daemon=True,
                )
                thread.start()
                self._threads.append(thread)
        for future in futures:
            self._tasks.put((future, work))
        return futures

    def close(self) -> None:
        """Cancel what has not started, and end the threads."""
        self._closed, self.buffers = True, None
        self._tasks.put(None)
        join(self._threads)


def _serve(tasks: queue.SimpleQueue, context: Callable[[], Any]) -> None:
    with context():
        while (task := tasks.get()) is not None:
            future, work = task
            if future.set_running_or_notify_cancel():
                future.set_result(work())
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
