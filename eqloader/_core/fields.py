"""The fields of a sample: their names and their types."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import KeyPath
from jaxtyping import PyTree

from .batch import Padded

Structure = Any  # `PyTreeDef`, which pyright does not accept as a type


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
