"""Threads: the pool that stages share, and those that live in the background."""

import atexit
import contextlib
import itertools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

PATIENCE = 2.0  # seconds to wait for a thread that is stuck in user code
_PATIENCE_AT_EXIT = 60.0
_POLL_SECONDS = 0.05
T = TypeVar("T")
U = TypeVar("U")

Context = Callable[[], contextlib.AbstractContextManager[None]]
_Task = tuple[Future[Any], Callable[[], Any]]


class _Closeable(Protocol):
    def close(self) -> None: ...


_open: weakref.WeakSet[_Closeable] = weakref.WeakSet()
_started: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_in_user_code: set[int | None] = set()


def start(name: str, target: Callable[[], None]) -> threading.Thread:
    """Start a daemon thread. Exit waits for it, unless it is in user code."""
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    _started.add(thread)
    return thread


def join(threads: Sequence[threading.Thread]) -> None:
    """Wait for threads that were told to stop, but not for ever."""
    deadline = time.monotonic() + PATIENCE
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0.0, deadline - time.monotonic()))


@contextlib.contextmanager
def user_code() -> Iterator[None]:
    """Mark this thread as running code that may never return."""
    me = threading.get_ident()
    outermost = me not in _in_user_code
    _in_user_code.add(me)
    try:
        yield
    finally:
        if outermost:
            _in_user_code.discard(me)


def is_in_user_code() -> bool:
    return threading.get_ident() in _in_user_code


def close_at_exit(owner: _Closeable) -> None:
    """Have `owner` stop its threads at exit, if it is still alive then."""
    _open.add(owner)


def stop_before_libraries_imported_so_far() -> None:
    """Exit handlers run in reverse, so call this after importing JAX, or DALI."""
    atexit.register(_stop_all)


def _stop_all() -> None:
    for owner in list(_open):
        owner.close()
    # A thread that is inside XLA or DALI when they shut down would crash the process.
    deadline = time.monotonic() + _PATIENCE_AT_EXIT
    for thread in list(_started):
        while thread.is_alive() and time.monotonic() < deadline:
            if thread.ident in _in_user_code:
                break
            thread.join(_POLL_SECONDS)


class Outcome(Generic[T]):
    """What some work returned or raised, for later or for another thread."""

    def __init__(self, value: Any = None, error: BaseException | None = None) -> None:
        self._value = value
        self._error = error

    @staticmethod
    def of(work: Callable[[], U]) -> "Outcome[U]":
        try:
            return Outcome(work())
        except Exception as error:
            return Outcome(error=error)

    def result(self) -> T:
        if self._error is not None:
            raise vars(self).pop("_error")  # kept here, it would be in a cycle
        return self._value


class Pool(Protocol):
    """Maps a function over items, and can be stopped between them.

    Attributes:
        by_consumer: Has the thread that takes the batches do some work, when it next
            waits for one. It is `None` where all the work is that thread's anyway.
        is_nested: Whether its run was started by users' code, within another run.
    """

    is_nested: bool
    by_consumer: Callable[[Callable[[], Any]], Any] | None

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
        self.is_nested = is_in_user_code()
        self.by_consumer: Callable[[Callable[[], Any]], Any] | None = None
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
            with user_code():
                work(is_caller=False)

        count = min(self.size, len(items)) - 1
        helpers = [self.submit(help_out, at_least=count) for _ in range(count)]
        with user_code():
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
                self.threads.append(start("eqloader-pool", serve))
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
        join(self.threads)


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
