"""A checked list of operations, and the parameters that it draws for a batch.

Hooks are called through their classes, for the reason that `_ops/base.py` gives.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from ._draws import Draws, Seeds
from ._ops.base import (
    UNMOVED,
    AbstractCrop,
    AbstractEdit,
    AbstractOperation,
    Matrices,
    Parameters,
    Sizes,
    Window,
)
from ._ops.composing import Views, as_operation

T = TypeVar("T")

_RGB_CHANNELS = 3
# An operation draws from the stream `(view's number, place in the view)`.
_PLACE_OF_THE_CROP = 0


class Branch(NamedTuple):
    """The operations that make one output.

    Attributes:
        crop: The first.
        edits: The others.
        dtype: That of the output, if an edit sets it.
        channels: How many the output has.
    """

    crop: AbstractCrop
    edits: tuple[AbstractEdit, ...] = ()
    dtype: str | None = None
    channels: int = _RGB_CHANNELS


class ViewPlan(NamedTuple):
    """What was drawn for one view.

    Attributes:
        window: The crop's, whose `start` is relative to the plan's region.
        parameters: Those of each edit.
    """

    window: Window
    parameters: tuple[Parameters, ...]


class Plan(NamedTuple):
    """All that an engine needs but the images: a pytree with a row for each sample.

    Attributes:
        start: The corner of the region of the upright image that some view needs.
        shape: The height and the width of that region.
        views: What was drawn for each view.
    """

    start: Sizes
    shape: Sizes
    views: tuple[ViewPlan, ...]

    def of_rows(self, rows: slice | list[int]) -> "Plan":
        return jax.tree.map(lambda values: values[rows], self)


class Recipe:
    """The operations of a `Decode`.

    Attributes:
        is_tuple: Whether a field becomes a tuple of views.
        views: The operations of each output.
        operations: Those of all the views, one after another.

    Raises:
        TypeError: If something is not an operation.
        ValueError: If the operations do not fit together in this order.
    """

    def __init__(self, operations: Sequence[object]) -> None:
        if operations and isinstance(operations[0], Views):
            self.is_tuple = True
            lists = [(*own, *operations[1:]) for own in operations[0].views]
        else:
            self.is_tuple = False
            lists = [operations]
        self.views = tuple(_checked_view(given) for given in lists)
        self.operations: list[AbstractOperation] = []
        for view in self.views:
            self.operations += [view.crop, *view.edits]

    def check_key(self, has_key: bool) -> None:
        """Raise a `ValueError` if a random operation would have no key."""
        if has_key:
            return
        for operation in self.operations:
            if operation._traits.is_random:
                raise ValueError(
                    f"`{type(operation).__name__}` is random, so it needs a key. Call "
                    "`loader(key)`; with `shuffle=False` that still keeps the order."
                )

    def check_annotations(self) -> None:
        """Raise the `ValueError` of any operation that annotations cannot follow."""
        one_pixel = np.ones((1, 2), np.int64)
        self.matrices(self.plan(one_pixel, seeds=None))

    @property
    def crops_at_random(self) -> bool:
        return any(view.crop._traits.is_random for view in self.views)

    def plan(
        self, sizes: Sizes, seeds: Seeds | None, leaders: Sizes | None = None
    ) -> Plan:
        """Draw the parameters for upright images of `sizes`.

        With `leaders`, random crops take the regions that they would in those sizes.
        """
        if seeds is None:
            seeds = np.zeros((len(sizes), 2), np.uint32)
        windows = []
        for number, view in enumerate(self.views):
            draws = Draws(seeds, number, _PLACE_OF_THE_CROP)
            if leaders is None or not view.crop._traits.is_random:
                windows.append(type(view.crop)._window(view.crop, sizes, draws))
            else:
                windows.append(_following(view.crop, sizes, leaders, draws))
        start = np.min([window.start for window in windows], axis=0)
        end = np.max([window.start + window.shape for window in windows], axis=0)

        views = []
        for number, window in enumerate(windows):
            relative = window._replace(start=window.start - start)
            parameters = _draw_edits(self.views[number], number, seeds)
            views.append(ViewPlan(relative, parameters))
        return Plan(start, end - start, tuple(views))

    def matrices(self, plan: Plan) -> list[Matrices]:
        """For each view, where the points of each upright image go in the output."""
        by_view = []
        for view, view_plan in zip(self.views, plan.views, strict=True):
            matrices = _crop_matrices(view_plan.window, plan.start)
            for edit, drawn in zip(view.edits, view_plan.parameters, strict=True):
                move = type(edit)._move_coordinates(edit, drawn, view.crop.size)
                if move is not UNMOVED:
                    matrices = move @ matrices
            by_view.append(matrices)
        return by_view

    def pack(self, outputs: Sequence[T]) -> T | tuple[T, ...]:
        """A field's value, from its value in each view."""
        if self.is_tuple:
            return tuple(outputs)
        return outputs[0]


def _following(
    crop: AbstractCrop, sizes: Sizes, leaders: Sizes, draws: Draws
) -> Window:
    """The window that shows of each image what `crop` shows of its leader."""
    window = type(crop)._window(crop, leaders, draws)
    low = (window.start + window.low) * sizes / leaders
    high = np.minimum((window.start + window.high) * sizes / leaders, sizes)
    if crop._dali_reads_window:
        step = (high - low) / window.scaled
        moved = Window.around(low, high, step, sizes, window.scaled, window.offset)
    else:  # it stretches whole pixels
        start = np.rint(low)
        moved = Window.stretching(
            start, np.maximum(np.rint(high) - start, 1), crop.size
        )
    leads = (sizes == leaders).all(axis=1, keepdims=True)
    return Window._make(
        np.where(leads, *pair) for pair in zip(window, moved, strict=True)
    )


def _draw_edits(view: Branch, number: int, seeds: Seeds) -> tuple[Parameters, ...]:
    size = view.crop.size
    parameters = []
    for place, edit in enumerate(view.edits, start=_PLACE_OF_THE_CROP + 1):
        parameters.append(type(edit)._draw(edit, Draws(seeds, number, place), size))
    return tuple(parameters)


def _crop_matrices(window: Window, region_start: Sizes) -> Matrices:
    scale = window.scaled / (window.high - window.low).astype(np.float64)
    shift = window.offset - (region_start + window.start + window.low) * scale
    # A window has y first, and a point has x first.
    matrices = np.zeros((len(scale), 3, 3))
    matrices[:, 0, 0] = scale[:, 1]
    matrices[:, 1, 1] = scale[:, 0]
    matrices[:, :2, 2] = shift[:, ::-1]
    matrices[:, 2, 2] = 1
    return matrices


def _checked_view(given: Sequence[object]) -> Branch:
    operations = [as_operation(item) for item in given]
    if not operations or not isinstance(operations[0], AbstractCrop):
        raise ValueError(
            "The first operation must fix the size: `RandomResizedCrop`, `RandomCrop`, "
            "`CenterCrop`, `Letterbox` or `Resize`."
        )
    edits: list[AbstractEdit] = []
    channels = _RGB_CHANNELS
    dtype = None
    for operation in operations[1:]:
        if not isinstance(operation, AbstractEdit):
            raise ValueError(
                f"`{type(operation).__name__}` can only come first. For a resize and "
                "then a central crop, use `CenterCrop(224, resize=256)`."
            )
        _check_fit(operation, edits, channels)
        edits.append(operation)
        channels = operation._traits.new_channels or channels
        dtype = operation._traits.new_dtype or dtype
    return Branch(operations[0], tuple(edits), dtype, channels)


def _check_fit(edit: AbstractEdit, before: list[AbstractEdit], channels: int) -> None:
    """Check that `edit` can take what the edits before it give."""
    name = type(edit).__name__
    for earlier in before:
        if not edit._traits.may_follow(earlier._traits):
            raise ValueError(
                f"`{name}` cannot follow `{type(earlier).__name__}`. Move it earlier."
            )
    for values in edit._traits.per_channel:
        if len(values) not in (1, channels):
            raise ValueError(f"`{name}` has {values} for {channels} channels.")
