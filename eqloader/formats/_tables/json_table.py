"""From JSON's objects to a `Table`. What no type holds exactly stays JSON."""

import collections
import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.json
from pyarrow import types

from ..._core.messages import option
from ..._sources.adapters.arrow import innermost, is_list, is_number
from ..._store.feed import encode_json
from .._containers.file import File
from .._options import Options
from . import json_text
from .base import (
    EXACT_LIMIT,
    Choice,
    Kept,
    Places,
    Rows,
    Table,
    choose,
    compute,
    label_among,
)
from .json_text import JsonObject
from .text import Position, line_ends, passages

MAX_KEYS = 1000
JSON = pa.large_binary()  # the type of a column that holds the text of its values

_FIRST_CHARACTERS = 1 << 16  # Python parses these, to learn the types for Arrow
_CHARACTERS_AT_ONCE = 1 << 22
_OBJECTS_AT_ONCE = 1 << 12
_MAX_AXES = 30  # NumPy has a limit too


def read_json(files: Sequence[File], given: Options, where: str) -> Table:
    objects = Objects(given)
    for file in files:
        if json_text.has_lines(file, given.encoding):
            objects.add_lines(file)
        else:
            objects.add(json_text.records(file, given.encoding))
    if not objects.keys():
        raise ValueError(f"{where} has no values. Check that it is the right file.")
    label = label_among(objects.keys(), given, where)
    return objects.table(choose(objects.keys(), label, given, where), where)


class Objects:
    """Takes objects, in which a key that is lacking counts as null."""

    def __init__(self, given: Options) -> None:
        self._given = given
        self._kept = Kept()
        self._types: dict[str, set[pa.DataType]] = collections.defaultdict(set)
        self._counts = collections.Counter[str]()  # of the values that are not null
        self._schema: pa.Schema | None = (
            None  # of the latest batch, if Arrow can parse it
        )

    def keys(self) -> list[str]:
        return list(self._types)

    def add_lines(self, file: File) -> None:
        def size() -> int:
            return _CHARACTERS_AT_ONCE if self._schema else _FIRST_CHARACTERS

        for number, text in passages(file, self._given.encoding, size):
            first = Position(file.where, number)
            if not self._add_by_arrow(text, first):
                self.add(json_text.on_lines(text, first))

    def _add_by_arrow(self, text: str, first: Position) -> bool:
        """Arrow guesses no type, and Python parses whatever does not fit the last."""
        if self._schema is None:
            return False
        data = pa.py_buffer(text.encode())
        reading = pyarrow.json.ReadOptions(
            block_size=len(data) // 4 + _FIRST_CHARACTERS
        )
        parsing = pyarrow.json.ParseOptions(
            explicit_schema=self._schema, unexpected_field_behavior="error"
        )
        try:
            table = pyarrow.json.read_json(data, reading, parsing)
        except pa.ArrowException:
            return False
        columns = {name: table[name].combine_chunks() for name in table.schema.names}
        is_one_a_line = len(table) == line_ends(text) + (text[-1] not in "\r\n")
        if not is_one_a_line or any(map(_may_be_rounded, columns.values())):
            return False
        if "null" in text and any(line.strip() == "null" for line in text.split("\n")):
            return False  # to Arrow, that is an object with no keys
        self._keep(columns, len(table), first.plus)
        return True

    def add(self, records: Iterable[tuple[Position, JsonObject]]) -> None:
        records = iter(records)
        while some := list(itertools.islice(records, _OBJECTS_AT_ONCE)):
            found = dict.fromkeys(key for _, record in some for key in record)
            keys = self._within_limit(list(found), some[-1][0])
            numbers = pa.array([place.number for place, _ in some])
            places = partial(_place, some[0][0], numbers)
            if some[0][0].file != some[-1][0].file:
                places = [place for place, _ in some].__getitem__
            columns = {
                key: _array([record.get(key) for _, record in some], places)
                for key in keys
            }
            self._keep(columns, len(some), places)
            kinds = {key: array.type for key, array in columns.items()}
            is_plain = len(keys) == len(found) and JSON not in kinds.values()
            self._schema = pa.schema(kinds) if is_plain and kinds else None

    def _within_limit(self, keys: list[str], place: Position) -> list[str]:
        if len(self._types.keys() | keys) <= MAX_KEYS:
            return keys
        given = self._given
        if given.fields is None:
            raise place.error(
                f"the objects so far have more than {MAX_KEYS:,} different keys. Name "
                f"those to keep with {option('fields')}"
            )
        named = [*given.fields, *(given.features or ()), given.label_column or "label"]
        asked = set(map(str.casefold, named))
        return [key for key in keys if key.casefold() in asked]

    def _keep(self, columns: dict[str, pa.Array], length: int, places: Places) -> None:
        for key, array in columns.items():
            self._types[key].add(array.type)
            self._counts[key] += length - array.null_count
        self._kept.add(columns, length, places)

    def table(self, choice: Choice, where: str) -> Table:
        kinds = {key: self._type_of(key, choice) for key in choice.wanted}

        def batches(names: Sequence[str]) -> Iterator[Rows]:
            for columns, places in self._kept.batches(names):
                cast = {key: _cast(columns[key], kinds[key], places) for key in names}
                yield Rows(cast, places)

        return Table(where, self._kept.length, choice, kinds, batches, json=JSON)

    def _type_of(self, key: str, choice: Choice) -> pa.DataType:
        kinds = self._types[key]
        common = JSON
        if JSON not in kinds:
            with contextlib.suppress(pa.ArrowException):
                schemas = [pa.schema({key: kind}) for kind in kinds or [pa.null()]]
                kind = pa.unify_schemas(schemas, promote_options="permissive")[0].type
                for columns, _ in self._kept.batches([key]) if len(kinds) > 1 else ():
                    columns[key].cast(kind)  # it refuses to round a whole number
                common = kind
        if key in choice.categorical or key == choice.label:
            if common == JSON and self._are_names(key):
                return pa.string()
            if key == choice.label and common == pa.int64():
                return pa.string() if self._counts[key] == self._kept.length else common
            return common
        has_gaps = self._counts[key] < self._kept.length
        is_needed = self._given.missing is not None or key in choice.stacked
        return JSON if is_number(common) and has_gaps and not is_needed else common

    def _are_names(self, key: str) -> bool:
        """Whether all values are strings or whole numbers."""
        batches = self._kept.batches([key])
        found = {type(x) for columns, _ in batches for x in _values(columns[key])}
        return found <= {str, int, type(None)}


def _place(first: Position, numbers: pa.Array, row: int) -> Position:
    return first._replace(number=numbers[row].as_py())


def _may_be_rounded(array: pa.Array) -> bool:
    if not types.is_floating(innermost(array.type)):
        return False
    while is_list(array.type):
        array = array.flatten()
    return (compute.max(compute.abs(array)).as_py() or 0) >= EXACT_LIMIT


def _array(values: list[Any], places: Places) -> pa.Array:
    """Numbers, bools, lists of those or strings, if the values are all of one kind."""
    items = values
    axes = 0
    while (kinds := set(map(type, items)) - {type(None)}) == {
        list
    } and axes < _MAX_AXES:
        items = list(itertools.chain.from_iterable(filter(None, items)))
        axes += 1
    if kinds == {str} and not axes:
        encoded = [
            x if x is None else x.encode("utf-8", "surrogatepass") for x in values
        ]
        return pa.array(encoded, pa.binary()).view(pa.string())
    kind = _KINDS.get(frozenset(kinds))
    if kind is not None:
        for _ in range(axes):
            kind = pa.list_(kind)
        with contextlib.suppress(pa.ArrowException, OverflowError):  # it would round
            return pa.array(values, kind)
    return _as_json(values, places)


_KINDS = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def _as_json(values: list[Any], places: Places) -> pa.Array:
    encoded = []
    for value in values:
        try:
            encoded.append(None if value is None else encode_json(value))
        except ValueError:
            raise json_text.too_deep(places(len(encoded))) from None
    return pa.array(encoded, JSON)


def _values(array: pa.Array) -> list[Any]:
    if array.type == JSON:
        return [json.loads(text or b"null") for text in array.to_pylist()]
    if array.type == pa.string():
        texts = array.view(pa.binary()).to_pylist()
        return [x if x is None else x.decode("utf-8", "surrogatepass") for x in texts]
    return array.to_pylist()


def _cast(array: pa.Array, kind: pa.DataType, places: Places) -> pa.Array:
    if array.type == kind:
        return array
    if kind == JSON:
        return _as_json(_values(array), places)
    if array.type == JSON:
        return pa.array([x if x is None else str(x) for x in _values(array)], kind)
    return array.cast(kind)
