"""Best-fit packing, planned on the histogram of the lengths.

Rows that hold the same lengths are handled as one, so the time does not grow with the
number of documents. The result is part of the order that releases promise to keep.
"""

import bisect
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Pattern(NamedTuple):
    """Rows that hold the same lengths.

    Attributes:
        rows: How many rows there are.
        lengths: Those of the segments in one.
    """

    rows: int
    lengths: tuple[int, ...]


def best_fit(
    lengths: Int[np.ndarray, " distinct"],
    counts: Int[np.ndarray, " lengths"],
    row_length: int,
    max_segments: int,
) -> list[Pattern]:
    """Pack `counts[n]` documents of each length `n` in `lengths`, in that order.

    Each goes to the fullest row that has room for it.
    """
    rows = _Rows(max_segments)
    for length in lengths.tolist():
        left = int(counts[length])
        while left > 0:
            room, pattern = rows.take(length) or (row_length, Pattern(left, ()))
            # A row that has taken one is the fullest still, so it takes all that fit.
            each = min(room // length, max_segments - len(pattern.lengths), left)
            filled = min(pattern.rows, left // each)
            left -= filled * each
            if pattern.lengths and filled < pattern.rows:
                rows.put(room, Pattern(pattern.rows - filled, pattern.lengths))
            longer = pattern.lengths + (length,) * each
            rows.put(room - length * each, Pattern(filled, longer))
    return rows.patterns()


class _Rows:
    """The rows so far, by the room that they have left."""

    def __init__(self, max_segments: int) -> None:
        self._max_segments = max_segments
        self._by_room: dict[int, list[Pattern]] = defaultdict(list)
        self._rooms: list[int] = []  # those that some pattern has, in ascending order

    def take(self, length: int) -> tuple[int, Pattern] | None:
        """Remove a pattern with the least room that holds `length`, if there is one."""
        at = bisect.bisect_left(self._rooms, length)
        if at == len(self._rooms):
            return None
        room = self._rooms[at]
        pattern = self._by_room[room].pop()
        if not self._by_room[room]:
            del self._rooms[at]
        return room, pattern

    def put(self, room: int, pattern: Pattern) -> None:
        if len(pattern.lengths) == self._max_segments:
            room = 0
        if not self._by_room[room]:
            bisect.insort(self._rooms, room)
        self._by_room[room].append(pattern)

    def patterns(self) -> list[Pattern]:
        return [pattern for room in self._rooms for pattern in self._by_room[room]]
