"""The DALI graph. It is the same on the GPU and the CPU but for device names."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.auto_aug.core import select
from nvidia.dali.pipeline import Pipeline, do_not_convert, pipeline_def

from .._ops.base import AbstractEdit, AxisOrder, DaliTools, ImageFunction, Node, Step
from .._recipe import Branch, Plan, Recipe, ViewPlan
from .device_names import DeviceNames

# The GPU engine runs the first three. The CPU engine runs the fourth, and the last
# only for a recipe with `Custom`.
GraphKind = Literal[
    "from bytes", "from pixels", "from gpu pixels", "decode only", "from resized"
]
# A batch for one input: an array on the host or on a device, or a buffer for each row.
Fed = np.ndarray | jax.Array | list[Any]

_TOOLS = DaliTools(fn, math, types)
_TYPE: Any = types.DALIDataType  # DALI's stubs lack its members
_PLAN_DTYPES = {"int32": _TYPE.INT32, "float32": _TYPE.FLOAT}


class _Chain(NamedTuple):
    """One output of the graph: the image that it starts from, and what follows."""

    start: Node
    steps: list[Step]


class Graph(NamedTuple):
    """A recipe's operations in DALI, from one kind of input, for one kind of device.

    In its methods, `fed` is a plan with an input of the graph in place of each array.

    Attributes:
        recipe: The operations.
        kind: What the graph takes, and how far it goes.
        names: Those of the device.
        region_decoding: Whether the decoder is asked for the planned region alone.
        decoder_options: Arguments for DALI's decoder.
    """

    recipe: Recipe
    kind: GraphKind
    names: DeviceNames
    region_decoding: bool
    decoder_options: Mapping[str, object]

    def inputs(self, images: Sequence[Fed], plan: Plan) -> dict[str, Fed]:
        """The arguments of the pipeline's `run`."""
        feed = {f"images{number}": batch for number, batch in enumerate(images)}
        for number, leaf in enumerate(jax.tree.leaves(self._used_part(plan))):
            feed[f"plan{number}"] = np.ascontiguousarray(leaf)
        return feed

    def define(
        self, example: Plan, *, batch_size: int, num_threads: int, device_id: int | None
    ) -> Pipeline:
        """A pipeline for plans with the structure and the dtypes of `example`."""

        @do_not_convert
        def prepare() -> tuple[list[_Chain], list[Node]]:
            leaves, structure = jax.tree.flatten(self._used_part(example))
            sources = [_plan_input(number, leaf) for number, leaf in enumerate(leaves)]
            return self._chains(structure.unflatten(sources)), sources

        # To make `select` branch for each sample, DALI rewrites this function, and all
        # that it calls but what is marked with `do_not_convert`.
        def graph() -> tuple[Node, ...]:
            chains, sources = prepare()
            outputs = []
            for chain in chains:
                image = chain.start
                for functions, choice in chain.steps:
                    image = select(functions, choice, image)  # pyright: ignore[reportArgumentType]
                outputs.append(image)
            return tuple(outputs + sources)  # an unused input would be pruned

        options: dict[str, Any] = {
            "batch_size": batch_size,
            "num_threads": num_threads,
            "device_id": device_id,
            "enable_conditionals": self._branches(),
            "exec_dynamic": True,  # any other executor overwrites what JAX holds
            "prefetch_queue_depth": 1,  # as `run(**inputs)` requires
        }
        decorate: Any = pipeline_def(**options)
        return decorate(graph)()

    def _branches(self) -> bool:
        if self.kind == "decode only":
            return False
        return any(operation._traits.branches for operation in self.recipe.operations)

    def _used_part(self, plan: Plan) -> Plan:
        """The plan with `None` for what the graph ignores, as each input takes time."""
        if self.kind == "decode only":
            return plan._replace(views=())
        if self.kind == "from resized":
            plan = plan._replace(start=None, shape=None)
        views = []
        for view, view_plan in zip(self.recipe.views, plan.views, strict=True):
            if not self._reads_window(view):
                view_plan = view_plan._replace(window=None)
            views.append(view_plan)
        return plan._replace(views=tuple(views))

    def _reads_window(self, view: Branch) -> bool:
        if self.kind == "from resized":
            return False
        return len(self.recipe.views) > 1 or view.crop._dali_reads_window

    def _chains(self, fed: Plan) -> list[_Chain]:
        if self.kind == "decode only":
            return [_Chain(self._region(fed), [])]
        views = self.recipe.views
        if self.kind == "from resized":
            starts = [
                _image_input(n, "cpu", ndim=3, layout="HWC") for n in range(len(views))
            ]
        else:
            starts = self._crops(fed)
        chains = []
        for start, view, fed_view in zip(starts, views, fed.views, strict=True):
            chains.append(_Chain(start, _steps(view, fed_view)))
        return chains

    def _crops(self, fed: Plan) -> list[Node]:
        """Each view's image after its crop."""
        region = self._region(fed)
        crops = []
        for view, fed_view in zip(self.recipe.views, fed.views, strict=True):
            window = fed_view.window
            image = region
            if len(fed.views) > 1:  # the window of an only view is the whole region
                image = _cut(region, window.start, window.shape)
            crops.append(view.crop._in_dali(_TOOLS, window, image))
        return crops

    def _region(self, fed: Plan) -> Node:
        """The pixels that some view needs, on the engine's device."""
        if self.kind == "from gpu pixels":
            pixels = _image_input(0, self.names.operators, ndim=3, layout="HWC")
            return _cut(pixels, fed.start, fed.shape)
        if self.kind == "from pixels":
            pixels = _image_input(0, "cpu", ndim=3, layout="HWC")
            region = _cut(pixels, fed.start, fed.shape)
            if self.names.is_cuda:
                return region.gpu()
            return region

        files = _image_input(0, "cpu", ndim=1, no_copy=True)
        options: dict[str, Any] = {"device": self.names.decoder, **self.decoder_options}
        if self.region_decoding:
            return fn.decoders.image_slice(
                files, start=fed.start, shape=fed.shape, axes=(0, 1), **options
            )
        return _cut(fn.decoders.image(files, **options), fed.start, fed.shape)


def _plan_input(number: int, example: np.ndarray) -> Node:
    dtype = _PLAN_DTYPES[example.dtype.name]
    return fn.external_source(name=f"plan{number}", dtype=dtype, ndim=example.ndim - 1)


def _image_input(number: int, device: str, **options: Any) -> Node:
    return fn.external_source(
        name=f"images{number}", device=device, dtype=_TYPE.UINT8, **options
    )


def _cut(image: Node, start: Node, shape: Node) -> Node:
    return fn.slice(image, start=start, shape=shape, axes=(0, 1))


def _steps(view: Branch, fed: ViewPlan) -> list[Step]:
    """The steps of a view's edits."""
    edits, layout = _fuse_layout(view.edits)
    steps = []
    for place, edit in enumerate(edits):
        tools = _TOOLS
        if place == len(edits) - 1:
            tools = dataclasses.replace(_TOOLS, is_last=True, layout=layout)
        for step in edit._in_dali(tools, fed.parameters[place]):
            functions = [_opaque(function) for function in step.functions]
            steps.append(Step(functions, step.choice))
    return steps


def _fuse_layout(
    edits: Sequence[AbstractEdit],
) -> tuple[Sequence[AbstractEdit], AxisOrder]:
    """The edits to run, and the layout that the last of them is asked to write.

    A final change of layout is left out where the edit before it can make it for free.
    """
    if len(edits) > 1 and edits[-2]._traits.writes_any_layout:
        layout = edits[-1]._traits.new_layout
        if layout is not None:
            return edits[:-1], layout
    return edits, "HWC"


def _opaque(function: ImageFunction) -> ImageFunction:
    """A function of the image that DALI calls as it is, without rewriting it."""
    # The mark is an attribute, so it goes on a wrapper and not on a user's function.
    return do_not_convert(lambda image: function(image))
