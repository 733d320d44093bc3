"""Reading spans of a file at a URL, through the cache."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from jaxtyping import UInt8

from ..._core.pool import Pool, ThreadPool
from ..fingerprints import digest
from .cache import CELL_BYTES, Cache, Extent
from .server import PARALLEL_REQUESTS, Server
from .stretches import Offsets, Stretches

PAGE_BYTES = 4096  # what is fetched and checked as one
PIECE_BYTES = 1 << 21  # of a file that is read whole

Span = tuple[int, int]
Check = Callable[[bytes], None]  # it raises `BadReply`
Checker = Callable[[Sequence[Span], Pool], list[Check]]

_KEY_DIGITS = 24
_MAX_MAPS = 1 << 12  # of all files together
_NOTHING = Stretches()

# Extents stay mapped between reads, since each system call would wait for the GIL while
# other threads download.
_mapped: dict[object, Stretches] = {}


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
        self._token = object()

    def read(
        self, starts: Offsets, stops: Offsets, run: Pool
    ) -> UInt8[np.ndarray, " bytes"]:
        """The bytes of the spans, end to end."""
        at_hand = _mapped.get(self._token, _NOTHING)
        lacking = at_hand.lack(starts, stops)
        if lacking.any():
            runs = self._runs(starts[lacking], stops[lacking])
            at_hand = self._with_runs(at_hand, runs, run)
        return at_hand.read(starts, stops)

    def _with_runs(self, mapped: Stretches, runs: list[Span], run: Pool) -> Stretches:
        """Add what the cache has of `runs`, and download the rest."""
        found: dict[Extent, memoryview | None] = {}
        gaps = []
        for span in runs:
            for start, stop, extent in self._cache.pieces(self._key, *span):
                if extent is not None and extent not in found:
                    found[extent] = self._cache.read(extent)
                if extent is None or found[extent] is None:
                    gaps.append((start, stop))
        stretches = mapped.items.copy()
        stretches += [(extent.start, own) for extent, own in found.items() if own]
        if gaps:
            with _threads() as pool:
                replies = self._download(gaps, pool, run)
            for (start, _), reply in zip(gaps, replies, strict=True):
                stretches.append((start, memoryview(reply)))
        at_hand = Stretches(stretches)

        held = [at_hand, *_mapped.copy().values()]
        is_few = sum(len(own.items) for own in held) <= _MAX_MAPS
        if gaps or not is_few or at_hand.nbytes > self._cache.size:
            _mapped.clear()
        else:
            _mapped[self._token] = at_hand
        return at_hand

    def fetch(self, starts: Offsets, stops: Offsets, pool: Pool) -> float:
        """Bring spans into the cache, as far as they fit. Return their share of it."""
        _mapped.clear()  # a map holds the disk space of an evicted extent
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
        edges = [*range(0, self._size, PIECE_BYTES), self._size]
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
