"""A jitted function that makes a batch at every step."""

from collections.abc import Callable
from typing import Generic, TypeVar

import jax
from jax.core import Tracer
from jaxtyping import PyTree

from .._core.batch import Batch
from .._core.programs import Program
from .placement import Placement

Batches = TypeVar("Batches", Batch, list[Batch])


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
