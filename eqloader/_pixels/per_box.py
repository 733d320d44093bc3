"""Fields with an entry for each box, which lose the entries that their boxes lose."""

from collections.abc import Sequence

from .._core.batch import Padded
from .._core.fields import Fields, describe
from .._core.roles import Role


def owners(fields: Fields, roles: Sequence[Role | None]) -> dict[int, int]:
    """For the place of each `"per_box"` field, the place of its boxes."""
    boxes = [at for at, role in enumerate(roles) if role == "boxes"]
    found = {}
    for at, role in enumerate(roles):
        if role == "per_box":
            found[at] = _owner(fields.names, at, boxes)
            _check_padded_alike(fields, at, found[at])
    return found


def following(field: Padded, boxes: Padded) -> Padded:
    """`field` once its boxes have moved."""
    return Padded(field.values, field.padding | boxes.padding)


def _owner(names: list[str], at: int, boxes: list[int]) -> int:
    """The only boxes, or else those beside the field, or those of the same view."""
    parent, _, last = names[at].rpartition(".")
    beside = [other for other in boxes if names[other].rpartition(".")[0] == parent]
    same_view = [other for other in boxes if names[other].endswith(f".{last}")]
    for candidates in (boxes, beside, same_view):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f"The role 'per_box' of {describe(names[at])} needs one field of boxes, but "
        f"there are {[names[other] for other in boxes]}. Give the boxes their role. If "
        "there are several, nest each in a dict with its own 'per_box' fields."
    )


def _check_padded_alike(fields: Fields, at: int, boxes_at: int) -> None:
    pair = (fields.values[at], fields.values[boxes_at])
    are_padded = all(isinstance(field, Padded) for field in pair)
    if are_padded and len({field.padding.shape for field in pair}) == 1:
        return
    rules = ", ".join(f"{fields.names[n]!r}: eql.Pad(100)" for n in (boxes_at, at))
    raise ValueError(
        f"To lose the same entries as its boxes, {describe(fields.names[at])} must be "
        f"padded to the same length as they are, as in `ragged={{{rules}}}`."
    )
