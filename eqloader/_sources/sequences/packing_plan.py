"""Which documents fill each packed row. It keeps 4 bytes for each document.

The lengths alone decide how many rows there are. The key deals out the documents of
each length, and shuffles the rows. Where few share a length, it also varies which
lengths a row holds. All of it is part of the order that releases promise to keep.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int, Int32

from ..._order import keys
from ..._order.bijection import permute
from ..._order.keys import HostKey
from ..base import Indices, Lengths
from .best_fit import Pattern, best_fit
from .segments import Segments, counted_within

_AT_ONCE = 1 << 18  # documents
_DOCUMENTS_TAG = 0
_ROWS_TAG = 1
_NOISE_TAG = 2
_FEW_EQUALS = 16  # documents of a length, on average
_NOISE_SHIFTS = (0, 2, 4, 6)  # a length gains up to all of itself, a quarter, and so on


class Plan:
    """The rows for documents of these lengths.

    A document that is too long fills rows of its own from its start. If it is to be
    split, it fills as many as it can, and its rest is packed like any document.

    Attributes:
        most_segments: The most that any row holds.
    """

    def __init__(
        self,
        lengths: Lengths,
        row_length: int,
        max_segments: int,
        split: bool,
        key: HostKey | None,
    ) -> None:
        self._row_length = row_length
        self._key = key
        self._split = split
        self._long = np.flatnonzero(lengths > row_length) if split else np.zeros(0, int)
        # The first of the rows that each of those has to itself, and the end.
        own_rows = (lengths[self._long] - 1) // row_length
        self._first_own_rows = np.concatenate([[0], np.cumsum(own_rows)])

        counts = np.zeros(min(row_length, lengths.max()) + 1, np.int64)
        for documents in _in_pieces(len(lengths)):
            counts += np.bincount(
                self._packed(lengths[documents]), minlength=len(counts)
            )
        self._by_length = self._sorted_by_length(lengths, counts)
        empty = counts[0]
        counts[0] = 0

        # Each pattern's segments lie end to end in `_lengths` and `_first_places`.
        patterns = self._patterns(counts, max_segments)
        rows = np.array([pattern.rows for pattern in patterns], np.int64)
        self._sizes = np.array([len(pattern.lengths) for pattern in patterns], np.int64)
        self._first_rows = np.concatenate([[0], np.cumsum(rows)])
        self._first_segments = np.cumsum(self._sizes) - self._sizes
        every_length = itertools.chain.from_iterable(p.lengths for p in patterns)
        self._lengths = np.fromiter(every_length, np.int32)
        self.most_segments = int(self._sizes.max())

        # A pattern's segment takes one document for each row, from `_by_length`.
        in_turn = np.argsort(self._lengths, kind="stable")
        taken = np.repeat(rows, self._sizes)[in_turn]
        self._first_places = np.empty(len(in_turn), np.int32)
        self._first_places[in_turn] = empty + np.cumsum(taken) - taken

    def __len__(self) -> int:
        return int(self._first_rows[-1] + self._first_own_rows[-1])

    def facts(self) -> list[object]:
        """What decides the rows, for a fingerprint."""
        return [self._key, self._by_length, self._lengths, self._first_rows]

    def segments(self, indices: Indices) -> Segments:
        """What fills the rows at `indices`."""
        numbers = self._shuffled(_ROWS_TAG, indices, len(self))
        own_numbers = numbers - self._first_rows[-1]
        is_own = own_numbers >= 0
        shared = self._in_shared_rows(np.flatnonzero(~is_own), numbers[~is_own])
        if not is_own.any():
            return shared
        own = self._in_own_rows(np.flatnonzero(is_own), own_numbers[is_own])
        both = Segments(*map(np.append, shared, own))
        by_row = np.argsort(both.rows, kind="stable")
        return Segments(*(numbers[by_row] for numbers in both))

    def _in_shared_rows(self, rows: Indices, numbers: Indices) -> Segments:
        patterns = np.searchsorted(self._first_rows, numbers, side="right") - 1
        sizes = self._sizes[patterns]
        in_pattern = np.repeat(numbers - self._first_rows[patterns], sizes)
        at = np.repeat(self._first_segments[patterns], sizes) + counted_within(sizes)
        documents = self._by_length[self._first_places[at] + in_pattern].astype(
            np.int64
        )

        # The rest of a document that is split starts after the rows that it fills.
        first = self._first_own_rows[np.searchsorted(self._long, documents, "left")]
        end = self._first_own_rows[np.searchsorted(self._long, documents, "right")]
        starts = (end - first) * self._row_length
        lengths = self._lengths[at].astype(np.int64)
        return Segments(np.repeat(rows, sizes), documents, starts, lengths)

    def _in_own_rows(self, rows: Indices, numbers: Indices) -> Segments:
        at = np.searchsorted(self._first_own_rows, numbers, side="right") - 1
        starts = (numbers - self._first_own_rows[at]) * self._row_length
        return Segments(
            rows, self._long[at], starts, np.full(len(at), self._row_length)
        )

    def _patterns(
        self, counts: Int[np.ndarray, " lengths"], max_segments: int
    ) -> list[Pattern]:
        """Best fit from the longest down, or in a noisy order with as many rows."""
        lengths = np.flatnonzero(counts)[::-1]
        plain = best_fit(lengths, counts, self._row_length, max_segments)
        if self._key is None or counts.sum() > _FEW_EQUALS * len(lengths):
            return plain
        draws = self._shuffled(_NOISE_TAG, np.arange(len(lengths)), len(lengths))
        for shift in _NOISE_SHIFTS:
            ranks = lengths * (len(lengths) + (draws >> shift))
            in_turn = lengths[np.argsort(-ranks, kind="stable")]
            noisy = best_fit(in_turn, counts, self._row_length, max_segments)
            if sum(p.rows for p in noisy) == sum(p.rows for p in plain):
                return noisy
        return plain

    def _packed(self, lengths: Lengths) -> Lengths:
        """The length of the part of each document that goes to best fit."""
        lengths = lengths.astype(np.int64)
        if self._split:
            return np.minimum(lengths, (lengths - 1) % self._row_length + 1)
        return np.minimum(lengths, self._row_length)

    def _sorted_by_length(
        self, lengths: Lengths, counts: Int[np.ndarray, " lengths"]
    ) -> Int32[np.ndarray, " documents"]:
        """A counting sort of the shuffled documents, which needs no more memory."""
        by_length = np.empty(len(lengths), np.int32)
        next_places = np.cumsum(counts) - counts
        narrow = np.min_scalar_type(len(counts))  # NumPy sorts 16 bits by radix
        for places in _in_pieces(len(lengths)):
            documents = self._shuffled(_DOCUMENTS_TAG, places, len(lengths))
            own_lengths = self._packed(lengths[documents])
            in_turn = np.argsort(own_lengths.astype(narrow), kind="stable")
            found = np.bincount(own_lengths, minlength=len(counts))
            targets = np.repeat(next_places, found) + counted_within(found)
            by_length[targets] = documents[in_turn]
            next_places += found
        return by_length

    def _shuffled(self, tag: int, places: Indices, count: int) -> Indices:
        if self._key is None:
            return places.astype(np.int64)
        key = keys.derive(self._key, keys.PACKING, np.array([tag]))
        return permute(key, places.astype(np.uint32), count).astype(np.int64)


def _in_pieces(count: int) -> Iterator[Indices]:
    for first in range(0, count, _AT_ONCE):
        yield np.arange(first, min(first + _AT_ONCE, count))
