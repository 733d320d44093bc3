"""What the transforms that move pixels share."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.roles import MAP_ROLES, Role
from ._values import fill_like

Size = int | tuple[int, int]


def scale_and_shift(
    scale: Float[Array, "2"], shift: Float[Array, "2"]
) -> Float[Array, "2 3"]:
    """The `(x, y)` matrix of a scale and a shift that are given as `(y, x)`."""
    return jnp.column_stack([jnp.diag(scale[::-1]), shift[::-1]])


def interpolation_for(role: Role, interpolation: str) -> str:
    """How to resample a grid. An average of two labels would be no label."""
    if role in MAP_ROLES:
        return "nearest"
    return interpolation


def fill_for(role: Role, grid: Array, fill: float, label_fill: int) -> Array:
    """The value of the pixels that come from outside a grid."""
    if role == "labels":
        return fill_like(grid, "label_fill", label_fill)
    if role == "values":
        return jnp.zeros((), grid.dtype)
    return fill_like(grid, "fill", fill)
