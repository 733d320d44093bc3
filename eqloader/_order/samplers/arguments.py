"""Reading the arguments that our samplers share."""

import math
import operator

import numpy as np
from jax.core import Tracer
from jaxtyping import Float64, Shaped
from numpy.typing import ArrayLike

from ..._core.checks import sample_count, whole_number


def read_epoch_length(given: int | None, dataset_length: int) -> int:
    """Check `epoch_length`, which is the dataset's length by default."""
    if given is None:
        return whole_number("epoch_length", dataset_length)
    return whole_number("epoch_length", given)


def read_vector(name: str, values: ArrayLike) -> Shaped[np.ndarray, " n"]:
    """Return `values` as a NumPy vector that is not empty."""
    if isinstance(values, Tracer):
        raise TypeError(f"`{name}` is traced. Build the sampler outside `jit`.")
    sample_count(f"With these `{name}`, the dataset", operator.length_hint(values))
    vector = np.asarray(values)
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(
            f"`{name}` must be a vector with at least one element, but has shape "
            f"{vector.shape}."
        )
    return vector


def read_shares(name: str, values: ArrayLike) -> Float64[np.ndarray, " n"]:
    """Check weights, and scale them to sum to 1 in the same way on every machine."""
    weights = read_vector(name, values).astype(np.float64)
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        raise ValueError(
            f"`{name}[{bad[0]}]` is {weights[bad[0]]}, but must be finite and >= 0."
        )
    if not weights.any():
        raise ValueError(f"`{name}` are all 0. At least one must be positive.")
    weights /= weights.max()  # so that the sum cannot overflow
    # `fsum` is exact, where NumPy's rounding depends on the order in which it adds.
    return weights / math.fsum(weights.data)
