"""What calling a data loader returns."""

import collections
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from .._core.batch import Batch
from .prefetch import END, Prefetcher
from .stats import Meter, Stats


class Delivery(NamedTuple):
    """One batch, or a block of consecutive ones."""

    batches: Iterable[Batch]  # iterated in the consumer's thread; may run on too long
    samples: Sequence[int]  # the real ones in each batch that is wanted
    size: int = 0  # the bytes in a batch
    skipped: Sequence[int] = ()
    # What is left to do for each batch as it is taken. It launches computations that
    # may span processes, and those must start in the same order in all of them.
    finish: Callable[[Batch], Batch] | None = None


class BatchIterator:
    """The batches of a run. Loading begins as soon as it is made.

    `len()` is the number of batches still to come. The iterator cleans up when it ends
    or is dropped; `close()` or a `with` block does so at a time of your choosing.
    """

    def __init__(
        self,
        prefetcher: Prefetcher,
        steps: range,
        meter: Meter,
        engine: str | None = None,
        endless: bool = False,
    ) -> None:
        self._prefetcher, self._steps, self._meter = prefetcher, steps, meter
        self._engine, self._endless = engine, endless
        self._ready: collections.deque[tuple[Batch, int]] = collections.deque()
        self._size, self._finish = 0, None  # those of the batches in `_ready`
        self._failure: str | None = None
        self._batches = self._samples = self._first_samples = self._bytes_taken = 0
        self._skipped: dict[int, None] = {}
        self._waited = self._first_wait = 0.0
        self._first_at: float | None = None
        self._ended_at: float | None = None
        # The threads do not refer to this object, so dropping it runs the finaliser.
        self._close = weakref.finalize(self, prefetcher.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        try:
            if self._ready or self._wait():
                batch, samples = self._ready.popleft()
                if self._finish is not None:
                    batch = self._finish(batch)
                self._batches += 1
                self._samples += samples
                self._bytes_taken += self._size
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
                f"{self._steps.start + self._batches}. Make a new one with `start=`."
            )
        self.close()
        raise StopIteration

    def _wait(self) -> bool:
        if self._ended_at is not None:
            return False
        start = time.perf_counter()
        delivery = self._prefetcher.get()
        if delivery is END:
            return False
        batches, samples, self._size, skipped, self._finish = delivery
        self._ready.extend(zip(batches, samples, strict=False))
        self._skipped.update(dict.fromkeys(skipped))
        now = time.perf_counter()
        if self._first_at is None:
            self._first_at, self._first_wait = now, now - start
            self._first_samples = samples[0]
        else:
            self._waited += now - start
        return True

    def __len__(self) -> int:
        if self._endless:
            raise TypeError("An endless stream has no length. Pass `epochs=`.")
        return len(self._steps) - self._batches if self._ended_at is None else 0

    def __bool__(self) -> bool:
        return True

    def stats(self) -> Stats:
        """Throughput, waiting and the time in each stage, so far."""
        now = self._ended_at or time.perf_counter()
        elapsed = max(now - (self._first_at or now), 1e-9)
        held = 0 if self._ended_at else self._meter.bytes_made - self._bytes_taken
        return Stats(
            batches=self._batches,
            samples=self._samples,
            samples_per_second=(self._samples - self._first_samples) / elapsed,
            wait_share=self._waited / elapsed,
            first_batch_seconds=self._first_wait,
            stage_seconds=self._meter.means(),
            bytes_in_flight=held,
            engine=self._engine,
            skipped=tuple(self._skipped),
        )

    def close(self) -> None:
        """Stop loading, and release the threads and the batches in flight."""
        self._ended_at = self._ended_at or time.perf_counter()
        self._ready.clear()
        self._finish = None
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
