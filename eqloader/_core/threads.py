"""Starting background threads, and ending them in good order when Python exits."""

import atexit
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

PATIENCE = 2.0  # seconds to wait for a thread that is stuck in user code
_PATIENCE_AT_EXIT = 60.0
_POLL_SECONDS = 0.05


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
