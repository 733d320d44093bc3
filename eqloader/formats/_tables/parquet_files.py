"""Parquet files as one table, with the columns that their folders' names hold."""

import contextlib
import json
import re
import urllib.parse
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import parquet

from ..._core.messages import option, printable, warn
from .._containers.file import DamagedFileError, File
from .._containers.spool import Spool, random_access, window
from .._splits import is_split_partition
from .text import Position

_ROWS_AT_ONCE = 256
_BUFFER_BYTES = 1 << 20
_INDEX = "__index_level_"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,8}")

ArrowBatch = dict[str, pa.Array]


class Shard:
    """One file.

    Attributes:
        file: It is copied once, if it is in a zip.
        schema: That of its own columns.
        length: Its number of rows.
        features: What Hugging Face says of each column.
        partition: The `key=value` parts of its path.
    """

    def __init__(self, file: File, spool: Spool, merges_splits: bool) -> None:
        self.file = file
        self._read_at, self._size = random_access(file, spool)
        with self._opened() as opened:
            self.schema: pa.Schema = opened.schema_arrow
            self.length: int = opened.metadata.num_rows
            self.features = _features(self.schema)
        self.partition: dict[str, str | None] = {}
        for part in file.name.split("/")[:-1]:
            key, equals, value = map(urllib.parse.unquote, part.partition("="))
            is_kept = merges_splits or not is_split_partition(key, value)
            if equals and is_kept and key not in self.schema.names:
                self.partition[key] = None if value == _NULL_PARTITION else value

    def class_names(self, column: str) -> list[str] | None:
        feature = self.features.get(column)
        return feature.get("names") if isinstance(feature, dict) else None

    def batches(self, schema: pa.Schema) -> Iterator[tuple[Position, ArrowBatch]]:
        """The columns of `schema` in its types, after the place of their first row."""
        own = [name for name in schema.names if name not in self.partition]
        first = Position(self.file.where, 0, "row")
        for batch in self._stored_batches(own):
            yield first, {field.name: self._column(batch, field) for field in schema}
            first = first.plus(len(batch))

    def _stored_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._opened() as opened:
            for batch in opened.iter_batches(_ROWS_AT_ONCE, columns=names):
                batch.validate(full=True)
                yield batch

    def _column(self, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if field.name in self.partition:
            column = pa.array([self.partition[field.name]] * len(batch), pa.string())
        else:
            column = batch[field.name]
        if column.type == field.type:
            return column
        try:
            return column.cast(field.type)
        except pa.ArrowException as error:
            raise _other_type(self, field.name, error) from None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        source = self.file.path or window(self._read_at, 0, self._size)
        try:
            with parquet.ParquetFile(
                source,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # Spark's. In "ns", far dates wrap
            ) as opened:
                yield opened
        except (MemoryError, PermissionError):
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DamagedFileError(self.file.where, str(error).strip()) from None


def _features(schema: pa.Schema) -> dict[str, object]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for key in ("info", "features"):
        described = described.get(key) if isinstance(described, dict) else None
    return described if isinstance(described, dict) else {}


def column_names(shards: Sequence[Shard], asked: Sequence[str] | None) -> list[str]:
    """Those of any shard. The index that pandas saves counts only if asked for."""
    names = (name for x in shards for name in [*x.schema.names, *x.partition])
    if asked is not None:
        return list(dict.fromkeys(names))
    for field in shards[0].schema:
        if field.name.startswith(_INDEX) and not pa.types.is_integer(field.type):
            warn(
                f"The index of {shards[0].file.where} is passed over. To keep it, list "
                f"{field.name} in {option('fields')}."
            )
    return [name for name in dict.fromkeys(names) if not name.startswith(_INDEX)]


def common_schema(shards: Sequence[Shard], names: Sequence[str]) -> pa.Schema:
    """For each of `names`, a type that holds the values of every shard."""
    return pa.schema([_common_field(shards, name) for name in names])


def _common_field(shards: Sequence[Shard], name: str) -> pa.Field:
    if all(name in shard.partition for shard in shards):
        values = [shard.partition[name] or "0" for shard in shards]
        are_whole = all(map(_WHOLE_NUMBER.fullmatch, values))
        return pa.field(name, pa.int32() if are_whole else pa.string())
    common = None
    for shard in shards:
        if shard.schema.names.count(name) != 1:
            raise ValueError(
                f"{shard.file.where} has no single column {name!r}. Name those that "
                f"every file has with {option('fields')}."
            )
        field = shard.schema.field(name)
        if pa.types.is_dictionary(field.type):
            field = field.with_type(field.type.value_type)
        own = pa.schema([field])
        try:
            common = pa.unify_schemas(
                [common or own, own], promote_options="permissive"
            )
        except pa.ArrowException as error:
            raise _other_type(shard, name, error) from None
    assert common is not None
    return common.field(0)


def _other_type(shard: Shard, name: str, error: Exception) -> ValueError:
    return ValueError(
        f"In {shard.file.where}, column {name!r} is not of the type that it has in the "
        f"other files: {printable(error)}. Leave it out with {option('fields')}."
    )
