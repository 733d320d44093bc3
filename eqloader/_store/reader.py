"""Opening a store."""

import copy
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.fields import Fields
from .._sources.base import Info, pick
from .._sources.meanings import NOTHING
from .._sources.views.numbering import LazyField, Numbering
from .._sources.views.renumbered import Renumbered
from . import manifest
from .manifest import FieldEntry, split
from .parts import StoreParts, field_numbers, opened_parts, type_of
from .places import place_of
from .stored import MappedArray

_FIELDS_SHOWN = 12
_VALUES_AT_ONCE = 64
_Selections = tuple[tuple[str | int, ...], ...]  # the arguments of each `select` so far


class Store(Renumbered):
    """A read-only dataset, mapped or at a URL. `open_store` and `write_store` give one.

    It is a `Source`: `store[i]` is a sample, `store.take(indices)` is several, and
    `store["label"]` is a whole field. That is still mapped, unless the store has been
    appended to or is at a URL. A store pickles as its path.

    Each page of the data is compared with its checksum when it is first read, and
    damage raises a `ValueError`. So `store["image"]` reads that whole field once, while
    `store.select("image")` reads nothing.

    Attributes:
        path: The store's folder. For a URL, it is a `str` without the credentials.
        metadata: The dict that was given to `write_store`, or that `pack` made.
    """

    _is_stretch = True

    def __init__(self, parts: StoreParts) -> None:
        contents = parts.contents
        newest = contents["parts"][-1]
        self.path = cast(Path, parts.place.path)
        self.metadata: dict[str, Any] = contents["metadata"]
        self._parts = parts
        self._selections: _Selections = ()
        self._numbers = field_numbers(contents)
        meanings = manifest.meanings_of(contents)
        numbers = Fields.of(self._numbers)
        types = numbers.with_values(
            type_of(newest["fields"][number], meanings.get(name, NOTHING))
            for name, number in numbers.items()
        ).tree()
        info = Info(types, meanings, is_plain=True, is_remote=parts.place.is_remote)
        length = manifest.length_of(contents)
        has_names = newest["names"] is not None
        super().__init__(
            Numbering(length, parts.map), info, has_names, np.array([0, length])
        )

    def _narrow(self, fields: Sequence[str | int]) -> Sequence[Info]:
        self._numbers = pick(self._numbers, fields)
        self._selections = (*self._selections, tuple(fields))
        return super()._narrow(fields)

    def verify(self) -> None:
        """Read every byte, and compare it with the checksums made when it was written.

        Raises:
            ValueError: If any fields are damaged. It names them.
        """
        damaged = []
        for part in self._parts.opened:
            for label, array in part.arrays:
                if label not in damaged and not array.is_intact():
                    damaged.append(label)
        if damaged:
            shown = " and ".join(damaged[:_FIELDS_SHOWN])
            shown += " and more" * (len(damaged) > _FIELDS_SHOWN)
            raise manifest.damaged(self.path, f"the checksum of {shown} is wrong")

    def _field(self, name: str) -> PyTree:
        """Users can index these, so nothing is read, unless it has to be joined."""

        def whole(number: int) -> object:
            columns = [part.columns[number] for part in self._parts.opened]
            if self._parts.contents["parts"][-1]["fields"][number]["kind"] != "fixed":
                return LazyField(columns, _VALUES_AT_ONCE)
            if len(columns) == 1 and isinstance(columns[0].values, MappedArray):
                return columns[0].values.whole()
            return np.concatenate([column[:] for column in columns])

        return jax.tree.map(whole, pick(self._numbers, [name])[name])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if self.classes != state["classes"]:
            self.classes = state["classes"]
        self.metadata = state["metadata"]

    def __copy__(self) -> "Store":
        """Another handle on the same open data, whatever is at the path by now."""
        view = object.__new__(Store)
        vars(view).update(vars(self))
        return view

    def __deepcopy__(self, memo: dict[int, object]) -> "Store":
        view = copy.copy(self)
        view.metadata = copy.deepcopy(self.metadata, memo)
        return view

    def __reduce__(self) -> tuple[object, ...]:
        state = {"classes": self.classes, "metadata": self.metadata}
        return _selected, (self._parts, self._selections), state

    def __repr__(self) -> str:
        fields = []
        newest = self._parts.contents["parts"][-1]
        for name, number in split(self._numbers)[1]:
            text = manifest.describe_type(newest["fields"][number])
            if name:
                text = f"{name}: {text}"
            fields.append(text)
        shown = ", ".join(fields[:_FIELDS_SHOWN]) + ", ..." * (
            len(fields) > _FIELDS_SHOWN
        )
        return f"Store({str(self.path)!r}, {len(self):,} samples of {shown})"


def field_entries(store: Store) -> dict[str, list[FieldEntry]]:
    """The manifest's entries for each field, by name: one from each part."""
    _, numbered = split(store._numbers)
    parts = [part.entry for part in store._parts.opened]
    return {name: [part["fields"][n] for part in parts] for name, n in numbered}


def open_store(
    path: str | os.PathLike[str],
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Store:
    """Open a store, read-only and in a time that does not depend on its size.

    ```python
    eql.write_store("squares.store", {"x": np.arange(5) ** 2}, overwrite=True)
    assert eql.open_store("squares.store")[3] == {"x": 9}
    ```

    Args:
        path: The store's folder, or its URL, such as `"s3://bucket/x"`. A URL needs the
            `remote` extra. The other arguments matter only for one.
        cache: The local folder for the bytes that are fetched, which processes share.
            By default, `$XDG_CACHE_HOME` or `~/.cache`.
        cache_size: The most bytes to keep there. By default, 8 GiB.
        storage_options: fsspec's options for the URL, such as credentials.

    Returns:
        The store. It keeps its samples if more are appended. One in a folder keeps them
            even if that is overwritten.

    Raises:
        FileNotFoundError: If nothing is at `path`.
        ValueError: If it is not a store, is damaged, or needs a newer eqloader.
        OSError: If a server still fails after some retries.
    """
    place = place_of(path, cache, cache_size, storage_options)
    return Store(opened_parts(place, place.contents()))


def _selected(parts: StoreParts, selections: _Selections) -> Store:
    store = Store(parts)
    for fields in selections:
        store = store.select(*fields)
    return store


def temporary_store(write: Callable[[Path], object]) -> Store:
    """The store that `write` makes. Its files go with their last reader."""
    folder = Path(tempfile.mkdtemp(prefix="eqloader-"))
    place = place_of(folder / "store")
    weakref.finalize(place, _remove, folder, os.getpid())
    write(folder / "store")
    return Store(opened_parts(place, place.contents()))


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not the child of a fork
        shutil.rmtree(folder, ignore_errors=True)
