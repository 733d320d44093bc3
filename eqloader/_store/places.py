"""Where a store lies: in a local folder, or at a URL."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._core.checks import local_path
from .._core.messages import printable
from .._core.pool import ThreadPool
from .._core.urls import is_url
from . import manifest
from .arrays import ArrayEntry
from .manifest import Contents, Index, Part
from .remote.array import RemoteArray
from .remote.cache import Cache
from .remote.server import BadReply, LastingBadReply, Server
from .remote.services import PARALLEL_REQUESTS
from .stored import Damaged, MappedArray, StoredArray


class LocalPlace:
    """A folder.

    Attributes:
        path: What users are shown.
    """

    is_remote = False

    def __init__(self, path: Path) -> None:
        self.path = path

    def contents(self) -> Contents:
        """Read and check the manifest."""
        return manifest.read(self.path)

    def index_texts(self, indexes: Sequence[Index]) -> list[bytes]:
        """The bytes of the files that describe a store's earlier parts."""
        return [(self.path / index["file"]).read_bytes() for index in indexes]

    def array(
        self, part: Part, name: str, entry: ArrayEntry, damaged: Damaged
    ) -> StoredArray:
        """Open the array with this path in the folder of `part`.

        Raises:
            ValueError: With the rest of a sentence that starts with the field's name.
        """
        folder = self.path / part["data"] / name
        try:
            return MappedArray(folder, entry, _is_paged(part), damaged)
        except FileNotFoundError as error:
            raise ValueError(f"lacks the file {error.filename}") from None


class RemotePlace:
    """A URL. It offers what `LocalPlace` does."""

    is_remote = True

    def __init__(self, server: Server, cache: Cache) -> None:
        self.path = server.label
        self.server = server
        self._cache = cache

    def contents(self) -> Contents:
        text = remote_manifest(self.server)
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
        contents = manifest.decode(text, self.path)
        self._check_ranges(contents["parts"][-1])
        return contents

    def _check_ranges(self, part: Part) -> None:
        """The manifest would be no test, since servers may compress JSON."""
        with contextlib.suppress(FileNotFoundError):  # reading will explain that
            if not self.server.honours_ranges(f"{part['data']}/0/values/type.ninja"):
                raise ValueError(
                    f"The server of {printable(self.path)} ignores `Range`, as "
                    "Python's `http.server` does, so it would send a whole file for "
                    "each sample. Use another server, or copy the store to a local "
                    "folder."
                )

    def index_texts(self, indexes: Sequence[Index]) -> list[bytes]:
        def read(index: Index) -> bytes:
            def checked(text: bytes) -> bytes:
                if not manifest.is_text_of(index, text):
                    raise BadReply("it does not match its checksum")
                return text

            return self.server.read_as(checked, index["file"])

        with contextlib.closing(ThreadPool(PARALLEL_REQUESTS)) as pool:
            return pool.map(read, indexes)

    def array(
        self, part: Part, name: str, entry: ArrayEntry, damaged: Damaged
    ) -> StoredArray:
        folder = f"{part['data']}/{name}"
        return RemoteArray(
            self.server, self._cache, folder, entry, _is_paged(part), damaged
        )


Place = LocalPlace | RemotePlace


def place_of(
    path: str | os.PathLike[str],
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Place:
    """The other arguments matter only for a URL, so one program serves both."""
    if is_url(path):
        return RemotePlace(Server(str(path), storage_options), Cache(cache, cache_size))
    return LocalPlace(local_path(path).resolve())


def remote_manifest(server: Server) -> bytes | None:
    """The manifest's bytes, if any. They are garbled only if they always come so."""
    latest = None

    def checked(text: bytes) -> bytes:
        nonlocal latest
        latest = text
        if manifest.may_be_garbled(text):
            raise BadReply("it is garbled")
        return text

    try:
        return server.read_as(checked, manifest.FILE)
    except FileNotFoundError:
        return None
    except LastingBadReply:
        return latest


def _is_paged(part: Part) -> bool:
    return part.get("page_checksums", False)
