"""The CPU engine: DALI decodes, a faster library resizes, and DALI does the rest."""

from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from ..._core.pool import Pool, cpu_count
from ..._core.settings import Device
from .._column import ImageColumn
from .._recipe import Plan
from . import device_names
from .base import Setup, Views
from .dali_input import DaliInput
from .dali_pipelines import Pipelines
from .device_queues import DeviceQueues, finished
from .host_resize import resample


class CpuEngine:
    """Decodes one group after another, each on all of its threads."""

    name = "cpu"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._pipelines = Pipelines(
            setup,
            device_names.CPU,
            decoder_options={},
            threads=setup.threads or cpu_count(),
            copies=1,
        )

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Views]]:
        source = DaliInput(column, pool)
        pixels = []
        for rows, device in self._setup.groups:
            run = partial(self._run, column.encoded, pool, device)
            pixels.append(finished(source.through(run, rows)))
        return pixels

    def _run(
        self,
        encoded: bool,
        pool: Pool,
        device: Device,
        images: list[Any],
        plan: Plan,
    ) -> Views:
        if encoded:
            decoded = self._pipelines.run("decode only", [images], plan)[0]
            regions = [np.asarray(region) for region in decoded]
        else:
            corners = zip(images, plan.start.tolist(), strict=True)
            regions = [image[top:, left:] for image, (top, left) in corners]

        def resize(row: int) -> list[np.ndarray]:
            views = zip(self._setup.recipe.views, plan.views, strict=True)
            return [
                resample(regions[row], view.crop, drawn.window, row)
                for view, drawn in views
            ]

        by_row = pool.map(resize, range(len(images)))
        by_view = [list(view) for view in zip(*by_row, strict=True)]
        outputs = self._pipelines.run("from resized", by_view, plan)
        return self._pipelines.hand_over(outputs, device)
