"""`Decode`."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree, UInt8, UInt32

from .._core.checks import flag, one_of, whole_number
from .._core.chunk import Chunk
from .._core.fields import Fields
from .._core.pool import ThreadPool, cpu_count
from .._core.settings import Device
from .._order import keys
from .._order.keys import HostKey, sample_seeds
from .._pixels.headers import MAX_PIXELS
from .._pixels.roles import IMAGE_ROLES, FrozenRoles, Roles, freeze_roles
from .._sources.base import Source
from ._column import is_image_shape
from ._decoder import DecodeOptions, Decoder
from ._recipe import Recipe
from ._stages import CollectImages, PlanImages, StartDecoding

if TYPE_CHECKING:
    from ._engines.dali_gpu import GpuEngine

_IMAGE_AXES = 3  # height, width and channels
_LARGEST_MAX_PIXELS = 2**62
_DECODER_DEFAULTS = {
    "region_decoding": None,  # ours; the rest are arguments of DALI's GPU decoder
    # With a region, True sends every subsampled JPEG to the CPU before nvJPEG 13.2.
    "jpeg_fancy_upsampling": False,
    # With a share, an image's neighbours would decide which decoder gives its pixels.
    "hw_decoder_load": 0.0,
    "hybrid_huffman_threshold": 1_000_000,
    "device_memory_padding": 16 << 20,
    "host_memory_padding": 8 << 20,
    "preallocate_width_hint": 0,
    "preallocate_height_hint": 0,
}


class ArrayDecoder:
    """Decodes each device's images on that device, and keeps its engines."""

    def __init__(self, options: DecodeOptions) -> None:
        self._options = options._replace(fields=FrozenRoles(), size_field=None)
        self._decoders: dict[tuple[int, Device], Decoder] = {}

    def __reduce__(self) -> tuple[type, tuple[DecodeOptions]]:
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


class Decode:
    """The image stage of a `Dataloader`: from encoded bytes to augmented pixels.

    ```python
    train = images.Decode(images.RandomResizedCrop(224), images.RandomFlip())
    test = images.Decode(images.CenterCrop(224, resize=256), images.ChannelsFirst())
    ```

    The output is RGB `uint8` in HWC order unless an operation says otherwise. Fields
    may also hold pixels that are decoded already.

    Args:
        *operations: A crop, or `Views`, and then any others.
        fields: The role of each field, such as `"image"`, `"labels"` or `"boxes"`, as
            `eqloader.images` describes them. One draw
            moves them all. By default the image is the bare sample, the field
            `"image"` or a tuple's first item, and the fields that `pack` writes
            have their roles.
        engine: `"gpu"` or `"cpu"` for DALI, or `"pillow"`. `"auto"` takes the first of
            those that is there.
        on_error: With `"skip"`, a broken image's row becomes padding.
        exif: With `"ignore"`, images are not turned upright.
        annotations: Whether label maps, boxes and keypoints match the photograph as
            it is `"stored"`, or `"upright"` after its EXIF orientation. By default a
            label map's shape decides, and where it cannot, that is an error.
        max_pixels: A larger image counts as broken, and is never decoded.
        decoder_options: Settings of DALI's decoder, such as `hw_decoder_load` and
            `region_decoding`. The manual's page on GPUs lists them all.
        size_field: The name of a field to add to each sample's dict. It has
            the height and the width of the upright image, before any crop.
        own_crops: Whether a sample's images of other proportions may each get their own
            region from a random crop. By default that is an error.

    Raises:
        TypeError: If one of `operations` is not an operation.
        ValueError: If the operations are in an order that cannot work, no field is an
            image, or an option has a value that is not listed here.
    """

    def __init__(
        self,
        *operations: object,
        fields: Roles | None = None,
        engine: Literal["auto", "gpu", "cpu", "pillow"] = "auto",
        on_error: Literal["raise", "skip"] = "raise",
        exif: Literal["apply", "ignore"] = "apply",
        annotations: Literal["stored", "upright"] | None = None,
        max_pixels: int = MAX_PIXELS,
        decoder_options: Mapping[str, object] | None = None,
        size_field: str | None = None,
        own_crops: bool = False,
    ) -> None:
        self._operations = operations
        if not isinstance(size_field, str | None):
            raise TypeError(
                f"`size_field` must be the name of a new field, not {size_field!r}."
            )
        for name in decoder_options or ():
            one_of("decoder_options", name, *_DECODER_DEFAULTS)
        gpu_options = {**_DECODER_DEFAULTS, **(decoder_options or {})}
        region_decoding = gpu_options.pop("region_decoding")
        if region_decoding is not None:
            region_decoding = flag("region_decoding", region_decoding)
        self._options = DecodeOptions(
            recipe=Recipe(operations),
            fields=freeze_roles(fields),
            engine=one_of("engine", engine, "auto", "gpu", "cpu", "pillow"),
            skip=one_of("on_error", on_error, "raise", "skip") == "skip",
            exif=one_of("exif", exif, "apply", "ignore") == "apply",
            annotations=one_of("annotations", annotations, "stored", "upright", None),
            max_pixels=whole_number("max_pixels", max_pixels, high=_LARGEST_MAX_PIXELS),
            region_decoding=region_decoding,
            gpu_options=gpu_options,
            size_field=size_field,
            own_crops=flag("own_crops", own_crops),
        )
        self._on_arrays = ArrayDecoder(self._options)
        roles = set((fields or {"image": "image"}).values())
        if roles.isdisjoint(IMAGE_ROLES):
            raise ValueError("`fields` must give some field the role 'image'.")
        if not roles.issubset(IMAGE_ROLES):
            self._options.recipe.check_annotations()

    def __repr__(self) -> str:
        names = ", ".join(type(op).__name__ for op in self._operations)
        return f"Decode({names}, engine={self._options.engine!r})"

    def __call__(
        self,
        pixels: UInt8[ArrayLike, "*batch height width channels"],
        *,
        key: PRNGKeyArray | None = None,
    ) -> PyTree[Array]:
        """Run the operations on a batch of pixels, such as another stage's output.

        Call it outside `jit`.

        ```python
        flip = images.Decode(images.Resize(8), images.RandomFlip())
        flipped = flip(np.zeros((4, 16, 16, 3), np.uint8), key=jax.random.key(0))
        ```

        Args:
            pixels: Grey, RGB or RGBA images, with at least one batch axis. They may be
                sharded along those axes, and each device's images stay on it.
            key: Every image gets its own draws from it. They are made on the host, so a
                key that a GPU has yet to compute makes this wait for that GPU.

        Returns:
            The images, sharded like `pixels`. With `Views`, a tuple with each view.

        Raises:
            TypeError: If `pixels` is traced, or is not `uint8`.
            ValueError: If `pixels` has no batch axis, an image is split over devices,
                or a random operation has no key.
        """
        if isinstance(pixels, Tracer):
            raise TypeError("DALI cannot run inside `jit`. Use `eqloader.transforms`.")
        words = None
        if key is not None:
            words = keys.host_key(keys.checked(key))
        self._options.recipe.check_key(key is not None)
        with jax.set_mesh(None):
            return self._on_arrays(jnp.asarray(pixels), words)


def roles_of(decode: Decode | None, source: Source) -> FrozenRoles | None:
    """What `decode` takes the fields of `source` for."""
    return decode and decode._options.fields.knowing(source._info.meanings)


def decoder_for(
    decode: Decode,
    source: Source,
    groups: Sequence[tuple[range, Device | None]],
    threads: int | None,
    *,
    overlap: bool,
    preprocessed: bool,
) -> Decoder:
    """`decode` at work for a loader of `source`. `Decoder` explains the arguments."""
    # Users' code may give other bytes for the same index, so its headers are not kept.
    repeatable = source._info.is_plain and not preprocessed
    return Decoder(
        decode._options,
        groups,
        threads=threads,
        overlap=overlap,
        length=len(source) if repeatable else None,
        file_names=source.names,
        meanings={} if preprocessed else source._info.meanings,
    )
