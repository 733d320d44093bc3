"""The lines of a text file, and places in it."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import webencodings

from ..._core.messages import option
from .._containers.file import File, pieces

MAX_LINE = 1 << 26  # characters

_LONE_RETURN = re.compile("\r(?!\n)")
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


def lines(file: File, encoding: str | None) -> Iterator[str]:
    """Each line with its end, whichever kind that is."""
    count = 0
    unfinished: list[str] = []  # the parts of a line that may go on
    length = 0
    with file.decompressed() as stream:
        raw = iter(partial(stream.read, _PIECE_BYTES), b"")
        try:
            for text in _decode(raw, encoding):
                if "\0" in text:
                    before = _split("".join(unfinished) + text.partition("\0")[0] + "x")
                    raise _other_encoding(file, count + len(before), encoding)
                unfinished.append(text)
                length += len(text)
                if length > MAX_LINE:
                    raise Position(file.where, count + 1).error(
                        f"it has more than {MAX_LINE:,} characters. Check that the "
                        "file has a row on each line"
                    )
                if "\n" in text or "\r" in text:
                    # The last line waits, since a "\n" may yet follow its "\r".
                    *finished, last = _split("".join(unfinished))
                    unfinished = [last]
                    length = len(last)
                    count += len(finished)
                    yield from finished
        except UnicodeDecodeError as error:
            before = "".join(unfinished) + error.object[: error.start].decode("latin-1")
            number = count + len(_split(before + "x"))
            raise _other_encoding(file, number, encoding) from None
        except UnicodeError:  # as for "utf-16" with no byte order mark
            raise _other_encoding(file, 1, encoding) from None
    yield from _split("".join(unfinished))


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


def _decode(raw: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    """A byte order mark decides, and without one `encoding` does."""
    codec = codecs.lookup(encoding or "utf-8")
    text, _ = webencodings.iter_decode(
        raw, webencodings.Encoding(codec.name, codec), "strict"
    )
    return cast(Iterator[str], text)


def _split(text: str) -> list[str]:
    """`str.splitlines` would also split at form feeds and the like."""
    if "\r" in text and _LONE_RETURN.search(text):
        return io.StringIO(text, newline="").readlines()
    *finished, last = text.split("\n")  # several times as fast
    return [line + "\n" for line in finished] + ([last] if last else [])


def _other_encoding(file: File, line: int, encoding: str | None) -> ValueError:
    return Position(file.where, line).error(
        f"the text is not {encoding or 'UTF-8'}. Save it as UTF-8, or name its "
        f"encoding, as in {option('encoding', 'cp1252')} or "
        f"{option('encoding', 'utf-16-le')}"
    )
