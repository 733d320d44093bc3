"""WebDataset: in a tar, neighbours with one key are the files of one sample."""

import collections
import itertools
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.messages import option, printable, some_of
from ..._sources.base import Source
from .._containers.file import File
from .._download import Download
from .._records.shards import compressed, indexes
from .._records.tars import (
    ReadMember,
    Tars,
    index_of,
    is_image_extension,
    is_no_data,
    members_of,
    read_parts,
    slots_of,
    value_of,
)
from .._shards import chosen_shards
from .._splits import (
    ALL,
    NO_SPLIT,
    choose_splits,
    files_by_split,
    is_bare_split,
    matching_splits,
)
from .._stream import Record, Stream
from .base import Fit, Layout, lies_among_images, nothing_to_read
from .numpy import names_a_field

_MEMBERS_LOOKED_AT = 1000
_MORE_THAN_FIELDS = 10  # so many files of one kind are samples, whatever their names
_OF_OTHER_LAYOUTS = re.compile(
    r"(^|\.)(csv|tsv|jsonl|ndjson|parquet|tar|tgz|zip|idx.*)(\.|$)"
)
_NUMBERED_EXTENSION = re.compile(r"[0-9]+\.")  # cat.0.jpg and cat.1.jpg are two images
_NUMBERED_NAME = re.compile(r"[0-9]\.")
_CLASS = re.compile(r"n[0-9]|class|label", re.IGNORECASE)
_FOLDERS_REMEMBERED = 10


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


class _Group(NamedTuple):
    """The files of one sample, by field."""

    key: str
    where: str
    parts: dict[str, ReadMember]


def _fit(download: Download) -> Fit:
    shards = download.with_suffix(".tar")
    if not shards:
        return Fit.NONE
    if download.label_files or lies_among_images(download, shards):
        return Fit.POSSIBLE
    if not look_like_shards(shards):
        return Fit.POSSIBLE
    if any("/" in name for name in download.images):
        return Fit.LIKELY  # there may be class folders too
    return Fit.CERTAIN


def _read(download: Download) -> Stream:
    shards = download.with_suffix(".tar")
    if not shards:
        raise nothing_to_read(download, "tar files")
    samples = _Samples(download, shards)
    first = next(samples.groups(), None)
    if first is None:
        raise nothing_to_read(download, "samples")
    asked = download.given.fields
    fields = asked or list(first.parts)
    if missing := [name for name in fields if name not in first.parts]:
        raise ValueError(
            f"{first.where} has no field {missing[0]!r}. Its fields are "
            f"{sorted(first.parts)}."
        )

    def records() -> Iterator[Record]:
        for key, where, parts in samples.groups():
            kept = {
                name: part for name, part in parts.items() if name in (asked or parts)
            }
            if kept.keys() != set(fields):
                raise _other_fields(where, kept, fields)
            name = f"{key}.{kept['image'].extension}" if "image" in kept else key
            yield name, {field: value_of(part, where) for field, part in kept.items()}
        samples.check_for_losses(has_labels="label" in first.parts)

    images = [x for x in fields if is_image_extension(first.parts[x].extension)]
    classes = download.given.classes
    stream = Stream(records, classes=classes, image_fields=images, named=True)
    if download.given.access.in_place and all(x.stays_in_place for x in shards):
        stream.in_place = partial(samples.in_place, fields, "label" in first.parts)
    return stream


class _Samples:
    """The samples of the chosen split, which the shards' or the members' paths tell."""

    def __init__(self, download: Download, shards: Sequence[File]) -> None:
        self._download = download
        self._wanted_split = download.given.split
        self._members_tell = list(files_by_split(shards)) == [NO_SPLIT]
        if self._members_tell and self._wanted_split is not None:
            download.account.splits = [self._wanted_split]
        self._shards = chosen_shards(download, shards)
        # Dicts as sets that keep their order:
        self._passed_over: dict[str, None] = {}
        self._splits: dict[str, None] = {}
        self._folders: dict[str, None] = {}

    def groups(self) -> Iterator[_Group]:
        asked = self._download.given.fields
        for shard in self._shards:
            in_shard = f" in {shard.where}"
            members = members_of(shard, self._passed_over.setdefault)
            for key, group in itertools.groupby(members, lambda member: member.key):
                if self._is_wanted(key):
                    where = printable(key) + in_shard
                    yield _Group(key, where, read_parts(group, asked, where))
        self._check_split()

    def in_place(self, fields: Sequence[str], has_labels: bool) -> Source:
        """The same samples by index. The indexes show what reading them all would."""
        given = self._download.given
        shards = self._shards
        if shards[0].is_compressed():
            raise compressed(self._download, shards[0])
        found = indexes(shards, index_of, "webdataset 1", given.access.cache.folder)
        slots, wanted = [], []
        for shard, (_, facts) in zip(shards, found, strict=True):
            self._passed_over |= dict.fromkeys(facts["passed_over"])
            for key in facts["keys"]:
                self._is_wanted(key)
            slots.append([])
            wanted.append([self._is_wanted(key) for key, _ in facts["kinds"]])
            for (key, extensions), is_wanted in zip(
                facts["kinds"], wanted[-1], strict=True
            ):
                where = f"{printable(key)} in {shard.where}"
                own = slots_of(extensions, where) if is_wanted else {}
                kept = own.keys() & (given.fields or own)
                if is_wanted and kept != set(fields):
                    raise _other_fields(where, kept, fields)
                slots[-1].append(own)
        self._check_split()
        self.check_for_losses(has_labels)
        tables = [index.table for index in found]
        if not all(map(all, wanted)):
            pairs = zip(tables, wanted, strict=True)
            tables = [x[np.array(own, bool)[x["kind"]]] for x, own in pairs]
        source = Tars(shards, tables, slots, fields)
        source.classes = given.classes
        return source

    def _is_wanted(self, key: str) -> bool:
        folders = key.split("/")[:-1]
        split = NO_SPLIT
        if self._members_tell:
            split = next(filter(is_bare_split, folders), NO_SPLIT)
        wanted = self._wanted_split
        if split not in self._splits:
            self._splits[split] = None
            if wanted is None:
                self._check_split()  # there is no need to read on once there are two
        is_choosing = split != NO_SPLIT and wanted not in (None, ALL)
        if is_choosing and not matching_splits([split], wanted):
            return False
        if len(self._folders) < _FOLDERS_REMEMBERED:
            self._folders.setdefault("/".join(x for x in folders if x != split))
        return True

    def _check_split(self) -> None:
        """Raise if the members' folders do not suit the split that was asked for."""
        if not self._members_tell or not self._splits:
            return
        download = self._download
        chosen = choose_splits(self._splits, self._wanted_split, download.where)
        download.account.other_splits = [x for x in self._splits if x not in chosen]

    def check_for_losses(self, has_labels: bool) -> None:
        where = self._download.where
        names = list(self._passed_over)
        self._download.account.members_passed_over = names
        if self._download.given.layout is not None:
            return
        if data := [name for name in names if not is_no_data(name)]:
            raise ValueError(
                f"In {where}, links and files with no extension belong to no sample: "
                f"{some_of(data)}. To pass over them, pass "
                f"{option('layout', LAYOUT.name)}."
            )
        folders = [folder for folder in self._folders if not _has_number(folder)]
        if len(folders) > 1 and not has_labels:
            raise ValueError(
                f"In {where}, the folders {some_of(folders)} may be classes. If they "
                f"are, pass {option('layout', 'classes')}, and if not, "
                f"{option('layout', LAYOUT.name)}."
            )


def _has_number(folder: str) -> bool:
    return any(map(str.isdigit, posixpath.basename(folder)))


def _other_fields(
    where: str, found: Collection[str], expected: Collection[str]
) -> ValueError:
    message = (
        f"{where} has the fields {sorted(found)}, but the first sample has "
        f"{sorted(expected)}. A sample's files must be neighbours, as "
        "`tar --sort=name` leaves them."
    )
    if shared := sorted(set(found) & set(expected)):
        message += f" To keep only what both have, pass {option('fields', shared)}."
    return ValueError(message)


LAYOUT = Layout("webdataset", _fit, _read)
