"""Delimited text as people save it: its encoding, its delimiter and its rows."""

import codecs
import collections
import csv
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

# A comma may be a decimal mark and a space may be anything, so they are tried last.
_DELIMITERS = "\t;|, "
_SAMPLE = 200

Row = tuple[int, list[str]]  # the line's number, and its cells


class Table:
    """The rows of a file that are not blank, with no blank cells at their ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        head = list(itertools.islice(filter(str.strip, lines(path)), _SAMPLE))
        if not head:
            raise ValueError(f"{path} is empty.")
        self._declared = (
            head[0].lower().startswith("sep=") and len(head[0].strip("\r\n")) == 5
        )
        self.delimiter = head[0][4] if self._declared else _delimiter(head)

    def __iter__(self) -> Iterator[Row]:
        reader, line = _reader(lines(self.path), self.delimiter, strict=True), 1
        rows = 0
        try:
            for cells in reader:
                if cells := _trimmed(cells):
                    rows += 1
                    if rows > self._declared:
                        yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, f"{error}. Check its quotation marks") from None

    def error(self, line: int, what: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {what}.")


def lines(path: Path) -> Iterator[str]:
    """The lines of a text file in UTF-8 or UTF-16, with any ends and any BOM."""
    with open(path, "rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = "utf-16" if wide else "utf-8-sig"
    with open(path, encoding=encoding, errors="replace", newline="") as file:
        for number, line in enumerate(file, start=1):
            if "\ufffd" in line or "\0" in line:
                raise ValueError(
                    f"{path}, line {number}: the text is not UTF-8, and other "
                    "encodings cannot be told apart. Save it as UTF-8 ('CSV UTF-8' in "
                    "Excel)."
                )
            yield line.lstrip("\ufeff").replace("\x1a", "")


def _reader(text: Iterable[str], delimiter: str, strict: bool = False):
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _delimiter(head: list[str]) -> str:
    """The first candidate that splits at least half of the lines, and a late one."""
    for delimiter in _DELIMITERS:
        try:
            widths = [len(row) for row in _reader(head, delimiter)]
        except csv.Error:
            continue
        splits = collections.Counter(width > 1 for width in widths)
        if splits[True] >= splits[False] and max(widths[-2:]) > 1:
            return delimiter
    return ","
