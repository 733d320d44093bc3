"""A field of images, with one image in each row or with a stack of frames."""

import dataclasses
from collections.abc import Sized
from concurrent.futures import Future

import numpy as np

from .._core.batch import Padded
from .._core.fields import describe
from .._pixels.files import Encoded
from .._pixels.roles import values_of
from .._sources.columns import objects
from ._column import ImageColumn
from ._engines.base import Decoded


@dataclasses.dataclass
class ImageField:
    """The frames of a stack are decoded as so many columns, from one seed.

    Attributes:
        columns: One, or one for each step of a stack.
        is_stack: Whether the field has an axis of steps.
        padding: That of the steps, if the field is a `Padded`.
        started: For each column that an engine has begun, each group's pixels.
    """

    columns: list[ImageColumn]
    is_stack: bool
    padding: np.ndarray | None
    started: list[list[Future[Decoded]]] = dataclasses.field(default_factory=list)


def steps_of(name: str, column: np.ndarray | Padded) -> dict[str, np.ndarray]:
    """A column for each step of a column of stacks, with a name for messages."""
    stacks = values_of(column)
    if stacks.ndim == 1:  # their frames differ in size, or are files in lists
        counts = {len(own) if isinstance(own, Sized) else 0 for own in stacks}
        if len(counts) > 1 or 0 in counts or isinstance(stacks[0], Encoded):
            raise ValueError(
                f"With the role 'frames', {describe(name)} needs the same number of "
                "images in every sample. Cut them with `eql.windows`."
            )
        steps = [objects([own[n] for own in stacks]) for n in range(counts.pop())]
    else:
        steps = stacks.swapaxes(0, 1)
    return {f"{name}[{number}]": own for number, own in enumerate(steps)}
