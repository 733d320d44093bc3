"""The engine for machines without DALI."""

from concurrent.futures import Future

import jax
import numpy as np
from PIL import Image

from ..._core.pool import Pool
from ..._sources import columns
from .._column import ImageColumn
from .._ops.base import (
    AbstractCrop,
    AbstractEdit,
    AbstractNumpyEdit,
    Interpolation,
    Pixels,
    Window,
)
from .._recipe import Branch, ViewPlan
from .._region import Region, Rgb, reductions
from .base import INSTALL_DALI, Decoded, DeviceQueues, Setup, finished

try:
    import cykooz_resizer as simd
except ImportError:
    simd = None

_PILLOW_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


# Resizing on the CPU.
#
# DALI's CPU resize takes twice as long as its decoding. `cykooz.resizer` applies
# Pillow's filters, to within one level, in a quarter of DALI's time. Pillow itself
# stands in on the platforms that it has no wheels for.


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


class PillowEngine:
    """Runs the operations' NumPy forms on the pool, from the same plan as DALI.

    Raises:
        ImportError: If an operation has no NumPy form.
    """

    name = "pillow"

    def __init__(self, setup: Setup) -> None:
        self._renderers = [_Renderer(view) for view in setup.recipe.views]
        self._groups = setup.groups

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Decoded]]:
        """Each group's pixels, which are finished on return."""
        reduction = reductions(column.plan).tolist()

        def render(row: int) -> list[Pixels]:
            region = column.region(row, partly=True, reduction=reduction[row])
            pairs = zip(self._renderers, column.plan.views, strict=True)
            return [renderer.render(region, plan, row) for renderer, plan in pairs]

        pixels = []
        for rows, device in self._groups:
            by_view = zip(*pool.map(render, rows), strict=True)
            views = [jax.device_put(columns.stack(view), device) for view in by_view]
            pixels.append(finished(views))
        return pixels


class _Renderer:
    """Makes one view of an image."""

    def __init__(self, view: Branch) -> None:
        self._crop = view.crop
        self._edits = [_with_numpy_form(edit) for edit in view.edits]

    def render(self, region: Region, plan: ViewPlan, row: int) -> Pixels:
        pixels = resample(region, self._crop, plan.window, row)
        for edit, drawn in zip(self._edits, plan.parameters, strict=True):
            # Through the class, since Equinox is slow to bind a method.
            pixels = type(edit)._in_numpy(edit, pixels, drawn, row)
        return np.ascontiguousarray(pixels)


def _with_numpy_form(edit: AbstractEdit) -> AbstractNumpyEdit:
    if edit._traits.needs_dali or not isinstance(edit, AbstractNumpyEdit):
        raise ImportError(
            "A custom operation runs in DALI, and not on the Pillow engine. "
            f"{INSTALL_DALI} `eqloader.transforms` works everywhere."
        )
    return edit
