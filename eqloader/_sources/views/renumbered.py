"""Views that only give their parents' samples other indices."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree
from numpy.typing import ArrayLike

from ..._core.batch import Padded
from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe
from ..._core.messages import few
from ..._core.pool import Pool
from ..base import Indices, Info, Lengths, Request, Source, first_sample, pick
from ..fingerprints import Fingerprint, fingerprint
from ..interleaving import interleaved
from ..joining import joined
from ..meanings import Meanings, filled, renamed
from ..view import PADDING, Route, SameSamples, View, batch_indices, inherited
from .converted import converted
from .numbering import IndexMap, LazyList, Numbering


class Outline(NamedTuple):
    """The fields of some sources, as far as joining them needs to know.

    Attributes:
        fields: For each, whether a sample has just one value.
        dtypes: Those that the sources have for each field of numbers.
    """

    fields: PyTree[bool]
    dtypes: Mapping[str, frozenset[np.dtype]]

    def wider(self) -> dict[str, np.dtype]:
        """The dtype to widen to, for each field whose sources differ."""
        return {n: _widest(n, own) for n, own in self.dtypes.items() if len(own) > 1}


class Renumbered(View):
    """A view of some samples of some sources.

    Args:
        numbering: Which those are.
        info: Its own, but for the names.
        edges: The first index of each dataset that it was joined from, and its length.
        outline: That of its sources, if they have been compared.
    """

    _routes_parts = True
    _meanings: Meanings
    _is_stretch = False  # whether its samples are consecutive rows of one dataset

    def __init__(
        self,
        numbering: Numbering,
        info: Info,
        has_names: bool,
        edges: Indices,
        outline: Outline | None = None,
    ) -> None:
        self._numbering = numbering
        self._edges = edges
        self._outline = outline
        self._info = info.but(names=LazyList(numbering, _names) if has_names else None)

    def __len__(self) -> int:
        """The number of samples."""
        return self._numbering.length

    @functools.cached_property
    def _parents(self) -> Sequence[Source]:  # pyright: ignore[reportIncompatibleVariableOverride]
        sources = self._numbering.map.sources
        if self._outline is None:
            return sources
        fields = dict(Fields.of(self._outline.fields).items())
        wider = self._outline.wider()
        return [converted(own, self._meanings, fields, wider) for own in sources]

    def _columns(self, request: Request, pool: Pool) -> PyTree:
        if self._breaks_runs(request):
            return Source._columns(self, request, pool)
        return self._read(request, pool)

    def _fetch(self, request: Request, pool: Pool) -> float:
        own = request.whole() if self._breaks_runs(request) else request
        return super()._fetch(own, pool)

    def _breaks_runs(self, request: Request) -> bool:
        own = self._numbering.map
        if request.run is None or (own.is_identity and len(own.sources) == 1):
            return False
        return not own.keeps_runs(request.indices, request.run)

    def _route(self, request: Request) -> Route:
        groups = self._numbering.map.grouped(request.indices)
        asked = [(self._parents[n], request.at(own, rows)) for n, own, rows in groups]
        if len(groups) == 1:
            return Route(asked)
        join = functools.partial(interleaved, [rows for *_, rows in groups])
        return Route(asked, join, in_turn=True)

    def _samples(self, request: Request, pool: Pool) -> Sequence[PyTree]:
        request = request._replace(lists=request.lists or self._lists)
        groups = self._numbering.map.grouped(request.indices)
        parts = [
            self._parents[n]._samples(request.at(own), pool) for n, own, _ in groups
        ]
        if len(parts) == 1:
            return parts[0]
        samples = [sample for part in parts for sample in part]
        order = np.argsort(np.concatenate([np.asarray(rows) for *_, rows in groups]))
        return [samples[row] for row in order.tolist()]

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        own = self._numbering.map
        pieces = [source._lengths(name, axis) for source in own.sources]
        known = [lengths for lengths in pieces if lengths is not None]
        if len(known) < len(pieces):
            return None
        lengths = known[0] if len(known) == 1 else np.concatenate(known)
        return lengths if own.is_identity else lengths[own.places(np.arange(len(self)))]

    def _partitions(self) -> list[list[int]]:
        return [
            np.diff(own).tolist() for own in (self._edges, self._numbering.map.edges)
        ]

    def _fingerprint(self) -> Fingerprint:
        own = self._numbering.map
        parts = [source._fingerprint() for source in own.sources]
        facts = (
            [] if own.is_identity else [own.edges, own.firsts, own.steps, own.listed]
        )
        return fingerprint(f"{own.is_identity} {own.is_listed.any()}", facts, parts)

    def _narrow(self, fields: Sequence[str | int]) -> Sequence[Info]:
        own = self._numbering.map
        own = own._replace(sources=[source.select(*fields) for source in own.sources])
        self._numbering = Numbering(len(self), own)
        vars(self).pop("_parents", None)
        if self._outline is not None:
            tree, dtypes = self._outline
            self._outline = Outline(pick(tree, fields), renamed(dtypes, fields))
            self._meanings = renamed(self._meanings, fields)
        return [source._info for source in own.sources]


def origin_of(view: Renumbered) -> IndexMap:
    """Where a view's samples lie in the sources that it reads."""
    return view._numbering.map


def numbering_of(source: Source, whole: Meanings) -> Numbering:
    """That of all of `source`, as a part of something with these meanings."""
    meanings = filled(source._info.meanings, whole)
    is_as_made = meanings is source._info.meanings and not source._info.is_edited
    if isinstance(source, Renumbered) and is_as_made:
        return source._numbering
    # A view keeps the meanings of this moment, whatever users set later.
    return Numbering(len(source), IndexMap.of([SameSamples(source, meanings=meanings)]))


def _names(source: Source, indices: Indices) -> list[str]:
    names: Any = source.names
    return (
        names[indices] if isinstance(names, LazyList) else [names[n] for n in indices]
    )


class Subset(Renumbered):
    """Some of another source's samples. `subset` and `split` return these.

    It is read like any `Source`, and keeps the dataset's `classes` and `names`.
    """

    def __init__(self, source: Source, rows: Indices | range) -> None:
        self._chosen = rows  # the index in `source` of each of our samples
        info = source._info
        edges = np.array([0, len(rows)])
        outline = None
        is_slice = isinstance(rows, range) and rows.step == 1
        self._is_stretch = is_slice and getattr(source, "_is_stretch", True)
        if isinstance(source, Renumbered):
            if not info.is_edited and (outline := source._outline):
                self._meanings = source._meanings
            if isinstance(rows, range) and is_slice:
                edges = np.clip(source._edges - rows.start, 0, len(rows))
            elif not isinstance(rows, range) and (np.diff(rows) >= 0).all():
                edges = rows.searchsorted(source._edges)
        numbering = Numbering(len(rows), numbering_of(source, {}).map.subset(rows))
        own = inherited([info], info.types, info.meanings)
        super().__init__(numbering, own, info.names is not None, edges, outline)

    def rows(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find samples of this view in the underlying dataset.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            The dataset's index for each. `-1`, which marks padding, stays `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        indices = batch_indices(indices, len(self))
        if isinstance(self._chosen, range):
            in_source = self._chosen.start + self._chosen.step * indices
        else:
            in_source = self._chosen[indices]
        return np.where(indices == PADDING, PADDING, in_source)


class Concatenation(Renumbered):
    """Several sources, end to end. `concatenate` returns one.

    It is read like any `Source`. Its `classes` are those of its parts together, and it
    has `names` if they all have names.
    """

    def __init__(self, parts: Sequence[Source]) -> None:
        outline = _joint_outline(parts)
        fields = dict(Fields.of(outline.fields).items())
        meanings = parts[0]._info.meanings
        for part in parts[1:]:
            if part._info.meanings != meanings:
                meanings = joined(meanings, part._info.meanings, fields)
        self._meanings = meanings  # its sources' numbers get these, whatever users set
        types = _joint_types([p._info.types for p in parts if len(p)], outline.wider())
        edges = np.cumsum([0, *map(len, parts)])
        super().__init__(
            Numbering(int(edges[-1]), [numbering_of(part, meanings) for part in parts]),
            inherited([part._info for part in parts], types, meanings),
            all(part.names is not None for part in parts),
            edges,
            outline if outline.fields is not None else None,
        )

    def parts(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find the part that holds each sample.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            The number of each one's part, from 0. `-1`, which marks padding, stays
                `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        return self._edges.searchsorted(batch_indices(indices, len(self)), "right") - 1

    def rows(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find each sample within its part.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            Each one's index in its own part. `-1`, which marks padding, stays `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        part_numbers = self.parts(indices)
        in_part = np.asarray(indices) - self._edges[part_numbers]
        return np.where(part_numbers == PADDING, PADDING, in_part)


def outline_of(source: Source) -> Outline | None:
    """A sample is read if the source does not know its types. It may have none."""
    if isinstance(source, Renumbered) and source._outline is not None:
        return source._outline
    if source._info.is_plain and len(source) > 0:
        fields = Fields.of(source._info.types)
    elif (sample := first_sample(source)) is not None:
        fields = Fields.of(sample)
    else:
        return None
    dtypes = {}
    for name, value in [*fields.items(), *Fields.of(source._info.types).items()]:
        if isinstance(value, Padded):
            value = value.values
        if isinstance(value, int | float | np.number | np.datetime64 | np.ndarray):
            value = FieldType(np.asarray(value).dtype, np.shape(value))
        # An empty sample's dtype is often an accident.
        is_known = isinstance(value, FieldType) and 0 not in value.shape
        if is_known and value.dtype.kind in "iufM":
            dtypes[name] = frozenset([value.dtype.newbyteorder("=")])
    return Outline(fields.with_values(map(_is_scalar, fields.values)).tree(), dtypes)


def _is_scalar(value: object) -> bool:
    return not isinstance(value, list) and getattr(value, "shape", ()) == ()


def _joint_outline(parts: Sequence[Source]) -> Outline:
    first = None
    dtypes: dict[str, frozenset[np.dtype]] = {}
    for number, own in enumerate(map(outline_of, parts)):
        if own is None:
            continue
        first = first or (number, own.fields)
        if jax.tree.structure(own.fields) != jax.tree.structure(first[1]):
            raise ValueError(
                f"The parts need the same structure, but the fields of part {first[0]} "
                f"are {few(Fields.of(first[1]).names)}, and those of part {number} "
                f"{few(Fields.of(own.fields).names)}. Make them agree with `select`."
            )
        for name, found in own.dtypes.items():
            dtypes[name] = found.union(dtypes.get(name, ()))
    return Outline(first and first[1], dtypes)


def _widest(name: str, dtypes: frozenset[np.dtype]) -> np.dtype:
    kinds = {dtype.kind for dtype in dtypes}
    widest = None if kinds > {"M"} else np.result_type(*dtypes)
    if widest is None or (kinds & {"i", "u"} and widest.kind == "f"):
        raise ValueError(
            f"The parts have {sorted(map(str, dtypes))} for {describe(name)}. Convert "
            "them to one dtype first."
        )
    return widest


def _joint_types(trees: Sequence[PyTree], wider: Mapping[str, np.dtype]) -> PyTree:
    if len({jax.tree.structure(tree) for tree in trees}) != 1:
        return UNKNOWN_TYPE  # some part cannot even name its fields
    by_part = list(map(Fields.of, trees))
    by_field = zip(*(own.values for own in by_part), strict=True)
    types = map(_joint_type, by_field, map(wider.get, by_part[0].names))
    return by_part[0].with_values(types).tree()


def _joint_type(types: Sequence[Any], wider: np.dtype | None) -> FieldType | Padded:
    """The type of a field, given its type in each part."""
    if isinstance(types[0], Padded):
        values, padding = zip(*types, strict=True)
        return Padded(_joint_type(values, wider), _joint_type(padding, None))
    if any(kind.dtype == object for kind in types):
        return UNKNOWN_TYPE
    # A part that has only empty lists does not know the dtype or the other axes.
    informed = [kind for kind in types if kind.shape != (0,)] or types
    if len({len(kind.shape) for kind in informed}) > 1:
        return UNKNOWN_TYPE
    shape = list(informed[0].shape)
    for kind in types:
        for axis, side in enumerate(kind.shape[: len(shape)]):
            if side != shape[axis]:
                shape[axis] = None
    if wider is None:
        return FieldType(informed[0].dtype, tuple(shape))
    return FieldType(wider, tuple(shape))
