"""What became of each file of a download."""

from collections.abc import Iterable, Sequence

from ._arrangement import split_kind
from ._containers.file import File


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
