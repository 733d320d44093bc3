"""Tar shards in the WebDataset convention: neighbours with one stem are one sample."""

import glob
import io
import itertools
import lzma
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from .._core.messages import option
from .._sources.folders import is_clutter, is_image
from .._sources.numpy_files import load_npy_bytes
from ._stream import Record, Stream

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_TEXT = {"txt": "text", "text": "text", "json": "json"}


def expand(pattern: str) -> list[Path]:
    """The files of `shard-{000..009}.tar` or of `shard-*.tar`."""
    if span := re.search(r"\{([0-9]+)\.\.([0-9]+)\}", pattern):
        numbers = range(int(span[1]), int(span[2]) + 1)
        names = (
            pattern.replace(span[0], str(n).zfill(len(span[1])), 1) for n in numbers
        )
        return [path for name in names for path in expand(name)]
    if not (
        found := [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))
    ):
        raise FileNotFoundError(f"There is nothing at {pattern}. Check the path.")
    return [*map(Path, found)]


def read_tar(
    shards: Sequence[Path],
    classes: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
) -> Stream:
    """`.jpg` and the like become `image`, `.cls` `label`, and `.txt` `text`.

    `x.seg.png` becomes `seg`, `.npy` an array, and anything else bytes.
    """

    def groups() -> Iterator[tuple[Path, str, dict[str, tuple[str, bytes]]]]:
        for shard in shards:
            for stem, files in itertools.groupby(_files(shard), lambda file: file[0]):
                named = _name_fields(shard, stem, [file[1:] for file in files])
                yield (
                    shard,
                    stem,
                    {n: f for n, f in named.items() if n in (fields or named)},
                )

    first = next(groups(), (None, None, {}))[2]
    if missing := [name for name in fields or () if name not in first]:
        raise ValueError(
            f"The first sample in {shards[0]} has no field {missing[0]!r}."
        )

    def records() -> Iterator[Record]:
        for shard, stem, named in groups():
            if named.keys() != first.keys():
                raise ValueError(
                    f"{stem} in {shard} has the fields {sorted(named)}, but the first "
                    f"sample has {sorted(first)}. A sample's files must be neighbours, "
                    "as `tar --sort=name` leaves them. "
                    f"{option('fields')} leaves some out."
                )
            sample = {
                n: _value(f"{stem}.{e} in {shard}", e, data)
                for n, (e, data) in named.items()
            }
            yield f"{stem}.{named['image'][0]}" if "image" in named else stem, sample

    pictures = [
        name for name, (extension, _) in first.items() if is_image(f"x.{extension}")
    ]
    return Stream(records, classes=classes, image_fields=pictures, named=True)


def _files(shard: Path) -> Iterator[tuple[str, str, bytes]]:
    """The stem, the extension and the contents of each file, in one pass."""
    try:
        with tarfile.open(shard) as archive:
            while member := archive.next():
                cast(Any, archive).members.clear()  # it would keep every header
                parts = [
                    part for part in member.name.split("/") if part not in ("", ".")
                ]
                if (
                    member.isdir()
                    or any(map(is_clutter, parts))
                    or "." not in parts[-1]
                ):
                    continue
                if not member.isfile() or member.issparse():
                    raise ValueError(
                        f"{member.name} in {shard} is a link or a sparse file."
                    )
                contents = (
                    io.BytesIO()
                )  # it grows with the data, not with the header's claim
                shutil.copyfileobj(cast(Any, archive.extractfile(member)), contents)
                stem, _, extension = parts[-1].partition(".")
                yield "/".join([*parts[:-1], stem]), extension, contents.getvalue()
            # `tarfile` takes a cut or garbled header for the end.
            file: Any = archive.fileobj
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end marker")
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"{shard} is truncated or is not a tar file: {reason}"
        ) from None


def _name_fields(
    shard: Path, stem: str, files: list[tuple[str, bytes]]
) -> dict[str, tuple[str, bytes]]:
    named = {}
    for extension, contents in sorted(files, key=lambda file: file[0].lower()):
        name, dot, _ = extension.rpartition(".")
        if not dot:
            name = {"cls": "label", **_TEXT}.get(extension.lower(), extension.lower())
            name = "image" if is_image(f"x.{name}") and "image" not in named else name
        if name in named or [e for e, _ in files].count(extension) > 1:
            raise ValueError(f"{stem} in {shard} has two files for the field {name!r}.")
        named[name] = extension, contents
    return named


def _value(where: str, extension: str, contents: bytes) -> Any:
    kind = extension.rpartition(".")[2].lower()
    if kind == "npy":
        return load_npy_bytes(contents, where)
    try:
        if kind == "cls":
            return np.int32(int(contents.decode("utf-8-sig")))
        return contents.decode("utf-8-sig") if kind in _TEXT else contents
    except (ValueError, OverflowError):
        expected = "a class number" if kind == "cls" else "UTF-8 text"
        raise ValueError(
            f"{where} must be {expected}, but is {contents[:20]!r}."
        ) from None
