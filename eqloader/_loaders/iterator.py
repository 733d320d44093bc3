"""What calling a data loader returns."""

import collections
import os
import time
import weakref
from typing import Self

from .._core.batch import Batch
from .._core.chunk import Finished
from .pipeline import Lifetime, Pipeline
from .stats import Meter, Stats


class BatchIterator:
    """The batches of a run. Loading begins as soon as it is made.

    The iterator cleans up when it ends or is dropped; `close()` or a `with` block does
    so at a time of your choosing.

    ```python
    with eql.Dataloader(np.arange(100), 10).stream() as batches:
        first = next(batches)
    ```
    """

    def __init__(
        self,
        pipeline: Pipeline,
        steps: range,
        meter: Meter,
        endless: bool = False,
        lifetime: Lifetime | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._lifetime = lifetime
        self._pid = os.getpid()
        self._steps = steps
        self._meter = meter
        self._endless = endless
        self._failure: str | None = None  # the name of the error that ended the run
        self._closed = False
        # What is left of the latest chunk's `finished`.
        self._ready = collections.deque[Finished]()
        self._nbytes = 0
        # The threads do not refer to this object, so dropping it runs the finaliser.
        self._close_pipeline = weakref.finalize(self, pipeline.close)

    def __iter__(self) -> Self:
        """The iterator itself."""
        return self

    def __next__(self) -> Batch:
        """The next batch.

        An error in loading is raised here, with its own type, after the good batches
        before it.

        Raises:
            RuntimeError: If the iterator has raised an error before or came through a
                fork, or if the user's code raised `StopIteration`.
        """
        if os.getpid() != self._pid:
            raise RuntimeError(
                "This iterator came through a fork, which neither its threads nor "
                "JAX's survive. Start the process with multiprocessing's 'spawn', and "
                "call the loader there."
            )
        try:
            if self._ready or self._take_chunk():
                moved, samples, when_taken = self._ready.popleft()
                batch = moved.batch if when_taken is None else when_taken(moved)
                self._meter.count_batch(samples, self._nbytes)
                return batch
        except BaseException as error:
            self._failure = type(error).__name__
            self.close()
            if isinstance(error, StopIteration):
                raise RuntimeError("StopIteration was raised while loading.") from error
            raise
        if self._failure:
            raise RuntimeError(
                f"This iterator ended with {self._failure} at step "
                f"{self._steps.start + self._meter.batches}. Make a new one with "
                "`start=`."
            )
        self.close()
        raise StopIteration

    def _take_chunk(self) -> bool:
        """Wait for the next chunk, and say whether there was one."""
        if self._closed:
            return False
        start = time.perf_counter()
        chunk = self._pipeline.get()
        if chunk is None:
            return False
        self._ready.extend(chunk.finished())
        self._nbytes = chunk.nbytes
        self._meter.count_wait(start, self._ready[0][1])
        self._meter.skipped |= chunk.skipped
        if chunk.effort:
            self._meter.count_effort(chunk.effort)
        if chunk.decoded:
            self._meter.decoded.update(chunk.decoded)
        return True

    def __len__(self) -> int:
        """The number of batches still to come.

        Raises:
            TypeError: If the stream has no end.
        """
        if self._endless:
            raise TypeError(
                "An endless stream has no length. Pass `epochs=` or `stop=`."
            )
        if self._closed:
            return 0
        return len(self._steps) - self._meter.batches

    def __bool__(self) -> bool:
        return True

    def stats(self) -> Stats:
        """How the run is doing. It can be asked at any time, also after the end.

        Returns:
            The throughput, the waiting and the time in each stage, so far.
        """
        return self._meter.stats()

    def close(self) -> None:
        """Stop loading, and release the threads and the batches in flight.

        The iterator then yields nothing more. Closing it again does nothing.
        """
        self._closed = True
        self._meter.stop()
        self._ready.clear()
        self._close_pipeline()
        self._lifetime = None

    def __enter__(self) -> Self:
        """The iterator itself, which is closed at the end of the block."""
        return self

    def __exit__(self, *_: object) -> None:
        """Close the iterator."""
        self.close()
