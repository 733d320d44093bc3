"""The stage that calls a user's `transform`, with each sample's own key."""

from collections.abc import Callable
from typing import Generic, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import PartitionSpec
from jaxtyping import Array, PRNGKeyArray, PyTree, UInt32

from ..._core.batch import Batch
from ..._core.chunk import Chunk, DeviceBatch, Stage
from ..._core.fields import Fields, describe
from ..._core.pool import Pool
from ..._core.programs import Program
from ..._core.settings import Settings
from ..._order import keys
from ..._pixels import geometry
from ..._pixels.roles import values_of
from ..._sources.base import blame
from ..placement import Placement

Batches = TypeVar("Batches", Batch, list[Batch])
TransformFunction = Callable[..., PyTree]  # `transform(sample, *, key)`


class BatchFunction(Generic[Batches]):
    """A `Program` whose batches have the very shardings of `placement`.

    Left alone, `jit` may answer with an equivalent one that is spelt otherwise, and a
    step that has seen one spelling compiles again for the other.
    """

    def __init__(
        self, function: Callable[..., Batches], placement: Placement, *fixed: PyTree
    ) -> None:
        self._program = Program(function, *fixed)
        self._placement = placement
        self._is_placed = not placement.leaves

    def __call__(self, *args: PyTree) -> Batches:
        if not self._is_placed and not is_traced((self._program.arrays, args)):
            result = self._program.eval_shape(*args)
            batches = jax.tree.leaves(result, lambda node: isinstance(node, Batch))
            shardings = sum(map(self._placement.shardings, batches), ())
            self._program.place_results(jax.tree.structure(result), shardings)
            self._is_placed = True
        return self._program(*args)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


class Transform(Stage):
    """Has the iterator launch `function` on each batch, as the user's loop takes it.

    The computation may span processes, and those must start in the same order in all
    of them. So it is launched by the thread that launches the train step.

    Args:
        function: The user's `transform`.
        placement: Where the fields of the result go.
        keyed: Whether the loader was called with a key.
        settings: Those of the call to the loader.
    """

    def __init__(
        self,
        function: TransformFunction,
        placement: Placement,
        keyed: bool,
        settings: Settings,
    ) -> None:
        self._jitted = BatchFunction(finished, placement, function, placement, keyed)
        self._settings = settings

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        return chunk._replace(when_taken=self._launch)

    def _launch(self, moved: DeviceBatch) -> Batch:
        with self._settings.applied():
            return self._jitted(moved)


class CheckBoxes(Stage):
    """Checks on the host what a `transform` cannot, since it is traced."""

    name = "read"

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        check_boxes(self._names, chunk.fields, chunk.slots.indices)
        return chunk


def check_boxes(names: list[str], columns: Fields, indices: np.ndarray) -> None:
    """Raise if one of these fields has a box that ends before it starts."""
    for name, column in columns.items():
        shape = getattr(values_of(column), "shape", ())
        if name in names and shape[1:][-1:] == (4,):
            found = indices[np.nonzero(geometry.are_inverted(np, column))[0]]
            if len(found := found[found >= 0]):
                raise ValueError(
                    f"In sample {found[0]}, a box of {describe(name)} "
                    f"{geometry.NOT_CORNERS}."
                )


def finished(
    function: TransformFunction | None,
    placement: Placement,
    keyed: bool,
    moved: DeviceBatch,
) -> Batch:
    """Transform each device's rows of a batch, and give the result its sharding."""
    batch, seeds = moved
    if function is None:
        return placement.constrain(batch)
    arrays, rest = eqx.partition(function, eqx.is_array)

    def on_each_device(arrays: PyTree, data: PyTree, seeds: Array) -> PyTree:
        return transform_rows(eqx.combine(arrays, rest), data, seeds, keyed)

    by_rows = placement.row_spec
    mapped = placement.map_rows(on_each_device, PartitionSpec(), by_rows, by_rows)
    data = mapped(arrays, batch.data, seeds)
    return placement.constrain(Batch(data, batch.indices, batch.step))


def transform_rows(
    function: TransformFunction,
    data: PyTree,
    seeds: UInt32[Array, "batch 2"],
    keyed: bool,
) -> PyTree:
    """`function(sample, key=...)` for each row of `data`. Unless `keyed`, with None."""
    if keyed:
        return _map(function, data, keys.from_words(seeds))
    try:
        return _map(function, data, None)
    except Exception as error:
        if _works_with_keys(function, data, keys.from_words(seeds)):
            error.add_note(keys.NO_KEY)
        raise


def _map(
    function: TransformFunction, data: PyTree, row_keys: PRNGKeyArray | None
) -> PyTree:
    with blame("tracing `transform`, which sees one sample at a time"):
        return jax.vmap(lambda sample, key: function(sample, key=key))(data, row_keys)


def _works_with_keys(
    function: TransformFunction, data: PyTree, row_keys: PRNGKeyArray
) -> bool:
    """Whether a missing key is all that is wrong. This only picks an error's note."""
    try:
        _map(function, data, row_keys)
    except Exception:
        return False
    return True


def check_callable(name: str, function: object) -> None:
    if function is not None and not callable(function):
        raise TypeError(
            f"`{name}` must be one callable, but is a {type(function).__name__}. "
            "`eqx.nn.Sequential([...])` makes one of several transforms."
        )


def check_transform(transform: object) -> None:
    check_callable("transform", transform)
    static = [leaf for leaf in jax.tree.leaves(transform) if not eqx.is_array(leaf)]
    try:
        hash(tuple(static))
    except TypeError:
        raise TypeError(
            "`transform` goes through `jit`, so it must be a function, an `eqx.Module` "
            f"or hashable, but it is a {type(transform).__name__}."
        ) from None
