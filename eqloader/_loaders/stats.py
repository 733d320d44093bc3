"""Where the time of a run goes."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator

import jax

STAGES = ("read", "decode", "transfer")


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
        skipped: The indices of the broken images that this process has skipped.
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

    def scalars(self) -> dict[str, float]:
        """Flat names and numbers, for `writer.add_scalar(name, value, step)`."""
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
        lines = [
            f"{self.samples_per_second:,.0f} samples/s over {self.batches:,} batches; "
            f"waited for data {self.wait_share:.0%} of the time",
            f"a batch: {stages}; slowest: {max(used, key=used.__getitem__)}",
            f"first batch after {self.first_batch_seconds:.2f} s; "
            f"{self.bytes_in_flight / 1e6:.1f} MB in flight"
            + (f"; engine: {self.engine}" if self.engine else "")
            + (f"; images skipped: {len(self.skipped)}" if self.skipped else ""),
        ]
        return "\n".join(lines)


class Meter:
    """The producers' counters."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
        self.batches: dict[str, int] = dict.fromkeys(STAGES, 0)
        self.bytes_made = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def stage(self, name: str, batches: int = 1) -> Iterator[None]:
        """Time some work, and show it in `jax.profiler` traces."""
        start = time.perf_counter()
        with jax.profiler.TraceAnnotation(f"eqloader.{name}"):
            yield
        with self._lock:
            self.seconds[name] += time.perf_counter() - start
            self.batches[name] += batches

    def means(self) -> dict[str, float]:
        return {s: self.seconds[s] / max(1, self.batches[s]) for s in STAGES}
