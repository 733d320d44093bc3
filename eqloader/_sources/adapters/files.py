"""Files that stay where they are, as a column of their contents."""

import dataclasses
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import IO

import numpy as np

from ..._core.checks import local_path
from ..._core.messages import some_of
from ..._core.pool import Pool
from .. import columns
from ..base import Info, Request, Source, blame
from ..file_kinds import is_clutter, open_file, path_order
from ..fingerprints import Fingerprint, of_files

_WORD = re.compile(r"\d+|[^\W\d_]+")

_PathLike = str | os.PathLike[str]


class FileNames(list[str]):
    """The paths of a column of files.

    Attributes:
        matched: Whether a pattern chose the files and their order.
    """

    def __init__(self, paths: Iterable[str], matched: bool = False) -> None:
        super().__init__(paths)
        self.matched = matched


@dataclasses.dataclass(frozen=True)
class Unread:
    """A file of which a decoder wants only a part. It may have a path on the disk."""

    path: str | None
    open: Callable[[], IO[bytes]]


class Files(Source):
    """The contents of each file, as `bytes`. Relative paths start from `root`."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        self._root = root.absolute()
        self._paths = paths  # users may set `names`
        self._info = Info(names=paths)

    def __len__(self) -> int:
        return len(self._paths)

    def _read(self, request: Request, pool: Pool) -> np.ndarray:
        indices: list[int] = request.indices.tolist()
        if request.is_clip:
            paths = [self._root / self._paths[index] for index in indices]
            return columns.objects(
                [Unread(str(x), partial(open_file, x)) for x in paths]
            )
        return columns.objects(pool.map(self._contents, indices))

    def _contents(self, index: int) -> bytes:
        path = self._root / self._paths[index]
        with blame(f"reading sample {index}"), open_file(path) as file:
            return file.read()

    def _fingerprint(self) -> Fingerprint:
        return of_files(self._root / path for path in self._paths)


def files(paths: _PathLike | Iterable[_PathLike]) -> Source:
    """Make a column of files' contents, each of which is read when it is needed.

    ```python
    for number in range(3):
        np.savetxt(f"caption{number}.txt", [number], fmt="%d")
    data = eql.as_source({"caption": eql.files("caption*.txt"), "label": [0, 1, 0]})
    assert data[2]["caption"] == b"2\\n"
    ```

    Args:
        paths: Paths, whose order is kept, or one pattern such as `"masks/**/*.png"`,
            whose files are sorted by name. Hidden files match no wildcard. The files
            of two patterns in one dataset are paired by their stems.

    Returns:
        A source of `bytes`, whose `names` are the paths.

    Raises:
        FileNotFoundError: If no file matches the pattern. A listed file that is
            missing is an error when it is read.
        TypeError: If one of `paths` is not a path.
    """
    if isinstance(paths, str | os.PathLike):
        return Files(Path(), FileNames(matching(local_path(paths)), matched=True))
    names = []
    for number, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"Item {number} of `paths` is {path!r}, and not a path.")
        names.append(str(local_path(path)))
    return Files(Path(), FileNames(names))


def matching(pattern: Path) -> list[str]:
    """The files that a pattern names, sorted. There is at least one."""
    if pattern.is_file():
        return [str(pattern)]
    if pattern.is_dir():
        raise FileNotFoundError(
            f"{pattern} is a folder. Give a pattern, such as {str(pattern / '*')!r}."
        )
    found = set(glob.glob(str(pattern), recursive=True))
    names = [
        path
        for path in found
        if not os.path.isdir(path) and not is_clutter(os.path.basename(path))
    ]
    if not names:
        raise FileNotFoundError(
            f"No file matches {str(pattern)!r}. Check the pattern, and write a `[` "
            "that is part of a name as `[[]`."
        )
    return sorted(names, key=lambda name: (path_order(name), name))


def partners(first: FileNames, second: FileNames) -> np.ndarray | None:
    """The place in `second` of each file's partner, unless they are in step."""
    for keys_of in (_stems, _varying_parts):
        places = {key: place for place, key in enumerate(keys_of(second))}
        keys = keys_of(first)
        if len(places) == len(second) and places.keys() == set(keys):
            order = np.array([places[key] for key in keys])
            return None if (order == np.arange(len(order))).all() else order
    raise ValueError(
        f"{some_of(first)} cannot be paired by their stems with {some_of(second)}. "
        "Give `eql.files` lists of paths that are in step, or use templates, as in "
        "`eql.as_source(folder, files={'image': '{id}.jpg', 'map': '{id}_mask.png'})`."
    )


def _stems(paths: Sequence[str]) -> list[str]:
    return [PurePath(path).stem for path in paths]


def _varying_parts(paths: Sequence[str]) -> list[tuple[str, ...]]:
    """The words and numbers of each path, without those that all have in one place."""
    parts = [_WORD.findall(os.path.splitext(path)[0]) for path in paths]
    start = _shared_at_start(parts)
    end = _shared_at_start([own[start:][::-1] for own in parts])
    return [tuple(own[start : len(own) - end]) for own in parts]


def _shared_at_start(parts: Sequence[list[str]]) -> int:
    are_alike = (len(set(own)) == 1 for own in zip(*parts, strict=False))
    return sum(itertools.takewhile(bool, are_alike))
