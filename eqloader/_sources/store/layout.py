"""A sample's structure in JSON's terms, as the manifest records it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jaxtyping import PyTree

from ..._core.batch import Padded

# Objects stand for dicts, arrays for tuples, and each leaf is a field's number.
Layout: TypeAlias = "int | list[Layout] | dict[str, Layout]"
NamedValues = list[tuple[str, Any]]


def split(sample: PyTree) -> tuple[Layout, NamedValues]:
    """A sample's layout, and its fields in the order of their numbers.

    Keys are sorted, so that the order of insertion does not matter.

    Raises:
        ValueError: With a clause that says why no store can hold the sample.
    """
    fields: NamedValues = []
    return _walk(sample, "", fields), fields


def _walk(node: PyTree, prefix: str, fields: NamedValues) -> Layout:
    """The layout of `node`. Its fields are added to `fields`."""
    if isinstance(node, dict):
        if not all(isinstance(key, str) for key in node):
            raise ValueError(f"field names must be strings, not {list(node)}")
        return {
            key: _walk(node[key], f"{prefix}{key}.", fields) for key in sorted(node)
        }
    if isinstance(node, Padded):
        raise ValueError("it is padded. Store the items alone, and pad when loading")
    if isinstance(node, tuple):
        return [_walk(item, f"{prefix}{at}.", fields) for at, item in enumerate(node)]
    fields.append((prefix.removesuffix("."), node))
    return len(fields) - 1


def assemble(layout: Layout, values: Sequence[object]) -> PyTree:
    """The inverse of `split`: the sample that has these values for its fields."""
    if isinstance(layout, dict):
        return {key: assemble(part, values) for key, part in layout.items()}
    if isinstance(layout, list):
        return tuple(assemble(part, values) for part in layout)
    return values[layout]


def flat_kind(layout: Layout) -> type | None:
    """`dict`, `tuple` or, for a bare value, `object`. With nested fields, `None`."""
    if isinstance(layout, int):
        return object
    parts = layout.values() if isinstance(layout, dict) else layout
    if not all(isinstance(part, int) for part in parts):
        return None
    return dict if isinstance(layout, dict) else tuple
