"""The engine for machines without DALI."""

from typing import Any

import jax
import numpy as np
from PIL import Image

from .._sources import columns
from .._workers import Workers
from ._column import ImageColumn
from ._crops import Crop
from ._host_resize import resample
from ._operations import ChannelsFirst, Grayscale, Normalize, RandomFlip
from ._recipe import Recipe, View, ViewPlan

INSTALL_DALI = (
    "Install eqloader's `dali` extra, or `cuda12` or `cuda13` on a GPU. DALI is for "
    "Linux only."
)


class PillowEngine:
    """Crops, flips and normalises on the pool's threads, from the same plan as DALI."""

    def __init__(self, recipe: Recipe) -> None:
        for op in recipe.operations:
            if not isinstance(
                op, Crop | RandomFlip | Normalize | Grayscale | ChannelsFirst
            ):
                raise ImportError(
                    f"`{type(op).__name__}` runs in DALI, and not on the Pillow "
                    f"engine. {INSTALL_DALI} `eqloader.transforms` works everywhere."
                )
        self._views = recipe.views

    def __call__(
        self, column: ImageColumn, rows: range, device: Any, workers: Workers
    ) -> list[jax.Array]:
        """Each view of `rows`."""

        def one(row: int) -> list[np.ndarray]:
            region = np.asarray(column.region(row))
            plans = zip(self._views, column.plan.views, strict=True)
            return [_render(region, view, plan, row) for view, plan in plans]

        views = zip(*workers.map(one, rows), strict=True)
        return [jax.device_put(columns.stack(images), device) for images in views]


def _render(region: np.ndarray, view: View, plan: ViewPlan, row: int) -> np.ndarray:
    pixels = resample(region, view.crop, plan.window, row)
    for op, drawn in zip(view.operations, plan.parameters, strict=True):
        if isinstance(op, RandomFlip) and drawn["flip"][row]:
            pixels = np.flip(pixels, int(op.axis == "horizontal"))
        elif isinstance(op, Grayscale):
            pixels = np.atleast_3d(np.asarray(Image.fromarray(pixels).convert("L")))
        elif isinstance(op, Normalize):
            mean, std = np.array(op.mean, "f4"), np.array(op.std, "f4")
            pixels = ((pixels - 255 * mean) / (255 * std)).astype(op.dtype, copy=False)
        elif isinstance(op, ChannelsFirst):
            pixels = pixels.transpose(2, 0, 1)
    return np.ascontiguousarray(pixels)
