"""Running DALI pipelines, and handing their outputs to JAX."""

import re
import threading
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from nvidia.dali import backend

from .._workers import Workers
from ._column import ImageColumn
from ._dali_graph import Stage, build
from ._host_resize import resample
from ._recipe import Plan, Recipe

_OUT_OF_MEMORY = re.compile(r"out of memory|MemoryAllocation|Can't allocate|bad_alloc")


def sees_a_gpu() -> bool:
    return backend.GetCUDADeviceCount() > 0  # pyright: ignore[reportAttributeAccessIssue]


class DaliEngine:
    """The pipelines of each GPU, or of the CPU. Each is built once, on first use."""

    def __init__(
        self,
        recipe: Recipe,
        on_gpu: bool,
        batch_size: int,
        threads: int,
        decoder_options: Mapping[str, Any],
    ) -> None:
        self._recipe, self._on_gpu = recipe, on_gpu
        self._resize_in_dali = on_gpu
        self._batch_size, self._threads = batch_size, threads
        self._decoder_options = decoder_options
        self._pipelines: dict[tuple[int | None, str], Any] = {}
        self._locks: dict[int | None, threading.Lock] = {}  # iterators share pipelines

    def __call__(
        self, column: ImageColumn, rows: range, device: Any, workers: Workers
    ) -> list[jax.Array]:
        """Each view of `rows`."""
        stage = "from bytes" if column.encoded else "from pixels"
        unusual = [row for row in rows if not column.headers[row].ordinary]
        inputs = dict(zip(unusual, workers.map(column.for_dali, unusual), strict=True))
        inputs |= {row: column.for_dali(row) for row in rows if row not in inputs}

        def attempt(rows: range) -> list[jax.Array]:
            images, starts = zip(*(inputs[row] for row in rows), strict=True)
            plan = jax.tree.map(lambda x: x[rows.start : rows.stop], column.plan)
            plan = plan._replace(start=np.stack(starts))
            if self._resize_in_dali:
                return self.run([list(images)], plan, stage, device)
            resized = self._resize(list(images), plan, column.encoded, workers)
            return self.run(resized, plan, "from resized", device)

        try:
            return attempt(rows)
        except RuntimeError:
            if not column.encoded:
                raise
        # DALI does not say which image failed. Only those that fail alone go to Pillow,
        # so that no image's pixels depend on its neighbours.
        for row in rows:
            try:
                attempt(range(row, row + 1))
            except RuntimeError:
                inputs[row] = column.for_dali(row, trust=False)
                attempt(
                    range(row, row + 1)
                )  # a second failure is not the image's fault
        return attempt(rows)

    def _resize(
        self, images: list[np.ndarray], plan: Plan, encoded: bool, workers: Workers
    ) -> list[list[np.ndarray]]:
        """The first operation of each view, on the host."""
        regions = (
            self._execute([images], plan._replace(views=()), "decode only", None)[0]
            if encoded
            else None
        )

        def one(row: int) -> list[np.ndarray]:
            top, left = plan.start[row]
            region = (
                images[row][top:, left:]
                if regions is None
                else np.asarray(regions[row])
            )
            views = zip(self._recipe.views, plan.views, strict=True)
            return [resample(region, view.crop, own.window, row) for view, own in views]

        rows = workers.map(one, range(len(images)))
        return [list(view) for view in zip(*rows, strict=True)]

    def run(
        self, images: list[Any], plan: Plan, stage: Stage, device: Any
    ) -> list[jax.Array]:
        """Each view of a batch, given each input of the pipeline for `stage`."""
        device_id = device.local_hardware_id if self._on_gpu else None
        outputs = self._execute(images, plan, stage, device_id)
        arrays = []
        for output, view in zip(outputs, self._recipe.views, strict=False):
            array = self._hand_over(output, device)
            arrays.append(array.astype(view.dtype or array.dtype))
        return arrays

    def _execute(
        self, images: list[Any], plan: Plan, stage: Stage, device_id: int | None
    ) -> Any:
        feed = {f"images{n}": batch for n, batch in enumerate(images)}
        feed |= {
            f"p{n}": np.ascontiguousarray(x)
            for n, x in enumerate(jax.tree.leaves(plan))
        }
        with self._locks.setdefault(device_id, threading.Lock()):
            # It is put back only after a success: a pipeline that failed is spoilt.
            pipeline = self._pipelines.pop((device_id, stage), None) or build(
                self._recipe,
                plan,
                stage,
                self._decoder_options,
                batch_size=self._batch_size,
                num_threads=self._threads,
                device_id=device_id,
            )
            try:
                outputs = pipeline.run(**feed)
            except (RuntimeError, MemoryError) as error:
                if _OUT_OF_MEMORY.search(str(error)):
                    raise _out_of_memory(self._on_gpu) from error
                raise
            self._pipelines[device_id, stage] = pipeline
        return outputs

    def _hand_over(self, output: Any, device: Any) -> jax.Array:
        if len(set(output.shape())) > 1:
            raise ValueError("A custom operation must give every image the same shape.")
        if not self._on_gpu and not output.is_dense_tensor():
            return jax.device_put(output.as_array(), device)
        tensor = output.as_tensor()
        if self._on_gpu or device.platform == "cpu":
            return jax.device_put(jax.dlpack.from_dlpack(tensor), device)
        return jax.device_put(np.from_dlpack(tensor), device)


def _out_of_memory(on_gpu: bool) -> MemoryError:
    advice = (
        "JAX reserves 75% of a GPU's memory, and DALI lives in the rest. Before JAX "
        "starts, set XLA_PYTHON_CLIENT_MEM_FRACTION=0.6 or less; or lower"
        if on_gpu
        else "Lower"
    )
    return MemoryError(
        f"DALI ran out of memory. {advice} `prefetch`, `batch_size` or `max_pixels`."
    )
