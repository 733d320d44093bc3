"""Moving all of a chunk's label maps, boxes and keypoints with its images."""

from functools import partial

import numpy as np
from jaxtyping import PyTree

from .._core.fields import Fields
from .._core.pool import Pool
from .._core.roles import Role
from .._sources import columns
from ._annotations import Annotator, UnknownFrameError
from ._decoder import Options
from ._faults import Faults


def move_annotations(
    fields: Fields,
    roles: list[Role | None],
    options: Options,
    faults: Faults,
    pool: Pool,
) -> Fields:
    """`fields`, whose images are `ImageColumn`s, with the other roles moved."""
    if set(roles) <= {"image", None}:
        return fields
    _check_sizes(fields, roles, faults)
    recipe = options.recipe
    image = fields.values[roles.index("image")]
    annotator = Annotator(image, recipe, options.annotations)

    values: list[PyTree] = list(fields.values)
    try:
        # Label maps go first, since their shapes can tell which way up the boxes are.
        for at, (name, column) in enumerate(fields.items()):
            if roles[at] == "labels":
                move = partial(_label_map, annotator, options, faults, name, column)
                by_view = zip(*pool.map(move, range(len(column))), strict=True)
                values[at] = recipe.pack([columns.stack(maps) for maps in by_view])
        for at, role in enumerate(roles):
            if role in ("boxes", "keypoints"):
                by_view = annotator.points(role, values[at], set(faults.skipped))
                values[at] = recipe.pack(by_view)
    except UnknownFrameError as error:
        raise ValueError(
            f"EXIF turns the photograph of {faults.sample(error.row)}, and nothing "
            "tells whether its annotations were made before or after that. Pass "
            "`Decode(..., annotations='stored')` if they match the pixels as they "
            "are stored, or 'upright' if they match what a viewer shows."
        ) from None
    return fields.with_values(values)


def _check_sizes(fields: Fields, roles: list[Role | None], faults: Faults) -> None:
    """Annotations describe every image field, so those must share each row's size."""
    places = [at for at, role in enumerate(roles) if role == "image"]
    sizes = np.stack([fields.values[at].headers.sizes for at in places])
    differs = (sizes != sizes[0]).any(axis=(0, 2))
    for row in np.flatnonzero(differs).tolist():
        if row in faults.skipped:
            continue
        found = sorted(set(map(tuple, sizes[:, row].tolist())))
        fault = ValueError(f"annotated images need one size, but these have {found}")
        faults.report(fields.names[places[0]], row, fault)


def _label_map(
    annotator: Annotator,
    options: Options,
    faults: Faults,
    name: str,
    column: np.ndarray,
    row: int,
) -> list[np.ndarray]:
    """One row's label map in each view, or zeros if the row is skipped."""
    value = column[row]
    if row not in faults.skipped:
        try:
            return annotator.label_map(row, value, options.max_pixels, options.exif)
        except UnknownFrameError:
            raise
        except Exception as error:  # Pillow's plugins raise all kinds
            faults.report(name, row, error)
    is_decoded = isinstance(value, np.ndarray) and value.ndim == 2
    dtype = value.dtype if is_decoded else np.int32
    return [np.zeros(view.crop.size, dtype) for view in options.recipe.views]
