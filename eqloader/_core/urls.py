"""Telling URLs from paths, and showing them without their credentials."""

import os
import re

_SCHEME = re.compile("[A-Za-z][A-Za-z0-9+.-]+://")
# `Path` drops a slash, and other text may have been put before it.
_MANGLED_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]|^\w+::")
_USER = re.compile(
    r"(?<=:/)(/?)(?:[^\s/?#]*|[^\s/:?#]*:(?![0-9]+/)\S*)@"
)  # a secret key may hold "/"
_QUERY = re.compile(r"(:/[^\s?]*)\?[^\s'\"]*")


def is_url(path: object) -> bool:
    return isinstance(path, str) and _SCHEME.match(path) is not None


def looks_like_url(path: str) -> bool:
    """Whether a path holds a URL's scheme. Past its start, a real folder may too."""
    found = _MANGLED_SCHEME.search(path)
    if found is None:
        return False
    is_at_start = not os.path.dirname(path[: found.start()])
    return is_at_start or not os.path.exists(path[: found.end()])


def without_secrets(text: str) -> str:
    """`text`, where no URL has a user, a password or a query."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def as_shown(path: str) -> str:
    """A path as it is, or a URL without its credentials."""
    return without_secrets(path) if is_url(path) else path
