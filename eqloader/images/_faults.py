"""What happens when an image is broken."""

from collections.abc import Sequence

import numpy as np

from .._core.fields import describe


class NoImageError(TypeError):
    """A value is neither a file nor pixels. Only an array may be skipped for that."""

    def __init__(self, clause: str, is_array: bool = True) -> None:
        super().__init__(clause)
        self.is_array = is_array


class Faults:
    """The broken images of one chunk.

    Args:
        indices: The dataset index of each row.
        file_names: The name of each sample of the dataset, if they have names.
        skip: Whether a broken image is noted, in place of raising an error.
        things: What a message calls them.

    Attributes:
        skipped: Why a row is skipped, for each row that is.
    """

    def __init__(
        self,
        indices: np.ndarray,
        file_names: Sequence[str] | None,
        skip: bool,
        things: str = "images",
    ) -> None:
        self._things = things
        self.skipped: dict[int, str] = {}
        self._indices = indices
        self._file_names = file_names
        self._skip = skip

    def sample(self, row: int) -> str:
        """How a message refers to the sample in `row`."""
        index = int(self._indices[row])
        if self._file_names is None:
            return f"sample {index}"
        return f"sample {index} ({self._file_names[index]})"

    def report(self, field: str, row: int, error: Exception) -> None:
        """Raise, or note that `row` is skipped."""
        if isinstance(error, MemoryError):  # that is not the image's fault
            raise error
        if row in self.skipped:
            return
        message = f"Cannot decode {describe(field)} of {self.sample(row)}: {error}."
        if isinstance(error, NoImageError) and not (self._skip and error.is_array):
            raise TypeError(message) from None
        if not self._skip:
            option = "`Decode(..., on_error='skip')`"
            hint = f"To pass over broken {self._things}, use {option}."
            raise ValueError(f"{message} {hint}") from error
        self.skipped[row] = message
