"""Hiding a random rectangle of an image."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from .._core.checks import height_and_width, number
from .._core.roles import FrozenRoles, Roles, freeze_roles
from ._draws import required_key, uniform
from ._rectangle import rectangle
from ._sample import Sample
from ._values import fill_like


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

        return Sample(sample, self.fields).map_images(cut)
