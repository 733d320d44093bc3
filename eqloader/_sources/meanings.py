"""What a field's numbers mean, and how metadata and features say that."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .._core.fields import is_within

Given = Literal["lists", "text", "unordered text"]

UNORDERED = "unordered text"
_NESTED = ("columns", "inputs")


@dataclasses.dataclass(frozen=True)
class Meaning:
    """What is known of a field's numbers. Each attribute may be `None`.

    Attributes:
        classes: The name of each class number.
        categories: The value that each code stands for.
        columns: For stacked columns, the name and the meaning of each on the last axis.
        unit: That of a count of time, in NumPy's letters.
        is_duration: Whether that is a length of time, and no point in it.
        palette: The colour of each number, as the hex digits of RGB.
        role: What the field is to an augmentation.
        class_ids: The number that the original files give each class.
        joints: The name of each keypoint.
        label_fill: The class of a label map that is to be ignored.
        is_upright: Whether coordinates fit a photograph once EXIF has turned it.
        has_steps: Whether its first axis counts the steps of a window.
        overlaps: Whether the samples are made of windows that may share items.
        has_extra: Whether the code after the last stands for unknown values, in any of
            a dataset's fields.
        is_after_code: Whether a dataset's classes are those that users' code was given.
        given: How users' code gets the field, if not as a batch does.
        inputs: For a dataset that users' code has made, the columns, codes and units
            that it was given, by field. What became of them is not known.
    """

    classes: tuple[str, ...] | None = None
    categories: tuple[Any, ...] | None = None
    columns: tuple[tuple[str, "Meaning"], ...] | None = None
    unit: str | None = None
    palette: str | None = None
    role: str | None = None
    class_ids: tuple[Any, ...] | None = None
    joints: tuple[str, ...] | None = None
    label_fill: int | None = None
    is_upright: bool | None = None
    has_steps: bool | None = None
    overlaps: bool | None = None
    is_duration: bool | None = None
    has_extra: bool | None = None
    is_after_code: bool | None = None
    given: Given | None = None
    inputs: tuple[tuple[str, "Meaning"], ...] | None = None

    def as_json(self) -> dict[str, Any]:
        found = {key: own for key, own in vars(self).items() if own is not None}
        for key in found.keys() & _NESTED:
            found[key] = [[name, own.as_json()] for name, own in found[key]]
        return found

    @classmethod
    def of_json(cls, found: Mapping[str, Any]) -> "Meaning":
        known: dict[str, Any] = {k: found[k] for k in vars(NOTHING) if k in found}
        for key in known.keys() & _NESTED:
            known[key] = [(name, cls.of_json(own)) for name, own in known[key]]
        known |= {key: tuple(own) for key, own in known.items() if type(own) is list}
        return cls(**known)


NOTHING = Meaning()

# By the name of the field. A dataset's own `classes` are under the empty name, and so
# under the name of a field if the dataset is nested there.
Meanings = Mapping[str, Meaning]


def changed(meanings: Meanings, name: str, **changes: Any) -> dict[str, Meaning]:
    """`meanings`, with other attributes for one field."""
    own = dataclasses.replace(meanings.get(name, NOTHING), **changes)
    return {n: m for n, m in {**meanings, name: own}.items() if m != NOTHING}


def tidied(meanings: Meanings) -> Meanings:
    """The classes of a field `label` are its dataset's, so they are held only there."""
    classes = meanings.get("label", NOTHING).classes
    if classes is None:
        return meanings
    classes = meanings.get("", NOTHING).classes or classes
    return changed(changed(meanings, "label", classes=None), "", classes=classes)


def filled(own: Meanings, whole: Meanings) -> Meanings:
    """Those of a part, which is taken to share the ones that it does not know."""
    for name, meaning in whole.items():
        known = vars(own.get(name, NOTHING))
        gaps = {k: v for k, v in vars(meaning).items() if v and known[k] is None}
        if gaps.keys() - {"given"}:
            own = changed(own, name, **gaps | {"given": known["given"]})
    return own


def regiven(meanings: Meanings, changes: Mapping[str, Given | None]) -> Meanings:
    """`meanings`, for a view that gives fields to users' code in other ways."""
    for name, own in meanings.items():
        if own.given in changes:
            meanings = changed(meanings, name, given=changes[own.given or ""])
    return meanings


def are_upright(meanings: Meanings) -> bool:
    """Whether a dataset's annotations are known to fit its photographs upright."""
    return bool(meanings.get("boxes", NOTHING).is_upright)


def may_overlap(meanings: Meanings) -> bool | None:
    """Whether any field is made of windows that may share items."""
    return any(own.overlaps for own in meanings.values()) or None


def inputs_of(meanings: Meanings) -> dict[str, Meaning]:
    """What users' code was given, for each dataset that it made, however nested."""
    return {
        ".".join(filter(None, (name, field))): own
        for name, meaning in meanings.items()
        for field, own in meaning.inputs or ()
    }


def through_code(meanings: Meanings) -> Meanings:
    """Those of what users' code makes of a dataset. No field keeps its own."""
    classes = meanings.get("", NOTHING).classes
    inputs = tuple(sorted(numberings(meanings).items())) or None
    made = Meaning(
        classes,
        overlaps=may_overlap(meanings),
        has_extra=any_has_extra(meanings),
        is_after_code=bool(classes) or None,
        inputs=inputs,
    )
    return changed({"": made}, "")


def stated(meanings: Meanings, given: Meanings) -> Meanings:
    """`meanings`, once the user has said what some fields or the classes are now."""
    evident = of_metadata(as_metadata(meanings), None)  # repeating these loses nothing
    given = {name: own for name, own in given.items() if own != evident.get(name)}
    for name, own in given.items():
        if own.categories and name in meanings:  # text stays text
            given[name] = dataclasses.replace(own, given=meanings[name].given)
    whole = meanings.get("", NOTHING)
    inputs = tuple(pair for pair in whole.inputs or () if pair[0] not in given)
    said = {k: v for k, v in vars(given.get("", NOTHING)).items() if v is not None}
    if "classes" in said:
        said["is_after_code"] = None
    return changed({**meanings, **given, "": whole}, "", inputs=inputs or None, **said)


def any_has_extra(meanings: Meanings) -> bool | None:
    return any(own.has_extra for own in meanings.values()) or None


def numberings(meanings: Meanings) -> dict[str, Meaning]:
    """What joining might renumber, among the fields or among their inputs."""
    found = inputs_of(meanings)
    for name, own in meanings.items():
        if own.given not in ("text", UNORDERED):
            classes = own.classes if name else None
            if classes or own.categories or own.columns or own.unit:
                found[name] = Meaning(classes, own.categories, own.columns, own.unit)
    return found


def renamed(by_name: Mapping[str, Any], fields: Sequence[str | int]) -> dict[str, Any]:
    """What is left of something for each field, after `select(*fields)`."""
    kept = {"": by_name[""]} if "" in by_name else {}
    for place, field in enumerate(fields):
        new = str(place) if isinstance(field, int) else field
        for name, own in by_name.items():
            if is_within(name, str(field)):
                kept[new + name.removeprefix(str(field))] = own
    return kept


def of_metadata(
    metadata: Mapping[str, Any], classes: Sequence[str] | None
) -> dict[str, Meaning]:
    """The meanings that `pack` writes into a store's metadata."""

    def part(key: str, kind: type) -> Any:  # users' own metadata may have these keys
        return metadata[key] if isinstance(metadata.get(key), kind) else kind()

    found: dict[str, Meaning] = {}
    for name, values in part("categories", dict).items():
        if isinstance(values, list) and not {list, dict} & set(map(type, values)):
            found[name] = Meaning(categories=tuple(values))
    found |= {
        name: Meaning(unit=unit) for name, unit in part("time_units", dict).items()
    }
    names = part("columns", list)
    if names and all(isinstance(name, str) for name in names):
        columns = tuple((name, found.pop(name, NOTHING)) for name in names)
        found["features"] = Meaning(columns=columns)
    joints = tuple(part("joints", list))
    if joints and all(isinstance(name, str) for name in joints):
        found["keypoints"] = Meaning(joints=joints)
    if type(metadata.get("label_fill")) is int:
        found["segments"] = Meaning(label_fill=metadata["label_fill"])
    if metadata.get("annotations") == "upright":
        found["boxes"] = Meaning(is_upright=True)
    own_classes = None if classes is None else tuple(classes)
    class_ids = tuple(part("category_ids", list)) or None
    extra = metadata.get("unknown") == "extra" or None
    return changed(found, "", classes=own_classes, class_ids=class_ids, has_extra=extra)


def of_features(name: str, feature: object) -> dict[str, Meaning]:
    """The classes within a column, by Hugging Face's JSON for its feature."""
    if isinstance(feature, list) and feature:
        return of_features(name, feature[0])
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") == "ClassLabel":
        return {name: Meaning(tuple(feature.get("names") or ()))}
    if isinstance(feature.get("_type"), str):
        return of_features(name, feature.get("feature"))
    found = (of_features(f"{name}.{key}", own) for key, own in feature.items())
    return dict(collections.ChainMap(*found))


def as_metadata(meanings: Meanings) -> dict[str, Any]:
    """The inverse of `of_metadata`, as far as metadata has a place for them."""
    columns = dict(meanings.get("features", NOTHING).columns or ())
    flat = {**meanings, **columns}.items()
    metadata = {
        "columns": list(columns),
        "categories": {n: list(m.categories) for n, m in flat if m.categories},
        "time_units": {name: own.unit for name, own in flat if own.unit},
        "category_ids": list(meanings.get("", NOTHING).class_ids or ()),
        "unknown": any_has_extra(meanings) and "extra",
        "label_fill": meanings.get("segments", NOTHING).label_fill,
        "annotations": are_upright(meanings) and "upright",
        "joints": list(meanings.get("keypoints", NOTHING).joints or ()),
    }
    return {key: value for key, value in metadata.items() if value}
