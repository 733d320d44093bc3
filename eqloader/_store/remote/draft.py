"""A write to a URL. The manifest is replaced by the service's conditional write."""

import contextlib
import random
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ..._core.messages import printable
from .. import manifest
from ..commit import UNSURE, Draft, Mode
from ..places import remote_manifest
from .server import Server

_TRIAL = f"{manifest.OWN_PREFIX}trial"
_CLAIM = f"{manifest.OWN_PREFIX}claim-"
_CLAIM_SECONDS = 120.0  # after which a claim is taken for a killed writer's
_LONGEST_PAUSE = 1.0


class RemoteDraft(Draft):
    """A part that is written to a temporary folder, and uploaded for each attempt."""

    def __init__(self, server: Server) -> None:
        self.label = printable(server.label)
        self._server = server
        if server.is_http:
            raise ValueError(
                f"{self.label} is on a web server, which is only read. Write the store "
                "to a folder, and publish that."
            )

    @contextlib.contextmanager
    def begun(self, mode: Mode) -> Iterator[None]:
        # A wrong bucket or missing rights show now, and not after hours of work.
        self._server.put(_TRIAL, b"")
        self._has_conditions = self._server.honours_conditions(_TRIAL)
        with contextlib.suppress(OSError):  # the right to write need not include that
            self._server.remove(_TRIAL)
        with tempfile.TemporaryDirectory(prefix="eqloader-") as folder:
            self.folder = Path(folder)
            yield

    def manifest_text(self) -> bytes | None:
        return remote_manifest(self._server)

    def names(self) -> list[str]:
        return self._server.names()

    def mark(self) -> None:
        self._server.put(manifest.UNFINISHED, b"")

    def add(self, name: str, first: bool) -> None:
        if first:
            self.mark()
        self._server.upload(self.folder, name)

    def put(self, name: str, contents: bytes) -> None:
        self._server.put(name, contents)

    def swap(self, old: bytes | None, new: bytes) -> bool | None:
        with contextlib.nullcontext() if self._has_conditions else self._alone():
            # The version is read first, so it is never newer than the text.
            version = (
                self._server.version(manifest.FILE) if self._has_conditions else {}
            )
            if self.manifest_text() != old:
                return False
            try:
                return self._server.put(manifest.FILE, new, version)
            except OSError as error:
                error.add_note(UNSURE)
                raise

    def remove(self, name: str) -> None:
        self._server.remove(name)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep other writers out, on a service that has no conditional write.

        Each puts a claim, and goes on only if it then sees no other.
        """
        first_seen: dict[str, float] = {}
        while True:
            start = time.monotonic()
            own = f"{_CLAIM}{secrets.token_hex(8)}"
            try:
                self._server.put(own, b"")
                others = [n for n in self.names() if n.startswith(_CLAIM) and n != own]
                if not others:
                    yield
                    return
            finally:
                self._server.remove(own)
            now = time.monotonic()
            for name in others:
                if now - first_seen.setdefault(name, now) > _CLAIM_SECONDS:
                    self._server.remove(name)
            longest = max(_LONGEST_PAUSE, 2 * len(others) * (now - start))
            time.sleep(random.SystemRandom().uniform(0, longest))
