"""Running the stages of a loader ahead of its consumer."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from .._core import threads as _threads
from .._core.pool import ThreadPool
from .._core.settings import Settings
from ..images._engines.device_queues import DeviceQueues

END = object()


class _Failure(NamedTuple):
    error: BaseException


class Prefetcher:
    """Passes items through stages, in order, with a thread for each.

    At most `depth` items are in hand at once. With a depth of 0 there are no threads,
    and `get` does the work. An error takes the place of its item, and ends the run.
    """

    def __init__(
        self,
        items: Iterator[Any],
        stages: Sequence[Callable[[Any], Any]],
        depth: int,
        pool: ThreadPool,
        settings: Settings,
        device_queues: DeviceQueues | None = None,
    ) -> None:
        self._device_queues = device_queues or DeviceQueues(None)
        self._items, self._stages = items, stages
        self._workers, self._settings = pool, settings
        self._closed = False
        self._queues = [queue.SimpleQueue() for _ in range(len(stages) + 2)]
        for _ in range(depth):
            self._queues[0].put(None)  # one ticket for each item that may be in hand
        jobs = [lambda _: next(items, END), *stages] if depth else []
        self._threads = []
        _threads.close_at_exit(self)
        for number, job in enumerate(jobs):
            serve = partial(self._serve, number, job)
            self._threads.append(_threads.start("eqloader", serve))

    def _serve(self, number: int, job: Callable[[Any], Any]) -> None:
        with self._settings.applied():
            while True:
                item = self._queues[number].get()
                if self._closed:
                    return
                if item is not END and not isinstance(item, _Failure):
                    try:
                        item = job(item)
                    except BaseException as error:
                        item = _Failure(error)
                self._queues[number + 1].put(item)
                if item is END or isinstance(item, _Failure):
                    return
                del item

    def get(self) -> Any:
        """The next finished item, or `END`."""
        if not self._threads:
            with self._settings.applied():
                item = next(self._items, END)
                for stage in self._stages:
                    item = END if item is END else stage(item)
            return item
        item = self._queues[-1].get()
        if isinstance(item, _Failure):
            raise item.error
        self._queues[0].put(None)
        return item

    def close(self) -> None:
        """Stop after the samples under way, and let go of everything."""
        if self._closed:
            return
        self._closed = True
        for waiting in self._queues:
            waiting.put(END)
        self._workers.close()
        self._device_queues.close()
        _threads.join(self._threads)
        with contextlib.suppress(queue.Empty):
            while True:
                self._queues[-1].get_nowait()
        self._queues[-1].put(END)


_threads.stop_before_libraries_imported_so_far()
