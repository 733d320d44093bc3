"""Drawing a batch: its annotations over its images, and those in a grid."""

import colorsys
import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageFont

from .._core.batch import Padded
from .._core.fields import Fields, describe
from .._core.messages import printable, warn
from .._pixels import files
from .._pixels.files import UPRIGHT
from .._pixels.headers import MAX_PIXELS, Header
from .._pixels.roles import USUAL_ROLES, FrozenRoles, Role
from ..images._maps import StoredMap, frame_told_by, read_map

_DRAWN_ROLES = ("labels", "boxes", "keypoints")

_OPACITY = 128  # of a label map, from 0 to 255
_LINE_WIDTH = 2
_DOT_RADIUS = 2
_HUE_STEP = 0.381966  # the golden angle, which keeps near classes apart
# The grid's measures, in pixels.
_GAP = 6
_CAPTION_HEIGHT = 18
_CAPTION_MARGIN = 2
_FONT_SIZE = 12

_PIXELS_ACROSS = 896  # of the pictures in one row
_MAX_CAPTION_CHARACTERS = 60  # more than a tile has room for
_ELLIPSIS = "..."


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

    def header(self) -> Header:
        return Header(self.size, self.orientation, ordinary=False)

    def upright(self) -> "Photo":
        size = self.header().size
        return Photo(files.upright(self.image, self.orientation), size)


class Overlays:
    """What is drawn over each picture.

    Args:
        first: The first sample.
        given: The user's roles. Without them, the usual names count where they fit.
        image: The field that is drawn. Of several views, only its own fields count.
    """

    def __init__(self, first: Fields, given: FrozenRoles, image: str) -> None:
        self._are_guesses = not given.stated
        if self._are_guesses:
            self._roles = {n: role for n, role in USUAL_ROLES.items() if n in first}
            return
        roles = zip(first.names, given.of_names(first.names), strict=True)
        self._roles = {
            name: role
            for name, role in roles
            if role is not None and _view_of(name) in ("", _view_of(image))
        }

    def __bool__(self) -> bool:
        return any(role in _DRAWN_ROLES for role in self._roles.values())

    def named(self, role: Role) -> list[str]:
        return [name for name, own in self._roles.items() if own == role]

    @contextlib.contextmanager
    def _drawing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, OSError) as error:
            message = f"Cannot draw {describe(name)}: {printable(error)}."
            if not self._are_guesses:
                raise ValueError(message) from None
            del self._roles[name]
            warn(f"{message} It is left out.")

    def draw(self, photo: Photo, sample: Fields, frame: str) -> Image.Image:
        """The upright picture with its annotations, which match it in `frame`."""
        photo = photo._replace(image=photo.image.copy())
        for name in self.named("labels"):
            with self._drawing(name):
                labels = read_map("labels", sample[name], MAX_PIXELS, exif=True)
                frame = frame_told_by(labels, photo.header()) or frame
                photo = _tinted(photo, labels, frame)
        if frame == "upright":
            photo = photo.upright()

        height, width = photo.size
        scale = np.array([photo.image.width / width, photo.image.height / height])
        pen = ImageDraw.Draw(photo.image)
        for name in self.named("boxes"):
            with self._drawing(name):
                for place, box in _real_items(sample[name], "boxes"):
                    corners = np.sort(box.reshape(2, 2), axis=0) * scale
                    colour = _colour(self._class_of(sample, place))
                    pen.rectangle(corners.ravel().tolist(), None, colour, _LINE_WIDTH)
        for name in self.named("keypoints"):
            with self._drawing(name):
                for place, points in _real_items(sample[name], "keypoints"):
                    joints = points.reshape(-1, points.shape[-1])
                    for centre in joints[joints[:, 2:].all(axis=1), :2] * scale:
                        pen.circle(centre.tolist(), _DOT_RADIUS, _colour(place))
        return photo.upright().image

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


def _view_of(name: str) -> str:
    """The number that `Views` has added to a field's name, if any."""
    parent, _, last = name.rpartition(".")
    return last if parent and last.isdigit() else ""


def _real_items(field: Any, role: str) -> list[tuple[int, Float[np.ndarray, "..."]]]:
    """The boxes or the points that are not padding, each with its place."""
    values = np.asarray(_values(field), float)
    if values.size == 0:
        return []
    lengths = (4,) if role == "boxes" else (2, 3)
    if values.ndim == 0 or values.shape[-1] not in lengths:
        raise ValueError(f"{role} cannot have the shape {values.shape}")
    items = values.reshape(-1, 4) if role == "boxes" else np.atleast_2d(values)
    is_real = np.isfinite(items).reshape(len(items), -1).all(axis=1)
    if isinstance(field, Padded):
        is_real &= ~field.padding
    return [(place, items[place]) for place in np.flatnonzero(is_real).tolist()]


def _tinted(photo: Photo, labels: StoredMap, frame: str) -> Photo:
    """`photo` under a label map, in the orientation that it had."""
    orientation = labels.orientation
    if orientation == UPRIGHT and frame == "stored":
        orientation = photo.orientation
    classes = Image.fromarray(labels.values.astype(np.int32))
    upright_labels = np.asarray(files.upright(classes, orientation))
    upright = photo.upright()
    if upright_labels.shape != upright.size:
        raise ValueError(
            f"its shape is {upright_labels.shape}, and its image's {upright.size}"
        )
    _tint(upright.image, upright_labels)
    return photo._replace(image=files.as_stored(upright.image, photo.orientation))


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


def grid_of(
    pictures: list[Image.Image], captions: list[str], side: int, height: int
) -> Image.Image:
    """Lay out pictures that are at most `side` wide and `height` high."""
    across = min(_PIXELS_ACROSS // side, len(pictures))
    down = math.ceil(len(pictures) / across)
    cell_width = side + _GAP
    cell_height = height + _CAPTION_HEIGHT + _GAP
    size = (_GAP + across * cell_width, _GAP + down * cell_height)
    grid = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(grid)
    font = ImageFont.load_default(_FONT_SIZE)
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        cells_above, cells_before = divmod(number, across)
        left = _GAP + cells_before * cell_width
        top = _GAP + cells_above * cell_height
        margins = ((side - picture.width) // 2, (height - picture.height) // 2)
        grid.paste(picture, (left + margins[0], top + margins[1]))
        caption = " ".join(caption[:_MAX_CAPTION_CHARACTERS].split())
        while draw.textlength(caption, font) > side:
            caption = caption[: -len(_ELLIPSIS) - 1] + _ELLIPSIS
        draw.text((left, top + height + _CAPTION_MARGIN), caption, "black", font)
    return grid


def fitted(picture: Image.Image, side: int) -> Image.Image:
    """The picture in RGB, with a long side of `side`."""
    method = Image.Resampling.LANCZOS
    if max(picture.size) < side:
        method = Image.Resampling.NEAREST  # show a small picture's pixels sharply
    scale = side / max(picture.size)
    width, height = (max(1, round(length * scale)) for length in picture.size)
    return picture.convert("RGB").resize((width, height), method)
