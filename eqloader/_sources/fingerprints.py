"""Telling whether two processes have the same samples, without reading any."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .file_kinds import is_clutter, walk


class Fingerprint(NamedTuple):
    """What is known of a source's samples.

    Two sources of one form have the same samples only if they have the same contents.
    Where the forms differ nothing follows, as for a store and its copy in memory.

    Attributes:
        form: How the source was put together.
        contents: A digest of what it was made from.
    """

    form: str = ""
    contents: str = ""


def fingerprint(
    form: str, facts: Iterable[object], parts: Sequence[Fingerprint] = ()
) -> Fingerprint:
    """That of a source whose samples follow from `facts`, and from those of `parts`."""
    forms = [form, *(part.form for part in parts)]
    contents = [*facts, *(part.contents for part in parts)]
    return Fingerprint(digest(forms), digest(contents))


def digest(facts: Iterable[object]) -> str:
    """Hex digits that stand for some arrays, and for values that have a full `repr`."""
    hashed = hashlib.sha256()
    for fact in facts:
        if isinstance(fact, np.ndarray):
            hashed.update(fact.tobytes())
        else:
            hashed.update(repr(fact).encode())
    return hashed.hexdigest()


def of_files(paths: Iterable[str | os.PathLike[str]]) -> Fingerprint:
    """That of some files, or of all in some folders: their names and their sizes.

    Hosts may mount the same files in other places, so their folders do not count.
    """
    facts = []
    for path in map(Path, paths):
        if path.is_dir():
            inside = [name for name in walk(path).files if not is_clutter(name)]
            facts += [(name, _size(path / name)) for name in inside]
        else:
            facts.append((path.name, _size(path)))
    return fingerprint("files", facts)


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.exists() else None
