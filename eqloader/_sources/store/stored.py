"""One of a store's arrays as it is read, wherever it lies.

No byte leaves an array before it has been compared with a checksum.
"""

import abc
import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from ..._core.pool import Pool
from ..base import Indices
from ..gather import gather, slide
from ..pages import Bytes, Crcs, crcs_of
from . import page_checksums
from .arrays import EMPTY_DATA, ArrayEntry, checked_dtype, size_in_bytes

Damaged = Callable[[str], Exception]  # from the rest of a sentence about the field

_copies: set[object] = set()  # one for each write that is under way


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
        self.is_paged = is_paged and page_checksums.file_size(self._nbytes) > 0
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
        encoder = page_checksums.Encoder()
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
