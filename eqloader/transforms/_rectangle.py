"""The rectangle that `Cutout` fills and `CutMix` pastes."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32


def rectangle(
    size: Sequence[int], centre: Float[Array, "2"], sides: Int32[Array, "2"]
) -> Bool[Array, "height width"]:
    """True inside a rectangle, which may reach over the edge.

    Args:
        size: The image's height and width.
        centre: The rectangle's `(y, x)` centre, as shares of `size`.
        sides: Its height and width, in pixels.
    """

    def covered(axis: int) -> Bool[Array, " pixels"]:
        middle = (centre[axis] * size[axis]).astype("int32")
        first = middle - sides[axis] // 2
        pixels = jnp.arange(size[axis], dtype="int32")
        return (pixels >= first) & (pixels < first + sides[axis])

    along_y = covered(0)
    along_x = covered(1)
    return along_y[:, None] & along_x[None, :]
