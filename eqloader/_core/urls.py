"""Telling URLs from paths, and showing them without their credentials."""

import re

_SCHEME = re.compile("[A-Za-z][A-Za-z0-9+.-]+://")
_USER = re.compile(
    r"(?<=:/)(/?)(?:[^\s/?#]*|[^\s/:?#]*:(?![0-9]+/)\S*)@"
)  # a secret key may hold "/"
_QUERY = re.compile(r"(:/[^\s?]*)\?[^\s'\"]*")


def is_url(path: object) -> bool:
    return isinstance(path, str) and _SCHEME.match(path) is not None


def without_secrets(text: str) -> str:
    """`text`, where no URL has a user, a password or a query."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def as_shown(path: str) -> str:
    """A path as it is, or a URL without its credentials."""
    return without_secrets(path) if is_url(path) else path
