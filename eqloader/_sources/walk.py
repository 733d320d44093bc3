"""Listing a folder, through links and in one order on every system."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from .file_kinds import composed


class Listing(NamedTuple):
    """Paths from a root, with `/` between their parts."""

    files: list[str]
    folders: list[str]


def path_order(path: str) -> list[str]:
    """The key that sorts paths as a walk through their folders would."""
    return composed(path).split("/")


def walk(root: Path) -> Listing:
    listing = Listing([], [])
    # For each folder that we are inside of: its real path, and its remaining entries.
    stack = [(os.path.realpath(root), _entries(root, ""))]
    while stack:
        path = next(stack[-1][1], None)
        if path is None:
            stack.pop()
        elif not os.path.isdir(root / path):
            listing.files.append(path)
        else:
            listing.folders.append(path)
            real = os.path.realpath(root / path)
            # A link to a folder that we are inside of would list its files again.
            if not any(Path(outer).is_relative_to(real) for outer, _ in stack):
                stack.append((real, _entries(root / path, f"{path}/")))
    return listing


def _entries(folder: Path, prefix: str) -> Iterator[str]:
    return (prefix + name for name in sorted(os.listdir(folder), key=composed))


def open_file(path: Path) -> IO[bytes]:
    """Open a file to read. A pipe or a device is refused, since it may never answer."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not an ordinary file. Save its contents to one.")
    return open(path, "rb")
