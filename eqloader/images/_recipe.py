"""A checked list of operations, and the parameters that it draws for a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from ._crops import Crop, RandomResizedCrop, Sizes, Window
from ._draws import Draws
from ._operations import (
    ChannelsFirst,
    ColorJitter,
    Custom,
    Grayscale,
    Normalize,
    Parameters,
    RandomErasing,
    RandomFlip,
)
from ._policies import RandAugment, TrivialAugment

Policy = RandAugment | TrivialAugment
_Random = RandomResizedCrop | RandomFlip | ColorJitter | RandomErasing | Policy
_Operation = Crop | _Random | Normalize | Grayscale | ChannelsFirst | Custom


class Views(eqx.Module):
    """Several views of each image from one decode. The field becomes a tuple of them.

    It comes first. The operations after it apply to every view, with its own draws.

    ```python
    large, small = [images.RandomResizedCrop(224)], [images.RandomResizedCrop(96)]
    decode = images.Decode(images.Views(large, large, small), images.RandomFlip())
    ```

    Args:
        *views: For each view, a list of operations that starts with a crop.
    """

    views: tuple[tuple[Any, ...], ...]

    def __init__(self, *views: Sequence[Any] | Crop) -> None:
        if not views:
            raise ValueError("`Views` needs at least one list of operations.")
        self.views = tuple(tuple(v) if isinstance(v, Sequence) else (v,) for v in views)


class View(NamedTuple):
    """The operations that make one output."""

    crop: Crop
    operations: tuple[Any, ...]

    @property
    def dtype(self) -> str | None:
        return next(
            (op.dtype for op in self.operations if isinstance(op, Normalize)), None
        )


class ViewPlan(NamedTuple):
    window: Window  # relative to the plan's region
    parameters: tuple[Parameters, ...]


class Plan(NamedTuple):
    """All that an engine needs but the images: a pytree with a row for each sample."""

    start: Sizes  # the region of the upright image that some view needs
    shape: Sizes
    views: tuple[ViewPlan, ...]


class Recipe:
    """The operations of a `Decode`."""

    def __init__(self, operations: Sequence[Any]) -> None:
        first = operations[0] if operations else None
        self.is_tuple = isinstance(first, Views)
        heads = first.views if isinstance(first, Views) else [operations[:1]]
        self.views = tuple(_view([*head, *operations[1:]]) for head in heads)
        self.operations = [
            op for view in self.views for op in (view.crop, *view.operations)
        ]

    def check_key(self, has_key: bool) -> None:
        for op in () if has_key else self.operations:
            if isinstance(op, _Random) or (isinstance(op, Custom) and op.random):
                raise ValueError(
                    f"`{type(op).__name__}` is random, so it needs a key. Call "
                    "`loader(key)`; with `shuffle=False` that still keeps the order."
                )

    def plan(self, sizes: Sizes, seeds: np.ndarray | None) -> Plan:
        """Draw the parameters for images of `sizes`."""
        seeds = np.zeros((len(sizes), 2), np.uint32) if seeds is None else seeds
        # Methods come from the classes: Equinox takes 0.1 ms to bind one to a module.
        windows = [
            type(view.crop)._window(view.crop, sizes, Draws(seeds, number, 0))  # pyright: ignore[reportArgumentType]
            for number, view in enumerate(self.views)
        ]
        start = np.min([window.start for window in windows], axis=0)
        end = np.max([window.start + window.shape for window in windows], axis=0)
        views = []
        for number, (view, window) in enumerate(zip(self.views, windows, strict=True)):
            parameters = tuple(
                type(op)._draw(op, Draws(seeds, number, place), view.crop.size)
                if hasattr(type(op), "_draw")
                else {}
                for place, op in enumerate(view.operations, start=1)
            )
            views.append(
                ViewPlan(window._replace(start=window.start - start), parameters)
            )
        return Plan(start, end - start, tuple(views))

    def pack(self, outputs: Sequence[Any]) -> Any:
        """A field's value, from its value in each view."""
        return tuple(outputs) if self.is_tuple else outputs[0]


def _view(operations: list[Any]) -> View:
    operations = [_operation(op) for op in operations]
    if not operations or not isinstance(operations[0], Crop):
        raise ValueError(
            "The first operation must fix the size: `RandomResizedCrop`, `CenterCrop` "
            "or `Resize`."
        )
    channels, seen = 3, []
    for op in operations[1:]:
        name = type(op).__name__
        if isinstance(op, Crop):
            raise ValueError(
                f"`{name}` can only come first. For a resize and then a central crop, "
                "use `CenterCrop(224, resize=256)`."
            )
        blockers: tuple[type, ...] = (ChannelsFirst,)
        if isinstance(op, ColorJitter | Policy | Grayscale):
            blockers += (Normalize, Grayscale)
        elif isinstance(op, Normalize | RandomFlip):
            blockers += (Normalize,)
        for earlier in seen:
            if isinstance(earlier, blockers):
                raise ValueError(
                    f"`{name}` cannot follow `{type(earlier).__name__}`. Move it "
                    "earlier."
                )
        channels = 1 if isinstance(op, Grayscale) else channels
        lists = [op.mean, op.std] if isinstance(op, Normalize) else []
        for values in [op.value] if isinstance(op, RandomErasing) else lists:
            if len(values) not in (1, channels):
                raise ValueError(f"`{name}` has {values} for {channels} channels.")
        seen.append(op)
    return View(operations[0], tuple(operations[1:]))


def _operation(op: Any) -> Any:
    if isinstance(op, _Operation):
        return op
    origin = type(op).__module__
    if origin.startswith("eqloader.transforms"):
        raise TypeError(
            f"`transforms.{type(op).__name__}` is JAX: give it to the loader as "
            "`transform=`. `Decode` takes the operations in `eqloader.images`."
        )
    if isinstance(op, type) or not callable(op) or origin.startswith("torchvision"):
        raise TypeError(
            f"{op!r} is not an operation here. Pass instances from `eqloader.images` "
            "one by one, as in `Decode(images.Resize(64), images.RandomFlip())`. "
            "`Views` can only come first."
        )
    return Custom(op)
