"""Arithmetic whose intermediate values need 64 bits, for JAX without x64."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

Words = UInt32[Array, "*shape"]

_HALF_BITS = 16
_LOW_HALF = 2**_HALF_BITS - 1
_OPERAND_BITS = 31  # of `product_divmod`, so that twice a remainder fits a word


def below(bits: UInt32[Array, "*shape 2"], limit: int) -> Words:
    """Turn 64 random bits into a uniform number below `limit`: `bits * limit >> 64`."""
    high = bits[..., 0]
    low = bits[..., 1]
    # The product has three words. The result is the top one, with the middle's carry.
    middle_from_high = high * np.uint32(limit)
    middle = middle_from_high + _high_word(low, limit)
    overflowed = middle < middle_from_high
    return _high_word(high, limit) + overflowed.astype(jnp.uint32)


def _high_word(x: Words, factor: int) -> Words:
    """`(x * factor) >> 32`, by long multiplication with two 16-bit digits each."""
    x_high = x >> _HALF_BITS
    x_low = x & _LOW_HALF
    factor_high = np.uint32(factor >> _HALF_BITS)
    factor_low = np.uint32(factor & _LOW_HALF)
    # The two cross terms are added one at a time, so that neither sum overflows.
    first = x_high * factor_low + ((x_low * factor_low) >> _HALF_BITS)
    second = x_low * factor_high + (first & _LOW_HALF)
    return x_high * factor_high + (first >> _HALF_BITS) + (second >> _HALF_BITS)


def product_divmod(x: Words, factor: int, divisor: int) -> tuple[Words, Words]:
    """`divmod(x * factor, divisor)` for numbers below 2**31. The quotient wraps.

    The product is built from the top bit of `x` down: double it, and add `factor` if
    the bit is set. It is only ever held as a quotient and a remainder.
    """
    modulus = np.uint32(divisor)
    factor_quotient = np.uint32(factor // divisor)
    factor_remainder = np.uint32(factor % divisor)

    def reduce(quotient: Words, remainder: Words) -> tuple[Words, Words]:
        carry = (remainder >= modulus).astype(jnp.uint32)
        return quotient + carry, remainder - carry * modulus

    def add_next_bit(
        bits_done: Int[Array, ""], product: tuple[Words, Words]
    ) -> tuple[Words, Words]:
        quotient, remainder = product
        quotient, remainder = reduce(quotient * 2, remainder * 2)
        shift = (_OPERAND_BITS - 1 - bits_done).astype(jnp.uint32)
        bit = (x >> shift) & 1
        quotient = quotient + bit * factor_quotient
        remainder = remainder + bit * factor_remainder
        return reduce(quotient, remainder)

    zero = jnp.zeros_like(x)
    return jax.lax.fori_loop(0, _OPERAND_BITS, add_next_bit, (zero, zero))
