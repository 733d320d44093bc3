"""Cutting a detector's boxes out of images, in JAX."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Real, Shaped

from .._core.batch import Padded
from .._core.checks import height_and_width
from .._pixels import resampling


def crop_boxes(
    images: Shaped[Array, "batch height width *channels"],
    boxes: Real[Array, "batch boxes 4"],
    padding: Bool[Array, "batch boxes"] | None = None,
    *,
    size: int | tuple[int, int],
) -> Padded:
    """Cut each image's boxes out, and resize them all to one size. Works inside `jit`.

    Resampling is bilinear and antialiased, and keeps the dtype. Each image is read in
    place by all of its boxes.

    ```python
    pictures = jnp.zeros((2, 64, 64, 3), jnp.uint8)
    boxes = jnp.tile(jnp.array([8.0, 8.0, 40.0, 24.0]), (2, 5, 1))
    crops, padding = images.crop_boxes(pictures, boxes, size=16)  # (2, 5, 16, 16, 3)
    ```

    Args:
        images: A batch of HW or HWC images.
        boxes: `(x0, y0, x1, y1)` in pixels. They are clipped to the image.
        padding: True for the boxes that are not real.
        size: The crops' side, or `(height, width)`.

    Returns:
        The crops, and their padding: also True for a box that is empty or not finite.
        Padded crops are 0.

    Raises:
        ValueError: If the shapes do not fit one another, or a side is below 1.
    """
    is_batch = images.ndim in (3, 4) and boxes.ndim == 3
    if not is_batch or len(boxes) != len(images) or boxes.shape[-1] != 4:
        raise ValueError(
            "Expected images (batch, height, width, channels) and boxes (batch, boxes, "
            f"4), but got {images.shape} and {boxes.shape}."
        )
    if padding is None:
        padding = jnp.zeros(boxes.shape[:2], bool)
    if padding.shape != boxes.shape[:2]:
        raise ValueError(
            f"`padding` must have shape {boxes.shape[:2]}, not {padding.shape}."
        )
    crop = partial(_crop_all, size=height_and_width("size", size))

    sharding = jax.typeof(images).sharding
    has_explicit_axes = any(sharding.spec)
    if has_explicit_axes:  # `vmap` needs its inputs to agree on those
        # An array knows its devices. A tracer has only the abstract mesh of its type.
        mesh = getattr(images, "sharding", sharding).mesh
        by_image = NamedSharding(mesh, PartitionSpec(sharding.spec[0]))
        boxes, padding = jax.sharding.reshard((boxes, padding), by_image)
        crop = jax.shard_map(crop, mesh=mesh, out_specs=by_image.spec, check_vma=False)
    return crop(images, boxes, padding)


@partial(jax.jit, static_argnames="size")
def _crop_all(
    images: Array, boxes: Array, padding: Array, size: tuple[int, int]
) -> Padded:
    each_box = jax.vmap(partial(_crop_one, size=size), in_axes=(None, 0, 0))
    return jax.vmap(each_box)(images, boxes, padding)


def _crop_one(
    image: Shaped[Array, "height width *channels"],
    box: Real[Array, "4"],
    is_padding: Bool[Array, ""],
    size: tuple[int, int],
) -> Padded:
    corners = box.astype(jnp.float32).reshape(2, 2)[:, ::-1]  # each as (y, x)
    low, high = corners.clip(0, jnp.array([image.shape[:2]], jnp.float32))
    is_empty = ~(high > low).all()
    is_padding = is_padding | is_empty | ~jnp.isfinite(corners).all()

    # Padding resamples the first pixel, so that nothing is divided by 0.
    low = jnp.where(is_padding, 0, low)
    high = jnp.where(is_padding, 1, high)
    crop = resampling.resize_box(image, low, high, size)
    return Padded(jnp.where(is_padding, jnp.zeros_like(crop), crop), is_padding)
