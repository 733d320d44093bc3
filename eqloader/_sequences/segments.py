"""Laying pieces of documents end to end in rows, with `segment_ids` and `positions`."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Int, Int32, PyTree

from .._core.buffers import empty
from .._core.fields import Fields, FieldType, describe
from .._sources.base import Indices, Request
from .._sources.columns import Ragged, is_numeric
from .._sources.cuts import Cuts
from .._sources.view import Route
from .survey import Survey

_Numbers = Int[np.ndarray, " segments"]

_BARE = "tokens"  # the name for a document that is a bare array
_ADDED = ("segment_ids", "positions")
_INT32 = np.dtype(np.int32)


class Segments(NamedTuple):
    """The pieces that fill some rows, row by row. None is empty, and no row is.

    Attributes:
        rows: The row that each is in, counted among those rows.
        documents: The document that it is from.
        starts: Where it starts there.
        lengths: Its number of items.
    """

    rows: _Numbers
    documents: _Numbers
    starts: _Numbers
    lengths: _Numbers

    def places(self) -> _Numbers:
        """The number of each within its row, from 0."""
        return counted_within(np.bincount(self.rows))


def counted_within(sizes: Int[np.ndarray, " runs"]) -> Int[np.ndarray, " items"]:
    """`arange(size)` for each of `sizes`, end to end."""
    firsts = np.cumsum(sizes) - sizes
    return np.arange(sizes.sum()) - np.repeat(firsts, sizes)


class RowMaker:
    """Reads segments into rows, whose free places are 0.

    Args:
        survey: The documents'.
        length: The number of items in a row.
        max_segments: The number of places in a row for a field with one value a
            document. With `None` such fields are left out, as text always is.
    """

    def __init__(self, survey: Survey, length: int, max_segments: int | None) -> None:
        self._survey = survey
        self._length = length
        self._types: dict[str, FieldType] = {}  # of a row
        for name, kind in survey.types.items():
            count = length if name in survey.cut else max_segments
            if count is not None and is_numeric(kind.dtype):
                self._types[name] = FieldType(kind.dtype, (count, *kind.shape))
        _check_names(survey.types)

    def known(self) -> dict[str, Any]:
        """The types and the meanings of the rows, as a `View` takes them."""
        added = FieldType(_INT32, (self._length,))
        types = self._as_row(self._types, added, added)
        kept = {"", *self._types}
        meanings = {n: own for n, own in self._survey.meanings().items() if n in kept}
        if self._survey.types.names == [""] and "" in meanings:
            meanings[_BARE] = meanings[""]
        return {"types": types, "meanings": meanings}

    def route(self, segments: Segments, request: Request) -> Route:
        """That of the rows that hold `segments`."""
        starts = segments.starts[:, None]
        cuts = Cuts(self._survey.cut, starts, starts + segments.lengths[:, None])
        asked = self._survey.ask(request, segments.documents, cuts)
        return Route([asked], functools.partial(self._rows, segments))

    def _rows(self, segments: Segments, tree: PyTree) -> dict[str, PyTree[np.ndarray]]:
        pieces = Fields.of(tree)
        places = segments.places()
        segment_ids, positions = _numbered(segments, places, self._length)
        made = {}
        for name, kind in self._types.items():
            shape = cast(tuple[int, ...], (len(segment_ids), *kind.shape))
            column = empty(shape, kind.dtype, reuse=True)
            column[...] = 0
            if name in self._survey.cut:
                column[segment_ids > 0] = _items(name, pieces[name], kind, segments)
            else:
                _check_values(name, pieces[name], kind, segments.documents)
                column[segments.rows, places] = list(pieces[name])
            made[name] = column
        return self._as_row(made, segment_ids, positions)

    def _as_row(self, kept: Mapping[str, object], *added: object) -> dict[str, PyTree]:
        types = self._survey.types
        tree = types.with_values(map(kept.get, types.names)).tree()
        if not isinstance(tree, dict):
            tree = {_BARE: tree}
        return _without_none(tree) | dict(zip(_ADDED, added, strict=True))


def _check_names(types: Fields) -> None:
    tree = types.tree()
    if isinstance(tree, tuple):
        raise TypeError(
            "A row is a dict, so documents must be dicts or bare arrays, but they are "
            "tuples. Name the fields, as in `{'tokens': ..., 'weights': ...}`."
        )
    for name in _ADDED:
        if isinstance(tree, dict) and name in tree:
            raise ValueError(
                f"Rows get a field {name!r}, and the documents have one already. "
                "Rename it, or leave it out with `select`."
            )


def _without_none(tree: dict[str, PyTree]) -> dict[str, PyTree]:
    kept = {}
    for name, part in tree.items():
        if jax.tree.leaves(part):
            kept[name] = _without_none(part) if isinstance(part, dict) else part
    return kept


def _numbered(
    segments: Segments, places: _Numbers, length: int
) -> tuple[Int32[np.ndarray, "rows length"], Int32[np.ndarray, "rows length"]]:
    """`segment_ids` and `positions`."""
    # Each row's padding is one more run, after its segments.
    row_ends = np.cumsum(np.bincount(segments.rows))
    used = np.diff(np.cumsum(segments.lengths)[row_ends - 1], prepend=0)
    runs = np.insert(segments.lengths, row_ends, length - used)
    ids = np.insert(places + 1, row_ends, 0).astype(np.int32)
    run_starts = ((np.cumsum(runs) - runs) % length).astype(np.int32)

    segment_ids = np.repeat(ids, runs).reshape(-1, length)
    positions = np.repeat(run_starts, runs).reshape(-1, length)
    np.subtract(np.arange(length, dtype=np.int32), positions, out=positions)
    positions[segment_ids == 0] = 0
    return segment_ids, positions


def _items(name: str, pieces: Any, kind: FieldType, segments: Segments) -> np.ndarray:
    """Those of all the pieces, end to end, once these prove to be as expected."""
    item_shape = kind.shape[1:]
    if isinstance(pieces, Ragged) and pieces.values.dtype == kind.dtype:
        shapes = np.asarray(pieces.shapes)
        if shapes.shape[1] == len(kind.shape) and (shapes[:, 1:] == item_shape).all():
            return pieces.packed().reshape(segments.lengths.sum(), *item_shape)
    lengths = segments.lengths.tolist()
    for number, (piece, length) in enumerate(zip(pieces, lengths, strict=True)):
        if piece.dtype == kind.dtype and piece.shape == (length, *item_shape):
            continue
        document = segments.documents[number]
        if len(piece) != length:
            raise ValueError(
                f"In sample {document}, {describe(name)} is shorter than when the view "
                "was made. A dataset must give the same lengths every time."
            )
        _check_type(name, piece[0], FieldType(kind.dtype, item_shape), document)
    return np.concatenate(list(pieces))


def _check_values(
    name: str, values: np.ndarray, kind: FieldType, documents: Indices
) -> None:
    expected = FieldType(kind.dtype, kind.shape[1:])
    alike = values[:1] if values.dtype != object else values
    for value, document in zip(alike, documents, strict=False):
        _check_type(name, np.asarray(value), expected, document)


def _check_type(name: str, item: np.ndarray, kind: FieldType, document: int) -> None:
    if item.shape != kind.shape or item.dtype.newbyteorder("=") != kind.dtype:
        raise ValueError(
            f"In sample {document}, {describe(name)} has items of {item.dtype}"
            f"{list(item.shape)}, and in another of {kind.dtype}{list(kind.shape)}. "
            "Give every sample one dtype, with the sequence on its first axis."
        )
