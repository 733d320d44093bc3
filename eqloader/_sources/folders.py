"""Images in folders, read in place."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.pool import Pool
from . import columns
from .base import Columns, Source, blame, pick

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
    | {".avif", ".ppm", ".pgm", ".jp2"}
)
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})


class ImageFiles(Source):
    """Samples of `{"image": bytes, "label": int32}`, with one file each."""

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        labels: Sequence[int],
        classes: Sequence[str] | None,
        passed_over: int,
    ) -> None:
        self._root, self._files = root.absolute(), names
        self._labels = np.array(labels, np.int32)
        self._passed_over = passed_over  # files that were found but are not samples
        self.names, self.classes = names, classes

    def __len__(self) -> int:
        return len(self._files)

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        images = pool.map(self._read, indices.tolist())
        return {"image": columns.objects(images), "label": self._labels[indices]}

    def _read(self, index: int) -> bytes:
        with blame(f"reading sample {index}"):
            return (self._root / self._files[index]).read_bytes()

    def _unread(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each name, and its sample with a path in place of the bytes."""
        for name, label in zip(self._files, self._labels, strict=True):
            yield name, {"image": self._root / name, "label": label}

    def select(self, *fields: str | int) -> Source:
        if "image" in fields:
            return super().select(*fields)
        labels = Columns(pick({"image": None, "label": self._labels}, fields))
        labels.names, labels.classes = self.names, self.classes
        return labels


def class_folders(root: Path, classes: Sequence[str] | None = None) -> ImageFiles:
    """The images under `root`, each labelled by the top-level folder that it is in."""
    names, passed_over = find_images(root)
    filed = [name for name in names if "/" in name]
    if not filed:
        raise ValueError(
            f"{root} has no class folders with images in them. A flat folder needs a "
            "file of labels: `eqloader pack FOLDER STORE --labels FILE`."
        )
    # Like torchvision, count empty folders too, so that the numbers agree with its.
    folders = [e.name for e in _entries(root) if e.is_dir() and not is_clutter(e.name)]
    found = [name.partition("/")[0] for name in filed]
    labels, classes = number_classes(found, classes, folders)
    return ImageFiles(
        root, filed, labels, classes, passed_over + len(names) - len(filed)
    )


def number_classes(
    found: Sequence[str], classes: Sequence[str] | None, others: Sequence[str] = ()
) -> tuple[list[int], list[str]]:
    """Each name's number among `classes`, which by default are all names, sorted."""
    if classes is None:
        classes = sorted({*map(composed, found), *map(composed, others)})
        numeric = all(re.fullmatch("[0-9]+", name) for name in classes)
        if numeric and classes != sorted(classes, key=int):
            in_order = ",".join(sorted(classes, key=int)[:3])
            warnings.warn(
                f"The classes are numbers, but sort as text, as in torchvision: "
                f"{', '.join(classes[:4])}, ... So a label is not its folder's number. "
                f"To make it so, pass `--classes {in_order},...`.",
                stacklevel=2,
            )
    numbers = {composed(name): number for number, name in enumerate(classes)}
    if len(numbers) < len(classes):
        raise ValueError("The list of classes names one of them twice.")
    if unknown := sorted({*map(composed, found)} - numbers.keys()):
        raise ValueError(
            f"The classes {unknown[:5]} are not among the {len(classes)} given, which "
            f"start {list(classes[:3])}. Add them to the list, or remove their samples."
        )
    return [numbers[composed(name)] for name in found], list(classes)


def composed(name: str) -> str:
    """One spelling for accented names, which macOS and Linux store differently."""
    return unicodedata.normalize("NFC", name)


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or an editor."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def find_images(root: Path) -> tuple[list[str], int]:
    """The relative paths of the images under `root`, and the number of other files."""
    images, passed_over = [], 0
    for name in _walk(root, "", frozenset()):
        if is_image(name) and not any(map(is_clutter, name.split("/"))):
            images.append(name)
        else:
            passed_over += 1
    return images, passed_over


def _walk(folder: Path, prefix: str, above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    # A link to a folder that we are inside of would list its images again.
    if not any(Path(outer).is_relative_to(real) for outer in above):
        for entry in _entries(folder):
            if os.path.isdir(entry):
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda entry: composed(entry.name))
