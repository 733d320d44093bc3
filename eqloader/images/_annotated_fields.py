"""Moving all of a chunk's maps, boxes and keypoints with its images."""

from functools import partial

import numpy as np
from jaxtyping import PyTree

from .._core.checks import fill_value
from .._core.fields import Fields, describe
from .._core.pool import Pool
from .._core.roles import MAP_ROLES, Role
from .._pixels import per_box
from .._sources import columns
from ._annotations import Annotator, UnknownFrameError
from ._decoder import Decoder
from ._faults import Faults
from ._maps import Map, read_map


def move_annotations(
    fields: Fields,
    roles: list[Role | None],
    decoder: Decoder,
    faults: Faults,
    pool: Pool,
) -> Fields:
    """`fields`, whose images are `ImageColumn`s, with the other roles moved."""
    if set(roles) <= {"image", None}:
        return fields
    _check_sizes(fields, roles, faults)
    recipe = decoder.options.recipe
    image = fields.values[roles.index("image")]
    annotator = Annotator(image, recipe, decoder.options.annotations)

    by_view: dict[int, list[PyTree]] = {}
    try:
        # Maps go first, since their shapes can tell which way up the boxes are.
        for at, (name, column) in enumerate(fields.items()):
            if (role := roles[at]) in MAP_ROLES:
                maps = _MapColumn(name, role, column, decoder, faults)
                by_view[at] = maps.moved(annotator, pool)
        for at, role in enumerate(roles):
            if role in ("boxes", "keypoints"):
                column = fields.values[at]
                by_view[at] = annotator.points(role, column, set(faults.skipped))
    except UnknownFrameError as error:
        raise ValueError(
            f"EXIF turns the photograph of {faults.sample(error.row)}, and nothing "
            "tells whether its annotations were made before or after that. Pass "
            "`Decode(..., annotations='stored')` if they match the pixels as they "
            "are stored, or 'upright' if they match what a viewer shows."
        ) from None

    for at, boxes_at in per_box.owners(fields, roles).items():
        _check_counts(fields, at, boxes_at, faults)
        column = fields.values[at]
        by_view[at] = [per_box.following(column, boxes) for boxes in by_view[boxes_at]]
    values = list(fields.values)
    for at, views in by_view.items():
        values[at] = recipe.pack(views)
    return fields.with_values(values)


def _check_counts(fields: Fields, at: int, boxes_at: int, faults: Faults) -> None:
    own = fields.values[at].lengths
    boxes = fields.values[boxes_at].lengths
    for row in np.flatnonzero(own != boxes).tolist():
        fault = ValueError(f"it has {own[row]} entries for {boxes[row]} boxes")
        faults.report(fields.names[at], row, fault)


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


class _MapColumn:
    """One field of label maps, or of maps of values."""

    def __init__(
        self, name: str, role: str, column: np.ndarray, decoder: Decoder, faults: Faults
    ) -> None:
        self._name = name
        self._role = role
        self._column = column
        self._options = decoder.options
        self._blanks = decoder.blank_maps
        self._faults = faults

    def moved(self, annotator: Annotator, pool: Pool) -> list[np.ndarray]:
        """The column in each view. A row that is skipped has zeros."""
        rows = range(len(self._column))
        by_row = pool.map(partial(self._moved_row, annotator), rows)
        maps = [own or self._zeros(row) for row, own in enumerate(by_row)]
        if len(shapes := {own[0].shape[2:] for own in maps}) > 1:
            raise ValueError(
                f"The maps of {describe(self._name)} differ in their channels, with "
                f"{sorted(shapes)}. Pad that axis to one length in `preprocess`."
            )
        views = [columns.stack(view) for view in zip(*maps, strict=True)]
        if self._role == "labels":
            for view in self._options.recipe.views:
                label_fill = view.crop._traits.label_fill
                dtype = maps[0][0].dtype
                fill_value("`label_fill`", label_fill, dtype, describe(self._name))
        return views

    def _moved_row(self, annotator: Annotator, row: int) -> list[Map] | None:
        is_skipped = row in self._faults.skipped
        if is_skipped and self._name in self._blanks:
            return None
        options = self._options
        try:
            value = self._column[row]
            stored = read_map(self._role, value, options.max_pixels, options.exif)
            if is_skipped:
                moved = None
            else:
                moved = annotator.moved_map(row, stored, self._role)
        except UnknownFrameError:
            raise
        except Exception as error:  # Pillow's plugins raise all kinds
            self._faults.report(self._name, row, error)
            return None
        if self._name not in self._blanks:
            self._blanks[self._name] = stored.values[:0, :0].copy()
        return moved

    def _zeros(self, row: int) -> list[Map]:
        value = self._column[row]
        like = self._blanks.get(self._name)
        if like is None:  # no map of this field has been good yet
            is_decoded = isinstance(value, np.ndarray) and value.ndim > 1
            like = value if is_decoded else np.empty((0, 0), np.int32)
        channels = () if self._role == "labels" else like.shape[2:]
        sizes = [view.crop.size for view in self._options.recipe.views]
        return [np.zeros((*size, *channels), like.dtype) for size in sizes]
