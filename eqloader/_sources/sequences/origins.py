"""What all views of windows share: the way back to where each was cut."""

import abc

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from ..._core.messages import warn
from ..base import Indices, Source
from ..columns import listed
from ..views.lookup import PADDING, batch_indices
from .grid import Corners

_SHOWN = 8


class Windows(Source):
    """Windows of a dataset. `windows` returns these. It is read like any `Source`.

    Attributes:
        too_short: The samples in which no window fits, or the first rows of such
            groups.
    """

    too_short: Indices = np.zeros(0, np.int64)

    @abc.abstractmethod
    def _origins(self, indices: Indices) -> tuple[Indices, Corners]:
        """`rows` and `corners`, for a vector of indices that are in range."""

    def rows(self, indices: ArrayLike) -> Int[np.ndarray, "..."]:
        """Find the sample or the row of the dataset that each window starts in.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            The dataset's index for each. `-1`, which marks padding, stays `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        return self._traced(indices)[0]

    def corners(self, indices: ArrayLike) -> Int[np.ndarray, "... axes"]:
        """Find where each window starts, within its sample, group or long array.

        Args:
            indices: Indices into this view, such as `batch.indices`.

        Returns:
            For each, a number for every axis that is cut. For padding, they are `-1`.

        Raises:
            IndexError: If an index is out of range, and is not `-1`.
        """
        return self._traced(indices)[1]

    def _traced(self, indices: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        indices = batch_indices(indices, len(self))
        is_padding = indices.ravel() == PADDING
        rows, corners = self._origins(np.where(is_padding, 0, indices.ravel()))
        rows = np.where(is_padding, PADDING, rows)
        corners = np.where(is_padding[:, None], PADDING, corners)
        axes = corners.shape[1]
        return rows.reshape(indices.shape), corners.reshape(*indices.shape, axes)


def report_too_short(
    too_short: Indices, count: int, kind: str, size: object, fix: str
) -> None:
    """Warn of the `kind`, of which there are `count`, that give no window."""
    if len(too_short) == count:
        raise ValueError(
            f"A window of {size} is longer than all {count:,} {kind}. {fix}"
        )
    if len(too_short) > 0:
        warn(
            f"No window of {size} fits in {len(too_short):,} of the {count:,} {kind}, "
            f"so they are left out. The view's `too_short` has them: "
            f"{listed(too_short, _SHOWN)}."
        )
