"""`open_store`."""

import mmap
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..._core.fields import UNKNOWN_TYPE, FieldType, describe
from ..._core.pool import SERIAL, Pool
from .. import columns
from ..base import Column, Columns, pick, row_numbers
from ..mapped import disk_was_read, read_ahead
from . import manifest
from .arrays import is_intact, open_array


class VaryingColumn(Column, Sequence):
    """A mapped field whose samples differ in size: ragged arrays, bytes or strings."""

    def __init__(self, entry: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._kind = entry["kind"]
        self._shape = tuple(entry["shape"])
        self._values, self._offsets = arrays["values"], arrays["offsets"]
        self._shapes = arrays.get("shapes")

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice):
            item = np.arange(*item.indices(len(self)))
        if np.ndim(item) == 0:
            return self[[operator.index(item)]][0]
        return list(columns.owned(self._read(row_numbers(item, len(self)), SERIAL)))

    def __repr__(self) -> str:
        return f"<{self._kind} field of {len(self):,} samples>"

    def _lengths(self) -> np.ndarray:
        """The size of each sample's first axis, or its number of bytes."""
        return np.diff(self._offsets) if self._shapes is None else self._shapes[:, 0]

    def _type(self) -> FieldType:
        if self._shapes is None:
            return UNKNOWN_TYPE
        return FieldType(self._values.dtype, self._shape)

    def _read(self, indices: np.ndarray, pool: Pool) -> np.ndarray:
        """A column of views into the map."""
        starts, ends = self._offsets[indices], self._offsets[indices + 1]
        width = self._values.itemsize
        large = width * (ends - starts).sum() >= len(indices) * mmap.PAGESIZE
        if large and disk_was_read():
            read_ahead(self._values, (width * starts).tolist(), (width * ends).tolist())
        values = self._values.data if self._shapes is None else self._values
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        items: list[Any] = [values[start:end] for start, end in spans]
        if self._kind == "str":
            items = [str(item, "utf-8", "surrogatepass") for item in items]
        elif self._shapes is not None and self._shapes.shape[1] > 1:
            items = list(map(np.ndarray.reshape, items, self._shapes[indices].tolist()))
        return columns.objects(items)


class Store(Columns):
    """A read-only, memory-mapped dataset. `open_store` and `write_store` return one.

    `store[i]` is a sample, `store.take(indices)` is several, and `store["label"]` is a
    whole field, still mapped. A store pickles as its path.

    Attributes:
        path: The store's folder.
        metadata: The dict that was given to `write_store`, or that `pack` made.
        classes: The name of each class number, or `None`.
        names: The file name of each sample, or `None`. They never enter a batch.
    """

    def __init__(self, path: Path, contents: dict[str, Any]) -> None:
        self.path: Path = path
        self.metadata: dict[str, Any] = contents["metadata"]
        self.classes = contents["classes"]
        self._contents = contents
        self._selections: tuple[tuple[str | int, ...], ...] = ()
        self._mapped: list[tuple[str, np.ndarray, dict[str, Any]]] = []

        entries = contents["fields"]
        self._numbers = manifest.assemble(contents["structure"], [*range(len(entries))])
        fields = {
            number: self._open(describe(name), str(number), entries[number])
            for name, number in manifest.split(self._numbers)[1]
        }
        super().__init__(jax.tree.map(fields.get, self._numbers))
        if contents["names"] is not None:
            self.names = self._open("the list of names", "names", contents["names"])

    def _open(self, label: str, folder: str, entry: dict[str, Any]) -> Any:
        arrays = {}
        for part in ("values", "offsets", "shapes"):
            if array := entry["arrays"].get(part):
                place = self.path / self._contents["data"] / folder / part
                try:
                    arrays[part] = open_array(place, array)
                except FileNotFoundError as error:
                    fault = f"{label} lacks the file {error.filename}"
                    raise manifest.damaged(self.path, fault) from None
                except ValueError as error:
                    raise manifest.damaged(self.path, f"{label} {error}") from None
                self._mapped.append((label, arrays[part], array))
        if entry["kind"] == "fixed":
            return arrays["values"]
        return VaryingColumn(entry, arrays)

    def select(self, *fields: str | int) -> "Store":
        """The same store with only these keys of a dict, or positions of a tuple."""
        view = object.__new__(Store)
        for name, value in vars(self).items():  # `copy` would reopen the path
            setattr(view, name, value)
        Columns.__init__(view, pick(self._tree, fields))
        view._numbers = pick(self._numbers, fields)
        view._selections = (*self._selections, fields)
        return view

    def verify(self) -> None:
        """Read every byte, and raise a `ValueError` that names any damaged fields."""
        bad = [
            label for label, array, entry in self._mapped if not is_intact(array, entry)
        ]
        if bad:
            listed = " and ".join(dict.fromkeys(bad))
            raise manifest.damaged(self.path, f"the checksum of {listed} is wrong")

    def _entries(self) -> dict[str, dict[str, Any]]:
        """The manifest's entry for each field, by name."""
        fields = manifest.split(self._numbers)[1]
        return {name: self._contents["fields"][number] for name, number in fields}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (str(self.path), self._selections)

    def __repr__(self) -> str:
        fields = ", ".join(
            f"{name}: {type_of(entry)}" if name else type_of(entry)
            for name, entry in self._entries().items()
        )
        return f"Store({str(self.path)!r}, {len(self):,} samples of {fields})"


def type_of(entry: dict[str, Any]) -> str:
    """A field's type for people to read, such as `float32[?,4]`."""
    if entry["kind"] in ("bytes", "str"):
        return entry["kind"]
    sides = ",".join("?" if side is None else str(side) for side in entry["shape"])
    return entry["arrays"]["values"]["dtype"] + (f"[{sides}]" if sides else "")


def open_store(path: str | os.PathLike[str]) -> Store:
    """Open a store, read-only and in a time that does not depend on its size.

    Raises:
        FileNotFoundError: If nothing is at `path`.
        ValueError: If it is not a store, is damaged, or needs a newer eqloader.
    """
    path = Path(path).expanduser().resolve()
    contents = manifest.read(path)
    while True:
        try:
            return Store(path, contents)
        except manifest.DamagedStoreError:
            # A writer may have replaced the store since we read its manifest.
            contents, earlier = manifest.read(path), contents
            if contents["data"] == earlier["data"]:
                raise


def _reopen(path: str, selections: Sequence[Sequence[str | int]]) -> Store:
    store = open_store(path)
    for fields in selections:
        store = store.select(*fields)
    return store
