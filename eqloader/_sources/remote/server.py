"""A folder at a URL. Every request is retried, and no error shows a credential."""

import random
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..._core.messages import printable
from ..._core.pool import SERIAL, Pool
from ..._core.urls import without_secrets

T = TypeVar("T")

PARALLEL_REQUESTS = 32

_ATTEMPTS = 7
_FIRST_PAUSE = 0.2  # seconds. Each further one is twice as long.
_POLL_SECONDS = 0.05
_READ_TIMEOUT = 60.0
_WORTH_RETRYING = (408, 429)  # among the statuses that blame the client
# Those of botocore, for mistakes in its settings.
_SETTINGS_ERRORS = (
    "NoCredentialsError",
    "ParamValidationError",
    "PartialCredentialsError",
    "ProfileNotFound",
)


class BadReply(Exception):
    """A reply has other bytes than those that were asked for."""


class Server:
    """The files under `url`, by their paths from there.

    Args:
        url: One that fsspec understands.
        options: fsspec's, for that kind of URL.

    Attributes:
        label: The URL, without its credentials.
        is_http: Whether it is a plain web server's, which cannot be written to.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError("`storage_options` must be a dict of fsspec's options.")
        self.label = without_secrets(url).rstrip("/")
        scheme = url.partition(":")[0]
        self.is_http = scheme in ("http", "https")
        self._url = url
        self._options = dict(options or {})
        self._system, root = _file_system(url, scheme, self._options)
        self._query = ""
        if self.is_http:
            root, mark, query = root.partition("?")
            self._query = mark + query
        self._root = root.rstrip("/")

    def __reduce__(self) -> tuple[type, tuple[str, dict[str, Any]]]:
        return Server, (self._url, self._options)

    def read(
        self,
        name: str,
        span: tuple[int, int] | None = None,
        check: Callable[[bytes], None] | None = None,
        run: Pool = SERIAL,
    ) -> bytes:
        """A file, or its bytes from `span[0]` to `span[1]`.

        `check` raises `BadReply` to have them fetched again. Retries end with `run`.
        """
        arguments: dict[str, float] = {}
        if span is not None:
            arguments = {"start": span[0], "end": span[1]}
        if self._system.async_impl:
            arguments["timeout"] = _READ_TIMEOUT

        def attempt() -> bytes:
            contents = self._system.cat_file(self._path(name), **arguments)
            if span is not None and len(contents) != span[1] - span[0]:
                raise BadReply(
                    f"{len(contents):,} bytes came for the range from {span[0]:,} to "
                    f"{span[1]:,}, so the file is cut short or `Range` is ignored"
                )
            if check is not None:
                check(contents)
            return contents

        return self._retried(attempt, "read", name, run)

    def honours_ranges(self, name: str) -> bool:
        """Whether just one byte comes when one is asked for, of a longer file."""

        def attempt() -> bytes:
            return self._system.cat_file(self._path(name), start=0, end=1)

        return not self.is_http or len(self._retried(attempt, "read", name)) <= 1

    def names(self) -> list[str]:
        """What the folder holds at its top. It need not exist."""

        def attempt() -> list[str]:
            self._system.invalidate_cache()
            if not self._system.exists(self._root):
                return []
            return self._system.ls(self._root, detail=False)

        paths = [path.rstrip("/") for path in self._retried(attempt, "list", "")]
        if paths == [self._root] and not self._system.isfile(self._root):
            return []  # the empty object that consoles make for a folder
        return [path.rpartition("/")[2] for path in paths]

    def upload(self, file: Path, name: str, run: Pool = SERIAL) -> None:
        path = self._path(name)

        def attempt() -> None:
            if not self._system.async_impl:  # object storage has no folders
                self._system.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._system.put_file(str(file), path)

        self._retried(attempt, "write", name, run)

    def remove_folder(self, name: str) -> None:
        def attempt() -> None:
            if not self._system.async_impl:
                self._system.rm(self._path(name), recursive=True)
                return
            for path in self._system.find(self._path(name)):  # `rm` expands wildcards
                self._system.rm_file(path)

        self._retried(attempt, "remove", name)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}{self._query}"

    def _retried(
        self, attempt: Callable[[], T], verb: str, name: str, run: Pool = SERIAL
    ) -> T:
        attempts = 0
        while True:
            attempts += 1
            try:
                return attempt()
            except Exception as error:  # each file system has kinds of its own
                kind = _final_kind(error)
                reason = self._describe(error)
            # This is outside `except`, since the library's error may quote credentials.
            failure = f"Cannot {verb} {printable(self.label)}/{name}: {reason}."
            if kind is not None:
                raise kind(f"{failure} Check the URL, the credentials and the options.")
            if attempts == _ATTEMPTS:
                raise OSError(f"{failure} It was tried {attempts} times.")
            _pause(_FIRST_PAUSE * 2 ** (attempts - 1), run)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, BadReply):
            return str(error)
        if isinstance(error, FileNotFoundError):
            return "there is no such file or bucket"
        if status := getattr(error, "status", None):
            return f"the server answered {status}"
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


def _file_system(url: str, scheme: str, options: dict[str, Any]) -> tuple[Any, str]:
    if scheme in ("s3", "s3a"):
        own = options.get("config_kwargs") or {}
        connections = {"max_pool_connections": PARALLEL_REQUESTS}
        options = options | {"config_kwargs": connections | own}
    try:
        import fsspec

        return fsspec.url_to_fs(url, **options)
    except ImportError as error:
        raise ImportError(
            f"{error}. URLs need fsspec and its driver for {scheme}. For S3, GCS and "
            'HTTP, run `pip install "eqloader[remote]"`.'
        ) from error


def _final_kind(error: Exception) -> type[OSError] | None:
    """What to raise, if another attempt would fare no better."""
    status = getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError
    if isinstance(error, PermissionError) or status in (401, 403):
        return PermissionError
    if isinstance(error, TypeError) or type(error).__name__ in _SETTINGS_ERRORS:
        return OSError
    if status in range(400, 500) and status not in _WORTH_RETRYING:
        return OSError
    return None


def _pause(longest: float, run: Pool) -> None:
    """Wait for a random time, so that throttled clients do not return together."""
    end = time.monotonic() + longest * random.SystemRandom().uniform(0.5, 1)
    while (left := end - time.monotonic()) > 0:
        run.raise_if_stopped()
        time.sleep(min(left, _POLL_SECONDS))
