"""What a layout is, and what the layouts of images share."""

import enum
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.messages import option, some_of, warn
from ..._sources.adapters.folders import image_files
from ..._sources.arrangement import split_kind
from ..._sources.base import Source, pick
from .._containers.file import File
from .._download import Download
from .._splits import ALL, files_by_split
from .._stream import Record, Stream

_NUMBER = re.compile(r"[0-9a-f][-0-9a-f]{7,}|[0-9]+")
_OF_SO_MANY = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})")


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


def fit_of_tables(download: Download, files: Sequence[File]) -> Fit:
    """Beside images, a table is more likely about them than data of its own."""
    if not files:
        return Fit.NONE
    if download.images or (download.tree.is_named and files != download.files):
        return Fit.POSSIBLE
    return Fit.LIKELY


def lies_among_images(download: Download, files: Sequence[File]) -> bool:
    """Whether all of `files` are in top folders that hold images."""
    tops = {name.partition("/")[0] for name in download.images if "/" in name}
    return all(file.name.partition("/")[0] in tops for file in files)


def chosen_shards(
    download: Download, files: Sequence[File], any_names: bool = False
) -> list[File]:
    """The files of the splits that were asked for, if they belong together.

    Args:
        download: It is told that they are used.
        files: All those of the right kind.
        any_names: Whether files in one folder are shards, whatever they are called.
    """
    by_split = files_by_split(files)
    kinds = set(map(split_kind, by_split))
    if len(kinds) == 1 and None not in kinds and download.given.split is None:
        by_split = {min(by_split): list(files)}  # as in 2020_train and 2021_train
    chosen = download.choose(by_split)
    for split, own in by_split.items():
        if split not in chosen:
            download.account.set_aside(own)
        elif not download.tree.is_named:
            _check_belong_together(download, own, any_names)
            _warn_of_missing_shards(download, own)
    wanted = {file for split in chosen for file in by_split[split]}
    download.account.use(wanted)
    return [file for file in files if file in wanted]


def _check_belong_together(
    download: Download, files: Sequence[File], any_names: bool
) -> None:
    examples = {}
    for file in files:
        examples.setdefault(_pattern(file, any_names), file)
    if len(examples) > 1 and download.given.split != ALL:
        first = next(iter(examples.values()))
        raise ValueError(
            f"{download.where} holds files that may not belong together: "
            f"{some_of([file.name for file in examples.values()])}. Give the path of "
            f"one, as in {first.where}, or of its folder. To merge them and lose what "
            f"their paths say, pass {option('split', ALL)}."
        )


def _pattern(file: File, any_names: bool) -> tuple[str, ...]:
    """The parts of a path, without what may differ between shards."""
    *folders, base = file.name.split("/")
    pattern = []
    for folder in folders:
        if "=" in folder and file.suffix == ".parquet":
            pattern.append(folder.partition("=")[0])  # its value becomes a column
        elif "=" in folder or folder.isdigit():
            pattern.append(folder)  # it says something of the rows
        else:
            pattern.append(_NUMBER.sub("#", folder))
    if not any_names:
        pattern.append(_NUMBER.sub("#", base))
    return tuple(pattern)


def _warn_of_missing_shards(download: Download, files: Sequence[File]) -> None:
    match = _OF_SO_MANY.match(files[0].name)
    if match is not None and len(files) < int(match[2]):
        warn(
            f"{download.where} holds only {len(files):,} of the {int(match[2]):,} "
            f"shards that {some_of([files[0].name])} is one of."
        )
