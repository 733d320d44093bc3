"""JSON, and JSON Lines."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

from ..._store.feed import MAX_NESTING
from .._containers.file import File
from .text import Position, lines, passages, split_lines, whole_text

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
        excerpt = text[max(error.pos - 10, 0) : error.pos + 20]
        raise place.error(
            f"it is not JSON ({error.msg}, at {excerpt!r}). Correct it, or download "
            "the file again"
        ) from None
    except RecursionError:
        raise too_deep(start) from None
    except ValueError:  # Python's limit on the digits of an int
        raise start.error("a number has too many digits. Quote it as text") from None


def too_deep(place: Position) -> ValueError:
    return place.error(f"it is nested more than {MAX_NESTING} levels deep. Flatten it")


def has_lines(file: File, encoding: str | None) -> bool:
    """Whether it has an object on each line. It may also hold an array of them."""
    if whole_text(file, encoding, 1).lstrip()[:1] == "[":
        return False
    if file.suffix == ".json" and _is_one_document(file, encoding):
        raise ValueError(
            f"{file.where} holds one object, and not one for each sample. Save a "
            "sample on each line of a .jsonl file, as "
            "`to_json(orient='records', lines=True)` does."
        )
    return True


def records(file: File, encoding: str | None) -> Iterator[tuple[Position, JsonObject]]:
    if has_lines(file, encoding):
        for number, text in passages(file, encoding):
            yield from on_lines(text, Position(file.where, number))
        return
    array = parse(whole_text(file, encoding), Position(file.where, 1))
    for number, value in enumerate(array):
        yield _record(Position(file.where, number, "item"), value)


def on_lines(text: str, first: Position) -> Iterator[tuple[Position, JsonObject]]:
    for count, line in enumerate(split_lines(text)):
        if line := line.strip():
            place = first.plus(count)
            yield _record(place, parse(line, place))


def _record(place: Position, value: Any) -> tuple[Position, JsonObject]:
    if not isinstance(value, dict):
        raise place.error(
            f"it is a {type(value).__name__}, and a sample must be an object, as in "
            '{"text": "..."}'
        )
    return place, value


def _is_one_document(file: File, encoding: str | None) -> bool:
    """Whether it is indented, or is a single line with lists or objects in it."""
    filled = filter(None, map(str.strip, lines(file, encoding)))
    head = list(itertools.islice(filled, 2))
    if len(head) == 1:
        return "[" in head[0] or "{" in head[0][1:]
    return head[:1] == ["{"]
