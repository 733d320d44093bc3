"""What each field is to an augmentation: the `fields=` argument."""

from collections.abc import Mapping
from typing import Literal, get_args

from .fields import is_within

Role = Literal["image", "labels", "values", "boxes", "per_box", "keypoints"]
Roles = Mapping[str | int, Role]
FrozenRoles = tuple[tuple[str, Role], ...] | None

# Where the image is by default: the bare sample, a key of a dict, or first in a tuple.
IMAGE_NAMES = ("", "image", "0")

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


def _default_image(names: list[str]) -> str:
    for candidate in IMAGE_NAMES:
        if any(is_within(name, candidate) for name in names):
            return candidate
    example = names[0] if names else "photo"
    raise ValueError(
        f"The sample has no field 'image', only {names}. Say which one holds "
        f"the image, as in `fields={{{example!r}: 'image'}}`."
    )
