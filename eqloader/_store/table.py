"""Writing all the fields of a store in step, and holding samples to one structure."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from .._core.fields import describe
from .._core.messages import few
from .._core.skip import Skipped
from .._sources import columns
from .appending import Found
from .arrays import FILE
from .feed import Block, Json
from .fields import PALETTES, FieldWriter
from .manifest import (
    Contents,
    FieldEntry,
    NamedValues,
    Part,
    Structure,
    assemble,
    flat_kind,
    split,
)

_OBJECT_AND_TEXT_KINDS = "OUST"  # NumPy's objects, and its three kinds of string
_PLAIN_TYPES = {np.ndarray, int, float, bool, str, bytes, list, *np.sctypeDict.values()}


class Like(NamedTuple):
    """The fields of other samples. Unless they are settled, only their dtypes hold."""

    structure: Structure
    fields: Sequence[FieldEntry]
    is_settled: bool = True

    @classmethod
    def of(cls, store: Contents | None) -> "Like | None":
        return store and cls(store["structure"], store["parts"][0]["fields"])


class TableWriter:
    """The fields of a store that is being written.

    Args:
        folder: The data folder, which is empty.
        names: Each sample's file name. One is taken after each sample is added.
        like: The fields of other samples, which these are to join.
        first: The index of the first sample in the data, for messages.

    Attributes:
        length: The number of samples so far.
        structure: Their layout.
        skipped: Each sample that was left out, by its index in the data.
        found: The palettes and the units that the values have shown, by field, once it
            is finished.
    """

    def __init__(
        self,
        folder: Path,
        names: Iterable[str] | None,
        like: Like | None,
        first: int = 0,
    ) -> None:
        self._first = first
        self.length = 0
        self.structure: Structure = {}
        self.skipped: dict[int, Skipped] = {}
        self.found: Found = {}
        self._folder = folder
        self._flat_kind: type | None = None
        self._field_names: list[str] = []
        self._fields: list[FieldWriter] = []
        self._file_names = iter(())
        self._file_name_field = None
        if names is not None:
            self._file_names = iter(names)
            self._file_name_field = FieldWriter(folder / "names")
        if like is not None:
            numbers = assemble(like.structure, range(len(like.fields)))
            self._begin(*split(numbers), like.fields, like.is_settled)

    def add(self, item: PyTree | Block | Skipped) -> int:
        """Add a sample or a block of them, and return the number of samples."""
        values = self._flat_values(item)
        if values is None:
            if isinstance(item, Block):
                self._add_block(item)
                return item.length
            if isinstance(item, Skipped):
                self._take_file_names(1)
                self.skipped[self._index] = item
                return 1
            values = [value for _, value in self._split(columns.plain(item))]
        for number, value in enumerate(values):
            try:
                self._fields[number].append(value)
            except ValueError as error:
                name = self._field_names[number]
                raise _cannot_store(name, self._index, error) from None
        if self._file_name_field is not None:
            self._add_file_names(1)
        self.length += 1
        return 1

    @property
    def _index(self) -> int:
        """That of the next sample, in the data."""
        return self._first + self.length + len(self.skipped)

    def _flat_values(self, sample: PyTree) -> Sequence[object] | None:
        """The quick way for a bare value, or a flat dict or tuple like the others."""
        kind = type(sample)
        if self._flat_kind is None:
            return None
        if self._flat_kind is object:
            return [sample] if kind in _PLAIN_TYPES else None
        if kind is not self._flat_kind or len(sample) != len(self._fields):
            return None
        values = sample
        if kind is dict:
            values = list(map(sample.get, self._field_names))  # `None` is not plain
        return values if _PLAIN_TYPES.issuperset(map(type, values)) else None

    def _add_block(self, block: Block) -> None:
        for number, (name, column) in enumerate(self._split(block.columns)):
            self._add_column(self._fields[number], name, column)
        self._add_file_names(block.length)
        self.length += block.length

    def finish(self) -> Part:
        """Make every field durable, and return what the manifest says of them.

        The commit gives the folder its name.
        """
        if self.length == 0 and self.skipped:
            raise ValueError(f"Every sample is skipped. {self.skipped[0].message(0)}")
        if self.length == 0:
            raise ValueError(
                "There are no samples to store. If the data is a generator, it may "
                "have been used up already."
            )
        if next(self._file_names, None) is not None:
            raise ValueError(f"There are more `names` than the {self._index} samples.")
        for name, field in zip(self._field_names, self._fields, strict=True):
            for palette, count in field.palettes.items():
                if count < self.length:
                    raise ValueError(
                        f"Only some images in {describe(name)} have a palette. "
                        f"{PALETTES}."
                    )
                self.found[name] = {"palette": palette.hex()}
            if field.unit:
                self.found[name] = {
                    "unit": field.unit,
                    "is_duration": field.is_duration or None,
                }
        fields = [field.finish() for field in self._fields]
        names = None
        if self._file_name_field is not None:
            names = self._file_name_field.finish()
        part = Part(length=self.length, fields=fields, names=names, data="")
        if any(self._folder.glob(f"*/*/{FILE}")):
            part["page_checksums"] = True
        return part

    def _add_column(
        self, field: FieldWriter, name: str, column: np.ndarray | columns.Ragged
    ) -> None:
        index = self._index  # the sample to blame
        try:
            if isinstance(column, columns.Ragged):
                field.extend_stored(column)
            elif column.dtype.kind not in _OBJECT_AND_TEXT_KINDS:
                field.extend(column)
            else:
                is_json = isinstance(column, columns.JsonColumn)
                for value in column:
                    field.append(Json(value) if is_json else columns.plain(value))
                    index += 1
        except ValueError as error:
            raise _cannot_store(name, index, error) from None

    def _add_file_names(self, count: int) -> None:
        if self._file_name_field is not None:
            names = self._take_file_names(count)
            is_text = set(map(type, names)) == {str}
            self._file_name_field.extend_text(
                names if is_text else map(os.fsdecode, names)
            )

    def _take_file_names(self, count: int) -> list[str]:
        names = list(itertools.islice(self._file_names, count))
        if len(names) < count and self._file_name_field is not None:
            raise ValueError(
                f"`names` ends after {self._index + len(names)}, before the samples do."
            )
        return names

    def _split(self, tree: PyTree) -> NamedValues:
        """The fields in `tree`, which must be those of the first sample."""
        try:
            found, fields = split(tree)
        except ValueError as error:
            raise ValueError(f"Cannot store sample {self._index}: {error}.") from None
        if not self._fields:
            self._begin(found, fields, [None] * len(fields))
        elif found != self.structure:
            raise self._other_structure([name for name, _ in fields])
        return fields

    def _begin(
        self,
        first: Structure,
        fields: NamedValues,
        like: Sequence[FieldEntry | None],
        is_settled: bool = False,
    ) -> None:
        names = [name for name, _ in fields]
        if not names:
            raise ValueError("Cannot store sample 0: it has no fields.")
        commonest, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"Cannot store sample 0: two fields are called {commonest!r}, since "
                "the names of nested ones are joined with dots. Rename one."
            )
        self.structure = first
        self._flat_kind = flat_kind(first)
        self._field_names = names
        for number, entry in enumerate(like):
            self._fields.append(
                FieldWriter(self._folder / str(number), entry, is_settled)
            )

    def _other_structure(self, names: list[str]) -> ValueError:
        # The names can all agree, as those of a tuple and of `{"0": ...}` do.
        differing = sorted(set(names) ^ set(self._field_names)) or names
        return ValueError(
            f"Cannot store sample {self._index}: it differs from earlier ones in "
            f"{describe(differing[0])}. It has {few(names)}, and they have "
            f"{few(self._field_names)}. Every sample needs the same structure."
        )


def _cannot_store(name: str, index: int, reason: ValueError) -> ValueError:
    return ValueError(f"Cannot store {describe(name)} of sample {index}: {reason}.")
