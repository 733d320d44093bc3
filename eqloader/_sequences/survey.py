"""Finding out which fields of a dataset are its sequences, and how long those are."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np

from .._core.draws import Draws
from .._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe, is_within
from .._core.messages import few
from .._core.pool import SERIAL
from .._sources.base import (
    FOR_BATCH,
    WHOLE_AT_ONCE,
    Indices,
    Lengths,
    Request,
    Source,
    check_batchable,
    read_shapes,
)
from .._sources.columns import Ragged, flat, is_numeric
from .._sources.cuts import Cuts
from .._sources.meanings import Given, Meanings, regiven

_MASK = "attention_mask"  # Hugging Face's, which is 0 on padding
_OR_DROP_IT = "Rename it, or leave it out with `select`."
_ITEMS_AT_ONCE = 1 << 22

FieldNames = Sequence[str | int]
Sides = Sequence[Lengths]  # for each axis that is cut, its length in every sample


def named_sequences(given: FieldNames, arrays: list[str]) -> list[str]:
    """Those of `arrays` that the user has named, or that are nested in one."""
    if not isinstance(given, list | tuple) or not given:
        raise TypeError(
            f"`sequences` takes a list of names, such as `['tokens']`, not {given!r}."
        )
    for field in given:
        if not any(is_within(name, str(field)) for name in arrays):
            raise KeyError(
                f"{field!r} is not among the fields to cut from: {few(arrays)}."
            )
    return [name for name in arrays if any(is_within(name, str(f)) for f in given)]


def evident_sequences(
    sides: Mapping[str, Sides],
    first: Mapping[str, FieldType],
    stated: Fields,
    smallest: Sequence[int],
) -> list[str]:
    """The arrays whose size varies or, if none does, the largest.

    Args:
        sides: Those of each field that holds arrays.
        first: The type of each in the first sample.
        stated: The types that the source states.
        smallest: The least size that is worth cutting.

    Raises:
        ValueError: If another array could as well be a sequence.
    """
    axes = len(smallest)
    areas = {name: math.prod(n.max().item() for n in sides[name]) for name in sides}
    chosen = [name for name in sides if _varies(sides[name])]
    if chosen:
        rivals_size = max(areas[name] for name in chosen)
    else:
        size = size_at(sides[max(areas, key=areas.__getitem__)], 0)
        chosen = [name for name in sides if size_at(sides[name], 0) == size]
        rivals_size = math.prod(smallest)

    for name in sorted(sides.keys() - chosen):
        items = areas[name] * math.prod(side or 1 for side in first[name].shape[axes:])
        varies_further = name in stated and None in stated[name].shape[axes:]
        if items >= rivals_size or varies_further:
            raise ValueError(
                f"Both {describe(chosen[0])} and {describe(name)} could be the "
                "sequence, but they differ on their first axes, where it is cut. Say "
                f"which with `sequences={chosen}` or `sequences={[name]}`."
            )
    return chosen


def size_at(sides: Sides, index: int) -> tuple[int, ...]:
    return tuple(int(lengths[index]) for lengths in sides)


def _varies(sides: Sides) -> bool:
    return any(lengths.min() != lengths.max() for lengths in sides)


class Survey(NamedTuple):
    """A dataset, as a view that cuts it needs to know it.

    Attributes:
        source: The dataset.
        cut: The names of the fields that are cut. They agree in the axes that are cut.
        types: The type of each field. For those that are cut, it lacks these axes.
        skipped: How many items of padding each sample starts with, if any does.
    """

    source: Source
    cut: list[str]
    types: Fields
    skipped: Lengths | None = None

    def ask(
        self, request: Request, samples: Indices, cuts: Cuts
    ) -> tuple[Source, Request]:
        """What a view asks for. Whoever reads it, the fields come as for a batch."""
        if self.skipped is not None:
            skipped = self.skipped[samples, None]
            cuts = Cuts(cuts.fields, cuts.starts + skipped, cuts.stops + skipped)
        return self.source, Request(
            samples, "batch", cuts, thread_safe=request.thread_safe
        )

    def meanings(self) -> Meanings:
        return regiven(self.source._info.meanings, dict.fromkeys(get_args(Given)))


def surveyed_documents(
    documents: Source, sequences: FieldNames | None
) -> tuple[Survey, Lengths]:
    """`surveyed`, without what a tokeniser has marked as padding."""
    _refuse_draws(documents)
    survey, (lengths,) = surveyed(documents, sequences, smallest=[1])
    if _MASK not in survey.types:
        return survey, lengths
    masks = documents.select(_MASK)
    skipped = np.zeros(len(lengths), np.int64)
    real = np.zeros_like(skipped)
    ends = np.cumsum(lengths, dtype=np.int64)
    edges = ends.searchsorted(np.arange(_ITEMS_AT_ONCE, ends[-1], _ITEMS_AT_ONCE))
    for indices in filter(len, np.split(np.arange(len(lengths)), edges)):
        flags = flat(masks._read(FOR_BATCH.at(indices), SERIAL)[_MASK]) != 0
        skipped[indices], real[indices] = _real_part(flags, lengths[indices], indices)
    return survey._replace(skipped=skipped if skipped.any() else None), real


def _real_part(
    flags: np.ndarray, lengths: Lengths, indices: Indices
) -> tuple[Lengths, Lengths]:
    """Where the true flags of each document start, and how many there are."""
    ends = np.cumsum(lengths, dtype=np.int64)
    if len(flags) != ends[-1]:
        raise ValueError(f"{_MASK!r} must have a flag for each token. {_OR_DROP_IT}")
    if flags.all():
        return np.zeros_like(lengths), lengths
    places = np.concatenate([np.flatnonzero(flags), [len(flags)]])
    first, end = places.searchsorted([ends - lengths, ends])
    counts = end - first
    has_holes = (counts > 0) & (places[end - 1] - places[first] >= counts)
    if has_holes.any():
        raise ValueError(
            f"In sample {indices[has_holes.argmax()]}, {_MASK!r} has zeros between its "
            f"ones, which are no padding. {_OR_DROP_IT}"
        )
    return np.where(counts > 0, places[first] - (ends - lengths), 0), counts


def _refuse_draws(documents: Source) -> None:
    """A document is read again for its length and for each piece, so it has to stay."""
    if not documents._code() or not len(documents):
        return
    draws = Draws(documents._code, "survey")
    request = FOR_BATCH.at(np.arange(min(len(documents), WHOLE_AT_ONCE)))
    draws.run(lambda _: documents._samples(request, SERIAL), SERIAL)
    if draws.needs_consumer:
        raise ValueError(
            "The code that makes the documents draws random numbers, so their pieces "
            "would not fit together. Draw in the loader's `preprocess`, or write the "
            "documents to a store first."
        )


def surveyed(
    source: Source, sequences: FieldNames | None, smallest: Sequence[int]
) -> tuple[Survey, Sides]:
    """Survey a dataset for cuts. Only unknown lengths need reading.

    Args:
        source: The dataset.
        sequences: The user's choice of the fields to cut.
        smallest: The least size that is worth cutting, on each of the first axes.
    """
    axes = len(smallest)
    check_batchable(source)
    if len(source) == 0:
        raise ValueError("The dataset is empty, so there is nothing to cut.")
    first = _types_in(source, 0, _known_arrays(source), [0])
    arrays = {name: kind for name, kind in first.items() if len(kind.shape) >= axes}
    if not any(is_numeric(kind.dtype) for kind in arrays.values()):
        raise TypeError(
            f"No field holds an array of numbers with {axes} or more axes in each "
            "sample. Turn text into tokens, give shard files as a pattern, and put a "
            "single array in a list. To cut a long one, call `windows` without "
            "`across`."
        )
    if sequences is None:
        sides = _sides(source, list(arrays), axes)
        cut = evident_sequences(sides, arrays, Fields.of(source._info.types), smallest)
    else:
        cut = named_sequences(sequences, list(arrays))
        sides = _sides(source, cut, axes)
    leader = cut[0]
    for name in cut:
        _check_same_sides(sides, leader, name)

    # An empty sample's dtype and other axes are often accidents.
    filled = _first_filled(sides[leader])
    item = np.minimum(size_at(sides[leader], filled), 1)
    types = _types_in(source, filled, cut, item.tolist())
    kinds = [
        FieldType(kind.dtype, kind.shape[axes:]) if name in cut else kind
        for name, kind in types.items()
    ]
    return Survey(source, cut, types.with_values(kinds)), sides[leader]


def _known_arrays(source: Source) -> list[str]:
    """The fields that are known to be arrays, and may be too large to read whole."""
    names = []
    for name, kind in Fields.of(source._info.types).items():
        if isinstance(kind, FieldType) and kind.shape and is_numeric(kind.dtype):
            names.append(name)
    return names


def _types_in(source: Source, index: int, cut: list[str], size: list[int]) -> Fields:
    """The types of one sample's fields, when some are cut down to `size`."""
    stops = np.array([size])
    cuts = Cuts(cut, np.zeros_like(stops), stops) if cut else None
    request = FOR_BATCH._replace(indices=np.array([index]), cuts=cuts)
    fields = Fields.of(source._columns(request, SERIAL))
    return fields.with_values(map(_type_of_first, fields.values))


def _type_of_first(column: object) -> FieldType:
    value = column[0] if isinstance(column, np.ndarray | Ragged) else None
    if isinstance(value, np.ndarray | np.generic):
        return FieldType(value.dtype.newbyteorder("="), value.shape)
    return UNKNOWN_TYPE


def _sides(source: Source, names: list[str], axes: int) -> dict[str, Sides]:
    sides = {}
    for name in names:
        by_axis = [source._lengths(name, axis) for axis in range(axes)]
        known = [lengths for lengths in by_axis if lengths is not None]
        if len(known) == axes:
            sides[name] = known
    if unknown := [name for name in names if name not in sides]:
        for name, shapes in read_shapes(source, unknown, axes).items():
            sides[name] = list(shapes.T)
    return sides


def _first_filled(sides: Sides) -> int:
    """The first sample that has items, if any has."""
    has_items = np.logical_and.reduce([lengths > 0 for lengths in sides])
    return int(has_items.argmax())


def _check_same_sides(sides: dict[str, Sides], leader: str, name: str) -> None:
    for own, leading in zip(sides[name], sides[leader], strict=True):
        differs = own != leading
        if differs.any():
            index = int(differs.argmax())
            raise ValueError(
                f"In sample {index}, {describe(name)} has the size "
                f"{list(size_at(sides[name], index))} and {describe(leader)} has "
                f"{list(size_at(sides[leader], index))}. Sequences are cut together, "
                "on their first axes, so they must agree. Join them into one, or name "
                "the ones to cut with `sequences=`."
            )
