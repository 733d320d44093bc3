"""Hiding a random rectangle of an image."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray, PyTree

from .._core.checks import height_and_width, number
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._sample import Changer, fill_like, required_key, uniform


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


class Cutout(eqx.Module):
    """Fills a rectangle around a random pixel. It may reach over the edge.

    ```python
    cutout = transforms.Cutout(4)
    image = cutout(np.ones((16, 16), "uint8"), key=jax.random.key(0))
    assert 0 < (image == 0).sum() <= 16
    ```

    Args:
        size: The rectangle's side, or `(height, width)`.
        p: The probability of doing so.
        fill: What to fill it with.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    size: tuple[int, int] = eqx.field(static=True)
    p: float = eqx.field(static=True)
    fill: float = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        size: int | tuple[int, int],
        p: float = 1.0,
        *,
        fill: float = 0,
        fields: Roles | None = None,
    ) -> None:
        self.size = height_and_width("size", size)
        self.p = number("p", p, low=0, high=1)
        self.fill = fill
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Fill a rectangle in one sample's images, or leave them as they are.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Decides whether to fill, and where. It is required.

        Returns:
            The sample, with the rectangle filled in every image, or in none.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, an image's dtype cannot hold `fill`, or the
                sample does not suit `fields`.
        """
        draws = uniform(required_key(self, key), (3,))
        centre = draws[:2]
        applies = draws[2] < self.p
        sides = jnp.array(self.size, "int32")

        def cut(image: Array) -> Array:
            hidden = rectangle(image.shape[:2], centre, sides) & applies
            if image.ndim == 3:
                hidden = hidden[..., None]
            return jnp.where(hidden, fill_like(image, "fill", self.fill), image)

        return Changer(sample, self.fields).map_images(cut)
