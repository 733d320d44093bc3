"""Which sample of which source each index of a view stands for.

However deeply subsets and concatenations are nested, they come to one flat map.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ..._core.pool import SERIAL
from ..base import Indices, Request, Source, checked_indices
from ..columns import objects, owned

_Pieces = Int[np.ndarray, " pieces"]
Rows = Int[np.ndarray, " rows"] | slice  # places among all that are asked for


class IndexMap(NamedTuple):
    """Pieces of a view, each of which gives places among its sources, end to end.

    Attributes:
        sources: None of them is a subset or a concatenation.
        starts: The first place of each source, and then their total length.
        edges: The first index of each piece, and then the view's length.
        firsts: Each piece's first place or, if it is listed, where that is in `listed`.
        steps: The distance from each of those to the next.
    """

    sources: Sequence[Source]
    starts: Indices
    edges: Indices
    firsts: _Pieces
    steps: _Pieces
    is_listed: Bool[np.ndarray, " pieces"]
    listed: Indices
    is_identity: bool = False

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "IndexMap":
        """All the samples of some sources, in order."""
        starts = np.cumsum([0, *map(len, sources)])
        ones = np.ones(len(sources), np.int64)
        return cls(sources, starts, starts, starts[:-1], ones, ones < 0, ones[:0], True)

    def places(self, indices: Indices) -> Indices:
        if self.is_identity:
            return indices
        if len(self.firsts) == 1:
            places = self.firsts[0] + self.steps[0] * indices
            return self.listed[places] if self.is_listed[0] else places
        pieces = self.edges.searchsorted(indices, "right") - 1
        places = self.firsts[pieces] + self.steps[pieces] * (
            indices - self.edges[pieces]
        )
        is_listed = self.is_listed[pieces]
        places[is_listed] = self.listed[places[is_listed]]
        return places

    def keeps_runs(self, indices: Indices, run: int) -> bool:
        """Whether so many samples from each index on lie together in one source."""
        pieces = self.edges.searchsorted(indices, "right") - 1
        is_in_order = (self.steps == 1) & ~self.is_listed
        return bool(
            (is_in_order[pieces] & (indices + run <= self.edges[pieces + 1])).all()
        )

    def grouped(self, indices: Indices) -> list[tuple[int, Indices, Rows]]:
        """For each source that is touched: its number, its indices, and their rows."""
        places = self.places(indices)
        first, last = 0, 0
        if len(self.sources) > 1:
            first, last = (
                self.starts.searchsorted([places.min(), places.max()], "right") - 1
            )
        if first == last:
            return [
                (
                    int(first),
                    places - self.starts[first] if first else places,
                    slice(None),
                )
            ]
        # With its row in the low bits of each place, one quick sort orders both.
        bits = len(places).bit_length()
        both = np.sort(places.astype(np.int64) << bits | np.arange(len(places)))
        places, rows = both >> bits, both & (1 << bits) - 1
        edges = places.searchsorted(self.starts)
        counts = np.diff(edges)
        own = places - np.repeat(self.starts[:-1], counts)
        touched = np.flatnonzero(counts)
        parts = map(slice, edges[touched].tolist(), edges[touched + 1].tolist())
        pairs = zip(touched.tolist(), parts, strict=True)
        return [(number, own[part], rows[part]) for number, part in pairs]

    def subset(self, rows: Indices | range) -> "IndexMap":
        new = self._replace(is_identity=False)
        one = np.ones(1, np.int64)
        if isinstance(rows, range) and (rows.step == 1 or len(self.firsts) == 1):
            firsts = self.firsts + self.steps * np.maximum(
                rows.start - self.edges[:-1], 0
            )
            edges = np.clip(self.edges - rows.start, 0, len(rows))
            edges[-1] = len(rows)
            return new._replace(
                edges=edges, firsts=firsts, steps=self.steps * rows.step
            )
        if isinstance(rows, range):
            rows = np.arange(rows.start, rows.stop, rows.step)
        edges = np.array([0, len(rows)])
        return IndexMap(
            self.sources, self.starts, edges, 0 * one, one, one > 0, self.places(rows)
        )


def _end_to_end(maps: Sequence[IndexMap]) -> IndexMap:
    sources = [source for own in maps for source in own.sources]
    whole = IndexMap.of(sources)
    if all(own.is_identity for own in maps):
        return whole
    shifts = np.cumsum([0, *(own.starts[-1] for own in maps)])
    in_list = np.cumsum([0, *(len(own.listed) for own in maps)])
    shifted = list(zip(maps, shifts, in_list, strict=False))
    return IndexMap(
        sources,
        whole.starts,
        np.cumsum(np.concatenate([[0], *(np.diff(own.edges) for own in maps)])),
        np.concatenate([m.firsts + np.where(m.is_listed, b, a) for m, a, b in shifted]),
        np.concatenate([own.steps for own in maps]),
        np.concatenate([own.is_listed for own in maps]),
        np.concatenate([own.listed + shift for own, shift, _ in shifted]),
    )


class Numbering:
    """A map that is made when it is first needed, so that joining parts is quick.

    Args:
        length: The view's.
        origin: The map, what makes it, or the numberings that it joins.
    """

    def __init__(
        self, length: int, origin: "IndexMap | Callable[[], IndexMap] | list[Numbering]"
    ) -> None:
        self.length = length
        self._origin = origin

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbering, (self.length, self.map)

    @functools.cached_property
    def map(self) -> IndexMap:
        maps = []
        pending: list[Numbering] = [self]
        while pending:  # a loop, since parts may be nested thousands deep
            origin = pending.pop()._origin
            if isinstance(origin, list):
                pending += reversed(origin)
            else:
                maps.append(origin if isinstance(origin, IndexMap) else origin())
        self._origin = made = maps[0] if len(maps) == 1 else _end_to_end(maps)
        return made


class LazyList(Sequence):
    """A value for each sample of a view, which is looked up when it is asked for.

    An integer gives one. A slice or a vector of indices gives a list.

    Args:
        numbering: The view's.
        look_up: Gives the values of one source, at some of its indices.
        at_once: How many of them iteration holds in memory.
    """

    def __init__(
        self,
        numbering: Numbering,
        look_up: Callable[[Source, Indices], Sequence],
        at_once: int = 4096,
    ) -> None:
        self._at_once = at_once
        self._numbering = numbering
        self._look_up = look_up

    def __len__(self) -> int:
        return self._numbering.length

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            item = np.arange(*item.indices(len(self)))
        if np.ndim(item) == 0:
            return self[[item]][0]
        indices = checked_indices(item, len(self))
        values = np.empty(len(indices), object)
        own = self._numbering.map
        for number, wanted, rows in own.grouped(indices) if len(indices) else ():
            values[rows] = objects(self._look_up(own.sources[number], wanted))
        return list(values)

    def __iter__(self) -> Iterator[Any]:
        firsts = range(0, len(self), self._at_once)
        return itertools.chain.from_iterable(
            self[n : n + self._at_once] for n in firsts
        )

    def __repr__(self) -> str:
        return f"<list of {len(self):,} values>"


class LazyField(LazyList):
    """The values of some columns, end to end. `as_source` takes the columns back."""

    def __init__(self, columns: Sequence[Source], at_once: int) -> None:
        self.columns = columns
        numbering = Numbering(sum(map(len, columns)), IndexMap.of(columns))
        super().__init__(numbering, _values, at_once)


def _values(column: Source, indices: Indices) -> Sequence:
    return list(owned(column._read(Request(indices), SERIAL)))
