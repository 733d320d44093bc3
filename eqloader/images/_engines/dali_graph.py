"""The DALI graph. It is the same on the GPU and the CPU but for device names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from nvidia.dali import fn, types
from nvidia.dali import math as dali_math
from nvidia.dali.auto_aug.core import select
from nvidia.dali.pipeline import Pipeline, do_not_convert, pipeline_def

from .._crops import CenterCrop, Crop, Window
from .._operations import (
    ChannelsFirst,
    ColorJitter,
    Custom,
    Grayscale,
    Normalize,
    RandomErasing,
    RandomFlip,
)
from .._policies import BRANCHES
from .._recipe import Plan, Policy, Recipe, View, ViewPlan
from .device_names import DeviceNames

Node = Any
# The GPU engine runs the first three. The CPU engine runs the last two, and resizes
# between them.
GraphKind = Literal[
    "from bytes", "from pixels", "from gpu pixels", "decode only", "from resized"
]
# A choice among functions of the image, made for each sample. `None` means no choice.
Step = tuple[Node, list[Any]]

_TYPE: Any = types.DALIDataType
_INTERP: Any = types.DALIInterpType
_COLOURS: Any = types.DALIImageType
_DTYPES = {"int32": _TYPE.INT32, "float32": _TYPE.FLOAT}
_FILTERS = {
    "nearest": _INTERP.INTERP_NN,
    "bilinear": _INTERP.INTERP_LINEAR,
    "bicubic": _INTERP.INTERP_CUBIC,
}


class Graph(NamedTuple):
    """A recipe's operations in DALI, from one kind of input, for one kind of device."""

    recipe: Recipe
    kind: GraphKind
    names: DeviceNames
    region_decoding: bool
    decoder_options: Mapping[str, Any]

    def inputs(self, images: Sequence[Any], plan: Plan) -> dict[str, Any]:
        """The arguments of the pipeline's `run`."""
        feed = {f"images{n}": batch for n, batch in enumerate(images)}
        for n, leaf in enumerate(jax.tree.leaves(self._used_part(plan))):
            feed[f"plan{n}"] = np.ascontiguousarray(leaf)
        return feed

    def _used_part(self, plan: Plan) -> Plan:
        """The plan with `None` for what the graph ignores, as each input takes time."""
        if self.kind == "decode only":
            return plan._replace(views=())
        resized = self.kind == "from resized"
        several = len(plan.views) > 1
        views = []
        for view, drawn in zip(self.recipe.views, plan.views, strict=True):
            if resized or not (several or isinstance(view.crop, CenterCrop)):
                drawn = drawn._replace(window=None)
            views.append(drawn)
        if resized:
            plan = plan._replace(start=None, shape=None)
        return plan._replace(views=tuple(views))

    def define(self, example: Plan, **pipeline_options: Any) -> Pipeline:
        """A pipeline for plans with the structure and the dtypes of `example`."""

        @do_not_convert
        def prepare() -> tuple[list[tuple[Node, list[Step]]], list[Node]]:
            leaves, structure = jax.tree.flatten(self._used_part(example))
            sources = [_plan_input(n, leaf) for n, leaf in enumerate(leaves)]
            return self._chains(structure.unflatten(sources)), sources

        def graph() -> tuple[Node, ...]:  # DALI rewrites this function, for `select`
            chains, sources = prepare()
            outputs = []
            for start, steps in chains:
                image = start
                for choice, functions in steps:
                    image = select(functions, choice, image)
                outputs.append(image)
            return tuple(outputs + sources)  # an unused input would be pruned

        branching = self.kind != "decode only" and any(
            isinstance(op, ColorJitter | Policy) for op in self.recipe.operations
        )
        fixed: Any = {
            "enable_conditionals": branching,
            "exec_dynamic": True,  # any other executor overwrites what JAX holds
            "prefetch_queue_depth": 1,  # as `run(**inputs)` requires
        }
        decorate: Any = pipeline_def(**fixed, **pipeline_options)
        return decorate(graph)()

    def _chains(self, fed: Plan) -> list[tuple[Node, list[Step]]]:
        """For each output, the image that it starts from and the steps that follow."""
        if self.kind == "decode only":
            return [(self._region(fed), [])]
        views = list(zip(self.recipe.views, fed.views, strict=True))
        if self.kind == "from resized":
            starts = [
                _input(n, "cpu", ndim=3, layout="HWC", no_copy=_rewrites(view))
                for n, view in enumerate(self.recipe.views)
            ]
        else:
            region = self._region(fed)
            starts = [
                _resample(view.crop, drawn.window, len(views) > 1, region)
                for view, drawn in views
            ]
        steps = [list(_steps(view, drawn)) for view, drawn in views]
        return list(zip(starts, steps, strict=True))

    def _region(self, fed: Plan) -> Node:
        """The pixels that some view needs, on the engine's device."""
        where: Any = {"start": fed.start, "shape": fed.shape, "axes": (0, 1)}
        if self.kind == "from gpu pixels":
            pixels = _input(0, self.names.operators, ndim=3, layout="HWC")
            return fn.slice(pixels, **where)
        if self.kind == "from pixels":
            region: Node = fn.slice(_input(0, "cpu", ndim=3, layout="HWC"), **where)
            return region.gpu() if self.names.is_cuda else region
        files = _input(0, "cpu", ndim=1, no_copy=True)
        options: Any = {"device": self.names.decoder, **self.decoder_options}
        if self.region_decoding:
            return fn.decoders.image_slice(files, **where, **options)
        return fn.slice(fn.decoders.image(files, **options), **where)


def _plan_input(number: int, example: np.ndarray) -> Node:
    return fn.external_source(
        name=f"plan{number}", dtype=_DTYPES[example.dtype.name], ndim=example.ndim - 1
    )


def _input(number: int, device: str, **options: Any) -> Node:
    return fn.external_source(
        name=f"images{number}", device=device, dtype=_TYPE.UINT8, **options
    )


def _rewrites(view: View) -> bool:
    """Whether the output is sure to be new memory, so that the input can be lent."""
    return any(isinstance(op, RandomFlip | Normalize) for op in view.operations)


def _steps(view: View, fed: ViewPlan) -> Iterator[Step]:
    operations = view.operations
    fused = [type(op) for op in operations[-2:]] == [Normalize, ChannelsFirst]
    operations = operations[:-1] if fused else operations
    for op, drawn in zip(operations, fed.parameters, strict=False):
        if isinstance(op, ColorJitter):
            for n in range(len(op._changes)):
                amount = drawn["amount"][n]
                yield (
                    drawn["choice"][n],
                    [_opaque(_CHANGES[c], amount) for c in op._changes],
                )
        elif isinstance(op, Policy):
            for n in range(getattr(op, "num_ops", 1)):
                amount, warp = (
                    drawn["amount"][n],
                    _opaque(_warp, op, drawn["matrix"][n]),
                )
                others = [_opaque(_CHANGES[name], amount) for name in BRANCHES[1:]]
                yield drawn["choice"][n], [warp, *others]
        elif isinstance(op, Normalize):
            yield None, [_opaque(_normalize, op, op is operations[-1], fused)]
        else:
            yield None, [_opaque(_apply, op, drawn)]


def _opaque(function: Callable[..., Node], *arguments: Any) -> Callable[[Node], Node]:
    """A function of the image that DALI calls as it is, without rewriting it."""
    bound = partial(function, *arguments)
    return do_not_convert(lambda image: bound(image))


def _resample(crop: Crop, window: Window, several: bool, image: Node) -> Node:
    if several:
        image = fn.slice(image, start=window.start, shape=window.shape, axes=(0, 1))
    interpolation = _FILTERS[crop.interpolation]
    if not isinstance(crop, CenterCrop):
        return fn.resize(image, size=crop.size, interp_type=interpolation)
    if crop.resize is not None:
        image = fn.resize(
            image,
            size=fn.cast(window.scaled, dtype=_TYPE.FLOAT),
            roi_start=window.low,
            roi_end=window.high,
            interp_type=interpolation,
        )
    if crop.resize is not None and crop.resize >= max(crop.size):
        return image
    return fn.slice(
        image,
        start=-window.offset,
        shape=crop.size,
        axes=(0, 1),
        out_of_bounds_policy="pad",
    )


def _normalize(op: Normalize, last: bool, channels_first: bool, image: Node) -> Node:
    # DALI has no bfloat16, and few operators take float16: JAX casts those afterwards.
    return fn.crop_mirror_normalize(
        image,
        mean=[255 * mean for mean in op.mean],
        std=[255 * std for std in op.std],
        dtype=_TYPE.FLOAT16 if last and op.dtype == "float16" else _TYPE.FLOAT,
        output_layout="CHW" if channels_first else "HWC",
    )


def _apply(op: Any, drawn: Mapping[str, Node], image: Node) -> Node:
    if isinstance(op, RandomFlip):
        flips: Any = {"horizontal": 0, "vertical": 0, op.axis: drawn["flip"]}
        return fn.flip(image, **flips)
    if isinstance(op, RandomErasing):
        return fn.erase(image, **drawn, axes=(0, 1), fill_value=op.value)
    if isinstance(op, Grayscale):
        return _grey(image)
    if isinstance(op, ChannelsFirst):
        return fn.transpose(image, perm=(2, 0, 1))
    assert isinstance(op, Custom)
    return op.function(image, *drawn.values())


def _grey(image: Node) -> Node:
    return fn.color_space_conversion(
        image, image_type=_COLOURS.RGB, output_type=_COLOURS.GRAY
    )


def _bytes(values: Node) -> Node:
    """Round and clamp."""
    return fn.cast(values, dtype=_TYPE.UINT8)


def _warp(op: Policy, matrix: Node, image: Node) -> Node:
    interpolation = _FILTERS[op.interpolation]
    return fn.warp_affine(
        image, matrix=matrix, interp_type=interpolation, fill_value=op.fill
    )


def _saturation(amount: Node, image: Node) -> Node:
    return _bytes(image * amount + _grey(image) * (1 - amount))


def _contrast(amount: Node, image: Node) -> Node:
    mean: Node = fn.reductions.mean(_grey(image), dtype=_TYPE.FLOAT)
    return _bytes(image * amount + mean * (1 - amount))


def _sharpness(amount: Node, image: Node) -> Node:
    same = np.pad(np.ones((1, 1), np.float32), 1)
    kernel = amount * same + (1 - amount) * ((1 + 4 * same) / 13)
    kernel = kernel.gpu() if image.device == "gpu" else kernel
    return fn.filter(image, kernel, border="clamp")


def _autocontrast(_: Node, image: Node) -> Node:
    low: Node = fn.reductions.min(image, axes=(0, 1), keep_dims=True)
    span: Node = fn.reductions.max(image, axes=(0, 1), keep_dims=True) - low
    flat = span == 0  # such a channel stays as it is
    return _bytes((image - low) * (255.0 / dali_math.max(span, 1.0)) + low * flat)


_CHANGES: dict[str, Callable[[Node, Node], Node]] = {
    "identity": lambda _, image: image,
    "brightness": lambda amount, image: fn.brightness(image, brightness=amount),
    "saturation": _saturation,
    "contrast": _contrast,
    "hue": lambda amount, image: fn.hue(image, hue=360 * amount),
    "sharpness": _sharpness,
    "posterize": lambda bits, image: image & _bytes(bits),
    "solarize": lambda level, image: image ^ _bytes((image >= level) * 255),
    "autocontrast": _autocontrast,
    "equalize": lambda _, image: fn.equalize(image),
}
