"""The engine for machines without DALI."""

from concurrent.futures import Future

import jax
import numpy as np

from ..._core.pool import Pool
from ..._sources import columns
from .._column import ImageColumn
from .._ops.base import AbstractEdit, AbstractNumpyEdit, Pixels
from .._recipe import View, ViewPlan
from .._region import Region, reductions
from .base import INSTALL_DALI, Setup, Views
from .device_queues import DeviceQueues, finished
from .host_resize import resample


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
    ) -> list[Future[Views]]:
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

    def __init__(self, view: View) -> None:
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
