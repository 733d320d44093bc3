"""Telling whether two processes have the same samples, with little or no reading."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from .file_kinds import is_clutter, walk


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """What is known of a source's samples.

    Two sources of one form have the same samples only if they have the same contents.
    Where the forms differ nothing follows, as for a store and its copy in memory.

    Attributes:
        form: How the source was put together.
        contents: A digest of what it was made from.
        version: On one machine, it changes if a file does. It is `None` where samples
            could change unseen, as in memory.
    """

    form: str = ""
    contents: str = ""
    version: str | None = dataclasses.field(default=None, compare=False)


def fingerprint(
    form: str,
    facts: Iterable[object],
    parts: Sequence[Fingerprint] = (),
    versions: Sequence[object] = (),
) -> Fingerprint:
    """That of a source whose samples follow from `facts`, and from those of `parts`."""
    forms = [form, *(part.form for part in parts)]
    contents = [*facts, *(part.contents for part in parts)]
    versions = [*versions, *(part.version for part in parts)]
    version = None if None in versions else digest(versions)
    return Fingerprint(digest(forms), digest(contents), version)


def digest(facts: Iterable[object]) -> str:
    """Hex digits that stand for some arrays, and for values that have a full `repr`."""
    hashed = hashlib.sha256()
    for fact in facts:
        if isinstance(fact, np.ndarray):
            hashed.update(fact.tobytes())
        else:
            hashed.update(repr(fact).encode())
    return hashed.hexdigest()


def of_files(paths: Iterable[str | os.PathLike[str]], *part: object) -> Fingerprint:
    """That of some files, or of all in some folders: their names and their sizes.

    Hosts may mount the same files in other places, so their folders do not count.
    `part` says what is read of the files, or how.
    """
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            files += [(x, path / x) for x in walk(path).files if not is_clutter(x)]
        else:
            files.append((path.name, path))
    statuses = [path.stat() if path.exists() else None for _, path in files]
    sizes = [
        (name, x and x.st_size) for (name, _), x in zip(files, statuses, strict=True)
    ]
    versions = [status and status.st_mtime_ns for status in statuses]
    return fingerprint("files", [*sizes, *part], versions=versions)


def probed_rows(length: int) -> list[int]:
    """Those to compare, where a library does not say which part of a file it reads."""
    return sorted({0, length // 2, length - 1}) if length else []
