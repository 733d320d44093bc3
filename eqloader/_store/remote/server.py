"""A folder at a URL. Every request is retried, and no error shows a credential."""

import contextlib
import glob
import itertools
import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..._core.messages import printable
from ..._core.pool import SERIAL, Pool, ThreadPool
from ..._core.urls import without_secrets
from .services import UPLOAD_THREADS, Answer, StorageOptions, Web, service_for

T = TypeVar("T")

CHANGED = "has changed since it was opened. Open it again."

_ATTEMPTS = 7
_FIRST_PAUSE = 0.2  # seconds. Each further one is twice as long.
_LONGEST_PAUSE = 600.0  # that a server may ask for
_POLL_SECONDS = 0.05
_READ_TIMEOUT = 60.0  # of silence, and not of a whole reply
_WORTH_RETRYING = (408, 409, 429)  # among the statuses that blame the client
_CONDITION_FAILED = 412
_NOT_IMPLEMENTED = 501
# Those of botocore, for mistakes in its settings.
_SETTINGS_ERRORS = (
    "NoCredentialsError",
    "ParamValidationError",
    "PartialCredentialsError",
    "ProfileNotFound",
)


class BadReply(Exception):
    """A reply has other bytes than those that were asked for."""


class ChangedError(ValueError):
    """A file has been replaced."""


class LastingBadReply(OSError):
    """The last attempt at a request ended with a `BadReply`."""


class Server:
    """The files under `url`, by their paths from there.

    Args:
        url: One that fsspec understands.
        options: fsspec's, for that kind of URL.

    Attributes:
        label: The URL, without its credentials.
        is_http: Whether it is a plain web server's, which cannot be written to.
        local_folder: The folder, if the URL is one of this machine's files.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError("`storage_options` must be a dict of fsspec's options.")
        self.label = without_secrets(url).rstrip("/")
        self._url = url
        self._options = dict(options or {})
        self._service = service_for(url, self._options, _READ_TIMEOUT)
        self._system = self._service.system
        self.is_http = isinstance(self._service, Web)
        root = self._service.root
        self._query = ""
        if self.is_http:
            root, mark, query = root.partition("?")
            self._query = mark + query
        self._root = root.rstrip("/")
        self.local_folder = Path(root) if "local" in self._system.protocol else None
        self._closed_until = 0.0  # as `Retry-After` has asked of all requests

    def __reduce__(self) -> tuple[type, tuple[str, dict[str, Any]]]:
        return Server, (self._url, self._options)

    def read(
        self, name: str, span: tuple[int, int] | None = None, mark: str | None = None
    ) -> bytes:
        """A file, or its bytes from `span[0]` to `span[1]`."""
        return self.read_as(bytes, name, span, mark=mark)

    def read_as(
        self,
        parse: Callable[[bytes], T],
        name: str,
        span: tuple[int, int] | None = None,
        run: Pool = SERIAL,
        mark: str | None = None,
    ) -> T:
        """What `parse` makes of those bytes.

        It raises `BadReply` to have them fetched again. Retries end with `run`. A file
        that has lost its `mark` is an error.
        """

        def attempt() -> T:
            if span is None or mark is None:
                contents = self._service.read(self._path(name), span)
            else:
                contents = self._service.read_if(self._path(name), span, mark)
            if contents is None:
                raise ChangedError(f"{printable(f'{self.label}/{name}')} {CHANGED}")
            if span is not None and len(contents) != span[1] - span[0]:
                raise BadReply(
                    f"{len(contents):,} bytes came for the range from {span[0]:,} to "
                    f"{span[1]:,}, so the file is cut short or `Range` is ignored"
                )
            return parse(contents)

        return self._retried("read", name, run, attempt)

    def honours_ranges(self, name: str) -> bool:
        """Whether just one byte comes when one is asked for, of a longer file."""
        attempt = partial(self._service.read, self._path(name), (0, 1))
        return (
            not self.is_http or len(self._retried("read", name, SERIAL, attempt)) <= 1
        )

    def names(self) -> list[str]:
        """What the folder holds at its top. It need not exist."""

        def attempt() -> list[str]:
            self._system.invalidate_cache()
            with contextlib.suppress(FileNotFoundError):
                return self._system.ls(self._root, detail=False)
            return []

        paths = [
            path.rstrip("/") for path in self._retried("list", "", SERIAL, attempt)
        ]
        if paths == [self._root] and not self._system.isfile(self._root):
            return []  # the empty object that consoles make for a folder
        return [
            path.rpartition("/")[2] for path in paths if path != self._root
        ] or paths

    def files(self, pattern: str) -> dict[str, dict[str, Any]]:
        """fsspec's facts of each file that a name, a folder or a pattern stands for."""

        def attempt() -> dict[str, dict[str, Any]]:
            path = self._path(pattern)
            if self.is_http:  # a web server lists nothing
                return {pattern: self._system.info(path)}
            if glob.has_magic(pattern):
                found = self._system.glob(path, detail=True)
            else:
                found = self._system.find(path.rstrip("/"), detail=True)
            return {
                name.removeprefix(self._root).lstrip("/"): facts
                for name, facts in found.items()
                if facts["type"] == "file" and not name.endswith("/")
            }

        return self._retried("list", pattern, SERIAL, attempt)

    def put(
        self, name: str, contents: bytes, condition: StorageOptions | None = None
    ) -> bool | None:
        """Write a small file, and say whether a condition on what it replaces held.

        With `None` it failed, but perhaps because an earlier attempt had held.
        """
        path = self._path(name)
        attempts = itertools.count()

        def attempt() -> bool | None:
            is_first = next(attempts) == 0
            self._service.prepare_to_write(path)
            try:
                self._system.pipe_file(path, contents, **(condition or {}))
            except Exception as error:
                if condition and self._is_unmet(error):
                    return False if is_first else None
                raise
            return True

        return self._retried("write", name, SERIAL, attempt)

    def version(self, name: str) -> StorageOptions:
        """The condition for `put` that a file is still as it is now, or absent."""

        def attempt() -> StorageOptions:
            with contextlib.suppress(FileNotFoundError):
                return self._service.version(self._path(name))
            return {"mode": "create"}

        return self._retried("read", name, SERIAL, attempt)

    def honours_conditions(self, name: str) -> bool:
        """Try a condition that cannot hold, on a file that may be overwritten.

        Drivers and services that do not know conditions may ignore them.
        """
        unmet = self._service.no_such_version
        if unmet is None:
            return False

        def attempt() -> bool:
            try:
                self._system.pipe_file(self._path(name), b"", **unmet)
            except Exception as error:
                if self._is_unmet(error):
                    return True
                if _final_kind(error, self._service.answer(error)) is not OSError:
                    raise
            return False

        # One odd reply must not make this writer differ from the others.
        return any(self._retried("write", name, SERIAL, attempt) for _ in range(3))

    def upload(self, folder: Path, name: str) -> None:
        """Copy a local folder to the folder `name`."""
        files = [path for path in folder.rglob("*") if path.is_file()]
        large = set(filter(self._service.is_uploaded_in_parallel, files))
        with contextlib.closing(ThreadPool(UPLOAD_THREADS)) as pool:

            def upload(file: Path) -> None:
                own = f"{name}/{file.relative_to(folder).as_posix()}"
                retried = partial(self._retried, "write", own, pool)
                self._service.upload(file, self._path(own), retried, pool)

            pool.map(upload, [file for file in files if file not in large])
            for file in sorted(large):
                upload(file)

    def remove(self, name: str) -> None:
        """Remove a file or a folder, if it is there."""
        attempt = partial(self._service.remove, self._path(name))
        with contextlib.suppress(FileNotFoundError):
            self._retried("remove", name, SERIAL, attempt)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}{self._query}"

    def _is_unmet(self, error: Exception) -> bool:
        """Whether a write failed for its condition. Its file may be gone, too."""
        if isinstance(error, FileExistsError | FileNotFoundError):
            return True
        return self._service.answer(error).status == _CONDITION_FAILED

    def _retried(self, verb: str, name: str, run: Pool, attempt: Callable[[], T]) -> T:
        attempts = 0
        while True:
            self._wait_until(0, run)
            attempts += 1
            try:
                return attempt()
            except ChangedError:
                raise
            except Exception as error:  # each file system has kinds of its own
                answer = self._service.answer(error)
                kind = _final_kind(error, answer)
                reason = self._describe(error, answer)
                lasting = LastingBadReply if isinstance(error, BadReply) else OSError
            # This is outside `except`, since the library's error may quote credentials.
            failure = f"Cannot {verb} {printable(self.label)}/{name}: {reason}."
            if answer.pause > _LONGEST_PAUSE:
                raise OSError(
                    f"{failure} It asks to try again in {answer.pause:,.0f} s."
                )
            if kind is not None:
                raise kind(f"{failure} Check the URL, the credentials and the options.")
            if attempts == _ATTEMPTS:
                raise lasting(f"{failure} It was tried {attempts} times.")
            # The pause is random, so that throttled clients do not return together.
            pause = (
                _FIRST_PAUSE * 2**attempts * random.SystemRandom().uniform(0.25, 0.5)
            )
            reopening = time.monotonic() + max(answer.pause, 0)
            self._closed_until = max(self._closed_until, reopening)
            self._wait_until(reopening + pause, run)

    def _wait_until(self, end: float, run: Pool) -> None:
        while (left := max(end, self._closed_until) - time.monotonic()) > 0:
            run.raise_if_stopped()
            time.sleep(min(left, _POLL_SECONDS))

    def _describe(self, error: Exception, answer: Answer) -> str:
        if isinstance(error, BadReply):
            return str(error)
        if isinstance(error, FileNotFoundError):
            return "there is no such file or bucket"
        if answer.status and self.is_http:
            return f"the server answered {answer.status}"
        text = str(error)
        for secret in self._secrets():
            text = text.replace(secret, "...")
        text = printable(without_secrets(text)).rstrip(".")
        return f"{type(error).__name__} {text}".strip()

    def _secrets(self) -> list[str]:
        """File systems quote a URL without its scheme, too."""
        user = self._url.partition("://")[2].rpartition("@")[0]
        found = [user, user.partition(":")[2], self._query]
        return [secret for secret in found if secret]


def _final_kind(error: Exception, answer: Answer) -> type[OSError] | None:
    """What to raise, if another attempt would fare no better."""
    if answer.status in _WORTH_RETRYING:
        return None
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return FileNotFoundError
    if isinstance(error, PermissionError) or answer.status in (401, 403):
        return PermissionError
    if isinstance(error, TypeError) or type(error).__name__ in _SETTINGS_ERRORS:
        return OSError
    if answer.status in (*range(400, 500), _NOT_IMPLEMENTED):
        return OSError
    return None
