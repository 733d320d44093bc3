"""Running jobs ahead of their consumer, with a thread for each."""

import contextlib
import enum
import queue
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from .._core import threads
from .._core.chunk import Chunk
from .._core.pool import Context


class _Signal(enum.Enum):
    TICKET = enum.auto()  # leave to start on one more chunk
    END = enum.auto()


class _Failure(NamedTuple):
    error: BaseException


_Item = Chunk | _Signal | _Failure


class Prefetcher:
    """Takes chunks from an iterator and passes them through jobs, in order.

    An error takes the place of its chunk, and ends the run.

    Args:
        chunks: It is advanced in a thread of its own.
        jobs: Each gets a thread.
        depth: The most chunks that are in hand at once.
        context: What the threads run in.
    """

    def __init__(
        self,
        chunks: Iterator[Chunk],
        jobs: Sequence[Callable[[Chunk], Chunk]],
        depth: int,
        context: Context,
    ) -> None:
        self._context = context
        self._stopped = False
        all_jobs = [lambda _ticket: next(chunks, _Signal.END), *jobs]
        # Job n takes from queue n, and puts into queue n + 1.
        self._queues = [queue.SimpleQueue[_Item]() for _ in range(len(all_jobs) + 1)]
        self._tickets = self._queues[0]
        self._results = self._queues[-1]
        for _ in range(depth):
            self._tickets.put(_Signal.TICKET)
        self._threads = [
            threads.start("eqloader", partial(self._serve, number, job))
            for number, job in enumerate(all_jobs)
        ]

    def _serve(self, number: int, job: Callable[..., _Item]) -> None:
        with self._context():
            while True:
                item = self._queues[number].get()
                if self._stopped:
                    return
                if not _is_last(item):
                    try:
                        item = job(item)
                    except BaseException as error:
                        item = _Failure(error)
                self._queues[number + 1].put(item)
                if _is_last(item):
                    return
                del item  # a waiting thread must not keep a batch alive

    def get(self) -> Chunk | None:
        """The next finished chunk, or `None` at the end."""
        item = self._results.get()
        if isinstance(item, _Failure):
            raise item.error
        if isinstance(item, _Signal):
            return None
        self._tickets.put(_Signal.TICKET)
        return item

    def stop(self) -> None:
        """Tell the threads to end after the jobs under way."""
        self._stopped = True
        for waiting in self._queues:
            waiting.put(_Signal.END)

    def join(self) -> None:
        """After `stop`, wait for the threads and let go of the finished chunks."""
        threads.join(self._threads)
        with contextlib.suppress(queue.Empty):
            while True:
                self._results.get_nowait()
        self._results.put(_Signal.END)


def _is_last(item: _Item) -> bool:
    return item is _Signal.END or isinstance(item, _Failure)
