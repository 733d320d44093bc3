"""Many steps of an `ArrayDataloader` as one `lax.scan`."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, PyTree

from .._core.batch import Batch
from .._core.chunk import Slots
from .._core.programs import Program
from .._device.batch_function import is_traced
from .._order.idx_dataloader import IdxDataloader
from .._order.keys import Key
from .._order.steps import Counter
from .gather import Resident

_MAX_SLOTS_AHEAD = 1 << 22  # up to this size, the order is computed before the loop
_MAX_SLOTS_FROM_HOST = 1 << 18  # for more, an accelerator might wait for the host


def as_carry(carry: PyTree) -> PyTree:
    """Make arrays of Python's numbers, except for the settings of a module."""

    def convert(node: object) -> object:
        if isinstance(node, int | float | complex):
            return jnp.asarray(node)
        return node

    return jax.tree.map(convert, carry, is_leaf=lambda n: isinstance(n, eqx.Module))


def takes_order_from_host(indexer: IdxDataloader, key: Key | None, count: int) -> bool:
    """Whether NumPy computes the order of `count` steps, whose arguments are concrete.

    XLA takes longer to compile a shuffle than the rest of a small scan.
    """
    if indexer.sampler is not None:
        return False
    if not 0 < count * indexer.batch_size <= _MAX_SLOTS_FROM_HOST:
        return False
    if isinstance(key, jax.Array) and key.committed:
        return False  # it says where the scan runs
    # Inside `jit` even this is traced, and the order would be baked into the program.
    return not is_traced(jax.device_put(np.int32(0)))


def scan(
    resident: Resident,
    step_fn: Callable[[PyTree, Batch], tuple[PyTree, PyTree]],
    carry: PyTree,
    key: Key | None,
    first: Counter,
    count: int,
    slots_ahead: Slots | None,
) -> tuple[PyTree, PyTree]:
    """The last carry and the stacked outputs of `count` steps from `first`."""
    program = Program(_scan, resident, step_fn, carry, count)
    leaves, outputs = program(key, first, slots_ahead)
    arrays, static = eqx.partition(carry, eqx.is_array)
    return eqx.combine(jax.tree.structure(arrays).unflatten(leaves), static), outputs


def _scan(
    resident: Resident,
    step_fn: Callable[[PyTree, Batch], tuple[PyTree, PyTree]],
    carry: PyTree,
    count: int,
    key: Key | None,
    first: Counter,
    slots_ahead: Slots | None,
) -> tuple[list[Array], PyTree]:
    arrays, static = eqx.partition(carry, eqx.is_array)

    def body(
        arrays: PyTree, inputs: tuple[Int32[Array, ""], Slots | None]
    ) -> tuple[PyTree, PyTree]:
        step, slots = inputs
        if slots is None:
            slots = resident.slots(key, step)
        batch = resident.gather(slots, step, key is not None)
        result = step_fn(eqx.combine(arrays, static), batch)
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

    steps = first + jnp.arange(count, dtype=jnp.int32)
    if slots_ahead is None and count * resident.indexer.batch_size <= _MAX_SLOTS_AHEAD:
        slots_ahead = jax.vmap(lambda step: resident.slots(key, step))(steps)
    arrays, outputs = jax.lax.scan(body, arrays, (steps, slots_ahead))
    return jax.tree.leaves(arrays), outputs
