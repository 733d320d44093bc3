"""What flows through a loader, and the stages that it flows through."""

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Array, Int32, UInt32

from .batch import AnyArray, Batch
from .fields import Fields
from .pool import Pool
from .skip import Skipped

NO_FIELDS = Fields.of(None)


class Slots(NamedTuple):
    """What fills each row of some batches.

    Attributes:
        indices: The dataset index of each row, and `-1` on padding.
        to_read: The dataset index to load. On padding, a shuffled order wraps round,
            and any other stays at its last sample.
        seeds: The data of each row's threefry key.
    """

    indices: Int32[AnyArray, "*rows"]
    to_read: Int32[AnyArray, "*rows"]
    seeds: UInt32[AnyArray, "*rows 2"]

    def at(
        self, where: int | slice | tuple[slice | np.ndarray, ...] | Array
    ) -> "Slots":
        """The same part of every array."""
        return Slots(self.indices[where], self.to_read[where], self.seeds[where])


class DeviceBatch(NamedTuple):
    """A batch on its devices, with its rows' seeds if a later stage needs them."""

    batch: Batch
    seeds: UInt32[AnyArray, "batch 2"] | None = None


class Effort(NamedTuple):
    """What it took for users' code to make some samples.

    Attributes:
        on_core: The seconds that one of its threads was on a core.
        is_seeded: Whether it had to wait for the consumer's thread, and run there.
    """

    seconds: float
    on_core: float
    samples: int
    threads: int
    is_seeded: bool


Finished = tuple[DeviceBatch, int, Callable[[DeviceBatch], Batch] | None]


class Chunk(NamedTuple):
    """This process's rows of one step, or of a block of steps, end to end.

    An order gives the first three attributes, and the stages fill in the others.

    Attributes:
        steps: The steps, counted from the start of the run.
        slots: One for each row.
        keyed: Whether the loader was called with a key.
        samples: Where users' code makes them, each row's sample or `Skipped`, until
            `Stack`. While worker processes have the rows, it holds their futures.
        fields: The columns, until the transfer. Each is a NumPy array with a row for
            each slot, a vector of objects where samples differ in shape, a `Padded`
            after `Padder`, or `Pieces` after decoding.
        bucket: The number of the bucket that these rows are in, or 0.
        by_bucket: For a block of steps with buckets, a chunk for each bucket.
        skipped: The samples that were left out, by index, each with the reason.
        broken: The rows whose images are broken, each with the reason. Decoding adds
            to them, and `Conform` leaves them out.
        effort: What users' code took, if it ran in this process.
        decoded: The number of real rows' image files that each decoder took.
        nbytes: The size of one step's data.
        on_device: Each step's batch, after the transfer.
        when_taken: What the iterator does to each of those as it hands it over.
    """

    steps: Sequence[int]
    slots: Slots
    keyed: bool
    samples: Sequence[Any] | None = None
    fields: Fields = NO_FIELDS
    bucket: int = 0
    by_bucket: Sequence["Chunk"] = ()
    skipped: Mapping[int, str] = MappingProxyType({})
    broken: Mapping[int, str] = MappingProxyType({})
    effort: Effort | None = None
    decoded: Mapping[str, int] = MappingProxyType({})
    nbytes: int = 0
    on_device: Sequence[DeviceBatch] = ()
    when_taken: Callable[[DeviceBatch], Batch] | None = None

    @classmethod
    def of_samples(
        cls, indices: np.ndarray, seeds: np.ndarray | None = None
    ) -> "Chunk":
        """Some samples that belong to no step, for stages that are called by hand."""
        keyed = seeds is not None
        if seeds is None:
            seeds = np.zeros((len(indices), 2), np.uint32)
        return cls(range(1), Slots(indices, indices, seeds), keyed)

    @property
    def seeds(self) -> UInt32[np.ndarray, "rows 2"] | None:
        """Each row's seed, or `None` without a key."""
        return self.slots.seeds if self.keyed else None

    def seeds_of_draws(self) -> UInt32[np.ndarray, "rows 2"]:
        """For users' own generators. Without a key, each row's index and the step."""
        if self.keyed:
            return self.slots.seeds
        to_read = self.slots.to_read
        steps = np.repeat(self.steps, len(to_read) // len(self.steps))
        return np.stack([to_read, steps], axis=1).astype(np.uint32)

    def through(self, stages: Iterable["Stage"], pool: Pool) -> "Chunk":
        """The chunk after each of `stages` in turn, all in this thread."""
        chunk = self
        for stage in stages:
            chunk = stage(chunk, pool)
        return chunk

    def finished(self) -> Iterable[Finished]:
        """Each step's batch in turn, with its number of samples and `when_taken`."""
        if not self.by_bucket:
            return zip(
                self.on_device, self._counts(), itertools.repeat(self.when_taken)
            )
        by_step = {}
        for own in self.by_bucket:
            by_step.update(zip(own.steps, own.finished(), strict=True))
        return map(by_step.__getitem__, self.steps)

    def _counts(self) -> list[int]:
        is_real = self.slots.indices >= 0
        if len(self.steps) == 1:  # several times quicker than a sum along an axis
            return [int(np.count_nonzero(is_real))]
        return is_real.reshape(len(self.steps), -1).sum(axis=1).tolist()

    def without(self, reasons: Mapping[int, str]) -> "Chunk":
        """The chunk where these rows are padding, and their samples are skipped."""
        if not reasons:
            return self
        indices = self.slots.indices.copy()
        indices[list(reasons)] = -1
        skipped = {int(self.slots.to_read[row]): own for row, own in reasons.items()}
        slots = self.slots._replace(indices=indices)
        return self._replace(slots=slots, skipped={**self.skipped, **skipped})

    def without_skipped(self, rows: Mapping[int, Skipped]) -> "Chunk":
        to_read = self.slots.to_read
        return self.without({n: own.message(to_read[n]) for n, own in rows.items()})

    def step_by_step(self) -> Iterator["Chunk"]:
        """A chunk for each step, as the order would have given it."""
        size = len(self.slots.indices) // len(self.steps)
        for number, step in enumerate(self.steps):
            slots = self.slots.at(slice(number * size, (number + 1) * size))
            yield Chunk(range(step, step + 1), slots, self.keyed)


class Stage(abc.ABC):
    """One thing that is done to every chunk.

    Attributes:
        name: What its time counts as, in `stats()` and in profiler traces. With `None`
            it is not timed.
        thread: `"same"` runs it in the thread of the stage before it, and `"own"` in a
            new one. `"consumer"` runs it, and all that follow it, when the user's loop
            asks for the chunk.
    """

    name: str | None = None
    thread: Literal["same", "own", "consumer"] = "same"

    @abc.abstractmethod
    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        """The chunk with this stage done. `pool` is for per-sample work."""

    def close(self) -> None:  # noqa: B027  (most stages have nothing to close)
        """End what this stage started for a run. It is called as each run ends.

        So a stage that all of a loader's runs share has nothing to end here.
        """

    def release(self) -> None:  # noqa: B027
        """End what a shared stage has started. Its loader and all its runs are gone."""
