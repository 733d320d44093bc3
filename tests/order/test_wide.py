import jax.numpy as jnp
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from eqloader._order import wide

LIMITS = st.integers(1, 2**31 - 1)
OPERANDS = st.integers(0, 2**31 - 1)


@given(st.integers(0, 2**64 - 1), LIMITS)
def test_below(bits, limit):
    words = jnp.array(divmod(bits, 2**32), "uint32")
    assert wide.below(words, limit) == bits * limit >> 64


@given(OPERANDS, OPERANDS, LIMITS)
def test_product_divmod(x, factor, divisor):
    quotient, remainder = divmod(x * factor, divisor)
    found = wide.product_divmod(*map(jnp.uint32, (x, factor, divisor)))
    assert [int(part) for part in found] == [quotient % 2**32, remainder]


@given(OPERANDS, OPERANDS, LIMITS)
@example(2**31 - 1, 2**31 - 1, 2**31 - 1)
@example(2**31 - 1, 2**31 - 2, 2**31 - 1)
def test_times(x, numerator, denominator):
    numerator %= denominator + 1
    fraction = wide.fractions(np.array(numerator), np.array(denominator))
    found = wide.times(jnp.uint32(x), fraction)
    assert tuple(map(int, found)) == divmod(x * numerator, denominator)
