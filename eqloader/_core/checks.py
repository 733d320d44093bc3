"""Checks of the arguments that many public functions share."""

import math
import numbers
import operator
from typing import Any

import numpy as np

INT32_MAX = 2**31 - 1


def whole_number(name: str, value: Any, low: int = 1, high: int = INT32_MAX) -> int:
    """Return `value` as an `int`, or explain why it is not one in `[low, high]`."""
    try:
        if isinstance(value, bool):
            raise TypeError
        whole = operator.index(value)
    except TypeError:
        hint = (
            "It sets a shape, so it cannot be traced: make it a static argument."
            if "Tracer" in type(value).__name__
            else "Pass an int."
        )
        raise TypeError(
            f"`{name}` must be a whole number, but is {value!r}. {hint}"
        ) from None
    if whole < low:
        raise ValueError(f"`{name}` must be at least {low}, but is {whole}.")
    if whole > high:
        raise ValueError(f"`{name}` must be at most {high:,}, but is {whole:,}.")
    return whole


def one_of(name: str, value: Any, *choices: Any) -> Any:
    """Return `value`, or list the choices that it is not among."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}, but is {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    """Return `value` as a `bool`. Whatever is merely truthy is a mistake."""
    if np.ndim(value) or value not in (False, True):
        raise ValueError(f"`{name}` must be True or False, but is {value!r}.")
    return bool(value)


def height_and_width(name: str, size: Any) -> tuple[int, int]:
    """Read an int as a square, and a pair as `(height, width)`."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"`{name}` must be an int or (height, width), not {size!r}.")
    return whole_number(name, sides[0]), whole_number(name, sides[1])


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """Return `value` as a `float`, or explain why it is not one in `[low, high]`."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number, but is {value!r}.")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise ValueError(f"`{name}` must be from {low} to {high}, but is {value}.")
    return float(value)


def interval(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    centre: float | None = None,
) -> tuple[float, float]:
    """Read a `(min, max)` pair. With a `centre`, a number is a distance from it."""
    if centre is not None and not isinstance(value, tuple | list):
        reach = number(name, value, 0, high - centre)
        return max(low, centre - reach), centre + reach
    if not isinstance(value, tuple | list) or len(value) != 2 or value[0] > value[1]:
        raise ValueError(f"`{name}` must be a pair (min, max), but is {value!r}.")
    return number(name, value[0], low, high), number(name, value[1], low, high)


def mean_and_std(mean: Any, std: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Read the statistics of one channel, or of each."""
    means, stds = (tuple(np.ravel(x).astype(float).tolist()) for x in (mean, std))
    if min(stds) <= 0:
        raise ValueError(f"`std` must be positive, but is {std}.")
    return means, stds


def has_fractions(labels: np.ndarray) -> bool:
    """Whether `labels` holds fractions or NaN, which cannot be classes."""
    return labels.dtype.kind == "f" and bool((labels != np.round(labels)).any())


def fill_value(name: str, value: float, dtype: np.dtype, field: str) -> np.ndarray:
    """`value` in the dtype of a field. Integers and bools must hold it exactly."""
    with np.errstate(invalid="ignore"):
        fill = np.array(value).astype(dtype)
    if dtype.kind in "biu" and fill.item() != value:
        raise ValueError(
            f"{name} is {value}, which does not fit {field} of {dtype}. Pick a value "
            "that does, or widen the dtype."
        )
    return fill


def not_iterable() -> TypeError:
    """The error for `for batch in loader`."""
    return TypeError(
        "Call the loader to iterate: `for batch in loader(key)` shuffles, and "
        "`for batch in loader()` keeps the order."
    )
