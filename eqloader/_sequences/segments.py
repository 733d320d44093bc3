"""Laying pieces of documents end to end in rows, with `segment_ids` and `positions`."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Int, Int32, PyTree

from .._core.batch import AnyArray
from .._core.buffers import empty
from .._core.checks import fill_value
from .._core.fields import Fields, FieldType, describe
from .._core.messages import few
from .._sources.base import Indices, Lengths, Request
from .._sources.columns import Ragged, is_numeric
from .._sources.cuts import Cuts
from .._sources.pages import ranges
from .._sources.view import Route
from .survey import Survey

_Numbers = Int[np.ndarray, " segments"]

BARE = "tokens"  # the name for a sample that is a bare array
FRESH = "fresh"
WEIGHTS = "weights"
LABELS = "labels"  # Hugging Face's losses ignore one value of this field
IGNORED = -100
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
    """Reads segments into rows.

    Args:
        survey: That of the documents.
        lengths: Those of the documents.
        length: The number of items in a row.
        max_segments: The number of places in a row for a field with one value a
            document. With `None` such fields are left out, as text always is.
        shift: The field whose next items are the `targets`.
        fill: What the user has said that fields are padded with.
    """

    def __init__(
        self,
        survey: Survey,
        lengths: Lengths,
        length: int,
        max_segments: int | None = None,
        shift: str | None = None,
        fill: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        has_labels = LABELS in survey.types and survey.types[LABELS].shape
        if shift and has_labels and LABELS not in survey.cut:
            raise ValueError(
                f"{LABELS!r} says which targets count. Name it in `sequences=` too, or "
                "leave it out with `select`."
            )
        self._survey = survey
        self._length = length
        self._is_bare = survey.types.names == [""]
        self._types: dict[str, FieldType] = {}  # of a row
        self._fills: dict[str, np.ndarray] = {}
        for name, kind in survey.types.items():
            count = length if name in survey.cut else max_segments
            if count is None or not is_numeric(kind.dtype):
                continue
            dtype = kind.dtype
            if name == LABELS and name not in fill:
                dtype = (
                    np.promote_types(dtype, np.int8) if dtype.kind in "bu" else dtype
                )
            value = fill.get(name or BARE, IGNORED if name == LABELS else 0)
            self._fills[name] = fill_value("`fill`", value, dtype, describe(name))
            self._types[name] = FieldType(dtype, (count, *kind.shape))
        self._shift = None if shift is None else self._packed_field("shift", shift)
        self._lengths = None if shift is None else lengths
        for name in fill:
            self._packed_field("fill", name)
        fields = as_dict(survey.types.tree())
        check_free(fields, _ADDED)
        if self._shift is not None:
            self._check_shift(fields)

    def _packed_field(self, argument: str, given: str) -> str:
        name = "" if self._is_bare and given == BARE else given
        known = self._survey.cut if argument == "shift" else list(self._types)
        if name not in known:
            names = [own or BARE for own in known]
            raise KeyError(f"`{argument}` names {given!r}, but rows pack {few(names)}.")
        return name

    def _check_shift(self, fields: Mapping[str, Any]) -> None:
        check_free(fields, ["targets"])
        is_per_token = WEIGHTS in self._survey.cut and not fields[WEIGHTS].shape
        if not is_per_token or self._shift == WEIGHTS:
            check_free(fields, [WEIGHTS])

    def known(self) -> dict[str, Any]:
        """The types and the meanings of the rows, as a `View` takes them."""
        added = FieldType(_INT32, (self._length,))
        types = self._as_row(self._types, added, added)
        kept = {"", *self._types}
        meanings = {n: own for n, own in self._survey.meanings().items() if n in kept}
        if self._is_bare and "" in meanings:
            meanings[BARE] = meanings[""]
        if self._shift is not None:
            types["targets"] = self._types[self._shift]
            if shifted := meanings.get(self._shift):
                meanings["targets"] = shifted
            types.setdefault(WEIGHTS, FieldType(np.dtype(bool), (self._length,)))
        return {"types": types, "meanings": meanings}

    def route(
        self, segments: Segments, request: Request, fresh: np.ndarray | None = None
    ) -> Route:
        """That of the rows that hold `segments`."""
        read = segments
        if self._lengths is not None:  # a target may lie just past its segment
            goes_on = (
                segments.starts + segments.lengths < self._lengths[segments.documents]
            )
            read = segments._replace(lengths=segments.lengths + goes_on)
        starts = segments.starts[:, None]
        cuts = Cuts(self._survey.cut, starts, starts + read.lengths[:, None])
        asked = self._survey.ask(request, segments.documents, cuts)
        return Route([asked], functools.partial(self._rows, segments, read, fresh))

    def _rows(
        self, segments: Segments, read: Segments, fresh: np.ndarray | None, tree: PyTree
    ) -> dict[str, PyTree[np.ndarray]]:
        pieces = Fields.of(tree)
        places = segments.places()
        segment_ids, positions = _numbered(segments, places, self._length)
        is_real = segment_ids > 0
        kinds = self._survey.types
        items = {
            n: _items(n, pieces[n], kinds[n], read)
            for n in self._types
            if n in self._survey.cut
        }
        inputs: Any = slice(None)
        if self._shift is not None:
            inputs = ranges(read.lengths.cumsum() - read.lengths, segments.lengths)
        made = {}
        for name in self._types:
            made[name] = column = self._blank(name, len(is_real))
            if name in items:
                column[is_real] = items[name][inputs]
            else:
                _check_values(name, pieces[name], kinds[name], segments.documents)
                column[segments.rows, places] = list(pieces[name])
        row = self._as_row(made, segment_ids, positions)
        if self._shift is not None:
            is_last = np.zeros(len(items[self._shift]), bool)
            is_last[read.lengths.cumsum() - 1] = True
            has_next = is_real.copy()
            has_next[is_real] = goes_on = ~is_last[inputs]
            row |= self._shifted(
                self._shift, items, has_next, inputs[goes_on] + 1, fresh
            )
        return row if fresh is None else {**row, FRESH: fresh}

    def _shifted(
        self,
        shift: str,
        items: Mapping[str, np.ndarray],
        has_next: np.ndarray,
        nexts: Indices,
        fresh: np.ndarray | None,
    ) -> dict[str, np.ndarray]:
        """`targets`, and each one's weight: its own, unless it must not count."""
        targets = self._blank(shift, len(has_next))
        targets[has_next] = items[shift][nexts]
        own = items.get(WEIGHTS)
        weights = np.zeros(has_next.shape, bool if own is None else own.dtype)
        weights[has_next] = True if own is None else own[nexts]
        if LABELS in items and items[LABELS].ndim == 1:
            weights[has_next] *= items[LABELS][nexts] != IGNORED
        return {
            "targets": targets,
            WEIGHTS: weights if fresh is None else weights * fresh,
        }

    def _blank(self, name: str, rows: int) -> np.ndarray:
        kind = self._types[name]
        column = empty(
            cast(tuple[int, ...], (rows, *kind.shape)), kind.dtype, reuse=True
        )
        column[...] = self._fills[name]
        return column

    def _as_row(self, kept: Mapping[str, object], *added: object) -> dict[str, PyTree]:
        types = self._survey.types
        tree = as_dict(types.with_values(map(kept.get, types.names)).tree())
        return _without_none(tree) | dict(zip(_ADDED, added, strict=True))


def as_dict(tree: PyTree) -> dict[str, PyTree]:
    """A sample's fields, so that others can be added."""
    if isinstance(tree, tuple):
        raise TypeError(
            "The view adds fields, so samples must be dicts or bare arrays, but they "
            "are tuples. Name the fields, as in `{'tokens': ..., 'weights': ...}`."
        )
    return tree if isinstance(tree, dict) else {BARE: tree}


def check_free(fields: Mapping[str, Any], added: Sequence[str]) -> None:
    for name in added:
        if name in fields:
            raise ValueError(
                f"The view adds a field {name!r}, and the samples have one already. "
                "Rename it, or leave it out with `select`."
            )


def without_padded_rows(xp: ModuleType, data: PyTree, padding: AnyArray) -> PyTree:
    """A batch's data, where a row of padding has no segments, and nothing to count."""
    if not isinstance(data, dict):
        return data
    if "segment_ids" not in data and getattr(data.get(FRESH), "ndim", 0) < 2:
        return data
    blanks = {"segment_ids": 0, FRESH: 0, WEIGHTS: 0}
    if "input_ids" in data:
        blanks[LABELS] = IGNORED
    data = data.copy()
    for name, blank in blanks.items():
        own: Any = data.get(name)
        has_rows = eqx.is_array(own) and own.shape[:1] == padding.shape
        if has_rows and (blank == 0 or own.dtype.kind == "i"):
            flags = padding.reshape(-1, *[1] * (own.ndim - 1))
            data[name] = xp.where(flags, own.dtype.type(blank), own)
    return data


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
    item_shape = kind.shape
    if isinstance(pieces, Ragged) and pieces.values.dtype == kind.dtype:
        shapes = np.asarray(pieces.shapes)
        if (
            shapes.shape[1] == len(item_shape) + 1
            and (shapes[:, 1:] == item_shape).all()
        ):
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
        _check_type(name, piece[0], kind, document)
    return np.concatenate(list(pieces))


def _check_values(
    name: str, values: np.ndarray, kind: FieldType, documents: Indices
) -> None:
    alike = values[:1] if values.dtype != object else values
    for value, document in zip(alike, documents, strict=False):
        _check_type(name, np.asarray(value), kind, document)


def _check_type(name: str, item: np.ndarray, kind: FieldType, document: int) -> None:
    if item.shape != kind.shape or item.dtype.newbyteorder("=") != kind.dtype:
        raise ValueError(
            f"In sample {document}, {describe(name)} has items of {item.dtype}"
            f"{list(item.shape)}, and in another of {kind.dtype}{list(kind.shape)}. "
            "Give every sample one dtype, with the sequence on its first axis."
        )
