"""The engine of the CPU. With Pillow as its decoder, it needs no DALI."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from ..._core.pool import SERIAL, Pool
from ..._core.settings import Device
from .._column import ImageColumn
from .._recipe import Branch
from .._region import Region, Rgb, reductions
from .base import INSTALL_DALI, Decoded, DeviceQueues, Setup, finished
from .render import Renderer

# Less work than this is mostly Python, which threads would only take turns at.
_PIXELS_FOR_THREADS = 6_000


class HostEngine:
    """Decodes and renders each image in one go, on the pool."""

    name = "pillow"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._renderers = [Renderer(self._on_host(view)) for view in setup.recipe.views]
        # A second group fills the time in which a first one waits for its last image.
        self._overlaps = setup.overlap and setup.threads is None
        self._area = max(np.prod(view.crop.size) for view in setup.recipe.views)

    def _on_host(self, view: Branch) -> Branch:
        """The part of a view that a renderer makes."""
        if any(edit._traits.needs_dali for edit in view.edits):
            raise ImportError(
                "A custom operation runs in DALI, and not on the Pillow engine. "
                f"{INSTALL_DALI} `eqloader.transforms` works everywhere."
            )
        return view

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Decoded]]:
        def decode(rows: range, device: Device) -> Decoded:
            views = self._rendered(column, rows, pool)
            return self._on_device(views, column, rows, device)

        if not self._overlaps:
            return [finished(decode(*group)) for group in self._setup.groups]
        jobs = (partial(decode, *group) for group in self._setup.groups)
        return [queues.submit(None, job) for job in jobs]  # all share the host's cores

    def _rendered(
        self, column: ImageColumn, rows: range, pool: Pool
    ) -> list[np.ndarray]:
        batches = [renderer.new_batch(len(rows)) for renderer in self._renderers]
        plans = column.plan.views
        copied = map(Renderer.copied_rows, self._renderers, plans)
        views = list(zip(self._renderers, plans, batches, copied, strict=True))
        reduction = self._reductions(column)
        by = reduction.tolist()

        def render(decoded: dict[int, Rgb], row: int) -> None:
            if row in decoded:
                region = Region(decoded.pop(row))
            else:
                region = column.region(row, partly=True, reduction=by[row])
            for renderer, plan, batch, is_copied in views:
                renderer.render(
                    region, plan, row, batch[row - rows.start], is_copied[row]
                )

        areas = column.plan.shape[rows].prod(axis=1, dtype=np.int64)
        is_small = max(areas.mean(), self._area) < _PIXELS_FOR_THREADS
        for few, decoded in self._decoded_ahead(column, rows, reduction, pool):
            (SERIAL if is_small else pool).map(partial(render, decoded), few)
        return batches

    def _reductions(self, column: ImageColumn) -> Int[np.ndarray, " batch"]:
        return reductions(column.plan)

    def _decoded_ahead(
        self, column: ImageColumn, rows: range, reduction: np.ndarray, pool: Pool
    ) -> Iterator[tuple[range, dict[int, Rgb]]]:
        """Runs of rows, with the regions of those that are not left to Pillow."""
        yield rows, {}

    def _on_device(
        self, views: list[np.ndarray], column: ImageColumn, rows: range, device: Device
    ) -> Decoded:
        return jax.device_put(views, device)
