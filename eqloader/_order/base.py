"""What an order is, and how it is cut into chunks.

Orders are computed on the host, where they do not queue behind an accelerator.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int32

from .._core.chunk import Chunk, Slots
from .._core.sizes import floor_power_of_two
from .keys import HostKey
from .samplers import Sampler

_MAX_SLOTS_AT_ONCE = 1 << 16
_MAX_STEPS_AT_ONCE = 512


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
    block: int,
    rows: np.ndarray,
) -> Iterator[Chunk]:
    """A chunk for every `block` steps, with these `rows` of each batch."""
    for many in cut(steps, steps_at_once(order.basis.batch_size)):
        slots = order.slots(key, numbers_of(many))
        if len(rows) < order.basis.batch_size:
            slots = slots.at(np.s_[:, rows])
        for few in cut(many, block):
            part = slots.at(slice(few.start - many.start, few.stop - many.start))
            yield Chunk(few, end_to_end(part), keyed=key is not None)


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
