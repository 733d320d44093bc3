"""Making one column of several, each of which has some of its rows."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.buffers import empty
from .columns import JsonColumn, Ragged, as_array, objects

_JOINED_BYTES = 1 << 18  # for less, two copies are quicker than a call for each piece


def interleaved(rows: Sequence[Any], trees: Iterable[PyTree]) -> PyTree:
    """The columns that have those of each tree at its `rows`.

    A column has objects if its pieces differ in their dtypes or their numbers of axes.
    """
    trees = iter(trees)
    first, structure = jax.tree.flatten(next(trees))
    count = sum(map(len, rows))
    growing = [_Column(count, rows[0], piece) for piece in first]
    for own, tree in zip(rows[1:], trees, strict=True):
        for column, piece in zip(growing, structure.flatten_up_to(tree), strict=True):
            column.add(own, piece)
    return structure.unflatten(column.whole() for column in growing)


class _Column:
    """In a large one, each piece is put in place at once, and its memory used again."""

    def __init__(self, count: int, rows: np.ndarray, first: Any) -> None:
        self._rows: list[np.ndarray] = []  # of the pieces that wait
        self._pieces: list[Any] = []
        self._placed: list[np.ndarray] = []  # the rows of the others
        self._form = None
        is_numbers = type(first) is np.ndarray and not first.dtype.hasobject
        if is_numbers and count * first[:1].nbytes > _JOINED_BYTES:
            self._form = _form_of(first)
            self._array = empty((count, *first.shape[1:]), first.dtype, reuse=True)
            # With a row as one item, NumPy places them twice as fast.
            self._by_row = self._array.reshape(-1).view((np.void, first[:1].nbytes))
        self.add(rows, first)

    def add(self, rows: np.ndarray, piece: Any) -> None:
        if self._form is None or _form_of(piece) != self._form:
            self._rows.append(rows)
            self._pieces.append(piece)
        else:
            self._by_row.put(rows, piece.ravel().view(self._by_row.dtype), "clip")
            self._placed.append(rows)

    def whole(self) -> np.ndarray | Ragged:
        if not self._pieces:
            return self._array
        if self._placed:
            self._rows.append(np.concatenate(self._placed))
            self._pieces.append(self._array[self._rows[-1]])
        rows = np.concatenate(self._rows)
        order = np.empty(len(rows), np.int64)
        order[rows] = np.arange(len(rows))
        return _in_order(self._pieces, order)


def _form_of(piece: Any) -> tuple[object, ...] | None:
    return (piece.shape[1:], piece.dtype) if type(piece) is np.ndarray else None


def _in_order(pieces: Sequence[Any], order: np.ndarray) -> np.ndarray | Ragged:
    """Those rows of the pieces, end to end."""
    forms = set(map(_form_of, pieces))
    if len(forms) == 1 and None not in forms:
        column = empty((len(order), *pieces[0].shape[1:]), pieces[0].dtype, reuse=True)
        return _end_to_end(pieces).take(order, axis=0, out=column, mode="clip")
    if Ragged in map(type, pieces) and (whole := Ragged.joined(pieces)) is not None:
        return whole[order]
    pieces = list(map(as_array, pieces))
    column = objects([value for piece in pieces for value in piece])[order]
    is_json = any(isinstance(piece, JsonColumn) for piece in pieces)
    return column.view(JsonColumn) if is_json else column


def _end_to_end(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, which would give up the GIL for each, and wait for it."""
    first = arrays[0]
    if first.dtype.kind not in "biuf":
        return np.concatenate(arrays)
    items = b"".join(cast(Any, map(np.ascontiguousarray, arrays)))
    return np.ndarray((sum(map(len, arrays)), *first.shape[1:]), first.dtype, items)
