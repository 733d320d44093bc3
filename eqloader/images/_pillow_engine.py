"""The engine for machines without DALI."""

from typing import Any

import jax
import numpy as np
from PIL import Image

from .._sources import columns
from .._workers import Workers
from ._column import ImageColumn
from ._crops import Crop
from ._operations import ChannelsFirst, Grayscale, Normalize, RandomFlip
from ._recipe import Recipe, View, ViewPlan

INSTALL_DALI = (
    "Install eqloader's `dali` extra, or `cuda12` or `cuda13` on a GPU. DALI is for "
    "Linux only."
)
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class PillowEngine:
    """Crops, flips and normalises on the pool's threads, from the same plan as DALI."""

    def __init__(self, recipe: Recipe) -> None:
        for op in recipe.operations:
            if not isinstance(
                op, Crop | RandomFlip | Normalize | Grayscale | ChannelsFirst
            ):
                raise ImportError(
                    f"`{type(op).__name__}` runs in DALI, and not on the Pillow engine. "
                    f"{INSTALL_DALI} `eqloader.transforms` works everywhere."
                )
        self._views = recipe.views

    def __call__(
        self, column: ImageColumn, rows: range, device: Any, workers: Workers
    ) -> list[jax.Array]:
        """Each view of `rows`."""

        def one(row: int) -> list[np.ndarray]:
            region = column.region(row)
            plans = zip(self._views, column.plan.views, strict=True)
            return [_render(region, view, plan, row) for view, plan in plans]

        views = zip(*workers.map(one, rows), strict=True)
        return [jax.device_put(columns.stack(images), device) for images in views]


def _render(region: Image.Image, view: View, plan: ViewPlan, row: int) -> np.ndarray:
    start, shape, low, high, scaled, offset = (
        x[row, ::-1].tolist() for x in plan.window
    )
    if tuple(shape) != region.size:
        region = region.crop((*start, start[0] + shape[0], start[1] + shape[1]))  # pyright: ignore[reportArgumentType]
    image = region.resize(scaled, _FILTERS[view.crop.interpolation], (*low, *high))  # pyright: ignore[reportArgumentType]
    height, width = view.crop.size
    if image.size != (width, height):
        image = image.crop(
            (-offset[0], -offset[1], width - offset[0], height - offset[1])
        )

    steps = list(zip(view.operations, plan.parameters, strict=True))
    for op, drawn in steps:
        if isinstance(op, RandomFlip) and drawn["flip"][row]:
            image = image.transpose(Image.Transpose(int(op.axis == "vertical")))
        elif isinstance(op, Grayscale):
            image = image.convert("L")
    pixels = np.atleast_3d(image)
    for op, _ in steps:
        if isinstance(op, Normalize):
            mean, std = np.float32(op.mean), np.float32(op.std)
            pixels = ((pixels - 255 * mean) / (255 * std)).astype(op.dtype, copy=False)
        elif isinstance(op, ChannelsFirst):
            pixels = pixels.transpose(2, 0, 1)
    return pixels
