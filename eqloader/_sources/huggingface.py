"""A Hugging Face `Dataset`, read by the batch."""

from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.pool import Pool
from . import columns
from .base import Indices, Source, blame, pick

_TABLE_FORMATS = ("pandas", "arrow", "polars")  # these give a batch as no dict
_UNDECODED_KEYS = {"bytes", "path"}  # those of an image with `decode=False`


class HuggingFaceSource(Source):
    """Respects the dataset's format and transform, and keeps its features' dtypes."""

    def __init__(self, dataset: Any) -> None:  # `datasets` is never imported
        if dataset.format["type"] in _TABLE_FORMATS:
            dataset = dataset.with_format(None, dataset.format["columns"])
        self._dataset = dataset
        self._dtypes: dict[str, np.dtype | None] = {}
        if dataset.format["type"] is None:  # values are Python's, and have no dtype
            for name, feature in dataset.features.items():
                self._dtypes[name] = _dtype_of(feature)
        self.classes = getattr(dataset.features.get("label"), "names", None)

    def __len__(self) -> int:
        return len(self._dataset)

    def select(self, *fields: str | int) -> Source:
        if self._dataset.format["type"] == "custom":  # its transform makes the fields
            return super().select(*fields)
        pick(dict(self._dataset.features), fields)  # refuse a wrong name in our words
        return HuggingFaceSource(self._dataset.select_columns(list(fields)))

    def _columns(self, indices: Indices, pool: Pool) -> PyTree[np.ndarray]:
        return columns.collate(self._samples(indices, pool), indices)

    def _samples(self, indices: Indices, pool: Pool) -> list[PyTree]:
        with blame(f"reading the samples {indices.tolist()}"):
            batch = self._dataset[indices.tolist()]
        samples = []
        for row, index in enumerate(indices):
            sample = {}
            for name in batch:
                sample[name] = self._convert(name, index, batch[name][row])
            samples.append(sample)
        return samples

    def _convert(self, name: str, index: int, value: object) -> PyTree:
        if isinstance(value, dict) and value.keys() == _UNDECODED_KEYS:
            if value["bytes"] is not None:
                return value["bytes"]
            with open(value["path"], "rb") as file:
                return file.read()
        dtype = self._dtypes.get(name)
        if dtype is None:
            return columns.plain(value)
        array = np.asarray(value)
        if array.dtype == object:
            raise ValueError(
                f"Field {name!r} of sample {index} has a missing value. Fill it, "
                "filter the sample out, or leave the field out with `select`."
            )
        return array.astype(dtype)[()]  # a scalar, if the array has no axes


def _dtype_of(feature: Any) -> np.dtype | None:
    """The dtype of a feature that is a number or nested lists of numbers."""
    while hasattr(feature, "feature"):
        feature = feature.feature
    name = str(getattr(feature, "dtype", ""))
    if name.startswith(("int", "uint", "float", "bool")):
        return np.dtype(name)
    return None
