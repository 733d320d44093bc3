"""Images in a folder for each class, or side by side with no labels."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..._core.messages import option, some_of
from ..._sources.file_kinds import (
    composed,
    is_clutter,
    is_image,
    is_sample,
    open_file,
)
from .._containers.file import File
from .._download import Download
from .._evidence import against_folders
from .._images import image_stream
from .._splits import (
    NO_SPLIT,
    InnerPaths,
    arrange,
    class_names,
    is_flat,
    number_classes,
    top_names,
    training_folder,
    training_split,
)
from .._stream import Stream
from .base import Fit, Layout, nothing_to_read

_COULD_HOLD_LABELS = (".csv", ".tsv", ".jsonl", ".parquet", ".tar", ".npy", ".npz")


def likely_splits(download: Download) -> list[InnerPaths]:
    """The images of the split that was asked for, or else of each one."""
    return [download.filed[x] for x in download.likely_splits() if download.filed[x]]


def has_folders(download: Download, inner: InnerPaths) -> bool:
    """Whether there are folders that could be classes."""
    folders = set(map(composed, top_names(inner)))
    if folders and folders <= set(map(composed, download.given.classes or ())):
        return True
    if not folders or is_flat(inner, download.name):
        return False
    if len(_class_names(download, inner)) > 1:
        return True
    # A single folder may only wrap the images. In an archive, it most likely does.
    if training := training_classes(download):
        return folders <= training
    return list(download.filed) != [NO_SPLIT] or download.tree.root is not None


def has_several_classes(download: Download) -> bool:
    return any(
        len(top_names(download.filed[x])) > 1 and not against_folders(download, x)
        for x in download.likely_splits()
    )


def _fit_classes(download: Download) -> Fit:
    splits = [x for x in likely_splits(download) if has_folders(download, x)]
    if not splits or download.label_files:
        return Fit.NONE
    return Fit.LIKELY


def _read_classes(download: Download) -> Stream:
    inner = download.chosen_images()
    images = [download.images[path] for path, rest in inner.items() if "/" in rest]
    if not images:
        raise nothing_to_read(download, "class folders with images in them")
    is_merging = len(download.account.splits) > 1
    for split in download.account.splits:
        if is_merging and not has_folders(download, download.arranged[split]):
            raise ValueError(
                f"In {download.where}, the split {split!r} has no class folders. Pick "
                f"one that has with {option('split')}, or pass "
                f"{option('layout', 'images')}."
            )
    download.use_lists(has_labels=True)
    labels, classes = folder_labels(download, images)
    return image_stream(download, images, {"label": labels}, classes)


def folder_labels(
    download: Download, images: Sequence[File]
) -> tuple[np.ndarray, list[str]]:
    """The number of each image's class folder, and the classes."""
    names = {file.name for file in images}
    inner: InnerPaths = {}
    for own in download.filed.values():
        if not names.isdisjoint(own):
            inner |= own
    if loose := [name for name in names if "/" not in inner.get(name, "")]:
        raise ValueError(f"{some_of(loose)} is in no class folder. Move it into one.")
    found = [inner[file.name].partition("/")[0] for file in images]
    given = download.given.classes
    training = training_classes(download) if given is None else ()
    labels, classes = number_classes(
        found, given, _class_names(download, inner), training
    )
    return np.array(labels, np.int32), classes


def _class_names(download: Download, inner: InnerPaths) -> set[str]:
    return class_names(inner, download.empty_folders)


def training_classes(download: Download) -> set[str]:
    """The folders of the training split: among the files, or beside their folder."""
    tree = download.tree
    filed = download.filed
    around = tree.around if len(filed) == 1 else ()
    if archive := download.training_tree:
        around = archive.files
    if around:
        names = [x.name for x in around if not is_clutter(x.name)]
        filed = arrange(list(filter(is_sample, names)), expects_splits=True)
    if (training := training_split(filed)) is not None:
        inner = filed[training]
        return set() if is_flat(inner, download.name) else _class_names(download, inner)
    path, rest = next(iter(download.filed.get(NO_SPLIT, {}).items()), ("", ""))
    location = download.images[path].location if path else None
    twin = location and training_folder(
        Path(os.path.abspath(location.removesuffix(rest)))
    )
    if not twin:
        return set()
    names = {composed(x.name) for x in twin.iterdir() if _is_class_folder(x)}
    return set() if is_flat({x: f"{x}/" for x in names}, twin.name) else names


def _is_class_folder(folder: Path) -> bool:
    """It holds an image, or nothing. A large one is not listed in full."""
    if not folder.is_dir() or is_clutter(folder.name):
        return False
    is_empty = True
    for inside, _, names in os.walk(folder):
        for path in (Path(inside, name) for name in names):
            if not is_clutter(path.relative_to(folder).as_posix()):
                if is_sample(path.name) or is_image(
                    path.name, partial(open_file, path)
                ):
                    return True
                is_empty = False
    return is_empty


def _fit_images(download: Download) -> Fit:
    splits = likely_splits(download)
    if not splits or download.label_files:
        return Fit.NONE
    if any(has_folders(download, inner) for inner in splits):
        return Fit.POSSIBLE
    if download.with_suffix(*_COULD_HOLD_LABELS):
        return Fit.POSSIBLE
    return Fit.LIKELY


def _read_images(download: Download) -> Stream:
    if not download.images:
        raise nothing_to_read(download, "images")
    wanted = download.chosen_images()
    download.use_lists(has_labels=False)
    if len(download.arranged) == 1 and not download.lists:
        wanted = download.images
    in_order = download.tree.files if download.tree.is_tar else download.files
    images = [file for file in in_order if file.name in wanted]
    return image_stream(download, images, {}, download.given.classes)


CLASSES = Layout("classes", _fit_classes, _read_classes, lists_classes=True)
IMAGES = Layout("images", _fit_images, _read_images)
