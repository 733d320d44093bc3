"""One of a store's arrays at a URL, whose pages are checked as they are fetched."""

import contextlib
import hashlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from jaxtyping import UInt8

from ..._core.buffers import empty
from ..._core.pool import Pool, ThreadPool
from ..._sources.base import Indices
from ..._sources.fingerprints import digest
from ..._sources.pages import (
    CRC,
    PAGE_BYTES,
    Bytes,
    Crcs,
    Offsets,
    Pages,
    crcs_of,
    distinct,
    match,
    page_count,
    pages_under,
    runs_of,
)
from .. import manifest
from ..arrays import DATA, FILE, ArrayEntry, are_sealed, file_size, places_of
from ..stored import Damaged, StoredArray
from .cache import CELL_BYTES, Cache, Piece
from .server import BadReply, Server
from .services import PARALLEL_REQUESTS

PIECE_BYTES = 1 << 21  # of a file that is read whole

Span = tuple[int, int]
Check = Callable[[bytes, Crcs], None]  # of a reply and its CRCs. It raises `BadReply`.
_WRONG = "the bytes do not match their checksum. Run `eqloader verify` on the store"


Checker = Callable[[Sequence[Span], Pool], list[Check]]
Buffer = UInt8[np.ndarray, " bytes"]

_KEY_DIGITS = 24
_MOST_HELD_OF_A_FILE = 1 << 26
_MOST_HELD_IN_ALL = 1 << 28
_MOST_OF_A_ROUND = _MOST_HELD_IN_ALL // 2


class RemoteFile:
    """One version of a file. It is fetched in whole pages.

    Whatever is read is copied into the process's own memory and checked there, so
    nothing that happens to the cache can change it.

    Args:
        server: Where it is.
        cache: Where its ranges go, once they are checked.
        name: Its path on the server.
        size: Its number of bytes.
        version: With `name`, this tells it from every other file.
        checker: Gives a check for each of some spans of whole pages.
        mark: The server's for this version, if others may overwrite the file.

    Attributes:
        key: It changes with the file.
    """

    def __init__(
        self,
        server: Server,
        cache: Cache,
        name: str,
        size: int,
        version: str,
        checker: Checker,
        mark: str | None = None,
    ) -> None:
        self._mark = mark
        self._server = server
        self._cache = cache
        self._name = name
        self._size = size
        self.key = digest([name, version, PAGE_BYTES])[:_KEY_DIGITS]
        self._checker = checker
        self._held: _HeldPages | None = None
        self._rounds = _Rounds()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_held": None}

    def located(
        self, starts: Offsets, stops: Offsets, run: Pool
    ) -> tuple[Buffer, Offsets]:
        """Whole pages that hold the spans, and where each span starts in them."""
        if self._held is None and _HeldPages.has_room_for(self._size):
            self._held = _HeldPages(self._size)
        if (held := self._held) is not None:
            if len(pages := held.lacking(starts, stops)):
                held.add(pages, self._load(pages, run))
            return held.contents, starts
        wanted = pages_under(starts, stops)
        for own in self._rounds:
            if own.has(wanted):
                return own.contents, _places(own.pages, starts)
        pages = distinct(wanted)
        return self._load(pages, run), _places(pages, starts)

    def _load(self, pages: Pages, run: Pool, pool: Pool | None = None) -> Buffer:
        """Some distinct pages, end to end, from the cache or else from the server."""
        buffer = empty((len(pages) * PAGE_BYTES,), np.dtype(np.uint8), reuse=True)
        crcs = np.zeros(len(pages), CRC)
        pieces = self._pieces(pages)
        edges = np.cumsum([0, *(piece.stop - piece.start for piece in pieces)])
        filled = buffer[: edges[-1]]
        places = dict(zip(pieces, edges.tolist(), strict=False))

        def download(gaps: list[Piece]) -> None:
            def keep(number: int, contents: bytes, own: Crcs) -> None:
                at = places[gaps[number]]
                buffer.data[at : at + len(contents)] = contents
                crcs[at // PAGE_BYTES :][: len(own)] = own

            with contextlib.nullcontext(pool) if pool else _threads() as threads:
                self._download([gap[:2] for gap in gaps], threads, run, keep)

        download(self._cache.read(places, buffer.data, crcs))
        if not match([filled], crcs):
            is_wrong = crcs_of(filled) != crcs
            wrong = np.logical_or.reduceat(is_wrong, edges[:-1] // PAGE_BYTES)
            damaged = list(itertools.compress(pieces, wrong))
            self._cache.discard(damaged)
            download(damaged)
        return buffer

    def fetch(self, starts: Offsets, stops: Offsets, pool: Pool) -> float:
        """Bring spans into the cache, as far as they fit. Return their share of it."""
        pages = distinct(pages_under(starts, stops))
        share = len(pages) * PAGE_BYTES / self._cache.size
        if self._held is not None:
            pages = self._held.lacking(starts, stops)
        pieces = self._pieces(pages[: self._cache.size // PAGE_BYTES])
        extents = dict.fromkeys(piece.extent for piece in pieces)
        kept = {extent for extent in extents if extent and self._cache.keep(extent)}
        gaps = [(start, stop) for start, stop, extent in pieces if extent not in kept]
        is_large = self._size > _MOST_HELD_OF_A_FILE
        if is_large and 0 < len(pages) * PAGE_BYTES <= _MOST_OF_A_ROUND and share < 1:
            self._rounds.add(_Round(pages, self._load(pages, pool, pool)))
        else:
            self._download(gaps, pool, pool)
        return share

    def uncached(self) -> Iterator[bytes]:
        """The whole file in pieces, straight from the server and unchecked."""
        edges = [*range(0, self._size, PIECE_BYTES), self._size]
        spans = list(itertools.pairwise(edges))
        read = partial(self._server.read, self._name)
        with _threads() as pool:
            for first in range(0, len(spans), pool.size):
                yield from pool.map(read, spans[first : first + pool.size])

    def _pieces(self, pages: Pages) -> list[Piece]:
        """Distinct pages as the extents that have them, and the gaps between those."""
        firsts, ends = runs_of(pages, CELL_BYTES // PAGE_BYTES)
        starts = (firsts * PAGE_BYTES).tolist()
        stops = np.minimum(ends * PAGE_BYTES, self._size).tolist()
        return self._cache.pieces(self.key, zip(starts, stops, strict=True))

    def _download(
        self,
        spans: Sequence[Span],
        pool: Pool,
        run: Pool,
        keep: Callable[[int, bytes, Crcs], None] | None = None,
    ) -> None:
        """Fetch, check and cache spans. `keep` gets each one's number and reply."""
        if not spans:
            return
        checks = self._checker(spans, run)

        def download(number: int) -> None:
            def checked(contents: bytes) -> tuple[bytes, Crcs]:
                crcs = crcs_of(contents)
                checks[number](contents, crcs)
                return contents, crcs

            run.raise_if_stopped()
            reply = self._server.read_as(
                checked, self._name, spans[number], run, self._mark
            )
            self._cache.put(self.key, spans[number][0], *reply)
            if keep is not None:
                keep(number, *reply)

        pool.map(download, range(len(spans)))


def _places(pages: Pages, offsets: Offsets) -> Offsets:
    """How many bytes of some distinct pages come before each offset of their file."""
    own, within = np.divmod(offsets, PAGE_BYTES)
    before = pages.searchsorted(own)
    is_there = pages.searchsorted(own, side="right") > before
    return before * PAGE_BYTES + within * is_there


class _HeldPages:
    """The pages of a small file that have been read, each at its own place.

    Labels, offsets and checksums are read a few bytes at a time, again and again.
    """

    _room = _MOST_HELD_IN_ALL  # threads that race can put this only a little off

    def __init__(self, size: int) -> None:
        self._pages = np.zeros((page_count(size), PAGE_BYTES), np.uint8)
        self._is_held = np.zeros(len(self._pages), bool)
        self.contents = self._pages.reshape(-1)
        self.contents.flags.writeable = False
        self._make_room(-size)
        weakref.finalize(self, self._make_room, size)

    @classmethod
    def has_room_for(cls, size: int) -> bool:
        return size <= min(_MOST_HELD_OF_A_FILE, cls._room)

    @classmethod
    def _make_room(cls, size: int) -> None:
        cls._room += size

    def lacking(self, starts: Offsets, stops: Offsets) -> Pages:
        pages = pages_under(starts, stops)
        return distinct(pages[~self._is_held[pages]])

    def add(self, pages: Pages, contents: Buffer) -> None:
        self._pages[pages] = contents.reshape(-1, PAGE_BYTES)
        self._is_held[pages] = True


class _Round:
    """Pages that were fetched ahead, end to end."""

    def __init__(self, pages: Pages, contents: Buffer) -> None:
        self.pages = pages
        self.contents = contents
        contents.flags.writeable = False

    def has(self, pages: Pages) -> bool:
        return np.array_equal(
            self.pages.take(self.pages.searchsorted(pages), mode="clip"), pages
        )


class _Rounds:
    """A file's latest two. From the cache, each sample would cost a read of its own."""

    _all: ClassVar = weakref.WeakSet["_Rounds"]()
    _lock = threading.Lock()
    _clock = itertools.count()

    def __init__(self) -> None:
        self._rounds: list[_Round] = []
        self._time = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Rounds, ()

    def __iter__(self) -> Iterator[_Round]:
        return iter(self._rounds)

    def add(self, latest: _Round) -> None:
        """The files that were fetched from longest ago make room."""
        with self._lock:
            self._rounds = [*self._rounds[-1:], latest]
            self._time = next(self._clock)
            self._all.add(self)
            room = _MOST_HELD_IN_ALL
            for other in sorted(self._all, key=lambda own: -own._time):
                room -= sum(own.contents.nbytes for own in other)
                if room < 0:
                    other._rounds = []
                    self._all.remove(other)


def _threads() -> contextlib.closing[ThreadPool]:
    return contextlib.closing(ThreadPool(PARALLEL_REQUESTS))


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
            f"{folder}/{FILE}",
            file_size(self._nbytes),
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
        starts = places_of(np.concatenate(pages)) * CRC.itemsize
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
    if not are_sealed(contents, offset):
        raise BadReply(_WRONG)
