"""A labelled grid of samples."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ._core.batch import Batch
from ._core.checks import one_of, whole_number
from ._core.fields import (
    Fields,
)
from ._pixels import files
from ._pixels.headers import MAX_PIXELS, read_header
from ._sources import columns
from ._sources.adapters import as_source

_TILE, _CAPTION, _GAP, _PER_ROW = 112, 18, 6, 8


def show(
    data: Any,
    count: int = 16,
    *,
    classes: Sequence[str] | None = None,
    field: str | int | None = None,
    layout: Literal["HWC", "CHW"] = "HWC",
) -> Image.Image:
    """Draw samples in a grid, with their labels. A notebook displays the result.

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
    """
    count, layout = whole_number("count", count), one_of("layout", layout, "HWC", "CHW")
    if isinstance(data, Batch):
        data = jax.device_get(data)
        rows = np.flatnonzero(data.valid)[:count]
        samples = columns.separate(jax.tree.map(lambda x: x[rows], data.data))
        indices = data.indices[rows]
    else:
        source = as_source(data)
        indices = np.linspace(0, len(source) - 1, min(count, len(source))).astype(int)
        samples = [source[index] for index in indices]
        classes = source.classes if classes is None else classes
    if not samples:
        raise ValueError("There are no samples to show.")

    names = Fields.of(samples[0]).names
    default = next((n for n in ("", "image", "0") if n in names), "image")
    if (wanted := default if field is None else str(field)) not in names:
        raise ValueError(
            f"There is no field {wanted!r} to draw, only {names}. Pass `--field`."
        )
    fields = [dict(Fields.of(sample).items()) for sample in samples]
    pictures = _pictures([sample[wanted] for sample in fields], layout)
    labels = [sample.get("label", sample.get("1")) for sample in fields]
    return _grid(
        pictures,
        [_caption(*pair, classes) for pair in zip(labels, indices, strict=True)],
    )


def _pictures(values: list[Any], layout: str) -> list[Image.Image]:
    if all(isinstance(value, bytes) for value in values):
        headers = [read_header(value, MAX_PIXELS) for value in values]
        return [
            files.to_rgb(files.load(value, header.orientation, at_least=_TILE))
            for value, header in zip(values, headers, strict=True)
        ]
    arrays = [np.asarray(value) for value in values]
    if layout == "CHW":
        arrays = [np.moveaxis(x, 0, -1) if x.ndim == 3 else x for x in arrays]
    for x in arrays:
        if x.ndim not in (2, 3) or x.shape[2:] not in ((), (1,), (3,), (4,)):
            hint = " After `ChannelsFirst`, pass `layout='CHW'`." if x.ndim == 3 else ""
            raise ValueError(
                f"Shape {x.shape} is not that of an HW or {layout} image.{hint}"
            )
    if arrays[0].dtype != np.uint8:
        arrays = [np.nan_to_num(x.astype(np.float64)) for x in arrays]
        low = np.min([x.min(axis=(0, 1)) for x in arrays], axis=0)
        high = np.max([x.max(axis=(0, 1)) for x in arrays], axis=0)
        if low.min() >= 0:  # otherwise they were normalised, each channel on its own
            low, high = low.min(), high.max()
        arrays = [
            np.rint((x - low) * 255 / np.maximum(high - low, 1e-30)).astype("u1")
            for x in arrays
        ]
    return [Image.fromarray(x[..., 0] if x.shape[2:] == (1,) else x) for x in arrays]


def _caption(label: Any, index: int, classes: Sequence[str] | None) -> str:
    if np.ndim(label) == 1 and np.asarray(label).dtype.kind == "f":
        label = np.argmax(label)  # a soft label
    if label is None or np.ndim(label):
        return f"#{index}"
    known = (
        classes and isinstance(label, int | np.integer) and 0 <= label < len(classes)
    )
    return classes[int(label)] if classes and known else str(label)


def _grid(pictures: list[Image.Image], captions: list[str]) -> Image.Image:
    across = min(_PER_ROW, len(pictures))
    width, height = _TILE + _GAP, _TILE + _CAPTION + _GAP
    size = (across * width + _GAP, math.ceil(len(pictures) / across) * height + _GAP)
    grid = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(12)
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        left, top = _GAP + number % across * width, _GAP + number // across * height
        enlarged = max(picture.size) < _TILE
        method = Image.Resampling.NEAREST if enlarged else Image.Resampling.LANCZOS
        picture = ImageOps.pad(picture.convert("RGB"), (_TILE, _TILE), method, "white")
        grid.paste(picture, (left, top))
        caption = " ".join(caption[:60].split())
        while draw.textlength(caption, font) > _TILE:
            caption = caption[:-4] + "..."
        draw.text((left, top + _TILE + 2), caption, "black", font)
    return grid
