"""Drawing every class equally often."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int32, PRNGKeyArray
from numpy.typing import ArrayLike

from ..._core.checks import has_fractions
from .arguments import read_vector
from .protocol import AbstractShippedSampler
from .weighted import Weighted


class ClassBalanced(AbstractShippedSampler):
    """Draws samples with replacement, so that every class is equally likely.

    It is a `Sampler`, for a loader's `sampler=`. Build it outside `jit`.

    ```python
    data = {"x": np.arange(100), "label": np.arange(100) // 90}
    loader = eql.Dataloader(data, 8, sampler=eql.ClassBalanced(data["label"]))
    ```

    Args:
        labels: The class of each sample, such as `store["label"]`. Classes are whole
            numbers or text.
        epoch_length: The number of draws in an epoch. By default, `len(labels)`.

    Raises:
        TypeError: If `labels` is traced, or `epoch_length` is not a whole number.
        ValueError: If `labels` is empty, is not a vector or holds fractions or NaN, or
            `epoch_length` is out of range.
    """

    _weighted: Weighted
    epoch_length: int = eqx.field(static=True)

    def __init__(self, labels: ArrayLike, *, epoch_length: int | None = None) -> None:
        labels = read_vector("labels", labels)
        if has_fractions(labels):
            raise ValueError(
                "`labels` holds fractions or NaN, which are not classes. To weight "
                "samples by a number, use `Weighted`."
            )
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self._weighted = Weighted(1 / counts[classes], epoch_length=epoch_length)
        self.epoch_length = self._weighted.epoch_length

    def __call__(
        self, key: PRNGKeyArray, epoch: Int32[Array, ""], positions: Int32[Array, " n"]
    ) -> Int32[Array, " n"]:
        """Draw the samples at some positions of an epoch, as `Sampler` describes.

        Args:
            key: A threefry key, which is the same in every epoch.
            epoch: The epoch, counted from 0.
            positions: Places in the epoch, each from 0 to `epoch_length - 1`.

        Returns:
            The dataset index at each position.
        """
        return self._weighted(key, epoch, positions)

    def _dataset_length(self) -> int:
        return self._weighted._dataset_length()
