"""Windows: where they lie in arrays, and the views that cut them."""

import abc
import functools
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int, PyTree
from numpy.typing import ArrayLike

from .._core.checks import fill_value
from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe
from .._core.messages import few, warn
from .._sources import columns
from .._sources.base import Indices, Request, Source
from .._sources.cuts import Cuts
from .._sources.meanings import changed
from .._sources.view import PADDING, Route, View, batch_indices
from .segments import (
    BARE,
    FRESH,
    IGNORED,
    LABELS,
    RowMaker,
    Segments,
    as_dict,
    check_free,
    counted_within,
)
from .survey import FieldNames, Sides, surveyed, surveyed_documents

Corners = Int[np.ndarray, "*rows axes"]
Flags = Bool[np.ndarray, "rows *size"]
PadWith = float | Literal["edge"]

Extents = tuple[Indices, Indices]  # where each window starts and stops, along one line


class Grid:
    """Windows are counted array by array, and within one in C order of their corners.

    Args:
        sides: The arrays' sizes.
        size: A window's length on each axis.
        strides: The distance between windows on each axis.
        cover: Whether a last window ends at each edge, or overhangs a short array.

    Attributes:
        too_short: The arrays that have no window, though they have items.
    """

    def __init__(
        self, sides: Sides, size: Sequence[int], strides: Sequence[int], cover: bool
    ) -> None:
        self.size = tuple(size)
        self.cover = cover
        self.sides = np.stack(sides, axis=1).astype(np.int64)
        self._strides = np.array(strides)
        room = self.sides - size
        if cover:  # the counts are for each axis
            self._counts = -(-room.clip(0) // self._strides) + (self.sides > 0)
        else:
            self._counts = (room // self._strides + 1).clip(0)
        totals = self._counts.prod(axis=1)
        self._firsts = np.concatenate([[0], np.cumsum(totals)])
        self.too_short = np.flatnonzero((totals == 0) & (not cover))
        self.may_overhang = cover and bool((room < 0).any())
        is_uneven = cover and bool((room % self._strides).any())
        self.may_overlap = is_uneven or bool((self._strides < size).any())

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def facts(self) -> list[object]:
        """What decides the windows, for a fingerprint."""
        return [self.size, self.cover, self._strides, self.sides]

    def locate(self, indices: Indices) -> tuple[Indices, Corners]:
        """Each window's array, and its first corner there."""
        owners, corners = self._evenly_spaced(indices)
        if self.cover:
            corners = np.minimum(corners, (self.sides[owners] - self.size).clip(0))
        return owners, corners

    def real(self, indices: Indices) -> Flags:
        """Whether each item of some windows lies within its array."""
        owners, corners = self.locate(indices)
        return self._between(np.zeros_like(corners), self.sides[owners] - corners)

    def fresh(self, indices: Indices) -> Flags:
        """Whether each item is real, and in no earlier window."""
        owners, even = self._evenly_spaced(indices)
        _, corners = self.locate(indices)
        seen = np.where(even > 0, even - self._strides + self.size, 0)
        return self._between(seen - corners, self.sides[owners] - corners)

    def _between(self, firsts: Corners, ends: Corners) -> Flags:
        shape = (len(firsts), *[1] * len(self.size))
        by_axis = [
            (firsts[:, axis].reshape(shape) <= own)
            & (own < ends[:, axis].reshape(shape))
            for axis, own in enumerate(np.indices(self.size, sparse=True))
        ]
        return functools.reduce(np.logical_and, by_axis)

    def _evenly_spaced(self, indices: Indices) -> tuple[Indices, Corners]:
        owners, numbers = np.zeros(len(indices), np.intp), indices
        if len(self.sides) > 1:
            owners = np.searchsorted(self._firsts, indices, side="right") - 1
            numbers = indices - self._firsts[owners]
        steps = np.empty((len(indices), len(self._strides)), np.int64)
        for axis in range(len(self._strides) - 1, 0, -1):
            numbers, steps[:, axis] = np.divmod(numbers, self._counts[owners, axis])
        steps[:, 0] = numbers
        return owners, steps * self._strides


def pad_outside(name: str, values: np.ndarray, is_real: Flags, pad: PadWith) -> None:
    """Overwrite the items that are not real, which repeat the edge so far."""
    if pad != pad and values.dtype.kind in "biu":  # NaN is meant for the floats
        pad = 0
    if pad != "edge" and values.dtype.kind not in "OUSMm":
        values[~is_real] = fill_value("`pad`", pad, values.dtype, describe(name))


class Windows(View):
    """Windows of a dataset. `windows` returns these. It is read like any `Source`.

    Attributes:
        too_short: The samples in which no window fits, or the first rows of such
            groups.
    """

    too_short: Indices = np.zeros(0, np.int64)
    _keeps_fields = False
    _grid: Grid

    def __init__(self, parents: Sequence[Source], **known: Any) -> None:
        super().__init__(parents, **known)
        if self._may_overlap():
            meanings = changed(self._info.meanings, "", overlaps=True)
            self._info = self._info.but(meanings=meanings)

    def __len__(self) -> int:
        """The number of windows."""
        return len(self._grid)

    def _routed(self, request: Request) -> Route:
        if request.reader == "store":  # windows are cut from pixels, not from files
            request = request._replace(reader="user")
        return super()._routed(request)

    def _may_overlap(self) -> bool:
        return self._grid.may_overlap

    @abc.abstractmethod
    def _extents(self, indices: Indices) -> Extents:
        """Windows that share an item overlap here."""

    @abc.abstractmethod
    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        """`rows` and `corners`, for a vector of indices that are in range."""

    def rows(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find the sample or the row of the dataset that each window starts in.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            The dataset's index for each. `-1`, which marks padding, stays `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        return self._traced(indices)[0]

    def corners(self, indices: ArrayLike) -> Int[np.ndarray, "... axes"]:
        """Find where each window starts, within its sample, group or long array.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            For each, a number for every axis that is cut. For padding, they are `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        return self._traced(indices)[1]

    def _traced(self, indices: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        indices = batch_indices(indices, len(self))
        is_padding = indices.ravel() == PADDING
        rows, corners = self._origins(np.where(is_padding, 0, indices.ravel()))
        rows = np.where(is_padding, PADDING, rows)
        corners = np.where(is_padding[:, None], PADDING, corners)
        axes = corners.shape[1]
        return rows.reshape(indices.shape), corners.reshape(*indices.shape, axes)


def report_too_short(
    too_short: Indices, count: int, kind: str, size: object, fix: str
) -> None:
    """Warn of the `kind`, of which there are `count`, that give no window."""
    if len(too_short) == count:
        raise ValueError(
            f"A window of {size} is longer than all {count:,} {kind}. {fix}"
        )
    if len(too_short) > 0:
        warn(
            f"No window of {size} fits in {len(too_short):,} of the {count:,} {kind}, "
            "so they are left out. `cover=True` pads them. The view's `too_short` has "
            f"them: {few(too_short)}."
        )


def with_fresh(tree: PyTree, fresh: object) -> dict[str, PyTree]:
    """A window's fields, or their types, and that of `cover=True`."""
    fields = as_dict(tree)
    check_free(fields, [FRESH])
    return {**fields, FRESH: fresh}


def known_with_fresh(known: dict[str, Any], grid: Grid) -> dict[str, Any]:
    """The types and the meanings of some windows, with `fresh` if they have it."""
    types, meanings = known["types"], known["meanings"]
    if not grid.cover or types == UNKNOWN_TYPE:
        return known
    if isinstance(types, FieldType) and "" in meanings:
        meanings = {**meanings, BARE: meanings[""]}
    flags = FieldType(np.dtype(bool), grid.size)
    return {"types": with_fresh(types, flags), "meanings": meanings}


class WindowsAcross(Windows):
    """Window `i` starts at item `i * stride`. It keeps 8 bytes for each document."""

    def __init__(
        self,
        data: Source,
        sequences: FieldNames | None,
        length: int,
        stride: int,
        cover: bool,
        shift: str | None,
    ) -> None:
        survey, lengths = surveyed_documents(data, sequences)
        self._maker = RowMaker(survey, lengths, length, shift=shift)
        self._offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=self._offsets[1:])
        self._length = length
        self._grid = Grid([self._offsets[-1:]], [length], [stride], cover)
        known = known_with_fresh(self._maker.known(), self._grid)
        facts = [self._offsets, shift, *self._grid.facts()]
        super().__init__([data], **known, facts=facts)
        if not len(self):
            raise ValueError(
                f"A window of {length} is longer than the {self._offsets[-1]:,} items "
                "of all the samples together. Use a shorter one."
            )

    def _starts(self, indices: Indices) -> Indices:
        return self._grid.locate(indices)[1][:, 0]

    def _extents(self, indices: Indices) -> Extents:
        starts = self._starts(indices)
        return starts, starts + self._length

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        starts = self._starts(indices)
        documents = self._documents_at(starts)
        return documents, (starts - self._offsets[documents])[:, None]

    def _route(self, request: Request) -> Route:
        fresh = self._grid.fresh(request.indices) if self._grid.cover else None
        return self._maker.route(self._segments(request.indices), request, fresh)

    def _segments(self, indices: Indices) -> Segments:
        starts = self._starts(indices)
        stops = np.minimum(starts + self._length, self._offsets[-1])
        firsts = self._documents_at(starts)
        counts = self._documents_at(stops - 1) - firsts + 1
        rows = np.repeat(np.arange(len(indices)), counts)
        documents = firsts[rows] + counted_within(counts)

        document_starts = self._offsets[documents]
        piece_starts = np.maximum(starts[rows], document_starts)
        lengths = np.minimum(stops[rows], self._offsets[documents + 1]) - piece_starts
        every = (rows, documents, piece_starts - document_starts, lengths)
        return Segments(*(numbers[lengths > 0] for numbers in every))

    def _documents_at(self, items: Indices) -> Indices:
        return np.searchsorted(self._offsets, items, side="right") - 1


class Patches(Windows):
    """Each has a box of its sample's sequences, and the other fields whole."""

    def __init__(
        self,
        source: Source,
        sequences: FieldNames | None,
        size: Sequence[int],
        strides: Sequence[int],
        cover: bool,
        pad: PadWith,
    ) -> None:
        self._survey, sides = surveyed(source, sequences, smallest=size)
        self._size = size
        self._grid = Grid(sides, size, strides, cover)
        self._pad: PadWith = pad
        known = {"types": self._types(), "meanings": self._survey.meanings()}
        facts = [pad, *self._grid.facts()]
        super().__init__([source], **known_with_fresh(known, self._grid), facts=facts)
        self.too_short = self._grid.too_short
        fix = f"Use smaller ones. They are cut on the first axes of {self._survey.cut}."
        shown = " by ".join(map(str, size))
        report_too_short(self.too_short, len(source), "samples", shown, fix)

    def _extents(self, indices: Indices) -> Extents:
        """Patches that are cut on several axes count as their whole sample."""
        samples, corners = self._grid.locate(indices)
        if len(self._size) > 1:
            return samples, samples + 1
        starts = samples * (self._grid.sides.max() + self._size[0]) + corners[:, 0]
        return starts, starts + self._size[0]

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        return self._grid.locate(indices)

    def _route(self, request: Request) -> Route:
        samples, corners = self._grid.locate(request.indices)
        stops = corners + self._size
        if self._grid.may_overhang:
            stops = np.minimum(stops, self._grid.sides[samples])
        asked = self._survey.ask(
            request, samples, Cuts(self._survey.cut, corners, stops)
        )
        return Route([asked], partial(self._stacked, request.indices, stops - corners))

    def _stacked(self, indices: Indices, sizes: Corners, tree: PyTree) -> PyTree:
        types = self._survey.types
        values = types.structure.flatten_up_to(tree)
        is_whole = bool((sizes == self._size).all())
        for at, name in enumerate(types.names):
            if name in self._survey.cut and is_whole:
                values[at] = columns.dense(values[at])
            elif name in self._survey.cut:
                values[at] = self._padded(name, values[at], indices, sizes)
        tree = types.with_values(values).tree()
        return with_fresh(tree, self._grid.fresh(indices)) if self._grid.cover else tree

    def _padded(
        self, name: str, pieces: np.ndarray, indices: Indices, sizes: Corners
    ) -> np.ndarray:
        """Each place takes the nearest item of its piece, until it is padded."""
        item_shape = pieces[0].shape[len(self._size) :]
        items = columns.flat(pieces).reshape(-1, *item_shape)
        across = (-1, *[1] * len(self._size))
        nearest = 0
        for places, sides in zip(
            np.indices(self._size, sparse=True), sizes.T, strict=True
        ):
            sides = sides.reshape(across)
            nearest = nearest * sides + np.minimum(places, sides - 1)
        counts = sizes.prod(axis=1)
        values = items[(counts.cumsum() - counts).reshape(across) + nearest]
        is_ignored = name == LABELS and "input_ids" in self._survey.cut
        pad = IGNORED if is_ignored else self._pad
        pad_outside(name, values, self._grid.real(indices), pad)
        return values

    def _types(self) -> PyTree[FieldType]:
        source, cut, types, _ = self._survey
        stated = dict(Fields.of(source._info.types).items())
        kinds = []
        for name, kind in types.items():
            if name in cut:
                kinds.append(FieldType(kind.dtype, (*self._size, *kind.shape)))
            else:
                kinds.append(stated.get(name, UNKNOWN_TYPE))
        return types.with_values(kinds).tree()
