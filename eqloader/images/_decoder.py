"""A `Decode` at work for one loader: what its stages keep from run to run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._core.buffers import Buffers
from .._core.settings import Device, default_device
from .._pixels.roles import FrozenRoles
from .._sources.meanings import Meanings, are_upright
from .._sources.pictures import palette_of
from ._column import HeaderReader
from ._engines.base import DecodeGroup, Setup
from ._engines.choice import make_engine
from ._recipe import Recipe


class DecodeOptions(NamedTuple):
    """The checked arguments of a `Decode`."""

    recipe: Recipe
    fields: FrozenRoles
    engine: str
    skip: bool
    exif: bool
    annotations: str | None
    max_pixels: int
    region_decoding: bool | None
    gpu_options: Mapping[str, object]
    size_field: str | None
    own_crops: bool


class Decoder:
    """An engine for this process's rows, and what is known of the dataset's images.

    Args:
        options: Those of the `Decode`.
        groups: For each group of rows, their numbers in the global batch and their
            device.
        threads: The user's `threads`, if given.
        overlap: Whether a batch may start before the one before it is finished.
        length: The dataset's length, if an index always gives the same bytes. Each
            header is then read only once.
        file_names: The name of each sample, for messages.
        meanings: Those of the fields.

    Attributes:
        palettes: The colours of each field that holds indices into a palette.
        roles: What the user and the dataset say of the fields.
        buffers: The memory for maps and masks.
        blank_maps: For each field of maps, an empty map of its dtype and channels.
    """

    def __init__(
        self,
        options: DecodeOptions,
        groups: Sequence[tuple[range, Device | None]],
        *,
        threads: int | None = None,
        overlap: bool = False,
        length: int | None = None,
        file_names: Sequence[str] | None = None,
        meanings: Meanings | None = None,
    ) -> None:
        if are_upright(meanings or {}):
            if options.annotations == "stored" or not options.exif:
                raise ValueError(
                    "This dataset's boxes fit its photographs once EXIF has turned "
                    "them. Leave `annotations=` and `exif=` out."
                )
            options = options._replace(annotations="upright")
        self.palettes = {
            name: palette_of(own.palette)
            for name, own in (meanings or {}).items()
            if own.palette
        }
        self.roles = options.fields.knowing(meanings or {})
        self.options = options
        self.file_names = file_names
        self.buffers = Buffers()
        self.blank_maps: dict[str, np.ndarray] = {}
        self._length = length
        self._header_readers: dict[str, HeaderReader] = {}
        setup = Setup(
            options.recipe,
            _end_to_end(groups),
            threads,
            overlap,
            options.exif,
            options.region_decoding,
            options.gpu_options,
        )
        self.engine = make_engine(options.engine, setup)

    def header_reader(self, field: str) -> HeaderReader:
        thorough = self.engine.name != "gpu"  # it would hold a GPU up
        fresh = HeaderReader(
            self.options.max_pixels, self.options.exif, self._length, thorough
        )
        return self._header_readers.setdefault(field, fresh)


def _end_to_end(groups: Sequence[tuple[range, Device | None]]) -> list[DecodeGroup]:
    """Where the groups lie in a chunk, which holds them end to end."""
    placed = []
    first = 0
    for rows, device in groups:
        placed.append(
            DecodeGroup(range(first, first + len(rows)), device or default_device())
        )
        first += len(rows)
    return placed
