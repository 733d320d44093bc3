"""Images in folders, read in place."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import PyTree

from .._core.messages import either, warn
from .._core.pool import Pool
from . import columns
from .base import Indices, Source, blame, pick
from .column_tree import columns_like

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
    | {".avif", ".ppm", ".pgm", ".jp2"}
)
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})


class ImageFiles(Source):
    """Samples of `{"image": bytes, "label": int32}`, with one file each.

    Args:
        root: The folder that holds the files.
        names: Each file's path within `root`.
        labels: Each file's class number.
        classes: The name of each class number.
        passed_over: How many other files were found, which are not samples.
    """

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        labels: Sequence[int],
        classes: Sequence[str] | None,
        passed_over: int,
    ) -> None:
        self._root = root.absolute()
        self._files = names
        self._labels = np.array(labels, np.int32)
        self._passed_over = passed_over
        self.names = names
        self.classes = classes

    def __len__(self) -> int:
        return len(self._files)

    def select(self, *fields: str | int) -> Source:
        if "image" in fields:
            return super().select(*fields)
        # The labels are in memory, so no file has to be read for them.
        return columns_like(self, pick({"image": None, "label": self._labels}, fields))

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        images = pool.map(self._read, indices.tolist())
        return {"image": columns.objects(images), "label": self._labels[indices]}

    def _read(self, index: int) -> bytes:
        with blame(f"reading sample {index}"):
            return (self._root / self._files[index]).read_bytes()


def unread_samples(source: ImageFiles) -> Iterator[tuple[str, dict[str, object]]]:
    """Each file's name, and its sample with a path in place of the bytes."""
    for name, label in zip(source._files, source._labels, strict=True):
        yield name, {"image": source._root / name, "label": label}


def files_passed_over(source: ImageFiles) -> int:
    """How many files in the folders are not samples."""
    return source._passed_over


def class_folders(root: Path, classes: Sequence[str] | None = None) -> ImageFiles:
    """The images under `root`, each labelled by the top-level folder that it is in."""
    images, passed_over = find_images(root)
    names = [name for name in images if "/" in name]
    passed_over += len(images) - len(names)
    if not names:
        pack = either(
            python="`formats.pack(folder, dest, labels=file)`",
            command="`eqloader pack FOLDER STORE --labels FILE`",
        )
        raise ValueError(
            f"{root} has no class folders with images in them. A flat folder needs a "
            f"file of labels: {pack}."
        )
    # Like torchvision, count empty folders too, so that the numbers agree with its.
    folders = [
        entry.name
        for entry in _sorted_entries(root)
        if entry.is_dir() and not is_clutter(entry.name)
    ]
    found = [name.partition("/")[0] for name in names]
    labels, classes = number_classes(found, classes, folders)
    return ImageFiles(root, names, labels, classes, passed_over)


def number_classes(
    found: Sequence[str], classes: Sequence[str] | None, others: Sequence[str] = ()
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


def composed(name: str) -> str:
    """One spelling for accented names, which macOS and Linux store differently."""
    return unicodedata.normalize("NFC", name)


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or an editor."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image(name: str) -> bool:
    """Whether a file's suffix is that of an image."""
    _, suffix = os.path.splitext(name)
    return suffix.lower() in IMAGE_SUFFIXES


def find_images(root: Path) -> tuple[list[str], int]:
    """The relative paths of the images under `root`, and the number of other files."""
    images = []
    passed_over = 0
    for name in _walk(root, prefix="", ancestors=frozenset()):
        if is_image(name) and not any(map(is_clutter, name.split("/"))):
            images.append(name)
        else:
            passed_over += 1
    return images, passed_over


def _walk(folder: Path, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Every file under `folder`, through links, as `prefix` and its path from there."""
    real_path = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real_path) for ancestor in ancestors):
        return  # a link to a folder that we are inside of would list its files again
    for entry in _sorted_entries(folder):
        if os.path.isdir(entry):
            yield from _walk(entry, f"{prefix}{entry.name}/", ancestors | {real_path})
        else:
            yield prefix + entry.name


def _sorted_entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda entry: composed(entry.name))
