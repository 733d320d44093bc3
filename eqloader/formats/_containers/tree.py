"""The files of a container."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..._sources.walk import open_file, walk
from .file import File


@dataclasses.dataclass(frozen=True)
class Tree:
    """A list of files and folders.

    Attributes:
        where: How a message refers to it.
        files: In the order in which their container keeps them.
        folders: The paths of the folders, as far as the container lists them.
        root: The folder on the disk that it lists, if it is one.
        is_named: Whether the user named these very files, and not what holds them.
        is_tar: Whether the files come from a tar.
        around: All the files of the archive that it is a part of.
    """

    where: str
    files: Sequence[File]
    folders: Sequence[str] = ()
    root: Path | None = None
    is_named: bool = False
    is_tar: bool = False
    around: Sequence[File] = ()


def file_on_disk(root: Path, name: str) -> File:
    path = root.absolute() / name
    return File(name, str(root), 0, partial(open_file, path), path)


def folder_tree(root: Path, where: str) -> Tree:
    names, folders = walk(root)
    return Tree(where, [file_on_disk(root, name) for name in names], folders, root)


def clean_name(name: str) -> str:
    """A member's name without `./`, or slashes at its ends."""
    return "/".join(part for part in name.split("/") if part not in ("", "."))
