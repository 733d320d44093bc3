"""A zip file as a container."""

import zipfile
from functools import partial
from typing import IO

from ..._core.messages import option, printable
from .file import DamagedFileError, File, checked
from .spool import Spool, random_access, window
from .tree import Tree, clean_name

_ENCRYPTED = 1  # a bit of a member's flags
_DAMAGE = (zipfile.BadZipFile, OSError, EOFError, NotImplementedError, OverflowError)


def zip_tree(file: File, spool: Spool, encoding: str | None) -> Tree:
    """The members. `encoding` is that of the names which are not marked as UTF-8."""
    read_at, size = random_access(file, spool)
    try:
        archive = zipfile.ZipFile(
            window(read_at, 0, size), metadata_encoding=encoding or "utf-8"
        )
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{file.where} has a member named {error.object!r}, which is not "
            f"{error.encoding}. Name its encoding, as in {option('encoding', 'cp437')}."
        ) from None
    except _DAMAGE as error:
        raise DamagedFileError(file.where, error) from None

    files = []
    folders = []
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
            File(name, file.full_name, member.file_size, opener, is_seekable=False)
        )
    return Tree(file.where, files, folders)


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo, where: str) -> IO[bytes]:
    try:
        return checked(archive.open(member), where)
    except NotImplementedError as error:
        raise ValueError(f"Cannot read {where}: {error}. Unpack it first.") from None
    except (*_DAMAGE, UnicodeDecodeError) as error:
        raise DamagedFileError(where, error) from None
