"""The GPU engine: one DALI graph from bytes to tensors, on each GPU.

A batch begins with work on the host, such as entropy decoding, and ends with kernels.
Two batches are in flight for each GPU, so that one's host work overlaps the other's
kernels. Each has a pipeline of its own. One pipeline with a queue would tie a batch to
its neighbour's failure, and one iterator to another's pace.
"""

from concurrent.futures import Future
from functools import partial
from typing import Any

import jax

from ..._core.pool import Pool, cpu_count
from ..._core.settings import Device
from .._column import ImageColumn
from .._recipe import Plan
from . import device_names
from .base import Setup, Views
from .dali_graph import GraphKind
from .dali_input import DaliInput
from .dali_pipelines import Pipelines
from .device_queues import IN_FLIGHT, DeviceQueues

_MAX_DEFAULT_THREADS = 16  # for each GPU, where every thread takes 16 MiB


class GpuEngine:
    """Decodes every group on its own GPU, and all of them side by side."""

    name = "gpu"

    def __init__(self, setup: Setup) -> None:
        self._groups = setup.groups
        gpus = len({group.device for group in setup.groups})
        copies = IN_FLIGHT if setup.overlap else 1
        self._pipelines = Pipelines(
            setup,
            device_names.GPU,
            setup.gpu_options,
            threads=_threads_of_a_pipeline(setup.threads, gpus, copies),
            copies=copies,
        )

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Views]]:
        source = DaliInput(column, pool)
        kind = "from bytes" if column.encoded else "from pixels"
        pixels = []
        for rows, device in self._groups:
            run = partial(self._run, kind, device)
            pixels.append(queues.submit(device, partial(source.through, run, rows)))
        return pixels

    def on_device(self, pixels: jax.Array, plan: Plan) -> Views:
        """Each view of RGB images that are on a GPU already."""
        (device,) = pixels.devices()
        pixels.block_until_ready()  # DALI knows nothing of XLA's streams
        return self._run("from gpu pixels", device, pixels, plan)

    def _run(self, kind: GraphKind, device: Device, images: Any, plan: Plan) -> Views:
        outputs = self._pipelines.run(kind, [images], plan, device)
        return self._pipelines.hand_over(outputs, device)


def _threads_of_a_pipeline(threads: int | None, gpus: int, copies: int) -> int:
    if threads is not None:
        return max(1, threads // (gpus * copies))
    # Each copy may use all of its GPU's cores, since the copies take turns on the host.
    cores = max(1, cpu_count() // gpus)
    return min(cores, _MAX_DEFAULT_THREADS // copies)
