"""The files that a user gave, as the layouts see them."""

import collections
import functools
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from .._core.checks import local_path
from .._core.messages import option, printable, some_of, warn
from .._sources.adapters.folders import annotates
from .._sources.arrangement import NO_SPLIT, InnerPaths, arrange, split_kind
from .._sources.file_kinds import (
    DATA_SUFFIXES,
    composed,
    has_image_suffix,
    is_clutter,
    is_document,
    is_image,
    path_order,
)
from ._containers.file import File, Tree
from ._containers.locate import is_archive, locate, mount, part_of, without_suffix
from ._options import Options
from ._splits import choose_splits

_ABOUT_SAMPLES = re.compile("label|annot|caption|train|val|test", re.IGNORECASE)


class Account:
    """A layout writes to it, and the warnings and the summary are made from it.

    Attributes:
        splits: The splits that were read, if there are any.
        other_splits: Those that were not.
        members_passed_over: Files inside shards that belong to no sample.
        notes: More lines for the summary.
    """

    def __init__(self) -> None:
        self.splits: list[str] = []
        self.other_splits: list[str] = []
        self.members_passed_over: list[str] = []
        self.notes: list[str] = []
        self._used: set[File] = set()
        self._in_other_splits: set[File] = set()
        self._warned_of: set[File] = set()

    def use(self, files: Iterable[File]) -> None:
        """Note that the store holds what these files do."""
        self._used.update(files)

    def set_aside(self, files: Iterable[File]) -> None:
        """Note that these files belong to splits that were not asked for."""
        self._in_other_splits.update(files)

    def pass_over(self, files: Iterable[File], warning: str) -> None:
        """Warn of some files, for a reason that the layout knows."""
        self._warned_of.update(files)
        warn(warning)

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
            if file not in self._used and file not in self._in_other_splits
            if _first_split_kind(file.name) not in other_kinds
        ]

    def unexplained(self, files: Iterable[File]) -> list[File]:
        """Those that are passed over, and have had no warning."""
        return [file for file in self.passed_over(files) if file not in self._warned_of]


def data_among(files: Sequence[File], images: Collection[File]) -> list[File]:
    """Those that look like data: by their kind, or by being named after an image."""
    files = [x for x in files if not is_clutter(x.name) and not is_document(x.name)]
    if not files:
        return []
    stems = {without_suffix(image.base) for image in images}

    def is_data(file: File) -> bool:
        stem = without_suffix(file.base)
        if file.suffix in DATA_SUFFIXES or stem in stems:
            return True
        return file.suffix == ".txt" and _ABOUT_SAMPLES.search(stem) is not None

    return list(filter(is_data, files))


def _first_split_kind(path: str) -> str | None:
    return next(filter(None, map(split_kind, path.split("/"))), None)


class ImageIndex:
    """It is built once, and serves all of a dataset's tables.

    Attributes:
        exact: Each image by its path.
        loose: The images that each ending of a path could mean, in lower case, with and
            without its suffix.
        shared_folder: The deepest that holds them all.
        sole_folders: For each split whose images lie side by side, their folder.
    """

    def __init__(
        self, images: Mapping[str, File], arranged: Mapping[str, InnerPaths]
    ) -> None:
        self.exact = {composed(name): file for name, file in images.items()}
        self.loose: dict[str, list[File]] = collections.defaultdict(list)
        for name, file in self.exact.items():
            for ending in endings(name.casefold()):
                for form in {ending, posixpath.splitext(ending)[0]}:
                    self.loose[form].append(file)

        folders = set(map(posixpath.dirname, self.exact))
        self.shared_folder = posixpath.commonpath(list(folders or [""]))
        self.sole_folders: dict[str, str] = {}
        for split, inner in arranged.items():
            own = {posixpath.dirname(composed(name)) for name in inner}
            if len(own) == 1:
                self.sole_folders[split] = own.pop()


def endings(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ["/".join(parts[first:]) for first in range(len(parts))]


class Download:
    """What a layout reads from, and reports to.

    Attributes:
        tree: All the files, in their container's order.
        given: The user's options.
        where: How a message refers to the whole.
        files: Those that are not clutter, in the order of their names.
        account: What became of each file.
        metadata: For the store, where the layout gives a source and not a stream.
    """

    def __init__(self, tree: Tree, given: Options) -> None:
        self.tree = tree
        self.given = given
        self.where = tree.where
        self.files = _visible(tree)
        self.account = Account()
        self.metadata: dict[str, object] = {}

    @property
    def name(self) -> str:
        """That of the folder or the archive, which a wrapping folder may repeat."""
        if self.tree.root is not None:
            return self.tree.root.resolve().name
        return without_suffix(os.path.basename(self.where))

    def with_suffix(self, *suffixes: str) -> list[File]:
        """The files of some kinds. Under `layout=`, a named file has the right kind."""
        if self.tree.is_named and self.given.layout is not None:
            return self.files
        files = [file for file in self.files if file.suffix in suffixes]
        if self.tree.is_named:
            return files
        # Kaggle's example of an answer has made-up labels.
        files = [file for file in files if "submission" not in file.base.lower()]
        return [file for file in files if not is_document(file.name)]

    @functools.cached_property
    def images(self) -> dict[str, File]:
        """The images by name, without those that `labels=` stands for."""
        labels = set(self.label_files)
        return images_among(file for file in self.files if file not in labels)

    @functools.cached_property
    def arranged(self) -> dict[str, InnerPaths]:
        """The images of each split."""
        paths = list(self.images)
        given = self.given
        arranged = arrange(paths, given.classes or (), given.split is not None)
        rests = (rest for inner in arranged.values() for rest in inner.values())
        if given.layout == "classes" and not any("/" in rest for rest in rests):
            return arrange(paths, arranged)  # what looked like splits are the classes
        return arranged

    @functools.cached_property
    def image_index(self) -> ImageIndex:
        return ImageIndex(self.images, self.arranged)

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
            tree = locate(labels, self.given.encoding)
        except FileNotFoundError:
            has_images = any(has_image_suffix(file.name) for file in self.files)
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

    def chosen_images(self) -> InnerPaths:
        """The images of the splits that the user asked for."""
        chosen = self.choose(self.arranged)
        inner: InnerPaths = {}
        for split, own in self.arranged.items():
            if split in chosen:
                inner |= own
            elif not any(annotates(split, name) for name in chosen):
                self.account.set_aside(self.images[name] for name in own)
        return inner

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
        """The files not accounted for. Those that look like data come first."""
        left = self.account.passed_over(self._all_files())
        return list(dict.fromkeys([*data_among(left, self.images.values()), *left]))

    def warn_of_data_passed_over(self, layout: str) -> None:
        left = self.account.unexplained(self._all_files())
        if names := [file.name for file in data_among(left, self.images.values())]:
            warn(
                f"{self.where} was read as {layout!r}, which passes over files that "
                f"look like data: {some_of(names)}. If you need them, see "
                f"{option('layout')} and {option('labels')}."
            )

    def _all_files(self) -> list[File]:
        return list(dict.fromkeys([*self.tree.files, *self.label_files]))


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
