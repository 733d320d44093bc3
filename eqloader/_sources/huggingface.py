"""A Hugging Face `Dataset`, read by the batch.

This module is imported only for such a dataset, so `datasets` is loaded already.
"""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import datasets
import numpy as np
from datasets.utils.file_utils import xopen
from jaxtyping import PyTree

from .._core.fields import describe
from .._core.messages import warn
from .._core.pool import Pool
from .._core.skip import Skip, Skipped
from . import columns
from .arrow_column import ArrowColumn
from .arrow_values import number_dtype
from .base import Indices, Lengths, Source, blame, collate, pick
from .reading import Lists, Reading
from .snapshots import snapshot

_TABLE_FORMATS = ("pandas", "arrow", "polars")  # these give a batch as no dict
_FORMAT_KEYS = ("type", "columns", "output_all_columns")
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
        self._form = form
        self._format = form["type"]
        self._features = dataset.features
        self._names = [n for n in dataset.column_names if shown is None or n in shown]
        self._arrow = {}
        is_plain = self._format is None and not _has_own_indexing(dataset)
        if is_plain or self._format in _TABLE_FORMATS:
            self._arrow = _arrow_columns(dataset, self._names)
        decoders = [f for name in self._names for f in _decoders(self._features[name])]
        self._by_sample = not self._arrow or bool(decoders)

    def _follow_format(self) -> None:
        """`set_format` and `set_transform` change a dataset in place."""
        form = self._dataset.format
        if any(form[key] != self._form[key] for key in _FORMAT_KEYS):
            self._rebuild()

    def _rebuild(self) -> None:
        fresh = copy.copy(self)  # other threads may be reading
        fresh._use(self._dataset)
        fresh._adapt_columns(Reading(lists=self._lists))
        vars(self).update(vars(fresh))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_arrow": None}  # the dataset pickles as its files' paths

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._rebuild()

    def __copy__(self) -> "HuggingFaceSource":
        view = object.__new__(HuggingFaceSource)
        vars(view).update(vars(self))
        return view

    def __len__(self) -> int:
        return len(self._dataset)

    def select(self, *fields: str | int) -> Source:
        if self._format == "custom":  # its transform makes the fields
            return super().select(*fields)
        pick(dict(self._features), fields)  # refuse a wrong name in our words
        view = HuggingFaceSource(self._dataset.select_columns(list(fields)))
        return view._adapted(Reading(lists=self._lists))

    def _adapted(self, reading: Reading) -> Source:
        view = copy.copy(self)
        view._to_batch = reading.goal == "batch"
        if self._format == "custom":  # its transform may want anything
            return view
        dataset = self._dataset
        for name in self._names:
            feature = self._features[name]
            if reading.within(name).is_image and _is_plain_image(feature):
                dataset = dataset.cast_column(name, datasets.Image(decode=False))
            if reading.goal == "store":
                _warn_of_pixels(name, feature)
        if dataset is not self._dataset:
            view._use(dataset)
        view._adapt_columns(reading)
        return view

    def _adapt_columns(self, reading: Reading) -> None:
        self._lists = reading.lists or self._lists
        reading = dataclasses.replace(reading, lists=self._lists)
        self._arrow = {
            name: column._adapted(reading.within(name))
            for name, column in self._arrow.items()
        }

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        if name in self._arrow and self._arrow[name].dtype is not None:
            return self._arrow[name]._lengths(axis)
        return None

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        self._follow_format()
        if not self._arrow:
            return collate(self._samples(indices, pool), indices)
        read = {}
        for name, column in self._arrow.items():
            if column.dtype is None:
                values = self._python_values(name, indices)
                read |= collate([{name: value} for value in values], indices)
            else:
                read[name] = column._read(indices, pool)
        return read

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        self._follow_format()
        if not self._arrow:
            return self._formatted(indices.tolist())
        read = {}
        for name, column in self._arrow.items():
            if column.dtype is None:
                read[name] = self._python_values(name, indices)
            elif self._to_batch:
                read[name] = column._read(indices, pool)  # it refuses nulls
            else:
                read[name] = column._samples(indices, pool)
        return [_row(read, row) for row in range(len(indices))]

    def _python_values(self, name: str, indices: Indices) -> list[PyTree]:
        """What `dataset[i]` has for a column that is not numbers."""
        stored = self._arrow[name].take(indices).to_pylist()
        values = []
        for index, value in zip(indices, stored, strict=True):
            if value is None and self._to_batch:
                if not _is_file(self._features[name]):
                    raise columns.missing_value(describe(name), index)
                value = b""  # for `Decode`, this is one more broken image
            with blame(f"reading {describe(name)} of sample {index}"):
                (decoded,) = self._features.decode_column([value], name)
                values.append(_convert(decoded))
        return values

    def _formatted(self, wanted: list[int]) -> list[PyTree]:
        try:
            with blame(f"reading the samples {columns.listed(wanted)}"):
                batch = self._dataset[wanted]
                return [self._formatted_row(batch, row) for row in range(len(wanted))]
        except Skip as skip:
            if len(wanted) == 1:
                return [Skipped(str(skip))]
        # The transform does not say which sample it means.
        return [self._formatted([index])[0] for index in wanted]

    def _formatted_row(self, batch: Any, row: int) -> dict[str, PyTree]:
        sample = {name: _convert(value) for name, value in _row(batch, row).items()}
        if self._format is not None or self._lists == "list":
            return sample
        for field in self._dataset.data.schema:  # a subclass has given Python's numbers
            dtype = number_dtype(field.type)
            if dtype is not None and field.name in sample:
                sample[field.name] = _in_dtype(sample[field.name], dtype)
        return sample


def _in_dtype(value: object, dtype: np.dtype) -> object:
    """`value` in its feature's dtype, if it is numbers of that kind."""
    with contextlib.suppress(ValueError):  # uneven lists
        array = np.asarray(value)
        if array.dtype.kind in ("biuf" if dtype.kind == "f" else "biu"):
            return array.astype(dtype)[()]
    return value


def _has_own_indexing(dataset: Any) -> bool:
    names = ("__getitem__", "_getitem")
    kind = type(dataset)
    return any(getattr(kind, n) is not getattr(datasets.Dataset, n) for n in names)


def _arrow_columns(dataset: Any, names: list[str]) -> dict[str, ArrowColumn]:
    # `shuffle`, `filter` and `select` keep the table, and note their order beside it.
    # Only indexing the dataset reveals that in public, at several times the cost.
    order = vars(dataset)["_indices"]
    places = None if order is None else order.column(0).to_numpy().astype(np.int64)
    return {name: ArrowColumn(dataset.data[name], name, places) for name in names}


def _row(batch: Any, row: int) -> dict[str, PyTree]:
    return {name: batch[name][row] for name in batch}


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
