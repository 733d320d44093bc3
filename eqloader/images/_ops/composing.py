"""The operations that hold others, or users' own code."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import equinox as eqx
import numpy as np

from ..._core.checks import number, whole_number
from .._draws import Draws
from .base import (
    UNMOVED,
    AbstractCrop,
    AbstractEdit,
    AbstractNumpyEdit,
    AbstractOperation,
    DaliTools,
    FedParameters,
    Matrices,
    Node,
    Parameters,
    Pixels,
    Size,
    Step,
    Traits,
    one_step,
)
from .colours import Grayscale, GreyInRgb

OperationLike = AbstractOperation | Callable[..., Node]  # a function means `Custom`
T = TypeVar("T")


class Custom(AbstractEdit):
    """Your own function of DALI nodes.

    ```python
    from nvidia.dali import fn

    blur = images.Custom(lambda x, u: fn.gaussian_blur(x, sigma=0.1 + u[0]), random=1)
    ```

    It gets an HWC image on the engine's device, and must return images of one shape.
    Label maps and boxes do not follow any pixels that it moves. A bare function in
    `Decode`'s list is taken as `Custom(function)`.

    Args:
        function: `function(image)`, or with `random`, `function(image, uniforms)`.
        random: How many float32 numbers from 0 up to 1 to draw from each sample's key.
            Use these, since DALI's random operators would not repeat after a resume.

    Raises:
        ValueError: If `random` is negative.
    """

    function: Callable[..., Node]
    random: int

    def __init__(self, function: Callable[..., Node], *, random: int = 0) -> None:
        self.function = function
        self.random = whole_number("random", random, low=0)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=self.random > 0, needs_dali=True)

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        if self.random == 0:
            return {}
        return {"uniforms": draws.uniform(self.random).astype(np.float32)}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        if self.random == 0:
            return one_step(self.function)
        return one_step(lambda image: self.function(image, drawn["uniforms"]))

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED  # the function is opaque, and its docstring warns of that


def as_operation(item: object) -> AbstractOperation:
    if isinstance(item, AbstractOperation):
        return item
    origin = type(item).__module__
    if origin.startswith("eqloader.transforms"):
        raise TypeError(
            f"`transforms.{type(item).__name__}` is JAX: give it to the loader as "
            "`transform=`. `Decode` takes the operations in `eqloader.images`."
        )
    if isinstance(item, type) or not callable(item) or origin.startswith("torchvision"):
        raise TypeError(
            f"{item!r} is not an operation here. Pass instances from `eqloader.images` "
            "one by one, as in `Decode(images.Resize(64), images.RandomFlip())`. "
            "`Views` can only come first."
        )
    return Custom(item)


class RandomApply(AbstractNumpyEdit):
    """Applies some operations in turn, or none of them, as torchvision's does.

    Inside it, `Grayscale` keeps three channels, like torchvision's `RandomGrayscale`.

    ```python
    jitter = images.RandomApply(images.ColorJitter(0.4, 0.4, 0.2, 0.1), p=0.8)
    grey = images.RandomApply(images.Grayscale(), p=0.2)
    ```

    Args:
        *operations: Any that keep the shape and the dtype, or one list of them.
        p: The probability of applying them.

    Raises:
        TypeError: If one of `operations` is not an operation.
        ValueError: If there is none, one is a crop, `Normalize` or `ChannelsFirst`, or
            `p` is not from 0 to 1.
    """

    operations: tuple[AbstractEdit, ...]
    p: float

    def __init__(
        self, *operations: OperationLike | Sequence[OperationLike], p: float = 0.5
    ) -> None:
        given: Sequence[object] = operations
        if len(operations) == 1 and isinstance(operations[0], list | tuple):
            given = operations[0]
        if not given:
            raise ValueError("`RandomApply` needs at least one operation.")
        self.operations = tuple(map(_keeping_the_shape, given))
        self.p = number("p", p, 0, 1)

    @property
    def _traits(self) -> Traits:
        inner = [edit._traits for edit in self.operations]
        return Traits(
            is_random=True,
            needs_bytes=any(traits.needs_bytes for traits in inner),
            needs_rgb=any(traits.needs_rgb for traits in inner),
            per_channel=sum((traits.per_channel for traits in inner), ()),
            needs_dali=any(traits.needs_dali for traits in inner),
            branches=True,
        )

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        drawn = {"applies": (draws.uniform(1)[:, 0] < self.p).astype(np.int32)}
        for place, edit in enumerate(self.operations):
            own = type(edit)._draw(edit, draws.branch(place), size)
            drawn |= {f"{place}.{name}": values for name, values in own.items()}
        return drawn

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        steps = []
        for place, edit in enumerate(self.operations):
            for functions, choice in edit._in_dali(dali, _drawn_for(place, drawn)):
                # Choice 0 is to do nothing, and the step's own choices follow it.
                chosen = drawn["applies"]
                if choice is not None:
                    chosen = chosen * (choice + 1)
                steps.append(Step([_unchanged, *functions], chosen))
        return steps

    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        if not drawn["applies"][row]:
            return pixels
        for place, edit in enumerate(self.operations):
            assert isinstance(edit, AbstractNumpyEdit)  # the engine heeds `needs_dali`
            pixels = type(edit)._in_numpy(edit, pixels, _drawn_for(place, drawn), row)
        return pixels

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        matrices = UNMOVED
        for place, edit in enumerate(self.operations):
            move = type(edit)._move_coordinates(edit, _drawn_for(place, drawn), size)
            matrices = move @ matrices
        return np.where(drawn["applies"][:, None, None], matrices, UNMOVED)


def _keeping_the_shape(item: object) -> AbstractEdit:
    operation = as_operation(item)
    if isinstance(operation, Grayscale):
        return GreyInRgb()
    traits = operation._traits
    if not isinstance(operation, AbstractEdit) or traits.new_dtype or traits.new_layout:
        raise ValueError(
            f"`{type(operation).__name__}` sets the shape or the dtype, which all of a "
            "batch must share. Move it out of `RandomApply`."
        )
    return operation


def _drawn_for(place: int, drawn: Mapping[str, T]) -> dict[str, T]:
    prefix = f"{place}."
    return {
        name.removeprefix(prefix): values
        for name, values in drawn.items()
        if name.startswith(prefix)
    }


def _unchanged(image: Node) -> Node:
    return image


class Views(eqx.Module):
    """Several views of each image from one decode. The field becomes a tuple of them.

    It comes first. The operations after it apply to every view, with its own draws.

    ```python
    large, small = [images.RandomResizedCrop(224)], [images.RandomResizedCrop(96)]
    decode = images.Decode(images.Views(large, large, small), images.RandomFlip())
    ```

    Args:
        *views: For each view, a crop, or a list of operations that starts with one.

    Raises:
        ValueError: If there is no view.
    """

    views: tuple[tuple[OperationLike, ...], ...]

    def __init__(self, *views: Sequence[OperationLike] | AbstractCrop) -> None:
        if not views:
            raise ValueError("`Views` needs at least one list of operations.")
        self.views = tuple(_as_tuple(view) for view in views)


def _as_tuple(
    view: Sequence[OperationLike] | AbstractCrop,
) -> tuple[OperationLike, ...]:
    if isinstance(view, Sequence):
        return tuple(view)
    return (view,)
