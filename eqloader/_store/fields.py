"""Writing one field of a store, without ever changing a value."""

import datetime
import itertools
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from .._sources.columns import Ragged, is_numeric, to_array
from .._sources.pictures import Picture
from .appending import REWRITE
from .arrays import DATA, ArrayWriter, sync_folder
from .feed import MAX_NESTING, Json, encode_json
from .manifest import NUMERIC_KINDS, FieldEntry, Kind

PALETTES = (
    "A field can keep only one. For pictures, `convert('RGB')` them first. For label "
    "maps, pass `np.asarray(image)`"
)

_COPIED_AT_ONCE = 1 << 24  # bytes
_INT64 = np.dtype(np.int64)
_UNTYPED = (bool, int, float, complex, list)  # Python's values, which have no dtype
_TIMES = (datetime.date, datetime.timedelta)
_SMALL_BYTES = 1 << 17
_SHAPE_BYTES = 64  # of a tuple that is held
_MAX_SMALL_SHAPES = 1 << 14
_RECORDED_AT_ONCE = 1 << 16  # samples; this bounds the memory for becoming ragged


def exactly_as(column: np.ndarray, dtype: np.dtype, untyped: bool) -> np.ndarray:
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


def not_storable(column: np.ndarray) -> ValueError:
    found = str(column.dtype)
    if column.size > 0:
        found += f" ({column.flat[0]!r})"
    return ValueError(
        f"it has the dtype {found}. A store holds bools, numbers of up to 64 bits, "
        "times, arrays of those, str, bytes and, in a field with no numbers, JSON"
    )


class FieldWriter:
    """Appends to a field, whose kind and dtype are those of its first value.

    Values lie end to end whatever their shapes. So a field is fixed-shape until a shape
    differs, and becomes ragged by gaining offsets and shapes, with nothing rewritten.

    A value that does not fit raises a `ValueError`, with a clause that says why.

    Args:
        folder: Where its arrays go.
        like: That field in earlier samples, whose dtype holds.
        is_settled: Whether its kind and its shape hold too, as in a growing store.

    Attributes:
        palettes: How many of its values were Pillow's indices into each palette.
        unit: That of its values, if they were times. It holds their counts.
        is_duration: Whether they were lengths of time.
    """

    def __init__(
        self, folder: Path, like: FieldEntry | None = None, is_settled: bool = False
    ) -> None:
        self._folder = folder
        self.palettes = Counter[bytes]()
        self.unit: str | None = None
        self.is_duration = False
        self._is_settled = is_settled
        self._first_dtype = None
        self._start()
        if like is not None and like["kind"] == "fixed" and not is_all_blank(like):
            self._first_dtype = np.dtype(like["arrays"]["values"]["dtype"])
        if like is not None and is_settled:
            self._kind = like["kind"]
            self._dtype = np.dtype(like["arrays"]["values"]["dtype"])
            self._shape = tuple(like["shape"])
            if self._kind == "ragged":
                self._become_ragged()
            elif self._kind != "fixed":
                self._start_offsets()

    def _start(self) -> None:
        self._arrays = {"values": ArrayWriter(self._folder / "values")}
        self._kind: Kind | None = None
        self._dtype = np.dtype(np.float32)  # this holds only if every value is `[]`
        self._shape: tuple[int | None, ...] = ()  # `None` for a side that has varied
        self._length = 0  # samples
        self._size = 0  # elements of the array of values
        self._leading_blanks = 0  # these wait for a value that sets the dtype
        self._small_shapes: set[tuple[int, ...]] = set()  # of values so far
        self._held_values = bytearray()
        self._held_shapes: list[tuple[int, ...]] = []

    def append(self, value: object) -> None:
        """Add one sample's value."""
        if type(value) is np.ndarray and self._hold(value):
            return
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
            if isinstance(value, Picture) and value.palette is not None:
                self.palettes[value.palette.tobytes()] += 1
                if len(self.palettes) > 1:
                    raise ValueError(
                        f"it has another palette than earlier ones. {PALETTES}"
                    )
            array = to_array(_in_numpy(value) if isinstance(value, _TIMES) else value)
            if not self._hold(array):
                self._append_column(array[None], type(value) in _UNTYPED)
                self._note_shape(array)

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
        self._release()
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

    def extend_stored(self, flat: Ragged) -> None:
        """Add the values of a ragged column, with no Python for each."""
        sizes = (flat.stops - flat.starts) * flat.values.itemsize
        pieces = np.cumsum(sizes) // _COPIED_AT_ONCE
        edges = [0, *(np.flatnonzero(np.diff(pieces)) + 1).tolist(), len(flat)]
        for rows in map(slice, edges, edges[1:]):
            self._extend_in_order(flat[rows].mapped(np.asarray))

    def _extend_in_order(self, flat: Ragged) -> None:
        if flat.shapes is None:
            self._extend_texts(flat)
            return
        self._release()
        changes = np.flatnonzero((flat.shapes[1:] != flat.shapes[:-1]).any(axis=1)) + 1
        # Runs of one shape go in until the field is ragged, and then all the rest.
        for first, end in itertools.pairwise([0, *changes.tolist(), len(flat.shapes)]):
            shapes = flat.shapes[first:]
            if self._kind == "ragged" and self._takes(flat.values.dtype, shapes):
                self._arrays["shapes"].extend(shapes)
                self._extend_spans(flat, first)
                return
            values = flat.values[flat.starts[first] : flat.stops[end - 1]]
            self.extend(values.reshape(end - first, *shapes[0].tolist()))

    def extend_text(self, texts: Iterable[str]) -> None:
        """Add some strings, to a field that has only those."""
        encoded = [bytes(text, "utf-8", "surrogatepass") for text in texts]
        if len(encoded) == 1:
            self._append_bytes("str", encoded[0])
            return
        sizes = np.fromiter(map(len, encoded), _INT64)
        values = np.frombuffer(b"".join(encoded), np.uint8)
        self._extend_texts(Ragged.end_to_end("str", values, sizes, None))

    def _takes(self, dtype: np.dtype, shapes: np.ndarray) -> bool:
        """Whether these samples leave the type of the ragged field as it is."""
        if dtype != self._dtype or shapes.shape[1] != len(self._shape):
            return False
        pairs = zip(shapes.T, self._shape, strict=True)
        return all(fixed is None or (sides == fixed).all() for sides, fixed in pairs)

    def _extend_texts(self, flat: Ragged) -> None:
        self._begin_bytes(flat.kind)
        if self._kind == flat.kind:
            self._extend_spans(flat, 0)
            return
        for value in flat:
            self.append(Json(value) if flat.kind == "json" else value)

    def _extend_spans(self, flat: Ragged, first: int) -> None:
        start = int(flat.starts[first])
        stop = int(flat.stops[-1])
        self._arrays["values"].extend(flat.values[start:stop])
        self._arrays["offsets"].extend(flat.stops[first:] + (self._size - start))
        self._length += len(flat.stops) - first
        self._size += stop - start

    def _hold(self, array: np.ndarray) -> bool:
        """Keep a value to write with others, if one just like it has been added."""
        shape = array.shape
        if shape not in self._small_shapes or array.dtype != self._dtype:
            return False
        self._held_values += array.tobytes()
        self._held_shapes.append(shape)
        if (
            len(self._held_values) + _SHAPE_BYTES * len(self._held_shapes)
            > _SMALL_BYTES
        ):
            self._release()
        return True

    def _note_shape(self, added: np.ndarray) -> None:
        is_small = added.nbytes < _SMALL_BYTES and self.unit is None
        if is_small and len(self._small_shapes) < _MAX_SMALL_SHAPES:
            self._small_shapes.add(added.shape)

    def _release(self) -> None:
        """Write what is held. Whatever else adds numbers has to call this first."""
        if not self._held_shapes:
            return
        if self._kind == "ragged":
            sides = np.fromiter(itertools.chain(*self._held_shapes), _INT64)
            shapes = sides.reshape(len(self._held_shapes), -1)
            self._arrays["shapes"].extend(shapes)
            self._arrays["offsets"].extend(self._size + shapes.prod(axis=1).cumsum())
        self._arrays["values"].append(self._held_values)
        self._length += len(self._held_shapes)
        self._size += len(self._held_values) // self._dtype.itemsize
        self._held_values = bytearray()
        self._held_shapes = []

    def _needs_json(self, value: object) -> bool:
        """Whether only JSON can hold `value`, and the field can still become JSON."""
        if self._kind not in (None, "str"):
            return False
        if isinstance(value, np.ndarray):
            return value.ndim > 0 and value.dtype.kind == "U"
        return value is None or (isinstance(value, list) and _holds_json(value))

    def _append_json(self, value: object) -> None:
        encoded = encode_json(value)
        if self._kind == "str" and not self._is_settled:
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

    def _begin_bytes(self, kind: Kind) -> None:
        """Become a field of this kind, if there is no sample yet."""
        if self._kind is None and self._leading_blanks == 0:
            self._kind = kind
            self._dtype = np.dtype(np.uint8)
            self._start_offsets()

    def _append_bytes(self, kind: Kind, value: bytes) -> None:
        self._begin_bytes(kind)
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
        self._release()
        if column.dtype.kind in "Mm" or (self.unit and column.size):
            column = self._counts(column)
        if not is_numeric(column.dtype):
            raise not_storable(column)
        shape = column.shape[1:]
        if self._kind is None:
            dtype = self._first_dtype
            self._begin(column.dtype if dtype is None else dtype, shape)
        if self._kind not in NUMERIC_KINDS:
            raise self._wrong_kind("numeric")
        if len(shape) != len(self._shape):
            raise ValueError(
                f"it has the shape {shape}, but earlier samples have {self._shape}. "
                "Their sizes may differ, but not their number of axes"
            )
        if column.dtype != self._dtype:
            column = exactly_as(column, self._dtype, untyped)
        if self._is_settled and _shared_sides(shape, self._shape) != self._shape:
            raise ValueError(
                f"it has the shape {shape}, but the store has {self._shape}. {REWRITE}"
            )
        if self._kind == "fixed" and shape != self._shape:
            self._become_ragged()
        if self._kind == "ragged":
            self._shape = _shared_sides(shape, self._shape)
            self._record_shapes(len(column), shape, self._size)
        self._arrays["values"].extend(column)
        self._length += len(column)
        self._size += column.size

    def _counts(self, times: np.ndarray) -> np.ndarray:
        """Times as int64, in the one unit of the field."""
        unit = None
        if times.dtype.kind in "Mm":
            if np.isnat(times).any():
                raise ValueError("it has a missing time. Fill it, or leave its row out")
            unit, _ = np.datetime_data(times.dtype)
            times = times.astype(f"{times.dtype.kind}8[{unit}]")  # not "15m"
        if unit != self.unit and self._size:
            earlier = f"times in {self.unit!r}" if self.unit else "no times"
            raise ValueError(
                f"it is {times.dtype}, but earlier samples are {earlier}. Convert "
                "every sample to one dtype"
            )
        self.unit, self.is_duration = unit, times.dtype.kind == "m"
        return times.view(_INT64)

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
        self._arrays["offsets"].extend(np.zeros(1, _INT64))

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
        self._arrays["offsets"].extend(ends)
        self._arrays["shapes"].append(sides.tobytes() * count)

    def _wrong_kind(self, kind: str) -> ValueError:
        if self._kind in ("str", "bytes", "json"):
            return ValueError(f"it is {kind}, but earlier samples are {self._kind}")
        return ValueError(f"it is {kind}, but earlier samples are numeric")


def is_all_blank(entry: FieldEntry) -> bool:
    """Whether all a field's values are `[]`, so that its dtype says nothing."""
    return entry["kind"] == "fixed" and entry["shape"] == [0]


def _in_numpy(time: Any) -> np.datetime64 | np.timedelta64:
    """One of Python's times or of pandas'. With a zone, it is in UTC."""
    if hasattr(time, "asm8"):  # pandas' may have nanoseconds
        return time.asm8
    if isinstance(time, datetime.timedelta):
        return np.timedelta64(time)
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(time)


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
