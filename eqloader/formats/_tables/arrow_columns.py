"""How each type of Arrow's becomes a field."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._core.messages import option
from ..._pixels.headers import is_image_data
from ..._sources.adapters.arrow import (
    as_numbers,
    holds_files,
    innermost,
    is_bytes,
    is_list,
    is_number,
    is_regular,
    is_short_decimal,
    is_text,
    list_lengths,
    plain,
    plain_type,
    suits_json,
    time_unit,
    widened,
)
from ..._sources.file_kinds import has_image_suffix
from ..._store.feed import Json
from .._options import Options
from .categories import Coder, Decisions
from .text import Position

Values = Sequence[Any] | np.ndarray


def first_null(array: pa.Array, first: Position) -> Position | None:
    array = plain(array)
    if array.null_count == 0:
        return None
    return first.plus(int(array.is_null().to_numpy(zero_copy_only=False).argmax()))


class Converter(abc.ABC):
    """It sees all of a column if it must, and then converts it a batch at a time.

    Each method's `first` is the place of the batch's first row.
    """

    needs_survey = True

    def __init__(self, name: str) -> None:
        self.name = name

    def see(self, array: pa.Array, first: Position) -> None:  # noqa: B027
        """Note what decides the kind of the field."""

    def review(self, decisions: Decisions) -> None:  # noqa: B027
        """Say what the user has to decide."""

    def time_units(self) -> dict[str, str]:
        """The unit of each of its fields that holds times."""
        return {}

    @abc.abstractmethod
    def convert(self, array: pa.Array, first: Position) -> Values:
        """A value for each row."""


def column_for(
    field: pa.Field, feature: object, example: pa.Array, given: Options
) -> Converter:
    """`feature` is what Hugging Face says of it, and `example` holds its first rows."""
    kind = plain_type(field.type)
    if is_bytes(kind) or holds_files(kind):
        return FileConverter(field.name, _are_images(field.name, feature, example))
    return _column_of(field.name, field.type, given, widen=False)


def _column_of(
    name: str, declared: pa.DataType, given: Options, widen: bool
) -> Converter:
    kind = plain_type(declared)
    if is_number(kind) or types.is_temporal(kind) or is_short_decimal(kind):
        return Scalars(name, kind, given, widen)
    if is_bytes(kind):
        return FileConverter(name, are_images=False)
    if types.is_struct(kind) and kind.num_fields:
        parts = {
            part.name: _column_of(f"{name}.{part.name}", part.type, given, widen=True)
            for part in kind
        }
        return Struct(name, parts, suits_json(kind))
    items = innermost(kind)
    if is_list(kind) and (is_number(items) or types.is_null(items)):
        return Arrays(name, widen)
    if is_text(kind) or types.is_decimal(kind):
        return Texts(name)
    return AsJson(name, kind)


class Scalars(Converter):
    """Numbers, and times as whole numbers in their own unit."""

    def __init__(
        self, name: str, kind: pa.DataType, given: Options, widen: bool
    ) -> None:
        super().__init__(name)
        self._unit = time_unit(kind)
        self._allows_gaps = given.missing is not None
        self._widen = widen
        self._gap: Position | None = None
        self._is_exact_as_float = True

    @property
    def has_gaps(self) -> bool:
        return self._gap is not None

    def time_units(self) -> dict[str, str]:
        return {} if self._unit is None else {self.name: self._unit}

    def see(self, array: pa.Array, first: Position) -> None:
        self._gap = self._gap or first_null(array, first)
        values = as_numbers(array.drop_null())
        if values.dtype.kind in "iu" and len(values):
            with np.errstate(invalid="ignore"):
                restored = values.astype(np.float64).astype(values.dtype)
            self._is_exact_as_float &= bool((restored == values).all())

    def review(self, decisions: Decisions) -> None:
        if self._gap is None:
            return
        complaint = f"column {self.name!r} has a missing value"
        if not self._is_exact_as_float:
            complaint += ", among numbers that float64 cannot hold"
            decisions.leave_out(self.name, self._gap, complaint)
        elif not self._allows_gaps:
            decisions.gap(self._gap, complaint)

    def convert(self, array: pa.Array, first: Position) -> Values:
        if self._gap is None:
            values = as_numbers(array)
            return widened(values) if self._widen else values
        present = as_numbers(array.drop_null())
        dtype = present.dtype if present.dtype.kind == "f" else np.float64
        values = np.full(len(array), np.nan, dtype)
        values[array.is_valid().to_numpy(zero_copy_only=False)] = present
        return values


class Arrays(Converter):
    """Nested lists of numbers. With a null or an uneven row, they are kept as JSON."""

    def __init__(self, name: str, widen: bool) -> None:
        super().__init__(name)
        self._widen = widen
        self._are_arrays = True

    def see(self, array: pa.Array, first: Position) -> None:
        self._are_arrays = self._are_arrays and is_regular(plain(array))

    def convert(self, array: pa.Array, first: Position) -> Values:
        if not self._are_arrays:
            return [Json(value) for value in plain(array).to_pylist()]
        if isinstance(array, pa.FixedShapeTensorArray):
            return array.to_numpy_ndarray()
        items = plain(array)
        edges = np.arange(len(items) + 1)  # where each row starts among `items`
        sides = []
        while is_list(items.type):
            offsets = np.concatenate([[0], np.cumsum(list_lengths(items))])
            counts = np.diff(edges)
            edges = offsets[edges]
            sides.append(np.diff(edges) // np.maximum(counts, 1))
            items = plain(items.flatten())
        if types.is_null(items.type):  # every list is empty
            return plain(array).to_pylist()
        flat = as_numbers(items)
        rows = np.split(widened(flat) if self._widen else flat, edges[1:-1])
        # An empty row has no inner sides. A store gives it those of the other rows.
        return [
            row.reshape(shape) if shape[0] else row
            for row, shape in zip(rows, np.transpose(sides), strict=True)
        ]


class Texts(Converter):
    """Strings. With a null among them, they are kept as JSON."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._has_gaps = False

    def see(self, array: pa.Array, first: Position) -> None:
        self._has_gaps |= plain(array).null_count > 0

    def convert(self, array: pa.Array, first: Position) -> Values:
        texts = plain(array).cast(pa.large_string()).to_pylist()
        return list(map(Json, texts)) if self._has_gaps else texts


class AsJson(Converter):
    """Any other nesting of numbers, text and nulls."""

    def __init__(self, name: str, kind: pa.DataType) -> None:
        super().__init__(name)
        self._kind = kind
        self._first: Position | None = None

    def see(self, array: pa.Array, first: Position) -> None:
        self._first = self._first or first

    def review(self, decisions: Decisions) -> None:
        if self._first is not None and not suits_json(self._kind):
            complaint = f"no field can hold column {self.name!r}, of {self._kind}"
            decisions.leave_out(self.name, self._first, complaint)

    def convert(self, array: pa.Array, first: Position) -> Values:
        return [Json(value) for value in plain(array).to_pylist()]


class Struct(Converter):
    """A field for each part. With nulls among its numbers or itself, it is JSON."""

    def __init__(
        self, name: str, parts: Mapping[str, Converter], suits_json: bool
    ) -> None:
        super().__init__(name)
        self._parts = parts
        self._suits_json = suits_json
        self._gap: Position | None = None

    @property
    def _is_json(self) -> bool:
        parts = self._parts.values()
        has_gaps = any(isinstance(part, Scalars) and part.has_gaps for part in parts)
        return self._suits_json and (has_gaps or self._gap is not None)

    def see(self, array: pa.Array, first: Position) -> None:
        self._gap = self._gap or first_null(array, first)
        for part, own in zip(self._parts.values(), plain(array).flatten(), strict=True):
            part.see(own, first)

    def time_units(self) -> dict[str, str]:
        units = [part.time_units() for part in self._parts.values()]
        return {name: unit for own in units for name, unit in own.items()}

    def review(self, decisions: Decisions) -> None:
        if not self._is_json:
            for part in self._parts.values():
                part.review(decisions)

    def convert(self, array: pa.Array, first: Position) -> Values:
        if self._is_json:
            return [Json(value) for value in plain(array).to_pylist()]
        pairs = zip(self._parts.values(), plain(array).flatten(), strict=True)
        columns = [part.convert(own, first) for part, own in pairs]
        rows = zip(*columns, strict=True)
        return [dict(zip(self._parts, row, strict=True)) for row in rows]


class FileConverter(Converter):
    """Bytes, such as encoded images or sounds. They are too large to read twice.

    Attributes:
        are_images: If so, `pack` checks them, and a missing one counts as broken.
    """

    needs_survey = False

    def __init__(self, name: str, are_images: bool) -> None:
        super().__init__(name)
        self.are_images = are_images

    def convert(self, array: pa.Array, first: Position) -> Values:
        contents = _part(array, "bytes")
        gap = first_null(contents, first)
        if gap is not None and not self.are_images:
            raise gap.error(
                f"column {self.name!r} holds no bytes. Save the table with its files "
                f"embedded, or leave the column out with {option('fields')}"
            )
        return [value or b"" for value in contents.to_pylist()]


class Categorical(Converter):
    """Codes for distinct values.

    Attributes:
        categories: The values.
    """

    def __init__(self, name: str, given: Options) -> None:
        super().__init__(name)
        self.categories = Coder(name, given)
        self._allows_gaps = given.missing is not None
        self._gap: Position | None = None

    def see(self, array: pa.Array, first: Position) -> None:
        self._gap = self._gap or first_null(array, first)
        self._arrivals(array, first)

    def review(self, decisions: Decisions) -> None:
        if self._gap is not None and not self._allows_gaps:
            decisions.gap(self._gap, f"column {self.name!r} has a missing value")

    def convert(self, array: pa.Array, first: Position) -> Values:
        arrivals = self._arrivals(array, first)
        codes = [np.nan if x is None else self.categories.codes[x] for x in arrivals]
        return np.array(codes, np.int32 if self._gap is None else np.float64)

    def _arrivals(self, array: pa.Array, first: Position) -> list[int | None]:
        if types.is_nested(plain(array).type):
            raise first.error(
                f"column {self.name!r} has no single values. Leave it out of "
                f"{option('categorical')}"
            )
        return [
            None if value is None else self.categories.see(str(value), first.plus(row))
            for row, value in enumerate(plain(array).to_pylist())
        ]


def paths_of(array: pa.Array) -> list[str] | None:
    """The file names in a column of Hugging Face's images or sounds."""
    if not holds_files(plain_type(array.type)):
        return None
    return [path or "" for path in _part(array, "path").to_pylist()]


def _are_images(name: str, feature: object, example: pa.Array) -> bool:
    if isinstance(feature, dict) and feature.get("_type") not in (None, "Value"):
        return feature["_type"] == "Image"
    if name == "image" or any(map(has_image_suffix, paths_of(example) or ())):
        return True
    return is_image_data(_part(example, "bytes")[0].as_py() or b"")


def _part(array: pa.Array, name: str) -> pa.Array:
    array = plain(array)
    if not types.is_struct(array.type):
        return array
    return array.flatten()[array.type.get_field_index(name)]
