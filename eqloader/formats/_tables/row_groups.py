"""A table that is read in place. The latest row groups stay in memory."""

import collections
import contextlib
import copy
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType
from ..._core.pool import Pool, ThreadPool
from ..._sources.adapters.arrow import stacked_if_alike
from ..._sources.base import Info, Lengths, Request, RowGroups, Source, pick
from ..._sources.columns import Ragged
from ..._sources.interleaving import interleaved
from ..._sources.meanings import Meanings, renamed
from ..._store.feed import size_of
from .._containers.file import File
from .._containers.remote import Access
from .._records.shards import Shards, by_stretch
from .base import Group

Convert = Callable[[Group, Sequence[str]], dict[str, Any]]  # gives some fields' columns

_MOST_COPIED = 1 << 30  # a smaller table is quicker to read from a temporary store
_MOST_HELD = 1 << 32
_WINDOW_BYTES = 1 << 30
_MOST_MIXED = 64
_AT_ONCE = 8  # groups that are fetched side by side


def _room(access: Access) -> int:
    """The bytes of row groups to keep in memory."""
    room = min(access.cache.size, _MOST_HELD)
    if not hasattr(os, "sysconf"):
        return room
    return min(room, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)


def suit_reading_in_place(
    groups: Sequence[Group], is_remote: bool, access: Access
) -> bool:
    sizes = [group.nbytes for group in groups]
    is_large = sum(sizes) > min(_MOST_COPIED, _room(access))
    return (is_remote or is_large) and 2 * max(sizes) <= _room(access)


class _Held:
    """The columns of some groups. Threads that want one group share its read."""

    def __init__(self, groups: Sequence[Group], convert: Convert, room: int) -> None:
        self.groups = groups
        self.room = room
        self._convert = convert
        self._columns = collections.OrderedDict[int, dict[str, Any]]()
        self._sizes: dict[int, int] = {}
        self._lock = threading.Lock()
        self._reading = collections.defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Held, (self.groups, self._convert, self.room)

    def get(self, number: int, names: Sequence[str]) -> dict[str, Any]:
        with self._reading[number]:
            held = self._columns.get(number, {})
            if lacking := [name for name in names if name not in held]:
                held = held | self._convert(self.groups[number], lacking)
            with self._lock:
                self._columns[number] = held
                self._columns.move_to_end(number)
                if lacking or number not in self._sizes:
                    self._sizes[number] = size_of(held)
                    self._make_room()
        return {name: held[name] for name in names}

    def _make_room(self) -> None:
        excess = sum(self._sizes.values()) - self.room
        while excess > 0 and len(self._columns) > 1:
            oldest, _ = self._columns.popitem(last=False)
            excess -= self._sizes.pop(oldest)


class InRowGroups(Source):
    """The fields `names` of a table in some files."""

    def __init__(
        self,
        files: Sequence[File],
        groups: Sequence[Group],
        convert: Convert,
        names: Sequence[str],
        meanings: Meanings,
        access: Access,
    ) -> None:
        self._held = _Held(groups, convert, _room(access))
        self._names = names
        self._edges = np.cumsum([0, *(group.length for group in groups)])
        first = self._held.get(0, names)
        self._growth = max(size_of(first) / (groups[0].nbytes + 1), 1)  # by decoding
        total = int(self._growth * sum(group.nbytes for group in groups)) + 1
        window = min(max(_WINDOW_BYTES * len(groups) // total, 1), _MOST_MIXED)
        self._info = Info(
            jax.tree.map(_type_of, first),
            meanings,
            is_plain=True,
            is_remote=True,
            row_groups=RowGroups(
                tuple(self._edges.tolist()), window, self._held.room / total
            ),
            fingerprint=Shards(files, [len(self)]).fingerprint,
        )

    def __len__(self) -> int:
        return int(self._edges[-1])

    def select(self, *fields: str | int) -> Source:
        view = copy.copy(self)
        types = pick(self._info.types, fields)
        view._names = list(types)
        view._info = self._info.but(
            types=types, meanings=renamed(self._info.meanings, fields)
        )
        return view

    def _read(self, request: Request, pool: Pool) -> PyTree:
        by_group = list(by_stretch(self._edges, request.indices))

        def read(own: tuple[int, np.ndarray, np.ndarray]) -> PyTree:
            held = self._held.get(own[0], self._names)
            return jax.tree.map(lambda column: _rows_of(column, own[2]), held)

        joined = interleaved([rows for _, rows, _ in by_group], map(read, by_group))
        return jax.tree.map(_stacked, joined)

    def _fetch(self, request: Request, pool: Pool) -> float:
        numbers = [own[0] for own in by_stretch(self._edges, request.whole().indices)]
        nbytes = sum(self._held.groups[number].nbytes for number in numbers)
        share = self._growth * nbytes / self._held.room
        for first in range(0, len(numbers) if share <= 1 else 0, _AT_ONCE):
            pool.map(self._bring, numbers[first : first + _AT_ONCE])
        # What stays in memory for good takes no room from the next samples.
        return (
            0.0 if self._info.row_groups and self._info.row_groups.share >= 1 else share
        )

    def _bring(self, number: int) -> None:
        self._held.get(number, self._names)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        kind = dict(Fields.of(self._info.types).items()).get(name, UNKNOWN_TYPE)
        if name not in self._names or None not in kind.shape[axis : axis + 1]:
            return super()._lengths(name, axis)

        def in_group(number: int) -> Lengths:
            return self._held.get(number, [name])[name].shapes[:, axis]

        largest = self._growth * max(group.nbytes for group in self._held.groups)
        at_once = int(np.clip(self._held.room // (largest + 1), 1, _AT_ONCE))
        with contextlib.closing(ThreadPool(at_once)) as pool:
            return np.concatenate(pool.map(in_group, range(len(self._held.groups))))


def _rows_of(column: np.ndarray | Ragged, rows: np.ndarray) -> np.ndarray | Ragged:
    """A copy, so that a batch keeps no whole group alive."""
    taken = column[rows]
    return taken.mapped(np.array) if isinstance(taken, Ragged) else taken


def _stacked(column: np.ndarray | Ragged) -> np.ndarray | Ragged:
    return stacked_if_alike(column) if isinstance(column, Ragged) else column


def _type_of(column: np.ndarray | Ragged) -> FieldType:
    if not isinstance(column, Ragged):
        return FieldType(column.dtype, column.shape[1:])
    if column.shapes is None:
        return UNKNOWN_TYPE
    return FieldType(column.values.dtype, (None,) * column.shapes.shape[1])
