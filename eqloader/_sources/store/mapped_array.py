"""One of a store's arrays on a local disk, whose pages are checked when first read."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..._core.pool import SERIAL, Pool, even_parts
from ..base import Indices
from ..gather import gather
from ..pages import (
    CRC,
    PAGE_BYTES,
    Bytes,
    Crcs,
    Pages,
    distinct,
    match,
    page_count,
    pages_under,
    runs_of,
)
from ..read_ahead import disk_reads, read_rows_ahead, read_spans_ahead
from . import page_checksums
from .arrays import EMPTY_DATA, ArrayEntry, open_array, open_page_checksums
from .stored import Damaged, StoredArray, copying

_PIECE_BYTES = 1 << 21  # of an array that is hashed
_AHEAD = 32  # pages that are checked in order, for each that is read at random
_LEAST_AHEAD = 256
_LONG_RUN = 8  # pages. Shorter runs are gathered, so that one call takes many.
_GATHERED_AT_ONCE = 128  # pages, which then stay in a core's cache
_PAGES_OF_A_THREAD = 1 << 10  # the least that is worth handing to one
_CHECKED_AT_ONCE = 1 << 16  # pages of a whole array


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
        places = page_checksums.places_of(pages)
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
