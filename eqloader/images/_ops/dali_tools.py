"""What an operation's DALI form is written with. The engine passes DALI itself in."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple

Node = Any  # DALI's `DataNode`, which only the engines may import
FedParameters = Mapping[str, Node]  # what the operation drew, as inputs of the graph
ImageFunction = Callable[[Node], Node]
Layout = Literal["HWC", "CHW"]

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
    layout: Layout = "HWC"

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
