"""What every engine offers."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

import jax

from ..._core.pool import Pool
from ..._core.settings import Device
from .._column import ImageColumn
from .._recipe import Recipe
from .device_queues import DeviceQueues

INSTALL_DALI = (
    "Install eqloader's `dali` extra, or `cuda12` or `cuda13` on a GPU. DALI is for "
    "Linux only."
)

Views = list[jax.Array]  # the pixels of one group, in each view of the recipe


class Group(NamedTuple):
    """Consecutive rows of a column that are decoded together, for one device."""

    rows: range
    device: Device


class Setup(NamedTuple):
    """What an engine is made from.

    Attributes:
        recipe: The operations.
        groups: How every column is divided.
        threads: The user's `threads`, or `None` for the engine's own default.
        overlap: Whether a batch may start before the one before it is finished.
        exif: Whether images are turned upright.
        region_decoding: Whether the decoder is asked for the planned region alone. With
            `None`, the engine chooses.
        gpu_options: Arguments for DALI's GPU decoder.
    """

    recipe: Recipe
    groups: Sequence[Group]
    threads: int | None
    overlap: bool
    exif: bool
    region_decoding: bool | None
    gpu_options: Mapping[str, object]


class Engine(Protocol):
    """Turns a column of planned images into pixels on the devices."""

    name: str

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Views]]:
        """Each group's pixels. Only a GPU's may still be unfinished on return."""
        ...
