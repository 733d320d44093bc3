"""Making the samples for a store in order, with a user's function and on many cores."""

import collections
import contextlib
import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import PyTree

from ..._core.pool import SERIAL, ThreadPool
from ..._core.skip import Skip, Skipped
from ..._workers.pool import Pending, ProcessPool, results
from ..base import Source, blame
from ..snapshots import snapshot
from .copying import Pace, size_of
from .stored import copying

# The first sample's index, and the samples or, if a source has them, their count.
_Piece = tuple[int, Sequence[PyTree] | int]

_MAX_PIECE_SAMPLES = 256
_MAX_PIECE_BYTES = 1 << 22
_PIECES_A_WORKER = 2  # in hand at once
_LEAST_PIECES = 8  # for each worker, so that they all end at about the same time


class Preprocess:
    """A user's function. Sample `i` gets the seed `first_seed + i`, if it takes one."""

    def __init__(self, function: Callable[..., PyTree], first_seed: int) -> None:
        self._function = function
        self._first_seed = first_seed
        self.takes_rng = _takes_rng(function)

    def __call__(self, index: int, sample: PyTree) -> PyTree:
        if isinstance(sample, Skipped):
            return sample
        options = {}
        if self.takes_rng:
            options["rng"] = np.random.default_rng(self._first_seed + index)
        with blame(f"preprocessing sample {index}"):
            try:
                result = self._function(sample, **options)
            except Skip as skip:
                return Skipped(str(skip))
            if result is None:
                raise TypeError("`preprocess` returned None, and not a sample.")
            return snapshot(result)


def prepared(
    data: Source | Iterable[PyTree], function: Preprocess | None, processes: int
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
    samples = []
    nbytes = 0
    for sample in map(snapshot, data):  # a generator may refill one buffer
        samples.append(sample)
        nbytes += size_of(sample)
        if len(samples) >= pace.count or nbytes > _MAX_PIECE_BYTES:
            yield first, samples
            first += len(samples)
            samples = []
            nbytes = 0
    if samples:
        yield first, samples


class _Work:
    """Makes the samples of a piece, and estimates the bytes that it had in hand."""

    def __init__(self, source: Source | None, function: Preprocess | None) -> None:
        self._source = source
        self._function = function

    @copying()  # in a worker process too
    def __call__(self, piece: _Piece) -> tuple[Sequence[PyTree], int]:
        first, samples = piece
        if isinstance(samples, int):
            assert self._source is not None
            samples = self._source._samples(np.arange(first, first + samples), SERIAL)
        nbytes = size_of(samples[-1])
        if self._function is not None:
            samples = [self._function(*pair) for pair in enumerate(samples, first)]
        return samples, len(samples) * max(nbytes, size_of(samples[-1]))


def _takes_rng(function: Callable[..., PyTree]) -> bool:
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
