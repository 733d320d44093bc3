"""The operations that keep the whole image, at another size."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from ..._core.batch import AnyArray
from ..._core.checks import height_and_width
from .._draws import Draws
from .base import (
    AbstractCrop,
    DaliTools,
    Interpolation,
    Node,
    Size,
    Sizes,
    Traits,
    Window,
    checked_fill,
    checked_interpolation,
    checked_label_fill,
)
from .crops import padded_in_dali, resized_in_dali, window_of_part


class Resize(AbstractCrop):
    """Stretches the whole image to one size.

    A batch needs one shape, so unlike in torchvision an int means a square. To scale
    the short side and keep the proportions, use `CenterCrop(size, resize=...)`.

    Args:
        size: The output's side, or `(height, width)`.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.

    Raises:
        ValueError: If a side is below 1, or the interpolation is unknown.
    """

    size: tuple[int, int]
    interpolation: Interpolation

    def __init__(
        self, size: int | tuple[int, int], *, interpolation: Interpolation = "bilinear"
    ) -> None:
        self.size = height_and_width("size", size)
        self.interpolation = checked_interpolation(interpolation)

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        return Window.stretching(np.zeros_like(sizes), sizes, self.size)

    @property
    def _dali_reads_window(self) -> bool:
        return False

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        return dali.resize(image, self.size, self.interpolation)


class Letterbox(AbstractCrop):
    """Scales the whole image to fit, with its proportions, and pads it on both sides.

    ```python
    decode = images.Decode(images.Letterbox(640, fill=114), size_field="size")
    ```

    Args:
        size: The output's side, or `(height, width)`. A smaller image is enlarged.
        fill: The level to pad images with. YOLO uses 114.
        label_fill: What to pad label maps with, such as an "ignore" class.
        interpolation: `"bilinear"` or `"bicubic"`. Both are antialiased.

    Raises:
        ValueError: If a side is below 1, `fill` is not from 0 to 255, or the
            interpolation is unknown.
    """

    size: tuple[int, int]
    fill: int
    label_fill: int | None
    interpolation: Interpolation

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        fill: int = 0,
        label_fill: int | None = None,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = height_and_width("size", size)
        self.fill = checked_fill(fill)
        self.label_fill = checked_label_fill(label_fill)
        self.interpolation = checked_interpolation(interpolation)

    def to_original(
        self,
        boxes: Real[ArrayLike, "*batch boxes 4"],
        sizes: Int[ArrayLike, "*batch 2"],
    ) -> Float[Array, "*batch boxes 4"]:
        """Map boxes in the output back to their images. It works inside `jit`.

        ```python
        boxes = np.array([[0, 16, 32, 48]])
        restored = images.Letterbox(64).to_original(boxes, sizes=np.array([100, 200]))
        assert restored.tolist() == [[0, 0, 100, 100]]
        ```

        Args:
            boxes: `(x0, y0, x1, y1)` in pixels of the output, such as predictions.
            sizes: The height and the width of each upright image. `Decode(size_field=)`
                puts them in the batch.

        Returns:
            The boxes in pixels of the upright images, and clipped to those.

        Raises:
            ValueError: If the shapes do not fit one another.
        """
        boxes = jnp.asarray(boxes, jnp.float32)
        sizes = jnp.asarray(sizes, jnp.int32)
        is_boxes = boxes.ndim > 1 and boxes.shape[-1] == 4
        if not is_boxes or sizes.shape != (*boxes.shape[:-2], 2):
            raise ValueError(
                "Expected boxes (batch, boxes, 4) and sizes (batch, 2), but got "
                f"{boxes.shape} and {sizes.shape}."
            )
        sizes = jnp.maximum(sizes, 1)  # a row that raised `Skip` has zeros
        scaled, offset = _fitted(sizes, self.size)

        def for_corners(pairs: Array) -> Array:
            return pairs[..., None, (1, 0, 1, 0)].astype(jnp.float32)

        moved = (boxes - for_corners(offset)) * for_corners(sizes) / for_corners(scaled)
        return moved.clip(0, for_corners(sizes))

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, fill=self.fill, label_fill=self.label_fill)

    def _window(self, sizes: Sizes, draws: Draws) -> Window:
        scaled, offset = _fitted(sizes, self.size)
        return window_of_part(sizes, scaled, np.zeros_like(sizes), scaled, offset)

    @property
    def _dali_reads_window(self) -> bool:
        return True

    def _in_dali(self, dali: DaliTools, window: Window, image: Node) -> Node:
        image = resized_in_dali(dali, window, image, self.interpolation)
        return padded_in_dali(dali, window, image, self.size, self.fill)


def _fitted(sizes: AnyArray, size: Size) -> tuple[AnyArray, AnyArray]:
    """Each image's size and place in the output. Integers round alike everywhere."""
    box = np.array(size, np.int32).reshape(*[1] * (sizes.ndim - 1), 2)
    other_sides = sizes[..., ::-1]
    # The length of each side, rounded, if the other one fills the output.
    lengths = (sizes * box[..., ::-1] + other_sides // 2) // other_sides
    scaled = lengths.clip(1, box)
    return scaled, (box - scaled) // 2
