"""Making the samples for a store in order, with a user's function and on many cores."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import PyTree

from ..._core.pool import SERIAL, ThreadPool
from ..._core.skip import Skip, Skipped
from ..._workers.pool import Pending, ProcessPool, results
from ..base import Source, blame
from ..snapshots import snapshot
from .copying import Pace, size_of

Function = Callable[..., PyTree]

# The first sample's index, and the samples or, if a source has them, their count.
_Piece = tuple[int, Sequence[PyTree] | int]

_MAX_PIECE_SAMPLES = 256
_MAX_PIECE_BYTES = 1 << 22
_PIECES_A_WORKER = 2  # in hand at once
_LEAST_PIECES = 8  # for each worker, so that they all end at about the same time


def prepared(
    data: Source | Iterable[PyTree], function: Function | None, processes: int
) -> Generator[PyTree, None, None]:
    """What `function` makes of each sample. It is `Skipped` where either says so."""
    source = data if isinstance(data, Source) else None
    work = _Work(source, function)
    most = _MAX_PIECE_SAMPLES
    if source is not None and processes:
        most = min(most, len(source) // (_LEAST_PIECES * processes))
    pace = Pace(most, _MAX_PIECE_BYTES)
    pieces = _pieces(data, pace)
    if processes:
        made = _in_workers(work, pieces, processes)
    else:
        made = (work(piece) for piece in pieces)
    with contextlib.closing(made):
        for samples, nbytes in made:
            pace.note(len(samples), nbytes)
            yield from samples


def _pieces(data: Source | Iterable[PyTree], pace: Pace) -> Iterator[_Piece]:
    first = 0
    if isinstance(data, Source):
        while count := min(pace.count, len(data) - first):
            yield first, count
            first += count
        return
    snapshots = map(snapshot, data)  # a generator may refill one buffer
    while samples := list(itertools.islice(snapshots, pace.count)):
        yield first, samples
        first += len(samples)


class _Work:
    """Makes the samples of a piece, and estimates the bytes that it had in hand."""

    def __init__(self, source: Source | None, function: Function | None) -> None:
        self._source = source
        self._function = function
        self._takes_rng = function is not None and _takes_rng(function)

    def __call__(self, piece: _Piece) -> tuple[Sequence[PyTree], int]:
        first, samples = piece
        if isinstance(samples, int):
            assert self._source is not None
            samples = self._source._samples(np.arange(first, first + samples), SERIAL)
        nbytes = size_of(samples[-1])
        if self._function is not None:
            samples = [self._made(*pair) for pair in enumerate(samples, first)]
        return samples, len(samples) * max(nbytes, size_of(samples[-1]))

    def _made(self, index: int, sample: PyTree) -> PyTree:
        assert self._function is not None
        if isinstance(sample, Skipped):
            return sample
        options = {"rng": np.random.default_rng(index)} if self._takes_rng else {}
        with blame(f"preprocessing sample {index}"):
            try:
                result = self._function(sample, **options)
            except Skip as skip:
                return Skipped(str(skip))
            if result is None:
                raise TypeError("`preprocess` returned None, and not a sample.")
            return snapshot(result)


def _takes_rng(function: Function) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:  # some compiled functions do not say
        return False


def _in_workers(
    work: _Work, pieces: Iterator[_Piece], processes: int
) -> Generator[tuple[Sequence[PyTree], int], None, None]:
    pending = collections.deque[Pending]()
    with (
        contextlib.closing(ProcessPool(work, processes)) as workers,
        contextlib.closing(ThreadPool(1)) as run,
    ):
        for piece in pieces:
            held = f"the samples from {piece[0]} on"
            pending.append(workers.submit(piece, held, run))
            if len(pending) >= _PIECES_A_WORKER * processes:
                yield from results([pending.popleft()], run)
        while pending:
            yield from results([pending.popleft()], run)
