"""Writing all the fields of a store in step, and holding samples to one structure."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from ..._core.fields import describe
from .. import columns
from . import layout
from .feed import Json
from .fields import FieldWriter
from .layout import Layout, NamedValues
from .manifest import Contents

_OBJECT_AND_TEXT_KINDS = "OUST"  # NumPy's objects, and its three kinds of string
_GUESSED_BYTES = 64  # the size of a value that does not state its own


class TableWriter:
    """The fields of a store that is being written.

    Args:
        folder: The data folder, which is empty.
        names: Each sample's file name. One is taken after each sample is added.

    Attributes:
        length: The number of samples so far.
    """

    def __init__(self, folder: Path, names: Iterable[str] | None) -> None:
        self.length = 0
        self._folder = folder
        self._layout: Layout = {}
        self._field_names: list[str] = []
        self._fields: list[FieldWriter] = []
        self._file_names = iter(())
        self._file_name_field = None
        if names is not None:
            self._file_names = iter(names)
            self._file_name_field = FieldWriter(folder / "names")

    def add_sample(self, sample: PyTree) -> None:
        for number, (name, value) in enumerate(self._split(sample)):
            try:
                self._fields[number].append(value)
            except ValueError as error:
                raise _cannot_store(name, self.length, error) from None
        self._add_file_names(1)
        self.length += 1

    def add_columns(self, tree: PyTree[np.ndarray], count: int) -> int:
        """Add `count` samples, and return roughly how many bytes they hold."""
        size = 0
        for number, (name, column) in enumerate(self._split(tree)):
            size += self._add_column(self._fields[number], name, column)
        self._add_file_names(count)
        self.length += count
        return size

    def finish(self, classes: list[str] | None, metadata: dict[str, Any]) -> Contents:
        """Make every field durable, and return the contents of the manifest."""
        if self.length == 0:
            raise ValueError(
                "There are no samples to store. If the data is a generator, it may "
                "have been used up already."
            )
        if next(self._file_names, None) is not None:
            raise ValueError(f"There are more `names` than the {self.length} samples.")
        fields = [field.finish() for field in self._fields]
        names = None
        if self._file_name_field is not None:
            names = self._file_name_field.finish()
        return Contents(
            length=self.length,
            structure=self._layout,
            fields=fields,
            names=names,
            data=self._folder.name,
            classes=classes,
            metadata=metadata,
        )

    def abandon(self) -> None:
        """Close the files, whether or not the fields were finished."""
        for field in self._fields:
            field.abandon()
        if self._file_name_field is not None:
            self._file_name_field.abandon()

    def _add_column(self, field: FieldWriter, name: str, column: np.ndarray) -> int:
        index = self.length  # the sample to blame
        try:
            if column.dtype.kind not in _OBJECT_AND_TEXT_KINDS:
                field.extend(column)
                return column.nbytes
            size = 0
            is_json = isinstance(column, columns.JsonColumn)
            for value in column:
                field.append(Json(value) if is_json else columns.plain(value))
                index += 1
                size += getattr(value, "nbytes", _GUESSED_BYTES)
            return size
        except ValueError as error:
            raise _cannot_store(name, index, error) from None

    def _add_file_names(self, count: int) -> None:
        if self._file_name_field is None:
            return
        names = list(itertools.islice(self._file_names, count))
        if len(names) < count:
            raise ValueError(
                f"`names` ends after {self.length + len(names)}, before the samples do."
            )
        for name in names:
            self._file_name_field.append(os.fsdecode(name))

    def _split(self, tree: PyTree) -> NamedValues:
        """The fields in `tree`, which must be those of the first sample."""
        try:
            found, fields = layout.split(tree)
        except ValueError as error:
            raise ValueError(f"Cannot store sample {self.length}: {error}.") from None
        if self.length == 0:
            self._begin(found, [name for name, _ in fields])
        elif found != self._layout:
            raise self._other_structure([name for name, _ in fields])
        return fields

    def _begin(self, first: Layout, names: list[str]) -> None:
        if not names:
            raise ValueError("Cannot store sample 0: it has no fields.")
        commonest, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"Cannot store sample 0: two fields are called {commonest!r}, since "
                "the names of nested ones are joined with dots. Rename one."
            )
        self._layout = first
        self._field_names = names
        for number in range(len(names)):
            self._fields.append(FieldWriter(self._folder / str(number)))

    def _other_structure(self, names: list[str]) -> ValueError:
        # The names can all agree, as those of a tuple and of `{"0": ...}` do.
        differing = sorted(set(names) ^ set(self._field_names)) or names
        return ValueError(
            f"Cannot store sample {self.length}: it differs from earlier ones in "
            f"{describe(differing[0])}. It has {names}, and they have "
            f"{self._field_names}. Every sample needs the same structure."
        )


def _cannot_store(name: str, index: int, reason: ValueError) -> ValueError:
    return ValueError(f"Cannot store {describe(name)} of sample {index}: {reason}.")
