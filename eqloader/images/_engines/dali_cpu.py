"""The CPU engine: DALI decodes, a faster library resizes, and DALI does the rest."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np
from jaxtyping import Int

from ..._core.pool import Pool, cpu_count
from ..._pixels.files import Encoded
from .._column import ImageColumn
from .._region import Region, Rgb, reductions
from . import device_names
from .base import Decoded, DeviceQueues, Setup, finished
from .blame import bad_images
from .dali_pipelines import Pipelines
from .hand_over import from_host
from .pillow import resample

_PIXELS_OF_A_THREAD = 1 << 23  # it decodes so many, or one image, before they shrink
_MOST_PIXELS_FOR_PILLOW = 89_000_000  # it warns of more, and then refuses them


class CpuEngine:
    """Decodes one group after another, each on all of its threads."""

    name = "cpu"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._threads = setup.threads or cpu_count()
        self._pipelines = Pipelines(
            setup,
            device_names.CPU,
            by_region=True,
            decoder_options={},
            threads=self._threads,
            copies=1,
        )

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Decoded]]:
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
            plan = column.plan.of_rows(slice(rows.start, rows.stop))
            outputs = self._pipelines.run("from resized", by_view, plan)
            pairs = zip(outputs, self._setup.recipe.views, strict=False)
            views = [from_host(output, device, view.dtype) for output, view in pairs]
            pixels.append(finished(views))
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
        """Each view of an image. Pillow decodes it if it is not in `decoded`."""
        if row in decoded:
            region = Region(decoded[row])
        else:
            region = column.region(row, reduction[row] > 1, reduction[row])
        views = zip(self._setup.recipe.views, column.plan.views, strict=True)
        return [resample(region, view.crop, own.window, row) for view, own in views]

    def _decoded(
        self, column: ImageColumn, rows: list[int], pool: Pool
    ) -> dict[int, Rgb]:
        """The planned regions of some images. Pillow takes those that DALI fails."""
        if not rows:
            return {}
        plan = column.plan._replace(views=())

        def decode(rows: list[int], files: list[Encoded]) -> dict[int, Rgb]:
            pool.raise_if_stopped()
            regions = self._pipelines.run("decode only", [files], plan.of_rows(rows))[0]
            return dict(zip(rows, map(np.asarray, regions), strict=True))

        try:
            return decode(rows, [column.values[row] for row in rows])
        except RuntimeError as error:
            failure = error
        bad = bad_images(column, rows, lambda row, file: decode([row], [file]), failure)
        good = [row for row in rows if row not in bad]
        return bad | self._decoded(column, good, pool)


def _reductions(column: ImageColumn) -> Int[np.ndarray, " batch"]:
    """How many times smaller Pillow decodes each image, which DALI cannot do."""
    reduction = reductions(column.plan)
    reduction[column.headers.sizes.prod(axis=1) > _MOST_PIXELS_FOR_PILLOW] = 1
    for row in np.flatnonzero(reduction > 1).tolist():
        if not column.is_ordinary_jpeg(row):
            reduction[row] = 1
    return reduction
