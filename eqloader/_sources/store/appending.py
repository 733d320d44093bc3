"""What has to hold for new samples to join a store."""

from collections.abc import Sequence
from typing import Any

from .feed import MEANINGS
from .manifest import Contents

REWRITE = "To change that, write `concatenate([store, new])` as a new store"


def classes_after(earlier: Contents, new: list[str] | None) -> list[str] | None:
    """The store's classes, to which the new samples may add more at the end."""
    old = earlier["classes"]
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


def metadata_after(
    earlier: Contents, new: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    """The store's metadata, updated with what the user gives. `new` is the data's."""
    old = earlier["metadata"]
    for key in MEANINGS:
        if key in old and key in new and old[key] != new[key]:
            raise ValueError(
                f"The new samples differ from the store in `metadata[{key!r}]`, so one "
                "number would mean two things. Pack them with `classes=` set to the "
                "store's path."
            )
    return old | given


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
