"""Deciding how many steps to read and move at once."""

import math

import jax

from .._core.fields import Fields, FieldType
from .._core.sizes import floor_power_of_two
from .._host.ragged import Pad
from .._host.rules import Rule, Rules
from .._order.base import steps_at_once
from .._sources.base import Source

# A block needs a compilation, so it only pays for many small batches.
MIN_BLOCK_STEPS = 8
MAX_BLOCK_STEPS = 64
MAX_BLOCK_BYTES = 1 << 23


def block_size(source: Source, rules: Rules, batch_size: int) -> int:
    """The steps in a chunk of a long run: 1, or a power of two.

    Blocks are kept from user code, which would see reads beyond `prefetch`.
    """
    if not source._vectorised or source._is_remote or rules.buckets:
        return 1
    sample_bytes = 0
    for name, field in Fields.of(source._types()).items():
        for kind in jax.tree.leaves(field):  # a `Padded` has two
            sample_bytes += _padded_bytes(kind, rules.get(name))
    fitting = MAX_BLOCK_BYTES / (batch_size * (1 + sample_bytes))
    if fitting < MIN_BLOCK_STEPS:
        return 1
    return min(
        MAX_BLOCK_STEPS, floor_power_of_two(int(fitting)), steps_at_once(batch_size)
    )


def _padded_bytes(kind: FieldType, rule: Rule | None) -> float:
    """The size of one sample's value after padding, or infinity if it is not known."""
    sides = list(kind.shape)
    flags = 0
    if isinstance(rule, Pad) and -len(sides) <= rule.axis < len(sides):
        sides[rule.axis] = flags = rule.length
    known = [side for side in sides if side is not None]
    if kind.dtype.hasobject or len(known) < len(sides):
        return math.inf
    return math.prod(known) * kind.dtype.itemsize + flags
