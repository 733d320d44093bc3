"""A Hugging Face `Dataset`, read by the batch."""

from typing import Any

import numpy as np

from .._core.pool import Pool
from . import columns
from .base import Selection, Source, blame, pick


class HuggingFaceSource(Source):
    """Respects the dataset's format and transform, and keeps its features' dtypes."""

    def __init__(self, dataset: Any) -> None:
        if dataset.format["type"] in ("pandas", "arrow", "polars"):
            dataset = dataset.with_format(None, dataset.format["columns"])
        self._dataset = dataset
        unformatted = dataset.format["type"] is None  # then values are Python's
        features = dataset.features.items() if unformatted else ()
        self._dtypes = {name: _dtype(feature) for name, feature in features}
        self.classes = getattr(dataset.features.get("label"), "names", None)

    def __len__(self) -> int:
        return len(self._dataset)

    def select(self, *fields: str | int) -> Source:
        if self._dataset.format["type"] == "custom":  # its transform makes the fields
            return Selection(self, fields)
        pick(dict(self._dataset.features), fields)
        return HuggingFaceSource(self._dataset.select_columns(list(fields)))

    def _columns(self, indices: np.ndarray, pool: Pool) -> Any:
        return columns.collate(self._samples(indices, pool), indices)

    def _samples(self, indices: np.ndarray, pool: Pool) -> list[Any]:
        with blame(f"reading the samples {indices.tolist()}"):
            batch = self._dataset[indices.tolist()]
        return [
            {name: self._convert(name, index, batch[name][row]) for name in batch}
            for row, index in enumerate(indices)
        ]

    def _convert(self, name: str, index: int, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # undecoded
            if value["bytes"] is not None:
                return value["bytes"]
            with open(value["path"], "rb") as file:
                return file.read()
        if (dtype := self._dtypes.get(name)) is None:
            return columns.plain(value)
        array = np.asarray(value)
        if array.dtype == object:
            raise ValueError(
                f"Field {name!r} of sample {index} has a missing value. Fill it, "
                "filter the sample out, or leave the field out with `select`."
            )
        return array.astype(dtype)[()]


def _dtype(feature: Any) -> np.dtype | None:
    """The dtype of a feature that is a number or nested lists of numbers."""
    while hasattr(feature, "feature"):
        feature = feature.feature
    name = str(getattr(feature, "dtype", ""))
    return np.dtype(name) if name.startswith(("int", "uint", "float", "bool")) else None
