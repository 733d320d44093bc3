"""The last operations, which give pixels the form that a model takes."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ..._core.checks import mean_and_std, one_of
from .._draws import Draws
from .._kernels import Table
from .base import (
    UNMOVED,
    WHITE,
    AbstractEdit,
    DaliTools,
    FedParameters,
    Matrices,
    Node,
    Parameters,
    Size,
    Step,
    Traits,
    one_step,
)

_HWC_TO_CHW = (2, 0, 1)


class Normalize(AbstractEdit):
    """Gives `(pixel / 255 - mean) / std`, like `ToTensor` and then `Normalize`.

    Only `RandomErasing`, `Custom` and `ChannelsFirst` may follow it.

    ```python
    imagenet = images.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ```

    Args:
        mean: One number, or one for each channel, on the scale from 0 to 1.
        std: Likewise.
        dtype: float32, float16 or bfloat16.

    Raises:
        ValueError: If a mean or a `std` is above 1, a `std` is not positive, or the
            dtype is none of those.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: str

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        dtype: DTypeLike = "float32",
    ) -> None:
        self.mean, self.std = mean_and_std(mean, std)
        if max(*self.mean, *self.std) > 1:
            raise ValueError(
                "`mean` and `std` are on the scale from 0 to 1: divide them by 255."
            )
        name = jnp.dtype(dtype).name
        self.dtype = one_of("dtype", name, "float32", "float16", "bfloat16")

    @property
    def _traits(self) -> Traits:
        return Traits(
            is_random=False,
            needs_bytes=True,
            per_channel=(self.mean, self.std),
            new_dtype=self.dtype,
            writes_any_layout=True,
        )

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        # DALI has no bfloat16, and few of its operators take float16. Where it has to
        # give float32 instead, the engine casts the result in JAX.
        dtype = dali.types.DALIDataType.FLOAT
        if dali.is_last and self.dtype == "float16":
            dtype = dali.types.DALIDataType.FLOAT16

        def normalize(image: Node) -> Node:
            return dali.fn.crop_mirror_normalize(
                image,
                mean=[WHITE * mean for mean in self.mean],
                std=[WHITE * std for std in self.std],
                dtype=dtype,
                output_layout=dali.layout,
            )

        return one_step(normalize)

    def _table(self, channels: int) -> Table:
        """Its form on the host, where looking up is as fast for every dtype."""
        levels = np.tile(np.arange(WHITE + 1) / WHITE, (channels, 1))
        mean, std = (np.array(own)[:, None] for own in (self.mean, self.std))
        return ((levels - mean) / std).astype(self.dtype)

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED


class ChannelsFirst(AbstractEdit):
    """Turns HWC into the CHW that Equinox's convolutions take. It comes last.

    Label maps have no channels, and stay as they are.
    """

    @property
    def _traits(self) -> Traits:
        return Traits(is_random=False, new_layout="CHW")

    def _draw(self, draws: Draws, size: Size) -> Parameters:
        return {}

    def _in_dali(self, dali: DaliTools, drawn: FedParameters) -> list[Step]:
        return one_step(lambda image: dali.fn.transpose(image, perm=_HWC_TO_CHW))

    def _move_coordinates(self, drawn: Parameters, size: Size) -> Matrices:
        return UNMOVED
