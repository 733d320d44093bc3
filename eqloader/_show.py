"""A labelled grid of samples."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import PyTree, Shaped, UInt8
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ._core.batch import Batch
from ._core.checks import one_of, whole_number
from ._core.fields import Fields
from ._core.messages import option
from ._core.roles import IMAGE_NAMES
from ._pixels import files
from ._pixels.headers import MAX_PIXELS, read_header
from ._sources import columns
from ._sources.adapters import as_source
from ._sources.base import Indices
from ._sources.foreign import Data

# The grid's measures, in pixels.
_TILE = 112
_GAP = 6
_CAPTION_HEIGHT = 18
_CAPTION_MARGIN = 2
_FONT_SIZE = 12

_TILES_ACROSS = 8
_MAX_CAPTION_CHARACTERS = 60  # more than a tile has room for
_ELLIPSIS = "..."

_LABEL_NAMES = ("label", "1")  # a key of a dict, or second in a tuple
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
) -> Image.Image:
    """Draw samples in a grid, with their labels. A notebook displays the result.

    The label is the field `"label"`, or a tuple's second item. A sample with neither is
    captioned with its index.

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

    Returns:
        A Pillow image, which has `.save(path)`.

    Raises:
        ValueError: If there are no samples, or the field is missing or holds no images.
    """
    count = whole_number("count", count)
    layout = one_of("layout", layout, "HWC", "CHW")
    if isinstance(data, Batch):
        samples, indices = _first_real_rows(data, count)
    else:
        source = as_source(data)
        indices = np.linspace(0, len(source) - 1, min(count, len(source))).astype(int)
        samples = [source[index] for index in indices]
        if classes is None:
            classes = source.classes
    if not samples:
        raise ValueError("There are no samples to show.")

    sample_fields = [Fields.of(sample) for sample in samples]
    name = _image_name(sample_fields[0].names, field)
    pictures = _pictures([fields[name] for fields in sample_fields], layout)
    captions = [
        _caption(_label(fields), index, classes)
        for fields, index in zip(sample_fields, indices, strict=True)
    ]
    return _grid(pictures, captions)


def _first_real_rows(batch: Batch, count: int) -> tuple[list[PyTree], Indices]:
    """Up to `count` samples that are not padding, and their indices."""
    batch = jax.device_get(batch)
    rows = np.flatnonzero(batch.valid)[:count]
    chosen = jax.tree.map(lambda column: column[rows], batch.data)
    return columns.separate(chosen), np.asarray(batch.indices)[rows]


def _image_name(names: list[str], field: str | int | None) -> str:
    if field is None:
        field = next((name for name in IMAGE_NAMES if name in names), "image")
    name = str(field)
    if name not in names:
        raise ValueError(
            f"There is no field {name!r} to draw, only {names}. Pass {option('field')}."
        )
    return name


def _pictures(values: list[Any], layout: str) -> list[Image.Image]:
    if all(isinstance(value, bytes) for value in values):
        return [_decode(value) for value in values]
    arrays = [_channels_last(np.asarray(value), layout) for value in values]
    if arrays[0].dtype != np.uint8:
        arrays = _stretch(arrays)
    return [_picture(array) for array in arrays]


def _decode(encoded: bytes) -> Image.Image:
    header = read_header(encoded, MAX_PIXELS)
    return files.to_rgb(files.load(encoded, header.orientation, at_least=_TILE))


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


def _grid(pictures: list[Image.Image], captions: list[str]) -> Image.Image:
    across = min(_TILES_ACROSS, len(pictures))
    down = math.ceil(len(pictures) / across)
    cell_width = _TILE + _GAP
    cell_height = _TILE + _CAPTION_HEIGHT + _GAP
    size = (_GAP + across * cell_width, _GAP + down * cell_height)
    grid = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(grid)
    font = ImageFont.load_default(_FONT_SIZE)
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        cells_above, cells_before = divmod(number, across)
        left = _GAP + cells_before * cell_width
        top = _GAP + cells_above * cell_height
        grid.paste(_tile(picture), (left, top))
        caption = " ".join(caption[:_MAX_CAPTION_CHARACTERS].split())
        while draw.textlength(caption, font) > _TILE:
            caption = caption[: -len(_ELLIPSIS) - 1] + _ELLIPSIS
        draw.text((left, top + _TILE + _CAPTION_MARGIN), caption, "black", font)
    return grid


def _tile(picture: Image.Image) -> Image.Image:
    method = Image.Resampling.LANCZOS
    if max(picture.size) < _TILE:
        method = Image.Resampling.NEAREST  # show a small picture's pixels sharply
    return ImageOps.pad(picture.convert("RGB"), (_TILE, _TILE), method, "white")
