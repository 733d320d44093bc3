"""Mirroring a sample."""

from collections.abc import Iterable, Sequence
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from .._core.checks import number, one_of
from .._pixels.geometry import Pairs, checked_pairs, pairs_for, with_sides_swapped
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from .._sources.meanings import Meaning
from ._sample import Changer, Grid, required_key, scale_and_shift, uniform

_REVERSED_AXIS = {"horizontal": 1, "vertical": 0}


class RandomFlip(eqx.Module):
    """Mirrors the sample.

    ```python
    flip = transforms.RandomFlip(p=1)
    assert flip(np.array([[1, 2, 3]]), key=jax.random.key(0)).tolist() == [[3, 2, 1]]
    ```

    Args:
        p: The probability of a flip.
        axis: `"horizontal"` swaps left and right, and `"vertical"` top and bottom.
        pairs: The joints that change sides, as in `[(1, 2)]`. In a loader, their names
            in the dataset tell by default.
        fields: The role of each field, as `eqloader.transforms` describes.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    p: float = eqx.field(static=True)
    axis: str = eqx.field(static=True)
    pairs: Pairs | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: Literal["horizontal", "vertical"] = "horizontal",
        pairs: Iterable[Sequence[int]] | None = None,
        fields: Roles | None = None,
    ) -> None:
        self.p = number("p", p, low=0, high=1)
        self.axis = one_of("axis", axis, *_REVERSED_AXIS)
        self.pairs = checked_pairs(pairs)
        self.fields = freeze_roles(fields)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Flip one sample, or leave it as it is.

        Args:
            sample: One sample, whose images are HW or HWC.
            key: Decides whether to flip. It is required.

        Returns:
            The sample, with every field that has a role mirrored, or none.

        Raises:
            TypeError: If `sample` is a `Batch`.
            ValueError: If there is no key, or the sample does not suit `fields`.
        """
        parts = Changer(sample, self.fields)
        axis = _REVERSED_AXIS[self.axis]
        flip = uniform(required_key(self, key), ()) < self.p

        # A flip takes the coordinate `x` to `width - x`, or `y` to `height - y`.
        scale = jnp.ones(2, "float32").at[axis].set(jnp.where(flip, -1.0, 1.0))
        shift = jnp.where(scale < 0, jnp.array(parts.size, "float32"), 0)

        def resample(kind: Grid, grid: Array) -> Array:
            return jnp.where(flip, jnp.flip(grid, axis), grid)

        def reorder(keypoints: PyTree, meaning: Meaning) -> PyTree:
            pairs = pairs_for(self.pairs, meaning.joints) if self.p else ()
            return with_sides_swapped(jnp, keypoints, pairs, flip)

        return parts.move(resample, scale_and_shift(scale, shift), parts.size, reorder)
