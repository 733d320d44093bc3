"""Leaving a sample out, from users' code."""

import dataclasses
from collections.abc import Sequence

from .messages import printable


class Skip(Exception):
    """Raise it in `__getitem__`, `preprocess` or `map` to leave a sample out.

    The sample's row becomes padding, so the other rows and the steps stay as they are.
    The loader warns once of the sample, and lists it in `stats().skipped`.

    ```python
    def check(sample):
        if np.isnan(sample):
            raise eql.Skip("the sensor was off")
        return sample

    loader = eql.Dataloader(np.array([1.0, 2.0, 3.0]), 3, preprocess=check)
    ```

    Args:
        reason: What the warning says.
    """

    __module__ = "eqloader"  # for tracebacks

    def __init__(self, reason: object = "") -> None:
        super().__init__(reason)


@dataclasses.dataclass(frozen=True)
class Skipped:
    """What takes the place of a sample that raised `Skip`. It holds no traceback."""

    reason: str

    def message(self, index: int) -> str:
        reason = printable(self.reason).rstrip(".")
        if not reason:
            return f"Sample {index} raised `Skip`."
        return f"Sample {index} raised `Skip`: {reason}."

    def error(self, index: int) -> Skip:
        """For a reader that has no padding to give."""
        error = Skip(self.reason)
        error.add_note(
            f"Raised while reading sample {index}. Only a data loader turns that into "
            "padding. Here, leave the sample out with `eql.subset`."
        )
        return error


def skipped_rows(samples: Sequence[object]) -> dict[int, Skipped]:
    if Skipped not in set(map(type, samples)):
        return {}
    return {row: own for row, own in enumerate(samples) if isinstance(own, Skipped)}
