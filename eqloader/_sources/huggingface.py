"""A Hugging Face `Dataset`, read by the batch.

This module is imported only for such a dataset, so `datasets` is loaded already.
"""

import copy
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.utils.file_utils import xopen
from jaxtyping import PyTree

from .._core.fields import describe
from .._core.messages import warn
from .._core.pool import Pool
from .._core.skip import Skip, Skipped
from . import columns
from .arrow_values import holds_number_lists, number_column, number_dtype, number_values
from .base import Indices, Source, blame, collate, pick
from .reading import Lists, Reading
from .snapshots import snapshot

_TABLE_FORMATS = ("pandas", "arrow", "polars")  # these give a batch as no dict
_UNDECODED_KEYS = {"bytes", "path"}  # those of an image with `decode=False`


class HuggingFaceSource(Source):
    """Respects the dataset's format and transform, and keeps its features' dtypes.

    Without a format, numbers come straight from Arrow's memory.
    """

    def __init__(self, dataset: Any) -> None:
        self.classes = getattr(dataset.features.get("label"), "names", None)
        self._lists: Lists | None = None
        self._to_batch = False
        self._use(dataset)

    def _use(self, dataset: Any) -> None:
        form = dataset.format
        shown = None if form["output_all_columns"] else form["columns"]
        self._dataset = dataset
        self._format = form["type"]
        self._features = dataset.features
        self._names = list(dataset.column_names if shown is None else shown)
        self._tables = None
        if self._format is None or self._format in _TABLE_FORMATS:
            self._tables = dataset.with_format("arrow", self._names)
        decoders = [f for name in self._names for f in _decoders(self._features[name])]
        self._by_sample = self._tables is None or bool(decoders)

    def __len__(self) -> int:
        return len(self._dataset)

    def select(self, *fields: str | int) -> Source:
        if self._format == "custom":  # its transform makes the fields
            return super().select(*fields)
        pick(dict(self._features), fields)  # refuse a wrong name in our words
        view = copy.copy(self)
        view._use(self._dataset.select_columns(list(fields)))
        if "label" not in fields:
            view.classes = None
        return view

    def _adapted(self, reading: Reading) -> Source:
        view = copy.copy(self)
        view._to_batch = reading.goal == "batch"
        if self._format == "custom":  # its transform may want anything
            return view
        dataset = self._dataset
        for name in self._names:
            feature = self._features[name]
            own = reading.within(name)
            if self._tables is not None and holds_number_lists(self._type_of(name)):
                view._lists = own.choice_for_lists(self._lists)
            if own.is_image and _is_plain_image(feature):
                dataset = dataset.cast_column(name, datasets.Image(decode=False))
            if reading.goal == "store":
                _warn_of_pixels(name, feature)
        if dataset is not self._dataset:
            view._use(dataset)
        return view

    def _type_of(self, name: str) -> pa.DataType:
        return self._dataset.data.schema.field(name).type

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        if self._tables is None:
            return collate(self._samples(indices, pool), indices)
        read = {}
        for name, array in self._arrays(indices):
            if number_dtype(array.type) is None:
                values = self._python_values(name, array, indices)
                read |= collate([{name: value} for value in values], indices)
            else:
                read[name] = number_column(array, name, indices)
        return read

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        if self._tables is None:
            return self._formatted(indices.tolist())
        read = {}
        for name, array in self._arrays(indices):
            if number_dtype(array.type) is None:
                read[name] = self._python_values(name, array, indices)
            elif self._to_batch:
                read[name] = number_column(array, name, indices)
            else:
                read[name] = number_values(array, as_lists=self._lists == "list")
        return [_row(read, row) for row in range(len(indices))]

    def _arrays(self, indices: Indices) -> Iterator[tuple[str, pa.Array]]:
        assert self._tables is not None
        with blame(f"reading the samples {columns.listed(indices)}"):
            table = self._tables[indices.tolist()]
        for name in table.column_names:
            yield name, table[name].combine_chunks()

    def _python_values(
        self, name: str, array: pa.Array, indices: Indices
    ) -> list[PyTree]:
        """What `dataset[i]` has for a column that is not numbers."""
        feature = self._features[name]
        values = []
        for index, value in zip(indices, array.to_pylist(), strict=True):
            with blame(f"reading {describe(name)} of sample {index}"):
                (value,) = self._features.decode_column([value], name)
                if value is None and self._to_batch:
                    if not _is_file(feature):
                        raise columns.missing_value(describe(name), index)
                    value = b""  # for `Decode`, this is one more broken image
                values.append(_convert(value))
        return values

    def _formatted(self, wanted: list[int]) -> list[PyTree]:
        try:
            with blame(f"reading the samples {columns.listed(wanted)}"):
                batch = self._dataset[wanted]
                return [_convert_row(batch, row) for row in range(len(wanted))]
        except Skip as skip:
            if len(wanted) == 1:
                return [Skipped(str(skip))]
        # The transform does not say which sample it means.
        return [self._formatted([index])[0] for index in wanted]


def _row(batch: Any, row: int) -> dict[str, PyTree]:
    return {name: batch[name][row] for name in batch}


def _convert_row(batch: Any, row: int) -> dict[str, PyTree]:
    return {name: _convert(value) for name, value in _row(batch, row).items()}


def _convert(value: object) -> PyTree:
    if not (isinstance(value, dict) and value.keys() == _UNDECODED_KEYS):
        return snapshot(value)
    if value["bytes"] is not None:
        return value["bytes"]
    with xopen(str(value["path"]), "rb") as file:  # it may be in a zip, or on the Hub
        return file.read()


def _decoders(feature: Any) -> Iterator[Any]:
    """The features, at any depth, that `datasets` decodes when they are read."""
    if isinstance(feature, dict):
        for part in feature.values():
            yield from _decoders(part)
    elif isinstance(feature, list | tuple):
        yield from _decoders(feature[0])
    elif hasattr(feature, "feature"):
        yield from _decoders(feature.feature)
    elif getattr(feature, "decode", False):
        yield feature


def _is_file(feature: Any) -> bool:
    return isinstance(feature, datasets.Image) and not feature.decode


def _is_plain_image(feature: Any) -> bool:
    """Whether `Decode` makes the same pixels of the file as `datasets` would."""
    if not isinstance(feature, datasets.Image):
        return False
    return feature.decode and getattr(feature, "mode", None) in (None, "RGB")


def _warn_of_pixels(name: str, feature: Any) -> None:
    if any(isinstance(found, datasets.Image) for found in _decoders(feature)):
        warn(
            f"`datasets` decodes the images in {describe(name)}, so the store will "
            "hold their pixels, which can take many times the space. To store the "
            f"files, write `data.cast_column({name!r}, datasets.Image(decode=False))`."
        )
