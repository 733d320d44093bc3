"""Writing one field of a store, without ever changing a value."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from types import NoneType

import numpy as np

from ..columns import is_numeric, to_array
from .arrays import DATA, ArrayWriter, sync_folder
from .feed import MAX_NESTING, Json, encode_json
from .manifest import NUMERIC_KINDS, FieldEntry, Kind

_INT64 = np.dtype(np.int64)
_UNTYPED = (bool, int, float, complex, list)  # Python's values, which have no dtype
_RECORDED_AT_ONCE = 1 << 16  # samples; this bounds the memory for becoming ragged


class FieldWriter:
    """Appends to a field, whose kind and dtype are those of its first value.

    Values lie end to end whatever their shapes. So a field is fixed-shape until a shape
    differs, and becomes ragged by gaining offsets and shapes, with nothing rewritten.

    A value that does not fit raises a `ValueError`, with a clause that says why.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start()

    def _start(self) -> None:
        self._arrays = {"values": ArrayWriter(self._folder / "values")}
        self._kind: Kind | None = None
        self._dtype = np.dtype(np.float32)  # this holds only if every value is `[]`
        self._shape: tuple[int | None, ...] = ()  # `None` for a side that has varied
        self._length = 0  # samples
        self._size = 0  # elements of the array of values
        self._leading_blanks = 0  # these wait for a value that sets the dtype

    def append(self, value: object) -> None:
        """Add one sample's value."""
        if isinstance(value, Json):
            self._append_json(value.value)
        elif self._kind == "json" or self._needs_json(value):
            self._append_json(value)
        elif isinstance(value, str):
            self._append_bytes("str", value.encode("utf-8", "surrogatepass"))
        elif isinstance(value, bytes | bytearray | memoryview):
            self._append_bytes("bytes", bytes(value))
        elif _is_blank(value):
            self._append_blank(value)
        else:
            self._append_column(to_array(value)[None], type(value) in _UNTYPED)

    def extend(self, column: np.ndarray) -> None:
        """Add the values in a numeric column."""
        if self._kind == "json":
            for value in column:
                self._append_json(value)
        elif column.shape[1:] == (0,):
            for value in column:
                self._append_blank(value)
        else:
            self._append_column(to_array(column), untyped=False)

    def finish(self) -> FieldEntry:
        """Make the field durable, and return its entry in the manifest."""
        if self._kind is None:
            self._begin(self._dtype, (0,))
        assert self._kind is not None
        values_shape = (self._size,)
        if self._kind == "fixed":
            values_shape = (self._length, *_smallest_shape(self._shape))
        arrays = {"values": self._arrays["values"].finish(self._dtype, values_shape)}
        if offsets := self._arrays.get("offsets"):
            arrays["offsets"] = offsets.finish(_INT64, (self._length + 1,))
        if shapes := self._arrays.get("shapes"):
            arrays["shapes"] = shapes.finish(_INT64, (self._length, len(self._shape)))
        sync_folder(self._folder)
        return FieldEntry(kind=self._kind, shape=list(self._shape), arrays=arrays)

    def abandon(self) -> None:
        """Close the files, whether or not the field was finished."""
        for array in self._arrays.values():
            array.abandon()

    def _needs_json(self, value: object) -> bool:
        """Whether only JSON can hold `value`, and the field can still become JSON."""
        if self._kind not in (None, "str"):
            return False
        if isinstance(value, np.ndarray):
            return value.ndim > 0 and value.dtype.kind == "U"
        return value is None or (isinstance(value, list) and _holds_json(value))

    def _append_json(self, value: object) -> None:
        encoded = encode_json(value)
        if self._kind == "str":
            self._rewrite_text_as_json()
        if self._kind is None:
            blanks = self._leading_blanks
            self._leading_blanks = 0
            for _ in range(blanks):
                self._append_bytes("json", b"[]")
        self._append_bytes("json", encoded)

    def _rewrite_text_as_json(self) -> None:
        """Start again, and add the strings so far as JSON. It happens at most once."""
        for array in self._arrays.values():
            array.close()
        earlier = self._folder.rename(self._folder.with_suffix(".text"))
        self._start()
        with (
            open(earlier / "values" / DATA, "rb") as texts,
            open(earlier / "offsets" / DATA, "rb") as offsets,
        ):
            offsets.seek(_INT64.itemsize)
            while end := offsets.read(_INT64.itemsize):
                text = texts.read(int.from_bytes(end, "little") - texts.tell())
                self._append_json(text.decode("utf-8", "surrogatepass"))
        shutil.rmtree(earlier)

    def _append_bytes(self, kind: Kind, value: bytes) -> None:
        if self._kind is None and self._leading_blanks == 0:
            self._kind = kind
            self._dtype = np.dtype(np.uint8)
            self._start_offsets()
        if kind != self._kind:
            raise self._wrong_kind(kind)
        self._arrays["values"].append(value)
        self._length += 1
        self._size += len(value)
        self._arrays["offsets"].append(self._size.to_bytes(_INT64.itemsize, "little"))

    def _append_blank(self, value: object) -> None:
        """Add an empty list, which takes its dtype and its axes from other samples."""
        if self._kind is None:
            self._leading_blanks += 1
            if isinstance(value, np.ndarray):
                self._dtype = value.dtype
            return
        if self._kind in NUMERIC_KINDS:
            value = np.empty((0, *_smallest_shape(self._shape[1:])), self._dtype)
        self._append_column(to_array(value)[None], untyped=False)

    def _append_column(self, column: np.ndarray, untyped: bool) -> None:
        """Add samples of one shape. `untyped` says that NumPy guessed their dtype."""
        if not is_numeric(column.dtype):
            raise _not_storable(column)
        shape = column.shape[1:]
        if self._kind is None:
            self._begin(column.dtype, shape)
        if self._kind not in NUMERIC_KINDS:
            raise self._wrong_kind("numeric")
        if len(shape) != len(self._shape):
            raise ValueError(
                f"it has the shape {shape}, but earlier samples have {self._shape}. "
                "Their sizes may differ, but not their number of axes"
            )
        if column.dtype != self._dtype:
            column = _cast(column, self._dtype, untyped)
        if self._kind == "fixed" and shape != self._shape:
            self._become_ragged()
        if self._kind == "ragged":
            self._shape = _shared_sides(shape, self._shape)
            self._record_shapes(len(column), shape, self._size)
        self._arrays["values"].append(column)
        self._length += len(column)
        self._size += column.size

    def _begin(self, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        """Become a numeric field, of which any blanks so far are the first samples."""
        self._kind = "fixed"
        self._dtype = dtype
        self._shape = shape
        if self._leading_blanks > 0:
            self._length = self._leading_blanks
            self._shape = (0, *shape[1:])

    def _start_offsets(self) -> None:
        self._arrays["offsets"] = ArrayWriter(self._folder / "offsets")
        self._arrays["offsets"].append(np.zeros(1, _INT64))

    def _become_ragged(self) -> None:
        """Write offsets and shapes for the samples so far, which all have one shape."""
        self._kind = "ragged"
        self._start_offsets()
        self._arrays["shapes"] = ArrayWriter(self._folder / "shapes")
        shape = _smallest_shape(self._shape)
        for first in range(0, self._length, _RECORDED_AT_ONCE):
            count = min(_RECORDED_AT_ONCE, self._length - first)
            sample_size = self._size // self._length
            self._record_shapes(count, shape, first * sample_size)

    def _record_shapes(self, count: int, shape: tuple[int, ...], offset: int) -> None:
        """Note `count` samples of one shape, the first of them at `offset`."""
        sides = np.array(shape, _INT64)
        ends = offset + sides.prod() * np.arange(1, count + 1, dtype=_INT64)
        self._arrays["offsets"].append(ends)
        self._arrays["shapes"].append(sides.tobytes() * count)

    def _wrong_kind(self, kind: str) -> ValueError:
        if self._kind in ("str", "bytes", "json"):
            return ValueError(f"it is {kind}, but earlier samples are {self._kind}")
        return ValueError(f"it is {kind}, but earlier samples are numeric")


def _holds_json(items: list[object]) -> bool:
    """Whether nested lists hold any text, dict or `None`, as an array cannot."""
    pending = [items]
    for _ in range(MAX_NESTING):
        types = {type(item) for inner in pending for item in inner}
        if any(issubclass(kind, str | dict | NoneType) for kind in types):
            return True
        if list not in types:
            break
        pending = [x for inner in pending for x in inner if isinstance(x, list)]
    return False


def _is_blank(value: object) -> bool:
    """Whether `value` is `[]`, or the array that it turns into."""
    if isinstance(value, np.ndarray):
        return value.shape == (0,)
    return isinstance(value, list) and not value


def _smallest_shape(shape: Sequence[int | None]) -> tuple[int, ...]:
    """`shape` with 0 for each side that varies."""
    return tuple(side or 0 for side in shape)


def _shared_sides(
    shape: tuple[int, ...], earlier: tuple[int | None, ...]
) -> tuple[int | None, ...]:
    """`earlier`, with `None` for each side in which `shape` differs."""
    shared = list(earlier)
    for axis, side in enumerate(shape):
        if side != earlier[axis]:
            shared[axis] = None
    return tuple(shared)


def _cast(column: np.ndarray, dtype: np.dtype, untyped: bool) -> np.ndarray:
    """Python's numbers may take the field's dtype, and NumPy's may widen to it."""
    changes_meaning = column.dtype.kind == "c" or dtype.kind == "b"
    if (untyped and not changes_meaning) or np.can_cast(column.dtype, dtype):
        with np.errstate(all="ignore"):
            cast = column.astype(dtype)
            if _has_same_values(cast, column):
                return cast
    elif column.size == 0:
        return np.empty(column.shape, dtype)
    found = str(column.dtype)
    if column.size == 1:
        found += f" ({column.item()!r})"
    raise ValueError(
        f"it is {found}, which does not fit the {dtype} of earlier samples. Convert "
        "every sample to one dtype"
    )


def _has_same_values(cast: np.ndarray, original: np.ndarray) -> bool:
    if original.dtype.kind == "c":
        restored = cast.astype(original.dtype)
    else:
        restored = np.real(cast).astype(original.dtype)
    # The way back is not proof enough: -1 survives a trip through uint64.
    same_sign = (np.real(cast) < 0) == (np.real(original) < 0)
    both_nan = (cast != cast) & (original != original)
    is_same = ((restored == original) & same_sign) | both_nan
    return bool(is_same.all())


def _not_storable(column: np.ndarray) -> ValueError:
    found = str(column.dtype)
    if column.size > 0:
        found += f" ({column.flat[0]!r})"
    return ValueError(
        f"it has the dtype {found}. A store holds bools, numbers of up to 64 bits, "
        "arrays of those, str, bytes and, in a field with no numeric samples, JSON"
    )
