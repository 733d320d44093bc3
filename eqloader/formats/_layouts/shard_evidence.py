"""Telling WebDataset's shards from ordinary tar files."""

import collections
import itertools
import posixpath
import re
from collections.abc import Collection, Sequence

from .._containers.file import File
from .numpy import names_a_field
from .shard_members import is_image_extension, is_no_data, members_of

_MEMBERS_LOOKED_AT = 1000
_MORE_THAN_FIELDS = 10  # so many files of one kind are samples, whatever their names
_OF_OTHER_LAYOUTS = re.compile(
    r"(^|\.)(csv|tsv|jsonl|ndjson|parquet|tar|tgz|zip|idx.*)(\.|$)"
)
_NUMBERED_EXTENSION = re.compile(r"[0-9]+\.")  # cat.0.jpg and cat.1.jpg are two images
_NUMBERED_NAME = re.compile(r"[0-9]\.")
_CLASS = re.compile(r"n[0-9]|class|label", re.IGNORECASE)


def look_like_shards(tars: Sequence[File]) -> bool:
    """It goes by the names of the tars, and of the first one's first members."""
    others: list[str] = []
    members = members_of(tars[0], others.append)
    extensions = collections.defaultdict(set)  # of each key
    for member in itertools.islice(members, _MEMBERS_LOOKED_AT):
        extensions[member.key].add(member.extension.lower())
    if len(extensions) <= sum(not is_no_data(name) for name in others):
        return False
    kinds = collections.Counter(map(frozenset, extensions.values()))
    if any("cls" in kind for kind in kinds):
        return True

    ((usual, count),) = kinds.most_common(1)
    has_image = any(map(is_image_extension, usual))
    if 2 * count <= len(extensions) or any(map(_NUMBERED_EXTENSION.match, usual)):
        return False
    if not has_image and any(map(_OF_OTHER_LAYOUTS.search, usual)):
        return False
    if len(usual) > 1:
        return True

    # With one file a sample, only the names can tell.
    if len(set(map(posixpath.dirname, extensions))) > 1:
        return False
    if has_image:
        return len(tars) > 1 and all(map(_is_numbered, tars))
    return _are_keys(list(map(posixpath.basename, extensions)))


def _is_numbered(tar: File) -> bool:
    """`s-00.tar` is a shard. `cat.tar` and ImageNet's `n01440764.tar` are classes."""
    return _NUMBERED_NAME.search(tar.base) is not None and not _CLASS.match(tar.base)


def _are_keys(stems: Collection[str]) -> bool:
    """`0001` and `a7f3` name samples. `x_train` names a field, and `notes` a file."""
    if any(names_a_field(stem) and not stem[-1].isdigit() for stem in stems):
        return len(stems) >= _MORE_THAN_FIELDS
    return len(stems) > 1 or any(map(str.isdigit, "".join(stems)))
