"""The files of WebDataset's samples: their keys, their fields and their values."""

import collections
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ..._core.messages import option, printable
from ..._sources.adapters.numpy_files import load_npy_bytes
from ..._sources.file_kinds import clip_kind, has_image_suffix, is_clutter, is_document
from .._containers.file import File, check_size, clean_name, pieces
from .._containers.tar import members

_NAMES = {"cls": "label", "txt": "text", "text": "text"}
_TEXT = ("txt", "text", "json")
_ABOUT_THE_SHARD = re.compile(r"__[^/]*__($|/)")


class Member(NamedTuple):
    """A file of a sample. `open` works until the next member is asked for."""

    key: str
    extension: str
    size: int
    open: Callable[[], IO[bytes]]
    start: int = 0  # in the tar


class ReadMember(NamedTuple):
    """A file of a sample, once it has been read."""

    extension: str
    contents: bytes


def members_of(
    shard: File, pass_over: Callable[[str], object], seeks: bool = False
) -> Iterator[Member]:
    """As the `webdataset` library has them, without hidden files and readmes."""
    for member, opener in members(shard, seeks):
        if member.isdir():
            continue
        name = clean_name(member.name)
        folder, slash, base = name.rpartition("/")
        stem, dot, extension = base.partition(".")
        is_ordinary = member.isreg() and not member.issparse()
        if is_no_data(name) or not dot or not is_ordinary:
            pass_over(name)
        else:
            start = member.offset_data
            yield Member(folder + slash + stem, extension, member.size, opener, start)


def is_no_data(name: str) -> bool:
    if _ABOUT_THE_SHARD.match(name):
        return True
    return is_document(name) or is_clutter(name)


def is_image_extension(extension: str) -> bool:
    return has_image_suffix(f"key.{extension}")


def read_parts(
    group: Iterable[Member], asked: Collection[str] | None, where: str
) -> dict[str, ReadMember]:
    """One sample's files by field. Those that are not `asked` for are left empty."""
    parts: dict[str, ReadMember] = {}
    for member in group:
        extension = member.extension
        if extension.lower() in parts:
            raise ValueError(
                f"{where} has two files that end in {extension!r}. Remove one."
            )
        contents = b""
        if (
            asked is None
            or _field_name(extension) in asked
            or extension.lower() in asked
        ):
            check_size(member.size, where)
            with member.open() as stream:  # memory follows the data, not the header
                contents = b"".join(pieces(stream, where))
        parts[extension.lower()] = ReadMember(extension, contents)
    names = _field_names([part.extension for part in parts.values()])
    return {names[part.extension]: part for part in parts.values()}


def _field_name(extension: str) -> str:
    """`jpg` gives `image`, `cls` gives `label`, and `seg.png` gives `seg`."""
    name, dot, _ = extension.rpartition(".")
    if dot:
        return name
    if is_image_extension(extension):
        return "image"
    extension = extension.lower()
    return clip_kind(f"key.{extension}") or _NAMES.get(extension, extension)


def _field_names(extensions: list[str]) -> dict[str, str]:
    """Where two would get one name, they keep their whole extensions."""
    extensions = sorted(extensions, key=str.lower)
    names = {extension: _field_name(extension) for extension in extensions}
    images = [x for x in extensions if "." not in x and names[x] == "image"]
    to_rename = images[1:]
    while True:
        names |= {extension: extension.lower() for extension in to_rename}
        counts = collections.Counter(names.values())
        shared = [extension for extension in names if counts[names[extension]] > 1]
        to_rename = [x for x in shared if names[x] != x.lower()]
        if not to_rename:
            return names


def value_of(part: ReadMember, where: str) -> Any:
    kind = part.extension.rpartition(".")[2].lower()
    where = f"The {printable(part.extension)} file of {where}"
    if kind == "npy":
        return load_npy_bytes(part.contents, where)
    if kind != "cls" and kind not in _TEXT:
        return part.contents
    try:
        text = part.contents.decode("utf-8-sig")
        return np.int32(int(text)) if kind == "cls" else text
    except (ValueError, OverflowError):
        expected = "a class number" if kind == "cls" else "UTF-8 text"
        raise ValueError(
            f"{where} must be {expected}, but starts {part.contents[:20]!r}. Correct "
            f"it, or leave it out with {option('fields')}."
        ) from None
