"""How a download names its splits and its classes, and choosing among its splits."""

import collections
import os
import posixpath
import re
import string
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from .._core.messages import option
from .._sources.file_kinds import composed, is_clutter
from ._containers.file import File, files_on_disk
from ._containers.locate import without_suffix

_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k"),
    "evaluation": ("eval", "evaluation"),
    "trainval": ("trainval",),
}
NO_SPLIT = ""

# Each image's path, and what is left of it without its split's and wrapping folders.
InnerPaths = dict[str, str]

# Next to another folder of images, one of these is not a class.
PICTURE_FOLDERS = frozenset(
    {"images", "image", "imgs", "img", "jpegimages", "leftimg8bit"}
)
_WRAPPING_FOLDER = re.compile(
    r"(.*[-_])?(images?|imgs?|jpegimages|photos|pictures|data|dataset|files)([-_].*)?",
    re.IGNORECASE,
)
_FEW_SPLITS = 4
_SPLIT_LEVELS = 2  # as in train/cat/, and in images/train/


_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words}
_WORD = re.compile(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

ALL = "all"
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "data set")

OF_SO_MANY = re.compile(r"(.*)-([0-9]{5,9})-of-([0-9]{5,9})\b[^/]*")

_SHARD_NUMBER = re.compile(r"[-_.][0-9].*")
_MAX_LISTED = 20


def split_word(name: str) -> re.Match[str] | None:
    """The last word of `name` that names a split, as in `x_train` or `val2017`."""
    found = [word for word in _WORD.finditer(name) if word[0].lower() in _KINDS]
    return found[-1] if found else None


def split_kind(name: str) -> str | None:
    """Which split `name` speaks of, under any of its spellings."""
    word = split_word(name)
    if word is None:
        return None
    return _KINDS[word[0].lower()]


def training_split(splits: Iterable[str]) -> str | None:
    """The one that the others are numbered after."""
    found = [name for name in splits if split_kind(name) == "train"]
    return min(found, key=lambda name: (len(name), name), default=None)


def is_bare_split(name: str) -> bool:
    """Whether `name` is a split's word, with at most a number after it."""
    return name.lower() in _KINDS or name.lower().rstrip("0123456789_-") in _KINDS


def may_annotate(folder: str, split: str) -> bool:
    """Whether it is named as `train_masks` and `trainannot` are after `train`."""
    return folder.startswith(split) and folder != split and not is_bare_split(folder)


def without_split(name: str) -> str:
    """What `name` has besides its split's word and numbers: `seg` for `seg_test2`."""
    word = split_word(name)
    if word is not None:
        name = name[: word.start()] + name[word.end() :]
    return re.sub("[-_. 0-9]", "", name).lower()


def arrange(
    paths: Sequence[str],
    known_classes: Collection[str] = (),
    expects_splits: bool = False,
) -> dict[str, InnerPaths]:
    """The images of each split, which is `NO_SPLIT` if the folders show none.

    Images that lie beside a wrapping folder or the splits' folders are in neither.

    Args:
        paths: Those of the images.
        known_classes: Folders with these names are neither splits nor wrapping.
        expects_splits: Whether the user has asked for one, so less evidence will do.
    """
    known = set(map(composed, known_classes))
    inner = _unwrap({path: path for path in paths}, known)
    folders = {rest.rpartition("/")[0] for rest in inner.values()}
    for level in range(_SPLIT_LEVELS) if any(map(split_word, folders)) else ():
        by_folder = _by_folder(inner, level)
        filed = sum(map(len, by_folder.values()))
        if 2 * filed >= len(inner) and _are_splits(
            by_folder, level, known, expects_splits
        ):
            return {name: _unwrap(own, known) for name, own in by_folder.items()}
    return {NO_SPLIT: inner}


def _by_folder(inner: InnerPaths, level: int) -> dict[str, InnerPaths]:
    """The images in each folder at some depth, with that folder cut from each path."""
    found = collections.defaultdict(dict)
    for path, rest in inner.items():
        parts = rest.split("/", level + 1)
        if len(parts) > level + 1:
            folder = parts.pop(level)
            found[folder][path] = "/".join(parts)
    return found


def _unwrap(inner: InnerPaths, known: Collection[str]) -> InnerPaths:
    """Go down while a single folder holds most images, and holds them in folders."""
    while len(top_names(inner)) == 1:
        ((folder, inside),) = top_folders(inner).items()
        filed = sum("/" in rest for rest in inside.values())
        if composed(folder) in known or 2 * filed <= len(inner):
            break
        if is_bare_split(folder):
            break
        inner = inside
    return inner


def _are_splits(
    by_folder: dict[str, InnerPaths], level: int, known: Collection[str], expected: bool
) -> bool:
    named = [folder for folder in by_folder if split_kind(folder) is not None]
    if not named or all(composed(folder) in known for folder in named):
        return False
    nested = {
        folder
        for folder, own in by_folder.items()
        if all(rest.count("/") > level for rest in own.values())
    }
    if expected and len(set(map(split_kind, named))) > 1:
        return True
    if expected and nested.intersection(named) and len(by_folder) <= _FEW_SPLITS:
        return True

    if len(named) == len(by_folder) and len(set(map(split_kind, named))) > 1:
        return True

    # The names of one dataset's splits are alike, as seg_train and seg_test are.
    alike = collections.defaultdict(list)
    for folder in named:
        alike[without_split(folder)].append(folder)
    core = max(alike.values(), key=len)
    others = by_folder.keys() - set(core)
    if len(set(map(split_kind, core))) > 1:
        share_a_name = without_split(core[0]) != ""
        return len(others) <= 1 or share_a_name or not nested.isdisjoint(core)
    if not all(map(is_bare_split, core)):
        return False
    # A lone "train" is a class, unless it holds folders and its neighbours hardly do.
    return not others or (nested.issuperset(core) and len(others) <= 1)


def top_folders(inner: InnerPaths) -> dict[str, InnerPaths]:
    """The images in each top folder, with paths from there."""
    return _by_folder(inner, 0)


def top_names(inner: InnerPaths) -> set[str]:
    return {rest.partition("/")[0] for rest in inner.values() if "/" in rest}


def is_flat(inner: InnerPaths, wrapping_name: str) -> bool:
    """Whether the images lie side by side, with no folder that could be a class.

    A single folder is taken for a class, unless it has a name such as `images`, or that
    of the folder around it, which for a top folder is `wrapping_name`.
    """
    folders = {rest.rpartition("/")[0] for rest in inner.values()}
    if len(folders) != 1:
        return False
    (folder,) = folders
    path = next(iter(inner))
    around = f"{wrapping_name}/{path}".split("/")[-3:-2]
    return folder in ("", *around) or _WRAPPING_FOLDER.fullmatch(folder) is not None


def class_names(inner: InnerPaths, empty_folders: Iterable[str]) -> set[str]:
    """The top folders, and their empty neighbours, which torchvision counts too."""
    names = top_names(inner)
    parents = {path.removesuffix(rest) for path, rest in inner.items()}
    for folder in empty_folders:
        name = os.path.basename(folder)
        if folder.removesuffix(name) in parents and not is_clutter(folder):
            names.add(name)
    return set(map(composed, names))


def number_classes(
    found: Sequence[str],
    classes: Sequence[str] | None,
    others: Iterable[str] = (),
    training: Iterable[str] = (),
) -> tuple[list[int], list[str]]:
    """Turn the names of classes into numbers.

    Args:
        found: The names to number.
        classes: All the classes in order. By default they are sorted.
        others: Classes that may have no samples.
        training: Those of the training split, which come before the rest.

    Returns:
        The number of each of `found`, and the classes in order.
    """
    spellings = {name: composed(name) for name in set(found)}
    if classes is None:
        first = set(map(composed, training))
        rest = {*spellings.values(), *map(composed, others)} - first
        classes = _in_order(first) + _in_order(rest)
    numbers = {composed(name): number for number, name in enumerate(classes)}
    if len(numbers) < len(classes):
        raise ValueError("The list of classes names one of them twice.")
    if unknown := sorted(set(spellings.values()) - numbers.keys()):
        raise ValueError(
            f"The classes {unknown[:5]} are not among the {len(classes)} given, which "
            f"start {list(classes[:3])}. Add them to the list, or remove their samples."
        )
    return [numbers[spellings[name]] for name in found], list(classes)


def _in_order(names: Collection[str]) -> list[str]:
    if all(map(str.isdecimal, names)):
        return sorted(names, key=lambda name: (int(name), name))
    return sorted(names)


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
