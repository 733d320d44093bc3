"""Fetching what the coming steps will read from a URL, before they read it."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.chunk import Chunk, Stage
from .._core.pool import Pool, ThreadPool, user_code
from .._order.base import Order
from .._order.samplers import BlockShuffle
from .._order.samplers.protocol import AbstractShippedSampler
from .._sources.base import Indices, Request, Source
from .._store.remote.services import PARALLEL_REQUESTS
from .stats import Meter

# A round doubles while it is quick and small. The last two are shares of the cache.
_MAX_ROUND_ROWS = 1 << 14
_QUICK_SECONDS = 1.0
_SMALL = 0.05
_LEAVES_ROOM = 0.4  # for the next round


class Round(NamedTuple):
    """Samples that are fetched together, so that neighbours share a request."""

    first_step: int  # that reads any of them
    indices: Indices


def in_windows(
    order: Order, chunks: Iterator[Chunk], rows: np.ndarray
) -> Iterator[Round]:
    """The samples of each of the sampler's windows or, without those, of each step.

    Each of `chunks` has one step, and these `rows` of it.
    """
    length, batch_size, _, sampler, _ = order.basis

    def pieces() -> Iterator[tuple[object, Round]]:
        for chunk in chunks:
            (step,) = chunk.steps
            epoch, step_in_epoch = divmod(step, len(order))
            indices = np.clip(chunk.slots.to_read, 0, length - 1)
            windows = None
            if isinstance(sampler, AbstractShippedSampler):
                windows = sampler._windows_at(step_in_epoch * batch_size + rows)
            if windows is None:
                yield step, Round(step, indices)
                continue
            for window in np.unique(windows).tolist():
                yield (epoch, window), Round(step, indices[windows == window])

    for _, group in itertools.groupby(pieces(), key=lambda pair: pair[0]):
        yield _merged([piece for _, piece in group])


def _merged(rounds: list[Round]) -> Round:
    return Round(rounds[0].first_step, np.concatenate([own.indices for own in rounds]))


def advice_on_order(source: Source, order: Order, shuffle: bool) -> str | None:
    """What `stats()` says of a shuffle that reads each row group again and again."""
    groups = source._info.row_groups
    sampler = order.basis.sampler
    is_scattered = (shuffle or sampler is not None) and not isinstance(
        sampler, BlockShuffle
    )
    if groups is None or groups.share >= 1 or not is_scattered:
        return None
    rows = groups.edges[-1] / (len(groups.edges) - 1)
    return (
        f"Memory holds {groups.share:.0%} of the table's row groups, so this order "
        f"reads it up to {max(rows * (1 - groups.share), 2):,.0f} times an epoch. Pass "
        "`sampler=eql.BlockShuffle(source)`, or pack the table."
    )


class FetchAhead(Stage):
    """Holds a chunk until its samples are in the cache, and fetches the next round.

    Args:
        source: One with samples at a URL.
        windows: What `in_windows` gives for the run. A round is one or more of them.
        in_background: Whether to work ahead of the chunks.
        meter: It is told if the cache is too small.
    """

    name = "read"

    def __init__(
        self,
        source: Source,
        windows: Iterator[Round],
        in_background: bool,
        meter: Meter,
    ) -> None:
        self._source = source
        self._windows = windows
        self._in_background = in_background
        self._meter = meter
        self._pool = ThreadPool(PARALLEL_REQUESTS)
        self._least_rows = 1
        self._has_begun = False
        self._coming: Round | None = None
        self._under_way: Future[float] | None = None

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if not self._has_begun:
            self._has_begun = True
            self._coming = self._next_round()
        while self._coming is not None and self._coming.first_step <= chunk.steps[-1]:
            with user_code():
                if self._under_way is None:
                    share = self._fetch(self._coming)
                else:
                    share = self._under_way.result()
            self._coming = self._next_round()
            self._under_way = None
            if self._coming and self._in_background and share <= _LEAVES_ROOM:
                fetch = partial(self._fetch, self._coming)
                self._under_way = self._pool.submit(fetch, at_least=1)
        return chunk

    def close(self) -> None:
        self._pool.close()

    def _next_round(self) -> Round | None:
        windows = []
        count = 0
        while count < self._least_rows and (window := next(self._windows, None)):
            windows.append(window)
            count += len(window.indices)
        return _merged(windows) if windows else None

    def _fetch(self, wanted: Round) -> float:
        start = time.perf_counter()
        try:
            share = self._source._fetch(Request(np.unique(wanted.indices)), self._pool)
        except (OSError, ValueError):
            return 0.0  # reading tries again, and raises at the step that is at fault
        if share <= _SMALL and time.perf_counter() - start < _QUICK_SECONDS:
            self._least_rows = min(2 * len(wanted.indices), _MAX_ROUND_ROWS)
        if share > _LEAVES_ROOM and self._meter.advice is None:
            self._meter.advice = (
                f"The samples that are read together fill {share:.0%} of the cache, so "
                "the next ones cannot be fetched ahead. Raise `cache_size`, or lower "
                "the sampler's `window`."
            )
        return share
