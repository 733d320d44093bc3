"""Choosing among a dataset's splits, and telling them from the names of its files."""

import collections
import posixpath
import re
import string
from collections.abc import Collection, Sequence
from pathlib import Path

from .._core.messages import option
from ._arrangement import NO_SPLIT, split_kind, split_word
from ._containers.file import File, files_on_disk
from ._containers.locate import without_suffix

ALL = "all"
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "data set")

OF_SO_MANY = re.compile(r"(.*)-([0-9]{5,9})-of-([0-9]{5,9})\b[^/]*")

_SHARD_NUMBER = re.compile(r"[-_.][0-9].*")
_MAX_LISTED = 20


def choose_splits(
    found: Collection[str], wanted: str | None, where: str, default: str | None = None
) -> list[str]:
    """The splits that `wanted` means. `default` stands in for it among several."""
    if wanted == ALL or (wanted is None and len(found) == 1):
        return list(found)
    if list(found) == [NO_SPLIT]:
        assert wanted is not None
        if split_kind(wanted) is not None and split_kind(wanted) == split_kind(where):
            return [NO_SPLIT]
        raise ValueError(
            f"{option('split')} does not apply to {where}, which shows no splits. "
            "Leave it out."
        )
    matches = matching_splits(found, wanted or default)
    if len(matches) == 1:
        return matches
    lacking = f", and no {wanted!r}" if wanted and not matches else ""
    slicing = " For a part of one, use `eql.subset`." if "[" in lacking else ""
    raise ValueError(
        f"{where} holds the splits {sorted(found)[:_MAX_LISTED]}{lacking}. Pick one "
        f"with {option('split')}, or merge them with {option('split', ALL)}.{slicing}"
    )


def matching_splits(found: Collection[str], wanted: str | None) -> list[str]:
    """Those with that name, or else with another spelling of it."""
    if wanted is None:
        return []
    if wanted in found:
        return [wanted]
    if same := [name for name in found if name.casefold() == wanted.casefold()]:
        return same
    word = split_word(wanted)
    if word is None:
        return []
    # "val" finds "validation" and "val2017", but "val2014" does not find the latter.
    same_kind = [name for name in found if split_kind(name) == split_kind(wanted)]
    if word[0] == wanted:
        return same_kind
    return [name for name in same_kind if wanted.casefold() in name.casefold()]


def files_by_split(files: Sequence[File]) -> dict[str, list[File]]:
    """Group files by the split that their paths speak of.

    If only some do, the others go by their own names, as `unsupervised-0.parquet` does.
    """
    shared = posixpath.commonpath([posixpath.dirname(file.name) for file in files])
    named = {file: _split_in(file.name.removeprefix(shared)) for file in files}
    if not any(named.values()):
        return {_split_in(shared) or NO_SPLIT: list(files)}
    splits = set(named.values())
    found = collections.defaultdict(list)
    for file, split in named.items():
        split = split or _own_name(file.name.removeprefix(shared))
        counted = split.rstrip(string.digits)  # train0 and train1 are shards
        found[counted if f"{counted}0" in splits else split].append(file)
    return dict(found)


def is_split_partition(key: str, value: str) -> bool:
    """Whether a folder such as `set=train` stands for a split."""
    if key.lower() == "split":
        return True
    return key.lower() in SPLIT_COLUMNS and split_kind(value) is not None


def is_training_twin(name: str, other: str) -> bool:
    """Whether `name` is that of the training split of `other`, or of a shard of it."""
    word = split_word(other)
    if word is None or split_kind(other) in ("train", "trainval"):
        return False
    if name == f"{other[: word.start()]}data" and not other[word.end() :]:
        return True  # as UCI's adult.data is for adult.test
    return split_kind(name) == "train" and _around_split(name) == _around_split(other)


def twins_in(folder: Path, name: str) -> list[Path]:
    """What a folder holds that is named as `name` is, but for the training split."""
    return [x for x in sorted(folder.iterdir()) if is_training_twin(x.name, name)]


def twins_on_disk(file: File) -> list[File]:
    """The files of the training split that lie beside one of another split."""
    if file.path is None or split_kind(file.base) is None:
        return []
    folder = file.path.parent
    twins = twins_in(folder, file.base)
    return files_on_disk(folder, [x.name for x in twins if x.is_file()])


def training_folder(folder: Path, depth: int = 2) -> Path | None:
    """`train` for `val`, and `train/images` for `val/images`."""
    if depth == 0 or split_kind(folder.name) == "train":
        return None
    around = training_folder(folder.parent, depth - 1)
    for parent in (around, folder.parent if split_kind(folder.name) else None):
        for other in sorted(parent.iterdir()) if parent else ():
            is_same = parent == around and other.name == folder.name
            if other.is_dir() and (
                is_same or is_training_twin(other.name, folder.name)
            ):
                return other
    return None


def _around_split(name: str) -> tuple[str, str, str]:
    word = split_word(name)
    assert word is not None
    rest, _, suffix = name[word.end() :].partition(".")
    suffix = re.sub(r"^[0-9]+\.|\.(gz|bz2|xz|zst)$", "", suffix.lower())
    return name[: word.start()], _SHARD_NUMBER.sub("", rest), suffix


def _split_in(path: str) -> str | None:
    """The part of a path that names a split, without a shard's number."""
    *folders, base = path.split("/")
    if (shard := OF_SO_MANY.fullmatch(base)) and split_word(shard[1]):
        return shard[1]  # as `push_to_hub` writes `train_1k` or `test.2016`
    for part in [*reversed(folders), without_suffix(base)]:
        key, equals, value = part.partition("=")
        if equals and is_split_partition(key, value):
            return value
        word = split_word(part)
        if word is not None and not equals:
            return part[: word.end()] + _SHARD_NUMBER.sub("", part[word.end() :])
    return None


def _own_name(path: str) -> str:
    top = path.strip("/").partition("/")[0]
    return _SHARD_NUMBER.sub("", without_suffix(top))
