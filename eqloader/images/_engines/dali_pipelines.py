"""Running DALI pipelines, and handing their outputs to JAX."""

import queue
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from nvidia.dali import backend, tensors
from nvidia.dali.pipeline import Pipeline

from ..._core import threads as _threads
from ..._core.settings import put_on
from .._recipe import Plan
from .base import Setup, Views
from .dali_graph import Graph, GraphKind
from .device_names import DeviceNames

_OUT_OF_MEMORY = re.compile(r"out of memory|MemoryAllocation|Can't allocate|bad_alloc")

_tensors: Any = tensors  # DALI's stubs lack these constructors

_threads.stop_before_libraries_imported_so_far()


def can_use(names: DeviceNames) -> bool:
    """Whether DALI finds a device of this kind."""
    return not names.is_cuda or backend.GetCUDADeviceCount() > 0  # pyright: ignore[reportAttributeAccessIssue]


class Pipelines:
    """An engine's pipelines, which are built on first use and shared by its iterators.

    There are `copies` for each device and kind of graph. A batch has one to itself from
    its input to its output, so batches can neither mix nor fail one another.
    """

    def __init__(
        self,
        setup: Setup,
        names: DeviceNames,
        decoder_options: Mapping[str, Any],
        threads: int,
        copies: int,
    ) -> None:
        self._setup = setup
        self._names = names
        self._decoder_options = {**decoder_options, "adjust_orientation": setup.exif}
        self._threads = threads
        self._copies = copies
        self._idle: dict[tuple[Any, GraphKind], queue.SimpleQueue] = {}

    def run(
        self, kind: GraphKind, images: Sequence[Any], plan: Plan, device: Any = None
    ) -> Sequence[Any]:
        """DALI's outputs, given a batch for each image input of the graph."""
        graph = Graph(
            self._setup.recipe,
            kind,
            self._names,
            self._setup.region_decoding,
            self._decoder_options,
        )
        feed = {name: _as_batch(x) for name, x in graph.inputs(images, plan).items()}
        try:
            return self._run(graph, feed, plan, device)
        except (RuntimeError, MemoryError) as error:
            if _OUT_OF_MEMORY.search(str(error)):
                raise out_of_memory(self._names) from error
            raise

    def _run(
        self, graph: Graph, feed: dict[str, Any], plan: Plan, device: Any
    ) -> Sequence[Any]:
        fresh = queue.SimpleQueue()
        idle = self._idle.setdefault((device, graph.kind), fresh)
        if idle is fresh:
            self._fill(idle, graph, plan, device)
        pipeline = idle.get()
        reusable = None  # a pipeline that failed is spoilt, and is built again
        try:
            pipeline = pipeline or self._build(graph, plan, device)
            outputs = pipeline.run(**feed)
            reusable = pipeline
        finally:
            idle.put(reusable)
        return outputs

    def _fill(
        self, idle: queue.SimpleQueue, graph: Graph, plan: Plan, device: Any
    ) -> None:
        """Build every copy now, so that one batch of warm-up pays for them all."""
        copies: list[Pipeline | None] = [None] * self._copies
        try:
            for number in range(self._copies):
                copies[number] = self._build(graph, plan, device)
        finally:  # other threads may be waiting for them
            for pipeline in copies:
                idle.put(pipeline)

    def _build(self, graph: Graph, plan: Plan, device: Any) -> Pipeline:
        pipeline = graph.define(
            plan,
            batch_size=max(len(group.rows) for group in self._setup.groups),
            num_threads=self._threads,
            device_id=self._names.device_id(device),
        )
        pipeline.build()
        return pipeline

    def hand_over(self, outputs: Sequence[Any], device: Any) -> Views:
        """The views among a pipeline's outputs, as JAX arrays on `device`."""
        arrays = []
        for output, view in zip(outputs, self._setup.recipe.views, strict=False):
            array = self._to_jax(output, device)
            if view.dtype is not None and array.dtype != view.dtype:
                array = array.astype(view.dtype)
            arrays.append(array)
        return arrays

    def _to_jax(self, output: Any, device: Any) -> jax.Array:
        if not output.is_dense_tensor():
            if len(set(output.shape())) > 1:
                raise ValueError(
                    "A custom operation must give every image the same shape."
                )
            if not self._names.is_cuda:
                return jax.device_put(output.as_array(), device)
        tensor = output.as_tensor()
        if device.platform == self._names.platform:
            return put_on(jax.dlpack.from_dlpack(tensor), device)
        return jax.device_put(np.from_dlpack(tensor), device)


def _as_batch(samples: Any) -> Any:
    """Wrap an array or a list of buffers, with no copy.

    DALI takes them bare too, but then checks them in Python, at four times the cost.
    """
    if isinstance(samples, np.ndarray):
        return _tensors.TensorListCPU(samples)
    if isinstance(samples, list):
        wrapped = list(map(_tensors.TensorCPU, samples))
        return _tensors.TensorListCPU(wrapped, contiguous=False)
    return samples  # pixels on a device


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
