"""From a decoded region to a row of the batch, while the image is in the cache."""

import numpy as np
from PIL import Image

from ..._core.buffers import Buffers, empty
from .._kernels import kernels
from .._ops.base import AbstractNumpyEdit, Interpolation, Pixels
from .._ops.output import Normalize
from .._recipe import Branch, ViewPlan
from .._region import Region, Rgb

# DALI's resize on the CPU takes twice as long as its decoding. `cykooz.resizer` applies
# Pillow's filters, to within one level, in a quarter of DALI's time. Pillow itself
# stands in on the platforms that it has no wheels for.
try:
    import cykooz_resizer as simd
except ImportError:
    simd = None


class Renderer:
    """Makes one view of each image.

    The edits of bytes are passes over one image each. `Normalize` and `ChannelsFirst`
    are no passes of their own, but the way in which the image is written to the batch.
    """

    def __init__(self, view: Branch) -> None:
        self._size = view.crop.size
        self._interpolation: Interpolation = view.crop.interpolation
        self._fill = view.crop._traits.fill
        self._channels = view.channels
        self._is_planar = any(edit._traits.new_layout for edit in view.edits)
        self._buffers = Buffers()
        self._table = None
        self._of_bytes: list[tuple[int, AbstractNumpyEdit]] = []
        self._of_floats: list[tuple[int, AbstractNumpyEdit]] = []
        for place, edit in enumerate(view.edits):
            if isinstance(edit, Normalize):
                self._table = edit._table(view.channels)
            elif isinstance(edit, AbstractNumpyEdit):
                edits = self._of_bytes if self._table is None else self._of_floats
                edits.append((place, edit))

    def new_batch(self, rows: int) -> np.ndarray:
        shape = (*self._size, self._channels)
        if self._is_planar:
            shape = (self._channels, *self._size)
        dtype = np.dtype(np.uint8) if self._table is None else self._table.dtype
        with self._buffers.lending():
            return empty((rows, *shape), dtype, reuse=True)

    def copied_rows(self, plan: ViewPlan) -> list[bool]:
        """Whether each row's region is the view itself, if it has the view's size."""
        start, shape, low, high, scaled, _ = plan.window
        are_whole = (start == 0) & (low == 0) & (high == shape) & (scaled == shape)
        return (are_whole & (shape == self._size)).all(axis=1).tolist()

    def render(
        self,
        region: Region,
        plan: ViewPlan,
        row: int,
        out: Pixels,
        is_copied: bool = False,
    ) -> None:
        """Write the image in `row` of the plan to `out`, which is a row of a batch."""
        pixels = region.pixels
        if not is_copied or pixels.shape[:2] != self._size:
            pixels = self._resampled(region, plan, row)
        # Through the class, since Equinox is slow to bind a method.
        for place, edit in self._of_bytes:
            pixels = type(edit)._in_numpy(edit, pixels, plan.parameters[place], row)
        if self._is_planar:
            out = out.transpose(1, 2, 0)
        if self._table is None:
            out[...] = pixels
        else:
            kernels().look_up(pixels, self._table, out)
        for place, edit in self._of_floats:
            type(edit)._in_numpy(edit, out, plan.parameters[place], row)

    def _resampled(self, region: Region, plan: ViewPlan, row: int) -> Rgb:
        pixels, low, high = region.under(plan.window, row)
        size = plan.window.scaled[row].tolist()
        if low != [0, 0] or not (high == size == list(pixels.shape[:2])):
            resize = _with_pillow if simd is None else _with_simd
            pixels = resize(pixels, low, high, size, self._interpolation)
        if tuple(size) == self._size:
            return pixels
        top, left = plan.window.offset[row].tolist()
        padded = np.full((*self._size, 3), self._fill, np.uint8)
        padded[top : top + size[0], left : left + size[1]] = pixels
        return padded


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
        (width, height),
        Image.Resampling[interpolation.upper()],
        (left, top, right, bottom),
    )
    return np.asarray(resized)
