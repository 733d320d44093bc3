"""Files at a URL, as a container."""

import contextlib
import dataclasses
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import IO, Any

from ..._core.files import window
from ..._core.messages import printable
from ..._core.pool import Pool, ThreadPool
from ..._core.urls import without_secrets
from ..._store.remote.array import Check, RemoteFile, Span
from ..._store.remote.cache import Cache
from ..._store.remote.server import Server
from ..._store.remote.services import PARALLEL_REQUESTS, mark_of
from .file import File, Tree

_LEAST_READ = 1 << 16
_MOST_READ = 1 << 23
_WILDCARD = re.compile(r"[*?\[{]")


@dataclasses.dataclass(frozen=True)
class Access:
    """How files are reached.

    Attributes:
        cache: Where indexes go, and what is fetched from a URL.
        storage_options: fsspec's, for a URL.
        in_place: Whether the user wants to read at random, and with no copy.
    """

    cache: Cache = dataclasses.field(default_factory=lambda: Cache(None, None))
    storage_options: Mapping[str, Any] | None = None
    in_place: bool = False


def split_url(url: str) -> tuple[str, str]:
    """A folder's URL, with any query, and the name or the pattern within it."""
    is_web = url.startswith(("http:", "https:"))
    path, mark, query = url.partition("?") if is_web else (url, "", "")
    scheme, _, rest = path.rstrip("/").partition("://")
    host, *parts = rest.split("/")
    has_wildcard = (at for at, part in enumerate(parts) if _WILDCARD.search(part))
    at = next(has_wildcard, max(len(parts) - 1, 0))
    folder = "/".join([host, *parts[:at]])
    return f"{scheme}://{folder}{mark}{query}", "/".join(parts[at:])


def is_pattern(url: str) -> bool:
    return _WILDCARD.search(split_url(url)[1]) is not None


def url_tree(url: str, patterns: Sequence[str], access: Access) -> Tree:
    """The files at `url`, whose braces stand for `patterns` within its folder."""
    where = printable(without_secrets(url))
    server = Server(split_url(url)[0], access.storage_options)
    with contextlib.closing(ThreadPool(PARALLEL_REQUESTS)) as pool:
        try:
            listed = pool.map(server.files, patterns)
        except FileNotFoundError as error:
            if server.is_http:
                error.add_note(
                    "A web server lists no files. Name them, as in `{0..9}.tar`."
                )
            raise
    for pattern, own in zip(patterns, listed, strict=True):
        if not own:
            missing = printable(f"{server.label}/{pattern}")
            raise FileNotFoundError(f"There is nothing at {missing}. Check the URL.")
    found = {name: own[name] for own in listed for name in sorted(own)}
    is_named = is_pattern(url) or list(found) == list(patterns)
    folder = "" if is_named or not patterns[0] else f"{patterns[0]}/"
    files = [_file(server, access.cache, folder, *pair) for pair in found.items()]
    return Tree(where, files, is_named=is_named)


def _file(
    server: Server, cache: Cache, folder: str, path: str, facts: Mapping[str, Any]
) -> File:
    size = facts["size"]
    if size is None:
        raise ValueError(
            f"The server does not give the size of {printable(server.label)}/"
            f"{printable(path)}. Download the file."
        )
    mark = mark_of(facts)  # with none, nothing that was kept can be trusted
    version = f"{server.label} {size} {mark or secrets.token_hex()}"
    return File(
        path.removeprefix(folder),
        server.label,
        size,
        partial(_open, partial(server.read, path, mark=mark), size),
        origin=f"{server.label}/{path}",
        remote=RemoteFile(server, cache, path, size, version, _no_checks, mark),
    )


def _no_checks(spans: Sequence[Span], run: Pool) -> list[Check]:
    """Each format checks its own bytes."""
    return [lambda contents, crcs: None] * len(spans)


def _open(read: Callable[[Span], bytes], size: int) -> IO[bytes]:
    return window(_Reader(read, size).read_at, 0, size)


class _Reader:
    """Asks for more and more at once, for as long as reading moves straight on."""

    def __init__(self, read: Callable[[Span], bytes], size: int) -> None:
        self._read = read
        self._size = size
        self._start = 0
        self._held = b""

    def read_at(self, offset: int, count: int) -> bytes:
        at = offset - self._start
        if at < 0 or at + count > len(self._held):
            moves_on = 0 <= at <= len(self._held) + _MOST_READ // 4
            ahead = min(4 * len(self._held), _MOST_READ) if moves_on else 0
            stop = min(offset + max(count, ahead, _LEAST_READ), self._size)
            self._start, self._held, at = offset, self._read((offset, stop)), 0
        return self._held[at : at + count]
