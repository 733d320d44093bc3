"""`eqx.filter_jit` for a function that makes a batch at every step."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import equinox as eqx
import jax
from jax.core import Tracer

from .._core.batch import Batch
from .placement import Placement


class BatchFunction:
    """`function(*fixed, *args)` under `jit`, where `args` are pytrees of arrays.

    `filter_jit` sorts arrays from the rest on every call, which takes longer than a
    small batch does. This does so once.

    The batch has the very shardings of `placement`. Left alone, `jit` may answer with
    an equivalent one that is spelt otherwise, and a step that has seen one spelling
    compiles again for the other.
    """

    def __init__(
        self, function: Callable[..., Batch], placement: Placement, *fixed: Any
    ) -> None:
        leaves, structure = jax.tree.flatten(fixed)
        self._arrays, rest = eqx.partition(leaves, eqx.is_array)
        # The types keep settings such as 1 and 1.0 from sharing a compilation.
        self._static = function, structure, tuple(rest), tuple(map(type, rest))
        self._placement = placement
        self._jitted: Callable[..., Batch] | None = None

    def __call__(self, *args: Any) -> Batch:
        if self._jitted is None:
            self._jitted = self._jit(args)
        return self._jitted(self._static, self._arrays, *args)

    def _jit(self, args: tuple[Any, ...]) -> Callable[..., Batch]:
        plain = _jit(None, ())
        if not self._placement.leaves or is_traced((self._arrays, args)):
            return plain
        batch = jax.eval_shape(partial(plain, self._static), self._arrays, *args)
        return _jit(jax.tree.structure(batch), self._placement.shardings(batch))


def is_traced(tree: Any) -> bool:
    return any(isinstance(x, Tracer) for x in jax.tree.leaves(tree))


def eqloader_batch(static: Any, arrays: list[Any], *args: Any) -> Batch:
    """This is the name that users see in profiles and errors."""
    function, structure, rest, _ = static
    return function(*structure.unflatten(eqx.combine(arrays, list(rest))), *args)


@lru_cache(maxsize=256)
def _jit(structure: Any, shardings: tuple[Any, ...]) -> Any:
    if not shardings:
        return jax.jit(eqloader_batch, static_argnums=0)
    placed = structure.unflatten(shardings)
    return jax.jit(eqloader_batch, static_argnums=0, out_shardings=placed)
