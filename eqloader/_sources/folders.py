"""Images in folders, read in place."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import PyTree

from .._core.messages import either, some_of, warn
from .._core.pool import Pool
from . import columns
from .arrangement import arrange, class_names, is_flat
from .base import Indices, Source, blame, pick
from .classes import number_classes
from .column_tree import columns_like
from .doubts import doubt_about_classes
from .file_kinds import is_clutter, is_image
from .walk import open_file, walk


class ImageFiles(Source):
    """Samples of `{"image": bytes, "label": number}`, with one file each.

    Args:
        root: The folder that holds the files.
        names: Each file's path within `root`.
        labels: Each file's label. Without them, samples have only the image.
        classes: The name of each class number.
    """

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        labels: np.ndarray | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self._root = root.absolute()
        self._files = names
        self._in_memory = {} if labels is None else {"label": labels}
        self.names = names
        self.classes = classes

    def __len__(self) -> int:
        return len(self._files)

    def select(self, *fields: str | int) -> Source:
        if "image" in fields:
            return super().select(*fields)
        # The labels are in memory, so no file has to be read for them.
        return columns_like(self, pick({"image": None, **self._in_memory}, fields))

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        images = columns.objects(pool.map(self._read, indices.tolist()))
        others = {name: column[indices] for name, column in self._in_memory.items()}
        return {"image": images, **others}

    def _read(self, index: int) -> bytes:
        with blame(f"reading sample {index}"):
            return (self._root / self._files[index]).read_bytes()


def image_folder(root: Path) -> ImageFiles:
    """The images under `root`. If they are in folders, those are their classes."""
    files, folders = walk(root)
    paths = [path for path in files if not is_clutter(path)]
    paths = [path for path in paths if is_image(path, partial(open_file, root / path))]
    pack = either(python="`formats.pack`", command="`eqloader pack`")
    if not paths:
        raise ValueError(f"{root} holds no images. Convert other files with {pack}.")
    splits = arrange(paths)
    if len(splits) > 1:
        raise ValueError(
            f"{root} holds the splits {list(splits)}. Give the path of one of them, or "
            f"convert one with {pack}."
        )
    (inner,) = splits.values()
    if is_flat(inner, root.resolve().name):
        source = ImageFiles(root, list(inner))
    elif doubt := doubt_about_classes(inner):
        raise ValueError(
            f"{root} may not hold class folders: {doubt}. If it does, load "
            "`formats.read(folder, layout='classes')`. If not, convert it with "
            f"{pack}."
        )
    else:
        filed = {path: rest for path, rest in inner.items() if "/" in rest}
        found = [rest.partition("/")[0] for rest in filed.values()]
        visible = [folder for folder in folders if not is_clutter(folder)]
        labels, classes = number_classes(found, None, class_names(filed, visible))
        source = ImageFiles(root, list(filed), np.array(labels, np.int32), classes)
    if left := sorted(set(paths) - set(source.names or ())):
        warn(f"In {root}, images in no class folder are passed over: {some_of(left)}.")
    return source
