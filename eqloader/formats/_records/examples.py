"""Records that hold `tf.train.Example`, as a source."""

import copy
import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.buffers import empty
from ..._core.fields import UNKNOWN_TYPE, Fields, FieldType, describe
from ..._core.messages import if_not_installed, option, printable
from ..._core.pool import Pool
from ..._pixels.headers import MAX_PIXELS, read_header
from ..._sources import columns
from ..._sources.base import Indices, Info, Request, Source, pick
from ..._sources.meanings import NOTHING, Meaning, renamed
from .record_files import Records

Storage = Literal["bytes_list", "float_list", "int64_list"]
Entries = Mapping[str, Any]  # an example's `Feature` messages, by their keys

_BYTES_AT_ONCE = 1 << 19  # of records, which stay in the processor's cache
# How each of TFDS's formats orders x0, y0, x1 and y1.
_CORNERS = {"XYXY": [0, 1, 2, 3], "YXYX": [1, 0, 3, 2], "XYWH": [0, 1, 2, 3]}


@functools.cache
def example_type() -> Any:
    """Protobuf's class for the message. A `SequenceExample` has `lists` as well."""
    advice = 'To read `tf.train.Example`, run `pip install "eqloader[tfds]"`.'
    with if_not_installed(advice):
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    types: Any = descriptor_pb2.FieldDescriptorProto  # pyright: ignore
    file: Any = descriptor_pb2.FileDescriptorProto(name="example", syntax="proto3")  # pyright: ignore

    def message(parent: Any, name: str, many: bool = False, **fields: Any) -> Any:
        made = parent.add(name=name)
        label = types.LABEL_REPEATED if many else types.LABEL_OPTIONAL
        for number, (field, kind) in enumerate(fields.items(), 1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            made.field.add(name=field, number=number, label=label, **typed)
        return made

    top = file.message_type
    message(top, "Bytes", many=True, value=types.TYPE_BYTES)
    message(top, "Floats", many=True, value=types.TYPE_FLOAT)
    message(top, "Ints", many=True, value=types.TYPE_INT64)
    one = message(
        top, "Feature", bytes_list="Bytes", float_list="Floats", int64_list="Ints"
    )
    one.oneof_decl.add(name="kind")
    for field in one.field:
        field.oneof_index = 0
    several = message(top, "Features", many=True, feature="FeatureEntry")
    entry = message(
        several.nested_type, "FeatureEntry", key=types.TYPE_STRING, value="Feature"
    )
    entry.options.map_entry = True
    message(top, "Example", features="Features", lists=types.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


@dataclasses.dataclass(frozen=True)
class Feature:
    """How one field lies in each example.

    Attributes:
        key: That of its entry.
        dtype: That of its numbers, or `str` or `bytes`.
        shape: That of one item.
        outer: That of the sequences around the items.
        encoding: For numbers that are kept as bytes, `"bytes"` or `"zlib"`.
        box_format: For boxes, what TFDS calls their format.
        image_key: For boxes, that of their image.
    """

    key: str
    dtype: np.dtype | type
    shape: tuple[int | None, ...] = ()
    outer: tuple[int | None, ...] = ()
    encoding: str | None = None
    meaning: Meaning = NOTHING
    box_format: str | None = None
    image_key: str | None = None

    @property
    def type(self) -> FieldType:
        if not isinstance(self.dtype, np.dtype):
            return UNKNOWN_TYPE
        return FieldType(self.dtype, (*self.outer, *self.shape))

    def reader(self) -> Callable[[Entries], Any]:
        """What gives an example's value, or raises a `ValueError`."""
        if not isinstance(self.dtype, np.dtype):
            return self._strings
        if self.encoding is not None:
            return self._encoded
        return self._numbers if self.box_format is None else self._boxes

    @functools.cached_property
    def _sides(self) -> list[int]:
        return _for_reshape((*self.outer, *self.shape))

    @functools.cached_property
    def _storage(self) -> Storage:
        return "int64_list" if self.type.dtype.kind in "biu" else "float_list"

    def _numbers(self, entries: Entries) -> Any:
        values = getattr(entries[self.key], self._storage).value
        if not self._sides and len(values) == 1 and values[0] >= 0:
            return values[0]
        return np.asarray(values).astype(self.dtype, copy=False).reshape(self._sides)

    def _strings(self, entries: Entries) -> Any:
        values = entries[self.key].bytes_list.value
        if self.dtype is str:
            values = [value.decode() for value in values]
        if self._sides:
            return columns.objects(list(values)).reshape(self._sides).tolist()
        if len(values) != 1:
            raise ValueError(f"it has {len(values)} values, and not one")
        return values[0]

    def _encoded(self, entries: Entries) -> np.ndarray:
        has_shapes = self.shape.count(None) > 1
        items = entries[self.key + "/value" * has_shapes].bytes_list.value
        shapes: Any = [_for_reshape(self.shape)] * len(items)
        if has_shapes:
            sides = entries[f"{self.key}/shape"].int64_list.value
            shapes = np.reshape(sides, (-1, len(self.shape)))
        if self.encoding == "zlib":
            items = map(zlib.decompress, items)
        arrays = [
            np.frombuffer(item, self.dtype).reshape(shape)
            for item, shape in zip(items, shapes, strict=True)
        ]
        if not self.outer:
            (array,) = arrays
            return array
        if not arrays:
            return np.empty([side or 0 for side in self.type.shape], self.dtype)
        return np.stack(arrays).reshape(*_for_reshape(self.outer), *arrays[0].shape)

    def _boxes(self, entries: Entries) -> np.ndarray:
        """As `(x0, y0, x1, y1)`, in pixels."""
        relative, _, order = str(self.box_format).rpartition("_")
        boxes = self._numbers(entries)[..., _CORNERS[order]]
        if order == "XYWH":
            boxes[..., 2:] += boxes[..., :2]
        if relative and boxes.size:
            (image,) = entries[str(self.image_key)].bytes_list.value
            height, width = read_header(image, MAX_PIXELS).stored
            boxes *= np.array([width, height] * 2, boxes.dtype)
        return boxes

    def room(self, count: int) -> Any:
        """Where the values of so many examples are put."""
        shape: Any = self.type.shape
        if self.type == UNKNOWN_TYPE or None in shape:
            return [None] * count
        return empty((count, *shape), self.type.dtype, reuse=True)

    def column(self, values: Any) -> np.ndarray:
        if isinstance(values, np.ndarray):
            return values
        if self.type != UNKNOWN_TYPE:
            return columns.stack(values)
        is_json = self.dtype is str and self._sides
        return columns.json_column(values) if is_json else columns.objects(values)


def _for_reshape(shape: tuple[int | None, ...]) -> list[int]:
    return [-1 if side is None else side for side in shape]


class RawRecords(Source):
    """Each record as `bytes`."""

    def __init__(self, records: Records) -> None:
        self._records = records
        shards = records.shards
        self._info = Info(
            is_plain=True, is_remote=shards.is_remote, fingerprint=shards.fingerprint
        )

    def __len__(self) -> int:
        return len(self._records.shards)

    def _read(self, request: Request, pool: Pool) -> PyTree:
        column = np.empty(len(request.indices), object)
        self._each(request.indices, column.__setitem__, pool)
        return column

    def _fetch(self, request: Request, pool: Pool) -> float:
        return self._records.fetch(request.whole().indices, pool)

    def _each(
        self, indices: Indices, take: Callable[[int, bytes], None], pool: Pool
    ) -> None:
        """Call `take` with each row and its record. Threads share large records."""
        shards = self._records.shards
        at_once = _BYTES_AT_ONCE // (shards.sample_bytes + 1) + 1
        count = math.ceil(len(indices) / at_once)

        def work(rows: Indices) -> None:
            for number, own, places in shards.by_file(indices[rows]):
                records = self._records.read(number, places)
                for row, record in zip(rows[own].tolist(), records, strict=True):
                    take(row, record)

        pool.map(work, np.array_split(np.argsort(indices), count))


class Examples(RawRecords):
    """Each record as a dict of some features."""

    def __init__(self, records: Records, features: PyTree[Feature]) -> None:
        super().__init__(records)
        example_type()
        self._features = Fields.of(features)
        self._info = self._info.but(
            types=jax.tree.map(lambda own: own.type, features),
            meanings={
                name: own.meaning
                for name, own in self._features.items()
                if own.meaning != NOTHING
            },
        )

    def select(self, *fields: str | int) -> Source:
        view = copy.copy(self)
        view._features = Fields.of(pick(self._features.tree(), fields))
        view._info = self._info.but(
            types=pick(self._info.types, fields),
            meanings=renamed(self._info.meanings, fields),
        )
        return view

    def _read(self, request: Request, pool: Pool) -> PyTree:
        indices = request.indices
        features = self._features.values
        rooms = [feature.room(len(indices)) for feature in features]
        readers = [feature.reader() for feature in features]
        each = list(zip(self._features.names, readers, rooms, strict=True))
        parse = example_type().FromString

        def take(row: int, record: bytes) -> None:
            name = None
            try:
                entries = parse(record).features.feature
                for name, read, room in each:  # noqa: B007  (the error names it)
                    room[row] = read(entries)
            except MemoryError:
                raise
            except Exception as error:  # protobuf, zlib and Pillow have their own
                raise self._unfit(indices[row], name, error) from None

        self._each(indices, take, pool)
        made = map(Feature.column, features, rooms)
        return self._features.with_values(made).tree()

    def _unfit(self, index: int, name: str | None, error: Exception) -> ValueError:
        where = self._records.shards.where(index)
        if name is None:
            return ValueError(f"In sample {index}, {where} is no `tf.train.Example`.")
        return ValueError(
            f"In sample {index}, which is {where}, {describe(name)} is missing or "
            f"does not have its stated form: {printable(error)}. Leave it out with "
            f"{option('fields')}."
        )
