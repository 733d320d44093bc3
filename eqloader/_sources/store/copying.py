"""Reading the columns of a dataset in pieces of a bounded size, for a new store."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.fields import Fields
from ..._core.pool import SERIAL
from ..base import Indices, Source, common_length
from ..views.concatenate import joined_unchanged
from ..views.subset import as_stretch
from .feed import Block
from .parts import StoredColumn
from .reader import Store, parts_of
from .varying import Flat, VaryingColumn

_PIECE_GROWTH = 4
_MAX_PIECE_SAMPLES = 1 << 16
_MAX_PIECE_OBJECTS = 256  # samples whose sizes are not known before they are read
_MAX_PIECE_BYTES = 1 << 24
_GUESSED_BYTES = 32  # for a Python number


class Stretch(NamedTuple):
    """Consecutive samples of one part of a store."""

    fields: PyTree[StoredColumn]
    names: VaryingColumn | None
    rows: range


def stretches_of(source: Source) -> list[Stretch] | None:
    """The stretches that `source` is made of, if it is nothing but those."""
    whole, rows = as_stretch(source)
    if isinstance(whole, Store):
        found = [
            Stretch(fields, names, range(common_length(fields)))
            for fields, names in parts_of(whole)
        ]
        return _within(found, rows)
    found = []
    for part in joined_unchanged(whole):
        own = stretches_of(part)
        if own is None:
            return None
        found += own
    return _within(found, rows) if found else None


def _within(stretches: list[Stretch], wanted: range) -> list[Stretch]:
    kept = []
    first = 0
    for fields, names, rows in stretches:
        own = rows[max(wanted.start - first, 0) : max(wanted.stop - first, 0)]
        kept.append(Stretch(fields, names, own))
        first += len(rows)
    return kept


def stored_blocks(stretches: list[Stretch], with_names: bool) -> Iterator[Block]:
    """Blocks that are copied with no Python for each sample."""
    for fields, names, rows in stretches:
        leaves, structure = jax.tree.flatten(fields)
        count = 1
        while rows:
            indices = np.arange(rows.start, min(rows.start + count, rows.stop))
            sizes = np.cumsum(sum(_nbytes(leaf, indices) for leaf in leaves))
            indices = indices[: max(np.searchsorted(sizes, _MAX_PIECE_BYTES), 1)]
            tree = structure.unflatten([_stored(leaf, indices) for leaf in leaves])
            own_names = names.flat(indices, SERIAL) if names and with_names else None
            yield Block(tree, len(indices), own_names)
            rows = rows[len(indices) :]
            count = min(_PIECE_GROWTH * len(indices), _MAX_PIECE_SAMPLES)


def _nbytes(column: StoredColumn, indices: Indices) -> np.ndarray:
    if isinstance(column, VaryingColumn):
        return column.nbytes(indices)
    starts, stops = column.array.spans_of(indices)
    return (stops - starts) * column.array.dtype.itemsize


def _stored(column: StoredColumn, indices: Indices) -> np.ndarray | Flat:
    if isinstance(column, VaryingColumn):
        return column.flat(indices, SERIAL)
    array = column.array
    start, stop = array.spans_of(indices[:1], len(indices))
    values, (at,) = array.located(start, stop, SERIAL)
    return values[at : at + stop[0] - start[0]].reshape(len(indices), *array.shape[1:])


def column_blocks(source: Source) -> Iterator[Block]:
    """The samples of any vectorised source."""
    pace = Pace(_MAX_PIECE_SAMPLES)
    first = 0
    while first < len(source):
        indices = np.arange(first, min(first + pace.count, len(source)))
        tree = source._columns(indices, SERIAL)
        yield Block(tree, len(indices))
        first += len(indices)
        columns = Fields.of(tree).values
        if any(
            getattr(column, "dtype", None) == np.dtype(object) for column in columns
        ):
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
