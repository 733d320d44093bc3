"""Whether some of a dataset's samples are windows that share items."""

import numpy as np

from .._sources.base import Indices, Source
from .._sources.meanings import may_overlap
from .._sources.view import SameSamples, View
from .._sources.views.renumbered import Renumbered, origin_of
from .._sources.views.table import Table
from .windows import Windows

_FIRST_LOOK = 1 << 16  # samples. An overlap mostly shows in these, at little memory.


def has_overlaps(source: Source) -> bool:
    """Whether any two samples may share an item."""
    if not may_overlap(source._info.meanings):
        return False
    counts = sorted({min(len(source), _FIRST_LOOK), len(source)})
    return any(parts_overlap(source, own, own) for own in map(np.arange, counts))


def parts_overlap(
    source: Source, indices: Indices, parts: Indices, assume_worst: bool = True
) -> bool:
    """Whether samples of different parts share an item.

    Args:
        source: The dataset.
        indices: Some of its samples.
        parts: The number of each one's part.
        assume_worst: Take all windows to overlap whose places are lost, as in a store.
    """
    if not len(indices) or not may_overlap(source._info.meanings):
        return False
    if isinstance(source, Renumbered):
        origin = origin_of(source)
        return any(
            parts_overlap(origin.sources[number], own, parts[rows], assume_worst)
            for number, own, rows in origin.grouped(indices)
        )
    parents = source._parents if isinstance(source, View) else ()
    marked = [own for own in parents if may_overlap(own._info.meanings)]
    if isinstance(source, SameSamples) or (marked and isinstance(source, Table)):
        return any(parts_overlap(own, indices, parts, assume_worst) for own in marked)
    if isinstance(source, Windows) and not (marked and assume_worst):
        starts, stops = source._extents(indices)
        order = np.argsort(starts, kind="stable")
        overlaps = starts[order][1:] < np.maximum.accumulate(stops[order])[:-1]
        return bool(np.diff(parts[order])[overlaps].any())
    return assume_worst and bool(np.diff(parts).any())
