"""How each type of Arrow's becomes a column, whichever format it was read from."""

import abc
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._core.messages import few, option
from ..._pixels.headers import is_image_data
from ..._sources.adapters import arrow
from ..._sources.adapters.arrow import plain, plain_type
from ..._sources.arrow_text import compute
from ..._sources.columns import Ragged
from ..._sources.file_kinds import composed, has_image_suffix
from ..._store.feed import encode_json
from .._options import Options
from .base import EXACT_IN_FLOAT32, Decisions, Place, Places, first_gap

Column = Any  # an array, a `Ragged`, or a dict of those

_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_WHOLE_AS_FLOAT = re.compile(r"-?[0-9]+\.0")
_CLASS_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")


class Converter(abc.ABC):
    """It sees all of a column if it must, and then converts it a batch at a time.

    Attributes:
        gap: The place of the first null.
        needs_survey: Whether it has to see a column that is known to have no null.
    """

    needs_survey = True

    def __init__(self, name: str, given: Options) -> None:
        self.name = name
        self.gap: Place | None = None
        self._given = given

    def see(self, array: pa.Array, places: Places) -> None:
        """Note what decides the kind of the field."""
        self.gap = self.gap or first_gap(plain(array), places)

    def settle(self, decisions: Decisions) -> None:  # noqa: B027
        """Say what the user has to decide."""

    def time_units(self) -> dict[str, str]:
        """The unit of each of its fields that holds times."""
        return {}

    @abc.abstractmethod
    def convert(self, array: pa.Array, places: Places) -> Column: ...


def converter_for(
    name: str, declared: pa.DataType, given: Options, widen: bool = False
) -> Converter:
    """With `widen`, numbers get the dtypes that Python's do."""
    kind = plain_type(declared)
    if arrow.is_number(kind) or types.is_temporal(kind) or arrow.is_short_decimal(kind):
        return Numbers(name, given, kind, widen)
    if arrow.is_bytes(kind):
        return Files(name, given, are_images=False)
    if types.is_struct(kind) and kind.num_fields:
        return Struct(name, given, kind)
    items = arrow.innermost(kind)
    if arrow.is_list(kind) and (arrow.is_number(items) or types.is_null(items)):
        return Arrays(name, given, widen)
    if arrow.is_text(kind) or types.is_decimal(kind):
        return Texts(name, given)
    return AsJson(name, given, kind)


class Scalars(Converter):
    """A number for each row, which can be stacked with others.

    Attributes:
        dtype: After `settle`, the field's.
        low, high: The range of its whole numbers.
        inexact: For each float that would change one of those, the place of the first.
    """

    dtype: np.dtype
    low = high = 0
    is_whole = True

    def __init__(self, name: str, given: Options) -> None:
        super().__init__(name, given)
        self.inexact: dict[type, Place] = {}

    def settle(self, decisions: Decisions) -> None:
        if self.gap is None:
            return
        complaint = f"column {self.name!r} has a missing value"
        self.dtype = np.dtype(np.float64) if self.is_whole else self.dtype
        if np.float64 in self.inexact:
            complaint += ", among numbers that float64 cannot hold"
            decisions.leave_out(self.name, self.gap, complaint)
        elif self._given.missing is None:
            decisions.add(self.gap, complaint, missing="nan")

    def adopt(self, theirs: np.dtype | None) -> None:
        """Take the dtype of other data, unless that would change a value."""
        if theirs is not None and holds(theirs, [self]):
            self.dtype = theirs


def holds(dtype: np.dtype, columns: Sequence[Scalars]) -> bool:
    """Whether `dtype` keeps every value of the columns."""
    if dtype.kind == "f":
        return (
            all(
                dtype.type not in own.inexact if own.is_whole else own.dtype <= dtype
                for own in columns
            )
            and dtype.itemsize > 2
        )
    if dtype.kind not in "iu" or any(own.gap or not own.is_whole for own in columns):
        return False
    limits = np.iinfo(dtype)
    return all(limits.min <= own.low and own.high <= limits.max for own in columns)


class Numbers(Scalars):
    """Numbers, and times as whole numbers in their own unit or in other data's."""

    def __init__(
        self, name: str, given: Options, kind: pa.DataType, widen: bool
    ) -> None:
        super().__init__(name, given)
        example = arrow.as_numbers(pa.array([], kind))
        self.dtype = (arrow.widened(example) if widen else example).dtype
        self.is_whole = self.dtype.kind in "biu"
        self._own_unit = self._unit = arrow.time_unit(kind)
        if self._unit is not None:
            self._unit = given.unit_of(name) or self._unit
        self.needs_survey = given.like is not None
        self._too_fine: Place | None = None

    def time_units(self) -> dict[str, str]:
        return {} if self._unit is None else {self.name: self._unit}

    def _values(self, array: pa.Array) -> np.ndarray:
        """With 0 for a null, unless they are floats."""
        array = plain(array)
        if types.is_temporal(array.type):
            array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
        if self.is_whole and array.null_count:
            array = array.fill_null(pa.scalar(0).cast(array.type))
        return arrow.as_numbers(array)

    def _in_unit(self, values: np.ndarray) -> np.ndarray:
        if self._unit == self._own_unit:
            return values
        return _recounted(values, self._own_unit, self._unit)

    def see(self, array: pa.Array, places: Places) -> None:
        super().see(array, places)
        if array.type == pa.uint8():  # as pixels are
            self.high = 255
        if not self.is_whole or array.type == pa.uint8():
            return
        own = self._values(array)
        values = self._in_unit(own)
        if values is not own:
            restored = _recounted(values, self._unit, self._own_unit)
            self._too_fine = self._too_fine or _first(restored != own, places)
        low, high = int(values.min()), int(values.max())
        self.low, self.high = min(self.low, low), max(self.high, high)
        for kind in (np.float32, np.float64):
            if max(-low, high) > EXACT_IN_FLOAT32 and kind not in self.inexact:
                with np.errstate(invalid="ignore"):
                    differs = values.astype(kind).astype(values.dtype) != values
                if place := _first(differs, places):
                    self.inexact[kind] = place

    def settle(self, decisions: Decisions) -> None:
        super().settle(decisions)
        if self._too_fine is not None:
            complaint = (
                f"column {self.name!r} has a time that does not fit the unit "
                f"{self._unit!r} of the training data"
            )
            decisions.leave_out(self.name, self._too_fine, complaint)

    def convert(self, array: pa.Array, places: Places) -> np.ndarray:
        values = self._in_unit(self._values(array)).astype(self.dtype, copy=False)
        if not self.is_whole or not plain(array).null_count:
            return values
        if self.gap is None:
            raise places(0).error("the file's statistics hide a null. Save it again")
        return np.where(np.asarray(plain(array).is_valid()), values, np.nan)


def _recounted(values: np.ndarray, unit: str | None, new: str | None) -> np.ndarray:
    old_length, new_length = _NANOSECONDS[unit or ""], _NANOSECONDS[new or ""]
    if old_length > new_length:
        return values.astype(np.int64) * (old_length // new_length)
    return values.astype(np.int64) // (new_length // old_length)


def _first(flags: np.ndarray, places: Places) -> Place | None:
    row = int(flags.argmax())
    return partial(places, row) if flags[row] else None


class Codes(Scalars):
    """Codes for distinct values: in sorted order, an ordered type's, or other data's.

    Attributes:
        values: After `settle`, the one of each code. Labels that are numbers have none.
    """

    def __init__(self, name: str, given: Options, known: Sequence[str] | None) -> None:
        super().__init__(name, given)
        self.dtype = np.dtype(np.int32)
        self.values = None if known is None else list(known)
        self._first: dict[object, Place] = {}
        self._ordered: dict[str, None] = {}
        self._code_of: dict[object, int] = {}

    def see(self, array: pa.Array, places: Places) -> None:
        if types.is_nested(plain_type(array.type)):
            raise places(0).error(
                f"column {self.name!r} has no single values. Leave it out of "
                f"{option('categorical')}"
            )
        if getattr(array.type, "ordered", False):
            own = dict.fromkeys(map(_name, array.dictionary.to_pylist()))
            # One shard may lack some of another's.
            has_all = own.keys() >= self._ordered.keys()
            self._ordered = own if has_all else self._ordered | own
        values, indices = _encoded(array)
        rows = np.full(len(values), -1)  # the first of each value
        rows[indices[::-1]] = np.arange(len(indices))[::-1]
        for at in np.argsort(rows)[np.count_nonzero(rows < 0) :].tolist():
            if values[at] not in self._first:
                self._first[values[at]] = partial(places, int(rows[at]))
        gap = self._first.pop(None, None)
        self.gap = self.gap or gap

    def settle(self, decisions: Decisions) -> None:
        super().settle(decisions)
        names = {value: _name(value) for value in self._first}
        if self.values is None:
            others = set(names.values()) - self._ordered.keys()
            self.values = [*self._ordered, *in_order(others)]
        codes = {_name(name): code for code, name in enumerate(self.values)}
        if len(codes) < len(self.values):
            raise ValueError("The list of classes names one of them twice.")
        self.high = len(codes)
        self._code_of = {value: codes.get(names[value], self.high) for value in names}
        unknown = [value for value in names if names[value] not in codes]
        if unknown and self._given.unknown is None:
            complaint = (
                f"column {self.name!r} holds {names[unknown[0]]!r}, which is not among "
                f"the values {few(self.values)} of {self._given.source_of_codes}"
            )
            if isinstance(self, Labels) and len(unknown) == len(codes) == len(names):
                own = option("classes", in_order(list(names.values())))
                complaint += f" (for other spellings of those labels, pass {own})"
            decisions.add(self._first[unknown[0]], complaint, unknown="extra")

    def convert(self, array: pa.Array, places: Places) -> np.ndarray:
        values, indices = _encoded(array)
        gap = 0 if self.gap is None else np.nan
        return np.array([self._code_of.get(x, gap) for x in values], self.dtype)[
            indices
        ]


class Labels(Codes):
    """With `may_be_numbers`, whole labels stay so, unless a class is a numeral."""

    def __init__(self, name: str, given: Options, may_be_numbers: bool) -> None:
        super().__init__(name, given, given.classes)
        self._may_be_numbers = may_be_numbers

    def settle(self, decisions: Decisions) -> None:
        if self.gap is not None:
            raise decisions.missing_label(self.gap)
        names = {value: _name(value) for value in self._first}
        are_whole = all(map(_CLASS_NUMBER.fullmatch, names.values()))
        listed = set(map(_name, self.values or ()))
        are_names = listed >= {*names.values()} or any(
            map(_CLASS_NUMBER.fullmatch, listed)
        )
        if are_names or not (are_whole and self._may_be_numbers):
            like = self._given.like
            if self.values is None and like is not None and "label" in like.types:
                self.values = []  # the training data's labels are numbers
            return super().settle(decisions)
        self._code_of = {value: int(name) for value, name in names.items()}
        self.low, self.high = min(self._code_of.values()), max(self._code_of.values())
        self.dtype = self.dtype if holds(self.dtype, [self]) else np.dtype(np.int64)
        count = len(self.values or ())
        unknown = [x for x, code in self._code_of.items() if not 0 <= code < count]
        if self.values is not None and unknown:
            self._code_of |= dict.fromkeys(unknown, count)
            if self._given.unknown is None:
                complaint = f"there is no class {unknown[0]} among the {count} given"
                decisions.add(self._first[unknown[0]], complaint, unknown="extra")


def _encoded(array: pa.Array) -> tuple[list[object], np.ndarray]:
    """Some values, with `None` for a gap, and the place of each row's among them."""
    if not types.is_dictionary(array.type):
        array = plain(array)
        array = (
            array.cast(pa.string()) if types.is_null(array.type) else array
        ).dictionary_encode()
    values = [
        value if value == value else None for value in array.dictionary.to_pylist()
    ]
    return [*values, None], array.indices.cast(pa.int32()).fill_null(
        len(values)
    ).to_numpy()


def _name(value: object) -> str:
    if isinstance(value, bytes):  # as JSON's values of mixed kinds are kept
        value = value.decode(errors="replace").strip('"')
    name = composed(str(value))
    is_whole = _WHOLE_AS_FLOAT.fullmatch(name)  # as pandas writes a column with a gap
    return name.removesuffix(".0") if is_whole else name


def in_order(values: Collection[str]) -> list[str]:
    """Sorted, and by value if all are whole numbers."""
    if all(value.isascii() and value.isdigit() for value in values):
        return sorted(values, key=lambda x: (len(x.lstrip("0")), x.lstrip("0"), x))
    if all(map(_CLASS_NUMBER.fullmatch, values)):
        return sorted(values, key=int)
    return sorted(values)


class Arrays(Converter):
    """Nested lists of numbers. With a null or an uneven row, they are kept as JSON."""

    def __init__(self, name: str, given: Options, widen: bool) -> None:
        super().__init__(name, given)
        self._widen = widen
        self._are_arrays = True
        self._sides: np.ndarray | None = None  # of the first row that is not empty

    def see(self, array: pa.Array, places: Places) -> None:
        self._are_arrays = self._are_arrays and arrow.is_regular(plain(array))
        if self._are_arrays and self._sides is None:
            shapes = np.asarray(arrow.as_ragged(array).shapes)
            self._sides = next(iter(shapes[shapes[:, 0] > 0]), None)

    def convert(self, array: pa.Array, places: Places) -> Ragged:
        if not self._are_arrays:
            return as_json(array)
        if self._given.access.in_place and not arrow.is_regular(plain(array)):
            raise places(0).error(
                f"from here on, column {self.name!r} has nulls or uneven lists. Leave "
                f"it out with {option('fields')}, or pack the table"
            )
        column = arrow.as_ragged(array)
        if self._sides is not None and column.shapes is not None:
            column.shapes[column.shapes[:, 0] == 0, 1:] = self._sides[1:]
        theirs = self._given.dtype_of(self.name)
        if theirs is not None and (
            self._sides is None or np.can_cast(column.values.dtype, theirs)
        ):
            return column.mapped(lambda values: values.astype(theirs))
        return column.mapped(arrow.widened) if self._widen else column


class Texts(Converter):
    """Strings. With a null among them, they are kept as JSON."""

    needs_survey = False

    def convert(self, array: pa.Array, places: Places) -> Ragged:
        texts = plain(array).cast(pa.large_string())
        if self.gap is not None:
            return as_json(texts)
        if texts.null_count:
            raise places(0).error("the file's statistics hide a null. Save it again")
        return arrow.as_ragged(texts)


class AsJson(Converter):
    """Any other nesting of numbers, text and nulls. With no `kind`, it is encoded."""

    def __init__(self, name: str, given: Options, kind: pa.DataType | None) -> None:
        super().__init__(name, given)
        self._kind = kind
        self._start: Place | None = None

    def see(self, array: pa.Array, places: Places) -> None:
        self._start = self._start or partial(places, 0)

    def settle(self, decisions: Decisions) -> None:
        if self._start and self._kind is not None and not arrow.suits_json(self._kind):
            complaint = f"no field can hold column {self.name!r}, of {self._kind}"
            decisions.leave_out(self.name, self._start, complaint)

    def convert(self, array: pa.Array, places: Places) -> Ragged:
        return as_json(array) if self._kind is not None else _json_column(array)


def as_json(array: pa.Array) -> Ragged:
    array = plain(array)
    if not arrow.is_text(array.type):
        return _json_column(pa.array(map(encode_json, array.to_pylist()), pa.binary()))
    # Most text needs only its quotation marks.
    texts = array.cast(pa.large_string()).view(pa.large_binary())
    mark, nothing = (pa.scalar(own, texts.type) for own in (b'"', b""))
    quoted = compute.binary_join_element_wise(mark, texts, mark, nothing)
    is_odd = compute.match_substring_regex(texts, r'[\x00-\x1f"\\]').fill_null(False)
    odd = (x.decode("utf-8", "surrogatepass") for x in texts.filter(is_odd).to_pylist())
    escaped = pa.array(map(encode_json, odd), texts.type)
    return _json_column(compute.replace_with_mask(quoted, is_odd, escaped))


def _json_column(texts: pa.Array) -> Ragged:
    return dataclasses.replace(arrow.as_ragged(texts.fill_null(b"null")), kind="json")


class Struct(Converter):
    """A field for each part. With nulls among its numbers or itself, it is JSON."""

    def __init__(self, name: str, given: Options, kind: pa.DataType) -> None:
        super().__init__(name, given)
        self._suits_json = arrow.suits_json(kind)
        self._parts: Mapping[str, Converter] = {
            part.name: converter_for(f"{name}.{part.name}", part.type, given, True)
            for part in kind
        }

    @property
    def _is_json(self) -> bool:
        has_gaps = any(isinstance(x, Numbers) and x.gap for x in self._parts.values())
        return self._suits_json and (has_gaps or self.gap is not None)

    def see(self, array: pa.Array, places: Places) -> None:
        super().see(array, places)
        for part, own in zip(self._parts.values(), plain(array).flatten(), strict=True):
            part.see(own, places)

    def time_units(self) -> dict[str, str]:
        units = [part.time_units() for part in self._parts.values()]
        return {name: unit for own in units for name, unit in own.items()}

    def settle(self, decisions: Decisions) -> None:
        for part in () if self._is_json else self._parts.values():
            part.settle(decisions)

    def convert(self, array: pa.Array, places: Places) -> Column:
        if self._is_json:
            return as_json(array)
        pairs = zip(self._parts.items(), plain(array).flatten(), strict=True)
        return {name: part.convert(own, places) for (name, part), own in pairs}


class Files(Converter):
    """Bytes, such as encoded images or sounds. They are too large to read twice.

    Attributes:
        are_images: If so, `pack` checks them, and a missing one counts as broken.
    """

    def __init__(self, name: str, given: Options, are_images: bool) -> None:
        super().__init__(name, given)
        self.are_images = are_images

    def convert(self, array: pa.Array, places: Places) -> Ragged:
        contents = _part(array, "bytes").cast(pa.large_binary())
        gap = first_gap(contents, places)
        if gap is not None and not self.are_images:
            raise gap().error(
                f"column {self.name!r} holds no bytes. Save the table with its files "
                f"embedded, or leave the column out with {option('fields')}"
            )
        return arrow.as_ragged(contents.fill_null(b""))


def paths_of(array: pa.Array) -> list[str] | None:
    """The file names in a column of Hugging Face's images or sounds."""
    if not arrow.holds_files(plain_type(array.type)):
        return None
    return [path or "" for path in _part(array, "path").to_pylist()]


def are_images(name: str, feature: object, example: pa.Array) -> bool:
    """`feature` is what Hugging Face says of a column of files."""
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
