"""One reader at a time in a user's dataset, with no silent wait for a stalled one."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator

from .._core.messages import warn
from .._core.pool import Pool

PATIENCE = 5.0  # seconds in one call, after which it may count as stalled
_TIMES_THE_USUAL = 10
_POLL_SECONDS = 0.05

# For each dataset, by its `id`, for as long as some source holds it.
_TURNS: "weakref.WeakValueDictionary[int, Turns]" = weakref.WeakValueDictionary()


class Turns:
    """The lock of one dataset. Each iterator, of each loader, has its own thread.

    Attributes:
        index: The sample that is being read. The holder keeps it up to date.
    """

    def __init__(self) -> None:
        self.index = 0
        self._holder: Pool | None = None
        self._lock = threading.RLock()
        self._usual_seconds = 0.0  # for a sample, in the slowest turn so far

    @staticmethod
    def of(dataset: object) -> "Turns":
        return _TURNS.setdefault(id(dataset), Turns())

    @contextlib.contextmanager
    def taken(self, pool: Pool, samples: int) -> Iterator[None]:
        """Have the dataset alone, to read so many samples for the run of `pool`."""
        lock = self._lock
        if not lock.acquire(blocking=False):
            self._wait(pool)
        try:
            self._holder = pool
            start = time.monotonic()
            yield
            seconds = (time.monotonic() - start) / max(samples, 1)
            self._usual_seconds = max(self._usual_seconds, seconds)
        finally:
            self._holder = None
            lock.release()

    def _wait(self, pool: Pool) -> None:
        patience = max(PATIENCE, _TIMES_THE_USUAL * self._usual_seconds)
        seen = None
        since = time.monotonic()
        warned = False
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            pool.raise_if_stopped()
            holder = self._holder
            if (holder, self.index) != seen:
                seen = (holder, self.index)
                since = time.monotonic()
            if holder is None or time.monotonic() - since < patience:
                continue
            stall = (
                f"The dataset's `__getitem__({self.index})` has not returned for "
                f"{patience:.0f} s, and a dataset is read by one thread at a time."
            )
            if holder.stopped:
                raise TimeoutError(
                    f"{stall} The iterator that called it is closed. Make a new "
                    "dataset object, or pass `threads=2` if it is thread-safe. With "
                    "`processes=`, a stalled read is ended."
                )
            if not warned:
                warned = True
                warn(f"{stall} Another reader is waiting for it.")


def _free_all() -> None:
    """The threads that held them do not exist in the child of a fork."""
    for turns in _TURNS.values():
        turns.__init__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
