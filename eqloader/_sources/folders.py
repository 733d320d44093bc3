"""Images in folders, read in place."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .._core.messages import either, some_of, warn
from .arrangement import arrange, class_names, is_flat
from .base import Source
from .classes import number_classes
from .column_tree import AnyColumn, Columns, SourceColumn
from .doubts import doubt_about_classes
from .file_kinds import is_clutter, is_image
from .files import Files
from .walk import open_file, walk


def image_files(
    root: Path,
    names: Sequence[str],
    labels: np.ndarray | None = None,
    classes: Sequence[str] | None = None,
) -> Source:
    """Samples of `{"image": bytes, "label": number}`, with one file each.

    Args:
        root: The folder that holds the files.
        names: Each file's path within `root`.
        labels: Each file's label. Without them, samples have only the image.
        classes: The name of each class number.
    """
    fields: dict[str, AnyColumn] = {"image": SourceColumn(Files(root, names))}
    if labels is not None:
        fields["label"] = labels
    source = Columns(fields)
    source.names = names
    source.classes = classes
    return source


def image_folder(root: Path) -> Source:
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
        source = image_files(root, list(inner))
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
        source = image_files(root, list(filed), np.array(labels, np.int32), classes)
    if left := sorted(set(paths) - set(source.names or ())):
        warn(f"In {root}, images in no class folder are passed over: {some_of(left)}.")
    return source
