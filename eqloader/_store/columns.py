"""The fields of one part of a store. Each is a source."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import PyTree

from .._core.fields import UNKNOWN_TYPE, FieldType
from .._core.pool import SERIAL, Pool
from .._sources.base import Indices, Info, Lengths, Request, Source
from .._sources.columns import Ragged
from .._sources.fingerprints import fingerprint
from .._sources.gather import read_spans, read_spans_ahead
from .._sources.meanings import NOTHING
from .._sources.pictures import with_palette
from .manifest import NUMERIC_KINDS, FieldEntry
from .stored import StoredArray

_CHECKED_AT_ONCE = 1 << 20  # samples


def type_of(entry: FieldEntry) -> FieldType:
    if entry["kind"] not in NUMERIC_KINDS:
        return UNKNOWN_TYPE
    return FieldType(
        np.dtype(entry["arrays"]["values"]["dtype"]), tuple(entry["shape"])
    )


class FixedColumn(Source):
    """A field whose samples all have one shape.

    Args:
        entry: What the manifest says of it.
        arrays: Its arrays, by their names there.
        form: How its store is cut into parts. Only stores alike in that are compared.
        pickled: A function that opens it again, and its arguments.
    """

    def __init__(
        self,
        entry: FieldEntry,
        arrays: Mapping[str, StoredArray],
        form: str,
        pickled: tuple[object, ...],
    ) -> None:
        self._pickled = pickled
        self.values = arrays["values"]
        self._arrays = arrays
        self._kind = entry["kind"]
        self._shape = tuple(entry["shape"])
        facts = [self._kind, *(sorted(own.entry.items()) for own in arrays.values())]
        self._info = Info(
            type_of(entry),
            is_plain=True,
            is_remote=self.values.is_remote,
            fingerprint=functools.partial(fingerprint, form, facts),
        )

    def __len__(self) -> int:
        return self.values.shape[0]

    def __deepcopy__(self, memo: dict[int, object]) -> Source:
        return self  # it never changes

    def __reduce__(self) -> tuple[object, ...]:
        return *self._pickled, {"_info": self._info}

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        return self._read(request, pool)

    def _read(self, request: Request, pool: Pool) -> np.ndarray | Ragged:
        if request.cuts is None:
            return self.values.rows(request.indices, pool, request.run)
        starts, _ = self.values.spans_of(request.indices)
        shapes = np.tile(self.values.shape[1:], (len(starts), 1))
        return read_spans(self.values.located, starts, shapes, request.cuts, pool)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        values = super()._samples(request, pool)
        palette = self._info.meanings.get("", NOTHING).palette
        if palette is None or request.reader == "batch":
            return values
        return [with_palette(indices, palette) for indices in values]

    def _fetch(self, request: Request, pool: Pool) -> float:
        starts, stops = self.values.spans_of(request.indices, request.run)
        if request.cuts is not None:
            starts, stops = request.cuts.spans(starts, math.prod(self.values.shape[2:]))
        return self.values.fetch(starts, stops, pool)


class VaryingColumn(FixedColumn):
    """A field of ragged arrays, bytes, strings or JSON values."""

    def __len__(self) -> int:
        return self._arrays["offsets"].size - 1

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if request.run is None:
            return self._read(request, pool)
        return Source._columns(self, request, pool)

    def _read(self, request: Request, pool: Pool) -> np.ndarray | Ragged:
        starts, stops, shapes = self._places(request.indices, pool)
        if shapes is not None:
            return read_spans(self.values.located, starts, shapes, request.cuts, pool)
        values, at = self.values.located(starts, stops, pool)
        ends = at + (stops - starts)
        read_spans_ahead(values, at, ends)
        kind = cast(Any, self._kind)
        return Ragged(kind, values, at, ends, damaged=self.values.damaged)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        """The size of each sample's axis, or its number of bytes."""
        if name or axis >= max(len(self._shape), 1):
            return None
        lengths = np.empty(len(self), np.int64)
        for first in range(0, len(self), _CHECKED_AT_ONCE):
            indices = np.arange(first, min(first + _CHECKED_AT_ONCE, len(self)))
            starts, stops, shapes = self._places(indices, SERIAL)
            lengths[indices] = stops - starts if shapes is None else shapes[:, axis]
        return lengths

    def _fetch(self, request: Request, pool: Pool) -> float:
        indices = request.whole().indices.astype(np.int64)
        wanted = [(self._arrays["offsets"], indices, indices + 2)]
        if shapes := self._arrays.get("shapes"):
            wanted.append((shapes, *shapes.spans_of(indices)))
        shares = pool.map(lambda own: own[0].fetch(own[1], own[2], pool), wanted)
        starts, stops, shapes = self._places(indices, pool)
        if request.cuts is not None and shapes is not None:
            starts, stops = request.cuts.spans(starts, shapes[:, 1:].prod(axis=1))
        return sum(shares) + self.values.fetch(starts, stops, pool)

    def _places(
        self, indices: Indices, pool: Pool
    ) -> tuple[Indices, Indices, np.ndarray | None]:
        """Where some samples start and stop in the values, and any shapes."""
        indices = indices.astype(np.int64)
        offsets, at = self._arrays["offsets"].located(indices, indices + 2, pool)
        read_spans_ahead(offsets, at, at + 2)
        starts, stops = offsets[at], offsets[at + 1]
        is_possible = (starts >= 0) & (starts <= stops) & (stops <= self.values.size)
        shapes = None
        if "shapes" in self._arrays:
            shapes = self._arrays["shapes"].rows(indices, pool)
            sizes = np.ones(len(indices))  # in floats, so that no product wraps
            for sides, fixed in zip(shapes.T, self._shape, strict=True):
                is_possible &= sides >= 0 if fixed is None else sides == fixed
                sizes *= sides
            is_possible &= sizes == stops - starts
        if not is_possible.all():
            index = indices[is_possible.argmin()]
            raise self.values.damaged(
                f"has an impossible place or shape for sample {index}"
            )
        return starts, stops, shapes
