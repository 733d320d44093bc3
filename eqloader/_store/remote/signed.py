"""Reading ranges from S3 with a plain HTTP client, at URLs that s3fs has signed.

s3fs spends milliseconds of CPU time on each request. Signing does not cover the range,
so it is done once for many, with the user's own options and credentials.
"""

import functools
import time
import urllib.parse
import urllib.request
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

_VALID_SECONDS = 900
_REUSED_SECONDS = 120  # temporary credentials are renewed well before they end
_MOST_URLS = 1 << 14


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
