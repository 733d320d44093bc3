"""`eqx.filter_jit` for a function that makes a batch at every step."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
from jax.core import Tracer

from ._batch import Batch
from ._placement import Placement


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
        self._pure, self._placement = _pure(function, structure, *rest), placement
        self._jitted: Callable[..., Batch] | None = None

    def __call__(self, *args: Any) -> Batch:
        if self._jitted is None:
            self._jitted = self._jit(args)
        return self._jitted(self._arrays, *args)

    def _jit(self, args: tuple[Any, ...]) -> Callable[..., Batch]:
        plain = _jit(self._pure, None, ())
        if not self._placement.leaves or is_traced((self._arrays, args)):
            return plain
        batch = jax.eval_shape(plain, self._arrays, *args)
        shardings = self._placement.shardings(batch)
        return _jit(self._pure, jax.tree.structure(batch), shardings)


def is_traced(tree: Any) -> bool:
    return any(isinstance(x, Tracer) for x in jax.tree.leaves(tree))


@lru_cache(maxsize=256, typed=True)
def _pure(function: Callable[..., Batch], structure: Any, *rest: Any) -> Any:
    def pure(arrays: list[Any], *args: Any) -> Batch:
        return function(*structure.unflatten(eqx.combine(arrays, list(rest))), *args)

    pure.__name__ = function.__name__  # for profiles and errors
    return pure


@lru_cache(maxsize=256)
def _jit(function: Any, structure: Any, shardings: tuple[Any, ...]) -> Any:
    if not shardings:
        return jax.jit(function)
    return jax.jit(function, out_shardings=structure.unflatten(shardings))
