"""Checks of the arguments that many public functions share.

`name` is always the argument's name, for the error message.
"""

import math
import numbers
import operator
import os
from pathlib import Path
from typing import Any, SupportsIndex, TypeVar, cast

import numpy as np
from jax.core import Tracer
from numpy.typing import ArrayLike

from .urls import looks_like_url, without_secrets

T = TypeVar("T")

INT32_MAX = 2**31 - 1


def whole_number(name: str, value: object, low: int = 1, high: int = INT32_MAX) -> int:
    """Return `value` as an `int`, or explain why it is not one in `[low, high]`."""
    if isinstance(value, bool):
        raise _not_whole(name, value)
    try:
        whole = operator.index(cast(SupportsIndex, value))
    except TypeError:
        raise _not_whole(name, value) from None
    if whole < low:
        raise ValueError(f"`{name}` must be at least {low}, but is {whole}.")
    if whole > high:
        raise ValueError(f"`{name}` must be at most {high:,}, but is {whole:,}.")
    return whole


def sample_count(subject: str, count: int) -> int:
    """Return a dataset's length, if an int32 can index it."""
    if count > INT32_MAX:
        raise ValueError(
            f"{subject} would have {count:,} samples, and a dataset can have at most "
            f"{INT32_MAX:,}. Divide it. If these are tokens, make rows of them, as "
            "`tokens.reshape(-1, 1024)` or `eql.windows(tokens, 1024)` does."
        )
    return count


def _not_whole(name: str, value: object) -> TypeError:
    hint = "Pass an int."
    if isinstance(value, Tracer):
        hint = "It sets a shape, so it cannot be traced: make it a static argument."
    return TypeError(f"`{name}` must be a whole number, but is {value!r}. {hint}")


def one_of(name: str, value: T, *choices: object) -> T:
    """Return `value`, or list the choices that it is not among."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}, but is {value!r}.")
    return value


def flag(name: str, value: ArrayLike) -> bool:
    """Return `value` as a `bool`. Whatever is merely truthy is a mistake."""
    if np.ndim(value) != 0 or value not in (False, True):
        raise ValueError(f"`{name}` must be True or False, but is {value!r}.")
    return bool(value)


def height_and_width(name: str, size: object) -> tuple[int, int]:
    """Read an int as a square, and a pair as `(height, width)`."""
    if not isinstance(size, tuple | list):
        size = (size, size)
    if len(size) != 2:
        raise ValueError(f"`{name}` must be an int or (height, width), not {size!r}.")
    height, width = size
    return whole_number(name, height), whole_number(name, width)


def number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """Return `value` as a `float`, or explain why it is not one in `[low, high]`."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number, but is {value!r}.")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise ValueError(f"`{name}` must be from {low} to {high}, but is {value}.")
    return float(value)


def interval(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    centre: float | None = None,
) -> tuple[float, float]:
    """Read a `(min, max)` pair. With a `centre`, a number is a distance from it."""
    is_sequence = isinstance(value, tuple | list)
    if centre is not None and not is_sequence:
        reach = number(name, value, 0, high - centre)
        return max(low, centre - reach), centre + reach
    if not is_sequence or len(value) != 2 or value[0] > value[1]:
        raise ValueError(f"`{name}` must be a pair (min, max), but is {value!r}.")
    smallest, largest = value
    return number(name, smallest, low, high), number(name, largest, low, high)


def mean_and_std(
    mean: ArrayLike, std: ArrayLike
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Read the statistics of one channel, or of each."""
    means = _floats(mean)
    stds = _floats(std)
    if min(stds) <= 0:
        raise ValueError(f"`std` must be positive, but is {std}.")
    return means, stds


def _floats(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.ravel(values).astype(float).tolist())


def has_fractions(labels: np.ndarray) -> bool:
    """Whether `labels` holds fractions or NaN, which cannot be classes."""
    if labels.dtype.kind != "f":
        return False
    return bool((labels != np.round(labels)).any())


def pad_value(name: str, value: Any) -> Any:
    """A number, or `"edge"`."""
    if np.asarray(value).dtype.kind in "OUS" and value != "edge":
        raise ValueError(f"`{name}` must be a number or 'edge', not {value!r}.")
    return value


def fill_value(name: str, value: float, dtype: np.dtype, field: str) -> np.ndarray:
    """`value` in the dtype of a field. Integers and bools must hold it exactly."""
    with np.errstate(invalid="ignore"):
        fill = np.array(value).astype(dtype)
    must_be_exact = dtype.kind in "biu"  # bool, signed or unsigned
    if must_be_exact and fill.item() != value:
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


def local_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` expanded. A URL is refused, even one that `Path` has mangled."""
    # A path in the cloud may give the place of its local copy to `fspath`.
    for text in (str(path), os.fspath(path)):
        if looks_like_url(text):
            raise ValueError(
                f"{without_secrets(text)!r} looks like a URL, where a local path is "
                "needed. To open or write a store at a URL, give that as a `str` and "
                "not as a `Path`, with nothing before its scheme: 's3://bucket/name'. "
                "eqloader has its own cache, so it needs no `simplecache::`."
            )
    return Path(text).expanduser()
