"""Moving the channel axis. No other transform guesses a layout from a shape."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._sample import Changer


class ChannelsFirst(eqx.Module):
    """Turns HWC images into the CHW that Equinox's convolutions take, and HW into 1HW.

    It comes last. Label maps stay as they are.

    ```python
    assert transforms.ChannelsFirst()(np.ones((24, 32, 3))).shape == (3, 24, 32)
    ```

    Args:
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If `fields` is not a mapping, or is empty.
        ValueError: If a role is unknown.
    """

    fields: FrozenRoles = eqx.field(static=True)

    def __init__(self, *, fields: Roles | None = None) -> None:
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Put the channels of one sample's images first.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with CHW images.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If the sample does not suit `fields`.
        """
        return Changer(sample, self.fields).map_images(_channels_first)


class ChannelsLast(eqx.Module):
    """Turns CHW images into the HWC that the other transforms take.

    It comes first. HW images and label maps stay as they are.

    ```python
    assert transforms.ChannelsLast()(np.ones((3, 24, 32))).shape == (24, 32, 3)
    ```

    Args:
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If `fields` is not a mapping, or is empty.
        ValueError: If a role is unknown.
    """

    fields: FrozenRoles = eqx.field(static=True)

    def __init__(self, *, fields: Roles | None = None) -> None:
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Put the channels of one sample's images last.

        Args:
            sample: One sample, whose images are HW or CHW.
            key: Not used. It is accepted so that transforms can be chained.

        Returns:
            The sample, with HW or HWC images.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If the sample does not suit `fields`.
        """
        return Changer(sample, self.fields).map_images(_channels_last)


def _channels_first(image: Array) -> Array:
    return jnp.moveaxis(jnp.atleast_3d(image), 2, 0)


def _channels_last(image: Array) -> Array:
    if image.ndim == 2:
        return image
    return jnp.moveaxis(image, 0, 2)
