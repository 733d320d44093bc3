"""One of a store's arrays as it is read, wherever it lies.

No byte leaves an array before it has been compared with a checksum.
"""

import abc
import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

from .._core.pool import SERIAL, Pool, even_parts
from .._sources.base import Indices
from .._sources.gather import (
    disk_reads,
    gather,
    read_rows_ahead,
    read_spans_ahead,
    slide,
)
from .._sources.pages import (
    CRC,
    PAGE_BYTES,
    Bytes,
    Crcs,
    Pages,
    crcs_of,
    distinct,
    match,
    page_count,
    pages_under,
    runs_of,
)
from .arrays import (
    EMPTY_DATA,
    ArrayEntry,
    Encoder,
    checked_dtype,
    file_size,
    open_array,
    open_page_checksums,
    places_of,
    size_in_bytes,
)

Damaged = Callable[[str], Exception]  # from the rest of a sentence about the field

_copies: set[object] = set()  # one for each write that is under way
_PIECE_BYTES = 1 << 21  # of an array that is hashed
_AHEAD = 32  # pages that are checked in order, for each that is read at random
_LEAST_AHEAD = 256
_LONG_RUN = 8  # pages. Shorter runs are gathered, so that one call takes many.
_GATHERED_AT_ONCE = 128  # pages, which then stay in a core's cache
_PAGES_OF_A_THREAD = 1 << 10  # the least that is worth handing to one
_CHECKED_AT_ONCE = 1 << 16  # pages of a whole array


@contextlib.contextmanager
def copying() -> Iterator[None]:
    """Say that what this process reads may be about to get new checksums.

    Arrays that have no checksums for their pages are then checked whole, at any cost.
    """
    _copies.add(token := object())
    try:
        yield
    finally:
        _copies.remove(token)


class StoredArray(abc.ABC):
    """An array. Spans count its elements, as if it were flat.

    Args:
        entry: What the manifest says of it.
        is_paged: Whether its part was written with checksums for pages.
        damaged: Makes the error for bytes that are wrong.

    Attributes:
        is_paged: Whether it has a file of such checksums. One page needs none.
    """

    is_remote: bool
    _most_to_check_whole: int  # bytes of an array that is not paged

    def __init__(self, entry: ArrayEntry, is_paged: bool, damaged: Damaged) -> None:
        self.entry = entry
        self.dtype = checked_dtype(entry)
        self.shape = tuple(entry["shape"])
        self.size = math.prod(self.shape)
        self.damaged = damaged
        self._nbytes = max(size_in_bytes(entry), len(EMPTY_DATA))
        self.is_paged = is_paged and file_size(self._nbytes) > 0
        self._is_all_checked = False
        self._own_crcs: Crcs | None = None  # of a remote array that was checked whole

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # its contents never change

    def rows(
        self, indices: Indices, pool: Pool, count: int | None = None
    ) -> np.ndarray:
        """A copy of `array[indices]`, or of so many rows from each of those on."""
        shape = self.shape[1:] if count is None else (count, *self.shape[1:])
        size = math.prod(shape)
        if size == 0 or len(indices) == 0:
            return np.empty((len(indices), *shape), self.dtype)
        values, starts = self.located(*self.spans_of(indices, count), pool)
        return gather(slide(values, size), starts, pool).reshape(len(indices), *shape)

    def spans_of(
        self, indices: Indices, count: int | None = None
    ) -> tuple[Indices, Indices]:
        """Those of what `rows` reads."""
        row_size = math.prod(self.shape[1:])
        starts = indices.astype(np.int64) * row_size
        return starts, starts + row_size * (count or 1)

    @abc.abstractmethod
    def located(
        self,
        starts: Indices,
        stops: Indices,
        pool: Pool,
        used: Callable[[], tuple[Indices, Indices]] | None = None,
    ) -> tuple[np.ndarray, Indices]:
        """A flat array that holds the spans, and where each starts in that.

        If only some spans within those will be read, `used` gives them.
        """

    def fetch(self, starts: Indices, stops: Indices, pool: Pool) -> float:
        """Bring spans into the cache, if there is one. Return their share of it."""
        return 0.0

    @abc.abstractmethod
    def _pieces(self) -> Iterator[Bytes]:
        """The bytes of its file, in whole pages up to the last, and from no cache."""

    @abc.abstractmethod
    def _page_checksums(self) -> Iterator[Bytes]:
        """The same for its file of checksums, if it is paged."""

    def is_intact(self) -> bool:
        """Read every byte, and compare it with the checksums."""
        data_hash = hashlib.sha256()
        expected = hashlib.sha256()
        encoder = Encoder()
        for piece in self._pieces():
            data_hash.update(piece)
            if self.is_paged:
                expected.update(encoder.add(piece))
        if self.is_paged:
            expected.update(encoder.finish())
            found = hashlib.sha256()
            for piece in self._page_checksums():
                found.update(piece)
            if found.digest() != expected.digest():
                return False
        return data_hash.hexdigest() == self.entry["sha256"]

    def _check_whole(self) -> None:
        """Check an array that is not paged, where that is quick or has to be."""
        if self._nbytes <= self._most_to_check_whole or _copies:
            found = hashlib.sha256()
            crcs = []
            for piece in self._pieces():
                found.update(piece)
                if self.is_remote:  # what is fetched again has to be checked again
                    crcs.append(crcs_of(piece))
            if found.hexdigest() != self.entry["sha256"]:
                raise self.damaged("does not match its checksum")
            self._own_crcs = np.concatenate(crcs) if crcs else None
            self._is_all_checked = True


class MappedArray(StoredArray):
    """The array in a local folder.

    Raises:
        ValueError: With the rest of a sentence that starts with the field's name.
    """

    is_remote = False
    _most_to_check_whole = 1 << 26

    def __init__(
        self, folder: Path, entry: ArrayEntry, is_paged: bool, damaged: Damaged
    ) -> None:
        super().__init__(entry, is_paged, damaged)
        self._array = open_array(folder, entry)
        if self.is_paged:
            self._crcs = open_page_checksums(folder, entry)
            self._is_checked = np.zeros(page_count(self._nbytes), bool)
            self._unchecked = len(self._is_checked)  # threads may make this too low
            self._next_ahead = 0

    def whole(self) -> np.ndarray:
        """The mapped array, once all of it is checked."""
        step = _CHECKED_AT_ONCE * PAGE_BYTES // self.dtype.itemsize
        for start in range(0, self.size, step):
            stop = min(start + step, self.size)
            with contextlib.nullcontext() if self.is_paged else copying():
                self.located(np.array([start]), np.array([stop]), SERIAL)
        return self._array

    def rows(
        self, indices: Indices, pool: Pool, count: int | None = None
    ) -> np.ndarray:
        if count is not None:
            return super().rows(indices, pool, count)
        if not self._is_all_checked:
            self._check(*self.spans_of(indices), pool)
        return gather(self._array, indices, pool)

    def located(
        self,
        starts: Indices,
        stops: Indices,
        pool: Pool,
        used: Callable[[], tuple[Indices, Indices]] | None = None,
    ) -> tuple[np.ndarray, Indices]:
        if not self._is_all_checked:
            self._check(*(used() if used else (starts, stops)), pool)
        return self._array.reshape(-1), starts

    def _check(self, starts: Indices, stops: Indices, pool: Pool) -> None:
        """Raise unless the pages under some spans are intact."""
        if not self.is_paged:
            self._check_whole()
            return
        width = self.dtype.itemsize
        pages = pages_under(starts * width, stops * width)
        are_short = len(pages) < _LONG_RUN * len(starts)
        pages = pages[~self._is_checked[pages]]
        if len(pages) == 0:
            return
        pages = distinct(pages)
        threads = min(pool.size, max(len(pages) // _PAGES_OF_A_THREAD, 1))
        shares = [pages[own] for own in even_parts(len(pages), threads)]
        before = disk_reads()
        if not all(pool.map(self._match, shares)):
            raise self.damaged(self._fault_among(pages))
        self._note_checked(pages)
        if are_short and disk_reads() == before:
            self._check_ahead(max(_AHEAD * len(pages), _LEAST_AHEAD))

    def _check_ahead(self, count: int) -> None:
        """Check so many more pages in order, which is far quicker than at random.

        No one has asked for them, so damage is no error yet, and a disk ends this.
        """
        total = len(self._is_checked)
        before = disk_reads()
        step = _LEAST_AHEAD
        while count > 0 and (first := self._next_ahead) < total:
            self._next_ahead = first + step
            pages = np.arange(first, min(first + step, total))
            if self._match(pages):
                self._note_checked(pages[~self._is_checked[pages]])
            if disk_reads() != before:
                self._next_ahead = total
            count -= step
            step = min(2 * step, count, _PAGES_OF_A_THREAD * 4)

    def _note_checked(self, pages: Pages) -> None:
        self._is_checked[pages] = True
        self._unchecked -= len(pages)
        if self._unchecked <= 0:
            self._unchecked = int(np.count_nonzero(~self._is_checked))
            self._is_all_checked = bool(self._is_checked.all())

    def _match(self, pages: Pages) -> bool:
        """Whether some distinct pages match their checksums."""
        contents = self._bytes()
        firsts, ends = runs_of(pages)
        starts = firsts * PAGE_BYTES
        stops = np.minimum(ends * PAGE_BYTES, len(contents))
        read_spans_ahead(contents, starts, stops)
        if len(pages) < _LONG_RUN * len(firsts):
            parts = _gathered(contents, pages)
        else:
            runs = map(slice, starts.tolist(), stops.tolist())
            parts = map(contents.__getitem__, runs)
        return match(parts, self._crcs_of(pages))

    def _crcs_of(self, pages: Pages) -> Crcs:
        places = places_of(pages)
        to_a_page = PAGE_BYTES // CRC.itemsize
        read_rows_ahead(self._crcs, distinct(places - places % to_a_page))
        return self._crcs[places]

    def _fault_among(self, pages: Pages) -> str:
        while len(pages) > 1:
            first, second = np.array_split(pages, 2)
            pages = second if self._match(first) else first
        return f"does not match its checksum after byte {pages[0] * PAGE_BYTES:,}"

    def _bytes(self) -> np.ndarray:
        return self._array.reshape(-1).view(np.uint8)

    def _pieces(self) -> Iterator[Bytes]:
        contents = self._bytes().data if self.size > 0 else EMPTY_DATA
        for start in range(0, len(contents), _PIECE_BYTES):
            yield contents[start : start + _PIECE_BYTES]

    def _page_checksums(self) -> Iterator[Bytes]:
        yield self._crcs.data


def _gathered(contents: np.ndarray, pages: Pages) -> Iterator[np.ndarray]:
    """Copies of some distinct pages, many to an array."""
    whole = len(contents) // PAGE_BYTES
    by_page = contents[: whole * PAGE_BYTES].reshape(whole, PAGE_BYTES)
    has_last = pages[-1] == whole
    pages = pages[: len(pages) - has_last]
    for first in range(0, len(pages), _GATHERED_AT_ONCE):
        yield by_page.take(pages[first : first + _GATHERED_AT_ONCE], axis=0)
    if has_last:
        yield contents[whole * PAGE_BYTES :]
