"""The files that a user gave, as the layouts see them, and what became of each."""

import collections
import functools
import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .._core.checks import local_path
from .._core.messages import option, printable, some_of
from .._sources.file_kinds import (
    clip_kind,
    is_clutter,
    is_document,
    is_image,
    is_sample,
    path_order,
)
from ._containers.file import File, Tree
from ._containers.locate import is_archive, locate, mount, part_of, without_suffix
from ._names import ImageIndex, first_entry
from ._options import Options
from ._splits import (
    NO_SPLIT,
    InnerPaths,
    arrange,
    choose_splits,
    matching_splits,
    may_annotate,
    split_kind,
    split_word,
)

_LISTS = (".txt", ".lst")


class Account:
    """A layout writes to it, and the checks and the summary are made from it.

    Attributes:
        splits: The splits that were read, if there are any.
        other_splits: Those that were not.
        members_passed_over: Files inside shards that belong to no sample.
        notes: More lines for the summary.
        samples: The file that each sample is named after, if each has one.
        used: The files that were read.
    """

    def __init__(self) -> None:
        self.splits: list[str] = []
        self.other_splits: list[str] = []
        self.members_passed_over: list[str] = []
        self.notes: list[str] = []
        self.samples: Sequence[File] = []
        self.used: set[File] = set()
        self._in_other_splits: set[File] = set()

    def use(self, files: Iterable[File]) -> None:
        """Note that the store holds what these files do."""
        self.used.update(files)

    def set_aside(self, files: Iterable[File]) -> None:
        """Note that these files belong to splits that were not asked for."""
        self._in_other_splits.update(files)

    def count_others(self, files: Iterable[File], samples: Iterable[File]) -> int:
        """How many of `files` are neither among `samples` nor in other splits."""
        return len(set(files) - set(samples) - self._in_other_splits)

    def passed_over(self, files: Iterable[File]) -> list[File]:
        """Those of `files` that are neither used nor in other splits."""
        other_kinds = set(map(split_kind, self.other_splits))
        other_kinds -= {None, *map(split_kind, self.splits)}
        return [
            file
            for file in files
            if file not in self.used and file not in self._in_other_splits
            if _first_split_kind(file.name) not in other_kinds
        ]


def _first_split_kind(path: str) -> str | None:
    return next(filter(None, map(split_kind, path.split("/"))), None)


class Download:
    """What a layout reads from, and reports to.

    Attributes:
        tree: All the files, in their container's order.
        given: The user's options.
        where: How a message refers to the whole.
        files: Those that are not clutter, in the order of their names.
        account: What became of each file.
        evidence: What speaks against the folders of each split, once it is known.
        training_archive: That of the training split, if it was left shut.
        metadata: For the store, where the layout gives a source and not a stream.
    """

    def __init__(self, tree: Tree, given: Options) -> None:
        self.tree = tree
        self.given = given
        self.where = tree.where
        self.files = _visible(tree)
        self.account = Account()
        self.evidence: dict[str, Any] = {}
        self.training_archive: File | None = None
        self.metadata: dict[str, object] = {}

    @property
    def name(self) -> str:
        """That of the folder or the archive, which a wrapping folder may repeat."""
        if self.tree.root is not None:
            return self.tree.root.resolve().name
        return without_suffix(os.path.basename(self.where))

    @property
    def is_told(self) -> bool:
        """Whether the user has said what to read, so that the rest may be left."""
        return self.given.layout is not None or self.given.labels is not None

    def with_suffix(self, *suffixes: str) -> list[File]:
        """The files of some kinds. Under `layout=`, a named file has the right kind."""
        if self.tree.is_named and self.given.layout is not None:
            return self.files
        files = [file for file in self.files if file.suffix in suffixes]
        if self.tree.is_named:
            return files
        return [file for file in files if not is_document(file.name)]

    @functools.cached_property
    def _by_field(self) -> dict[str, dict[str, File]]:
        labels = set(self.label_files)
        files = [file for file in self.files if file not in labels]
        found = {"image": images_among(files), "audio": {}, "video": {}}
        for file in files:
            if kind := clip_kind(file.name):
                found[kind][file.name] = file
        return found

    @functools.cached_property
    def field(self) -> str:
        """`"image"`, unless more of the files are sounds or videos."""
        return max(self._by_field, key=lambda field: len(self._by_field[field]))

    @property
    def images(self) -> dict[str, File]:
        """The files of that kind by name, without those that `labels=` stands for."""
        return self._by_field[self.field]

    @functools.cached_property
    def filed(self) -> dict[str, InnerPaths]:
        """The images of each split that the folders show."""
        paths = list(self.images)
        given = self.given
        arranged = arrange(paths, given.classes or (), given.split is not None)
        rests = (rest for inner in arranged.values() for rest in inner.values())
        if given.layout == "classes" and not any("/" in rest for rest in rests):
            return arrange(paths, arranged)  # what looked like splits are the classes
        return arranged

    @functools.cached_property
    def arranged(self) -> dict[str, InnerPaths]:
        """The images of each split, by lists of their names or else by the folders."""
        inner = self.filed.get(NO_SPLIT, {})
        listed = {
            split: set(self.image_index.named_in(file, self.given.encoding))
            for split, file in self.lists.items()
        }
        has_training = {"train", "trainval"} & set(map(split_kind, listed))
        holds_out = listed and not has_training and self.given.labels is None
        if holds_out and (rest := inner.keys() - set().union(*listed.values())):
            listed["train"] = rest
        by_list = {
            split: {path: rest for path, rest in inner.items() if path in names}
            for split, names in listed.items()
        }
        return by_list or self.filed

    @functools.cached_property
    def lists(self) -> dict[str, File]:
        """Files such as `train.txt`, which say what images each split has."""
        if list(self.filed) != [NO_SPLIT] or not self.images:
            return {}
        found = [
            file
            for file in self.with_suffix(*_LISTS)
            if split_word(file.base) and "ImageSets/" not in file.name  # VOC's own
            if not self.image_index.loose.get(without_suffix(file.base).casefold())
            if self.image_index.named_by(first_entry(file, self.given.encoding))
        ]
        chosen = [file for file in found if file in self.label_files] or found
        names = [without_suffix(file.base) for file in chosen]
        if len(set(names)) < len(names):  # as for several folds
            names = [without_suffix(file.name) for file in chosen]
        return dict(zip(names, chosen, strict=True))

    @functools.cached_property
    def image_index(self) -> ImageIndex:
        return ImageIndex(self.images, self.filed)

    @functools.cached_property
    def training_tree(self) -> Tree | None:
        archive = self.training_archive
        return archive and mount([archive], archive.where, self.given.encoding, True)

    @functools.cached_property
    def empty_folders(self) -> set[str]:
        filled = {file.name.rpartition("/")[0] for file in self.files}
        around = {x[:at] for x in filled for at, mark in enumerate(x) if mark == "/"}
        return set(self.tree.folders) - filled - around

    @functools.cached_property
    def _file_set(self) -> set[File]:
        return set(self.files)

    def holds(self, file: File) -> bool:
        """Whether a file is in the source, and not only under `labels=`."""
        return file in self._file_set

    @functools.cached_property
    def label_files(self) -> list[File]:
        """What `labels=` names: a path on the disk, or else one among the files."""
        labels = self.given.labels
        if labels is None:
            return []
        try:
            tree = locate(labels, self.given.encoding, self.given.access)
        except FileNotFoundError:
            has_images = any(is_sample(file.name) for file in self.files)
            if any(map(is_archive, self.files)) and not has_images:
                return []  # they may be in an archive that is not open yet
            inside = local_path(labels).as_posix()
            return _visible(part_of(self.tree, inside, printable(labels)))
        if tree.is_named and all(map(is_archive, tree.files)):
            tree = mount(tree.files, tree.where, self.given.encoding)
        # A file that is also in the source must be the same object, to be counted once.
        own = {os.path.abspath(file.full_name): file for file in self.files}
        files = [own.get(os.path.abspath(x.full_name), x) for x in _visible(tree)]
        if not files:
            raise ValueError(f"{tree.where} holds no files. Check {option('labels')}.")
        return files

    def choose(self, found: Collection[str], default: str | None = None) -> list[str]:
        """The splits to read, of those `found`. They are noted for the summary."""
        account = self.account
        if account.splits and list(found) == [NO_SPLIT]:
            return [NO_SPLIT]  # something else has told the splits apart
        chosen = choose_splits(found, self.given.split, self.where, default)
        if not account.splits:
            account.splits = [name for name in chosen if name != NO_SPLIT]
        account.other_splits += [name for name in found if name not in chosen]
        return chosen

    def likely_splits(self) -> list[str]:
        """Of those that the folders show, the one that was asked for, or else all."""
        return matching_splits(self.filed, self.given.split) or list(self.filed)

    def chosen_images(self) -> InnerPaths:
        """The images of the splits that the user asked for."""
        chosen = self.choose(self.arranged)
        inner: InnerPaths = {}
        for split, own in self.arranged.items():
            if split in chosen:
                inner |= own
            elif not any(may_annotate(split, name) for name in chosen):
                self.account.set_aside(self.images[name] for name in own)
        return inner

    def use_lists(self, has_labels: bool) -> None:
        """A list with more columns holds labels, which are lost without others."""
        if self.lists and (self.given.split or self.given.labels):
            listed = {name for own in self.arranged.values() for name in own}
            self.account.set_aside(self.images[x] for x in self.images.keys() - listed)
        stems = {without_suffix(file.name) for file in self.lists.values()}
        for file in filter(None, map(self.lists.get, self.account.splits)):
            words = first_entry(file, self.given.encoding).split()
            if (
                not has_labels
                and len(words) > 1
                and self.image_index.named_by(words[0])
            ):
                return
        if stems:  # with their copies in other formats
            self.account.use(x for x in self.files if without_suffix(x.name) in stems)

    def check_labels_suit(self, split: str, inside: str = NO_SPLIT) -> None:
        """Annotations that are matched by stem must not be those of another split.

        `inside` is the split that the folders within `labels=` show.
        """
        theirs = inside or os.path.basename(os.path.normpath(self.given.labels or "."))
        kinds = {split_kind(theirs), split_kind(split)}
        if len(kinds) > 1 and kinds.isdisjoint({None, "trainval"}):
            raise ValueError(
                f"{option('labels')} is for {theirs!r}, and the images are those of "
                f"{split!r}. Give the annotations of that split."
            )

    def name_as_labels(self, file: File) -> str:
        """The option that picks this file."""
        return option("labels", file.name if self.holds(file) else file.full_name)

    def passed_over(self) -> list[File]:
        """The files not accounted for. Clutter and documents come last."""
        left = self.account.passed_over(
            dict.fromkeys([*self.tree.files, *self.label_files])
        )
        return sorted(left, key=lambda x: is_clutter(x.name) or is_document(x.name))


def images_among(files: Iterable[File]) -> dict[str, File]:
    return {file.name: file for file in files if is_image(file.name, file.open)}


def _visible(tree: Tree) -> list[File]:
    counts = collections.Counter(file.name for file in tree.files)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated := [name for name in repeated if not is_clutter(name)]:
        raise ValueError(
            f"{tree.where} holds more than one {some_of(repeated)}. Unpack it, and "
            "keep the copies that you mean."
        )
    if tree.is_named:
        return list(tree.files)
    files = [file for file in tree.files if not is_clutter(file.name)]
    return sorted(files, key=lambda file: path_order(file.name))
