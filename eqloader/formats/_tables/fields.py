"""From a `Table` to fields: one pass to settle their kinds, and one for the values."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from ..._core.fields import UNKNOWN_TYPE, FieldType
from ..._core.messages import option, some_of
from ..._sources.adapters import arrow
from ..._sources.base import Source
from ..._sources.columns import Ragged, owned
from ..._sources.meanings import Meaning, of_features, of_metadata
from ..._store.feed import Block, Json
from .._containers.file import File
from .._options import Options
from .._stream import Record, Stream
from .base import Decisions, Group, Rows, Table
from .converters import (
    AsJson,
    Codes,
    Column,
    Converter,
    Files,
    Labels,
    Scalars,
    are_images,
    converter_for,
    holds,
    paths_of,
)
from .row_groups import InRowGroups

_TRANSPOSED_AT_ONCE = 1 << 18  # bytes, which stay in the cache


class TableFields:
    """The fields of a table.

    Args:
        table: It is surveyed now.
        given: The user's options.
        decisions: The complaints so far. If any are left, they are raised.

    Attributes:
        notes: Lines for the summary.
    """

    def __init__(self, table: Table, given: Options, decisions: Decisions) -> None:
        self._table = table
        self._given = given
        choice = table.choice
        files = [name for name in choice.wanted if self._holds_files(name)]
        self._example = next(table.batches(files)).columns if files else {}
        self._converters = {name: self._converter(name) for name in choice.wanted}
        self._stacked = self._to_stack()
        self._survey()
        for converter in self._converters.values():
            converter.settle(decisions)
        self._dtype = self._dtype_of_stack(decisions)
        decisions.raise_if_any(choice.wanted)

        self._stack_name = "features" if given.shape is None else "image"
        self._fields = {
            "label" if name == choice.label else name: converter
            for name, converter in self._converters.items()
            if name not in self._stacked
        }
        self._check_names()
        for name, converter in self._fields.items():
            if isinstance(converter, Scalars):
                converter.adopt(given.dtype_of(name))
        gappy = [
            x.name
            for x in self._converters.values()
            if isinstance(x, Scalars) and x.gap
        ]
        self.notes = [f"gaps, as NaN, in: {some_of(gappy)}"] if gappy else []

    def _holds_files(self, name: str) -> bool:
        kind = arrow.plain_type(self._table.types[name])
        return kind != self._table.json and (
            arrow.is_bytes(kind) or arrow.holds_files(kind)
        )

    def _converter(self, name: str) -> Converter:
        table, given = self._table, self._given
        kind = table.types[name]
        is_named = name in table.choice.categorical
        if name == table.choice.label and table.classes is None:
            if is_named or arrow.is_text(arrow.plain_type(kind)):
                return Labels(name, given, not (is_named or table.has_typed_text))
        elif name != table.choice.label and (
            is_named or getattr(kind, "ordered", False)
        ):
            return Codes(name, given, given.codes_of(name))
        if name in self._example:
            feature = table.features.get(name)
            return Files(name, given, are_images(name, feature, self._example[name]))
        if kind == table.json:
            return AsJson(name, given, None)
        return converter_for(name, kind, given)

    def _to_stack(self) -> dict[str, Scalars]:
        choice = self._table.choice
        stacked = {}
        for name in choice.stacked:
            converter = self._converters[name]
            if not isinstance(converter, Scalars):
                raise ValueError(
                    f"In {self._table.where}, column {name!r} has no single numbers. "
                    f"Name it in {option('categorical')}, or leave it out of "
                    f"{option('features')}."
                )
            if choice.is_stated or not converter.time_units():
                stacked[name] = converter
        return stacked

    def _survey(self) -> None:
        names = [
            name
            for name, converter in self._converters.items()
            if not isinstance(converter, Files)
            if converter.needs_survey
            or name in self._stacked
            or name not in self._table.without_gaps
        ]
        # Read in place, a large column is judged by its first rows and its first null.
        groups, large, glanced_at = self._table.groups, [], set()
        for name in names if groups else ():
            if not isinstance(self._converters[name], Scalars):
                large.append(name)
                gaps = (at for at, own in enumerate(groups) if name in own.with_gaps)
                glanced_at |= {0, next(gaps, 0)}
        names = [name for name in names if name not in large]
        for columns, places in itertools.chain(
            (groups[at].read(large) for at in sorted(glanced_at)),
            self._table.batches(names) if names else (),
        ):
            for name, array in columns.items():
                self._converters[name].see(array, places)

    def _dtype_of_stack(self, decisions: Decisions) -> np.dtype:
        """The first that holds every value. Only pixels get one that wraps."""
        columns = list(self._stacked.values())
        is_pixels = self._given.shape is not None
        theirs = self._given.dtype_of("image" if is_pixels else "features")
        dtypes = [np.dtype(np.int32), np.dtype(np.int64)]
        if is_pixels:
            dtypes.insert(0, np.dtype(np.uint8))
        if theirs is not None and (is_pixels or theirs.itemsize >= 4):
            dtypes.insert(0, theirs)
        if any(not own.is_whole for own in columns):
            dtypes.append(np.dtype(np.float32))
        dtype = next(
            (own for own in dtypes if holds(own, columns)), np.dtype(np.float64)
        )
        large = [own for own in columns if np.float32 in own.inexact]
        others = [own.name for own in columns if own not in large]
        for own in large if dtype.kind == "f" else ():
            complaint = (
                f"column {own.name!r} holds a whole number that would change among "
                "the floats of a batch, and so needs a field of its own"
            )
            decisions.add(own.inexact[np.float32], complaint, features=others)
        return dtype

    def _check_names(self) -> None:
        table, shape = self._table, self._given.shape
        if shape is not None and np.prod(shape) != len(self._stacked):
            raise ValueError(
                f"{table.where} has {len(self._stacked)} features, which do not make "
                f"{shape}. Correct {option('shape')}, or pick the pixels with "
                f"{option('features')}."
            )
        taken = {self._stack_name: self._stacked, "label": table.choice.label}
        for name, converter in self._converters.items():
            if taken.get(name) and name not in (*self._stacked, table.choice.label):
                others = [other for other in table.choice.wanted if other != name]
                raise ValueError(
                    f"In {table.where}, column {converter.name!r} needs a field of its "
                    "own, and that name is taken. Rename it, or leave it out with "
                    f"{option('fields', others)}."
                )

    def _columns(self, rows: Rows) -> dict[str, Column]:
        """Those of the fields that `rows` has the columns for."""
        columns, places = rows
        found = {
            name: converter.convert(columns[converter.name], places)
            for name, converter in self._fields.items()
            if converter.name in columns
        }
        if self._stacked and self._stacked.keys() <= columns.keys():
            parts = [
                x.convert(columns[name], places) for name, x in self._stacked.items()
            ]
            stack = _side_by_side(parts, self._dtype)
            found[self._stack_name] = stack.reshape(
                -1, *self._given.shape or [len(parts)]
            )
        return found

    def _of_group(self, group: Group, fields: Sequence[str]) -> dict[str, Column]:
        names = [self._fields[x].name for x in fields if x in self._fields]
        if len(names) < len(fields):
            names += self._stacked
        return self._columns(group.read(names))

    def in_place(self, files: Sequence[File]) -> Source:
        """The table by its row groups."""
        names = [*self._fields, *[self._stack_name] * bool(self._stacked)]
        meanings = of_metadata(self.metadata, self.classes) | self._meanings()
        groups, access = self._table.groups, self._given.access
        return InRowGroups(
            files, groups, self._of_group, sorted(names), meanings, access
        )

    def _batches(self) -> Iterator[Rows]:
        return self._table.batches(self._table.choice.wanted)

    def values(self, rows: Rows | None = None) -> dict[str, Sequence[object]]:
        """Each field's values in some rows or in all, as records have them."""
        found: dict[str, list[object]] = {}
        for own in self._batches() if rows is None else [rows]:
            for name, column in self._columns(own).items():
                found.setdefault(name, []).extend(_values_of(column))
        return dict(found)

    @property
    def classes(self) -> list[str] | None:
        labels = self._fields.get("label")
        if isinstance(labels, Labels):
            return labels.values
        if classes := self._table.classes or self._given.classes:
            return classes
        in_lists = self._classes_in(self._table.choice.label or "").get("label")
        return in_lists and list(in_lists.classes or ())

    def _classes_in(self, column: str) -> dict[str, Meaning]:
        """Those that Hugging Face names in a column, by field."""
        if isinstance(self._converters.get(column), Codes):  # they have new numbers
            return {}
        field = "label" if column == self._table.choice.label else column
        return of_features(field, self._table.features.get(column))

    def _meanings(self) -> dict[str, Meaning]:
        """Those that the classes and the metadata do not give."""
        found = {}
        for column in self._converters:
            found |= self._classes_in(column)
            if pa.types.is_duration(kind := self._table.types[column]):
                found[column] = Meaning(unit=kind.unit, is_duration=True)
        found.pop("label", None)
        if not found.keys().isdisjoint(self._stacked):
            columns = of_metadata(self.metadata, None)["features"].columns or ()
            columns = tuple((name, found.pop(name, own)) for name, own in columns)
            found["features"] = Meaning(columns=columns)
        return found

    @property
    def metadata(self) -> dict[str, object]:
        converters = self._converters.values()
        found = {
            "columns": list(self._stacked),
            "categories": {x.name: x.values for x in converters if type(x) is Codes},
            "time_units": {n: u for x in converters for n, u in x.time_units().items()},
            "unknown": self._given.unknown,
        }
        return {key: value for key, value in found.items() if value}

    def stream(self) -> Stream:
        images = {
            field: converter.name
            for field, converter in self._fields.items()
            if isinstance(converter, Files) and converter.are_images
        }
        having_paths = (
            x for x in [*images.values(), *self._example] if paths_of(self._example[x])
        )
        naming = next(having_paths, None)

        def records() -> Iterator[Record]:
            for rows in self._batches():
                values = self.values(rows)
                paths = None if naming is None else paths_of(rows.columns[naming])
                for row, sample in enumerate(zip(*values.values(), strict=True)):
                    yield (
                        paths[row] if paths else None,
                        dict(zip(values, sample, strict=True)),
                    )

        def blocks() -> Iterator[Block]:
            return _one_ahead(
                Block(self._columns(rows), len(next(iter(rows.columns.values()))))
                for rows in self._batches()
            )

        types = {
            name: FieldType(own.dtype, ()) if isinstance(own, Scalars) else UNKNOWN_TYPE
            for name, own in self._fields.items()
        }
        if self._stacked:
            types[self._stack_name] = FieldType(self._dtype, (len(self._stacked),))
        return Stream(
            records,
            self._table.length,
            self.classes,
            self.metadata,
            list(images),
            named=naming is not None,
            blocks=None if images or naming else blocks,
            types=types,
            proved=self._table.proved,
            meanings=self._meanings(),
        )


def _one_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """The next is made while one is written. Arrow and files release the GIL."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block


def _side_by_side(columns: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    by_column = np.stack(columns, dtype=dtype, casting="unsafe")
    stack = np.empty(by_column.shape[::-1], dtype)
    step = max(_TRANSPOSED_AT_ONCE // stack[0].nbytes, 1)
    for first in range(0, len(stack), step):
        stack[first : first + step] = by_column[:, first : first + step].T
    return stack


def _values_of(column: Column) -> Sequence[object]:
    if isinstance(column, dict):
        parts = zip(*map(_values_of, column.values()), strict=True)
        return [dict(zip(column, own, strict=True)) for own in parts]
    values = list(owned(column if isinstance(column, Ragged) else np.array(column)))
    return (
        list(map(Json, values)) if getattr(column, "kind", None) == "json" else values
    )
