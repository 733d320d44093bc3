"""JSON, and JSON Lines."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

from ..._store.feed import MAX_NESTING
from .._containers.file import File
from .text import Position, lines, whole_text

SUFFIXES = (".jsonl", ".ndjson", ".json")

JsonObject = dict[str, Any]


def parse(
    text: str,
    start: Position,
    object_hook: Callable[[JsonObject], JsonObject] | None = None,
) -> Any:
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        place = start._replace(number=start.number + error.lineno - 1)
        raise place.error(
            f"it is not JSON ({error.msg}, at character {error.colno}). Correct it, or "
            "download the file again"
        ) from None
    except RecursionError:
        raise too_deep(start) from None
    except ValueError:  # Python's limit on the digits of an int
        raise start.error("a number has too many digits. Quote it as text") from None


def too_deep(place: Position) -> ValueError:
    return place.error(f"it is nested more than {MAX_NESTING} levels deep. Flatten it")


def records(file: File, encoding: str | None) -> Iterator[tuple[Position, JsonObject]]:
    """The object on each line, or those of one array that a `.json` file holds."""
    for place, value in _values(file, encoding):
        if not isinstance(value, dict):
            raise place.error(
                f"it is a {type(value).__name__}, and a sample must be an object, as "
                'in {"text": "..."}'
            )
        yield place, value


def _values(file: File, encoding: str | None) -> Iterator[tuple[Position, Any]]:
    where = file.where
    if file.suffix == ".json" and whole_text(file, encoding, 1).lstrip()[:1] == "[":
        array = parse(whole_text(file, encoding), Position(where, 1))
        for number, value in enumerate(array):
            yield Position(where, number, "item"), value
        return
    if file.suffix == ".json" and _is_one_document(file, encoding):
        raise ValueError(
            f"{where} holds one object, and not one for each sample. Save a sample on "
            "each line of a .jsonl file, as `to_json(orient='records', lines=True)` "
            "does."
        )
    for number, line in enumerate(lines(file, encoding), start=1):
        line = line.lstrip("\ufeff").strip("\x1a \t\r\n")
        if line:
            place = Position(where, number)
            yield place, parse(line, place)


def _is_one_document(file: File, encoding: str | None) -> bool:
    """Whether it is indented, or is a single line with lists or objects in it."""
    filled = filter(None, map(str.strip, lines(file, encoding)))
    head = list(itertools.islice(filled, 2))
    if len(head) == 1:
        return "[" in head[0] or "{" in head[0][1:]
    return head[:1] == ["{"]
