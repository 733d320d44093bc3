"""WebDataset: in a tar, neighbours with one key are the files of one sample."""

import itertools
import posixpath
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..._core.messages import option, printable, some_of, warn
from ..._sources.arrangement import NO_SPLIT
from ..._sources.splits import is_bare_split
from .._containers.file import File
from .._download import Download
from .._splits import ALL, choose_splits, files_by_split, matching_splits
from .._stream import Record, Stream
from .base import Fit, Layout, nothing_to_read
from .shard_evidence import look_like_shards
from .shard_members import (
    Part,
    is_image_extension,
    is_no_data,
    members_of,
    read_parts,
    value_of,
)
from .shards import chosen_shards, lies_among_images

_FOLDERS_REMEMBERED = 10


class _Group(NamedTuple):
    """The files of one sample, by field."""

    key: str
    where: str
    parts: dict[str, Part]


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
        samples.warn_of_losses(has_labels="label" in first.parts)

    images = [x for x in fields if is_image_extension(first.parts[x].extension)]
    classes = download.given.classes
    return Stream(records, classes=classes, image_fields=images, named=True)


class _Samples:
    """The samples of the chosen split, which the shards' or the members' paths tell."""

    def __init__(self, download: Download, shards: Sequence[File]) -> None:
        self._download = download
        self._wanted_split = download.given.split
        self._members_tell = list(files_by_split(shards)) == [NO_SPLIT]
        if self._members_tell and self._wanted_split is not None:
            download.account.splits = [self._wanted_split]
        self._shards = chosen_shards(download, shards, any_names=True)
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

    def warn_of_losses(self, has_labels: bool) -> None:
        where = self._download.where
        names = list(self._passed_over)
        self._download.account.members_passed_over = names
        if data := [name for name in names if not is_no_data(name)]:
            warn(
                f"In {where}, links and files with no extension are passed over: "
                f"{some_of(data)}."
            )
        folders = [folder for folder in self._folders if not _has_number(folder)]
        if len(folders) > 1 and not has_labels:
            warn(
                f"In {where}, the folders {some_of(folders)} are in the samples' "
                "names, and are not labels. For images in class folders, pass "
                f"{option('layout', 'classes')}."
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
