"""What has to hold for new samples to join a store."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._core.checks import sample_count
from . import manifest
from .feed import MEANINGS
from .layout import Layout
from .manifest import Contents, Part

REWRITE = "To change that, write `concatenate([store, new])` as a new store"


class Description(NamedTuple):
    """What a write says of its samples, besides their fields.

    Attributes:
        classes: The name of each class number.
        metadata: That of a new store.
        given: What the user has given of that.
        meanings: The data's own metadata, whatever the user has given.
    """

    classes: list[str] | None
    metadata: dict[str, Any]
    given: dict[str, Any]
    meanings: dict[str, Any]

    def after(
        self, earlier: Contents | None
    ) -> tuple[list[str] | None, dict[str, Any]]:
        """The classes and the metadata, once the samples have joined a store."""
        if earlier is None:
            return self.classes, self.metadata
        classes = _classes_after(earlier["classes"], self.classes)
        _check_meanings(earlier["metadata"], self.meanings)
        return classes, earlier["metadata"] | self.given


def grown(
    earlier: Contents | None, structure: Layout, part: Part, description: Description
) -> Contents:
    """The manifest of a store with one more part.

    Raises:
        ValueError: If the part does not fit.
    """
    classes, metadata = description.after(earlier)
    contents = Contents(
        structure=structure,
        earlier=[],
        parts=[part],
        classes=classes,
        metadata=metadata,
    )
    if earlier is not None:
        types = _types(earlier["parts"][-1])
        if (structure, _types(part)) != (earlier["structure"], types):
            raise ValueError(f"its fields are {types}, and ours {_types(part)}")
        contents["earlier"] = earlier["earlier"]
        contents["parts"] = [*earlier["parts"], part]
    sample_count("The store", manifest.length_of(contents))
    return contents


def _types(part: Part) -> list[str]:
    types = list(map(manifest.describe_type, part["fields"]))
    return types if part["names"] is None else [*types, "names"]


def _classes_after(old: list[str] | None, new: list[str] | None) -> list[str] | None:
    """The store's classes, to which the new samples may add more at the end."""
    if old is None or new is None:
        return old or new
    if _starts_with(old, new):
        return old
    if _starts_with(new, old):
        return new
    raise ValueError(
        "The new samples have other `classes` than the store, so one label would mean "
        "two things. Number them as the store does."
    )


def _check_meanings(old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in MEANINGS:
        if key in old and key in new and old[key] != new[key]:
            raise ValueError(
                f"The new samples differ from the store in `metadata[{key!r}]`, so one "
                "number would mean two things. Pack them with `classes=` set to the "
                "store's path."
            )


def has_names(earlier: Contents, are_given: bool, are_known: bool) -> bool:
    """Whether the new samples get names. Either all a store's have them, or none."""
    if earlier["parts"][0]["names"] is None:
        if are_given:
            raise ValueError("The store has no `names`, so leave them out.")
        return False
    if not are_known:
        raise ValueError("The store has `names`, so pass those of the new samples too.")
    return True


def _starts_with(names: Sequence[str], start: Sequence[str]) -> bool:
    return names[: len(start)] == start
