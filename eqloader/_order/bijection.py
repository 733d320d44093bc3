"""A keyed permutation of `range(length)` that is evaluated per position.

The numbers are laid out in a near-square grid whose last row may be short. Rounds take
turns to rotate every column and every row, each by its own pseudo-random amount. That
is a Feistel network, but each line is rotated modulo its own length, so no value ever
leaves the range and there is no cycle-walking loop. Rows have an even length, so odd
permutations are as likely as even ones.

Every constant here is part of the order that releases promise to keep.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, UInt32

from .keys import Key, namespace, random_words

Words = UInt32[Any, "..."]  # an array of NumPy's or of JAX's

_LARGEST_RANKED = 32  # grids this small mix too slowly
_HASH_BITS = 16
_FIRST_MULTIPLIER = np.uint32(0x9E3779B1)
_SECOND_MULTIPLIER = np.uint32(0x85EBCA6B)
_MIXING_SHIFT = 15


class _Grid(NamedTuple):
    """The layout of one length's numbers. Each attribute is one word."""

    x_bits: Words
    width: Words
    full_height: Words  # not counting the short row
    short_width: Words


def permute(key: Key, positions: Words, length: int) -> Words:
    """The values at `positions`, all below `length`, of the permutation for `key`.

    The key and the positions are both JAX's or both NumPy's.
    """
    if length <= _LARGEST_RANKED:
        return _ranks(key, positions, length)
    secrets = random_words(key, _range_before(_round_pairs(length), positions))
    return _mixed(_grid(length), positions, secrets)


def permute_each(
    keys: Key,
    positions: UInt32[Array, " n"],
    lengths: Sequence[int],
    choices: Int32[Array, " n"],
) -> UInt32[Array, " n"]:
    """`permute(keys[i], positions[i], lengths[choices[i]])` for every `i`.

    The lengths are rows of a table, so their number does not lengthen the program.
    """
    table = np.array([(length, *_grid(length)) for length in lengths], np.uint32)
    largest_ranked = max((n for n in lengths if n <= _LARGEST_RANKED), default=0)
    pairs = [_round_pairs(n) if n > _LARGEST_RANKED else 0 for n in lengths]

    def permute_one(key: Key, position: Array, choice: Array) -> Array:
        length, *grid = jnp.asarray(table)[choice]
        own_pairs = jnp.asarray(pairs)[choice]
        value = position
        if largest_ranked:
            ranked = _ranks(key, position, largest_ranked, among=length)
            value = jnp.where(own_pairs == 0, ranked, value)

        def mix(number: Array, value: Array) -> Array:
            mixed = _mixed(_Grid(*grid), value, [random_words(key, number)])
            return jnp.where(number < own_pairs, mixed, value)

        # Unrolled, the rounds take XLA many seconds to compile.
        return jax.lax.fori_loop(np.int32(0), np.int32(max(pairs)), mix, value)

    return jax.vmap(permute_one)(keys, positions, choices)


def _grid(length: int) -> _Grid:
    x_bits = length.bit_length() // 2
    width = 1 << x_bits
    return _Grid(*map(np.uint32, (x_bits, width, *divmod(length, width))))


def _mixed(grid: _Grid, positions: Words, secrets: Iterable[Words]) -> Words:
    """Where a pair of rounds for each of `secrets` takes `positions`."""
    x_bits, width, full_height, short_width = grid
    y = positions >> x_bits
    x = positions & (width - 1)
    for secret in secrets:
        # The lines' lengths come from arithmetic, which NumPy does faster than `where`.
        reaches_short_row = x < short_width
        column_length = full_height + reaches_short_row.astype(np.uint32)
        y = _rotate(y, column_length, _hash(x, secret[..., 0]))

        is_full = y < full_height
        row_length = short_width + is_full.astype(np.uint32) * (width - short_width)
        x = _rotate(x, row_length, _hash(y, secret[..., 1]))
    return (y << x_bits) | x


def _round_pairs(length: int) -> int:
    # Two values keep their distance through a pair of rounds with a probability of
    # about length**-0.5. These counts keep the excess over chance near 0.1% or below.
    if length < 2**10:
        return 8
    if length < 2**20:
        return 4
    return 3


def _hash(line: Words, secret: Words) -> Words:
    """16 pseudo-random bits for each line of the grid."""
    # Here and in `_rotate`, working in place saves NumPy a new array for each step.
    mixed = line ^ secret
    mixed *= _FIRST_MULTIPLIER
    mixed ^= mixed >> _MIXING_SHIFT
    mixed *= _SECOND_MULTIPLIER
    mixed >>= 32 - _HASH_BITS
    return mixed


def _rotate(place: Words, line_length: Words, hashed: Words) -> Words:
    """Move `place` round its line, by the share `hashed / 2**16` of the line."""
    moved = hashed * line_length
    moved >>= _HASH_BITS
    moved += place
    # This is `moved % line_length`: unsigned subtraction wraps to a huge number unless
    # `moved` is past the end.
    return namespace(moved).minimum(moved, moved - line_length)


def _ranks(
    key: Key, positions: Words, length: int, among: Words | None = None
) -> Words:
    """Ranks among `length` random numbers, which make a uniform permutation.

    With `among`, which may be traced, only the first so many numbers count.
    """
    others = _range_before(length, positions)
    positions = positions[None]
    draws = random_words(key, others)[..., 0]
    # Each position's own draw is the only one that is not replaced with 0.
    own_draws = (
        namespace(draws).where(others == positions, draws, 0).max(0, keepdims=True)
    )
    is_smaller = draws < own_draws
    wins_tie = (draws == own_draws) & (others < positions)
    comes_first = is_smaller | wins_tie
    if among is not None:
        comes_first &= others < among
    return comes_first.sum(axis=0, dtype=np.uint32)


def _range_before(count: int, positions: Words) -> Words:
    """`range(count)` on an axis before those of `positions`."""
    numbers = namespace(positions).arange(count, dtype=np.uint32)
    return numbers.reshape((count,) + (1,) * positions.ndim)
