"""Building DALI pipelines, and running them."""

import contextlib
import queue
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from nvidia.dali import backend, fn, tensors
from nvidia.dali.pipeline import Pipeline

from ..._core.pool import stop_before_libraries_imported_so_far
from ..._core.settings import Device
from .._recipe import Plan
from .base import Setup
from .dali_graph import Fed, Graph, GraphKind
from .device_names import DeviceNames
from .hand_over import TensorList

# The copies of a pipeline that no batch is using. `None` is one to be built.
_Idle = queue.SimpleQueue[Pipeline | None]

_OUT_OF_MEMORY = re.compile(r"out of memory|MemoryAllocation|Can't allocate|bad_alloc")

_tensors: Any = tensors  # DALI's stubs lack these constructors

stop_before_libraries_imported_so_far()


def can_use(names: DeviceNames) -> bool:
    """Whether DALI finds a device of this kind."""
    if not names.is_cuda:
        return True
    return backend.GetCUDADeviceCount() > 0  # pyright: ignore[reportAttributeAccessIssue]


def through_dali(array: np.ndarray, names: DeviceNames, device: Device) -> TensorList:
    """The rows of an array, as the output of a pipeline on `device`."""
    pipeline = Pipeline(
        batch_size=len(array),
        num_threads=1,
        device_id=names.device_id(device),
        exec_dynamic=True,
        prefetch_queue_depth=1,
    )
    with pipeline:
        rows = fn.external_source(name="rows", device=names.operators)
        pipeline.set_outputs(fn.copy(rows))
    pipeline.build()
    return pipeline.run(rows=array)[0]


class Pipelines:
    """An engine's pipelines, which are built on first use and shared by its iterators.

    A batch has a pipeline to itself from its input to its output, so batches can
    neither mix nor fail one another.

    Args:
        setup: That of the engine.
        names: Those of the kind of device that the pipelines run on.
        by_region: Whether to decode only the planned regions, unless the user has said.
        decoder_options: Arguments for DALI's decoder.
        threads: The number of threads of each pipeline.
        copies: The number of pipelines for each device and kind of graph.
    """

    def __init__(
        self,
        setup: Setup,
        names: DeviceNames,
        *,
        by_region: bool,
        decoder_options: Mapping[str, object],
        threads: int,
        copies: int,
    ) -> None:
        self._setup = setup
        self._names = names
        self._by_region = by_region
        if setup.region_decoding is not None:
            self._by_region = setup.region_decoding
        self._decoder_options = {**decoder_options, "adjust_orientation": setup.exif}
        self._threads = threads
        self._copies = copies
        self._idle: dict[tuple[Device, GraphKind], _Idle] = {}

    def run(
        self,
        kind: GraphKind,
        images: Sequence[Fed],
        plan: Plan,
        device: Device = None,
    ) -> Sequence[TensorList]:
        """DALI's outputs, given a batch for each image input of the graph.

        The outputs after the images are the plan's inputs.

        Raises:
            MemoryError: If DALI cannot allocate what it needs.
            RuntimeError: For DALI's other failures, such as a file that it cannot read.
        """
        graph = Graph(
            self._setup.recipe,
            kind,
            self._names,
            self._by_region,
            self._decoder_options,
        )
        inputs = graph.inputs(images, plan)
        feed = {name: _as_batch(samples) for name, samples in inputs.items()}
        with explaining_memory(self._names):
            return self._run(graph, feed, plan, device)

    def _run(
        self, graph: Graph, feed: dict[str, TensorList], plan: Plan, device: Device
    ) -> Sequence[TensorList]:
        # Of several threads that come at once, only one sees its own queue go in.
        fresh: _Idle = queue.SimpleQueue()
        idle = self._idle.setdefault((device, graph.kind), fresh)
        if idle is fresh:
            self._fill(idle, graph, plan, device)
        pipeline = idle.get()
        reusable = None  # a pipeline that failed is spoilt, and is built again
        try:
            if pipeline is None:
                pipeline = self._build(graph, plan, device)
            outputs = pipeline.run(**feed)
            reusable = pipeline
        finally:
            idle.put(reusable)
        return outputs

    def _fill(self, idle: _Idle, graph: Graph, plan: Plan, device: Device) -> None:
        """Build every copy at once, so that one batch of warm-up pays for them all."""
        copies: list[Pipeline | None] = [None] * self._copies
        try:
            for number in range(self._copies):
                copies[number] = self._build(graph, plan, device)
        finally:  # other threads may be waiting for them
            for pipeline in copies:
                idle.put(pipeline)

    def _build(self, graph: Graph, plan: Plan, device: Device) -> Pipeline:
        pipeline = graph.define(
            plan,
            batch_size=max(len(group.rows) for group in self._setup.groups),
            num_threads=self._threads,
            device_id=self._names.device_id(device),
        )
        pipeline.build()
        return pipeline


def _as_batch(samples: Fed) -> TensorList:
    """Wrap an array or a list of buffers, with no copy.

    DALI takes them bare too, but then checks them in Python, at four times the cost.
    """
    if isinstance(samples, np.ndarray):
        return _tensors.TensorListCPU(samples)
    if isinstance(samples, list):
        wrapped = list(map(_tensors.TensorCPU, samples))
        return _tensors.TensorListCPU(wrapped, contiguous=False)
    return samples  # pixels on a device


@contextlib.contextmanager
def explaining_memory(names: DeviceNames) -> Iterator[None]:
    """Turn DALI's failure to allocate into a `MemoryError` with advice."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise out_of_memory(names) from error
        raise


def out_of_memory(names: DeviceNames) -> MemoryError:
    """The error for DALI's failure to allocate on this kind of device."""
    if not names.is_cuda:
        return MemoryError(
            "DALI ran out of memory. Lower `prefetch`, `batch_size` or `max_pixels`."
        )
    return MemoryError(
        "DALI ran out of memory. JAX reserves 75% of a GPU's memory, and DALI lives in "
        "the rest. Before JAX starts, set XLA_PYTHON_CLIENT_MEM_FRACTION=0.6 or less; "
        "or lower `threads` (each takes 16 MiB of a GPU), `prefetch`, `batch_size` or "
        "`max_pixels`."
    )
