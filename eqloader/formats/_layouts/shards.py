"""Picking the files that make up one table, or one set of shards."""

import re
from collections.abc import Sequence

from ..._core.messages import option, some_of, warn
from ..._sources.splits import split_kind
from .._containers.file import File
from .._download import Download
from .._splits import ALL, files_by_split
from .base import Fit

_NUMBER = re.compile(r"[0-9a-f][-0-9a-f]{7,}|[0-9]+")
_OF_SO_MANY = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})")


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
