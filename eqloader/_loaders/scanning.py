"""Running a user's step in a `lax.scan`: over a whole run, or block by block."""

import collections
from collections.abc import Callable, Iterable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PyTree

from .._core.batch import Batch
from .._core.checks import whole_number
from .._core.programs import Program
from .._order.base import rest_of_epoch
from .stages.transform import is_traced

Carry = TypeVar("Carry")
StepFunction = Callable[[Carry, Batch], tuple[Carry, PyTree]]

_CALLS_AHEAD = 2  # that the devices have not finished. Each holds its block.


def number_of_steps(length: int, start: Int[ArrayLike, ""], steps: int | None) -> int:
    """The argument `steps`, which by default are the rest of an epoch."""
    if steps is not None:
        return whole_number("steps", steps, low=0)
    if is_traced(start):
        raise TypeError("With a traced `start`, say how many `steps` to run.")
    return len(rest_of_epoch(length, 0, start))


def as_carry(carry: PyTree) -> PyTree:
    """Make arrays of Python's numbers, except for the settings of a module."""

    def convert(node: object) -> object:
        if isinstance(node, int | float | complex):
            return jnp.asarray(node)
        return node

    return jax.tree.map(convert, carry, is_leaf=lambda n: isinstance(n, eqx.Module))


def with_arrays(carry: Carry, leaves: list[Array]) -> Carry:
    arrays, static = eqx.partition(carry, eqx.is_array)
    return eqx.combine(jax.tree.structure(arrays).unflatten(leaves), static)


def scanned(
    step_fn: StepFunction,
    carry: PyTree,
    batch_of: Callable[[PyTree], Batch],
    inputs: PyTree,
    is_stacked: bool = True,
) -> tuple[list[Array], PyTree]:
    """Inside `jit`: the last carry's arrays and the outputs, for each step's inputs."""
    arrays, static = eqx.partition(carry, eqx.is_array)

    def body(arrays: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        result = step_fn(eqx.combine(arrays, static), batch_of(inputs))
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(
                "`step_fn` must return `(carry, output)`; the output may be None."
            )
        carry, output = result
        arrays, static_after = eqx.partition(as_carry(carry), eqx.is_array)
        if eqx.tree_equal(static_after, static) is not True:
            raise ValueError(
                "`step_fn` must return a carry with the structure and the non-array "
                "leaves that it was given: only arrays can change from step to step."
            )
        return arrays, output

    if is_stacked:
        arrays, outputs = jax.lax.scan(body, arrays, inputs)
    else:
        arrays, output = body(arrays, inputs)
        outputs = jax.tree.map(lambda own: jnp.asarray(own)[None], output)
    return jax.tree.leaves(arrays), outputs


def scan_blocks(
    step_fn: StepFunction[Carry],
    carry: Carry,
    blocks: Iterable[PyTree],
    finish: Callable[[PyTree], Batch] | None,
) -> tuple[Carry, PyTree]:
    """The last carry and the stacked outputs, with one call for each block.

    Args:
        step_fn: The user's.
        carry: The first.
        blocks: At least one. Each has a leading axis of steps, or is one `Batch`.
        finish: A pytree that makes the batch of one step of a block.
    """
    carry = as_carry(carry)
    arrays, static = eqx.partition(carry, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    places = structure.unflatten(range(len(leaves)))
    program = Program(_block, step_fn, places, static, finish)
    pieces = []
    under_way = collections.deque[PyTree]()
    for block in blocks:
        with jax.transfer_guard_host_to_device("allow"):  # a block may be NumPy's
            leaves, outputs = program(leaves, block)
        pieces.append(outputs)
        under_way.append((leaves[:1], jax.tree.leaves(outputs)[:1]))
        if len(under_way) > _CALLS_AHEAD:
            jax.block_until_ready(under_way.popleft())
    return with_arrays(carry, leaves), jax.tree.map(_end_to_end, *pieces)


def _block(
    step_fn: StepFunction,
    places: PyTree,
    static: PyTree,
    finish: Callable[[PyTree], Batch] | None,
    leaves: list[Array],
    block: PyTree,
) -> tuple[list[Array], PyTree]:
    carry = eqx.combine(jax.tree.structure(places).unflatten(leaves), static)
    if finish is None:
        return scanned(step_fn, carry, lambda batch: batch, block, is_stacked=False)
    return scanned(step_fn, carry, finish, block)


def _end_to_end(*pieces: Array) -> Array:
    if len(shapes := {piece.shape[1:] for piece in pieces}) > 1:
        raise ValueError(
            f"`step_fn` gave outputs with the shapes {sorted(shapes)}, which cannot be "
            "stacked. With buckets, reduce them, or use a loop."
        )
    return jnp.concatenate(pieces)
