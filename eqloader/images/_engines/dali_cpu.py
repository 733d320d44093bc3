"""The engine of the CPU with DALI's decoder, which can keep to a crop's region."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from ..._core.pool import Pool, cpu_count
from ..._core.settings import Device
from ..._pixels.files import Encoded
from .._column import ImageColumn
from .._recipe import Branch
from .._region import Rgb, reductions
from . import device_names
from .base import IN_FLIGHT, Decoded, Setup, bad_images
from .dali_pipelines import Pipelines
from .hand_over import from_host
from .host import HostEngine

_PIXELS_OF_A_THREAD = 1 << 22  # it decodes so many, or one image, before they shrink
_MOST_PIXELS_FOR_PILLOW = 89_000_000  # it warns of more, and then refuses them


class CpuEngine(HostEngine):
    """Decodes a few images on DALI's threads, and then renders them on the pool.

    The edits of a recipe with `Custom` run in a second pipeline.
    """

    name = "cpu"

    def __init__(self, setup: Setup) -> None:
        operations = setup.recipe.operations
        self._is_custom = any(operation._traits.needs_dali for operation in operations)
        super().__init__(setup)
        self._threads = setup.threads or cpu_count()
        self._pipelines = Pipelines(
            setup,
            device_names.CPU,
            by_region=True,
            decoder_options={},
            threads=self._threads,
            copies=IN_FLIGHT if self._overlaps else 1,
        )

    def _on_host(self, view: Branch) -> Branch:
        return Branch(view.crop) if self._is_custom else view

    def _reductions(self, column: ImageColumn) -> Int[np.ndarray, " batch"]:
        """How many times smaller Pillow decodes each image, which DALI cannot do."""
        reduction = reductions(column.plan)
        reduction[column.headers.sizes.prod(axis=1) > _MOST_PIXELS_FOR_PILLOW] = 1
        for row in np.flatnonzero(reduction > 1).tolist():
            if not column.is_ordinary_jpeg(row):
                reduction[row] = 1
        return reduction

    def _decoded_ahead(
        self, column: ImageColumn, rows: range, reduction: np.ndarray, pool: Pool
    ) -> Iterator[tuple[range, dict[int, Rgb]]]:
        """Runs of rows that may be in memory together, with what DALI decodes."""
        for_dali = column.headers.ordinary & (reduction == 1)
        areas = (column.headers.sizes.prod(axis=1) * for_dali).tolist()
        first = rows.start
        total = 0
        for row in rows:
            total += min(areas[row], _PIXELS_OF_A_THREAD)
            if total >= self._threads * _PIXELS_OF_A_THREAD or row == rows[-1]:
                few = range(first, row + 1)
                yield few, self._decoded(column, [r for r in few if areas[r]], pool)
                first = row + 1
                total = 0

    def _on_device(
        self, views: list[np.ndarray], column: ImageColumn, rows: range, device: Device
    ) -> Decoded:
        if not self._is_custom:
            return super()._on_device(views, column, rows, device)
        plan = column.plan.of_rows(slice(rows.start, rows.stop))
        outputs = self._pipelines.run("from resized", views, plan)
        pairs = zip(outputs, self._setup.recipe.views, strict=False)
        return [from_host(output, device, view.dtype) for output, view in pairs]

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
