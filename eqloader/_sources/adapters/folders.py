"""Images in folders, read in place."""

import collections
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..._core.messages import either, some_of, warn
from ..arrangement import (
    PICTURE_FOLDERS,
    InnerPaths,
    arrange,
    class_names,
    is_flat,
    number_classes,
    split_kind,
    top_folders,
)
from ..base import Source
from ..file_kinds import is_clutter, is_image, open_file, suffix_of, walk
from ..views.table import table_of
from .files import Files

_ANNOTATION = re.compile(r"mask|annot|label|seg|depth|trimap|(^|[-_])gt", re.IGNORECASE)
_PART = re.compile(r"part|image|img|batch|shard|chunk|fold", re.IGNORECASE)
_ILLUSTRATIONS = frozenset({"assets", "docs", "examples", "figures", "samples"})
_JPEG_SUFFIXES = frozenset({".jpg", ".jpeg"})
_PAIRS_AS_EVIDENCE = 3
_FEW_FOLDERS = 3

_Folders = Mapping[str, Collection[str]]  # each one's images, by their paths from it


def doubt_about_classes(inner: InnerPaths) -> str | None:
    """A clause that says why the top folders may not be classes, if there is cause."""
    folders = {name: own.values() for name, own in top_folders(inner).items()}
    names = sorted(folders)
    loose = len(inner) - sum(map(len, folders.values()))
    if names and 2 * loose > len(inner):
        return f"most of its images lie outside the folders {names}"
    if len(names) < 2:
        return None
    shown = names[: 2 * _FEW_FOLDERS]
    if _hold_annotations(folders):
        return f"the folders {shown} look like images and their annotations"
    if _look_like_splits(folders):
        return f"the folders {shown} look like splits"
    if _are_parts(names):
        return f"the folders {shown} look like parts of one download"
    if _is_one_illustrated(folders):
        return f"only one of the folders {shown} looks like data"
    return None


def annotates(folder: str, other: str) -> bool:
    """Whether it is named as `train_masks` is after `train`."""
    return folder.startswith(other) and bool(_ANNOTATION.search(folder[len(other) :]))


def _hold_annotations(folders: _Folders) -> bool:
    maps = [name for name in folders if _ANNOTATION.search(name)]
    if PICTURE_FOLDERS.intersection(map(str.lower, folders)):
        return len(folders) == 2 or bool(maps)
    if len(folders) > 2 * _FEW_FOLDERS:
        return False
    stems = {name: set(map(_stem, paths)) for name, paths in folders.items()}
    suffixes = {name: set(map(suffix_of, paths)) for name, paths in folders.items()}
    for name in maps:
        if suffixes[name].isdisjoint(_JPEG_SUFFIXES):
            others = set().union(*(stems[x] for x in folders if x not in maps))
            if all(
                _without_ending(stem) in others or stem in others
                for stem in stems[name]
            ):
                return True
    # Classes may each number their images from 1, but they do not share other names.
    shared = set.intersection(*stems.values())
    are_paired = all(own == shared for own in stems.values())
    are_named = len(shared) >= _PAIRS_AS_EVIDENCE and not all(map(str.isdigit, shared))
    return are_paired and are_named and not set.intersection(*suffixes.values())


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def _without_ending(stem: str) -> str:
    """`a_01` for `a_01_mask`."""
    return stem.rpartition("_")[0]


def _look_like_splits(folders: _Folders) -> bool:
    kinds = collections.Counter(map(split_kind, folders))
    if None not in kinds:
        return len(kinds) > 1
    if len(kinds) == 1 or len(folders) > _FEW_FOLDERS:
        return False
    return all(len(_subfolders(paths)) > 1 for paths in folders.values())


def _are_parts(names: list[str]) -> bool:
    patterns = {re.sub("[0-9]+", "", name) for name in names}
    return len(patterns) == 1 and _PART.search(min(patterns)) is not None


def _is_one_illustrated(folders: _Folders) -> bool:
    others = [name for name in folders if name.lower() not in _ILLUSTRATIONS]
    return len(others) == 1 and len(_subfolders(folders[others[0]])) > 1


def _subfolders(paths: Collection[str]) -> set[str]:
    return {path.partition("/")[0] for path in paths if "/" in path}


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
    fields: dict[str, object] = {"image": Files(root, names)}
    if labels is not None:
        fields["label"] = labels
    source = table_of(fields)
    source.names = names
    source.classes = classes
    return source


class NotInPlaceError(ValueError):
    """The files are of no kind that is read where it lies. They may be a table."""


def image_folder(root: Path) -> Source:
    """The images under `root`. If they are in folders, those are their classes."""
    files, folders = walk(root)
    paths = [path for path in files if not is_clutter(path)]
    paths = [path for path in paths if is_image(path, partial(open_file, root / path))]
    pack = either(python="`formats.pack`", command="`eqloader pack`")
    if not paths:
        raise NotInPlaceError(
            f"{root} holds no images. Convert other files with {pack}."
        )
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
