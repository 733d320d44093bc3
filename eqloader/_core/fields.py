"""The fields of a sample: their names, their types and their roles."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, get_args

import jax
import numpy as np
from jax.tree_util import KeyPath
from jaxtyping import PyTree

from .batch import Padded

Structure = Any  # `PyTreeDef`, which pyright does not accept as a type
Role = Literal["image", "labels", "values", "boxes", "per_box", "keypoints"]


@dataclasses.dataclass(frozen=True, eq=False)
class Fields:
    """Named values that remember their pytree.

    Attributes:
        names: A key or a position for each field, such as `"image"` or `"0"`. Nested
            ones are joined with dots, and a bare array's name is empty.
        values: The value of each field: one sample's, or a column of many.
        structure: The pytree that holds them.
    """

    names: list[str]
    values: list[Any]
    structure: Structure

    @classmethod
    def of(cls, tree: PyTree) -> "Fields":
        pairs, structure = jax.tree.flatten_with_path(tree, is_leaf=is_field)
        names = [name_of(path) for path, _ in pairs]
        values = [value for _, value in pairs]
        return cls(names, values, structure)

    def tree(self) -> PyTree:
        """The values in their pytree."""
        return self.structure.unflatten(self.values)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.names, self.values, strict=True)

    def with_values(self, values: Iterable[Any]) -> "Fields":
        """The same fields, each with a new value."""
        return Fields(self.names, list(values), self.structure)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        return self.values[self.names.index(name)]


@dataclasses.dataclass(frozen=True)
class FieldType:
    """One sample's value of a field.

    Attributes:
        dtype: That of its array. It is `object` for text, and where it is not known.
        shape: That of its array, with `None` for a side that differs between samples.
    """

    dtype: np.dtype
    shape: tuple[int | None, ...]


UNKNOWN_TYPE = FieldType(np.dtype(object), ())


def is_field(node: object) -> bool:
    """Whether a pytree node is one field. A list is an array that was not converted."""
    return isinstance(node, (Padded, list))


def name_of(path: KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def describe(name: str) -> str:
    """How an error message refers to a field."""
    return f"field {name!r}" if name else "the only field"


def is_within(name: str, parent: str) -> bool:
    """Whether the field `name` is `parent`, or is nested in it."""
    return name == parent or name.startswith(parent + ".")


def name_within(name: str, parent: str) -> str | None:
    """What the field `name` is called inside `parent`, or `None` if it is not there."""
    if not parent:
        return name
    if not is_within(name, parent):
        return None
    return name[len(parent) + 1 :]


Roles = Mapping[str | int, Role]
FrozenRoles = tuple[tuple[str, Role], ...] | None

# Where the image is by default: the bare sample, a key of a dict, or first in a tuple.
IMAGE_NAMES = ("", "image", "0")

USUAL_ROLES: Mapping[str, Role] = {
    "segments": "labels",
    "boxes": "boxes",
    "keypoints": "keypoints",
    **dict.fromkeys(["box_labels", "crowd", "difficult"], "per_box"),
}

BY_NAME = (
    "Without `fields=`, segments, boxes and keypoints move with the image. To leave "
    "them as they are, pass `fields={'image': 'image'}`."
)

MAP_ROLES = ("labels", "values")  # a number for each pixel, which is never blended

_ROLES = get_args(Role)


def freeze_roles(fields: Roles | None) -> FrozenRoles:
    """Check a `fields=` argument, and make it hashable."""
    if fields is None:
        return None
    if not isinstance(fields, Mapping) or not fields:
        raise TypeError(
            "`fields` must map field names to roles, as in "
            f"`{{'photo': 'image', 'segments': 'labels'}}`, but is {fields!r}."
        )
    for name, role in fields.items():
        if role not in _ROLES:
            raise ValueError(
                f"Field {name!r} has the role {role!r}. The roles are {_ROLES}."
            )
    return tuple((str(name), role) for name, role in fields.items())


def roles_of(names: list[str], given: FrozenRoles) -> list[Role | None]:
    """The role of each named field, or `None` where it passes through.

    A role given to a nested dict or tuple applies to all that it holds.
    """
    if given is None:
        given = ((_default_image(names), "image"),)
    roles: list[Role | None] = [None] * len(names)
    for wanted, role in given:
        matches = [at for at, name in enumerate(names) if is_within(name, wanted)]
        if not matches:
            raise ValueError(f"`fields` names {wanted!r}, but the sample has {names}.")
        for at in matches:
            roles[at] = role
    return roles


def usual_roles(
    fields: Fields, given: FrozenRoles, row_axes: int = 0
) -> list[Role | None]:
    """`roles_of`, where by default the fields that `pack` writes have theirs too."""
    roles = roles_of(fields.names, given)
    if given is not None:
        return roles
    for at, (name, value) in enumerate(fields.items()):
        start, dot, view = name.partition(".")  # `Views` gives boxes.0 and boxes.1
        role = USUAL_ROLES.get(start) if view.isdigit() or not dot else None
        if role == "per_box":
            boxes = dict(fields.items()).get(f"boxes{dot}{view}")
            suits = isinstance(value, Padded) and isinstance(boxes, Padded)
        else:
            suits = role is not None and _has_axes(value, row_axes + (role == "labels"))
        roles[at] = role if suits else roles[at]
    return roles


def _has_axes(value: Any, more_than: int) -> bool:
    values = value.values if isinstance(value, Padded) else value
    holds_others = getattr(values, "dtype", None) == np.dtype(object)  # such as files
    return holds_others or np.ndim(values) > more_than


def left_behind(name: str) -> ValueError:
    return ValueError(
        f"The image is moved, and {describe(name)} has its height and width but no "
        "role. Give the image and it their roles in `fields=`, such as 'labels' or "
        "'values'. To leave it as it is, give only the image its role."
    )


def _default_image(names: list[str]) -> str:
    for candidate in IMAGE_NAMES:
        if any(is_within(name, candidate) for name in names):
            return candidate
    example = names[0] if names else "photo"
    raise ValueError(
        f"The sample has no field 'image', only {names}. Say which one holds "
        f"the image, as in `fields={{{example!r}: 'image'}}`."
    )
