"""`Views`."""

from collections.abc import Sequence

import equinox as eqx

from .base import AbstractCrop
from .given import OperationLike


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
