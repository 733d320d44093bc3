"""Finding the images that a table or a list names."""

import collections
import posixpath
from collections.abc import Iterator, Mapping

from .._core.messages import some_of
from .._sources.file_kinds import composed
from ._containers.file import File
from ._splits import NO_SPLIT, PICTURE_FOLDERS, InnerPaths
from ._tables.text import Position, lines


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
        self._inner = arranged.get(NO_SPLIT, {})

    def named_by(self, line: str) -> list[File]:
        """The images that a line names, as a whole or by its first word."""
        line = composed(line).replace("\\", "/").casefold()
        paths = (x for name in [line, *line.split()[:1]] for x in endings(name))
        return next(filter(None, map(self.loose.get, paths)), [])

    def named_in(self, file: File, encoding: str | None) -> Iterator[str]:
        """The images in a list of names. Those in `images/` bring their maps along."""
        for place, line in entries(file, encoding):
            names = [image.name for image in self.named_by(line)]
            tops = {self._inner.get(x, x).partition("/")[0].lower() for x in names}
            if not names or (len(tops) > 1 and tops.isdisjoint(PICTURE_FOLDERS)):
                what = f"could be any of {some_of(names)}" if names else "is no image"
                raise place.error(f"{line!r} {what}. Correct the line, or remove it")
            yield from names


def entries(file: File, encoding: str | None) -> Iterator[tuple[Position, str]]:
    """The lines of a list, but for blank ones and comments."""
    for number, line in enumerate(map(str.strip, lines(file, encoding)), start=1):
        if line and not line.startswith("#"):
            yield Position(file.where, number), line


def first_entry(file: File, encoding: str | None) -> str:
    try:
        return next((line for _, line in entries(file, encoding)), "")
    except ValueError:
        return ""


def endings(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ["/".join(parts[first:]) for first in range(len(parts))]
