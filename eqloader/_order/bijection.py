"""A keyed permutation of `range(length)` that is evaluated per position.

The numbers are laid out in a near-square grid whose last row may be short. Rounds take
turns to rotate every column and every row, each by its own pseudo-random amount. That
is a Feistel network, but each line is rotated modulo its own length, so no value ever
leaves the range and there is no cycle-walking loop. Rows have an even length, so odd
permutations are as likely as even ones.

Every constant here is part of the order that releases promise to keep.
"""

from typing import Any

import numpy as np
from jaxtyping import UInt32

from .keys import Key, namespace, random_words

_LARGEST_RANKED = 32  # grids this small mix too slowly


def permute(
    key: Key, positions: UInt32[Any, "*shape"], length: int
) -> UInt32[Any, "*shape"]:
    """The values at `positions`, all below `length`, of the permutation for `key`.

    The key and the positions are both JAX's or both NumPy's.
    """
    if length <= _LARGEST_RANKED:
        return _ranks(key, positions, length)

    bits = length.bit_length() // 2
    width = np.uint32(1 << bits)
    full_rows, rest = (np.uint32(part) for part in divmod(length, 1 << bits))
    secrets = random_words(key, _leading(_round_pairs(length), positions))

    row, column = positions >> bits, positions & (width - 1)
    for secret in secrets:
        height = full_rows + (column < rest).astype(np.uint32)
        row = _rotate(row, height, _hash(column, secret[..., 0]))
        span = rest + (row < full_rows).astype(np.uint32) * (width - rest)
        column = _rotate(column, span, _hash(row, secret[..., 1]))
    return (row << bits) | column


def _round_pairs(length: int) -> int:
    # Two values keep their distance through a pair of rounds with a probability of
    # about length**-0.5. These counts keep the excess over chance near 0.1% or below.
    if length < 2**10:
        return 8
    return 4 if length < 2**20 else 3


def _hash(line: Any, secret: Any) -> Any:
    """16 pseudo-random bits for each line of the grid."""
    mixed = line ^ secret
    mixed *= np.uint32(0x9E3779B1)  # in place, for NumPy's sake
    mixed ^= mixed >> 15
    mixed *= np.uint32(0x85EBCA6B)
    mixed >>= 16
    return mixed


def _rotate(place: Any, size: Any, amount: Any) -> Any:
    moved = amount * size
    moved >>= 16
    moved += place
    # Unsigned subtraction wraps to a huge number unless `moved` is past the end.
    return namespace(moved).minimum(moved, moved - size)


def _ranks(key: Key, positions: Any, length: int) -> Any:
    """Ranks among `length` random numbers, which make a uniform permutation."""
    numbers, positions = _leading(length, positions), positions[None]
    draws = random_words(key, numbers)[..., 0]
    mine = namespace(draws).where(numbers == positions, draws, 0).max(0, keepdims=True)
    below = (draws < mine) | ((draws == mine) & (numbers < positions))
    return below.sum(axis=0, dtype=np.uint32)


def _leading(count: int, positions: Any) -> Any:
    """`range(count)` on an axis before those of `positions`."""
    numbers = namespace(positions).arange(count, dtype=np.uint32)
    return numbers.reshape(count, *[1] * positions.ndim)
