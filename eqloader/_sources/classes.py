"""Giving the names of classes their numbers."""

import re
from collections.abc import Iterable, Sequence

from .._core.messages import either, warn
from .file_kinds import composed


def number_classes(
    found: Sequence[str], classes: Sequence[str] | None, others: Iterable[str] = ()
) -> tuple[list[int], list[str]]:
    """Turn the names of classes into numbers.

    Args:
        found: The names to number.
        classes: All the classes in order. By default `found` and `others`, sorted.
        others: Classes that may have no samples.

    Returns:
        The number of each of `found`, and the classes in order.
    """
    found = [composed(name) for name in found]
    if classes is None:
        classes = sorted({*found, *map(composed, others)})
        _warn_if_numbers_are_out_of_order(classes)
    numbers = {composed(name): number for number, name in enumerate(classes)}
    if len(numbers) < len(classes):
        raise ValueError("The list of classes names one of them twice.")
    if unknown := sorted(set(found) - numbers.keys()):
        raise ValueError(
            f"The classes {unknown[:5]} are not among the {len(classes)} given, which "
            f"start {list(classes[:3])}. Add them to the list, or remove their samples."
        )
    return [numbers[name] for name in found], list(classes)


def _warn_if_numbers_are_out_of_order(classes: list[str]) -> None:
    if not all(re.fullmatch("[0-9]+", name) for name in classes):
        return
    by_value = sorted(classes, key=int)
    if classes == by_value:
        return
    start = by_value[:3]
    quoted = ", ".join(map(repr, start))
    in_order = either(
        python=f"`classes=[{quoted}, ...]` to `formats.read` or `formats.pack`",
        command=f"`--classes {','.join(start)},...`",
    )
    warn(
        f"The classes are numbers, but sort as text, as in torchvision: "
        f"{', '.join(classes[:4])}, ... So a label is not its folder's number. "
        f"To make it so, pass {in_order}."
    )
