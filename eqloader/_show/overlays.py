"""Drawing a sample's label maps, boxes and keypoints over its picture."""

import colorsys
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw

from .._core.batch import Padded
from .._core.fields import Fields, describe
from .._core.roles import FrozenRoles, Role, roles_of
from .._pixels import files
from .._pixels.files import UPRIGHT
from .._pixels.headers import MAX_PIXELS, Header
from ..images._maps import read_map

# The names that `pack` gives.
_USUAL_ROLES: dict[str, Role] = {
    "segments": "labels",
    "boxes": "boxes",
    "box_labels": "per_box",
}
_DRAWN_ROLES = ("labels", "boxes", "keypoints")

_OPACITY = 128  # of a label map, from 0 to 255
_LINE_WIDTH = 2
_DOT_RADIUS = 2
_HUE_STEP = 0.381966  # the golden angle, which keeps near classes apart


class Photo(NamedTuple):
    """A picture as it is stored, perhaps at a smaller scale.

    Attributes:
        image: The pixels.
        size: The height and the width that its annotations count in.
        orientation: Its EXIF orientation.
    """

    image: Image.Image
    size: tuple[int, int]
    orientation: int = UPRIGHT

    def upright(self) -> "Photo":
        size = Header(self.size, self.orientation, ordinary=False).size
        return Photo(files.upright(self.image, self.orientation), size)


class Overlays:
    """What is drawn over each picture.

    Args:
        first: The first sample.
        given: The user's roles. Without them, usual names count if their shapes fit.
    """

    def __init__(self, first: Fields, given: FrozenRoles) -> None:
        if given is None:
            usual = [name for name in _USUAL_ROLES if name in first]
            pairs = [(name, _USUAL_ROLES[name]) for name in usual]
            self._roles = {n: role for n, role in pairs if _fits(role, first[n])}
        else:
            roles = zip(first.names, roles_of(first.names, given), strict=True)
            self._roles = {name: role for name, role in roles if role is not None}

    def __bool__(self) -> bool:
        return any(role in _DRAWN_ROLES for role in self._roles.values())

    def named(self, role: Role) -> list[str]:
        return [name for name, own in self._roles.items() if own == role]

    def draw(self, photo: Photo, sample: Fields, frame: str) -> Image.Image:
        """The upright picture with its annotations, which match it in `frame`."""
        maps = [_label_map(name, sample[name]) for name in self.named("labels")]
        if maps and photo.size != photo.upright().size:  # then the map's shape tells
            frame = "stored" if maps[0].shape == photo.size else "upright"
        if frame == "upright":
            photo = photo.upright()

        image = photo.image.copy()
        for labels in maps:
            _tint(image, labels)
        height, width = photo.size
        scale = np.array([image.width / width, image.height / height])
        pen = ImageDraw.Draw(image)
        for name in self.named("boxes"):
            for place, box in _real_items(name, sample[name], "boxes"):
                corners = np.sort(box.reshape(2, 2), axis=0) * scale
                colour = _colour(self._class_of(sample, place))
                pen.rectangle(corners.ravel().tolist(), None, colour, _LINE_WIDTH)
        for name in self.named("keypoints"):
            for place, points in _real_items(name, sample[name], "keypoints"):
                for centre in points[..., :2].reshape(-1, 2) * scale:
                    pen.circle(centre.tolist(), _DOT_RADIUS, _colour(place))
        return files.upright(image, photo.orientation)

    def _class_of(self, sample: Fields, place: int) -> int:
        """What picks a box's colour: its first whole number, or else its place."""
        for name in self.named("per_box"):
            entries = np.asarray(_values(sample[name]))
            if (
                entries.ndim == 1
                and entries.dtype.kind in "iu"
                and place < len(entries)
            ):
                return int(entries[place])
        return place


def _values(field: Any) -> Any:
    return field.values if isinstance(field, Padded) else field


def _fits(role: str, field: Any) -> bool:
    if isinstance(field, bytes):
        return role == "labels"
    values = np.asarray(_values(field), object if isinstance(field, list) else None)
    if role == "labels":
        return values.ndim == 2
    if role == "per_box" or values.size == 0:
        return True
    lengths = (4,) if role == "boxes" else (2, 3)
    return values.ndim > 0 and values.shape[-1] in lengths


def _real_items(
    name: str, field: Any, role: str
) -> list[tuple[int, Float[np.ndarray, "..."]]]:
    """The boxes or the points that are not padding, each with its place."""
    if not _fits(role, field):
        raise ValueError(
            f"Cannot draw {describe(name)} as {role}: it has the shape "
            f"{np.shape(_values(field))}."
        )
    values = np.asarray(_values(field), float)
    if values.size == 0:
        return []
    items = values.reshape(-1, 4) if role == "boxes" else np.atleast_2d(values)
    is_real = np.isfinite(items).reshape(len(items), -1).all(axis=1)
    if isinstance(field, Padded):
        is_real &= ~field.padding
    return [(place, items[place]) for place in np.flatnonzero(is_real).tolist()]


def _label_map(name: str, value: Any) -> np.ndarray:
    try:
        return read_map("labels", value, MAX_PIXELS, exif=False).values
    except ValueError as error:
        raise ValueError(f"Cannot draw {describe(name)}: {error}.") from None


def _tint(image: Image.Image, labels: np.ndarray) -> None:
    """Colour every class but 0, which is the background."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(image.size[::-1], labels.shape, strict=True)
    )
    shrunk = labels[rows][:, columns]
    classes, places = np.unique(shrunk, return_inverse=True)
    colours: UInt8[np.ndarray, "classes 3"]
    colours = np.array([_colour(int(number)) for number in classes], np.uint8)
    opacity = np.where(shrunk == 0, 0, _OPACITY).astype(np.uint8)
    image.paste(Image.fromarray(colours[places]), mask=Image.fromarray(opacity))


def _colour(number: int) -> tuple[int, ...]:
    shares = colorsys.hsv_to_rgb(number * _HUE_STEP % 1, 1, 1)
    return tuple(round(255 * share) for share in shares)
