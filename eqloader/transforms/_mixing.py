"""Transforms of a whole `Batch`, for use inside the train step."""

from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from .._core.batch import Batch
from .._core.checks import number, one_of, whole_number
from .._core.fields import (
    Fields,
)
from .._core.roles import FrozenRoles, Roles, freeze_roles, roles_of
from .._pixels.resampling import as_float, to_dtype
from ._photometric import rectangle
from ._sample import required


class Mixup(eqx.Module):
    """Blends each row with another real row, and its label likewise.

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
        fields: Which fields are images. They may have any layout.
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
        self.alpha, self.classes = (
            number("alpha", alpha, 1e-6),
            whole_number("classes", classes),
        )
        self.label, self.fields = label, freeze_roles(fields)

    def __call__(self, batch: Batch, *, key: PRNGKeyArray | None = None) -> Batch:
        def blend(
            own: Array, other: Array, share: Array, _: Array
        ) -> tuple[Array, Array]:
            values, others = as_float(own), as_float(other)
            mixed = values + (1 - share).astype(values.dtype) * (others - values)
            return to_dtype(mixed, own.dtype), share

        return _mix(self, batch, key, blend)


class CutMix(eqx.Module):
    """Pastes a rectangle of another real row into each, and mixes labels by its area.

    Args:
        alpha: Each row keeps a share of itself that is drawn from Beta(alpha, alpha),
            or more where the rectangle reaches over the edge.
        classes: The number of classes. Labels become float32 vectors of that length.
        layout: `"CHW"` after `ChannelsFirst`, and `"HWC"` otherwise, also for HW.
        label: The field with the class numbers, or with soft labels already. By
            default `"label"`, or a tuple's second item.
        fields: Which fields are images.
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
        self.alpha, self.classes = (
            number("alpha", alpha, 1e-6),
            whole_number("classes", classes),
        )
        self.layout = one_of("layout", layout, "CHW", "HWC")
        self.label, self.fields = label, freeze_roles(fields)

    def __call__(self, batch: Batch, *, key: PRNGKeyArray | None = None) -> Batch:
        def paste(
            own: Array, other: Array, share: Array, centre: Array
        ) -> tuple[Array, Array]:
            if own.ndim not in (2, 3):
                raise ValueError(
                    f"Expected {self.layout} images, not shape {own.shape}."
                )
            first = self.layout == "CHW"
            size = own.shape[-2:] if first else own.shape[:2]
            sides = jnp.round(jnp.sqrt(1 - share) * jnp.array(size, "float32"))
            inside = rectangle(size, centre, sides.astype("int32"))
            kept = 1 - inside.mean(dtype="float32")
            if own.ndim == 3:
                inside = inside[None] if first else inside[..., None]
            return jnp.where(inside, other, own), kept

        return _mix(self, batch, key, paste)


def _mix(
    mixer: Mixup | CutMix,
    batch: Batch,
    key: PRNGKeyArray | None,
    combine: Callable[[Array, Array, Array, Array], tuple[Array, Array]],
) -> Batch:
    """`combine(own, other, share, centre)` gives an image and its true share."""
    if not isinstance(batch, Batch):
        raise TypeError(
            f"`{type(mixer).__name__}` mixes the rows of a Batch. Call it in the train "
            "step, and not as the loader's `transform`."
        )
    flat = Fields.of(batch.data)
    names, values, structure = flat.names, flat.values, flat.structure
    roles = roles_of(names, mixer.fields)
    if not set(roles) <= {"image", None}:
        raise ValueError(
            "Only images and class labels mix: give `fields` no other role."
        )
    label = str(
        mixer.label if mixer.label is not None else "1" if "1" in names else "label"
    )
    if label not in names:
        raise ValueError(
            f"The batch has no field {label!r}, only {names}. Pass `label=`."
        )
    places = [*(at for at, role in enumerate(roles) if role), names.index(label)]

    def mix(fields: list[Array], valid: Array, key: PRNGKeyArray) -> list[Array]:
        *images, labels = fields
        order_key, share_key, centre_key = jr.split(key, 3)
        partners = _partners(valid, order_key)
        shares = jr.beta(share_key, mixer.alpha, mixer.alpha, valid.shape, "float32")
        centres = jr.uniform(centre_key, (len(valid), 2), "float32")
        mixed = [jax.vmap(combine)(x, x[partners], shares, centres) for x in images]
        kept, soft = mixed[0][1][:, None], _soft(labels, mixer.classes)
        return [
            *(image for image, _ in mixed),
            kept * soft + (1 - kept) * soft[partners],
        ]

    fields = [values[at] for at in places]
    mixed = _on_any_mesh(mix, fields)(fields, batch.valid, required(key, mixer))
    for at, value in zip(places, mixed, strict=True):
        values[at] = value
    return Batch(structure.unflatten(values), batch.indices, batch.step)


def _partners(valid: Array, key: PRNGKeyArray) -> Array:
    """Put the real rows in a random ring. A padded row is its own partner."""
    rows = jnp.arange(len(valid), dtype="int32")
    draws = jr.uniform(key, valid.shape, "float32")
    ring = jnp.argsort(jnp.where(valid, draws, 2)).astype("int32")
    count = valid.sum(dtype="int32")
    following = jnp.where(rows < count, (rows + 1) % jnp.maximum(count, 1), rows)
    return rows.at[ring].set(ring[following])


def _soft(labels: Array, classes: int) -> Array:
    if labels.ndim == 1 and jnp.issubdtype(labels.dtype, jnp.integer):
        soft = jax.nn.one_hot(labels.astype("int32"), classes, dtype="float32")
        return soft / soft.sum(axis=1, keepdims=True)  # NaN, where a label is no class
    if labels.shape[1:] != (classes,):
        raise ValueError(
            f"Labels must be integers, or vectors of {classes}, but are {labels.dtype} "
            f"with shape {labels.shape}."
        )
    return labels.astype("float32")


def _on_any_mesh(
    function: Callable[..., Any], fields: list[Array]
) -> Callable[..., Any]:
    """Rows move between devices, which Explicit axes forbid, so let XLA place them."""
    shardings = [jax.typeof(field).sharding for field in fields]
    if not shardings[0].mesh.explicit_axes:
        return function
    mesh = getattr(fields[0], "sharding", shardings[0]).mesh  # abstract for a tracer
    specs = [*(s.spec for s in shardings[:-1]), PartitionSpec(*shardings[-1].spec[:1])]
    wanted = [NamedSharding(mesh, spec) for spec in specs]
    automatic = jax.sharding.auto_axes(function, out_sharding=wanted)
    return jax.jit(automatic)
