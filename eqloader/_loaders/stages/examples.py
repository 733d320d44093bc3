"""Finding out what samples look like, where a batch has none that shows it."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import PyTree

from ..._core.batch import Padded
from ..._core.chunk import Chunk, Stage
from ..._core.fields import Fields
from ..._core.pool import Pool
from ..._core.skip import Skipped
from ..._order.bijection import permute
from ..._sources import columns
from ..._sources.snapshots import snapshot
from .ragged import lengths_along

_MAX_TRIES = 1000  # samples to look through, where the empty value has a type
_COMPARED = 64  # samples, to see which fields are ragged
_SHUFFLE_AT_ONCE = 1024
_SEED = np.zeros((1, 2), np.uint32)


class Examples:
    """Searches a dataset, once for each question.

    A skipped sample has no dtype or shape, and an empty one's are often accidents.

    Args:
        stages: Those that make the columns or the samples.
        length: The number of samples to search.
        bucket_of: The number of each one's bucket, if there are buckets.
        lists: The fields whose lists stay lists.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        length: int,
        bucket_of: np.ndarray | None = None,
        lists: Collection[str] = (),
    ) -> None:
        self._stages = stages
        self._length = length
        self.lists = lists
        self._bucket_of = bucket_of
        self._found: dict[tuple[str, int | None], np.ndarray | None] = {}
        self._stand_ins: dict[int, tuple[int, PyTree]] = {}  # for each bucket
        self._varying: list[str] | None = None

    def stand_in(self, chunk: Chunk, pool: Pool) -> tuple[int, PyTree]:
        """The index and the value of the sample for the chunk's skipped rows.

        It is the last that is not skipped, and that fits the bucket if any does. So it
        does not depend on which rows a process holds, and `-1` usually names it.
        """
        if chunk.bucket in self._stand_ins:
            return self._stand_ins[chunk.bucket]
        indices: Iterable[int] = range(self._length)[::-1]
        if self._bucket_of is not None:
            indices = np.argsort(self._bucket_of <= chunk.bucket, kind="stable")[::-1]
        for index in indices:
            sample = (self._chunk_of(index, pool).samples or [None])[0]
            if not isinstance(sample, Skipped):
                found = int(index), snapshot(sample)
                return self._stand_ins.setdefault(chunk.bucket, found)
        raise ValueError(
            "Every sample of the dataset raises `Skip`, so there is nothing to load. "
            f"{next(iter(chunk.samples or ())).message(chunk.slots.to_read[0])}"
        )

    def typical(
        self, name: str, column: np.ndarray, axis: int, pool: Pool
    ) -> np.ndarray:
        """A value with the field's dtype, and its sides apart from `axis`."""
        value = _first_filled(name, column, axis)
        if value is not None:
            return value
        empty = column[0]
        # What `[]` becomes says nothing of the field's type, so then the search goes on
        # through the whole dataset if need be.
        was_a_list = empty.shape == (0,) and empty.dtype == float
        limit = None if was_a_list else _MAX_TRIES
        if (name, limit) not in self._found:
            self._found[name, limit] = self._search(name, axis, limit, pool)
        value = self._found[name, limit]
        return empty if value is None else value

    def varying(self, pool: Pool) -> list[str]:
        """The fields whose shapes differ among a fixed choice of samples."""
        if self._varying is None:
            shapes = collections.defaultdict(set)
            for fields in self._columns(_COMPARED, pool):
                for name, column in fields.items():
                    if not isinstance(column, Padded):
                        shapes[name].add(getattr(column[0], "shape", None))
            self._varying = [name for name, own in shapes.items() if len(own) > 1]
        return self._varying

    def _search(
        self, name: str, axis: int, limit: int | None, pool: Pool
    ) -> np.ndarray | None:
        for fields in self._columns(limit, pool):
            value = _first_filled(name, fields[name], axis)
            if value is not None:
                return value
        return None

    def _columns(self, limit: int | None, pool: Pool) -> Iterator[Fields]:
        """Those of one sample at a time."""
        for chunk in itertools.islice(self._every_chunk(pool), limit):
            if chunk.samples is None:
                yield chunk.fields
            elif not isinstance(chunk.samples[0], Skipped):
                indices = chunk.slots.to_read
                yield Fields.of(columns.collate(chunk.samples, indices, self.lists))

    def _every_chunk(self, pool: Pool) -> Iterator[Chunk]:
        """Chunks of one sample, in an order that is shuffled and always the same."""
        for first in range(0, self._length, _SHUFFLE_AT_ONCE):
            stop = min(first + _SHUFFLE_AT_ONCE, self._length)
            places = np.arange(first, stop, dtype=np.uint32)
            for index in permute(_SEED, places, self._length):
                yield self._chunk_of(index, pool)

    def _chunk_of(self, index: int, pool: Pool) -> Chunk:
        pool.raise_if_stopped()
        chunk = Chunk.of_samples(np.array([index], np.int64), _SEED)
        return chunk.through(self._stages, pool)


def _first_filled(name: str, column: np.ndarray, axis: int) -> np.ndarray | None:
    for rows in (slice(1), slice(None)):
        lengths = lengths_along(name, column[rows], axis)
        if lengths.any():
            return column[np.flatnonzero(lengths)[0]]
    return None
