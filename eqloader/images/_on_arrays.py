"""Running a `Decode` on pixels that are in a JAX array, without a loader."""

import contextlib
import math
from typing import TYPE_CHECKING, cast

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree, UInt8, UInt32

from .._core.chunk import Chunk
from .._core.fields import Fields
from .._core.pool import ThreadPool, cpu_count
from .._core.settings import Device
from .._order.keys import HostKey, sample_seeds
from ._column import is_image_shape
from ._decoder import Decoder, Options
from ._stages import CollectImages, PlanImages, StartDecoding

if TYPE_CHECKING:
    from ._engines.dali_gpu import GpuEngine

_IMAGE_AXES = 3  # height, width and channels


class ArrayDecoder:
    """Decodes each device's images on that device, and keeps its engines."""

    def __init__(self, options: Options) -> None:
        self._options = options._replace(fields=None, size_field=None)
        self._decoders: dict[tuple[int, Device], Decoder] = {}

    def __reduce__(self) -> tuple[type, tuple[Options]]:
        return ArrayDecoder, (self._options,)  # an engine cannot be pickled

    def __call__(
        self, pixels: UInt8[Array, "*batch height width channels"], key: HostKey | None
    ) -> PyTree[Array]:
        if pixels.ndim <= _IMAGE_AXES:
            raise ValueError(f"Expected (batch, h, w, channels), not {pixels.shape}.")
        batch_shape = pixels.shape[:-_IMAGE_AXES]
        image_shape = pixels.shape[-_IMAGE_AXES:]
        if pixels.dtype != np.uint8 or not is_image_shape(image_shape):
            raise TypeError(
                f"Expected uint8 pixels in HWC order, but each image is {pixels.dtype} "
                f"with shape {image_shape}. Use `eqloader.transforms` for other dtypes."
            )
        sharding = pixels.sharding
        if sharding.shard_shape(pixels.shape)[-_IMAGE_AXES:] != image_shape:
            raise ValueError("Each image must lie whole on a device.")
        if isinstance(sharding, NamedSharding):
            spec = PartitionSpec(*sharding.spec[: len(batch_shape)])
            sharding = sharding.update(spec=spec)

        # In NumPy, since the device would make them only after the running step.
        positions = np.arange(math.prod(batch_shape), dtype=np.uint32)
        epoch = np.zeros(1, np.int32)
        seeds = sample_seeds(key, epoch, positions.reshape(batch_shape))

        by_device = []
        for shard in pixels.addressable_shards:
            own_seeds = seeds[shard.index[:-_IMAGE_AXES]].reshape(-1, 2)
            by_device.append(self._on_device(shard.data, own_seeds))
        views = []
        for shards in zip(*by_device, strict=True):
            shape = (*batch_shape, *shards[0].shape[len(batch_shape) :])
            views.append(
                jax.make_array_from_single_device_arrays(shape, sharding, list(shards))
            )
        return self._options.recipe.pack(views)

    def _on_device(
        self, pixels: Array, seeds: UInt32[np.ndarray, "count 2"]
    ) -> list[Array]:
        """Each view of one device's images."""
        (device,) = pixels.devices()
        count = len(seeds)
        if (count, device) not in self._decoders:
            groups = [(range(count), device)]
            self._decoders[count, device] = Decoder(self._options, groups)
        decoder = self._decoders[count, device]

        flat = _reshape(pixels, (count, *pixels.shape[-_IMAGE_AXES:]))
        if decoder.engine.name == "gpu":
            sizes = np.tile(flat.shape[1:3], (count, 1))
            plan = self._options.recipe.plan(sizes, seeds)
            views = cast("GpuEngine", decoder.engine).on_device(_rgb(flat), plan)
        else:
            views = _through_the_host(decoder, jax.device_get(flat), seeds)
        batch_shape = pixels.shape[:-_IMAGE_AXES]
        return [_reshape(view, (*batch_shape, *view.shape[1:])) for view in views]


def _through_the_host(
    decoder: Decoder, pixels: np.ndarray, seeds: np.ndarray
) -> list[Array]:
    stages = [
        PlanImages(decoder, keyed=True),
        StartDecoding(decoder, settings=None),
        CollectImages(decoder),
    ]
    chunk = Chunk.of_samples(np.arange(len(pixels)), seeds)
    chunk = chunk._replace(fields=Fields.of(pixels))
    with contextlib.closing(ThreadPool(cpu_count())) as pool:
        chunk = chunk.through(stages, pool)
    return jax.tree.leaves(chunk.fields.values)


# Each of these launches a computation, behind the running step, only where it must.


def _reshape(pixels: Array, shape: tuple[int, ...]) -> Array:
    if pixels.shape == shape:
        return pixels
    return pixels.reshape(shape)


def _rgb(pixels: Array) -> Array:
    channels = pixels.shape[-1]
    if channels == 3:
        return pixels
    if channels == 4:
        return pixels[..., :3]
    return pixels[..., :1].repeat(3, axis=-1)
