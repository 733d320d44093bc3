"""A labelled grid of samples."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PyTree, Shaped, UInt8
from PIL import Image

from .._api.as_source import as_source
from .._core.batch import Batch
from .._core.checks import one_of, whole_number
from .._core.fields import Fields
from .._core.messages import option
from .._core.pool import SERIAL
from .._core.skip import Skipped
from .._pixels import files
from .._pixels.headers import MAX_PIXELS, read_header
from .._pixels.roles import IMAGE_NAMES, Roles, freeze_roles
from .._sources import columns
from .._sources.adapters.foreign import Data
from .._sources.base import ANY, Indices, Source
from .._sources.meanings import are_upright
from .._sources.pictures import Picture
from . import clips
from .overlays import Overlays, Photo, fitted, grid_of

_TILE = 112  # pixels
_ANNOTATED_TILE = 224

_LABEL_NAMES = ("label", "1")  # a key of a dict, or second in a tuple
_CLIP_NAMES = ("video", "audio")
_CHANNEL_COUNTS = (1, 3, 4)
_WHITE = 255
_SMALLEST_RANGE = 1e-30  # keeps a picture of one value from a division by zero

_Pixels = Shaped[np.ndarray, "height width *channels"]


def show(
    data: Batch | Data,
    count: int = 16,
    *,
    classes: Sequence[str] | None = None,
    field: str | int | None = None,
    layout: Literal["HWC", "CHW"] = "HWC",
    fields: Roles | None = None,
    annotations: Literal["stored", "upright"] = "stored",
) -> Image.Image:
    """Draw samples in a grid, with their labels. A notebook displays the result.

    The label is the field `"label"`, or a tuple's second item. A sample with neither is
    captioned with its index. Label maps, boxes and keypoints are drawn over their
    images, with a colour for each class. The field `"audio"` is drawn as a spectrogram,
    and `"video"` as a strip of frames.

    ```python
    data = {"image": np.zeros((8, 28, 28), "uint8"), "label": np.arange(8) % 2}
    eql.show(data, classes=["cat", "dog"]).save("samples.png")
    ```

    Args:
        data: A `Batch`, whose first real rows are shown, or a dataset, whose samples
            are taken evenly from its whole length.
        count: How many to show.
        classes: The names of the labels. By default, the dataset's own.
        field: The image's field. By default `"image"`, or a tuple's first item.
        layout: `"CHW"` after `ChannelsFirst`. Pixels other than `uint8` are stretched
            from the grid's darkest value to its brightest.
        fields: The role of each field, as for `images.Decode`. By default `"segments"`
            is a label map, and `"boxes"` has the classes `"box_labels"`.
        annotations: Whether those match a photograph as it is `"stored"`, or
            `"upright"` after its EXIF orientation. The dataset may overrule this.

    Returns:
        A Pillow image, which has `.save(path)`.

    Raises:
        ValueError: If there are no samples, or a field is missing or does not suit its
            role.
    """
    count = whole_number("count", count)
    layout = one_of("layout", layout, "HWC", "CHW")
    annotations = one_of("annotations", annotations, "stored", "upright")
    roles = freeze_roles(fields)
    if isinstance(data, Batch):
        samples, indices = _first_real_rows(data, count)
    else:
        source = as_source(data)
        indices = np.linspace(0, len(source) - 1, min(count, len(source))).astype(int)
        samples = [_sample(source, index) for index in indices]
        if classes is None:
            classes = source.classes
        if are_upright(source._info.meanings):
            annotations = "upright"
    if not samples:
        raise ValueError("There are no samples to show.")

    sample_fields = [Fields.of(sample) for sample in samples]
    first = sample_fields[0]
    if field is None and roles.stated:
        named = zip(first.names, roles.of_names(first.names), strict=True)
        field = next((name for name, role in named if role == "image"), None)
    name = _image_name(first.names, field)
    captions = [
        _caption(_label(sample), index, classes)
        for sample, index in zip(sample_fields, indices, strict=True)
    ]
    if name in _CLIP_NAMES:
        draw = partial(clips.strip, channels_first=layout == "CHW")
        draw = clips.spectrogram if name == "audio" else draw
        return grid_of(
            [draw(own[name]) for own in sample_fields], captions, *clips.TILE
        )
    overlays = Overlays(first, roles, name)
    side = _ANNOTATED_TILE if overlays else _TILE
    photos = _photos([sample[name] for sample in sample_fields], layout, side)
    pictures = [
        overlays.draw(photo, sample, annotations)
        for photo, sample in zip(photos, sample_fields, strict=True)
    ]
    return grid_of(pictures, captions, side, side)


def _sample(source: Source, index: int) -> PyTree:
    """Hugging Face would decode sounds and videos with a library of its own."""
    request = ANY._replace(clips=_CLIP_NAMES).at(np.array([index]))
    (sample,) = source._samples(request, SERIAL)
    if isinstance(sample, Skipped):
        raise sample.error(index)
    return sample


def _first_real_rows(batch: Batch, count: int) -> tuple[list[PyTree], Indices]:
    """Up to `count` samples that are not padding, and their indices."""
    batch = jax.device_get(batch)
    rows = np.flatnonzero(batch.valid)[:count]
    chosen = jax.tree.map(lambda column: column[rows], batch.data)
    return columns.separate(chosen), np.asarray(batch.indices)[rows]


def _image_name(names: list[str], field: str | int | None) -> str:
    if field is None:
        field = next(
            (name for name in (*IMAGE_NAMES, *_CLIP_NAMES) if name in names), "image"
        )
    name = str(field)
    if name not in names:
        raise ValueError(
            f"There is no field {name!r} to draw, only {names}. Pass {option('field')}."
        )
    return name


def _photos(values: list[Any], layout: str, side: int) -> list[Photo]:
    if all(isinstance(value, bytes) for value in values):
        return [_decode(value, side) for value in values]
    arrays = [_channels_last(_in_colour(value), layout) for value in values]
    if arrays[0].dtype != np.uint8:
        arrays = _stretch(arrays)
    return [Photo(fitted(_picture(a), side), a.shape[:2]) for a in arrays]


def _in_colour(pixels: Any) -> np.ndarray:
    if isinstance(pixels, Picture) and pixels.palette is not None:
        return pixels.palette[np.asarray(pixels)]
    return np.asarray(pixels)


def _decode(encoded: bytes, side: int) -> Photo:
    header = read_header(encoded, MAX_PIXELS)
    image = files.load(encoded, files.UPRIGHT, at_least=side)
    if files.has_white(image):
        image = files.to_rgb(image)
    else:
        image = _picture(*_stretch([np.asarray(image)]))
    return Photo(fitted(image, side), header.stored, header.orientation)


def _channels_last(array: np.ndarray, layout: str) -> _Pixels:
    if array.ndim == 2:
        return array
    hint = ""
    if array.ndim == 3:
        if layout == "CHW":
            array = np.moveaxis(array, 0, -1)
        if array.shape[-1] in _CHANNEL_COUNTS:
            return array
        hint = " After `ChannelsFirst`, pass `layout='CHW'`."
    raise ValueError(
        f"Shape {array.shape} is not that of an HW or {layout} image.{hint}"
    )


def _stretch(arrays: list[_Pixels]) -> list[UInt8[np.ndarray, "..."]]:
    """Map the darkest value in all the pictures to 0, and the brightest to 255."""
    arrays = [np.nan_to_num(array.astype(np.float64)) for array in arrays]
    low = np.min([array.min(axis=(0, 1)) for array in arrays], axis=0)
    high = np.max([array.max(axis=(0, 1)) for array in arrays], axis=0)
    # Negative values come from normalising, which treats each channel on its own.
    # Otherwise the channels share one scale, so that the colours stay true.
    if low.min() >= 0:
        low = low.min()
        high = high.max()
    span = np.maximum(high - low, _SMALLEST_RANGE)
    return [np.rint((array - low) * _WHITE / span).astype(np.uint8) for array in arrays]


def _picture(array: _Pixels) -> Image.Image:
    if array.shape[2:] == (1,):
        array = array[..., 0]  # Pillow takes grey pixels without a channel axis
    return Image.fromarray(array)


def _label(sample: Fields) -> Any:
    for name in _LABEL_NAMES:
        if name in sample:
            return sample[name]
    return None


def _caption(label: Any, index: int, classes: Sequence[str] | None) -> str:
    is_soft = np.ndim(label) == 1 and np.asarray(label).dtype.kind == "f"
    if is_soft:
        label = np.argmax(label)
    if label is None or np.ndim(label) > 0:
        return f"#{index}"
    if classes and isinstance(label, int | np.integer) and 0 <= label < len(classes):
        return classes[int(label)]
    return str(label)
