"""Which fields of a dataset are its sequences."""

import math
from collections.abc import Mapping, Sequence

from ..._core.fields import Fields, FieldType, describe, is_within
from ..base import Lengths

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
            raise KeyError(f"{field!r} is not among the fields to cut from: {arrays}.")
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
