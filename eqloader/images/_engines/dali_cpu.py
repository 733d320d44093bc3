"""The CPU engine: DALI decodes, a faster library resizes, and DALI does the rest."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from ..._core.pool import Pool, cpu_count
from .._column import ImageColumn
from .._recipe import Plan
from .._region import Region, Rgb, reductions
from . import device_names
from .base import Setup, Views
from .dali_pipelines import Pipelines
from .device_queues import DeviceQueues, finished
from .host_resize import resample

_PIXELS_OF_A_THREAD = 1 << 23  # it decodes so many, or one image, before they shrink
_MOST_PIXELS_FOR_PILLOW = 89_000_000  # it warns of more, and then refuses them


class CpuEngine:
    """Decodes one group after another, each on all of its threads."""

    name = "cpu"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._threads = setup.threads or cpu_count()
        self._pipelines = Pipelines(
            setup, device_names.CPU, decoder_options={}, threads=self._threads, copies=1
        )

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Views]]:
        reduction = _reductions(column)
        for_dali = column.headers.ordinary & (reduction == 1)
        areas = column.headers.sizes.prod(axis=1)
        pixels = []
        for rows, device in self._setup.groups:
            by_row = []
            for few in self._few_at_a_time((areas * for_dali).tolist(), rows):
                decoded = self._decoded(column, [r for r in few if for_dali[r]], pool)
                resize = partial(self._resized, column, decoded, reduction.tolist())
                by_row += pool.map(resize, few)
                del decoded, resize  # before the next few are decoded
            by_view = [list(view) for view in zip(*by_row, strict=True)]
            plan = _part(column.plan, slice(rows.start, rows.stop))
            outputs = self._pipelines.run("from resized", by_view, plan)
            pixels.append(finished(self._pipelines.hand_over(outputs, device)))
        return pixels

    def _few_at_a_time(self, areas: list[int], rows: range) -> Iterator[range]:
        """Runs of rows whose `areas`, which DALI decodes, may be in memory together."""
        first = rows.start
        total = 0
        for row in rows:
            total += min(areas[row], _PIXELS_OF_A_THREAD)
            if total >= self._threads * _PIXELS_OF_A_THREAD or row == rows[-1]:
                yield range(first, row + 1)
                first = row + 1
                total = 0

    def _resized(
        self,
        column: ImageColumn,
        decoded: dict[int, Rgb],
        reduction: list[int],
        row: int,
    ) -> list[Rgb]:
        """Each view of an image. Pillow decodes it if DALI has not."""
        if row in decoded:
            region = Region(decoded[row])
        else:
            region = column.region(row, reduction[row] > 1, reduction[row])
        views = zip(self._setup.recipe.views, column.plan.views, strict=True)
        return [resample(region, view.crop, own.window, row) for view, own in views]

    def _decoded(
        self, column: ImageColumn, rows: list[int], pool: Pool
    ) -> dict[int, Rgb]:
        """The planned regions of those images that DALI can read."""
        if not rows:
            return {}
        pool.raise_if_stopped()
        files = [column.values[row] for row in rows]
        plan = _part(column.plan._replace(views=()), rows)
        try:
            regions = self._pipelines.run("decode only", [files], plan)[0]
            return dict(zip(rows, map(np.asarray, regions), strict=True))
        except RuntimeError:
            if len(rows) == 1:
                return {}
        # DALI does not say which image failed. Only those that fail alone go to Pillow,
        # so that no image's pixels depend on its neighbours.
        alone = {}
        for row in rows:
            alone |= self._decoded(column, [row], pool)
        return alone


def _reductions(column: ImageColumn) -> Int[np.ndarray, " batch"]:
    """How many times smaller Pillow decodes each image, which DALI cannot do."""
    reduction = reductions(column.plan)
    reduction[column.headers.sizes.prod(axis=1) > _MOST_PIXELS_FOR_PILLOW] = 1
    for row in np.flatnonzero(reduction > 1).tolist():
        if not column.is_ordinary_jpeg(row):
            reduction[row] = 1
    return reduction


def _part(plan: Plan, rows: slice | list[int]) -> Plan:
    return jax.tree.map(lambda values: values[rows], plan)
