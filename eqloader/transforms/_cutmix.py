"""Pasting rectangles between the rows of a batch."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.batch import Batch
from .._core.checks import number, one_of, whole_number
from .._core.roles import FrozenRoles, Roles, freeze_roles
from ._mixing import SMALLEST_ALPHA, mix
from ._rectangle import rectangle


class CutMix(eqx.Module):
    """Pastes a rectangle of another real row into each, and mixes labels by its area.

    Call it on a `Batch`, inside the train step.

    ```python
    data = {"image": np.ones((8, 3, 4, 4), "float32"), "label": np.arange(8)}
    batch = eql.ArrayDataloader(data, 4).batch(jax.random.key(0), 0)
    cutmix = transforms.CutMix(alpha=1.0, classes=10, layout="CHW")
    assert cutmix(batch, key=jax.random.key(1)).data["label"].shape == (4, 10)
    ```

    Args:
        alpha: Each row keeps a share of itself that is drawn from Beta(alpha, alpha),
            or more where the rectangle reaches over the edge.
        classes: The number of classes. Labels become float32 vectors of that length.
        layout: `"CHW"` after `ChannelsFirst`, and `"HWC"` otherwise, also for HW.
        label: The field with the class numbers, or with soft labels already. By
            default `"label"`, or a tuple's second item.
        fields: Which fields are images, as `eqloader.transforms` describes. No other
            role is allowed.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or a role is unknown.
    """

    alpha: float = eqx.field(static=True)
    classes: int = eqx.field(static=True)
    layout: str = eqx.field(static=True)
    label: str | int | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        alpha: float,
        classes: int,
        *,
        layout: Literal["CHW", "HWC"],
        label: str | int | None = None,
        fields: Roles | None = None,
    ) -> None:
        self.alpha = number("alpha", alpha, low=SMALLEST_ALPHA)
        self.classes = whole_number("classes", classes)
        self.layout = one_of("layout", layout, "CHW", "HWC")
        self.label = label
        self.fields = freeze_roles(fields)

    def __call__(self, batch: Batch, *, key: PRNGKeyArray | None = None) -> Batch:
        """Mix the rows of a batch. No real row takes anything from a padded one.

        Args:
            batch: A whole batch, with any sharding.
            key: Picks each row's partner and rectangle. It is required.

        Returns:
            The batch, with mixed images of the same dtypes, and float32 labels of shape
            `(batch, classes)`. A class number outside `classes` gives NaN.

        Raises:
            TypeError: If `batch` is not a `Batch`.
            ValueError: If there is no key, the labels are missing or are neither
                integers nor vectors of `classes`, or the batch does not suit
                `fields` and `layout`.
        """
        return mix(self, self._paste, batch, key)

    def _paste(
        self,
        own: Array,
        other: Array,
        share: Float[Array, ""],
        centre: Float[Array, "2"],
    ) -> tuple[Array, Float[Array, ""]]:
        """A `Combine` that pastes a rectangle with the image's proportions."""
        if own.ndim not in (2, 3):
            raise ValueError(f"Expected {self.layout} images, not shape {own.shape}.")
        if self.layout == "CHW":
            size = own.shape[-2:]
            channel_axis = 0
        else:
            size = own.shape[:2]
            channel_axis = 2
        sides = jnp.round(jnp.sqrt(1 - share) * jnp.array(size, "float32"))
        pasted = rectangle(size, centre, sides.astype("int32"))
        kept = 1 - pasted.mean(dtype="float32")
        if own.ndim == 3:
            pasted = jnp.expand_dims(pasted, channel_axis)
        return jnp.where(pasted, other, own), kept
