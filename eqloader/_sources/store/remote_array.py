"""One of a store's arrays at a URL, whose pages are checked as they are fetched."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ..._core.pool import Pool
from ..base import Indices
from ..pages import CRC, PAGE_BYTES, Bytes, Crcs, page_count
from ..remote.cache import Cache
from ..remote.file import Check, RemoteFile, Span
from ..remote.server import BadReply, Server
from . import manifest, page_checksums
from .arrays import DATA, ArrayEntry
from .stored import Damaged, StoredArray

_WRONG = "the bytes do not match their checksum. Run `eqloader verify` on the store"


class RemoteArray(StoredArray):
    """The array in a folder on a server."""

    is_remote = True
    _most_to_check_whole = 0  # that would fetch what no one has asked for

    def __init__(
        self,
        server: Server,
        cache: Cache,
        folder: str,
        entry: ArrayEntry,
        is_paged: bool,
        damaged: Damaged,
    ) -> None:
        super().__init__(entry, is_paged, damaged)
        self._label = server.label
        file = partial(RemoteFile, server, cache, version=entry["sha256"])
        self._open = partial(file, f"{folder}/{DATA}", self._nbytes)
        self._data = self._open(checker=self._checks)
        self._checksums = file(
            f"{folder}/{page_checksums.FILE}",
            page_checksums.file_size(self._nbytes),
            checker=_seal_checks,
        )

    def located(
        self,
        starts: Indices,
        stops: Indices,
        pool: Pool,
        used: Callable[[], tuple[Indices, Indices]] | None = None,
    ) -> tuple[np.ndarray, Indices]:
        if not (self.is_paged or self._is_all_checked) and self._nbytes > PAGE_BYTES:
            self._check_whole()
            if self._is_all_checked:  # what the cache has so far was never checked
                version = f"{self.entry['sha256']}, checked"
                self._data = self._open(checker=self._checks, version=version)
        width = self.dtype.itemsize
        with self._explaining():
            contents, places = self._data.located(starts * width, stops * width, pool)
        return contents.view(self.dtype), places // width

    def fetch(self, starts: Indices, stops: Indices, pool: Pool) -> float:
        width = self.dtype.itemsize
        return self._data.fetch(starts * width, stops * width, pool)

    def _pieces(self) -> Iterator[Bytes]:
        with self._explaining():
            yield from self._data.uncached()

    def _page_checksums(self) -> Iterator[Bytes]:
        with self._explaining():
            yield from self._checksums.uncached()

    def _checks(self, spans: Sequence[Span], run: Pool) -> list[Check]:
        if self._own_crcs is not None:
            firsts = [(a // PAGE_BYTES, page_count(b)) for a, b in spans]
            return [partial(_check_pages, self._own_crcs[a:b]) for a, b in firsts]
        if not self.is_paged:
            return [self._check_by_manifest] * len(spans)
        pages = [np.arange(*span, PAGE_BYTES) // PAGE_BYTES for span in spans]
        starts = page_checksums.places_of(np.concatenate(pages)) * CRC.itemsize
        contents, places = self._checksums.located(starts, starts + CRC.itemsize, run)
        crcs = contents.view(CRC)[places // CRC.itemsize]
        by_span = np.split(crcs, np.cumsum([len(own) for own in pages])[:-1])
        return [partial(_check_pages, expected) for expected in by_span]

    def _check_by_manifest(self, contents: bytes, crcs: Crcs) -> None:
        """The manifest's checksum can judge a reply only if that is the whole array."""
        is_whole = len(contents) == self._nbytes
        if is_whole and hashlib.sha256(contents).hexdigest() != self.entry["sha256"]:
            raise BadReply(_WRONG)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise manifest.DamagedStoreError(
                f"The store at {self._label} has been overwritten since it was opened, "
                f"or is damaged. Open it again. {error}"
            ) from None


def _check_pages(expected: Crcs, contents: bytes, crcs: Crcs) -> None:
    if not np.array_equal(crcs, expected):
        raise BadReply(_WRONG)


def _seal_checks(spans: Sequence[Span], run: Pool) -> list[Check]:
    return [partial(_check_seals, start) for start, _ in spans]


def _check_seals(offset: int, contents: bytes, crcs: Crcs) -> None:
    if not page_checksums.are_sealed(contents, offset):
        raise BadReply(_WRONG)
