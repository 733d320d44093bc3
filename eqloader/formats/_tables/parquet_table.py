"""Parquet files as one table, with the columns that their folders' names hold."""

import contextlib
import json
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from ..._core.fields import is_within
from ..._core.files import window
from ..._core.messages import option, printable
from ..._core.pool import SERIAL, ThreadPool
from ..._sources.meanings import of_features
from .._containers.file import DamagedFileError, File, Spool, random_access
from .._options import Options
from .._records.shards import read_spans
from .._splits import ALL, is_split_partition
from .base import Decisions, Group, Places, Rows, Table, choose, first_gap, label_among
from .row_groups import suit_reading_in_place
from .text import Position

_MAX_ROWS_AT_ONCE = 1 << 16
_BYTES_AT_ONCE = 1 << 23
_BUFFER_BYTES = 1 << 20
_FOOTERS_AT_ONCE = 8
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,8}")


def read_parquet(files: Sequence[File], given: Options, where: str) -> Table:
    spool = Spool()
    with contextlib.closing(ThreadPool(_FOOTERS_AT_ONCE)) as pool:
        are_plain = all(
            file.stays_in_place for file in files
        )  # or else they are copied
        each = pool.map if are_plain else SERIAL.map
        shards = each(lambda file: Shard(file, spool, given.split == ALL), files)
    shards = [shard for shard in shards if shard.length > 0]
    names = list(
        {x: None for own in shards for x in [*own.schema.names, *own.partition]}
    )
    if not names:
        raise ValueError(f"{where} has no rows. Check that it is the right file.")
    choice = choose(names, label_among(names, given, where), given, where)
    types = {name: _common_type(shards, name) for name in choice.wanted}
    label = choice.label or ""
    has_names = given.classes or any(shard.class_names(label) for shard in shards)
    numbers = None
    if has_names and label and pa.types.is_integer(types[label]):
        numbers = _ClassNumbers(label, shards, given, types[label])
    for name in choice.wanted:
        if numbers is None or name != label:
            _check_lists_of_classes(
                shards, name, given.classes if name == label else None
            )
    groups = []
    if given.access.in_place and are_plain:
        groups = [x for shard in shards for x in shard.groups(types, numbers)]
        is_remote = any(file.remote for file in files)
        groups = (
            groups if suit_reading_in_place(groups, is_remote, given.access) else []
        )
    return Table(
        where,
        sum(shard.length for shard in shards),
        choice,
        types if numbers is None else types | {label: numbers.type},
        partial(_batches, shards, types, numbers),
        shards[0].features,
        numbers and numbers.classes,
        has_typed_text=True,
        without_gaps=set.intersection(*(shard.without_gaps for shard in shards)),
        groups=groups,
    )


def _batches(
    shards: Sequence["Shard"],
    types: dict[str, pa.DataType],
    numbers: "_ClassNumbers | None",
    wanted: Sequence[str],
) -> Iterator[Rows]:
    for shard in shards:
        for rows in shard.batches({name: types[name] for name in wanted}):
            yield rows if numbers is None else numbers.renumbered(shard, rows)


class Shard:
    """One file.

    Attributes:
        file: It is copied once, if it is in a zip.
        schema: That of its own columns.
        length: Its number of rows.
        features: What Hugging Face says of each column.
        partition: The `key=value` parts of its path.
        without_gaps: The flat columns whose statistics show no null.
    """

    def __init__(self, file: File, spool: Spool, merges_splits: bool) -> None:
        self.file = file
        self._read_at, self._size = random_access(file, spool)
        self._version = file.version()
        self._metadata: Any = None
        with self._opened() as opened:
            self._metadata = opened.metadata
            self.schema: pa.Schema = opened.schema_arrow
            self.length: int = opened.metadata.num_rows
            self.features = _features(self.schema)
            groups = map(opened.metadata.row_group, range(opened.num_row_groups))
            row_bytes = 1
            self.without_gaps = set(self.schema.names)
            for group in groups:
                row_bytes = max(
                    row_bytes, group.total_byte_size // max(group.num_rows, 1)
                )
                chunks = map(group.column, range(group.num_columns))
                self.without_gaps &= {x.path_in_schema for x in chunks if _is_full(x)}
        self._rows_at_once = min(_BYTES_AT_ONCE // row_bytes + 1, _MAX_ROWS_AT_ONCE)
        self.partition: dict[str, str | None] = {}
        for part in file.name.split("/")[:-1]:
            key, equals, value = map(urllib.parse.unquote, part.partition("="))
            is_kept = merges_splits or not is_split_partition(key, value)
            if equals and is_kept and key not in self.schema.names:
                self.partition[key] = None if value == _NULL_PARTITION else value

    def class_names(self, column: str) -> list[str] | None:
        feature = self.features.get(column)
        return feature.get("names") if isinstance(feature, dict) else None

    def batches(self, types: dict[str, pa.DataType]) -> Iterator[Rows]:
        """Some columns, in these types."""
        first = Position(self.file.where, 0, "row")
        for batch in self._stored(
            [name for name in types if name not in self.partition]
        ):
            columns = {x: self._column(batch, x, kind) for x, kind in types.items()}
            if len(batch):
                yield Rows(columns, first.plus)
            first = first.plus(len(batch))

    def groups(
        self, types: dict[str, pa.DataType], numbers: "_ClassNumbers | None"
    ) -> Iterator[Group]:
        first = Position(self.file.where, 0, "row")
        owners = [_owner(x.path, self.schema.names) for x in self._metadata.schema]
        for number in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(number)
            chunks = [
                (x, group.column(at)) for at, x in enumerate(owners) if x in types
            ]
            nbytes = sum(_decoded_bytes(chunk) for _, chunk in chunks)
            with_gaps = {name for name, chunk in chunks if _has_gaps(chunk)}
            read = partial(self._group, number, first, types, numbers)
            if group.num_rows:
                yield Group(group.num_rows, nbytes, with_gaps, read)
            first = first.plus(group.num_rows)

    def _group(
        self,
        number: int,
        first: Position,
        types: dict[str, pa.DataType],
        numbers: "_ClassNumbers | None",
        names: Sequence[str],
    ) -> Rows:
        self.file.check_is(self._version)
        stored = [name for name in names if name not in self.partition]
        length = self._metadata.row_group(number).num_rows
        with self._opened(in_groups=True) as opened:
            batches = list(opened.iter_batches(length, [number], stored))
            batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
            batch.validate(full=True)
        rows = Rows({x: self._column(batch, x, types[x]) for x in names}, first.plus)
        return rows if numbers is None else numbers.renumbered(self, rows)

    def _cached_at(self, offset: int, count: int) -> bytes:
        return read_spans(self.file, (np.array([offset]), np.array([offset + count])))[
            0
        ]

    def _stored(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._opened() as opened:
            for batch in opened.iter_batches(self._rows_at_once, columns=names):
                batch.validate(full=True)
                yield batch

    def _column(self, batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
        if name in self.partition:
            column = pa.repeat(pa.scalar(self.partition[name], pa.string()), len(batch))
        else:
            column = batch[name]
        if column.type == kind or (_is_ordered(column.type) and _is_ordered(kind)):
            return column
        try:
            return column.cast(kind)
        except pa.ArrowException as error:
            raise _other_type(self, name, error) from None

    @contextlib.contextmanager
    def _opened(self, in_groups: bool = False) -> Iterator[parquet.ParquetFile]:
        """A row group's columns are read whole, and from a URL through the cache."""
        read_at = self._cached_at if in_groups else self._read_at
        source = self.file.path or window(read_at, 0, self._size)
        try:
            with parquet.ParquetFile(
                source,
                metadata=self._metadata,
                buffer_size=0 if in_groups else _BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # Spark's. In "ns", far dates wrap
            ) as opened:
                yield opened
        except (MemoryError, PermissionError):
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            if self.file.remote and str(error).startswith(
                ("Cannot read", self.file.where)
            ):
                raise  # the server has failed, and not the file
            raise DamagedFileError(self.file.where, str(error).strip()) from None


def _features(schema: pa.Schema) -> dict[str, object]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for key in ("info", "features"):
        described = described.get(key) if isinstance(described, dict) else None
    return described if isinstance(described, dict) else {}


def _is_full(chunk: parquet.ColumnChunkMetaData) -> bool:
    known = chunk.statistics
    return known is not None and known.has_null_count and known.null_count == 0


def _has_gaps(chunk: parquet.ColumnChunkMetaData) -> bool:
    known = chunk.statistics
    return known is not None and known.has_null_count and known.null_count > 0


def _decoded_bytes(chunk: parquet.ColumnChunkMetaData) -> int:
    """Runs and dictionaries make the stated size smaller than this."""
    width = 8 if chunk.physical_type in ("INT64", "DOUBLE") else 4
    known = chunk.statistics
    if chunk.physical_type == "BYTE_ARRAY" and known is not None and known.has_min_max:
        width += min(len(known.min_raw), len(known.max_raw))
    return max(chunk.total_uncompressed_size, chunk.num_values * width)


def _owner(path: str, names: Sequence[str]) -> str:
    """The column that a leaf of the schema is a part of."""
    if path in names:
        return path
    return max((x for x in names if is_within(path, x)), key=len, default=path)


def _is_ordered(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and kind.ordered


def _common_type(shards: Sequence[Shard], name: str) -> pa.DataType:
    """One that holds the values of every shard."""
    if all(name in shard.partition for shard in shards):
        values = [shard.partition[name] or "0" for shard in shards]
        return pa.int32() if all(map(_WHOLE_NUMBER.fullmatch, values)) else pa.string()
    for shard in shards:
        if shard.schema.names.count(name) != 1:
            raise ValueError(
                f"{shard.file.where} has no single column {name!r}. Name those that "
                f"every file has with {option('fields')}."
            )
    kinds = [shard.schema.field(name).type for shard in shards]
    if all(map(_is_ordered, kinds)):
        return kinds[0]
    common = pa.schema({name: pa.null()})
    for shard, kind in zip(shards, kinds, strict=True):
        own = pa.schema(
            {name: kind.value_type if pa.types.is_dictionary(kind) else kind}
        )
        try:
            common = pa.unify_schemas([common, own], promote_options="permissive")
        except pa.ArrowException as error:
            raise _other_type(shard, name, error) from None
    return common[0].type


def _other_type(shard: Shard, name: str, error: Exception) -> ValueError:
    return ValueError(
        f"In {shard.file.where}, column {name!r} is not of the type that it has in the "
        f"other files: {printable(error)}. Leave it out with {option('fields')}."
    )


class _ClassNumbers:
    """Labels that number the classes of their shard, or else those that were given.

    Attributes:
        classes: The name of each class number. By default, in the first shard's order.
        type: That of the new numbers.
    """

    def __init__(
        self, name: str, shards: Sequence[Shard], given: Options, kind: pa.DataType
    ) -> None:
        names = (x for shard in shards for x in shard.class_names(name) or ())
        self.classes = given.classes or list(dict.fromkeys(names))
        holds_all = len(self.classes) <= np.iinfo(kind.to_pandas_dtype()).max
        self.type = kind if holds_all else pa.int32()
        self._name = name
        self._given = given
        self._number_of = {name: number for number, name in enumerate(self.classes)}

    def renumbered(self, shard: Shard, rows: Rows) -> Rows:
        columns, places = rows
        if self._name not in columns:
            return rows
        if gap := first_gap(columns[self._name], places):
            raise Decisions(self._given).missing_label(gap)
        labels = columns[self._name].to_numpy().astype(np.int64)
        own = shard.class_names(self._name) or []
        # Names such as "0" and "1" say nothing of what the numbers mean.
        is_mute = own == list(map(str, range(len(own))))
        if own != self.classes and not (
            is_mute and self._number_of.keys().isdisjoint(own)
        ):
            labels = self._by_name(labels, own, places)
        return Rows({**columns, self._name: pa.array(labels, self.type)}, places)

    def _by_name(
        self, labels: np.ndarray, own: list[str], places: Places
    ) -> np.ndarray:
        """A negative number marks a row with no label, and stays."""
        if labels[row := int(labels.argmax())] >= len(own):
            raise places(row).error(
                f"there is no class {labels[row]} among the {len(own)} that the file "
                "names. Correct the row"
            )
        extra = len(self.classes)
        numbers = np.array([self._number_of.get(name, extra) for name in own])
        new = np.where(labels < 0, labels, numbers[np.maximum(labels, 0)])
        if (new == extra).any() and self._given.unknown is None:
            row = int(new.argmax())
            raise places(row).error(
                f"the class {own[labels[row]]!r} is not among those of "
                f"{self._given.source_of_codes}. Add it, or pass "
                f"{option('unknown', 'extra')}"
            )
        return new


def _check_lists_of_classes(
    shards: Sequence[Shard], name: str, classes: list[str] | None
) -> None:
    """Only single labels are numbered anew, so any other lists have to agree."""
    first = shards[0]
    lists = of_features(name, first.features.get(name))
    if classes and any(own.classes != tuple(classes) for own in lists.values()):
        raise ValueError(
            f"In {first.file.where}, the lists in column {name!r} number classes of "
            f"their own, which are not numbered anew. Leave {option('classes')} out."
        )
    for shard in shards:
        if of_features(name, shard.features.get(name)) != lists:
            raise ValueError(
                f"{first.file.where} and {shard.file.where} have different classes for "
                f"column {name!r}. Make it the label with "
                f"{option('label_column', name)}, or pack the files one at a time."
            )
