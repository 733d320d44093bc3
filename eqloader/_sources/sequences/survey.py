"""Finding out which fields of a dataset are its sequences, and how long those are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe
from ..._core.pool import SERIAL
from ..adapters import as_source
from ..array_list import with_array_lists
from ..base import Source, read_shapes
from ..columns import is_numeric
from ..cuts import Cuts
from ..foreign import Data
from ..reading import Reading
from .choice import FieldNames, Sides, evident_sequences, named_sequences, size_at


class Survey(NamedTuple):
    """A dataset, as a view that cuts it needs to know it.

    Attributes:
        source: The dataset.
        cut: The names of the fields that are cut. They agree in the axes that are cut.
        types: The type of each field. For those that are cut, it lacks these axes.
    """

    source: Source
    cut: list[str]
    types: Fields


def surveyed(
    data: Data, sequences: FieldNames | None, smallest: Sequence[int]
) -> tuple[Survey, Sides]:
    """Survey `data` for cuts. Only unknown lengths need reading.

    Args:
        data: The dataset.
        sequences: The user's choice of the fields to cut.
        smallest: The least size that is worth cutting, on each of the first axes.
    """
    axes = len(smallest)
    source = as_source(with_array_lists(data))._adapted(Reading("batch"))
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
        cut = evident_sequences(sides, arrays, Fields.of(source._types()), smallest)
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
    for name, kind in Fields.of(source._types()).items():
        if isinstance(kind, FieldType) and kind.shape and is_numeric(kind.dtype):
            names.append(name)
    return names


def _types_in(source: Source, index: int, cut: list[str], size: list[int]) -> Fields:
    """The types of one sample's fields, when some are cut down to `size`."""
    stops = np.array([size])
    cuts = Cuts(cut, np.zeros_like(stops), stops)
    fields = Fields.of(source._cut(np.array([index]), cuts, SERIAL))
    return fields.with_values(map(_type_of_first, fields.values))


def _type_of_first(column: object) -> FieldType:
    value = column[0] if isinstance(column, np.ndarray) else None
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
