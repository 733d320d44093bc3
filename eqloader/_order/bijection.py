"""A keyed permutation of `range(length)` that is evaluated per position.

The numbers are laid out in a near-square grid whose last row may be short. Rounds take
turns to rotate every column and every row, each by its own pseudo-random amount. That
is a Feistel network, but each line is rotated modulo its own length, so no value ever
leaves the range and there is no cycle-walking loop. Rows have an even length, so odd
permutations are as likely as even ones.

Every constant here is part of the order that releases promise to keep.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from .keys import random_words

_LARGEST_RANKED = 32  # grids this small mix too slowly


def permute(
    key: PRNGKeyArray, positions: UInt32[Array, "*shape"], length: int
) -> UInt32[Array, "*shape"]:
    """The values at `positions`, all below `length`, of the permutation for `key`."""
    if length <= _LARGEST_RANKED:
        return _ranks(key, length)[positions]

    bits = length.bit_length() // 2
    width = np.uint32(1 << bits)
    full_rows, rest = (np.uint32(part) for part in divmod(length, 1 << bits))
    pairs = jnp.arange(_round_pairs(length), dtype=jnp.uint32)
    secrets = random_words(key, pairs)

    row, column = positions >> bits, positions & (width - 1)
    for pair in range(len(pairs)):
        height = jnp.where(column < rest, full_rows + 1, full_rows)
        row = _rotate(row, height, _hash(column, secrets[pair, 0]))
        span = jnp.where(row < full_rows, width, rest)
        column = _rotate(column, span, _hash(row, secrets[pair, 1]))
    return (row << bits) | column


def _round_pairs(length: int) -> int:
    # Two values keep their distance through a pair of rounds with a probability of
    # about length**-0.5. These counts keep the excess over chance near 0.1% or below.
    if length < 2**10:
        return 8
    return 4 if length < 2**20 else 3


def _hash(line: Array, secret: Array) -> Array:
    """16 pseudo-random bits for each line of the grid."""
    mixed = (line ^ secret) * np.uint32(0x9E3779B1)
    return ((mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)) >> 16


def _rotate(place: Array, size: Array, amount: Array) -> Array:
    moved = place + ((amount * size) >> 16)
    # Unsigned subtraction wraps to a huge number unless `moved` is past the end.
    return jnp.minimum(moved, moved - size)


def _ranks(key: PRNGKeyArray, length: int) -> UInt32[Array, " length"]:
    """The rank of each of `length` random numbers: a uniform permutation."""
    numbers = jnp.arange(length, dtype=jnp.uint32)
    draws = random_words(key, numbers)[:, 0]
    mine, others = draws[:, None], draws[None, :]
    earlier = numbers[None, :] < numbers[:, None]
    below = (others < mine) | ((others == mine) & earlier)
    return below.sum(axis=1, dtype=jnp.uint32)
