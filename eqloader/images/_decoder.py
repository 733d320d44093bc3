"""A `Decode` at work for one loader: fields, broken images and devices."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.batch import Pieces
from .._core.fields import (
    Fields,
    describe,
)
from .._core.pool import Pool
from .._core.roles import FrozenRoles, roles_of
from .._core.settings import default_device
from .._sources import columns
from ._annotations import Annotator, UnknownFrameError
from ._column import ImageColumn
from ._engines.base import Group, Setup, Views
from ._engines.choice import make_engine
from ._engines.device_queues import DeviceQueues
from ._header_table import HeaderReader
from ._recipe import Recipe

Report = Callable[[str, int, Exception], None]


class Options(NamedTuple):
    """The checked arguments of a `Decode`."""

    recipe: Recipe
    fields: FrozenRoles
    engine: str
    skip: bool
    exif: bool
    annotations: str | None
    max_pixels: int
    region_decoding: bool
    gpu_options: Mapping[str, Any]


class Prepared(NamedTuple):
    """A batch whose host work is done. Its images are still `ImageColumn`s."""

    values: list[Any]
    structure: Any
    broken: dict[int, str]  # why each skipped row was skipped


class Started(NamedTuple):
    """A batch that the engine is working on."""

    prepared: Prepared
    pixels: dict[int, list[Future[Views]]]  # each group's, by the field's position


class Decoder:
    """Decodes local rows in groups, each for its own device.

    Args:
        options: Those of the `Decode`.
        groups: The number of rows in each group, and its device.
        threads: The user's `threads`, if given.
        overlap: Whether a batch may start before the one before it is finished.
        length: The dataset's length, if an index always gives the same bytes. Each
            header is then read only once.
    """

    def __init__(
        self,
        options: Options,
        groups: Sequence[tuple[int, Any]],
        threads: int | None = None,
        overlap: bool = False,
        length: int | None = None,
    ) -> None:
        self._options = options
        self._length = length
        self._header_readers: dict[str, HeaderReader] = {}
        placed = []
        first = 0
        for size, device in groups:
            placed.append(Group(range(first, first + size), device or default_device()))
            first += size
        setup = Setup(
            options.recipe,
            placed,
            threads,
            overlap,
            options.exif,
            options.region_decoding,
            options.gpu_options,
        )
        self.engine = make_engine(options.engine, setup)

    def check_key(self, has_key: bool) -> None:
        self._options.recipe.check_key(has_key)

    def prepare(
        self,
        tree: Any,
        rows: np.ndarray,
        seeds: np.ndarray | None,
        files: Sequence[str] | None,
        pool: Pool,
    ) -> Prepared:
        """Read the headers, draw the parameters, and move the annotations."""
        options, broken = self._options, {}
        flat = Fields.of(tree)
        names, values, structure = flat.names, flat.values, flat.structure
        roles = roles_of(names, options.fields)

        def sample(row: int) -> str:
            file = "" if files is None else f" ({files[int(rows[row])]})"
            return f"sample {rows[row]}{file}"

        def report(name: str, row: int, error: Exception) -> None:
            message = f"Cannot decode {describe(name)} of {sample(row)}: {error}."
            if not options.skip:
                hint = "To pass over broken images, use `Decode(..., on_error='skip')`."
                raise ValueError(f"{message} {hint}") from error
            broken.setdefault(row, message)

        for at in (at for at, role in enumerate(roles) if role == "image"):
            values[at] = ImageColumn(
                values[at],
                rows,
                seeds,
                options.recipe,
                self._header_reader(names[at]),
                partial(report, names[at]),
            )
        try:
            self._annotate(names, values, roles, report, broken, pool)
        except UnknownFrameError as error:
            raise ValueError(
                f"EXIF turns the photograph of {sample(error.row)}, and nothing tells "
                "whether its annotations were made before or after that. Pass "
                "`Decode(..., annotations='stored')` if they match the pixels as they "
                "are stored, or 'upright' if they match what a viewer shows."
            ) from None
        return Prepared(values, structure, broken)

    def _header_reader(self, name: str) -> HeaderReader:
        fresh = HeaderReader(self._options.max_pixels, self._options.exif, self._length)
        return self._header_readers.setdefault(name, fresh)

    def _annotate(
        self,
        names: list[str],
        values: list[Any],
        roles: list[Any],
        report: Report,
        broken: dict[int, str],
        pool: Pool,
    ) -> None:
        if set(roles) <= {"image", None}:
            return
        options, recipe = self._options, self._options.recipe
        annotator = Annotator(values[roles.index("image")], recipe, options.annotations)

        columns_of_images = [v for v in values if isinstance(v, ImageColumn)]
        all_sizes = np.stack([column.headers.sizes for column in columns_of_images])
        for row in np.flatnonzero(
            (all_sizes != all_sizes[0]).any(axis=(0, 2))
        ).tolist():
            if row not in broken:
                sizes = set(map(tuple, all_sizes[:, row].tolist()))
                fault = (
                    f"annotated images need one size, but these have {sorted(sizes)}"
                )
                report(names[roles.index("image")], row, ValueError(fault))

        def label_map(name: str, column: np.ndarray, row: int) -> list[np.ndarray]:
            try:
                if row not in broken:
                    return annotator.label_map(
                        row, column[row], options.max_pixels, options.exif
                    )
            except (UnknownFrameError, MemoryError):
                raise
            except Exception as error:
                report(name, row, error)
            dtype = (
                column[row].dtype if getattr(column[row], "ndim", 1) == 2 else "int32"
            )
            return [np.zeros(view.crop.size, dtype) for view in recipe.views]

        # Label maps go first, since their shapes can tell which way up the boxes are.
        for at in (at for at, role in enumerate(roles) if role == "labels"):
            maps = pool.map(
                partial(label_map, names[at], values[at]), range(len(values[at]))
            )
            values[at] = recipe.pack(
                [columns.stack(view) for view in zip(*maps, strict=True)]
            )
        for at, role in enumerate(roles):
            if role in ("boxes", "keypoints"):
                values[at] = recipe.pack(
                    annotator.points(role, values[at], set(broken))
                )

    def start(self, prepared: Prepared, pool: Pool, queues: DeviceQueues) -> Started:
        """Give the images to the engine. A GPU works on after this has returned."""
        pixels = {
            at: self.engine.start(value, pool, queues)
            for at, value in enumerate(prepared.values)
            if isinstance(value, ImageColumn)
        }
        return Started(prepared, pixels)

    def collect(self, started: Started) -> tuple[Any, dict[int, str]]:
        """Wait for the batch. Also returns why each skipped row was skipped."""
        values, structure, broken = started.prepared
        values = list(values)
        for at, futures in started.pixels.items():
            by_view = zip(*[future.result() for future in futures], strict=True)
            values[at] = self._options.recipe.pack([Pieces(view) for view in by_view])
        return structure.unflatten(values), broken
