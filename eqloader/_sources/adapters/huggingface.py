"""A Hugging Face `Dataset`, read by the batch.

This module is imported only for such a dataset, so `datasets` is loaded already.
"""

import contextlib
import os
import re
from typing import Any, cast

import datasets
import numpy as np
import pyarrow as pa
from datasets.utils.file_utils import xopen
from jaxtyping import PyTree

from ..._core.fields import UNKNOWN_TYPE, FieldType, describe
from ..._core.pool import Pool
from ..._core.skip import Skip, Skipped
from .. import columns
from ..base import (
    WHOLE_AT_ONCE,
    Indices,
    Lengths,
    Request,
    Source,
    blame,
    collate,
    pick,
)
from ..calls import Calls
from ..fingerprints import Fingerprint, fingerprint, of_files, probed_rows
from ..meanings import changed, of_features, regiven, renamed, through_code, tidied
from ..snapshots import snapshot
from .arrow import (
    ArrowColumn,
    is_bytes,
    is_list,
    is_number,
    is_text,
    list_lengths,
    number_dtype,
)

_TABLE_FORMATS = ("pandas", "arrow", "polars")  # these give a batch as no dict
_ARRAY_FORMATS = ("numpy", "jax", "torch")
_FORMAT_KEYS = ("type", "columns", "output_all_columns", "format_kwargs")
_FOLDERS = re.compile("/[^'/]*(?=/)")  # in text. Hosts may keep files elsewhere.
_UNDECODED_KEYS = {"bytes", "path"}  # those of an image with `decode=False`


class HuggingFaceSource(Source):
    """Respects the dataset's format and transform, and keeps its features' dtypes.

    Unless users' code makes them, numbers come straight from Arrow's memory.
    """

    _is_stretch = False  # its rows may be shuffled, and are no series unless users say
    _form: dict[str, Any]
    _features: Any
    _arrow: dict[str, ArrowColumn]
    _casts: dict[str, np.dtype]  # what a format of arrays makes of each column
    _as_files: dict[tuple[str, ...], "HuggingFaceSource"]

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._calls = Calls(dataset, "reading")
        self._follow_format()
        if self.classes is None:  # a format may hide the label
            self.classes = getattr(dataset.features.get("label"), "names", None)

    def _follow_format(self) -> None:
        """`set_format` and `set_transform` change a dataset in place."""
        dataset = self._dataset
        form = dataset.format
        known = vars(self).get("_form")
        if known and all(form[key] == known[key] for key in _FORMAT_KEYS):
            return
        shown = None if form["output_all_columns"] else form["columns"]
        features = dataset.features
        names = [n for n in dataset.column_names if shown is None or n in shown]
        arrow, casts = {}, {}
        is_unformatted = form["type"] is None and not _has_own_indexing(dataset)
        gives_lists = is_unformatted or form["type"] in _TABLE_FORMATS
        if gives_lists or _only_casts(dataset, names):
            arrow = _arrow_columns(dataset, names)
        if arrow and not gives_lists:
            first = snapshot(_row(dataset[[0]], 0))  # only a batch's scalars are cast
            casts = {name: value.dtype for name, value in first.items()}
        meanings = renamed(regiven(self._info.meanings, {"lists": None}), names)
        meanings = changed(meanings, "", inputs=None, is_after_code=None)
        described = features.to_dict()
        for name in names:
            for field, own in of_features(name, described[name]).items():
                meanings = changed(meanings, field, classes=own.classes)
            if gives_lists and arrow[name]._info.meanings:
                meanings = changed(meanings, name, given="lists")
        if form["type"] == "custom":
            meanings = through_code(tidied(meanings))
        decodes = any(_is_decoded(features[name]) for name in names)
        is_plain = bool(casts) or (
            bool(arrow) and not decodes and _are_flat(dataset, names)
        )
        types = {n: _type_of(arrow[n], casts.get(n)) for n in arrow if is_plain}
        info = self._info.but(
            types=types or UNKNOWN_TYPE,
            meanings=meanings,
            is_plain=is_plain,
            is_python=decodes or not arrow,
            sees_batches=True,  # a transform may be set at any time
        )
        # In one step, since other threads may be reading.
        vars(self).update(
            _form=form,
            _features=features,
            _arrow=arrow,
            _casts=casts,
            _info=info,
            _as_files={},
        )

    def __getstate__(self) -> dict[str, Any]:
        """The dataset pickles as its files' paths."""
        return {name: vars(self)[name] for name in ("_dataset", "_calls", "_info")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._follow_format()

    def __len__(self) -> int:
        return len(self._dataset)

    @property
    def places(self) -> Indices | None:
        """Where each sample lies in its table, after a shuffle, a filter or a split."""
        return _order_of(self._dataset)

    def select(self, *fields: str | int) -> Source:
        if self._form["type"] == "custom":  # its transform makes the fields
            return super().select(*fields)
        pick(dict(self._features), fields)  # refuse a wrong name in our words
        view = HuggingFaceSource(self._dataset.select_columns(list(fields)))
        meanings = renamed(self._info.meanings, fields)
        view._info = view._info.but(meanings=meanings, names=self.names)
        return view

    def _fingerprint(self) -> Fingerprint:
        """Its files' names may be random, and a shard has all of the dataset's."""
        files = [own["filename"] for own in self._dataset.cache_files]
        sizes = [os.path.getsize(file) for file in files if os.path.exists(file)]
        order = _order_of(self._dataset)
        form = f"Hugging Face {len(sizes)} {order is None}"
        version = of_files(files).version if files else None
        places = probed_rows(len(self._dataset.data)) if files else []
        rows = [self._dataset.data.slice(at, 1).to_pylist() for at in places]
        facts = [sizes, order, _FOLDERS.sub("", repr(rows))]
        return fingerprint(form, facts, versions=[version])

    def _code(self) -> list[object]:
        return [self._dataset.format["format_kwargs"], type(self._dataset)]

    def _lengths(self, name: str, axis: int) -> Lengths | None:
        if name in self._arrow and self._arrow[name].dtype is not None:
            return self._arrow[name]._lengths("", axis)
        return None

    def _suiting(self, request: Request) -> "HuggingFaceSource":
        """This source, or its twin that leaves files for a `Decode` or a store."""
        self._follow_format()
        is_stored = request.reader == "store"
        has_use = request.images or request.clips or is_stored
        if not has_use or self._form["type"] == "custom":
            return self
        stores_files = is_stored and self._form["type"] is None  # a format has arrays

        def stays_file(feature: Any, own: Request) -> bool:
            if _is_plain_image(feature):
                return stores_files or own.is_image
            return _is_decoded_clip(feature) and (is_stored or own.is_clip)

        features = self._features.items()
        names = tuple(n for n, own in features if stays_file(own, request.within(n)))
        if names and names not in self._as_files:
            dataset = self._dataset
            for name in names:
                dataset = dataset.cast_column(
                    name, type(self._features[name])(decode=False)
                )
            self._as_files[names] = HuggingFaceSource(dataset)
        return self._as_files[names] if names else self

    def _read(self, request: Request, pool: Pool) -> PyTree[np.ndarray]:
        own = self._suiting(request)
        indices = request.indices
        if not own._arrow:
            return collate(own._samples(request, pool), indices)
        read = {}
        for name, column in own._arrow.items():
            if column.dtype is None and not own._info.is_plain:
                values = own._python_values(name, request)
                read |= collate([{name: value} for value in values], indices)
            else:
                read[name] = column._read(request.within(name), pool)
        return read | {n: _cast(read[n], dtype) for n, dtype in own._casts.items()}

    def _samples(self, request: Request, pool: Pool) -> list[PyTree]:
        own = self._suiting(request)
        if own._casts:
            return columns.separate(own._read(request, pool))
        if not own._arrow:
            with self._calls.turn(request, pool):
                return own._formatted(request.indices.tolist(), request)
        read = {}
        for name, column in own._arrow.items():
            if column.dtype is None:
                read[name] = own._python_values(name, request)
            elif request.reader == "batch":  # `_read` refuses nulls
                read[name] = columns.owned(column._read(request.within(name), pool))
            else:
                read[name] = column._samples(request.within(name), pool)
        return [_row(read, row) for row in range(len(request.indices))]

    def _python_values(self, name: str, request: Request) -> list[PyTree]:
        """What `dataset[i]` has for a column that is not numbers."""
        stored = self._arrow[name].rows(request.indices).to_pylist()
        values = []
        for index, value in zip(request.indices, stored, strict=True):
            if value is None and request.reader == "batch":
                if not _is_file(self._features[name]):
                    raise columns.missing_value(describe(name), index)
                value = b""  # for `Decode`, this is one more broken image
            with blame(f"reading {describe(name)} of sample {index}"):
                (decoded,) = self._features.decode_column([value], name)
                values.append(_convert(decoded))
        return values

    def _formatted(self, wanted: list[int], request: Request) -> list[PyTree]:
        try:
            with blame("reading", wanted):
                batch = self._dataset[wanted]
                return [
                    self._formatted_row(batch, row, request)
                    for row in range(len(wanted))
                ]
        except Skip as skip:
            if len(wanted) == 1:
                return [Skipped(str(skip))]
        # The transform does not say which sample it means.
        return [self._formatted([index], request)[0] for index in wanted]

    def _formatted_row(
        self, batch: Any, row: int, request: Request
    ) -> dict[str, PyTree]:
        sample = {name: _convert(value) for name, value in _row(batch, row).items()}
        if self._form["type"] is not None or request.lists == "list":
            return sample
        for field in self._dataset.data.schema:  # a subclass has given Python's numbers
            dtype = number_dtype(field.type)
            stays = request.wants_lists and isinstance(sample.get(field.name), list)
            if dtype is not None and field.name in sample and not stays:
                sample[field.name] = _in_dtype(sample[field.name], dtype)
        return sample


def _are_flat(dataset: Any, names: list[str]) -> bool:
    """Whether some columns are text, bytes, numbers or lists of those, with no null."""

    def is_flat(array: pa.ChunkedArray) -> bool:
        if array.null_count:
            return False
        if not is_list(kind := array.type):
            return is_number(kind) or is_text(kind) or is_bytes(kind)
        has_nulls = any(chunk.values.null_count for chunk in array.chunks)
        return is_number(kind.value_type) and not has_nulls

    return len(dataset) > 0 and all(is_flat(dataset.data[name]) for name in names)


def _only_casts(dataset: Any, names: list[str]) -> bool:
    """Whether a dataset's format does no more than give its numbers other dtypes."""
    form = dataset.format
    return (
        form["type"] in _ARRAY_FORMATS
        and not (form["output_all_columns"] or _has_own_indexing(dataset))
        and all(number_dtype(dataset.data[name].type) is not None for name in names)
        and _are_flat(dataset, names)
    )


def _cast(column: Any, dtype: np.dtype) -> Any:
    if isinstance(column, columns.Ragged):
        return column.mapped(lambda items: _cast(items, dtype))
    return column.astype(dtype, copy=False)


def _type_of(column: ArrowColumn, dtype: np.dtype | None) -> FieldType:
    """Features seldom state a list's length, even where all the lists have one."""
    kind = column._info.types
    if kind.shape == (None,):
        first = list_lengths(column.rows(np.arange(min(len(column), WHOLE_AT_ONCE))))
        if not np.ptp(first) and not np.ptp(cast(Lengths, column._lengths("", 0))):
            kind = FieldType(kind.dtype, (int(first[0]),))
    return kind if dtype is None else FieldType(dtype, kind.shape)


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


def _order_of(dataset: Any) -> Indices | None:
    # `shuffle`, `filter` and `select` keep the table, and note their order beside it.
    # Only indexing the dataset reveals that in public, at several times the cost.
    order = vars(dataset)["_indices"]
    return None if order is None else order.column(0).to_numpy().astype(np.int64)


def _arrow_columns(dataset: Any, names: list[str]) -> dict[str, ArrowColumn]:
    places = _order_of(dataset)
    return {name: ArrowColumn(dataset.data[name], places) for name in names}


def _row(batch: Any, row: int) -> dict[str, PyTree]:
    return {name: batch[name][row] for name in batch}


def _convert(value: object) -> PyTree:
    if not (isinstance(value, dict) and value.keys() == _UNDECODED_KEYS):
        return snapshot(value)
    if value["bytes"] is not None:
        return value["bytes"]
    with xopen(str(value["path"]), "rb") as file:  # it may be in a zip, or on the Hub
        return file.read()


def _is_decoded(feature: Any) -> bool:
    """Whether `datasets` decodes a feature, or any part of it, when it is read."""
    if isinstance(feature, dict):
        return any(map(_is_decoded, feature.values()))
    if isinstance(feature, list | tuple):
        return _is_decoded(feature[0])
    if hasattr(feature, "feature"):
        return _is_decoded(feature.feature)
    return getattr(feature, "decode", False)


def _is_file(feature: Any) -> bool:
    return hasattr(feature, "decode") and not feature.decode


def _is_decoded_clip(feature: Any) -> bool:
    return type(feature).__name__ in ("Audio", "Video") and feature.decode


def _is_plain_image(feature: Any) -> bool:
    """Whether `Decode` makes the same pixels of the file as `datasets` would."""
    if not isinstance(feature, datasets.Image):
        return False
    return feature.decode and getattr(feature, "mode", None) in (None, "RGB")
