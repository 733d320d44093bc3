"""Naming the fields of a sample, and giving them roles."""

from collections.abc import Mapping
from typing import Any, Literal

import jax

from .batch import Padded

Role = Literal["image", "labels", "boxes", "keypoints"]
Fields = Mapping[str | int, Role]
FrozenFields = tuple[tuple[str, Role], ...] | None

_ROLES = ("image", "labels", "boxes", "keypoints")


def is_field(node: Any) -> bool:
    """Whether a pytree node is one field. A list is an array that was not converted."""
    return isinstance(node, (Padded, list))


def flatten(tree: Any) -> tuple[list[str], list[Any], Any]:
    """The names, the values and the structure of the fields in `tree`.

    A name is a key or a position, such as `"image"` or `"0"`. Nested ones are joined
    with dots, and a bare array's name is empty.
    """
    pairs, structure = jax.tree.flatten_with_path(tree, is_leaf=is_field)
    names = [name_of(path) for path, _ in pairs]
    return names, [value for _, value in pairs], structure


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def describe(name: str) -> str:
    """How an error message refers to a field."""
    return f"field {name!r}" if name else "the only field"


def freeze(fields: Fields | None) -> FrozenFields:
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


def roles(names: list[str], fields: FrozenFields) -> list[Role | None]:
    """The role of each named field, or `None` where it passes through.

    A role given to a nested dict or tuple applies to all that it holds.
    """
    if fields is None:
        for default in ("", "image", "0"):
            if any(is_within(name, default) for name in names):
                fields = ((default, "image"),)
                break
        else:
            raise ValueError(
                f"The sample has no field 'image', only {names}. Say which one holds "
                f"the image, as in `fields={{{[*names, 'photo'][0]!r}: 'image'}}`."
            )
    found: list[Role | None] = [None] * len(names)
    for wanted, role in fields:
        matches = [i for i, name in enumerate(names) if is_within(name, wanted)]
        if not matches:
            raise ValueError(f"`fields` names {wanted!r}, but the sample has {names}.")
        for i in matches:
            found[i] = role
    return found


def is_within(name: str, parent: str) -> bool:
    """Whether the field `name` is `parent`, or is nested in it."""
    return name == parent or name.startswith(parent + ".")
