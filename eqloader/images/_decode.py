"""`Decode`."""

import contextlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt8

from .._core.checks import flag, one_of, whole_number
from .._core.pool import SERIAL, ThreadPool, cpu_count
from .._core.roles import Roles, freeze_roles
from .._order import keys
from .._order.idx_dataloader import seeds
from .._order.schedule import host_key
from .._pixels.headers import MAX_PIXELS
from ._column import check_pixels
from ._decoder import Decoder, Options
from ._engines.device_queues import DeviceQueues
from ._recipe import Recipe

if TYPE_CHECKING:
    from ._engines.dali_gpu import GpuEngine

_DECODER_DEFAULTS = {
    "region_decoding": True,  # ours; the rest are arguments of DALI's GPU decoder
    # With a region, True sends every subsampled JPEG to the CPU before nvJPEG 13.2.
    "jpeg_fancy_upsampling": False,
    "hw_decoder_load": 0.65,
    "hybrid_huffman_threshold": 1_000_000,
    "device_memory_padding": 16 << 20,
    "host_memory_padding": 8 << 20,
    "preallocate_width_hint": 0,
    "preallocate_height_hint": 0,
}


class Decode:
    """The image stage of a `Dataloader`: from encoded bytes to augmented pixels.

    ```python
    train = images.Decode(images.RandomResizedCrop(224), images.RandomFlip())
    test = images.Decode(images.CenterCrop(224, resize=256), images.ChannelsFirst())
    ```

    Only the crop's region is decoded. The output is RGB `uint8` in HWC order unless
    an operation says otherwise. Fields may also hold pixels that are decoded already.

    Args:
        *operations: A crop, or `Views`, and then any others.
        fields: The role of each field: `"image"`, `"labels"`, `"boxes"` or
            `"keypoints"`. One draw moves them all. By default the image is the bare
            sample, the field `"image"` or a tuple's first item.
        engine: `"gpu"` or `"cpu"` for DALI, or `"pillow"`. `"auto"` takes the first of
            those that is there.
        on_error: With `"skip"`, a broken image's row becomes padding.
        exif: With `"ignore"`, images are not turned upright.
        annotations: Whether label maps, boxes and keypoints match the photograph as
            it is `"stored"`, or `"upright"` after its EXIF orientation. By default a
            label map's shape decides, and where it cannot, that is an error.
        max_pixels: A larger image counts as broken, and is never decoded.
        decoder_options: Settings of DALI's decoder, such as `hw_decoder_load`. With
            `{"region_decoding": False}`, whole images are decoded and then cropped.
            The manual's page on GPUs lists them all.
    """

    def __init__(
        self,
        *operations: Any,
        fields: Roles | None = None,
        engine: Literal["auto", "gpu", "cpu", "pillow"] = "auto",
        on_error: Literal["raise", "skip"] = "raise",
        exif: Literal["apply", "ignore"] = "apply",
        annotations: Literal["stored", "upright"] | None = None,
        max_pixels: int = MAX_PIXELS,
        decoder_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._operations = operations
        for name in decoder_options or ():
            one_of("decoder_options", name, *_DECODER_DEFAULTS)
        gpu_options = {**_DECODER_DEFAULTS, **(decoder_options or {})}
        region_decoding = flag("region_decoding", gpu_options.pop("region_decoding"))
        self._options = Options(
            Recipe(operations),
            freeze_roles(fields),
            one_of("engine", engine, "auto", "gpu", "cpu", "pillow"),
            one_of("on_error", on_error, "raise", "skip") == "skip",
            one_of("exif", exif, "apply", "ignore") == "apply",
            one_of("annotations", annotations, "stored", "upright", None),
            whole_number("max_pixels", max_pixels, high=2**62),
            region_decoding,
            gpu_options,
        )
        roles = set((fields or {"image": "image"}).values())
        if "image" not in roles:
            raise ValueError("`fields` must give some field the role 'image'.")
        if len(roles) > 1:
            self._options.recipe.check_annotations()
        self._decoders: dict[Any, Decoder] = {}

    def __repr__(self) -> str:
        names = ", ".join(type(op).__name__ for op in self._operations)
        return f"Decode({names}, engine={self._options.engine!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_decoders": {}}

    def __call__(
        self,
        pixels: UInt8[ArrayLike, "*batch height width channels"],
        *,
        key: PRNGKeyArray | None = None,
    ) -> Any:
        """Run the operations on a batch of pixels, such as another stage's output.

        Each device's rows stay on it, and the result is sharded like them. Call it
        outside `jit`. Every image gets its own draws from `key`. They are made on the
        host, so a key that a GPU has yet to compute makes this wait for that GPU.
        """
        if isinstance(pixels, Tracer):
            raise TypeError("DALI cannot run inside `jit`. Use `eqloader.transforms`.")
        recipe = self._options.recipe
        words = None if key is None else host_key(keys.checked(key))
        recipe.check_key(key is not None)
        with jax.set_mesh(None):
            pixels = jnp.asarray(pixels)
            if pixels.ndim < 4:
                raise ValueError(
                    f"Expected (batch, h, w, channels), not {pixels.shape}."
                )
            check_pixels(pixels.dtype, pixels.shape[-3:])
            leading, sharding = pixels.shape[:-3], pixels.sharding
            if sharding.shard_shape(pixels.shape)[-3:] != pixels.shape[-3:]:
                raise ValueError("Each image must lie whole on a device.")
            if isinstance(sharding, NamedSharding):
                sharding = sharding.update(
                    spec=PartitionSpec(*sharding.spec[: len(leading)])
                )
            # In NumPy, since the device would make them only after the running step.
            places = np.arange(math.prod(leading), dtype=np.uint32).reshape(leading)
            drawn = seeds(words, np.zeros(1, np.int32), places)
            shards = [
                self._on_device(shard.data, drawn[shard.index[:-3]].reshape(-1, 2))
                for shard in pixels.addressable_shards
            ]
            return recipe.pack(
                [
                    jax.make_array_from_single_device_arrays(
                        (*leading, *view[0].shape[len(leading) :]), sharding, list(view)
                    )
                    for view in zip(*shards, strict=True)
                ]
            )

    def _on_device(self, pixels: Array, drawn: np.ndarray) -> list[Array]:
        """Each view of one device's images."""
        (device,), leading = pixels.devices(), pixels.shape[:-3]
        group = len(drawn), device
        if group not in self._decoders:
            options = self._options._replace(fields=None)
            self._decoders[group] = Decoder(options, [group])
        decoder = self._decoders[group]
        flat = _reshape(pixels, (len(drawn), *pixels.shape[-3:]))
        if decoder.engine.name == "gpu":
            sizes = np.tile(flat.shape[1:3], (len(flat), 1))
            plan = self._options.recipe.plan(sizes, drawn)
            views = cast("GpuEngine", decoder.engine).on_device(_rgb(flat), plan)
        else:
            rows = np.arange(len(flat))
            prepared = decoder.prepare(jax.device_get(flat), rows, drawn, None, SERIAL)
            with contextlib.closing(ThreadPool(cpu_count())) as pool:
                started = decoder.start(prepared, pool, DeviceQueues(None))
            views = jax.tree.leaves(decoder.collect(started)[0])
        return [_reshape(view, (*leading, *view.shape[1:])) for view in views]


# Each of these launches a computation, behind the running step, only where it must.


def _reshape(pixels: Array, shape: tuple[int, ...]) -> Array:
    return pixels if pixels.shape == shape else pixels.reshape(shape)


def _rgb(pixels: Array) -> Array:
    channels = pixels.shape[-1]
    if channels == 3:
        return pixels
    if channels == 4:
        return pixels[..., :3]
    return pixels[..., :1].repeat(3, axis=-1)
