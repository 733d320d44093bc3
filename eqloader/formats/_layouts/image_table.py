"""Images with a table, whose columns become fields."""

import collections
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.messages import option, some_of, warn
from ..._sources.file_kinds import IMAGE_SUFFIXES
from ..._store.feed import Json
from .._containers.file import File
from .._download import Download
from .._images import image_stream
from .._options import TABLE_OPTIONS, TEXT_OPTIONS
from .._splits import (
    ALL,
    NO_SPLIT,
    SPLIT_COLUMNS,
    files_by_split,
    is_bare_split,
    matching_splits,
    number_classes,
    split_kind,
)
from .._stream import Stream
from .._tables import delimited, json_text
from .._tables.listing import (
    PLAIN_FIELDS,
    Listing,
    is_caption_name,
    listed_columns,
    listed_fields,
    read_listing,
    usual_labels,
)
from .base import Fit, Layout, nothing_to_read
from .coco import annotation_files
from .image_folders import folder_labels, has_several_classes, training_classes

_LINE_BY_LINE = (*delimited.SUFFIXES, ".jsonl")
_NO_TABLES = (".xml", *IMAGE_SUFFIXES)
_SUFFIXES = (*delimited.SUFFIXES, *json_text.SUFFIXES)
_MAX_LOOKED_AT = 20  # tables; a folder with more has one for each image


def _tables(download: Download) -> list[tuple[File, Listing]]:
    """The tables whose first rows name images, with those rows."""
    files = download.with_suffix(*_SUFFIXES)
    if len(files) > _MAX_LOOKED_AT:
        return []
    found = []
    for file in files:
        try:
            head = read_listing(file, download, head_only=True)
        except ValueError:
            continue  # it is then named as passed over, or a layout has to be given
        if head.entries:
            found.append((file, head))
    return found


def _metadata_files(download: Download) -> list[File]:
    """Hugging Face's."""
    files = download.with_suffix(*_LINE_BY_LINE)
    return [file for file in files if file.base.lower().startswith("metadata.")]


def _fit(download: Download) -> Fit:
    if not download.images or annotation_files(download):
        return Fit.NONE
    if labels := download.label_files:
        is_one_file = len(labels) == 1 and labels[0].suffix not in _NO_TABLES
        are_tables = all(file.suffix in _LINE_BY_LINE for file in labels)
        return Fit.CERTAIN if is_one_file or are_tables else Fit.NONE

    has_classes = has_several_classes(download)
    if _metadata_files(download) and not has_classes:
        return Fit.CERTAIN
    tables = _tables(download)
    if not tables:
        return Fit.POSSIBLE if download.with_suffix(*_LINE_BY_LINE) else Fit.NONE
    if not has_classes or download.given.label_column is not None:
        return Fit.CERTAIN
    if any(_cuts_across_folders(head) for _, head in tables):
        return Fit.LIKELY
    return Fit.POSSIBLE


def _cuts_across_folders(head: Listing) -> bool:
    """Whether images in one folder have different labels, so that it is no class."""
    for name in usual_labels(head):
        labels_in = collections.defaultdict(set)
        for _, image, values in head.entries:
            labels_in[posixpath.dirname(image.name)].add(str(values.get(name)))
        if any(len(labels) > 1 for labels in labels_in.values()):
            return True
    return False


def _read(download: Download) -> Stream:
    listing = _joined(download, _chosen_tables(download))
    splits = _splits_of_rows(download, listing)
    choice = listed_columns(download, listing)
    fields = listed_fields(listing, choice, download.given)
    if fields.classes and download.given.classes is None:
        training = training_classes(download)  # only that split may have class folders
        if training > set(fields.classes):
            download.given.classes = number_classes([], None, training)[1]
            fields = listed_fields(listing, choice, download.given)
    values = fields.values()

    rows_of = _rows_of_images(download, listing, splits)
    images = [file for file in download.images.values() if file in rows_of]
    rows = [rows_of[file] for file in images]
    columns: dict[str, Sequence[Any] | np.ndarray]
    repeated = next((own for own in rows if len(own) > 1), None)
    if repeated is None:
        firsts = [row for (row,) in rows]
        columns = {name: _take(own, firsts) for name, own in values.items()}
    else:
        if choice.wanted == [choice.label] and download.given.layout is None:
            first, second = (listing.entries[row] for row in repeated[:2])
            raise second.place.error(
                f"{some_of([first.image.name])} is labelled on {first.place.unit} "
                f"{first.place.number} already. Remove one row, or keep a list of "
                f"labels for each image with {option('layout', LAYOUT.name)}"
            )
        columns = {name: _gather(own, rows) for name, own in values.items()}

    classes = fields.classes
    if not listing.columns and has_several_classes(download):  # a list of some of them
        columns["label"], classes = folder_labels(download, images)
    _account_for_the_rest(download, listing, set(images))
    picks = PLAIN_FIELDS.issuperset(download.given.fields or ())
    stream = image_stream(download, images, columns, classes, fields.metadata, picks)
    stream.scale_free = ["label", *filter(is_caption_name, columns)]
    return stream


def _chosen_tables(download: Download) -> list[File]:
    if not download.images:
        raise nothing_to_read(download, "images")
    tables = download.label_files or _metadata_files(download)
    tables = tables or [file for file, _ in _tables(download)]
    tables = tables or download.with_suffix(*_LINE_BY_LINE)
    if not tables:
        raise ValueError(
            f"{download.where} holds no table of its images. Name one with "
            f"{option('labels')}."
        )
    kinds = {split_kind(file.name) for file in tables}
    are_alike = len({file.base for file in tables}) == 1  # as one in each folder are
    # "eval" alone, as in list_eval_partition.csv, is too little to go by.
    name_splits = len(kinds) == 1 or "train" in kinds or None not in kinds
    are_splits = name_splits and len(kinds) == len(tables)
    if not are_alike and not are_splits:
        raise ValueError(
            f"{download.where} has several tables: "
            f"{some_of([x.name for x in tables])}. Pick one, as in "
            f"{download.name_as_labels(tables[0])}."
        )
    if len(kinds) > 1:
        by_split = files_by_split(tables)
        download.account.set_aside(tables)
        chosen = [file for x in download.choose(by_split) for file in by_split[x]]
        for other in set(tables) - set(chosen) if len(download.filed) == 1 else ():
            entries = read_listing(other, download).entries
            download.account.set_aside(entry.image for entry in entries)
        tables = chosen
    download.account.use(tables)
    return tables


def _joined(download: Download, tables: Sequence[File]) -> Listing:
    listings = [read_listing(file, download) for file in tables]
    first = listings[0]
    for file, listing in zip(tables, listings, strict=True):
        if not listing.entries:
            raise ValueError(
                f"{file.where} names none of the {len(download.images):,} images in "
                f"{download.where}. Each row needs a file's name."
            )
        has_same_format = file.suffix == tables[0].suffix
        if not has_same_format or set(listing.columns) != set(first.columns):
            raise ValueError(
                f"{tables[0].where} and {file.where} have different columns. Pack them "
                f"one at a time, with {option('labels')}."
            )
    first.entries = [entry for listing in listings for entry in listing.entries]
    return first


def _splits_of_rows(download: Download, listing: Listing) -> list[str]:
    """From a column of splits, which is then no field, or else from the folders."""
    for name in listing.columns:
        is_alone = len(listing.columns) == 1 and name.lower() != "split"
        is_label = name == download.given.label_column or is_alone
        if name.lower() in SPLIT_COLUMNS and not is_label:
            splits = [str(entry.values.get(name)) for entry in listing.entries]
            if any(map(split_kind, set(splits))):
                listing.columns.remove(name)
                return splits
        flagged = name.lower().removeprefix("is").strip("_ ")
        if flagged != name.lower() and is_bare_split(flagged) and not is_label:
            flags = [str(entry.values.get(name)).lower() for entry in listing.entries]
            if set(flags) <= {"true", "false", "1", "0"}:  # as in fastai's `is_valid`
                other = "test" if split_kind(flagged) == "train" else "train"
                return [flagged if x in ("true", "1") else other for x in flags]
    arranged = download.arranged
    # An image may be in two lists, such as train and trainval.
    order = [*arranged, *matching_splits(arranged, download.given.split)]
    split_of = {path: split for split in order for path in arranged[split]}
    download.use_lists(has_labels=True)
    return [split_of.get(entry.image.name, NO_SPLIT) for entry in listing.entries]


def _rows_of_images(
    download: Download, listing: Listing, splits: Sequence[str]
) -> dict[File, list[int]]:
    """The rows of each image in the chosen splits."""
    found = list(dict.fromkeys(splits))
    wanted = download.given.split
    has_images = bool(matching_splits(download.arranged, wanted))
    if has_images and not matching_splits(found, wanted):
        raise ValueError(
            f"{listing.entries[0].place.file} has no rows for the split {wanted!r}. To "
            f"pack its images with no labels, pass {option('layout', 'images')}."
        )
    chosen = found if download.account.splits else download.choose(found)
    rows_of = collections.defaultdict(list)
    for row, (entry, split) in enumerate(zip(listing.entries, splits, strict=True)):
        if split in chosen:
            rows_of[entry.image].append(row)
    return rows_of


def _account_for_the_rest(
    download: Download, listing: Listing, kept: set[File]
) -> None:
    listed = {entry.image for entry in listing.entries}
    download.account.set_aside(listed - kept)
    unlisted = dict(download.images)
    for split, inner in download.arranged.items():
        own = [download.images[path] for path in inner]
        if split != NO_SPLIT and download.given.split != ALL and kept.isdisjoint(own):
            download.account.other_splits.append(split)
            download.account.set_aside(own)
            for path in inner:
                unlisted.pop(path, None)
    left = download.account.passed_over(set(unlisted.values()) - listed - kept)
    if left and download.is_told:
        warn(
            f"{listing.entries[0].place.file} has no row for {len(left):,} of the "
            f"images, such as {some_of([min(x.name for x in left)])}. They are passed "
            "over."
        )


def _take(column: Sequence[Any], rows: list[int]) -> Any:
    values = [column[row] for row in rows]
    return np.array(values) if values and isinstance(values[0], np.generic) else values


def _gather(column: Sequence[Any], rows: list[list[int]]) -> list[Any]:
    """For each image, an array of its rows' numbers, or else a list of their values."""
    are_numbers = all(isinstance(value, np.generic | np.ndarray) for value in column)
    if are_numbers and len({value.shape for value in column}) == 1:
        return [np.stack([column[row] for row in own]) for own in rows]
    values = [value.value if isinstance(value, Json) else value for value in column]
    plain = [
        x.tolist() if isinstance(x, np.generic | np.ndarray) else x for x in values
    ]
    return [Json([plain[row] for row in own]) for own in rows]


_OPTIONS = ["labels", *TABLE_OPTIONS, *TEXT_OPTIONS]
LAYOUT = Layout("image-table", _fit, _read, _OPTIONS)
