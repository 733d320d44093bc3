"""Blending the rows of a batch."""

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.batch import Batch
from .._core.checks import number, whole_number
from .._core.roles import FrozenRoles, Roles, freeze_roles
from .._pixels.resampling import as_float, to_dtype
from ._mixing import SMALLEST_ALPHA, mix


class Mixup(eqx.Module):
    """Blends each row with another real row, and its label likewise.

    Call it on a `Batch`, inside the train step. The images may have any layout.

    ```python
    data = {"image": np.ones((8, 1, 4, 4), "float32"), "label": np.arange(8)}
    batch = eql.ArrayDataloader(data, 4).batch(jax.random.key(0), 0)
    batch = transforms.Mixup(alpha=0.2, classes=10)(batch, key=jax.random.key(1))
    batch.data["label"].shape  # (4, 10), for `optax.softmax_cross_entropy`
    ```

    Args:
        alpha: Each row keeps a share of itself that is drawn from Beta(alpha, alpha).
        classes: The number of classes. Labels become float32 vectors of that length.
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
    label: str | int | None = eqx.field(static=True)
    fields: FrozenRoles = eqx.field(static=True)

    def __init__(
        self,
        alpha: float,
        classes: int,
        *,
        label: str | int | None = None,
        fields: Roles | None = None,
    ) -> None:
        self.alpha = number("alpha", alpha, low=SMALLEST_ALPHA)
        self.classes = whole_number("classes", classes)
        self.label = label
        self.fields = freeze_roles(fields)

    def __call__(self, batch: Batch, *, key: PRNGKeyArray | None = None) -> Batch:
        """Mix the rows of a batch. No real row takes anything from a padded one.

        Args:
            batch: A whole batch, with any sharding.
            key: Picks each row's partner and share. It is required.

        Returns:
            The batch, with mixed images of the same dtypes, and float32 labels of shape
            `(batch, classes)`. A class number outside `classes` gives NaN.

        Raises:
            TypeError: If `batch` is not a `Batch`.
            ValueError: If there is no key, the labels are missing or are neither
                integers nor vectors of `classes`, or the batch does not suit
                `fields`.
        """
        return mix(self, _blend, batch, key)


def _blend(
    own: Array, other: Array, share: Float[Array, ""], centre: Float[Array, "2"]
) -> tuple[Array, Float[Array, ""]]:
    """A `Combine` that covers the whole image, and so has no use for the centre."""
    own_values = as_float(own)
    other_values = as_float(other)
    other_share = (1 - share).astype(own_values.dtype)
    blended = own_values + other_share * (other_values - own_values)
    return to_dtype(blended, own.dtype), share
