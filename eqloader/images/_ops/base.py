"""What every image operation states about itself.

A view of an image is made by one crop, which fixes the size, and then any number of
edits, which keep it. The hooks start with an underscore to stay out of the public API.

Equinox takes 0.1 ms to bind a method to a module. So code that runs for each batch or
image calls a hook through the class, as in `type(edit)._draw(edit, draws, size)`.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, Shaped

from ..._core.checks import INT32_MAX, one_of, whole_number
from .._draws import Draws

Node = Any  # DALI's `DataNode`, which only the engines may import
Size = tuple[int, int]  # the height and the width
Sizes = Int[np.ndarray, "batch 2"]
Pixels = Shaped[np.ndarray, "height width channels"]
Parameters = dict[str, np.ndarray]  # int32 or float32, with a row for each sample
Interpolation = Literal["bilinear", "bicubic"]

# Each takes a point `(x, y, 1)` to its new place. The first pixel covers the square
# from 0 to 1.
Matrices = Float[np.ndarray, "*batch 3 3"]


FedParameters = Mapping[str, Node]  # what the operation drew, as inputs of the graph
ImageFunction = Callable[[Node], Node]
AxisOrder = Literal["HWC", "CHW"]

_FILTERS = {
    "nearest": "INTERP_NN",
    "bilinear": "INTERP_LINEAR",
    "bicubic": "INTERP_CUBIC",
}


class Step(NamedTuple):
    """A choice among functions of the image, which is made for each sample.

    Attributes:
        functions: The alternatives.
        choice: The number of each sample's function, or `None` if there is only one.
    """

    functions: Sequence[ImageFunction]
    choice: Node | None


def one_step(function: ImageFunction) -> list[Step]:
    """The DALI form that sends every sample through `function`."""
    return [Step([function], choice=None)]


@dataclasses.dataclass(frozen=True)
class DaliTools:
    """DALI's modules, and an operation's place in the graph.

    Operators run where their image is, which `image.device` tells.

    Attributes:
        fn: `nvidia.dali.fn`.
        math: `nvidia.dali.math`.
        types: `nvidia.dali.types`.
        is_last: Whether the operation's result goes straight to JAX.
        layout: The order of axes to write, for an operation that can write any.
    """

    fn: ModuleType
    math: ModuleType
    types: ModuleType
    is_last: bool = False
    layout: AxisOrder = "HWC"

    def filter_type(self, interpolation: str) -> object:
        """DALI's `interp_type` for one of our names."""
        return getattr(self.types.DALIInterpType, _FILTERS[interpolation])

    def resize(self, image: Node, size: tuple[int, int], interpolation: str) -> Node:
        """Stretch the whole image to `size`."""
        filter_type = self.filter_type(interpolation)
        return self.fn.resize(image, size=size, interp_type=filter_type)

    def to_grey(self, image: Node) -> Node:
        """The luma of an RGB image, as one channel."""
        colours = self.types.DALIImageType
        return self.fn.color_space_conversion(
            image, image_type=colours.RGB, output_type=colours.GRAY
        )

    def to_bytes(self, values: Node) -> Node:
        """Round and clamp to uint8."""
        return self.fn.cast(values, dtype=self.types.DALIDataType.UINT8)


UNMOVED: Matrices = np.eye(3)
UNMOVED.setflags(write=False)

_FILTER_RADIUS = 2  # that of the bicubic filter, which is the wider one
WHITE = 255


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """What the recipe and the engines need to know of an operation.

    Attributes:
        is_random: Whether it draws numbers, and so needs a key.
        needs_bytes: Whether it takes only uint8 pixels.
        needs_rgb: Whether it takes only three channels.
        per_channel: Its arguments that have one number, or one for each channel.
        new_dtype: The dtype that it gives, if it changes that.
        new_channels: The number of channels that it gives, if it changes that.
        new_layout: The order of axes that it gives, if changing that is all it does.
            Every operation takes HWC, so nothing may follow it.
        writes_any_layout: Whether its DALI form heeds `DaliTools.layout`, which saves
            a separate change of layout after it.
        needs_dali: Whether it, or an operation inside it, has no NumPy form.
        fill: The level that a crop pads images with.
        label_fill: What it pads label maps with, unless the user has not said.
        branches: Whether a step of its DALI form may have a choice.
    """

    is_random: bool
    needs_bytes: bool = False
    needs_rgb: bool = False
    per_channel: tuple[tuple[float, ...], ...] = ()
    new_dtype: str | None = None
    new_channels: int | None = None
    new_layout: AxisOrder | None = None
    writes_any_layout: bool = False
    needs_dali: bool = False
    fill: int = 0
    label_fill: int | None = 0
    branches: bool = False

    def may_follow(self, earlier: "Traits") -> bool:
        if earlier.new_layout is not None:
            return False
        if self.needs_bytes and earlier.new_dtype is not None:
            return False
        return not (self.needs_rgb and earlier.new_channels is not None)


class Window(NamedTuple):
    """How each upright image maps to a crop's output. Every pair is `(y, x)`.

    Attributes:
        start: The first of the pixels that the resampling filter may see.
        shape: How many of them there are.
        low: The near corner of the box to resample, relative to `start`.
        high: Its far corner.
        scaled: The size of the box after resampling.
        offset: Its place in the output, whose other pixels are padding.
    """

    start: Sizes
    shape: Sizes
    low: Float[np.ndarray, "batch 2"]
    high: Float[np.ndarray, "batch 2"]
    scaled: Sizes
    offset: Sizes

    @classmethod
    def stretching(cls, start: np.ndarray, shape: np.ndarray, size: Size) -> "Window":
        """The window that stretches a rectangle of whole pixels over all of `size`."""
        shape = shape.astype(np.int32)
        zero = np.zeros_like(shape)
        return cls(
            start=start.astype(np.int32),
            shape=shape,
            low=zero.astype(np.float32),
            high=shape.astype(np.float32),
            scaled=np.full_like(shape, size),
            offset=zero,
        )

    @classmethod
    def around(
        cls,
        low: np.ndarray,
        high: np.ndarray,
        step: np.ndarray,
        sizes: Sizes,
        scaled: np.ndarray,
        offset: np.ndarray,
    ) -> "Window":
        """The window of a box in images of `sizes`. An output pixel covers `step`."""
        # The filter also reads the pixels around it, unless the scale stays the same.
        reach = np.where(step == 1, 0, _FILTER_RADIUS * np.maximum(step, 1))
        start = np.maximum(np.floor(low - reach), 0)
        end = np.minimum(np.ceil(high + reach), sizes)
        return cls(
            start=start.astype(np.int32),
            shape=(end - start).astype(np.int32),
            low=(low - start).astype(np.float32),
            high=(high - start).astype(np.float32),
            scaled=scaled.astype(np.int32),
            offset=offset.astype(np.int32),
        )


class AbstractOperation(eqx.Module):
    """A crop or an edit."""

    @property
    @abc.abstractmethod
    def _traits(self) -> Traits:
        """Whether it is random, what it takes and what it gives."""


class AbstractCrop(AbstractOperation):
    """An operation that comes first, and fixes the size.

    Its window is all of its geometry. The host's resampler and the annotations follow
    that, so it serves as the NumPy form and as the effect on coordinates.
    """

    size: eqx.AbstractVar[Size]
    interpolation: eqx.AbstractVar[Interpolation]

    @abc.abstractmethod
    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        """Draw the window of each upright image."""

    @property
    @abc.abstractmethod
    def _dali_reads_window(self) -> bool:
        """Whether `_in_dali` needs its window. Feeding it to DALI takes time."""

    @abc.abstractmethod
    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        """Resample `image`, which is cut to the window's `start` and `shape` already.

        The parts of `window` are DALI nodes.
        """


class AbstractEdit(AbstractOperation):
    """An operation that follows the crop, and keeps the height and the width."""

    @abc.abstractmethod
    def _draw(self, draws: Draws, size: Size) -> Parameters:
        """Draw the parameters of a batch of images of `size`."""

    @abc.abstractmethod
    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        """The steps that apply it to an HWC image in a DALI graph."""

    @abc.abstractmethod
    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        """Where it takes the points of each image, or `UNMOVED`.

        Label maps, boxes and keypoints go through the product of all the matrices, and
        are clipped once. So what the crop has cut off comes back if a matrix brings its
        place into view.

        Raises:
            ValueError: If annotations cannot follow it. `Decode` asks when it is made.
        """


class AbstractNumpyEdit(AbstractEdit):
    """An edit that also runs on the host, without DALI."""

    @abc.abstractmethod
    def _in_numpy(self, pixels: Pixels, drawn: Parameters, row: int) -> Pixels:
        """Apply it to the image in `row` of the batch.

        Bytes must stay as they are, since they may be the dataset's. Floats lie in the
        batch already, and are changed in place.
        """


def checked_interpolation(name: Interpolation) -> Interpolation:
    """Check a crop's `interpolation=` argument."""
    return one_of("interpolation", name, "bilinear", "bicubic")


def checked_fill(level: int) -> int:
    return whole_number("fill", level, 0, WHITE)


def checked_label_fill(label: int | None) -> int | None:
    return None if label is None else whole_number("label_fill", label, -INT32_MAX - 1)
