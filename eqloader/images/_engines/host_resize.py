"""Resizing on the CPU.

DALI's CPU resize takes twice as long as its decoding. `cykooz.resizer` applies Pillow's
filters, to within one level, in a quarter of DALI's time. Pillow itself stands in on
the platforms that it has no wheels for.
"""

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from .._crops import Crop, Window

try:
    import cykooz_resizer as simd
except ImportError:
    simd = None


def resample(
    region: UInt8[np.ndarray, "h w 3"], crop: Crop, window: Window, row: int
) -> UInt8[np.ndarray, "height width 3"]:
    """One view of the planned region of the image in `row`."""
    start, shape, low, high, scaled, offset = (part[row].tolist() for part in window)
    pixels = region[start[0] : start[0] + shape[0], start[1] : start[1] + shape[1]]
    if shape != scaled or any(low) or high != shape:
        resize = _with_pillow if simd is None else _with_simd
        pixels = resize(pixels, low, high, scaled, crop.interpolation == "bicubic")
    else:
        pixels = pixels.copy()
    if tuple(scaled) == crop.size:
        return pixels
    sides = [(offset[n], crop.size[n] - scaled[n] - offset[n]) for n in (0, 1)]
    return np.pad(pixels, [*sides, (0, 0)])


def _with_simd(
    pixels: np.ndarray,
    low: list[float],
    high: list[float],
    size: list[int],
    cubic: bool,
) -> np.ndarray:
    assert simd is not None
    rgb, (height, width, _) = simd.PixelType.U8x3, pixels.shape
    kind = simd.FilterType.catmull_rom if cubic else simd.FilterType.bilinear
    box = simd.CropBox(low[1], low[0], high[1] - low[1], high[0] - low[0])
    options = simd.ResizeOptions(simd.ResizeAlg.convolution(kind), crop_box=box)
    result = simd.ImageData(size[1], size[0], rgb)
    simd.Resizer().resize(
        simd.ImageData(width, height, rgb, pixels.tobytes()), result, options
    )
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, 3)


def _with_pillow(
    pixels: np.ndarray,
    low: list[float],
    high: list[float],
    size: list[int],
    cubic: bool,
) -> np.ndarray:
    kind = Image.Resampling.BICUBIC if cubic else Image.Resampling.BILINEAR
    box = low[1], low[0], high[1], high[0]
    return np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), kind, box))
