"""Calling a user's per-sample functions with each sample's own randomness."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.random as jr
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array, UInt32

from .._core.batch import Batch
from .._core.pool import Pool
from .._sources import columns
from .._sources.base import blame
from .placement import Placement

_NEEDS_KEY = (
    "The loader was called without a key, so there is no randomness. Call "
    "`loader(key)`; with `shuffle=False` that still keeps the order."
)


def preprocess_all(
    preprocess: Callable[..., Any],
    samples: Sequence[Any],
    rows: np.ndarray,
    seeds: np.ndarray | None,
    pool: Pool,
) -> Any:
    """The columns of `preprocess(sample, rng=...)` for each sample."""

    def one(at: int) -> Any:
        rng = _NoGenerator() if seeds is None else np.random.default_rng(seeds[at])
        with blame(f"preprocessing sample {rows[at]}"):
            result = preprocess(columns.copy(samples[at]), rng=rng)
            if result is None:
                raise TypeError("`preprocess` returned None, and not a sample.")
            return columns.plain(result)

    return columns.collate(pool.map(one, range(len(samples))), rows)


class _NoGenerator:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(f"`preprocess` used `rng.{name}`. {_NEEDS_KEY}")


def transform_all(
    transform: Callable[..., Any], data: Any, seeds: UInt32[Array, "batch 2"] | None
) -> Any:
    """`transform(sample, key=...)` for each row of `data`."""
    keys = None if seeds is None else jr.wrap_key_data(seeds, impl="threefry2x32")
    try:
        with blame("tracing `transform`, which sees one sample at a time"):
            return jax.vmap(lambda sample, key: transform(sample, key=key))(data, keys)
    except Exception as error:
        if keys is None and "key" in str(error).lower():
            error.add_note(_NEEDS_KEY)
        raise


def transform_batch(
    transform: Callable[..., Any], placement: Placement, keyed: bool, batch: Batch
) -> Batch:
    """Transform a batch whose data is `(rows, seeds)`, and give it its sharding."""
    arrays, rest = eqx.partition(transform, eqx.is_array)

    def local(arrays: Any, rows: Any, seeds: Array) -> Any:
        return transform_all(eqx.combine(arrays, rest), rows, seeds if keyed else None)

    by_rows = getattr(placement.rows, "spec", PartitionSpec())
    mapped = placement.map_rows(local, PartitionSpec(), by_rows, by_rows)
    return placement.constrain(
        Batch(mapped(arrays, *batch.data), batch.indices, batch.step)
    )


def check_callable(name: str, function: Any) -> None:
    if function is not None and not callable(function):
        raise TypeError(
            f"`{name}` must be one callable, but is a {type(function).__name__}. "
            "`eqx.nn.Sequential([...])` makes one of several transforms."
        )


def check_transform(transform: Any) -> None:
    check_callable("transform", transform)
    try:
        hash(tuple(x for x in jax.tree.leaves(transform) if not eqx.is_array(x)))
    except TypeError:
        raise TypeError(
            "`transform` goes through `jit`, so it must be a function, an `eqx.Module` "
            f"or hashable, but it is a {type(transform).__name__}."
        ) from None
