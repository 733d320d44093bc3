"""Rounding the sizes that get compiled, so that there are few of them."""


def floor_power_of_two(number: int) -> int:
    """The largest power of two that does not exceed `number`, and at least 1."""
    return 1 << max(0, number.bit_length() - 1)
