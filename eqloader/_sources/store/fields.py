"""Writing one field of a store, without ever changing a value."""

from pathlib import Path
from typing import Any

import numpy as np

from ..columns import is_numeric, to_array
from .arrays import ArrayWriter, sync_folder

_INT64 = np.dtype(np.int64)
_CHUNK = 1 << 16


def _is_blank(value: Any) -> bool:
    """Whether `value` is `[]`, or the array that it turns into."""
    return (
        value.shape == (0,)
        if isinstance(value, np.ndarray)
        else isinstance(value, list) and not value
    )


class FieldWriter:
    """Appends to a field, whose kind and dtype are those of its first value.

    Values lie end to end whatever their shapes. So a field is fixed-shape until a shape
    differs, and becomes ragged by gaining offsets and shapes, with nothing rewritten.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._arrays = {"values": ArrayWriter(folder / "values")}
        self._kind: str | None = None
        self._dtype: np.dtype | None = None
        self._shape: tuple[int | None, ...] = ()
        self._rows = 0
        self._size = 0
        self._waiting = 0  # empty lists, which say nothing of the dtype or the shape
        self._fallback = np.dtype(np.float32)  # the dtype if nothing else comes

    def append(self, value: Any) -> None:
        """Add one sample's value. A `ValueError` says why it does not fit."""
        if isinstance(value, str):
            self._append_bytes("str", value.encode("utf-8", "surrogatepass"))
        elif isinstance(value, bytes | bytearray | memoryview):
            self._append_bytes("bytes", bytes(value))
        elif _is_blank(value) and self._kind is None:
            self._waiting, self._fallback = (
                self._waiting + 1,
                getattr(value, "dtype", self._fallback),
            )
        else:
            array = to_array(value)
            if _is_blank(value) and self._kind in ("fixed", "ragged"):
                array = np.empty(0, self._dtype)
            untyped = type(value) in (bool, int, float, complex, list)
            if _is_blank(value) and len(self._shape) > 1:
                array = array.reshape(0, *(side or 0 for side in self._shape[1:]))
            self._append_arrays(array[None], untyped)

    def extend(self, column: np.ndarray) -> None:
        """Add the rows of a numeric column."""
        if column.shape[1:] == (0,):
            for row in column:
                self.append(row)
        else:
            self._append_arrays(to_array(column), untyped=False)

    def _append_bytes(self, kind: str, value: bytes) -> None:
        if self._kind is None and not self._waiting:
            self._kind, self._dtype = kind, np.dtype(np.uint8)
            self._start_offsets()
        if kind != self._kind:
            raise ValueError(f"it is {kind}, but earlier samples are {self._held}")
        self._arrays["values"].append(value)
        self._rows += 1
        self._size += len(value)
        self._arrays["offsets"].append(self._size.to_bytes(8, "little"))

    def _append_arrays(self, rows: np.ndarray, untyped: bool) -> None:
        if not is_numeric(rows.dtype):
            example = f" ({rows.flat[0]!r})" if rows.size else ""
            raise ValueError(
                f"it has the dtype {rows.dtype}{example}. A store holds bools, numbers "
                "of up to 64 bits, arrays of those, str and bytes"
            )
        shape = rows.shape[1:]
        if self._kind is None:
            self._begin(rows.dtype, shape)
        if self._kind not in ("fixed", "ragged"):
            raise ValueError(f"it is numeric, but earlier samples are {self._held}")
        if len(shape) != len(self._shape):
            raise ValueError(
                f"it has the shape {shape}, but earlier samples have {self._shape}. "
                "Their sizes may differ, but not their number of axes"
            )
        rows = self._cast(rows, untyped)
        if self._kind == "fixed" and shape != self._shape:
            self._become_ragged()
        if self._kind == "ragged":
            sides = zip(shape, self._shape, strict=True)
            self._shape = tuple(new if new == old else None for new, old in sides)
            self._record(len(rows), shape, self._size)
        self._arrays["values"].append(rows)
        self._rows += len(rows)
        self._size += rows.size

    def _begin(self, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self._kind, self._dtype, self._shape = "fixed", dtype, shape
        if self._waiting:
            self._rows, self._shape = self._waiting, (0, *shape[1:])

    def _cast(self, rows: np.ndarray, untyped: bool) -> np.ndarray:
        """Python's numbers may take the field's dtype, and NumPy's may widen to it."""
        assert self._dtype is not None
        if rows.dtype == self._dtype:
            return rows
        narrows = rows.dtype.kind == "c" or self._dtype.kind == "b"
        if (untyped and not narrows) or np.can_cast(rows.dtype, self._dtype):
            with np.errstate(all="ignore"):
                cast = rows.astype(self._dtype)
                back = (cast if rows.dtype.kind == "c" else np.real(cast)).astype(
                    rows.dtype
                )
            same = (back == rows) & ((np.real(cast) < 0) == (np.real(rows) < 0))
            if (same | ((cast != cast) & (rows != rows))).all():
                return cast
        elif rows.size == 0:
            return np.empty(rows.shape, self._dtype)
        value = f" ({rows.item()!r})" if rows.size == 1 else ""
        raise ValueError(
            f"it is {rows.dtype}{value}, which does not fit the {self._dtype} of "
            "earlier samples. Convert every sample to one dtype"
        )

    def _start_offsets(self) -> None:
        self._arrays["offsets"] = ArrayWriter(self._folder / "offsets")
        self._arrays["offsets"].append(np.zeros(1, _INT64))

    def _become_ragged(self) -> None:
        self._kind = "ragged"
        self._start_offsets()
        self._arrays["shapes"] = ArrayWriter(self._folder / "shapes")
        shape = tuple(side or 0 for side in self._shape)
        for first in range(0, self._rows, _CHUNK):
            count = min(_CHUNK, self._rows - first)
            self._record(count, shape, first * (self._size // self._rows))

    def _record(self, count: int, shape: tuple[int, ...], offset: int) -> None:
        """Note `count` samples of one shape, the first of them at `offset`."""
        sides = np.array(shape, _INT64)
        ends = offset + sides.prod() * np.arange(1, count + 1, dtype=_INT64)
        self._arrays["offsets"].append(ends)
        self._arrays["shapes"].append(sides.tobytes() * count)

    @property
    def _held(self) -> str:
        return self._kind if self._kind in ("str", "bytes") else "numeric"

    def finish(self) -> dict[str, Any]:
        """Make the field durable, and return its entry in the manifest."""
        if self._dtype is None:
            self._begin(self._fallback, (0,))
        fixed = self._kind == "fixed"
        layout: dict[str, Any] = {
            "values": (
                self._dtype,
                (self._rows, *self._shape) if fixed else (self._size,),
            ),
            "offsets": (_INT64, (self._rows + 1,)),
            "shapes": (_INT64, (self._rows, len(self._shape))),
        }
        arrays = {name: w.finish(*layout[name]) for name, w in self._arrays.items()}
        sync_folder(self._folder)
        return {"kind": self._kind, "shape": list(self._shape), "arrays": arrays}

    def abandon(self) -> None:
        for writer in self._arrays.values():
            writer.abandon()
