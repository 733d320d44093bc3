"""Arithmetic whose intermediate values need 64 bits, for JAX without x64."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32


def below(bits: UInt32[Array, "*shape 2"], limit: int) -> UInt32[Array, "*shape"]:
    """Turn 64 random bits into a uniform number below `limit`."""
    factor = np.uint32(limit)
    low = bits[..., 0] * factor
    carried = low + _high_half(bits[..., 1], limit) < low
    return _high_half(bits[..., 0], limit) + carried.astype(jnp.uint32)


def _high_half(x: Array, factor: int) -> Array:
    """`(x * factor) >> 32`."""
    x_high, x_low = x >> 16, x & 0xFFFF
    high, low = np.uint32(factor >> 16), np.uint32(factor & 0xFFFF)
    first = x_high * low + ((x_low * low) >> 16)
    second = x_low * high + (first & 0xFFFF)
    return x_high * high + (first >> 16) + (second >> 16)


def product_divmod(x: Array, factor: int, divisor: int) -> tuple[Array, Array]:
    """`divmod(x * factor, divisor)` for numbers below 2**31. The quotient wraps."""
    modulus = np.uint32(divisor)
    whole, part = (np.uint32(n) for n in divmod(factor, divisor))

    def carry(quotient: Array, remainder: Array) -> tuple[Array, Array]:
        over = (remainder >= modulus).astype(jnp.uint32)
        return quotient + over, remainder - over * modulus

    def next_bit(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        quotient, remainder = carry(state[0] * 2, state[1] * 2)
        bit = (x >> (30 - done).astype(jnp.uint32)) & 1
        return carry(quotient + bit * whole, remainder + bit * part)

    zero = jnp.zeros_like(x)
    return jax.lax.fori_loop(0, 31, next_bit, (zero, zero))
