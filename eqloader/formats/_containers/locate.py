"""From the path or the pattern that a user gave to a list of files."""

import dataclasses
import glob
import math
import os
import re
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

from braceexpand import braceexpand

from ..._core.checks import local_path
from ..._core.files import ReadAt, window
from ..._core.messages import option, printable
from ..._core.urls import is_url
from ..._sources.file_kinds import is_clutter
from .file import (
    COMPRESSIONS,
    DamagedFileError,
    File,
    Spool,
    Tree,
    checked,
    clean_name,
    file_on_disk,
    folder_tree,
    random_access,
)
from .remote import Access, split_url, url_tree
from .tar import tar_tree

_ENCRYPTED = 1  # a bit of a member's flags
_DAMAGE = (zipfile.BadZipFile, OSError, EOFError, NotImplementedError, OverflowError)
MAX_PATTERN_NAMES = 1_000_000

_RANGE = re.compile(r"\{(-?[0-9]+)\.\.(-?[0-9]+)")


class _Zip(zipfile.ZipFile):
    """A zip that a worker process can open again."""

    def __init__(self, read_at: ReadAt, size: int, encoding: str) -> None:
        super().__init__(window(read_at, 0, size), metadata_encoding=encoding)
        self._arguments = read_at, size, encoding

    def __reduce__(self) -> tuple[type, tuple[ReadAt, int, str]]:
        return _Zip, self._arguments


def zip_tree(file: File, spool: Spool, encoding: str | None) -> Tree:
    """The members. `encoding` is that of the names which are not marked as UTF-8."""
    try:
        archive = _Zip(*random_access(file, spool), encoding or "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{file.where} has a member named {error.object!r}, which is not "
            f"{error.encoding}. Name its encoding, as in {option('encoding', 'cp437')}."
        ) from None
    except _DAMAGE as error:
        raise DamagedFileError(file.where, error) from None

    files = []
    folders = []
    is_copy = file.is_copy or not file.is_seekable
    for member in archive.infolist():
        path = member.filename.replace("\\", "/")  # as some Windows programs write it
        name = clean_name(path)
        if path.endswith("/") or not name:
            folders.append(name)
            continue
        if member.flag_bits & _ENCRYPTED:
            raise ValueError(f"{file.where} needs a password. Unpack it first.")
        opener = partial(_open, archive, member, f"{file.where}/{printable(name)}")
        files.append(
            File(
                name,
                file.full_name,
                member.file_size,
                opener,
                is_seekable=False,
                is_copy=is_copy,
            )
        )
    return Tree(file.where, files, folders)


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo, where: str) -> IO[bytes]:
    try:
        return checked(archive.open(member), where)
    except NotImplementedError as error:
        raise ValueError(f"Cannot read {where}: {error}. Unpack it first.") from None
    except (*_DAMAGE, UnicodeDecodeError) as error:
        raise DamagedFileError(where, error) from None


def is_archive(file: File) -> bool:
    return file.suffix in (".tar", ".zip")


def locate(
    given: str | os.PathLike[str], encoding: str | None, access: Access | None = None
) -> Tree:
    """A folder's files, those of a pattern, or a path inside an archive.

    An archive that `given` names is a file like any other, until it is mounted.
    """
    if is_url(given):
        patterns = _without_braces(split_url(str(given))[1])
        return url_tree(str(given), patterns, access or Access())
    path = local_path(given)
    where = printable(path)
    if path.is_dir():
        return folder_tree(path, where)
    if path.exists():
        return Tree(where, [file_on_disk(path.parent, path.name)], is_named=True)
    for parent in path.parents:
        outer = file_on_disk(parent.parent, parent.name)
        if parent.is_file() and is_archive(outer):
            tree = mount([outer], where, encoding)
            return part_of(tree, path.relative_to(parent).as_posix(), where)

    paths = _expand(str(path))
    if len(paths) == 1:
        return locate(paths[0], encoding)
    if folders := [path for path in paths if path.is_dir()]:
        raise ValueError(
            f"{where} matches the folder {printable(folders[0])} among other paths. "
            "Give one folder, or a pattern of files."
        )
    absolute = [Path(os.path.abspath(path)) for path in paths]
    root = Path(os.path.commonpath([path.parent for path in absolute]))
    files = [file_on_disk(root, x.relative_to(root).as_posix()) for x in absolute]
    return Tree(where, files, is_named=True)


def _without_braces(pattern: str) -> list[str]:
    spans = [abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern)]
    if math.prod(spans) > MAX_PATTERN_NAMES:
        raise ValueError(
            f"{printable(pattern)} stands for more than {MAX_PATTERN_NAMES:,} names. "
            "Narrow its range."
        )
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # the braces do not match
        raise _nothing_at(pattern) from None


def _expand(pattern: str) -> list[Path]:
    """The files of `shard-{000..009}.tar` or of `shard-*.tar`."""
    paths = []
    for name in _without_braces(pattern):
        found = [name] if os.path.exists(name) else sorted(glob.glob(name))
        if not found:
            raise _nothing_at(name)
        paths += map(Path, found)
    return paths


def _nothing_at(path: str) -> FileNotFoundError:
    return FileNotFoundError(f"There is nothing at {printable(path)}. Check the path.")


def part_of(tree: Tree, path: str, where: str) -> Tree:
    """The files and the folders that end in `path`, with their contents."""
    wanted = f"/{path.strip('/')}/"
    files = [file for file in tree.files if wanted in f"/{file.name}/"]
    if not files:
        raise _nothing_at(where)
    is_one_file = len(files) == 1 and f"/{files[0].name}/".endswith(wanted)
    folders = [folder for folder in tree.folders if wanted in f"/{folder}/"]
    return Tree(where, files, folders, is_named=is_one_file, around=tree.files)


def mount(
    files: Sequence[File], where: str, encoding: str | None, as_folders: bool = False
) -> Tree:
    """`files`, with the contents of each archive in its place.

    An archive becomes a folder of its name, if it is not alone or with `as_folders`.
    """
    spool = Spool()
    mounted = []
    folders = []
    for file in files:
        if not is_archive(file):
            mounted.append(file)
            continue
        if file.suffix == ".zip":
            tree = zip_tree(file, spool, encoding)
        else:
            tree = tar_tree(file, spool)
        if len(files) == 1 and not as_folders:
            return dataclasses.replace(tree, where=where)
        prefix = _folder_for(file, tree)
        for member in tree.files:
            name = prefix + member.name
            mounted.append(
                dataclasses.replace(member, name=name, origin=member.full_name)
            )
        folders += [prefix + folder for folder in tree.folders]
    return Tree(where, mounted, folders)


def _folder_for(archive: File, tree: Tree) -> str:
    """`train.zip` gives `train/`, unless its members bring that folder along."""
    own = f"{without_suffix(archive.base)}/"
    beside = archive.name.removesuffix(archive.base)
    names = (file.name for file in tree.files if not is_clutter(file.name))
    if all(name.startswith(own) for name in names):
        return beside
    return beside + own


def without_suffix(name: str) -> str:
    """`a/b` for `a/b.tar.gz`."""
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in COMPRESSIONS:
        stem, _ = os.path.splitext(stem)
    return stem
