"""A view whose rows hold several whole documents."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Int32
from numpy.typing import ArrayLike

from .._core.checks import whole_number
from .._order import keys
from .._order.bijection import permute
from .._order.keys import HostKey
from .._sources.base import Indices, Lengths, Request, Source
from .._sources.view import PADDING, Route, View, batch_indices
from .segments import RowMaker, Segments, counted_within
from .survey import FieldNames, surveyed_documents

_AT_ONCE = 1 << 18  # documents
_DOCUMENTS_TAG = 0
_ROWS_TAG = 1
_NOISE_TAG = 2
_FEW_EQUALS = 16  # documents of a length, on average
_NOISE_SHIFTS = (0, 2, 4, 6)  # a length gains up to all of itself, a quarter, and so on


# Best-fit packing, planned on the histogram of the lengths.
#
# Rows that hold the same lengths are handled as one, so the time does not grow with the
# number of documents. The result is part of the order that releases promise to keep.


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


# Which documents fill each packed row. It keeps 4 bytes for each document.
#
# The lengths alone decide how many rows there are. The key deals out the documents of
# each length, and shuffles the rows. Where few share a length, it also varies which
# lengths a row holds. All of it is part of the order that releases promise to keep.


class PackingPlan:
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


class PackedRows(View):
    """What `pack_sequences` returns. It is read like any `Source`."""

    _keeps_fields = False

    def __init__(
        self,
        documents: Source,
        sequences: FieldNames | None,
        length: int,
        max_segments: int | None,
        too_long: str,
        key: HostKey | None,
        shift: str | None,
        fill: Mapping[str, float],
    ) -> None:
        survey, lengths = surveyed_documents(documents, sequences)
        _check_lengths(lengths, length, may_cut=too_long != "raise")
        self._plan = PackingPlan(
            lengths, length, max_segments or length, too_long == "split", key
        )
        whole_number("len(rows)", len(self._plan))
        self._maker = RowMaker(survey, lengths, length, max_segments, shift, fill)
        self._width = max_segments or self._plan.most_segments
        facts = [shift, fill, *self._plan.facts()]
        super().__init__([documents], **self._maker.known(), facts=facts)

    def __len__(self) -> int:
        """The number of rows."""
        return len(self._plan)

    def documents(self, indices: ArrayLike) -> Int[np.ndarray, "... segments"]:
        """Find the documents in some rows, without reading them.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            For each row, the dataset's index of segment 1, 2 and so on, and then `-1`,
                up to `max_segments` or the most that any row holds. A row of padding
                has only `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        indices = batch_indices(indices, len(self))
        real = np.flatnonzero(indices != PADDING)
        segments = self._plan.segments(indices.ravel()[real])
        found = np.full((indices.size, self._width), PADDING)
        found[real[segments.rows], segments.places()] = segments.documents
        return found.reshape(*indices.shape, self._width)

    def _route(self, request: Request) -> Route:
        return self._maker.route(self._plan.segments(request.indices), request)


def _check_lengths(lengths: Lengths, row_length: int, may_cut: bool) -> None:
    whole_number("len(documents)", len(lengths))
    longest = lengths.max()
    if longest == 0:
        raise ValueError("Every document is empty, so there is nothing to pack.")
    if longest > row_length and not may_cut:
        count = np.count_nonzero(lengths > row_length)
        raise ValueError(
            f"A row of {row_length:,} is too short for {count:,} of the documents. The "
            f"longest is sample {lengths.argmax()}, with {longest:,}. Pass "
            "`too_long='split'` to keep all their tokens, or `too_long='truncate'`."
        )
