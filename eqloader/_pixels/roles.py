"""What each field is to an augmentation: what the user says, or else the data."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from .._core.batch import Padded
from .._core.fields import Fields, describe, is_within
from .._sources.meanings import NOTHING, Meaning, Meanings

Role = Literal[
    "image", "frames", "labels", "values", "boxes", "per_box", "instances", "keypoints"
]
Roles = Mapping[str | int, Role]

# Where the image is by default: the bare sample, a key of a dict, or first in a tuple.
IMAGE_NAMES = ("", "image", "0")
IMAGE_ROLES = ("image", "frames")
MAX_CHANNELS = 4
MAP_ROLES = ("labels", "values")  # a number for each pixel, which is never blended

USUAL_ROLES: Mapping[str, Role] = {
    "segments": "labels",
    "boxes": "boxes",
    "masks": "instances",
    "keypoints": "keypoints",
    **dict.fromkeys(["box_labels", "crowd", "difficult"], "per_box"),
}

BY_NAME = (
    "Without `fields=`, segments, boxes, masks and keypoints move with the image. To "
    "leave them as they are, pass `fields={'image': 'image'}`."
)


@dataclasses.dataclass(frozen=True)
class FrozenRoles:
    """A `fields=` argument, and what the dataset says. It can be a static field.

    Attributes:
        stated: The user's role for each name. With any, no other field has one.
        meanings: Those of the dataset's fields, as far as augmentations heed them.
    """

    stated: tuple[tuple[str, Role], ...] = ()
    meanings: tuple[tuple[str, Meaning], ...] = ()

    def knowing(self, meanings: Meanings) -> "FrozenRoles":
        heeded = ("role", "joints", "label_fill", "has_steps")
        kept = {
            name: Meaning(**{key: getattr(own, key) for key in heeded})
            for name, own in meanings.items()
        }
        pairs = [(name, own) for name, own in kept.items() if own != NOTHING]
        return FrozenRoles(self.stated, (*self.meanings, *pairs))

    def meaning(self, name: str) -> Meaning:
        """That of a field, or of the field that it is a view of."""
        known = dict(self.meanings)
        return known.get(name) or known.get(_without_view(name), NOTHING)

    def label_fill(self, name: str, given: int | None) -> int | None:
        """What an operation with `label_fill=given` pads a label map with."""
        return self.meaning(name).label_fill if given is None else given

    def names(self, *roles: Role) -> list[str]:
        """The fields that may have one of these roles."""
        known = [(name, own.role) for name, own in self.meanings]
        usual = [*dict.fromkeys(IMAGE_NAMES, "image").items(), *USUAL_ROLES.items()]
        return [name for name, role in self.stated or usual + known if role in roles]

    def of_names(self, names: list[str]) -> list[Role | None]:
        """The stated roles. That of a nested dict or tuple applies to all within it."""
        roles: list[Any] = [None] * len(names)
        for wanted, role in self.stated or [(_default_image(names), "image")]:
            matches = [at for at, name in enumerate(names) if is_within(name, wanted)]
            if not matches:
                raise ValueError(
                    f"`fields` names {wanted!r}, but the sample has {names}."
                )
            for at in matches:
                roles[at] = role
        return roles

    def of(self, fields: Fields, row_axes: int = 0) -> list[Role | None]:
        """The role of each field, or `None` where it passes through."""
        if self.stated:
            roles = self.of_names(fields.names)
        else:
            roles = self._of_the_data(fields, row_axes)
        for at, (name, value) in enumerate(fields.items()):
            has_steps = roles[at] == "image" and self.meaning(name).has_steps
            if has_steps and _has_pictures(value, row_axes):
                roles[at] = "frames"
        return roles

    def _of_the_data(self, fields: Fields, row_axes: int) -> list[Role | None]:
        known: list[Any] = [self.meaning(name).role for name in fields.names]
        if not set(known) & set(IMAGE_ROLES):
            pairs = zip(known, self.of_names(fields.names), strict=True)
            known = [own or default for own, default in pairs]
        return [
            own or _usual_role(fields, name, row_axes)
            for own, name in zip(known, fields.names, strict=True)
        ]


def freeze_roles(fields: Roles | None) -> FrozenRoles:
    """Check a `fields=` argument, and make it hashable."""
    if fields is None:
        return FrozenRoles()
    if not isinstance(fields, Mapping) or not fields:
        raise TypeError(
            "`fields` must map field names to roles, as in "
            f"`{{'photo': 'image', 'segments': 'labels'}}`, but is {fields!r}."
        )
    for name, role in fields.items():
        if role not in get_args(Role):
            raise ValueError(
                f"Field {name!r} has the role {role!r}. The roles are {get_args(Role)}."
            )
    return FrozenRoles(tuple((str(name), role) for name, role in fields.items()))


def values_of(field: Any) -> Any:
    return field.values if isinstance(field, Padded) else field


def _without_view(name: str) -> str:
    """`Views` turns boxes into boxes.0 and boxes.1."""
    start, _, view = name.rpartition(".")
    return start if start and view.isdigit() else name


def _usual_role(fields: Fields, name: str, row_axes: int) -> Role | None:
    """That of a field that `pack` writes, if it has the form that `pack` gives it."""
    start = _without_view(name)
    role = USUAL_ROLES.get(start)
    value = fields[name]
    boxes = dict(fields.items()).get("boxes" + name.removeprefix(start))
    if role == "per_box":
        suits = isinstance(value, Padded) and isinstance(boxes, Padded)
    elif role == "instances":
        suits = boxes is not None and _has_axes(value, row_axes + 2)
    else:
        suits = role is not None and _has_axes(value, row_axes + (role == "labels"))
    return role if suits else None


def _has_axes(field: Any, more_than: int) -> bool:
    values = values_of(field)
    holds_others = getattr(values, "dtype", None) == np.dtype(object)  # such as files
    return holds_others or np.ndim(values) > more_than


def _has_pictures(steps: Any, row_axes: int) -> bool:
    """Steps that have a row of pixels each, as in a spectrogram, are one picture."""
    values = values_of(steps)
    is_grey = np.ndim(values) == row_axes + 3 and np.shape(values)[-1] > MAX_CHANNELS
    return is_grey or _has_axes(steps, row_axes + 3)


def left_behind(name: str) -> ValueError:
    return ValueError(
        f"The image is moved, and {describe(name)} has its height and width but no "
        "role. Give the image and it their roles in `fields=`, such as 'labels' or "
        "'values'. To leave it as it is, give only the image its role."
    )


def has_size(value: Any, size: tuple[int, ...]) -> bool:
    """Whether one sample's value is a map of `size`, or a stack of them."""
    shape = getattr(values_of(value), "shape", ())
    return size in (shape[:2], shape[1:3])


def _default_image(names: list[str]) -> str:
    for candidate in IMAGE_NAMES:
        if any(is_within(name, candidate) for name in names):
            return candidate
    example = names[0] if names else "photo"
    raise ValueError(
        f"The sample has no field 'image', only {names}. Say which one holds "
        f"the image, as in `fields={{{example!r}: 'image'}}`."
    )
