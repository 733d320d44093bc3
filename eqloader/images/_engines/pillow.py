"""The engine for machines without DALI."""

from concurrent.futures import Future

import jax
import numpy as np
from PIL import Image

from ..._core.pool import Pool
from ..._sources import columns
from .._column import ImageColumn
from .._crops import Crop
from .._operations import ChannelsFirst, Grayscale, Normalize, RandomFlip
from .._recipe import View, ViewPlan
from .base import INSTALL_DALI, Setup, Views
from .device_queues import DeviceQueues, finished
from .host_resize import resample


class PillowEngine:
    """Crops, flips and normalises on the pool's threads, from the same plan as DALI."""

    name = "pillow"

    def __init__(self, setup: Setup) -> None:
        for op in setup.recipe.operations:
            if not isinstance(
                op, Crop | RandomFlip | Normalize | Grayscale | ChannelsFirst
            ):
                raise ImportError(
                    f"`{type(op).__name__}` runs in DALI, and not on the Pillow "
                    f"engine. {INSTALL_DALI} `eqloader.transforms` works everywhere."
                )
        self._views = setup.recipe.views
        self._groups = setup.groups

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Views]]:
        def render(row: int) -> list[np.ndarray]:
            region = np.asarray(column.region(row))
            plans = zip(self._views, column.plan.views, strict=True)
            return [_render(region, view, plan, row) for view, plan in plans]

        pixels = []
        for rows, device in self._groups:
            by_view = zip(*pool.map(render, rows), strict=True)
            views = [jax.device_put(columns.stack(view), device) for view in by_view]
            pixels.append(finished(views))
        return pixels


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
