"""Where the time of a run goes."""

import contextlib
import dataclasses
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import jax

from .._core.chunk import Effort
from .._core.pool import cpu_count

_SHORTEST = 1e-9  # seconds, so that a rate never divides by zero
_ALWAYS_LISTED = ("read", "decode", "transfer")

# Threads or processes are worth a hint if the loop waits for users' code.
_NOTABLE_WAIT = 0.2
_ONE_CORE = (0.4, 1.3)  # the cores that it keeps busy. With fewer, it waits itself.
_SECONDS_WORTH_SENDING = 1e-4  # a sample


@dataclasses.dataclass(frozen=True, repr=False)
class Stats:
    """How an iterator is doing. Print it, or log `scalars()`.

    The wait for the first batch includes compilation, so it is reported on its own and
    left out of the rates.

    Attributes:
        batches: The number of batches handed over.
        samples: The number of real samples that this process loaded for them.
        samples_per_second: Their rate.
        wait_share: The share of the time that the consumer spent waiting, from 0 to 1.
        first_batch_seconds: The wait for the first batch.
        stage_seconds: The mean time a batch spent in `read`, `decode` and `transfer`.
        bytes_in_flight: The size of the batches that are ready but not yet taken.
        engine: What decodes the images: `"gpu"`, `"cpu"`, `"pillow"` or `None`.
        skipped: The indices of the broken images and of the samples that raised `Skip`,
            among those that this process loaded.
        decoded: How many of this process's image files `"dali"` and `"pillow"` each
            decoded. Pillow helps the other engines with unusual files.
    """

    batches: int
    samples: int
    samples_per_second: float
    wait_share: float
    first_batch_seconds: float
    stage_seconds: dict[str, float]
    bytes_in_flight: int
    engine: str | None
    skipped: tuple[int, ...]
    decoded: dict[str, int]
    _hint: str | None = None  # what would speed loading up

    def scalars(self) -> dict[str, float]:
        """Flat names and numbers, for `writer.add_scalar(name, value, step)`.

        Returns:
            The rate, the wait's share, each stage's seconds, the bytes in flight and
            the number of skipped samples, under names such as `"loader/wait_share"`.
        """
        numbers = {
            "samples_per_second": self.samples_per_second,
            "wait_share": self.wait_share,
            **{f"{stage}_seconds": t for stage, t in self.stage_seconds.items()},
            "bytes_in_flight": self.bytes_in_flight,
            "skipped": len(self.skipped),
        }
        return {f"loader/{name}": float(value) for name, value in numbers.items()}

    def __repr__(self) -> str:
        if not self.batches:
            return "No batch has been taken yet."
        used = {stage: t for stage, t in self.stage_seconds.items() if t}
        stages = ", ".join(f"{stage} {1000 * t:.2f} ms" for stage, t in used.items())
        held = [
            f"first batch after {self.first_batch_seconds:.2f} s",
            f"{self.bytes_in_flight / 1e6:.1f} MB in flight",
        ]
        if self.engine:
            held.append(f"engine: {self.engine}")
        for decoder, count in self.decoded.items():
            held.append(f"{decoder} decoded {count:,}")
        if self.skipped:
            held.append(f"samples skipped: {len(self.skipped)}")
        summary = (
            f"{self.samples_per_second:,.0f} samples/s over {self.batches:,} batches; "
            f"waited for data {self.wait_share:.0%} of the time\n"
            f"a batch: {stages}; slowest: {max(used, key=used.__getitem__)}\n"
            f"{'; '.join(held)}"
        )
        if self._hint is None:
            return summary
        return f"{summary}\n{self._hint}"


class Meter:
    """The counters of one run.

    Args:
        first_step: Where the run starts.
        engine: What decodes its images.

    Attributes:
        batches: The number that the consumer has taken.
        bytes_made: The size of all the batches that have become ready.
        skipped: Why each sample was skipped, by its dataset index.
        decoded: The number of image files that each decoder took.
        advice: A stage's own hint.
    """

    def __init__(self, first_step: int, engine: str | None = None) -> None:
        self.batches = 0
        self.bytes_made = 0
        self.skipped: dict[int, str] = {}
        self.decoded = Counter[str]()
        self.advice: str | None = None
        self._first_step = first_step
        self._engine = engine

        self._lock = threading.Lock()  # for the two below, which many threads write
        self._seconds: dict[str, float] = dict.fromkeys(_ALWAYS_LISTED, 0.0)
        self._steps_done: dict[str, int] = {}

        self._effort = Effort(0, 0, 0, 1, False)  # of all the chunks so far

        self._samples = 0
        self._bytes_taken = 0
        self._waited = 0.0
        self._first_wait = 0.0
        self._first_samples = 0
        self._first_at: float | None = None
        self._stopped_at: float | None = None

    def timing(
        self, name: str | None, steps: Sequence[int]
    ) -> contextlib.AbstractContextManager[None]:
        """Time some work on `steps`, and show it in `jax.profiler` traces."""
        if name is None:
            return contextlib.nullcontext()
        return self._timing(name, steps)

    @contextlib.contextmanager
    def _timing(self, name: str, steps: Sequence[int]) -> Iterator[None]:
        start = time.perf_counter()
        with jax.profiler.TraceAnnotation(f"eqloader.{name}"):
            yield
        seconds = time.perf_counter() - start
        # Several threads may time the same steps under one name. They count once.
        done = steps[-1] + 1 - self._first_step
        with self._lock:
            self._seconds[name] = self._seconds.get(name, 0.0) + seconds
            self._steps_done[name] = max(self._steps_done.get(name, 0), done)

    def count_effort(self, effort: Effort) -> None:
        seconds, on_core, samples, *_ = self._effort
        self._effort = effort._replace(
            seconds=seconds + effort.seconds,
            on_core=on_core + effort.on_core,
            samples=samples + effort.samples,
        )

    def count_wait(self, start: float, samples: int) -> None:
        """The consumer has waited since `start`, for a batch of so many samples."""
        now = time.perf_counter()
        if self._first_at is None:
            self._first_at = now
            self._first_wait = now - start
            self._first_samples = samples
        else:
            self._waited += now - start

    def count_batch(self, samples: int, nbytes: int) -> None:
        """The consumer has taken a batch."""
        self.batches += 1
        self._samples += samples
        self._bytes_taken += nbytes

    def stop(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.perf_counter()

    def stats(self) -> Stats:
        if self._stopped_at is None:
            now = time.perf_counter()
            in_flight = self.bytes_made - self._bytes_taken
        else:
            now = self._stopped_at
            in_flight = 0
        elapsed = max(now - (self._first_at or now), _SHORTEST)
        # A copy, in place of the lock: a signal handler may ask while it is held.
        seconds = self._seconds.copy()
        means = {
            name: seconds[name] / self._steps_done.get(name, 1) for name in seconds
        }
        return Stats(
            batches=self.batches,
            samples=self._samples,
            samples_per_second=(self._samples - self._first_samples) / elapsed,
            wait_share=self._waited / elapsed,
            first_batch_seconds=self._first_wait,
            stage_seconds=means,
            bytes_in_flight=in_flight,
            engine=self._engine,
            skipped=tuple(self.skipped),
            decoded=dict(self.decoded),
            _hint=self.advice or self._hint(self._waited / elapsed),
        )

    def _hint(self, wait_share: float) -> str | None:
        seconds, on_core, samples, threads, is_seeded = self._effort
        if wait_share < _NOTABLE_WAIT or seconds <= samples * _SECONDS_WORTH_SENDING:
            return None
        processes = f"`processes={cpu_count()}`"
        if is_seeded:
            return (
                "Your dataset's code runs in your loop's thread, since one of the two "
                f"draws from a shared generator. With {processes} it runs meanwhile."
            )
        fewest, most = _ONE_CORE
        cores = threads * on_core / seconds
        if cores < fewest and threads == 1:
            return (
                "Your dataset's code mostly waits, and runs one call at a time. Try "
                f"`threads=8` if it is thread-safe, or else {processes}."
            )
        if not fewest <= cores < most or cpu_count() == 1:
            return None
        return f"Your dataset's code keeps only one core busy. Try {processes}."
