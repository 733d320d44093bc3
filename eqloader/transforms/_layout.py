"""Moving the channel axis. No other transform guesses a layout from a shape."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from .._core.roles import FrozenRoles, Roles, freeze_roles
from ._sample import Sample


class ChannelsFirst(eqx.Module):
    """Turns HWC images into the CHW that Equinox's convolutions take, and HW into 1HW.

    It comes last. Label maps stay as they are.
    """

    fields: FrozenRoles = eqx.field(static=True)

    def __init__(self, *, fields: Roles | None = None) -> None:
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        return parts.map_images(lambda x: jnp.moveaxis(jnp.atleast_3d(x), 2, 0))


class ChannelsLast(eqx.Module):
    """Turns CHW images into the HWC that the other transforms take."""

    fields: FrozenRoles = eqx.field(static=True)

    def __init__(self, *, fields: Roles | None = None) -> None:
        self.fields = freeze_roles(fields)

    def __call__(self, sample: Any, *, key: PRNGKeyArray | None = None) -> Any:
        parts = Sample(sample, self.fields)
        return parts.map_images(lambda x: jnp.moveaxis(x, 0, 2) if x.ndim == 3 else x)
