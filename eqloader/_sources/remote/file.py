"""Reading spans of a file at a URL, through the cache."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from jaxtyping import Int

from ..._core.pool import Pool, ThreadPool
from ..fingerprints import digest
from .cache import CELL_BYTES, Cache
from .server import PARALLEL_REQUESTS, Server

PAGE_BYTES = 4096  # what is fetched and checked as one

Offsets = Int[np.ndarray, " spans"]
Span = tuple[int, int]
Check = Callable[[bytes], None]  # it raises `BadReply`
Checker = Callable[[Sequence[Span], Pool], list[Check]]

_KEY_DIGITS = 24


class RemoteFile:
    """A file that never changes. It is fetched in whole pages.

    Args:
        server: Where it is.
        cache: Where its ranges go, once they are checked.
        name: Its path on the server.
        size: Its number of bytes.
        version: With `name`, this tells it from every other file.
        checker: Gives a check for each of some spans of whole pages.
    """

    def __init__(
        self,
        server: Server,
        cache: Cache,
        name: str,
        size: int,
        version: str,
        checker: Checker,
    ) -> None:
        self._server = server
        self._cache = cache
        self._name = name
        self._size = size
        self._key = digest([name, version])[:_KEY_DIGITS]
        self._checker = checker

    def read(self, starts: Offsets, stops: Offsets, run: Pool) -> bytearray:
        """The bytes of the spans, end to end."""
        runs = self._runs(starts, stops)
        found: dict[Span, bytes | None] = {}
        for span in runs:
            for start, stop, extent in self._cache.pieces(self._key, *span):
                found[start, stop] = extent and self._cache.read(extent, start, stop)
        if gaps := [span for span, contents in found.items() if contents is None]:
            with _threads() as pool:
                found.update(zip(gaps, self._download(gaps, pool, run), strict=True))

        # Runs that a cell's edge has parted are next to each other here.
        pages = memoryview(b"".join(filter(None, found.values())))
        run_starts, run_stops = np.array(runs or [(0, 0)]).T
        places = np.cumsum(run_stops - run_starts) - run_stops
        shifts = places[np.searchsorted(run_starts, starts, side="right") - 1]
        spans = zip((starts + shifts).tolist(), (stops + shifts).tolist(), strict=True)
        return bytearray().join([pages[start:stop] for start, stop in spans])

    def fetch(self, starts: Offsets, stops: Offsets, pool: Pool) -> float:
        """Bring spans into the cache, as far as they fit. Return their share of it."""
        total = 0
        gaps = []
        for span in self._runs(starts, stops):
            total += span[1] - span[0]
            if total <= self._cache.size:
                gaps += self._gaps(span)
        self._download(gaps, pool, pool, keep=False)
        return total / self._cache.size

    def uncached(self) -> Iterator[bytes]:
        """The whole file in pieces, straight from the server and unchecked."""
        edges = [*range(0, self._size, CELL_BYTES), self._size]
        spans = list(itertools.pairwise(edges))
        read = partial(self._server.read, self._name)
        with _threads() as pool:
            for first in range(0, len(spans), pool.size):
                yield from pool.map(read, spans[first : first + pool.size])

    def _runs(self, starts: Offsets, stops: Offsets) -> list[Span]:
        """The stretches of pages that the spans touch, in order and cut at cells."""
        is_filled = stops > starts
        if not is_filled.any():
            return []
        firsts = np.sort(starts[is_filled]) // PAGE_BYTES * PAGE_BYTES
        ends = -(-np.sort(stops[is_filled]) // PAGE_BYTES) * PAGE_BYTES
        has_gap = firsts[1:] > ends[:-1]
        firsts = firsts[np.append(True, has_gap)]
        ends = np.minimum(ends[np.append(has_gap, True)], self._size)
        runs = []
        for start, end in zip(firsts.tolist(), ends.tolist(), strict=True):
            while start < end:
                stop = min(end, start - start % CELL_BYTES + CELL_BYTES)
                runs.append((start, stop))
                start = stop
        return runs

    def _gaps(self, span: Span) -> list[Span]:
        """What the cache lacks of a run. It is told to keep the rest."""
        gaps = []
        for start, stop, extent in self._cache.pieces(self._key, *span):
            if extent is None or not self._cache.keep(extent):
                gaps.append((start, stop))
        return gaps

    def _download(
        self, spans: Sequence[Span], pool: Pool, run: Pool, keep: bool = True
    ) -> list[bytes]:
        """Fetch, check and cache spans. Without `keep`, they come back empty."""
        if not spans:
            return []
        checks = self._checker(spans, run)

        def download(number: int) -> bytes:
            run.raise_if_stopped()
            span = spans[number]
            contents = self._server.read(self._name, span, checks[number], run)
            self._cache.put(self._key, span[0], contents)
            return contents if keep else b""

        return pool.map(download, range(len(spans)))


def _threads() -> contextlib.closing[ThreadPool]:
    return contextlib.closing(ThreadPool(PARALLEL_REQUESTS))
