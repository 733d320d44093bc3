"""What an order is, and how it is cut into chunks.

Orders are computed on the host, where they do not queue behind an accelerator.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Int, Int32

from .._core.checks import INT32_MAX, whole_number
from .._core.chunk import Chunk, Slots
from .keys import HostKey
from .samplers import Sampler

_MAX_SLOTS_AT_ONCE = 1 << 16
_MAX_STEPS_AT_ONCE = 512
_STEP_LIMIT = INT32_MAX + 1  # a step is an int32

Counter = np.int32 | Int32[Array, ""]


def floor_power_of_two(number: int) -> int:
    """The largest power of two that does not exceed `number`, and at least 1."""
    return 1 << max(0, number.bit_length() - 1)


class Basis(NamedTuple):
    """What an order was made from. All processes must agree on it.

    Attributes:
        length: The number of samples in the dataset.
        batch_size: The number of rows in the global batch.
        drop_last: Whether an incomplete batch is left out.
        sampler: The user's sampler, if there is one.
        tables: Any other arrays that the order depends on.
    """

    length: int
    batch_size: int
    drop_last: bool
    sampler: Sampler | None = None
    tables: tuple[np.ndarray, ...] = ()


class Order(Protocol):
    """Says which samples fill each step. It is a pure function of `(key, step)`."""

    basis: Basis

    def __len__(self) -> int:
        """The number of steps in an epoch."""
        ...

    def slots(self, key: HostKey | None, steps: Int32[np.ndarray, " steps"]) -> Slots:
        """The slots of some steps, with shape `(steps, batch)`.

        An order that has to be compiled takes at most `steps_at_once` steps.
        """
        ...


def steps_at_once(batch_size: int) -> int:
    """How many steps to compute in one go: a power of two, so blocks divide it."""
    fitting = _MAX_SLOTS_AT_ONCE // batch_size
    return min(_MAX_STEPS_AT_ONCE, floor_power_of_two(fitting))


def chunks(
    order: Order,
    key: HostKey | None,
    steps: range,
    block: Callable[[], int],
    rows: np.ndarray,
) -> Iterator[Chunk]:
    """A chunk for every `block()` steps, with these `rows` of each batch."""
    for many in cut(steps, steps_at_once(order.basis.batch_size)):
        slots = order.slots(key, numbers_of(many))
        if len(rows) < order.basis.batch_size:
            slots = slots.at(np.s_[:, rows])
        done = 0
        while done < len(many):
            own = slice(done, done := done + block())
            yield Chunk(many[own], end_to_end(slots.at(own)), keyed=key is not None)


def cut(steps: range, size: int) -> Iterator[range]:
    """Consecutive ranges of `size` steps. The last may be shorter."""
    for first in range(0, len(steps), size):
        yield steps[first : first + size]


def numbers_of(steps: range) -> Int32[np.ndarray, " steps"]:
    return np.arange(steps.start, steps.stop).astype(np.int32)


def repeat_last(steps: np.ndarray, count: int) -> np.ndarray:
    """Lengthen `steps` to `count`, so that one compilation serves every length."""
    return np.pad(steps, (0, count - len(steps)), mode="edge")


def end_to_end(slots: Slots) -> Slots:
    return Slots(
        slots.indices.reshape(-1), slots.to_read.reshape(-1), slots.seeds.reshape(-1, 2)
    )


def counter(name: str, value: Int[ArrayLike, ""]) -> Counter:
    """A step or an epoch as an int32 scalar, so that new values never recompile."""
    if not isinstance(value, Tracer):
        return np.int32(whole_number(name, value, low=0))
    if value.shape != () or not jnp.issubdtype(value.dtype, jnp.integer):
        raise TypeError(
            f"`{name}` must be one whole number, but is an array of {value.dtype} with "
            f"shape {value.shape}."
        )
    if value.dtype.itemsize > np.int32().itemsize:
        # A value that would wrap round becomes -1, which gives only padding.
        outside = (value < 0) | (value > INT32_MAX)
        value = jnp.where(outside, -1, value.astype(int))
    return value.astype(jnp.int32)


def rest_of_epoch(
    length: int, epoch: Int[ArrayLike, ""], start: Int[ArrayLike, ""]
) -> range:
    """The steps of `epoch` from its batch number `start`. An epoch has `length`."""
    epoch = whole_number("epoch", epoch, low=0, high=INT32_MAX // length)
    start = whole_number("start", start, low=0)
    if start > length:
        raise ValueError(
            f"`start` counts batches within the epoch, which has {length}, but is "
            f"{start}. To resume from a step: `epoch, start = divmod(step, "
            "len(loader))`."
        )
    first = epoch * length
    return range(first + start, min(first + length, _STEP_LIMIT))


def rest_of_run(length: int, epochs: int | None, start: int, stop: int | None) -> range:
    """The steps from `start` to `stop`, to the end of `epochs`, or to the very last."""
    if epochs is not None and stop is not None:
        raise ValueError("`epochs` and `stop` both end the run. Give one of them.")
    if epochs is not None:
        stop = length * whole_number("epochs", epochs, low=0, high=INT32_MAX // length)
    if stop is None:
        return range(whole_number("start", start, low=0), _STEP_LIMIT)
    stop = whole_number("stop", stop, low=0)
    return range(whole_number("start", start, low=0, high=stop), stop)
