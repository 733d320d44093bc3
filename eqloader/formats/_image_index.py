"""A dataset's images, under every spelling that a table might use."""

import collections
import posixpath
from collections.abc import Mapping

from .._sources.arrangement import InnerPaths
from .._sources.file_kinds import composed
from ._containers.file import File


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
