"""The stage that calls a user's `preprocess`."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from jaxtyping import PyTree

from .._core.chunk import Chunk, Stage
from .._core.fields import Fields
from .._core.pool import Pool
from .._order.keys import NO_KEY
from .._sources import columns
from .._sources.base import blame


class Preprocess(Stage):
    """Turns the samples from `ReadSamples` into columns of what `function` returns."""

    name = "read"

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self._function = function

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        (samples,) = chunk.fields.values
        indices = chunk.slots.to_read

        def preprocess(row: int) -> PyTree:
            if chunk.keyed:
                rng = np.random.default_rng(chunk.slots.seeds[row])
            else:
                rng = _NoGenerator()
            with blame(f"preprocessing sample {indices[row]}"):
                result = self._function(columns.copy(samples[row]), rng=rng)
                if result is None:
                    raise TypeError("`preprocess` returned None, and not a sample.")
                return columns.plain(result)

        results = pool.map(preprocess, range(len(samples)))
        return chunk._replace(fields=Fields.of(columns.collate(results, indices)))


class _NoGenerator:
    """The `rng` of a loader that was called without a key."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(f"`preprocess` used `rng.{name}`. {NO_KEY}")
