"""Reading a split so that it agrees with the training split that lies beside it."""

import contextlib
import dataclasses
import os
import posixpath
import warnings
from pathlib import Path

from .._core.messages import option
from .._sources.base import Source
from ._containers.file import Tree, file_on_disk, folder_tree
from ._download import Download
from ._layouts.base import Layout
from ._options import Like
from ._splits import (
    ALL,
    is_training_twin,
    split_kind,
    training_split,
    twins_in,
    twins_on_disk,
)
from ._stream import Stream

_AGREED = ("categories", "time_units")


def read_as_training_is(
    download: Download, layout: Layout
) -> tuple[Download, Source | Stream]:
    """The samples, and the download that has the account of them."""
    given = download.given
    if layout.lists_classes or given.like is not None or given.split == ALL:
        return download, layout.read(download)
    others = list(download.account.other_splits)
    data = failure = None
    try:
        data = layout.read(download)
    except ValueError as error:  # a test set may lack the labels, or a class
        failure = error
    has_codes = isinstance(data, Stream) and _has_codes(data, download)
    has_columns = isinstance(data, Stream) and "columns" in data.metadata
    training = (
        _training(download, layout) if failure or has_codes or has_columns else None
    )
    theirs = None
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about that split
            theirs = training and layout.read(training)
    except ValueError as error:
        if has_codes:
            raise ValueError(
                f"{download.where} has to be numbered as its training split is, which "
                f"could not be read. Pack that first, and name its store in "
                f"{option('classes')}. {error}"
            ) from None
    if not isinstance(theirs, Stream) or _agree(data, theirs):
        if data is None:
            raise failure or AssertionError
        return download, data
    like = Like.of(theirs.metadata, theirs.types, is_binding=False)
    classes = given.classes or (theirs.classes and list(theirs.classes))
    given = dataclasses.replace(given, like=like, classes=classes)

    def read_again(**spelling: str) -> tuple[Download, Source | Stream]:
        again = Download(download.tree, dataclasses.replace(given, **spelling))
        again.account.other_splits = list(others)
        again.account.notes.append("numbered as the training split is")
        with warnings.catch_warnings(action=None if failure else "ignore"):
            return again, layout.read(again)

    # What training proves holds here too, unless this split proves otherwise.
    own = data.proved if isinstance(data, Stream) else {}
    proved = {x: theirs.proved[x] for x in theirs.proved.keys() - own.keys()}
    if proved := {x: proved[x] for x in proved if getattr(given, x) is None}:
        with contextlib.suppress(ValueError):
            return read_again(**proved)
    return read_again()


def _has_codes(stream: Stream, download: Download) -> bool:
    has_classes = stream.classes is not None and download.given.classes is None
    return has_classes or any(key in stream.metadata for key in _AGREED)


def _agree(ours: Source | Stream | None, theirs: Stream) -> bool:
    if not isinstance(ours, Stream):
        return False
    keys = (*_AGREED, "columns")
    has_same = all(ours.metadata.get(key) == theirs.metadata.get(key) for key in keys)
    has_same &= ours.proved.keys() >= theirs.proved.keys()
    return has_same and (ours.classes, ours.types) == (theirs.classes, theirs.types)


def _training(download: Download, layout: Layout) -> Download | None:
    """The training split: among the files, or beside those that the user named."""
    given = download.given
    if "missing" in layout.options:
        given = dataclasses.replace(given, missing="nan")
    account = download.account
    if "train" in map(split_kind, account.splits):
        return None
    configuration = next(iter(account.splits), "").rpartition("/")[0]
    others = [x for x in account.other_splits if x.rpartition("/")[0] == configuration]
    labels = given.labels and _labels_beside(download)
    if not download.training_archive and (name := training_split(others)):
        given = dataclasses.replace(given, split=name, labels=labels or given.labels)
        return Download(download.tree, given)
    tree = download.training_tree or _beside(download.tree)
    if given.labels is not None:
        tree = (tree or download.tree) if labels else None
    return tree and Download(
        tree, dataclasses.replace(given, split=None, labels=labels)
    )


def _labels_beside(download: Download) -> str | None:
    """`train.csv`, where `labels=` is `val.csv`."""
    if len(download.label_files) != 1:
        return None
    (file,) = download.label_files
    for twin in twins_on_disk(file):
        return twin.location
    folder = posixpath.dirname(file.name)
    beside = (x for x in download.files if posixpath.dirname(x.name) == folder)
    return next((x.name for x in beside if is_training_twin(x.base, file.base)), None)


def _beside(tree: Tree) -> Tree | None:
    """The files that are named as these are, but for the split."""
    path = tree.root or (tree.files[0].path if tree.files else None)
    if path is None:
        return None
    path = Path(os.path.abspath(path))
    for own in [path] if tree.root else [path, path.parent]:
        if split_kind(own.name) is None:
            continue
        twins = twins_in(own.parent, own.name)
        if twins and twins[0].is_dir() and (tree.root or len(tree.files) > 1):
            return folder_tree(twins[0], str(twins[0]))
        files = [twin / path.relative_to(own) for twin in twins]
        if own != path and twins and twins[0].is_dir() and not files[0].exists():
            files = twins_in(twins[0], path.name)  # as train/train.csv
        found = [
            file_on_disk(file.parent, file.name) for file in files if file.is_file()
        ]
        if found:
            return Tree(found[0].where, found, is_named=True)
    return None
