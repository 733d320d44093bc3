"""The lines of a text file, and places in it."""

import codecs
import io
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import webencodings
import yaml

from ..._core.messages import option, printable
from .._containers.file import File, pieces

MAX_LINE = 1 << 26  # characters

_MARKS = re.compile("(?<![^\r\n])[\ufeff\x1a]+|\x1a\\Z")
_PIECE_BYTES = 1 << 16


class Position(NamedTuple):
    """A line or a row of a file, for a message."""

    file: str
    number: int
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}"

    def plus(self, count: int) -> "Position":
        """So many lines or rows further on."""
        return Position(self.file, self.number + count, self.unit)

    def error(self, what: str) -> ValueError:
        return ValueError(f"{self}: {what}.")


def passages(
    file: File, encoding: str | None, size: Callable[[], int] = lambda: _PIECE_BYTES
) -> Iterator[tuple[int, str]]:
    """Runs of whole lines of about `size()` characters, after their first's number."""
    number = 1
    held: list[str] = []
    length = unfinished = 0
    with file.decompressed() as stream:
        raw = iter(partial(stream.read, _PIECE_BYTES), b"")
        try:
            for text in _decode(raw, encoding):
                if "\0" in text:
                    before = "".join(held) + text.partition("\0")[0]
                    raise Position(file.where, number + line_ends(before)).error(
                        "the text holds a NUL character. Remove it or, if the file is "
                        f"UTF-16, pass {option('encoding', 'utf-16-le')}"
                    )
                # A last "\r" waits, since a "\n" may yet follow it.
                end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
                unfinished = len(text) - end + (0 if end else unfinished)
                if unfinished > MAX_LINE:
                    raise too_long(
                        Position(file.where, number + line_ends("".join(held)))
                    )
                length += len(text)
                if end and length >= size():
                    passage = "".join([*held, text[:end]])
                    held, length = [], unfinished
                    text = text[end:]
                    yield number, _without_marks(passage)
                    number += line_ends(passage)
                held.append(text)
        except UnicodeDecodeError as error:
            before = "".join(held) + error.object[: error.start].decode("latin-1")
            raise _other_encoding(file, number + line_ends(before), encoding) from None
        except UnicodeError:  # as for "utf-16" with no byte order mark
            raise _other_encoding(file, 1, encoding) from None
    if last := _without_marks("".join(held)):
        yield number, last


def lines(file: File, encoding: str | None) -> Iterator[str]:
    """Each line with its end, whichever kind that is."""
    for _, passage in passages(file, encoding):
        yield from split_lines(passage)


def names_in(file: File, encoding: str | None) -> list[str]:
    """Those of a file with one on each line, as a list of classes is."""
    return [name for name in map(str.strip, lines(file, encoding)) if name]


def is_text(file: File, encoding: str | None) -> bool:
    """Whether it starts as text does."""
    try:
        return next(passages(file, encoding), None) is not None
    except ValueError:
        return False


def split_lines(text: str) -> list[str]:
    """`str.splitlines` would also split at form feeds and the like."""
    return io.StringIO(text, newline="").readlines()


def line_ends(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns


def _without_marks(text: str) -> str:
    """Joined files keep their byte order marks, and DOS marks a file's end."""
    return _MARKS.sub("", text) if "\ufeff" in text or "\x1a" in text else text


def too_long(place: Position) -> ValueError:
    return place.error(
        f"it has more than {MAX_LINE:,} characters. Check that the file has a row on "
        "each line, and that its quotation marks are closed"
    )


def whole_text(file: File, encoding: str | None, at_most: int | None = None) -> str:
    """All the text, or that of the first `at_most` pieces of about a megabyte."""
    with file.decompressed() as stream:
        raw = pieces(stream, file.where)
        try:
            return "".join(itertools.islice(_decode(raw, encoding), at_most))
        except UnicodeDecodeError as error:
            number = error.object[: error.start].count(b"\n") + 1
            raise _other_encoding(file, number, encoding) from None
        except UnicodeError:
            raise _other_encoding(file, 1, encoding) from None


def yaml_mapping(text: str, where: str) -> dict[str, Any]:
    """All its values are text, so that a class called `no` keeps its name."""
    try:
        found = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = printable(" ".join(str(error).split()))
        raise ValueError(f"{where} is not YAML: {reason}. Correct it.") from None
    return found if isinstance(found, dict) else {}


def as_list(value: object) -> list[Any]:
    """A value of YAML that may be one item, several or absent."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _decode(raw: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    """A byte order mark decides, and without one `encoding` does."""
    codec = codecs.lookup(encoding or "utf-8")
    text, _ = webencodings.iter_decode(
        raw, webencodings.Encoding(codec.name, codec), "strict"
    )
    return cast(Iterator[str], text)


def _other_encoding(file: File, line: int, encoding: str | None) -> ValueError:
    return Position(file.where, line).error(
        f"the text is not {encoding or 'UTF-8'}. Save it as UTF-8, or name its "
        f"encoding, as in {option('encoding', 'cp1252')} or "
        f"{option('encoding', 'utf-16-le')}"
    )
