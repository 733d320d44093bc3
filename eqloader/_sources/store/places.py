"""Where a store lies: in a local folder, or at a URL."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from ..._core.checks import local_path
from ..._core.messages import printable
from ..._core.urls import is_url
from ..remote.cache import Cache
from ..remote.server import BadReply, Server
from . import manifest
from .arrays import ArrayEntry
from .manifest import Contents, Part
from .remote_array import RemoteArray
from .stored import MappedArray, StoredArray


class Place(Protocol):
    """It can be pickled."""

    @property
    def path(self) -> Path | str:
        """What users are shown."""
        ...

    def contents(self) -> Contents:
        """Read and check the manifest."""
        ...

    def array(self, part: Part, name: str, entry: ArrayEntry) -> StoredArray:
        """Open the array with this path in the folder of `part`.

        Raises:
            ValueError: With the rest of a sentence that starts with the field's name.
        """
        ...


def place_of(
    path: str | os.PathLike[str],
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "LocalPlace | RemotePlace":
    """The other arguments matter only for a URL, so one program serves both."""
    if is_url(path):
        return RemotePlace(Server(str(path), storage_options), Cache(cache, cache_size))
    return LocalPlace(local_path(path).resolve())


class LocalPlace:
    def __init__(self, path: Path) -> None:
        self.path = path

    def contents(self) -> Contents:
        return manifest.read(self.path)

    def has_traces(self) -> bool:
        """Whether a store is here, or any part of one."""
        return manifest.resembles_store(self.path)

    def array(self, part: Part, name: str, entry: ArrayEntry) -> StoredArray:
        try:
            return MappedArray(self.path / part["data"] / name, entry)
        except FileNotFoundError as error:
            raise ValueError(f"lacks the file {error.filename}") from None


class RemotePlace:
    def __init__(self, server: Server, cache: Cache) -> None:
        self.path = server.label
        self.server = server
        self._cache = cache

    def contents(self) -> Contents:
        text = self.manifest_text()
        if text is None:
            raise FileNotFoundError(
                f"There is no store at {printable(self.path)}. Check the URL, which "
                f"must be that of the folder with the {manifest.FILE}."
            )
        if not manifest.is_manifest(text):
            raise ValueError(
                f"{printable(self.path)} is not a store: its {manifest.FILE} is not "
                "eqloader's."
            )
        if not self.server.honours_ranges(manifest.FILE):
            raise ValueError(
                f"The server of {printable(self.path)} ignores `Range`, as Python's "
                "`http.server` does, so it would send a whole file for each sample. "
                "Use another server, or copy the store to a local folder."
            )
        return manifest.decode(text, self.path)

    def has_traces(self) -> bool:
        """Whether a store is here, or any part of one."""
        return bool(self.server.names())

    def manifest_text(self) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return self.server.read(manifest.FILE, check=_check_whole)
        return None

    def array(self, part: Part, name: str, entry: ArrayEntry) -> StoredArray:
        return RemoteArray(self.server, self._cache, part, name, entry)


def _check_whole(text: bytes) -> None:
    if text[:1] in b"{" and not text.rstrip().endswith(b"}"):
        raise BadReply("it is cut short")
