"""What became of each of a dataset's files, so that none is lost without a word."""

import re
from collections.abc import Collection, Iterable, Sequence

from .._core.messages import warn
from .._sources.file_kinds import DATA_SUFFIXES, is_clutter, is_document
from .._sources.splits import split_kind
from ._containers.file import File
from ._containers.locate import without_suffix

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
