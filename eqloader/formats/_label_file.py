"""A folder of images, with a table that gives each one's label."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._core.messages import option
from .._sources.folders import ImageFiles, composed, find_images, is_image
from ._labels import number_labels
from ._stream import find_column
from ._table import Table

_KAGGLE = "PredictionString"  # "synset x0 y0 x1 y1 synset ...", in LOC_val_solution.csv
_USUAL = ("label", "class", "category", "target", _KAGGLE)


def read_labelled_folder(
    root: Path,
    labels: Path,
    label_column: str | None = None,
    classes: Sequence[str] | None = None,
) -> ImageFiles:
    """The images that `labels` lists, in the order of their names."""
    names, passed_over = find_images(root)
    table, found, first_lines = Table(labels), {}, {}
    for line, name, label in _entries(table, _Finder(table, root, names), label_column):
        if name in found:
            raise table.error(
                line, f"{name} is labelled on line {found[name][0]} already"
            )
        found[name] = line, label
        first_lines.setdefault(label, line)
    if not found:
        raise ValueError(
            f"{labels} names none of the {len(names):,} images in {root}. Each row "
            "needs a file's name and its label."
        )
    numbers, classes = number_labels(table, first_lines, classes)
    if unlabelled := [name for name in names if name not in found]:
        warnings.warn(
            f"{labels} has no row for {len(unlabelled):,} of the images, such as "
            f"{unlabelled[0]}. They are passed over.",
            stacklevel=2,
        )
    names = [name for name in names if name in found]
    values = [numbers[found[name][1]] for name in names]
    return ImageFiles(root, names, values, classes, passed_over + len(unlabelled))


class _Finder:
    """Finds the image that a cell means, however its path is spelt."""

    def __init__(self, table: Table, root: Path, names: Sequence[str]) -> None:
        self.root, self._table = root, table
        self._exact = {composed(name): name for name in names}
        self._loose: dict[str, list[str]] = {}
        for name in names:
            path = composed(name).casefold()
            forms = {path, os.path.basename(path)}
            for form in forms | {os.path.splitext(form)[0] for form in forms}:
                self._loose.setdefault(form, []).append(name)

    def __call__(self, line: int, cell: str) -> str | None:
        parts = [part for part in composed(cell).replace("\\", "/").split("/") if part]
        # Leading folders may name the root itself, or be from another machine.
        for path in ("/".join(parts[n:]) for n in range(len(parts))):
            if path in self._exact:
                return self._exact[path]
            matches = self._loose.get(path.casefold(), [])
            if (
                len(parts) > 1 and "/" not in path
            ):  # the cell's folder was not this one's
                matches = [name for name in matches if "/" not in name]
            if len(matches) > 1:
                raise self._table.error(line, f"{cell!r} could be any of {matches[:3]}")
            if matches:
                return matches[0]
        return None


def _entries(
    table: Table, find: _Finder, wanted: str | None
) -> Iterator[tuple[int, str, str]]:
    """The line, the image and the label of each row after the title and the header."""
    header: list[str] = []
    width = file_at = label_at = 0
    for line, cells in table:
        if not width:
            places = _file_places(find, line, cells, header, wanted)
            if not places:
                if _names_label(header, wanted) and len(cells) >= len(header):
                    raise table.error(line, f"{cells} names no image in {find.root}")
                header = cells
                continue
            if len(places) > 1:
                raise table.error(
                    line,
                    f"{[cells[at] for at in places]} each name an image. Say which is "
                    f"the label with {option('label_column')}, and remove any other",
                )
            if len(cells) < 2:
                raise table.error(line, "a row needs a file's name and a label")
            file_at = places[0]
            width = max(len(cells), len(header) if len(header) > file_at else 0)
            label_at = _label_place(table, line, header, width, file_at, wanted)
        if not max(file_at, label_at) < len(cells) <= width:
            raise table.error(
                line, f"the row has {len(cells)} values, and needs {width}"
            )
        if (name := find(line, cells[file_at])) is None:
            raise table.error(
                line, f"there is no image {cells[file_at]!r} in {find.root}"
            )
        label = cells[label_at]
        is_kaggle = find_column(_KAGGLE, header) == label_at
        yield line, name, label.partition(" ")[0] if is_kaggle else label


def _names_label(header: list[str], wanted: str | None) -> bool:
    names = [wanted] if wanted else _USUAL
    return len(header) > 1 and any(find_column(n, header) is not None for n in names)


def _file_places(
    find: _Finder, line: int, cells: list[str], header: list[str], wanted: str | None
) -> list[int]:
    """The cells that could be the file's name. A bare number may be anything."""
    if with_suffix := [at for at, cell in enumerate(cells) if is_image(cell)]:
        return with_suffix
    others = {at for at, name in enumerate(header) if not name}  # row numbers
    others |= {find_column(name, header) for name in ([wanted] if wanted else _USUAL)}
    others |= {int(wanted)} if wanted and wanted.isdigit() else set()
    return [
        at for at, cell in enumerate(cells) if at not in others and find(line, cell)
    ]


def _label_place(
    table: Table,
    line: int,
    header: list[str],
    width: int,
    file_at: int,
    wanted: str | None,
) -> int:
    if wanted is not None:
        places = [int(wanted) if wanted.isdigit() else find_column(wanted, header)]
    else:
        places = [p for name in _USUAL if (p := find_column(name, header)) is not None]
        places = places or [at for at in range(width) if at != file_at]
    if len(places) != 1 or places[0] is None or places[0] == file_at:
        raise table.error(
            line,
            f"it is not clear which of the columns {header or width} is the label. "
            f"Pass {option('label_column')} with its name, or its number from 0",
        )
    return places[0]
