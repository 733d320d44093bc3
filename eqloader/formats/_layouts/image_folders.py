"""Images in a folder for each class, or side by side with no labels."""

from collections.abc import Sequence

import numpy as np

from ..._core.messages import option, some_of
from ..._sources.adapters.folders import doubt_about_classes
from ..._sources.arrangement import (
    NO_SPLIT,
    InnerPaths,
    class_names,
    is_flat,
    number_classes,
    top_folders,
)
from ..._sources.file_kinds import composed, is_clutter
from .._containers.file import File
from .._download import Download
from .._splits import matching_splits
from .._stream import Stream
from .base import Fit, Layout, image_stream, nothing_to_read

_COULD_HOLD_LABELS = (".csv", ".tsv", ".jsonl", ".parquet", ".tar", ".npy", ".npz")


def likely_splits(download: Download) -> list[InnerPaths]:
    """The images of the split that was asked for, or else of each one."""
    arranged = download.arranged
    names = matching_splits(arranged, download.given.split) or arranged
    return [arranged[name] for name in names if arranged[name]]


def has_folders(download: Download, inner: InnerPaths) -> bool:
    """Whether there are folders that could be classes."""
    folders = set(map(composed, top_folders(inner)))
    if folders and folders <= set(map(composed, download.given.classes or ())):
        return True
    if not folders or is_flat(inner, download.name):
        return False
    if len(_class_names(download, inner)) > 1:
        return True
    # A single folder may only wrap the images. In an archive, it most likely does.
    if list(download.arranged) == [NO_SPLIT]:
        return download.tree.root is not None
    training = _training_classes(download)
    return folders <= training or not training


def has_several_classes(download: Download) -> bool:
    return any(
        len(top_folders(inner)) > 1 and doubt_about_classes(inner) is None
        for inner in likely_splits(download)
    )


def _fit_classes(download: Download) -> Fit:
    splits = [x for x in likely_splits(download) if has_folders(download, x)]
    if not splits or download.label_files:
        return Fit.NONE
    if download.given.classes is None and any(map(doubt_about_classes, splits)):
        return Fit.POSSIBLE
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
    labels, classes = folder_labels(download, images)
    return image_stream(download, images, {"label": labels}, classes)


def folder_labels(
    download: Download, images: Sequence[File]
) -> tuple[np.ndarray, list[str]]:
    """The number of each image's class folder, and the classes."""
    names = {file.name for file in images}
    inner: InnerPaths = {}
    for own in download.arranged.values():
        if not names.isdisjoint(own):
            inner |= own
    if loose := [name for name in names if "/" not in inner.get(name, "")]:
        raise ValueError(f"{some_of(loose)} is in no class folder. Move it into one.")
    # A split that lacks some classes still gets the training split's numbers.
    known = _class_names(download, inner)
    training = _training_classes(download)
    if known <= training:
        known = training
    found = [inner[file.name].partition("/")[0] for file in images]
    labels, classes = number_classes(found, download.given.classes, known)
    return np.array(labels, np.int32), classes


def _class_names(download: Download, inner: InnerPaths) -> set[str]:
    folders = [folder for folder in download.tree.folders if not is_clutter(folder)]
    return set(map(composed, class_names(inner, folders)))


def _training_classes(download: Download) -> set[str]:
    training = matching_splits(download.arranged, "train")
    if len(training) != 1:
        return set()
    return _class_names(download, download.arranged[training[0]])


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
    if len(download.arranged) == 1:
        wanted = download.images
    in_order = download.tree.files if download.tree.is_tar else download.files
    images = [file for file in in_order if file.name in wanted]
    return image_stream(download, images, {}, download.given.classes)


CLASSES = Layout("classes", _fit_classes, _read_classes)
IMAGES = Layout("images", _fit_images, _read_images)
