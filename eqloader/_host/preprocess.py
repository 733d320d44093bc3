"""The stage that calls a user's `preprocess`."""

from collections.abc import Callable
from typing import NoReturn

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.chunk import Chunk, Stage
from .._core.pool import Pool
from .._core.skip import Skip, Skipped
from .._order.keys import NO_KEY
from .._sources.base import blame
from .._sources.snapshots import Snapshots, snapshot


class Preprocess(Stage):
    """Replaces each sample from `ReadSamples` with what `function` returns."""

    name = "read"

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self._function = function
        self._snapshots = Snapshots("preprocessing")

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        samples = chunk.samples
        assert samples is not None
        indices = chunk.slots.to_read.tolist()
        may_repeat = self._snapshots.may_repeat(pool)

        def preprocess(row: int) -> PyTree:
            if isinstance(samples[row], Skipped):
                return samples[row]
            if chunk.keyed:
                rng = np.random.default_rng(chunk.slots.seeds[row])
            else:
                rng = _NoGenerator()
            sample = samples[row]
            if may_repeat:
                sample = snapshot(sample)  # the function may change it
            with blame(f"preprocessing sample {indices[row]}"):
                try:
                    result = self._function(_with_sorted_keys(sample), rng=rng)
                except Skip as skip:
                    return Skipped(str(skip))
                if result is None:
                    raise TypeError("`preprocess` returned None, and not a sample.")
                return result

        return chunk._replace(samples=self._snapshots.map(preprocess, indices, pool))


def _with_sorted_keys(sample: PyTree) -> PyTree:
    """Dicts in the order that a batch has, whatever the source."""
    leaves, structure = jax.tree.flatten(sample)
    return structure.unflatten(leaves)


class _NoGenerator:
    """The `rng` of a loader that was called without a key."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(f"`preprocess` used `rng.{name}`. {NO_KEY}")
