"""`eqx.filter_jit` for a function that makes a batch at every step."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import NamedTuple

import equinox as eqx
import jax
from jax.core import Tracer
from jax.sharding import Sharding
from jaxtyping import PyTree

from .._core.batch import Batch
from .._core.fields import Structure
from .placement import Placement


class _Static(NamedTuple):
    """All but the arrays of a function's fixed arguments. It keys the compilation."""

    function: Callable[..., Batch]
    structure: Structure
    leaves: tuple[Hashable, ...]  # with `None` in place of each array
    types: tuple[type, ...]  # these keep settings such as 1 and 1.0 apart


class BatchFunction:
    """`function(*fixed, *args)` under `jit`, where `args` are pytrees of arrays.

    `filter_jit` sorts arrays from the rest on every call, which takes longer than a
    small batch does. This does so once.

    The batch has the very shardings of `placement`. Left alone, `jit` may answer with
    an equivalent one that is spelt otherwise, and a step that has seen one spelling
    compiles again for the other.
    """

    def __init__(
        self, function: Callable[..., Batch], placement: Placement, *fixed: PyTree
    ) -> None:
        leaves, structure = jax.tree.flatten(fixed)
        self._arrays, rest = eqx.partition(leaves, eqx.is_array)
        self._static = _Static(function, structure, tuple(rest), tuple(map(type, rest)))
        self._placement = placement
        self._jitted: Callable[..., Batch] | None = None

    def __call__(self, *args: PyTree) -> Batch:
        if self._jitted is None:
            self._jitted = self._jit(args)
        return self._jitted(self._static, self._arrays, *args)

    def _jit(self, args: tuple[PyTree, ...]) -> Callable[..., Batch]:
        if not self._placement.leaves or is_traced((self._arrays, args)):
            return _unplaced
        batch = jax.eval_shape(partial(_unplaced, self._static), self._arrays, *args)
        return _placed(jax.tree.structure(batch), self._placement.shardings(batch))


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def eqloader_batch(static: _Static, arrays: list[PyTree], *args: PyTree) -> Batch:
    """This is the name that users see in profiles and errors."""
    fixed = static.structure.unflatten(eqx.combine(arrays, list(static.leaves)))
    return static.function(*fixed, *args)


_unplaced = jax.jit(eqloader_batch, static_argnums=0)


@lru_cache(maxsize=256)
def _placed(
    structure: Structure, shardings: tuple[Sharding, ...]
) -> Callable[..., Batch]:
    out_shardings = structure.unflatten(shardings)
    return jax.jit(eqloader_batch, static_argnums=0, out_shardings=out_shardings)
