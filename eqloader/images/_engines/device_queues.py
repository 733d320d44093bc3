"""The threads that wait while a GPU decodes."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ..._core import threads
from ..._core.pool import Context, ThreadPool
from ..._core.settings import Device

T = TypeVar("T")

IN_FLIGHT = 2  # jobs under way for each device


class DeviceQueues:
    """A queue of jobs for each device, whose threads wait while the device works.

    Args:
        context: What the threads run in. With `None`, jobs run in the caller at once.
    """

    def __init__(self, context: Context | None) -> None:
        self._context = context
        self._queues: dict[Device, ThreadPool] = {}
        self._closed = False

    def submit(self, device: Device, job: Callable[[], T]) -> Future[T]:
        if self._context is None:
            return finished(job())
        if device not in self._queues:
            self._queues[device] = ThreadPool(IN_FLIGHT, self._context)
        if self._closed:  # `close` may have missed this queue
            self._queues[device].stop()
        return self._queues[device].submit(job, at_least=IN_FLIGHT)

    def close(self) -> None:
        """Cancel the jobs that have not started, and wait for the others."""
        self._closed = True
        queues = list(self._queues.values())
        for queue in queues:
            queue.stop()
        threads.join([thread for queue in queues for thread in queue.threads])


def finished(result: T) -> Future[T]:
    """A future that has its result already."""
    future: Future[T] = Future()
    future.set_result(result)
    return future
