"""Resizing on the CPU.

DALI's CPU resize takes twice as long as its decoding. `cykooz.resizer` applies Pillow's
filters, to within one level, in a quarter of DALI's time. Pillow itself stands in on
the platforms that it has no wheels for.
"""

import numpy as np
from PIL import Image

from .._ops.base import AbstractCrop, Interpolation, Window
from .._region import Region, Rgb

try:
    import cykooz_resizer as simd
except ImportError:
    simd = None

_PILLOW_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


def resample(region: Region, crop: AbstractCrop, window: Window, row: int) -> Rgb:
    """One view of the planned region of the image in `row`, in new memory."""
    pixels, low, high = region.under(window, row)
    height, width, _ = pixels.shape
    scaled = window.scaled[row].tolist()
    is_whole = low == [0, 0] and high == [height, width]
    if is_whole and scaled == [height, width]:
        pixels = pixels.copy()
    elif simd is None:
        pixels = _with_pillow(pixels, low, high, scaled, crop.interpolation)
    else:
        pixels = _with_simd(pixels, low, high, scaled, crop.interpolation)

    if tuple(scaled) == crop.size:
        return pixels
    fill = crop._traits.fill
    above, before = window.offset[row].tolist()
    below = crop.size[0] - scaled[0] - above
    after = crop.size[1] - scaled[1] - before
    return np.pad(
        pixels, [(above, below), (before, after), (0, 0)], constant_values=fill
    )


def _with_simd(
    pixels: Rgb,
    low: list[float],
    high: list[float],
    size: list[int],
    interpolation: Interpolation,
) -> Rgb:
    """Resize the box between two `(y, x)` corners to `size`."""
    assert simd is not None
    if interpolation == "bicubic":
        filter_type = simd.FilterType.catmull_rom
    else:
        filter_type = simd.FilterType.bilinear
    top, left = low
    bottom, right = high
    box = simd.CropBox(left, top, right - left, bottom - top)
    options = simd.ResizeOptions(simd.ResizeAlg.convolution(filter_type), crop_box=box)

    rgb = simd.PixelType.U8x3
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], rgb, pixels.tobytes())
    height, width = size
    result = simd.ImageData(width, height, rgb)
    simd.Resizer().resize(source, result, options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(height, width, 3)


def _with_pillow(
    pixels: Rgb,
    low: list[float],
    high: list[float],
    size: list[int],
    interpolation: Interpolation,
) -> Rgb:
    """Resize the box between two `(y, x)` corners to `size`."""
    top, left = low
    bottom, right = high
    height, width = size
    resized = Image.fromarray(pixels).resize(
        (width, height), _PILLOW_FILTERS[interpolation], (left, top, right, bottom)
    )
    return np.asarray(resized)
