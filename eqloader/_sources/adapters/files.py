"""Files that stay where they are, as a column of their contents."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath

import numpy as np

from ..._core.checks import local_path
from ..._core.messages import printable, warn
from ..._core.pool import Pool
from .. import columns
from ..base import Info, Request, Source, blame
from ..file_kinds import is_clutter, open_file, path_order
from ..fingerprints import Fingerprint, of_files

_PathLike = str | os.PathLike[str]


class FileNames(list[str]):
    """The paths of a column of files.

    Attributes:
        matched: Whether a pattern chose the files and their order.
    """

    def __init__(self, paths: Iterable[str], matched: bool = False) -> None:
        super().__init__(paths)
        self.matched = matched


class Files(Source):
    """The contents of each file, as `bytes`. Relative paths start from `root`."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        self._root = root.absolute()
        self._paths = paths  # users may set `names`
        self._info = Info(names=paths)

    def __len__(self) -> int:
        return len(self._paths)

    def _read(self, request: Request, pool: Pool) -> np.ndarray:
        return columns.objects(pool.map(self._contents, request.indices.tolist()))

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
            whose files are sorted by name. Hidden files match no wildcard.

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


def warn_if_mispaired(first: FileNames, second: FileNames) -> None:
    """Sorting can part files that belong together: `1.jpg` and `1_mask.png`, say."""
    if not (first.matched and second.matched):
        return
    for mark in (_stem, _numbers):
        pair = _first_out_of_step(first, second, mark)
        if pair is not None:
            one, other = map(printable, pair)
            warn(
                f"Files are paired by their places in the sorted lists, so {one} goes "
                f"with {other}, though another file's name fits it better. Give "
                "`eql.files` lists of paths that are in step."
            )
            return


def _first_out_of_step(
    names: Sequence[str], others: Sequence[str], mark: Callable[[str], object]
) -> tuple[str, str] | None:
    other_marks = [mark(name) for name in others]
    known = set(other_marks)
    for name, other, other_mark in zip(names, others, other_marks, strict=True):
        own = mark(name)
        if own != other_mark and own in known:
            return name, other
    return None


def _stem(path: str) -> str:
    return PurePath(path).stem


def _numbers(path: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", _stem(path))))
