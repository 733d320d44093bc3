"""Finding out what a field looks like when a batch has only empty values of it."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.chunk import Chunk, Stage
from .._core.fields import Fields
from .._core.pool import SERIAL
from .._order.bijection import permute

_MAX_TRIES = 1000  # samples to look through, where the empty value has a type
_SHUFFLE_AT_ONCE = 1024


class Examples:
    """Searches a dataset for a value that is not empty, once for each field.

    An empty sample's dtype and shape are often accidents.

    Args:
        stages: Those that make the columns.
        length: The number of samples to search.
    """

    def __init__(self, stages: Sequence[Stage], length: int) -> None:
        self._stages = stages
        self._length = length
        self._found: dict[tuple[str, int | None], np.ndarray | None] = {}

    def typical(self, name: str, column: np.ndarray) -> np.ndarray:
        """A value with the dtype and the trailing shape of the field `name`."""
        value = _first_filled(column)
        if value is not None:
            return value
        empty = column[0]
        # What `[]` becomes says nothing of the field's type, so then the search goes on
        # through the whole dataset if need be.
        was_a_list = empty.shape == (0,) and empty.dtype == float
        limit = None if was_a_list else _MAX_TRIES
        if (name, limit) not in self._found:
            self._found[name, limit] = self._search(name, limit)
        value = self._found[name, limit]
        return empty if value is None else value

    def _search(self, name: str, limit: int | None) -> np.ndarray | None:
        for fields in itertools.islice(self._every_sample(), limit):
            value = _first_filled(fields[name])
            if value is not None:
                return value
        return None

    def _every_sample(self) -> Iterator[Fields]:
        """Columns of one sample, in an order that is shuffled and always the same."""
        seed = np.zeros((1, 2), np.uint32)
        for first in range(0, self._length, _SHUFFLE_AT_ONCE):
            stop = min(first + _SHUFFLE_AT_ONCE, self._length)
            places = np.arange(first, stop, dtype=np.uint32)
            for index in permute(seed, places, self._length):
                chunk = Chunk.of_samples(np.array([index], np.int64), seed)
                for stage in self._stages:
                    chunk = stage(chunk, SERIAL)
                yield chunk.fields


def _first_filled(column: np.ndarray) -> np.ndarray | None:
    return next((value for value in column if len(value)), None)
