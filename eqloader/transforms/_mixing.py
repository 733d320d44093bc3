"""`MixUp` and `CutMix`, which mix the samples of a batch."""

from collections.abc import Callable
from typing import Literal, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from .._core.batch import Batch
from .._core.checks import number, one_of, whole_number
from .._core.fields import Fields
from .._pixels.resampling import as_float, to_dtype
from .._pixels.roles import FrozenRoles, Roles, freeze_roles
from ._crop import rectangle
from ._sample import required_key, uniform

SMALLEST_ALPHA = 1e-6  # Beta(0, 0) is not defined
_AFTER_EVERY_DRAW = 2  # uniform draws are below 1

# Mixes one pair of images: `combine(own, other, share, centre)`. `share` is how much of
# `own` to keep, and `centre` is a random `(y, x)` from 0 to 1. It returns the mixed
# image, and the share that was really kept.
Combine = Callable[[Array, Array, Array, Array], tuple[Array, Array]]

# From the images, the labels, `batch.valid` and a key to the mixed images and labels.
_MixArrays = Callable[
    [list[Array], Array, Array, PRNGKeyArray], tuple[list[Array], Array]
]


class Mixer(Protocol):
    """The arguments that `Mixup` and `CutMix` have in common."""

    @property
    def alpha(self) -> float: ...

    @property
    def classes(self) -> int: ...

    @property
    def label(self) -> str | int | None: ...

    @property
    def fields(self) -> FrozenRoles: ...


def mix(
    mixer: Mixer, combine: Combine, batch: Batch, key: PRNGKeyArray | None
) -> Batch:
    """Combine each row's images with a partner's, and their labels in proportion."""
    if not isinstance(batch, Batch):
        raise TypeError(
            f"`{type(mixer).__name__}` mixes the rows of a Batch. Call it in the train "
            "step, and not as the loader's `transform`."
        )
    fields = Fields.of(batch.data)
    image_places = _image_places(fields, mixer.fields)
    label_place = _label_place(fields, mixer.label)

    def mix_arrays(
        images: list[Array], labels: Array, valid: Array, key: PRNGKeyArray
    ) -> tuple[list[Array], Array]:
        partner_key, share_key, centre_key = jr.split(key, 3)
        partners = _partners(valid, partner_key)
        shares = jr.beta(share_key, mixer.alpha, mixer.alpha, valid.shape, "float32")
        centres = uniform(centre_key, (len(valid), 2))
        mixed_images = []
        kept_shares = []
        for image in images:
            mixed, kept = jax.vmap(combine)(image, image[partners], shares, centres)
            mixed_images.append(mixed)
            kept_shares.append(kept)
        kept = kept_shares[0][:, None]  # the labels follow the first image
        soft = _soft_labels(labels, mixer.classes)
        return mixed_images, kept * soft + (1 - kept) * soft[partners]

    images = [fields.values[place] for place in image_places]
    labels = fields.values[label_place]
    run = _on_any_mesh(mix_arrays, images, labels)
    images, labels = run(images, labels, batch.valid, required_key(mixer, key))

    values = list(fields.values)
    for place, image in zip(image_places, images, strict=True):
        values[place] = image
    values[label_place] = labels
    return Batch(fields.with_values(values).tree(), batch.indices, batch.step)


def _image_places(fields: Fields, given: FrozenRoles) -> list[int]:
    """Where the images are among the fields."""
    roles = given.of(fields, row_axes=1)
    if any(role not in ("image", None) for role in roles):
        raise ValueError(
            "Only images and class labels mix: give only the images a role in `fields`."
        )
    return [place for place, role in enumerate(roles) if role == "image"]


def _label_place(fields: Fields, given: str | int | None) -> int:
    """Where the class labels are among the fields."""
    if given is not None:
        name = str(given)
    elif "1" in fields:  # a tuple's second item
        name = "1"
    else:
        name = "label"
    if name not in fields:
        raise ValueError(
            f"The batch has no field {name!r}, only {fields.names}. Pass `label=`."
        )
    return fields.names.index(name)


def _partners(
    valid: Bool[Array, " batch"], key: PRNGKeyArray
) -> Int32[Array, " batch"]:
    """Put the real rows in a random ring, and give each the next as its partner.

    A padded row is its own partner.
    """
    places = jnp.arange(len(valid), dtype="int32")
    draws = uniform(key, valid.shape)
    # The real rows in a random order, and then the padded ones.
    rows = jnp.argsort(jnp.where(valid, draws, _AFTER_EVERY_DRAW)).astype("int32")
    count = valid.sum(dtype="int32")
    in_ring = places < count
    next_in_ring = (places + 1) % jnp.maximum(count, 1)
    partner_places = jnp.where(in_ring, next_in_ring, places)
    return places.at[rows].set(rows[partner_places])


def _soft_labels(labels: Array, classes: int) -> Float[Array, "batch classes"]:
    if labels.ndim == 1 and jnp.issubdtype(labels.dtype, jnp.integer):
        soft = jax.nn.one_hot(labels.astype("int32"), classes, dtype="float32")
        # A label that is no class has only zeros, which this turns into NaN.
        return soft / soft.sum(axis=1, keepdims=True)
    if labels.shape[1:] != (classes,):
        raise ValueError(
            f"Labels must be integers, or vectors of {classes}, but are {labels.dtype} "
            f"with shape {labels.shape}."
        )
    return labels.astype("float32")


def _on_any_mesh(
    mix_arrays: _MixArrays, images: list[Array], labels: Array
) -> _MixArrays:
    """Rows move between devices, which Explicit axes forbid, so let XLA place them.

    The results are split as the arguments are, and the labels by rows alone.
    """
    image_shardings = [jax.typeof(image).sharding for image in images]
    label_sharding = jax.typeof(labels).sharding
    if not image_shardings[0].mesh.explicit_axes:
        return mix_arrays
    # A tracer has no `sharding` of its own, so its type's abstract mesh serves.
    mesh = getattr(images[0], "sharding", image_shardings[0]).mesh
    for_images = [NamedSharding(mesh, sharding.spec) for sharding in image_shardings]
    for_labels = NamedSharding(mesh, PartitionSpec(*label_sharding.spec[:1]))
    wanted = (for_images, for_labels)
    return jax.jit(jax.sharding.auto_axes(mix_arrays, out_sharding=wanted))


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
