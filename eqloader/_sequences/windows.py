"""Windows: of rows, across documents, and of the places in each sample."""

import abc
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from .._core.fields import UNKNOWN_TYPE, Fields, FieldType
from .._core.messages import few, warn
from .._sources import columns
from .._sources.base import Indices, Request, Source
from .._sources.cuts import Cuts
from .._sources.gather import slide
from .._sources.meanings import changed, regiven
from .._sources.view import PADDING, Route, View, batch_indices
from .._sources.views.mapped import Mapped
from .segments import RowMaker, Segments, counted_within
from .survey import FieldNames, Sides, refuse_draws, surveyed

Corners = Int[np.ndarray, "*rows axes"]


class Grid:
    """Windows are counted array by array, and within one in C order of their corners.

    Args:
        sides: The arrays' sizes.
        size: A window's length on each axis.
        strides: The distance between windows on each axis.

    Attributes:
        too_short: The arrays in which no window fits.
    """

    def __init__(
        self, sides: Sides, size: Sequence[int], strides: Sequence[int]
    ) -> None:
        self._strides = np.array(strides)
        room = np.stack(sides, axis=1).astype(np.int64) - size
        self._counts = np.maximum(room // self._strides + 1, 0)  # on each axis
        totals = self._counts.prod(axis=1)
        self._firsts = np.concatenate([[0], np.cumsum(totals)])
        self.too_short = np.flatnonzero(totals == 0)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def facts(self) -> list[object]:
        """What decides the windows, for a fingerprint."""
        return [self._strides, self._counts]

    def locate(self, indices: Indices) -> tuple[Indices, Corners]:
        """Each window's array, and its first corner there."""
        owners = np.searchsorted(self._firsts, indices, side="right") - 1
        numbers = indices - self._firsts[owners]
        steps = np.empty((len(indices), len(self._strides)), np.int64)
        for axis in range(len(self._strides) - 1, 0, -1):
            numbers, steps[:, axis] = np.divmod(numbers, self._counts[owners, axis])
        steps[:, 0] = numbers
        return owners, steps * self._strides


class Windows(View):
    """Windows of a dataset. `windows` returns these. It is read like any `Source`.

    Attributes:
        too_short: The samples in which no window fits, or the first rows of such
            groups.
    """

    too_short: Indices = np.zeros(0, np.int64)
    _keeps_fields = False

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
            f"so they are left out. The view's `too_short` has them: "
            f"{few(too_short)}."
        )


def _is_long_table(source: Source) -> bool:
    """Whether its samples are consecutive rows of plain arrays."""
    if isinstance(source, Mapped):
        return _is_long_table(source._parents[0])
    return source._info.is_plain and getattr(source, "_is_stretch", True)


class RowWindows(Windows):
    """The windows that lie within one run of equal `groups`, or within all the rows."""

    _keeps_fields = True

    def __init__(
        self,
        table: Source,
        length: int,
        stride: int,
        groups: str | int | ArrayLike | None,
    ) -> None:
        info = table._info
        is_long = _is_long_table(table)
        is_ragged = any(None in kind.shape for kind in jax.tree.leaves(info.types))
        if is_ragged or (groups is None and not is_long):
            raise _not_arrays()
        if groups is None and length > len(table):
            raise ValueError(
                f"A window of {length} is longer than the {len(table)} rows. To cut "
                "the sequences that each row holds, pass `across=True` or "
                "`across=False`."
            )
        self._first_rows = np.zeros(1, np.int64)
        if groups is not None:
            labels = _labels(table, groups)
            changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
            self._first_rows = np.concatenate([[0], changes])
        sizes = np.diff(self._first_rows, append=len(table))
        self._grid = Grid([sizes], [length], [stride])
        self._length = length
        self._stride = stride
        self.too_short = self._first_rows[self._grid.too_short]
        fix = "A group is a run of equal values, so sort the table by its groups."
        report_too_short(self.too_short, len(sizes), "groups", length, fix)
        meanings = regiven(info.meanings, dict.fromkeys(["lists"]))
        for name, kind in Fields.of(info.types).items():
            if kind == UNKNOWN_TYPE or len(kind.shape) > 1:  # it may hold pictures
                meanings = changed(meanings, name, has_steps=True)
        super().__init__(
            [table],
            types=jax.tree.map(self._lengthened, info.types),
            meanings=meanings,
            facts=[self._first_rows, length, *self._grid.facts()],
        )

    def _lengthened(self, kind: FieldType) -> FieldType:
        if kind == UNKNOWN_TYPE:
            return kind
        return FieldType(kind.dtype, (self._length, *kind.shape))

    def __len__(self) -> int:
        return len(self._grid)

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        if len(self._first_rows) == 1:
            starts = indices * np.int64(self._stride)
            return starts, starts[:, None]
        groups, corners = self._grid.locate(indices)
        return self._first_rows[groups] + corners[:, 0], corners

    def _route(self, request: Request) -> Route:
        starts, _ = self._origins(request.indices)
        own = request._replace(indices=starts, run=self._length, lists="array")
        return Route([(self._parents[0], own)])

    def _field(self, name: str) -> PyTree:
        """A view of the table's field, where the windows are evenly spaced."""
        rows = self._parents[0][name] if len(self._first_rows) == 1 else None
        if not isinstance(rows, np.ndarray):
            return super()._field(name)
        return slide(rows, self._length)[:: self._stride]


def _labels(source: Source, groups: str | int | ArrayLike) -> np.ndarray:
    if isinstance(groups, int):
        groups = source.select(groups)[:][0]
    elif isinstance(groups, str):
        groups = source[groups]
    labels = np.asarray(groups)
    if labels.shape != (len(source),):
        raise ValueError(
            f"`groups` needs one value for each of the {len(source):,} rows, but has "
            f"shape {labels.shape}."
        )
    return labels


def _not_arrays() -> TypeError:
    return TypeError(
        "These samples are not the rows of one long array or table. If each holds a "
        "sequence, pass `across=True` for windows through all of them, or "
        "`across=False` for windows within each. If they are rows of series, pass "
        "`groups=`, or hold rows out with `subset(table, slice(n))`."
    )


class WindowsAcross(Windows):
    """Window `i` starts at item `i * stride`. It keeps 8 bytes for each document."""

    def __init__(
        self, data: Source, sequences: FieldNames | None, length: int, stride: int
    ) -> None:
        refuse_draws(data)
        survey, (lengths,) = surveyed(data, sequences, smallest=[1])
        self._maker = RowMaker(survey, length, max_segments=None)
        self._offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=self._offsets[1:])
        self._length = length
        self._stride = stride
        facts = [self._offsets, length, stride]
        super().__init__([data], **self._maker.known(), facts=facts)
        if length > self._offsets[-1]:
            raise ValueError(
                f"A window of {length} is longer than the {self._offsets[-1]:,} items "
                "of all the samples together. Use a shorter one."
            )

    def __len__(self) -> int:
        return (int(self._offsets[-1]) - self._length) // self._stride + 1

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        starts = indices * self._stride
        documents = self._documents_at(starts)
        return documents, (starts - self._offsets[documents])[:, None]

    def _route(self, request: Request) -> Route:
        return self._maker.route(self._segments(request.indices), request)

    def _segments(self, indices: Indices) -> Segments:
        starts = indices.astype(np.int64) * self._stride
        stops = starts + self._length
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
        size: tuple[int, ...],
        strides: tuple[int, ...],
    ) -> None:
        self._survey, sides = surveyed(source, sequences, smallest=size)
        self._size = size
        self._grid = Grid(sides, size, strides)
        facts = [size, *self._grid.facts()]
        meanings = self._survey.meanings()
        super().__init__([source], types=self._types(), meanings=meanings, facts=facts)
        self.too_short = self._grid.too_short
        fix = f"Use smaller ones. They are cut on the first axes of {self._survey.cut}."
        shown = " by ".join(map(str, size))
        report_too_short(self.too_short, len(source), "samples", shown, fix)

    def __len__(self) -> int:
        return len(self._grid)

    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        return self._grid.locate(indices)

    def _route(self, request: Request) -> Route:
        samples, corners = self._grid.locate(request.indices)
        cuts = Cuts(self._survey.cut, corners, corners + self._size)
        return Route([self._survey.ask(request, samples, cuts)], self._stacked)

    def _stacked(self, tree: PyTree) -> PyTree:
        _, cut, types = self._survey
        values = types.structure.flatten_up_to(tree)
        for at, name in enumerate(types.names):
            if name in cut and values[at].dtype == object:
                values[at] = columns.stack(list(values[at]))
        return types.with_values(values).tree()

    def _types(self) -> PyTree[FieldType]:
        source, cut, types = self._survey
        stated = dict(Fields.of(source._info.types).items())
        kinds = []
        for name, kind in types.items():
            if name in cut:
                kinds.append(FieldType(kind.dtype, (*self._size, *kind.shape)))
            else:
                kinds.append(stated.get(name, UNKNOWN_TYPE))
        return types.with_values(kinds).tree()
