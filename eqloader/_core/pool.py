"""Running per-sample work side by side."""

import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, Protocol, TypeVar

from . import threads

T = TypeVar("T")
U = TypeVar("U")

Context = Callable[[], contextlib.AbstractContextManager[None]]
_Task = tuple[Future[Any], Callable[[], Any]]


class Pool(Protocol):
    """Maps a function over items, and can be stopped between them."""

    @property
    def size(self) -> int:
        """How many items can be worked on at once."""
        ...

    @property
    def stopped(self) -> bool:
        """Whether the run that it serves has ended."""
        ...

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """`[function(item) for item in items]`. The earliest item's error is raised."""
        ...

    def raise_if_stopped(self) -> None:
        """For long work to call between its steps."""
        ...


class ThreadPool:
    """A `Pool` of threads, which start on first use. The caller counts as one.

    `ThreadPoolExecutor` would hold the interpreter's exit up until its queue is empty,
    and for ever if a sample never returns.

    Args:
        size: The number of threads.
        context: What the threads run in.
    """

    def __init__(self, size: int, context: Context = contextlib.nullcontext) -> None:
        self.size = size
        self.threads: list[threading.Thread] = []
        self._context = context
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._lock = threading.RLock()  # a finaliser may call `stop` within `submit`
        self.stopped = False

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        results: list[Any] = [None] * len(items)
        errors: dict[int, BaseException] = {}
        unclaimed = iter(range(len(items)))

        def work(is_caller: bool) -> None:
            for number in unclaimed:
                try:
                    self.raise_if_stopped()
                    results[number] = function(items[number])
                except BaseException as error:
                    errors[number] = error
                    # A signal may have left a lock held that the helpers wait for.
                    if is_caller and isinstance(error, KeyboardInterrupt | SystemExit):
                        raise
                if errors:
                    return

        def help_out() -> None:
            with threads.user_code():
                work(is_caller=False)

        count = min(self.size, len(items)) - 1
        helpers = [self.submit(help_out, at_least=count) for _ in range(count)]
        with threads.user_code():
            work(is_caller=True)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        if errors:
            raise errors[min(errors)]
        return results

    def raise_if_stopped(self) -> None:
        if self.stopped:
            raise CancelledError

    def submit(self, work: Callable[[], T], at_least: int) -> Future[T]:
        """Queue `work`, and see to it that at least so many threads serve the queue."""
        future: Future[T] = Future()
        with self._lock:
            if self.stopped:
                future.cancel()
                return future
            while len(self.threads) < at_least:
                serve = partial(_serve, self._tasks, self._context)
                self.threads.append(threads.start("eqloader-pool", serve))
            self._tasks.put((future, work))
        return future

    def stop(self) -> None:
        """Cancel what has not started, and tell the threads to end."""
        with self._lock:
            self.stopped = True
        with contextlib.suppress(queue.Empty):
            while True:
                if task := self._tasks.get_nowait():
                    future, _ = task
                    future.cancel()
        self._tasks.put(None)

    def close(self) -> None:
        """Stop, and wait for the threads."""
        self.stop()
        threads.join(self.threads)


def _serve(tasks: queue.SimpleQueue[_Task | None], context: Context) -> None:
    with context():
        while (task := tasks.get()) is not None:
            future, work = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            del task, future, work  # an idle thread must not keep a batch alive
    tasks.put(None)  # tell the next thread to end too


def even_parts(length: int, most: int) -> list[slice]:
    """Cut `length` items into at most so many runs of nearly one size."""
    count = min(length, most)
    edges = [length * number // count for number in range(count + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def cpu_count() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


SERIAL: Pool = ThreadPool(1)  # does all its work in the caller
