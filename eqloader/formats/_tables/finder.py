"""Finding the image that a table means, however its path is spelt."""

import posixpath

from ..._core.messages import some_of
from ..._sources.file_kinds import composed
from ..._sources.splits import split_word
from .._containers.file import File
from .._download import Download
from .._image_index import endings
from .._splits import matching_splits
from .text import Place


def split_of_table(table: File, download: Download) -> str | None:
    """The split of the images that a table's path speaks of, as `train.csv` does."""
    word = split_word(table.name)
    if word is None:
        return None
    matches = matching_splits(download.arranged, word[0])
    if len(matches) > 1:  # such as val2014 and val2017
        matches = [split for split in matches if split in table.name]
    return matches[0] if len(matches) == 1 else None


class ImageFinder:
    """Matches paths in any letter case, with other leading folders, or with no suffix.

    Args:
        download: It holds the images.
        table: The file that names them. If it is of one split, a bare name is too.
    """

    def __init__(self, download: Download, table: File) -> None:
        self._download = download
        self._index = index = download.image_index
        self._starts = [index.shared_folder]
        if download.holds(table):
            self._starts.insert(0, posixpath.dirname(composed(table.name)))
        split = split_of_table(table, download)
        self._own = download.arranged[split] if split else download.images
        self._unfiled = index.sole_folders.get(split or "", index.shared_folder)

    def find(self, cell: str, place: Place) -> File | None:
        paths = endings(composed(cell).replace("\\", "/"))
        # Leading folders may name the root itself, or be from another machine.
        for path in paths:
            for start in self._starts:
                if found := self._index.exact.get(posixpath.join(start, path)):
                    return found
            matches = self._index.loose.get(path.casefold(), [])
            own = [file for file in matches if file.name in self._own]
            if "/" in path:
                matches = own or matches
            elif len(paths) > 1:  # its folder is none of ours
                matches = [file for file in own if self._is_unfiled(file)]
            else:
                matches = own
            if len(matches) > 1:
                raise place.error(
                    f"{cell!r} could be any of {some_of([x.name for x in matches])}. "
                    "Give the folder that holds the right ones as the source"
                )
            if matches:
                return matches[0]
        return None

    def require(self, cell: str, place: Place) -> File:
        found = self.find(cell, place)
        if found is None:
            raise place.error(
                f"there is no image {cell!r} in {self._download.where}. Add the image, "
                "or remove the entry"
            )
        return found

    def _is_unfiled(self, file: File) -> bool:
        return posixpath.dirname(composed(file.name)) == self._unfiled
