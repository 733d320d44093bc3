"""What differs between the services behind URLs, and between their drivers in fsspec.

Ranges of S3 are read by a plain HTTP client, since s3fs spends milliseconds of CPU time
on each request. Signing does not cover the range, so s3fs does it once for many, with
the user's own options and credentials.

Nothing here tries twice, or words an error. `Server` does both.
"""

import contextlib
import datetime
import email.utils
import functools
import math
import socket
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.pool import Pool, ThreadPool

_VALID_SECONDS = 900
_REUSED_SECONDS = 120  # temporary credentials are renewed well before they end
_MOST_URLS = 1 << 14

PARALLEL_REQUESTS = 64
UPLOAD_THREADS = 8

_MARKS = ("ETag", "etag", "generation", "blob_id", "mtime", "Last-Modified", "created")
_UPLOAD_PIECE_BYTES = 1 << 23
_MOST_S3_PIECES = 10_000  # of one object

StorageOptions = dict[str, Any]
Retried = Callable[[Callable[[], Any]], Any]  # calls a function until it succeeds


class Busy(OSError):
    """The service asks for a later try. `response` has the form of botocore's."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"the server answered {status}")
        facts = {"HTTPStatusCode": status, "HTTPHeaders": headers}
        self.response = {"ResponseMetadata": facts}


class SignedReads:
    """A request that is refused is left to s3fs, which then tries, and explains."""

    def __init__(self, system: Any, silence: float, connections: int) -> None:
        import urllib3  # botocore needs it too

        self._system = system
        self._urls: dict[str, tuple[float, str]] = {}
        self._is_refused = self._has_worked = False
        self._errors = urllib3.exceptions.HTTPError
        self._client = urllib3.PoolManager(
            maxsize=connections, timeout=silence, retries=False
        )

    def read(self, path: str, span: tuple[int, int], etag: str = "") -> bytes | None:
        if self._is_refused or self._has_proxy:
            return None
        try:
            contents = self._get(self._url(path), span, etag)
        except self._errors:  # at first, as for a certificate that only s3fs knows
            if self._has_worked:
                raise
            contents = None
        self._has_worked |= contents is not None
        self._is_refused = not self._has_worked  # as by a bucket's policy
        if contents is None:
            self._urls.pop(path, None)
        return contents

    @functools.cached_property
    def _has_proxy(self) -> bool:
        host = urllib.parse.urlsplit(self._system.s3.meta.endpoint_url).netloc
        proxies = urllib.request.getproxies().keys() - {"no"}
        return bool(proxies) and not urllib.request.proxy_bypass(host)

    def _get(self, url: str, span: tuple[int, int], etag: str) -> bytes | None:
        headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"}
        headers |= {"If-Match": etag} if etag else {}
        reply = self._client.request("GET", url, headers=headers, preload_content=False)
        if reply.status == HTTPStatus.PARTIAL_CONTENT:
            return reply.read(decode_content=False)
        reply.close()
        if reply.status >= 500 or reply.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise Busy(reply.status, reply.headers)
        return None

    def _url(self, path: str) -> str:
        now = time.monotonic()
        until, url = self._urls.get(path, (now, ""))
        if now >= until:
            if len(self._urls) > _MOST_URLS:
                self._urls.clear()
            url = self._system.url(path, expires=_VALID_SECONDS)
            self._urls[path] = now + _REUSED_SECONDS, url
        return url


class Answer(NamedTuple):
    """What a service said to a request that failed, as far as that is known.

    Attributes:
        status: HTTP's.
        pause: The seconds that it asks its clients to wait.
    """

    status: int | None = None
    pause: float = 0.0


class Service:
    """Any file system of fsspec's.

    Args:
        url: The folder's.
        options: The user's, which override ours.
        silence: The seconds for which a request may make no progress.
    """

    # Arguments for `pipe_file` that name a version which no file has.
    no_such_version: StorageOptions | None = None

    def __init__(self, url: str, options: StorageOptions, silence: float) -> None:
        try:
            import fsspec

            self.system: Any
            self.system, root = fsspec.url_to_fs(url, **self._options(options, silence))
        except ImportError as error:
            raise ImportError(
                f"{error}. URLs need fsspec and its driver for "
                f"{url.partition(':')[0]}. For S3, GCS and HTTP, run `pip install "
                '"eqloader[remote]"`.'
            ) from error
        self.root: str = root
        self._reading: StorageOptions = {}
        reader = getattr(self.system.cat_file, "__func__", None)
        if reader is fsspec.AbstractFileSystem.cat_file:
            self._reading = {"cache_type": "none"}  # it would read megabytes ahead

    def _options(self, given: StorageOptions, silence: float) -> StorageOptions:
        return given

    def read(self, path: str, span: tuple[int, int] | None) -> bytes:
        if span is None:
            self.system.invalidate_cache()  # a file that is read whole may have changed
            return self.system.cat_file(path)
        return self.system.cat_file(path, start=span[0], end=span[1], **self._reading)

    def read_if(self, path: str, span: tuple[int, int], mark: str) -> bytes | None:
        """Some bytes of a file, unless it no longer has that `mark_of`."""
        contents = self.read(path, span)
        return contents if mark_of(self.system.info(path)) == mark else None

    def prepare_to_write(self, path: str) -> None:
        if not self.system.async_impl:  # object storage has no folders
            self.system.makedirs(path.rpartition("/")[0], exist_ok=True)

    def is_uploaded_in_parallel(self, file: Path) -> bool:
        """Whether `upload` uses all of a pool for this one file."""
        return False

    def upload(self, file: Path, path: str, retried: Retried, pool: Pool) -> None:
        """Send a file of any size, with a bounded part of it in memory."""
        retried(lambda: self.prepare_to_write(path))
        retried(lambda: self.system.put_file(str(file), path))

    def remove(self, path: str) -> None:
        """Remove a file, or a folder with all that is in it."""
        if not self.system.async_impl:
            self.system.rm(path, recursive=True)
            return
        for file in self.system.find(path):  # `rm` would expand wildcards
            self.system.rm_file(file)

    def version(self, path: str) -> StorageOptions:
        """Arguments for `pipe_file` that make it fail once the file has changed."""
        return {}

    def answer(self, error: BaseException) -> Answer:
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", None) or getattr(
            error, "status", None
        )
        headers = getattr(response, "headers", None) or getattr(error, "headers", None)
        return Answer(status, _retry_after(headers or {}))


class Web(Service):
    """A plain web server, which is only read."""

    def _options(self, given: StorageOptions, silence: float) -> StorageOptions:
        return {"timeout": _aiohttp_timeout(silence)} | given

    def read(self, path: str, span: tuple[int, int] | None) -> bytes:
        if span is None:
            return self.system.cat_file(path)
        # What a server compresses on the fly has no ranges.
        headers = {
            **self.system.kwargs.get("headers", {}),
            "Accept-Encoding": "identity",
        }
        return self.system.cat_file(path, start=span[0], end=span[1], headers=headers)


class Gcs(Service):
    no_such_version = {"if_generation_match": 1}  # noqa: RUF012

    def _options(self, given: StorageOptions, silence: float) -> StorageOptions:
        timeout = _aiohttp_timeout(silence)
        return {"requests_timeout": timeout, "use_listings_cache": False} | given

    def upload(self, file: Path, path: str, retried: Retried, pool: Pool) -> None:
        size = _UPLOAD_PIECE_BYTES
        retried(lambda: self.system.put_file(str(file), path, chunksize=size))

    def version(self, path: str) -> StorageOptions:
        return {"if_generation_match": int(self.system.info(path)["generation"])}

    def answer(self, error: BaseException) -> Answer:
        """gcsfs gives some statuses only as the first words of its message."""
        for start, status in {"Forbidden": 403, "Bad Request": 400}.items():
            if str(error).startswith(start):
                return Answer(status)
        return Answer(getattr(error, "code", None))


class S3(Service):
    no_such_version = {"IfMatch": f'"{"0" * 32}"'}  # noqa: RUF012

    def __init__(self, url: str, options: StorageOptions, silence: float) -> None:
        super().__init__(url, options, silence)
        self.system.retries = 1  # its own attempts and botocore's ignore `Retry-After`
        self._signed = None
        has_own_trust = "verify" in (options.get("client_kwargs") or {})
        if not (has_own_trust or options.get("config_kwargs")):  # which only s3fs heeds
            self._signed = SignedReads(self.system, silence, PARALLEL_REQUESTS)

    def read(self, path: str, span: tuple[int, int] | None) -> bytes:
        contents = span and self._signed and self._signed.read(path, span)
        return contents or super().read(path, span)

    def read_if(self, path: str, span: tuple[int, int], mark: str) -> bytes | None:
        if self._signed and (contents := self._signed.read(path, span, mark)):
            return contents
        contents = super().read(path, span)
        return (
            contents if mark_of(self.system.info(path, refresh=True)) == mark else None
        )

    def _options(self, given: StorageOptions, silence: float) -> StorageOptions:
        config = {
            "max_pool_connections": PARALLEL_REQUESTS,
            "signature_version": "s3v4",  # or else URLs are signed the old way
            "connect_timeout": silence,
            "read_timeout": silence,
            "retries": {"total_max_attempts": 1},
            "connector_args": {"socket_factory": _SocketsThatTimeOut(silence)},
        }
        config |= given.get("config_kwargs") or {}
        return {"use_listings_cache": False} | given | {"config_kwargs": config}

    def prepare_to_write(self, path: str) -> None:
        """aiohttp would wait for `100 Continue` with no time-out, so none is asked."""
        from botocore.handlers import add_expect_header

        self.system.s3.meta.events.unregister("before-call.s3", add_expect_header)

    def is_uploaded_in_parallel(self, file: Path) -> bool:
        return file.stat().st_size > _UPLOAD_PIECE_BYTES

    def upload(self, file: Path, path: str, retried: Retried, pool: Pool) -> None:
        """Each piece is tried again on its own. s3fs would begin the file anew."""
        if not self.is_uploaded_in_parallel(file):
            super().upload(file, path, retried, pool)
            return
        bucket, key, _ = self.system.split_path(path)
        where = {"Bucket": bucket, "Key": key}

        def call(method: str, **arguments: object) -> Any:
            return retried(lambda: self.system.call_s3(method, **where, **arguments))

        total = file.stat().st_size
        size = max(_UPLOAD_PIECE_BYTES, math.ceil(total / _MOST_S3_PIECES))

        def send(number: int) -> StorageOptions:
            pool.raise_if_stopped()
            with open(file, "rb") as opened:
                opened.seek((number - 1) * size)
                reply = call("upload_part", PartNumber=number, Body=opened.read(size))
            return {"PartNumber": number, "ETag": reply["ETag"]}

        where["UploadId"] = call("create_multipart_upload")["UploadId"]
        threads = max(1, UPLOAD_THREADS * _UPLOAD_PIECE_BYTES // size)
        with contextlib.closing(ThreadPool(threads)) as own:
            parts = own.map(send, range(1, math.ceil(total / size) + 1))
        call("complete_multipart_upload", MultipartUpload={"Parts": parts})

    def remove(self, path: str) -> None:
        """The pieces of unfinished uploads go too. No listing shows them."""
        bucket, key, _ = self.system.split_path(path)
        call = self.system.call_s3
        with contextlib.suppress(OSError):  # this takes a right of its own
            listed = call("list_multipart_uploads", Bucket=bucket, Prefix=f"{key}/")
            for upload in listed.get("Uploads", ()):
                which = {name: upload[name] for name in ("Key", "UploadId")}
                call("abort_multipart_upload", Bucket=bucket, **which)
        super().remove(path)

    def version(self, path: str) -> StorageOptions:
        return {"IfMatch": self.system.info(path, refresh=True)["ETag"]}

    def answer(self, error: BaseException) -> Answer:
        response = getattr(error.__cause__ or error, "response", None)
        if not isinstance(response, dict):
            return Answer()
        facts = response.get("ResponseMetadata", {})
        status = facts.get("HTTPStatusCode")
        passing = ("RequestTimeout", "BadDigest", "XAmzContentSHA256Mismatch")
        if response.get("Error", {}).get("Code") in passing:  # S3 gives these a 400
            status = 408
        return Answer(status, _retry_after(facts.get("HTTPHeaders", {})))


def mark_of(facts: Mapping[str, Any]) -> str | None:
    """Among fsspec's facts of a file, what changes with its contents."""
    mark = next((facts[key] for key in _MARKS if facts.get(key)), None)
    if isinstance(mark, datetime.datetime):  # a listing may give a number for it
        mark = mark.timestamp()
    return None if mark is None else str(mark)


def service_for(url: str, options: StorageOptions, silence: float) -> Service:
    kinds = {"http": Web, "https": Web, "s3": S3, "s3a": S3, "gs": Gcs, "gcs": Gcs}
    return kinds.get(url.partition(":")[0], Service)(url, options, silence)


class _SocketsThatTimeOut(NamedTuple):
    """aiohttp waits for ever if a server stops taking an upload. Linux need not."""

    seconds: float

    def __call__(self, address_info: tuple[Any, ...]) -> socket.socket:
        made = socket.socket(*address_info[:3])
        if (option := getattr(socket, "TCP_USER_TIMEOUT", None)) is not None:
            made.setsockopt(socket.IPPROTO_TCP, option, int(1000 * self.seconds))
        return made


def _aiohttp_timeout(silence: float) -> object:
    import aiohttp

    return aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence)


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    try:
        until = email.utils.parsedate_to_datetime(value)
        return (until - datetime.datetime.now(datetime.UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0.0
