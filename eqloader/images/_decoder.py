"""A `Decode` at work for one loader: fields, broken images and devices."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _fields
from .._batch import Pieces
from .._settings import default_device
from .._sources import columns
from .._workers import SERIAL, Workers
from . import _engines
from ._annotations import Annotator, UnknownFrameError
from ._column import ImageColumn
from ._pillow_engine import PillowEngine
from ._recipe import Recipe

Report = Callable[[str, int, Exception], None]


class Options(NamedTuple):
    """The checked arguments of a `Decode`."""

    recipe: Recipe
    fields: _fields.FrozenFields
    engine: str
    skip: bool
    exif: bool
    annotations: str | None
    max_pixels: int
    decoder_options: Mapping[str, Any]


class Prepared(NamedTuple):
    """A batch whose host work is done. Its images are still `ImageColumn`s."""

    values: list[Any]
    structure: Any
    broken: dict[int, str]  # why each skipped row was skipped


class Decoder:
    """Decodes local rows in groups, each for its own device."""

    def __init__(
        self, options: Options, groups: Sequence[tuple[int, Any]], threads: int
    ) -> None:
        self._options = options
        self._groups, first = [], 0
        for size, device in groups:
            self._groups.append(
                (range(first, first + size), device or default_device())
            )
            first += size
        devices = list({device: None for _, device in self._groups})
        self.engine = _engines.choose(options.engine, devices)
        if self.engine == "pillow":
            self.backend: Any = PillowEngine(options.recipe)
            return

        from ._dali_engine import DaliEngine

        on_gpu = self.engine == "gpu"
        self.backend = DaliEngine(
            options.recipe,
            on_gpu,
            batch_size=max(size for size, _ in groups),
            threads=max(1, threads // len(devices)) if on_gpu else threads,
            decoder_options={
                **(options.decoder_options if on_gpu else {}),
                "adjust_orientation": options.exif,
            },
        )

    def check_key(self, has_key: bool) -> None:
        self._options.recipe.check_key(has_key)

    def prepare(
        self,
        tree: Any,
        rows: np.ndarray,
        seeds: np.ndarray | None,
        files: Sequence[str] | None,
        workers: Workers,
    ) -> Prepared:
        """Read the headers, draw the parameters, and move the annotations."""
        options, broken = self._options, {}
        names, values, structure = _fields.flatten(tree)
        roles = _fields.roles(names, options.fields)

        def sample(row: int) -> str:
            file = "" if files is None else f" ({files[int(rows[row])]})"
            return f"sample {rows[row]}{file}"

        def report(name: str, row: int, error: Exception) -> None:
            message = (
                f"Cannot decode {_fields.describe(name)} of {sample(row)}: {error}."
            )
            if not options.skip:
                hint = "To pass over broken images, use `Decode(..., on_error='skip')`."
                raise ValueError(f"{message} {hint}") from error
            broken.setdefault(row, message)

        for at in (at for at, role in enumerate(roles) if role == "image"):
            limits = options.max_pixels, options.exif
            blame = partial(report, names[at])
            values[at] = ImageColumn(values[at], options.recipe, seeds, *limits, blame)
        try:
            self._annotate(names, values, roles, report, broken, workers)
        except UnknownFrameError as error:
            raise ValueError(
                f"EXIF turns the photograph of {sample(error.row)}, and nothing tells "
                "whether its annotations were made before or after that. Pass "
                "`Decode(..., annotations='stored')` if they match the pixels as they "
                "are stored, or 'upright' if they match what a viewer shows."
            ) from None
        return Prepared(values, structure, broken)

    def _annotate(
        self,
        names: list[str],
        values: list[Any],
        roles: list[Any],
        report: Report,
        broken: dict[int, str],
        workers: Workers,
    ) -> None:
        if set(roles) <= {"image", None}:
            return
        options, recipe = self._options, self._options.recipe
        annotator = Annotator(values[roles.index("image")], recipe, options.annotations)

        columns_of_images = [v for v in values if isinstance(v, ImageColumn)]
        for row, headers in enumerate(
            zip(*(c.headers for c in columns_of_images), strict=True)
        ):
            if row not in broken and len(sizes := {h.size for h in headers}) > 1:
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
            maps = workers.map(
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

    def run(self, prepared: Prepared, workers: Workers) -> tuple[Any, dict[int, str]]:
        """The batch, with a list of each group's pixels for each image field."""

        def decode(column: ImageColumn) -> Any:
            if self.engine == "gpu":  # the GPUs work side by side
                pieces = workers.map(
                    lambda g: self.backend(column, *g, SERIAL), self._groups
                )
            else:
                pieces = [
                    self.backend(column, *group, workers) for group in self._groups
                ]
            return self._options.recipe.pack(
                [Pieces(view) for view in zip(*pieces, strict=True)]
            )

        values = [
            decode(v) if isinstance(v, ImageColumn) else v for v in prepared.values
        ]
        return prepared.structure.unflatten(values), prepared.broken
