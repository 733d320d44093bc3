"""A field of a store that has grown, and so lies in several parts."""

from collections.abc import Sequence

import numpy as np

from ..._core.fields import FieldType
from ..._core.pool import Pool
from .. import columns
from ..base import Indices, Lengths
from ..column_tree import (
    AnyColumn,
    Column,
    cut_column,
    fetch_column,
    lengths_of,
    read_column,
    type_of,
)
from ..cuts import Cuts
from ..parts import Parts
from .varying import ListedColumn


def joined(parts: Sequence[AnyColumn]) -> AnyColumn:
    """Columns of one type, end to end."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], ListedColumn):
        column = _JoinedListed(parts)
        column.kind = parts[0].kind
        return column
    return _Joined(parts)


class _Joined(Column):
    def __init__(self, parts: Sequence[AnyColumn]) -> None:
        self._columns = parts
        self._parts = Parts([len(part) for part in parts])
        self._is_remote = isinstance(parts[0], Column) and parts[0]._is_remote

    def __len__(self) -> int:
        return len(self._parts)

    def _read(self, indices: Indices, pool: Pool) -> np.ndarray:
        requests, order = self._parts.group(indices)
        pieces = [read_column(self._columns[n], own, pool) for n, own, _ in requests]
        return columns.join(pieces)[order]

    def _cut(self, indices: Indices, cuts: Cuts, pool: Pool) -> np.ndarray:
        requests, order = self._parts.group(indices)
        pieces = [
            cut_column(self._columns[number], own, cuts.at(places), pool)
            for number, own, places in requests
        ]
        return columns.join(pieces)[order]

    def _fetch(self, indices: Indices, cuts: Cuts | None, pool: Pool) -> float:
        return self._parts.fetch(
            lambda n, own, own_cuts: fetch_column(
                self._columns[n], own, own_cuts, pool
            ),
            indices,
            cuts,
            pool,
        )

    def _lengths(self, axis: int) -> Lengths | None:
        pieces = [lengths_of(column, axis) for column in self._columns]
        known = [lengths for lengths in pieces if lengths is not None]
        return np.concatenate(known) if known else None

    def _type(self) -> FieldType:
        return type_of(self._columns[0])


class _JoinedListed(_Joined, ListedColumn):
    pass
