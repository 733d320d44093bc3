"""The samples on their way into a store: from a reader, a source or `preprocess`."""

import abc
import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from types import NoneType

import jax
import numpy as np
from jaxtyping import PyTree, UInt32

from .._core.draws import Draws, Reseed
from .._core.fields import Fields
from .._core.pool import SERIAL, ThreadPool, user_code
from .._core.skip import Skipped
from .._order.numpy_generators import default_rngs
from .._sources import columns
from .._sources.base import Request, Source
from .._sources.calls import Calls, code_of, preprocessed, takes_rng
from .._sources.columns import Ragged
from .._sources.meanings import Meanings
from .._sources.snapshots import snapshot
from .._workers.pool import Pending, ProcessPool, results
from .stored import copying

MAX_NESTING = 100  # levels of lists and dicts in a JSON value

_SCALARS = (str, int, float, NoneType)
_PIECE_GROWTH = 4
_MAX_PIECE_SAMPLES = 1 << 16
_MAX_PIECE_OBJECTS = 256  # samples whose sizes are not known before they are read
_MAX_PIECE_BYTES = 1 << 24
_GUESSED_BYTES = 32  # for a Python number
# The first sample's index, and the samples or, if a source has them, their count.
_Piece = tuple[int, Sequence[PyTree] | int]

_MAX_PREPARED_SAMPLES = 256
_MAX_PREPARED_BYTES = 1 << 22
_PIECES_A_WORKER = 2  # in hand at once
_LEAST_PIECES = 8  # for each worker, so that they all end at about the same time


@dataclasses.dataclass(frozen=True)
class Json:
    """A value for a field of the kind `json`, even if it looks like another kind."""

    value: object


@dataclasses.dataclass(frozen=True)
class Block:
    """Many samples as columns, which are written with no Python for each."""

    columns: PyTree[np.ndarray | columns.Ragged]
    length: int


class Feed(abc.ABC):
    """An iterable of samples that has a better form of them for a store."""

    @abc.abstractmethod
    def _to_store(self) -> Iterator[PyTree | Block]:
        """Blocks, or samples whose values may be `Json`."""

    @abc.abstractmethod
    def _meanings(self) -> Meanings:
        """What the numbers in its fields mean."""


def with_json_marked(source: Source) -> Iterator[PyTree]:
    """The samples of a source, where those of JSON fields cannot pass for others."""

    def only_value(column: np.ndarray) -> object:
        column = columns.as_array(column)
        if isinstance(column, columns.JsonColumn):
            return Json(column[0])
        return column[0]

    for index in range(len(source)):
        yield jax.tree.map(only_value, source._read(Request(np.array([index])), SERIAL))


def encode_json(value: object) -> bytes:
    """JSON that gives `value` back, with arrays and tuples as lists.

    Raises:
        ValueError: With a clause that says why there is none.
    """
    text = json.dumps(_plain(value, 0), ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "surrogatepass")


def _plain(value: object, depth: int) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, _SCALARS):
        return value
    if depth == MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        raise ValueError(f"it holds a {type(value).__name__}, which JSON cannot")
    if not all(isinstance(key, str) for key in value):
        raise ValueError(f"it has the keys {list(value)}, and JSON's must be strings")
    return {key: _plain(item, depth + 1) for key, item in value.items()}


def items_of(
    data: Source | Iterable[PyTree],
    preprocess: Callable[..., PyTree] | None,
    processes: int,
    first_seed: int,
    rows: range | None = None,
) -> Generator[PyTree | Block | Skipped, None, None]:
    """The samples of `data`, in the form that is quickest to write."""
    is_source = isinstance(data, Source)
    if preprocess is not None or (is_source and not data._info.is_plain):
        yield from prepared(data, preprocess, processes, first_seed, rows)
    elif is_source:
        yield from column_blocks(data, rows)
    elif isinstance(data, Feed):
        yield from data._to_store()
    else:
        yield from data


def column_blocks(source: Source, rows: range | None = None) -> Iterator[Block]:
    """The samples of a plain source, or some consecutive ones."""
    rows = rows or range(len(source))
    pace = Pace(_MAX_PIECE_SAMPLES)
    first = rows.start
    # A block stays within one part, where a store's values need no copy.
    for end in np.cumsum(source._partitions()[-1]).clip(max=rows.stop).tolist():
        while first < end:
            indices = np.arange(first, min(first + pace.count, end))
            tree = source._read(Request(indices, "store"), SERIAL)
            yield Block(tree, len(indices))
            first += len(indices)
            columns = Fields.of(tree).values
            if any(isinstance(c, np.ndarray) and c.dtype == object for c in columns):
                pace.most = _MAX_PIECE_OBJECTS
            pace.note(len(indices), sum(map(size_of, columns)))


class Pace:
    """The number of samples to take at once. It grows from 1, as their sizes allow."""

    def __init__(self, most: int, most_bytes: int = _MAX_PIECE_BYTES) -> None:
        self.count = 1
        self.most = most
        self._most_bytes = most_bytes

    def note(self, count: int, nbytes: int) -> None:
        """So many samples had so many bytes."""
        fitting = count * self._most_bytes // max(nbytes, 1)
        self.count = max(min(_PIECE_GROWTH * count, self.most, fitting), 1)


def size_of(value: object) -> int:
    """Roughly the bytes in a sample, a value or a column."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.nbytes
    if isinstance(value, Ragged):
        return int((value.stops - value.starts).sum()) * value.values.itemsize
    if isinstance(value, str | bytes | bytearray | memoryview):
        return len(value)
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        return _GUESSED_BYTES * len(value)
    if isinstance(value, np.ndarray):
        return sum(map(size_of, value.flat))
    if isinstance(value, list | tuple):
        return sum(map(size_of, value))
    return _GUESSED_BYTES


def prepared(
    data: Source | Iterable[PyTree],
    function: Callable[..., PyTree] | None,
    processes: int,
    first_seed: int = 0,
    rows: range | None = None,
) -> Generator[PyTree, None, None]:
    """What `function` makes of each sample. It is `Skipped` where either says so.

    The draws for sample `i` have the seed `first_seed + i`. `rows` are some samples of
    a source.
    """
    source = data if isinstance(data, Source) else None
    work = _Work(source, function, first_seed)
    most = _MAX_PREPARED_SAMPLES
    if source is not None and processes:
        most = min(most, len(source) // (_LEAST_PIECES * processes))
    pace = Pace(most, _MAX_PREPARED_BYTES)
    pieces = _pieces(data, pace, rows)
    if processes:
        made = _in_workers(work, pieces, processes)
    else:
        made = (work(piece) for piece in pieces)
    with contextlib.closing(made):
        for samples, nbytes in made:
            pace.note(len(samples), nbytes)
            yield from samples


def _pieces(
    data: Source | Iterable[PyTree], pace: Pace, rows: range | None
) -> Iterator[_Piece]:
    first = rows.start if rows else 0
    if isinstance(data, Source):
        while count := min(pace.count, (rows.stop if rows else len(data)) - first):
            yield first, count
            first += count
        return
    samples = []
    nbytes = 0
    for sample in map(snapshot, data):  # a generator may refill one buffer
        samples.append(sample)
        nbytes += size_of(sample)
        if len(samples) >= pace.count or nbytes > _MAX_PREPARED_BYTES:
            yield first, samples
            first += len(samples)
            samples = []
            nbytes = 0
    if samples:
        yield first, samples


class _Work:
    """Makes the samples of a piece, and estimates the bytes that it had in hand."""

    def __init__(
        self,
        source: Source | None,
        function: Callable[..., PyTree] | None,
        first_seed: int,
    ) -> None:
        self._source = source
        self._function = function
        self._first_seed = first_seed
        self._takes_rng = function is not None and takes_rng(function)
        self._calls = Calls(function, "preprocessing")
        self._draws = Draws(partial(code_of, source, function), "sample")

    @copying()  # in a worker process too
    def __call__(self, piece: _Piece) -> tuple[Sequence[PyTree], int]:
        return self._draws.run(partial(self._attempt, piece), SERIAL)

    def _attempt(self, piece: _Piece, reseed: Reseed) -> tuple[Sequence[PyTree], int]:
        if reseed is None:
            return self._made(piece)
        first, given = piece
        samples, nbytes = [], 0
        count = given if isinstance(given, int) else len(given)
        for row, words in enumerate(_seeds(self._first_seed + first, count).tolist()):
            reseed(words)
            own = 1 if isinstance(given, int) else given[row : row + 1]
            made, size = self._made((first + row, own))
            samples += made
            nbytes += size
        return samples, nbytes

    @user_code()
    def _made(self, piece: _Piece) -> tuple[Sequence[PyTree], int]:
        first, given = piece
        count = given if isinstance(given, int) else len(given)
        reader = "store" if self._function is None else "preprocess"
        request = Request(np.arange(first, first + count), reader)
        if isinstance(given, int):
            assert self._source is not None
            samples = self._source._samples(request, SERIAL)
        else:  # the function may change them, and be called again
            samples = list(map(snapshot, given))
        nbytes = size_of(samples[-1])
        if (function := self._function) is not None:
            seeds = _seeds(self._first_seed + first, count)
            rngs = default_rngs(seeds) if self._takes_rng else None
            samples = preprocessed(
                self._calls, function, samples, rngs, request, SERIAL
            )
        return samples, count * max(nbytes, size_of(samples[-1]))


def _seeds(first: int, count: int) -> UInt32[np.ndarray, "count 2"]:
    """To NumPy, each is the same seed as its first word alone."""
    seeds = np.zeros((count, 2), np.uint32)
    seeds[:, 0] = np.arange(first, first + count)
    return seeds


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
