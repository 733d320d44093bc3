"""A source that is made of others. It says what to ask of them, and no more."""

import abc
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from .._core.fields import UNKNOWN_TYPE, FieldType
from .._core.pool import Pool
from .._core.skip import Skipped
from .base import (
    WHOLE_AT_ONCE,
    Info,
    Lengths,
    Lists,
    Request,
    Source,
    collate,
    first_sample,
    pick,
)
from .fingerprints import Fingerprint, fingerprint
from .meanings import Meanings, regiven, renamed

PADDING = -1  # what `batch.indices` holds for a row of padding


class Route(NamedTuple):
    """How a view answers a request.

    Attributes:
        asked: The parents that it touches, each with its request.
        assemble: Makes the view's columns, given theirs as arguments.
        in_turn: Whether it gets an iterator instead, which reads each when it is due.
    """

    asked: Sequence[tuple[Source, Request]]
    assemble: Callable[..., PyTree] = lambda columns: columns
    in_turn: bool = False


class View(Source):
    """Reading, fetching, workers, meanings and fingerprints are written once, here.

    Args:
        parents: The sources that it reads.
        types: Its own. By default, like the meanings, they are the first parent's.
        facts: With the parents, these decide its samples.
    """

    # Whether `_route` heeds a request's cuts and run. If not, it gets whole samples.
    _routes_parts = False
    # Whether it has the fields of its parents, which can then do its `select`.
    _keeps_fields = True

    _parents: Sequence[Source]
    _picks: tuple[Sequence[str | int], ...] = ()  # otherwise, each `select` so far
    _lists: Lists | None = None

    def __init__(
        self,
        parents: Sequence[Source],
        *,
        types: PyTree[FieldType] = None,
        meanings: Meanings | None = None,
        facts: Sequence[object] = (),
    ) -> None:
        first = parents[0]._info
        self._parents = parents
        self._facts = facts
        self._info = inherited(
            [parent._info for parent in parents],
            first.types if types is None else types,
            first.meanings if meanings is None else meanings,
        )

    @abc.abstractmethod
    def _route(self, request: Request) -> Route: ...

    def _routed(self, request: Request) -> Route:
        if request.lists is None and self._lists is not None:
            request = request._replace(lists=self._lists)
        return self._route(request)

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if self._routes_parts:
            return self._read(request, pool)
        return super()._columns(request, pool)

    def _read(self, request: Request, pool: Pool) -> PyTree:
        asked, assemble, in_turn = self._routed(request)
        trees = (parent._columns(own, pool) for parent, own in asked)
        return self._picked(assemble(trees) if in_turn else assemble(*trees))

    def _picked(self, tree: PyTree) -> PyTree:
        for fields in self._picks:
            tree = pick(tree, fields)
        return tree

    def _fetch(self, request: Request, pool: Pool) -> float:
        asked = self._routed(request if self._routes_parts else request.whole()).asked
        remote = [pair for pair in asked if pair[0]._info.is_remote]
        return sum(pool.map(lambda pair: pair[0]._fetch(pair[1], pool), remote))

    def _code(self) -> list[object]:
        parents = self._parents if self._info.is_python else ()
        return [code for parent in parents for code in parent._code()]

    def _fingerprint(self) -> Fingerprint:
        if self._info.fingerprint is not None:
            return self._info.fingerprint()
        parts = [parent._fingerprint() for parent in self._parents]
        return fingerprint(type(self).__name__, self._facts, parts)

    def select(self, *fields: str | int) -> Self:
        """Make a view of the same samples, with only some of the fields.

        Args:
            *fields: Keys if a sample is a dict, and positions if it is a tuple.

        Returns:
            A view of the same kind, which leads back to the same data.

        Raises:
            KeyError: If there is no such field, or the samples are bare values.
            ValueError: If no field is named.
        """
        view = copy.copy(self)
        info = self._info
        parents = view._narrow(fields)
        types = info.types if info.types == UNKNOWN_TYPE else pick(info.types, fields)
        flags = inherited(parents, types, renamed(info.meanings, fields))
        view._info = flags.but(
            names=info.names, fingerprint=info.fingerprint, is_edited=info.is_edited
        )
        return view

    def _narrow(self, fields: Sequence[str | int]) -> Sequence[Info]:
        """Have this new copy give only some fields. Return its parents' `_info`."""
        if self._keeps_fields:
            self._parents = [parent.select(*fields) for parent in self._parents]
        else:
            self._picks = (*self._picks, fields)
        return [parent._info for parent in self._parents]


def inherited(parents: Sequence[Info], types: PyTree, meanings: Meanings) -> Info:
    """That of a view, which is read in all the ways that its parents need."""
    return Info(
        types,
        meanings,
        is_plain=all(parent.is_plain for parent in parents),
        is_python=any(parent.is_python for parent in parents),
        sees_batches=any(parent.sees_batches for parent in parents),
        is_remote=any(parent.is_remote for parent in parents),
        row_groups=next(filter(None, (parent.row_groups for parent in parents)), None),
    )


class SameSamples(View):
    """A view that has its parent's samples in their places, and may change each."""

    _routes_parts = True

    def __init__(self, parent: Source, **options: Any) -> None:
        super().__init__([parent], **options)
        self._info = self._info.but(names=parent.names)

    def __len__(self) -> int:
        return len(self._parents[0])

    def _route(self, request: Request) -> Route:
        return Route([(self._parents[0], request)])

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        ((parent, own),) = self._routed(request).asked
        return parent._samples(own, pool)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        return self._parents[0]._lengths(name, axis)

    def _partitions(self) -> list[list[int]]:
        return self._parents[0]._partitions()

    def _fingerprint(self) -> Fingerprint:
        return (self._info.fingerprint or self._parents[0]._fingerprint)()


class Selection(SameSamples):
    """`select` for a source that can only give whole samples."""

    _routes_parts = False
    _keeps_fields = False

    def _narrow(self, fields: Sequence[str | int]) -> Sequence[Info]:
        if (first := first_sample(self)) is not None:
            pick(first, fields)  # refuse a wrong name at once
        return super()._narrow(fields)

    def _read(self, request: Request, pool: Pool) -> PyTree:
        return collate(self._samples(request, pool), request.indices)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        kept = []
        for first in range(0, len(request.indices), WHOLE_AT_ONCE):
            own = request.at(request.indices[first : first + WHOLE_AT_ONCE])
            for sample in self._whole(own, pool):
                is_skipped = isinstance(sample, Skipped)
                kept.append(sample if is_skipped else self._picked(sample))
        return kept

    def _whole(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        """The samples with all their fields."""
        return super()._samples(request, pool)

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        return Source._lengths(self, name, axis)


def with_lists(source: Source, lists: Lists) -> Source:
    """`source`, with the user's choice for its columns of lists."""
    view = copy.copy(source) if isinstance(source, View) else SameSamples(source)
    view._lists = lists
    meanings = regiven(view._info.meanings, {"lists": None} if lists == "array" else {})
    view._info = view._info.but(meanings=meanings, is_edited=True)
    return view


def batch_indices(indices: ArrayLike, length: int) -> Int[np.ndarray, "..."]:
    """Check indices as `batch.indices` holds them: each in range, or `PADDING`."""
    indices = np.asarray(indices, np.int64)
    if ((indices < PADDING) | (indices >= length)).any():
        raise IndexError(f"These are not all indices into {length:,} samples, or -1.")
    return indices
