"""What a layout is, and what the layouts of images share."""

import enum
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._sources.base import Source, pick
from ..._sources.folders import image_files
from .._containers.file import File
from .._download import Download
from .._stream import Record, Stream


class Fit(enum.IntEnum):
    """The evidence for a layout. The best wins if it is alone, and at least likely."""

    NONE = 0
    POSSIBLE = 1  # it could be read so, if the user says so
    LIKELY = 2  # files of its kind are there
    CERTAIN = 3  # files that only this layout has are there


class Layout(NamedTuple):
    """One way to read files.

    Attributes:
        name: Its value of `layout=`.
        fit: Weighs the evidence, reading as little as it can.
        read: Gives the samples, and notes the files that it used. It applies
            `classes`, `fields` and `split`.
        options: Those it takes besides these three, and `encoding`.
        lists_classes: Whether every split gets the whole dataset's list of classes.
    """

    name: str
    fit: Callable[[Download], Fit]
    read: Callable[[Download], Source | Stream]
    options: Collection[str] = ()
    lists_classes: bool = False


def image_stream(
    download: Download,
    images: Sequence[File],
    columns: Mapping[str, Sequence[Any] | np.ndarray],
    classes: Sequence[str] | None,
    metadata: Mapping[str, object] | None = None,
    picks: bool = True,
) -> Stream:
    """A sample for each image, with a value from each of `columns`.

    Without `picks`, `fields=` has been applied to `columns` already.
    """
    download.account.use(images)
    all_columns = {"image": images, **columns}
    fields = download.given.fields if picks else None
    kept = pick(all_columns, fields or list(all_columns))

    def records() -> Iterator[Record]:
        for row, file in enumerate(images):
            yield file.name, {name: column[row] for name, column in kept.items()}

    metadata = dict(metadata or {})
    if not download.tree.is_tar and fields is None:
        others = download.account.count_others(download.tree.files, images)
        metadata["passed_over"] = others
    image_fields = [name for name in kept if isinstance(kept[name][0], File)]
    stream = Stream(records, len(images), classes, metadata, image_fields, named=True)

    root = download.tree.root
    labels = columns.get("label")
    has_label_at_most = kept.keys() <= {"image", "label"}
    if root is not None and has_label_at_most and isinstance(labels, np.ndarray | None):
        source = image_files(root, [file.name for file in images], labels, classes)
        stream.source = source if fields is None else source.select(*fields)
    return stream


def with_given_options(source: Source, download: Download) -> Source:
    """Apply `fields` and `classes` to arrays whose labels are numbers already."""
    given = download.given
    if given.fields is not None:
        source = source.select(*given.fields)
    if given.classes is not None:
        source.classes = given.classes
    return source


def nothing_to_read(download: Download, what: str) -> ValueError:
    """For a layout that the user has named, and that finds none of its files."""
    return ValueError(
        f"{download.where} holds no {what}. Check the path and the layout."
    )
