"""Reading ranges from S3 with a plain HTTP client, at URLs that s3fs has signed.

s3fs spends milliseconds of CPU time on each request. Signing does not cover the range,
so it is done once for many, with the user's own options and credentials.
"""

import time
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any

_VALID_SECONDS = 900
_REUSED_SECONDS = 120  # temporary credentials are renewed well before they end
_MOST_URLS = 1 << 14
_PARTIAL_CONTENT = 206


class SignedReads:
    """What goes wrong here is left to s3fs, which then tries, and explains."""

    def __init__(self, system: Any, silence: float, connections: int) -> None:
        import urllib3  # botocore needs it too

        self._system = system
        self._urls: dict[str, tuple[float, str]] = {}
        self._is_refused = self._has_worked = False
        self._errors = urllib3.exceptions.HTTPError
        self._client = urllib3.PoolManager(
            maxsize=connections, timeout=silence, retries=False
        )

    @classmethod
    def for_system(
        cls, system: Any, options: Mapping[str, Any], silence: float, connections: int
    ) -> "SignedReads | None":
        """`None` where the user has set up connections in a way of their own."""
        has_own = options.get("config_kwargs") or "verify" in (
            options.get("client_kwargs") or {}
        )
        proxies = urllib.request.getproxies().keys() - {"no"}
        host = urllib.parse.urlsplit(system.s3.meta.endpoint_url).netloc
        if has_own or (proxies and not urllib.request.proxy_bypass(host)):
            return None
        return cls(system, silence, connections)

    def read(self, path: str, span: tuple[int, int]) -> bytes | None:
        if self._is_refused:
            return None
        headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"}
        try:
            reply = self._client.request(
                "GET", self._url(path), headers=headers, preload_content=False
            )
            contents = (
                reply.read(decode_content=False)
                if reply.status == _PARTIAL_CONTENT
                else None
            )
            reply.close() if contents is None else reply.release_conn()
        except self._errors:
            contents = None
        self._has_worked |= contents is not None
        self._is_refused = not self._has_worked  # as by a bucket's policy
        if contents is None:
            self._urls.pop(path, None)
        return contents

    def _url(self, path: str) -> str:
        now = time.monotonic()
        until, url = self._urls.get(path, (now, ""))
        if now >= until:
            if len(self._urls) > _MOST_URLS:
                self._urls.clear()
            url = self._system.url(path, expires=_VALID_SECONDS)
            self._urls[path] = now + _REUSED_SECONDS, url
        return url
