"""The stages that let each bucket have a batch size of its own."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Int32

from .._core.chunk import Chunk, Stage
from .._core.pool import Pool


class EnterBucket(Stage):
    """Notes a step's bucket, and keeps the slots that this process loads for that.

    Args:
        bucket_of: The number of each sample's bucket.
        rows: This process's rows in the batches of each bucket.
    """

    name = "read"

    def __init__(
        self,
        bucket_of: Int32[np.ndarray, " length"],
        rows: Sequence[Int[np.ndarray, " rows"]],
    ) -> None:
        self._bucket_of = bucket_of
        self._rows = rows

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        bucket = int(self._bucket_of[chunk.slots.to_read[0]])
        own_slots = chunk.slots.at((self._rows[bucket],))
        return chunk._replace(slots=own_slots, bucket=bucket)


def for_each_bucket(stages: Sequence[Sequence[Stage]]) -> list[Stage]:
    """One list of stages, from a list of the same kinds for each bucket."""
    merged = []
    for versions in zip(*stages, strict=True):
        is_shared = len(set(versions)) == 1
        merged.append(versions[0] if is_shared else _ByBucket(versions))
    return merged


class _ByBucket(Stage):
    """Runs the version of a stage that was made for the chunk's bucket."""

    def __init__(self, versions: Sequence[Stage]) -> None:
        self._versions = versions
        self.name = versions[0].name
        self.thread = versions[0].thread

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        return self._versions[chunk.bucket](chunk, pool)

    def close(self) -> None:
        for stage in set(self._versions):
            stage.close()
