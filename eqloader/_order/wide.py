"""Arithmetic whose intermediate values need 64 bits, for JAX without x64."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from .._core.batch import AnyArray

Words = UInt32[Array, "*shape"]

_WORD_BITS = 32
_HALF_BITS = 16
_LOW_HALF = 2**_HALF_BITS - 1
_OPERAND_BITS = 31  # of `product_divmod`, so that twice a remainder fits a word


def below(bits: UInt32[Array, "*shape 2"], limit: int) -> Words:
    """Turn 64 random bits into a uniform number below `limit`: `bits * limit >> 64`."""
    high = bits[..., 0]
    low = bits[..., 1]
    # The product has three words. The result is the top one, with the middle's carry.
    factor = np.uint32(limit)
    middle_from_high = high * factor
    middle = middle_from_high + _high_word(low, factor)
    overflowed = middle < middle_from_high
    return _high_word(high, factor) + overflowed.astype(jnp.uint32)


def _high_word(x: Words, factor: Words | np.uint32) -> Words:
    """`(x * factor) >> 32`, by long multiplication with two 16-bit digits each."""
    x_high = x >> _HALF_BITS
    x_low = x & _LOW_HALF
    factor_high = factor >> _HALF_BITS
    factor_low = factor & _LOW_HALF
    # The two cross terms are added one at a time, so that neither sum overflows.
    first = x_high * factor_low + ((x_low * factor_low) >> _HALF_BITS)
    second = x_low * factor_high + (first & _LOW_HALF)
    return x_high * factor_high + (first >> _HALF_BITS) + (second >> _HALF_BITS)


class Fraction(NamedTuple):
    """Fractions from 0 to 1, whose terms are below 2**31.

    Attributes:
        leading_bits: The first 32 bits after the point. For 1, they are all set.
    """

    numerator: UInt32[AnyArray, "*shape"]
    denominator: UInt32[AnyArray, "*shape"]
    leading_bits: UInt32[AnyArray, "*shape"]


def fractions(
    numerators: Int[np.ndarray, "*shape"], denominators: Int[np.ndarray, "*shape"]
) -> Fraction:
    """Do the division on the host, so that `times` needs none."""
    leading_bits = (numerators.astype(np.int64) << _WORD_BITS) // denominators
    return Fraction(
        numerators.astype(np.uint32),
        denominators.astype(np.uint32),
        np.minimum(leading_bits, 2**_WORD_BITS - 1).astype(np.uint32),
    )


def times(x: Words, fraction: Fraction) -> tuple[Words, Words]:
    """`divmod(x * numerator, denominator)`."""
    # This estimate is right or 1 too low, so what is left over fits a word.
    quotient = _high_word(x, fraction.leading_bits)
    remainder = x * fraction.numerator - quotient * fraction.denominator
    return _carried(quotient, remainder, fraction.denominator)


def _carried(quotient: Words, remainder: Words, divisor: Words) -> tuple[Words, Words]:
    """Bring a remainder of less than twice the divisor below it."""
    carry = (remainder >= divisor).astype(jnp.uint32)
    return quotient + carry, remainder - carry * divisor


def product_divmod(x: Words, factor: Words, divisor: Words) -> tuple[Words, Words]:
    """`divmod(x * factor, divisor)` for numbers below 2**31. The quotient wraps.

    The product is built from the top bit of `x` down: double it, and add `factor` if
    the bit is set. It is only ever held as a quotient and a remainder.
    """
    factor_quotient, factor_remainder = jnp.divmod(factor, divisor)

    def add_next_bit(
        bits_done: Int[Array, ""], product: tuple[Words, Words]
    ) -> tuple[Words, Words]:
        quotient, remainder = product
        quotient, remainder = _carried(quotient * 2, remainder * 2, divisor)
        shift = (_OPERAND_BITS - 1 - bits_done).astype(jnp.uint32)
        bit = (x >> shift) & 1
        quotient = quotient + bit * factor_quotient
        remainder = remainder + bit * factor_remainder
        return _carried(quotient, remainder, divisor)

    zero = jnp.zeros_like(x * factor)
    return jax.lax.fori_loop(0, _OPERAND_BITS, add_next_bit, (zero, zero))
