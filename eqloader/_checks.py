"""Checks of the arguments that many public functions share."""

import operator
from typing import Any

INT32_MAX = 2**31 - 1


def whole_number(name: str, value: Any, low: int = 1, high: int = INT32_MAX) -> int:
    """Return `value` as an `int`, or explain why it is not one in `[low, high]`."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        hint = (
            "It sets a shape, so it cannot be traced: make it a static argument."
            if "Tracer" in type(value).__name__
            else "Pass an int."
        )
        raise TypeError(
            f"`{name}` must be a whole number, but is {value!r}. {hint}"
        ) from None
    if number < low:
        raise ValueError(f"`{name}` must be at least {low}, but is {number}.")
    if number > high:
        raise ValueError(f"`{name}` must be at most {high:,}, but is {number:,}.")
    return number


def one_of(name: str, value: Any, *choices: Any) -> Any:
    """Return `value`, or list the choices that it is not among."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}, but is {value!r}.")
    return value


def height_and_width(name: str, size: Any) -> tuple[int, int]:
    """Read an int as a square, and a pair as `(height, width)`."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"`{name}` must be an int or (height, width), not {size!r}.")
    return whole_number(name, sides[0]), whole_number(name, sides[1])
