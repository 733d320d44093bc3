"""Labels written as text, and lists of classes."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._core.messages import option
from .._sources.adapters import as_source
from .._sources.folders import composed, number_classes
from ._numbers import is_number
from ._table import Table, lines

Classes = Sequence[str] | str | os.PathLike[str] | None

_TOTALS = {"total", "totals", "grand total", "sum"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-"}


def read_classes(classes: Classes) -> list[str] | None:
    """From a list, names with commas between, a store, or a file with one a line."""
    if not isinstance(classes, str | os.PathLike):
        return None if classes is None else list(classes)
    if os.path.isdir(classes):
        if (found := as_source(classes).classes) is None:
            raise ValueError(f"{classes} has no class names to take.")
        return list(found)
    if os.path.isfile(classes):
        names = filter(None, map(str.strip, lines(Path(classes))))
        # ImageNet's list follows each synset with its description.
        return [re.sub(r"^(n[0-9]{8})\s.*", r"\1", name) for name in names]
    if "," not in str(classes):
        raise FileNotFoundError(
            f"{option('classes')} takes a store, a file or names with commas between, "
            f"but there is nothing at {classes}."
        )
    return [name.strip() for name in str(classes).split(",")]


def number_labels(
    table: Table, first_lines: Mapping[str, int], classes: Sequence[str] | None
) -> tuple[dict[str, int], list[str] | None]:
    """Number each distinct label, given the line that it is first seen on.

    Whole numbers stay as they are, unless `classes` lists them. Names are sorted.
    """
    known = set(map(composed, classes or ()))
    listed = known.issuperset(map(composed, first_lines))
    if not listed and None not in map(_whole, first_lines):
        numbers = {label: _whole(label) or 0 for label in first_lines}
        for label, number in numbers.items() if classes else ():
            if not 0 <= number < len(known):
                raise table.error(first_lines[label], f"there is no class {label}")
        return numbers, None if classes is None else list(classes)

    spellings: dict[str, str] = {}
    numeric = next((label for label in first_lines if is_number(label)), None)
    for label, line in () if listed else first_lines.items():
        fix = f"Correct it, or list the classes with {option('classes')}"
        if label.casefold() in _MISSING:
            raise table.error(line, f"the label is missing ({label!r}). {fix}")
        if classes is not None and composed(label) not in known:
            raise table.error(
                line, f"the label {label!r} is not among {option('classes')}"
            )
        if numeric is not None and _whole(label) is None and classes is None:
            raise table.error(
                line,
                f"the label {label!r} is not a whole number, in a column of numbers. "
                f"{fix}",
            )
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".:")
        if plain in _TOTALS and line == max(first_lines.values()):
            raise table.error(line, f"the row {label!r} looks like a total. {fix}")
        other = spellings.setdefault(plain, composed(label))
        if other != composed(label):
            raise table.error(
                line, f"the labels {other!r} and {label!r} look like one. {fix}"
            )
    numbers, classes = number_classes(list(first_lines), classes)
    return dict(zip(first_lines, numbers, strict=True)), classes


def _whole(label: str) -> int | None:
    """The class number that `3`, `3.0` or `3e0` means. `3.000` might mean thousands."""
    if not is_number(label) or re.fullmatch(r"[-+]?[1-9][0-9]*[.,][0-9]{3}", label):
        return None
    try:
        value = float(label.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() and abs(value) < 2**31 else None
