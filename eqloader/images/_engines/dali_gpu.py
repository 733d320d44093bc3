"""The GPU engine: one DALI graph from bytes to tensors, on each GPU.

A batch begins with work on the host, such as entropy decoding, and ends with kernels.
Two batches are in flight for each GPU, so that one's host work overlaps the other's
kernels. Each has a pipeline of its own. One pipeline with a queue would tie a batch to
its neighbour's failure, and one iterator to another's pace.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from ..._core.pool import Pool, cpu_count
from ..._core.settings import Device, Settings
from ..._pixels import files
from .._column import ImageColumn
from .._recipe import Plan
from .._region import Rgb
from . import device_names
from .base import IN_FLIGHT, Decoded, DeviceQueues, Setup, bad_images
from .dali_graph import GraphKind
from .dali_pipelines import Pipelines, explaining_memory, through_dali
from .device_names import DeviceNames
from .hand_over import TensorList, copied

Outputs = Sequence[TensorList]
_MAX_DEFAULT_THREADS = 16  # for each GPU, where every thread takes 16 MiB


Run = Callable[[list[Any], Plan], Outputs]


class DaliInput:
    """The images and the plan of one column. Unusual files are decoded on the pool."""

    def __init__(self, column: ImageColumn, pool: Pool) -> None:
        self._column = column
        self._workers = pool
        self._images = list(column.values)
        self._plan = column.plan._replace(start=column.plan.start.copy())
        if column.encoded:
            unusual = np.flatnonzero(~column.headers.ordinary)
            pool.map(self._decode_with_pillow, unusual.tolist())

    def _decode_with_pillow(self, row: int) -> None:
        self._replace(row, self._column.region(row).pixels)

    def _replace(self, row: int, region: Rgb) -> None:
        """Replace a file by a bitmap of its planned region."""
        self._images[row] = files.to_bitmap(region)
        self._plan.start[row] = 0

    def through(self, run: Run, rows: range) -> Outputs:
        """`run(images, plan)` for `rows`. Pillow takes the files that DALI fails."""
        part = slice(rows.start, rows.stop)

        def attempt(part: slice, images: list[Any]) -> Outputs:
            self._workers.raise_if_stopped()
            return run(images, self._plan.of_rows(part))

        def alone(row: int, file: files.Encoded) -> Outputs:
            return attempt(slice(row, row + 1), [file])

        try:
            return attempt(part, self._images[part])
        except RuntimeError as error:
            if not self._column.encoded:
                raise
            failure = error
        suspects = [row for row in rows if self._column.headers[row].ordinary]
        for row, region in bad_images(self._column, suspects, alone, failure).items():
            self._replace(row, region)
        return attempt(part, self._images[part])


class GpuEngine:
    """Decodes every group on its own GPU, and all of them side by side.

    Raises:
        RuntimeError: If JAX cannot copy DALI's memory on one of the GPUs.
    """

    name = "gpu"

    def __init__(self, setup: Setup) -> None:
        self._groups = setup.groups
        self._views = setup.recipe.views
        self._names = device_names.GPU
        gpus = {group.device for group in setup.groups}
        with Settings().applied():
            for device in gpus:
                _check_hand_over(self._names, device)
        copies = IN_FLIGHT if setup.overlap else 1
        self._pipelines = Pipelines(
            setup,
            self._names,
            by_region=False,  # nvImageCodec 0.9 is reported to crash on regions
            decoder_options=setup.gpu_options,
            threads=_threads_of_a_pipeline(setup.threads, len(gpus), copies),
            copies=copies,
        )

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Decoded]]:
        source = DaliInput(column, pool)
        kind = "from bytes" if column.encoded else "from pixels"

        def decode(rows: range, device: Device) -> Decoded:
            outputs = source.through(partial(self._run, kind, device), rows)
            return self._in_jax(outputs, device)

        return [
            queues.submit(device, partial(decode, rows, device))
            for rows, device in self._groups
        ]

    def on_device(self, pixels: jax.Array, plan: Plan) -> Decoded:
        """Each view of RGB images that are on a GPU already."""
        (device,) = pixels.devices()
        pixels.block_until_ready()  # DALI knows nothing of XLA's streams
        return self._in_jax(self._run("from gpu pixels", device, pixels, plan), device)

    def _run(self, kind: GraphKind, device: Device, images: Any, plan: Plan) -> Outputs:
        return self._pipelines.run(kind, [images], plan, device)

    def _in_jax(self, outputs: Outputs, device: Device) -> Decoded:
        pairs = zip(outputs, self._views, strict=False)
        return [copied(own, self._names, device, view.dtype) for own, view in pairs]


@cache
def _check_hand_over(names: DeviceNames, device: Device) -> None:
    """Send a few known bytes along the road that every batch takes."""
    expected = np.arange(256, dtype=np.uint8).reshape(4, 64)
    with explaining_memory(names):
        output = through_dali(expected, names, device)
    try:
        np.testing.assert_array_equal(copied(output, names, device, None), expected)
    except Exception as error:  # JAX and its plugin have kinds of their own
        raise RuntimeError(
            f"JAX cannot take DALI's output on {device}. Install both for one version "
            "of CUDA, with the `cuda12` or `cuda13` extra, and keep the GPU first in "
            f"JAX_PLATFORMS; or decode with `engine='cpu'`. The cause: {error}"
        ) from error


def _threads_of_a_pipeline(threads: int | None, gpus: int, copies: int) -> int:
    if threads is not None:
        return max(1, threads // (gpus * copies))
    # Each copy may use all of its GPU's cores, since the copies take turns on the host.
    cores = max(1, cpu_count() // gpus)
    return min(cores, _MAX_DEFAULT_THREADS // copies)
