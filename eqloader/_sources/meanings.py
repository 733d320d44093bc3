"""What a field's numbers mean, and joining the meanings of two datasets by name."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .._core.fields import describe, is_within
from .._core.messages import few

Given = Literal["lists", "text", "unordered text"]

_CLASS_FIELDS = ("labels", "segments")  # these hold class numbers too, among others
_NESTED = ("columns", "inputs")


@dataclasses.dataclass(frozen=True)
class Meaning:
    """What is known of a field's numbers. Each attribute may be `None`.

    Attributes:
        classes: The name of each class number.
        categories: The value that each code stands for.
        columns: For stacked columns, the name and the meaning of each on the last axis.
        unit: That of a count of time, in NumPy's letters.
        palette: The colour of each number, as the hex digits of RGB.
        role: What the field is to an augmentation.
        class_ids: The number that the original files give each class.
        joints: The name of each keypoint.
        label_fill: The class of a label map that is to be ignored.
        is_upright: Whether coordinates fit a photograph once EXIF has turned it.
        has_steps: Whether its first axis counts the steps of a window.
        overlaps: Whether the samples are made of windows that may share items.
        given: How users' code gets the field, if not as a batch does.
        inputs: For a dataset that users' code has made, the columns and the codes that
            this code was given, by field. What became of them is not known.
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
Scalars = Mapping[str, bool]  # for each field, whether a sample has just one value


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
    inputs = tuple(sorted(_numberings(meanings).items())) or None
    overlaps = may_overlap(meanings)
    return changed({}, "", classes=classes, inputs=inputs, overlaps=overlaps)


def _numberings(meanings: Meanings) -> dict[str, Meaning]:
    """What joining might renumber, among the fields or among their inputs."""
    found = inputs_of(meanings)
    for name, own in meanings.items():
        if own.given not in ("text", "unordered text"):
            classes = own.classes if name else None
            if classes or own.categories or own.columns:
                found[name] = Meaning(classes, own.categories, own.columns)
    return found


def _check_inputs(first: Meanings, second: Meanings) -> None:
    """Raise if datasets would have been renumbered, had they been joined sooner."""
    names = inputs_of(first).keys() | inputs_of(second).keys()
    ours, theirs = _numberings(first), _numberings(second)
    for name in sorted(names & ours.keys() & theirs.keys()):
        if _conversion(theirs[name], _joined_or_later(ours[name], theirs[name]), ""):
            raise ValueError(
                f"The datasets had other codes or another order of columns in "
                f"{describe(name)} when `map` or `preprocess` got them, so one number "
                "may mean two things. Concatenate them first, read the second with "
                "`classes=` the first, or `select` the other fields beforehand."
            )


def _joined_or_later(first: Meaning, second: Meaning) -> Meaning:
    """Inputs that cannot be joined are for users' code to bring into one form."""
    try:
        return _joined(first, second, "")
    except ValueError:
        return second


def renamed(by_name: Mapping[str, Any], fields: Sequence[str | int]) -> dict[str, Any]:
    """What is left of something for each field, after `select(*fields)`."""
    kept = {"": by_name[""]} if "" in by_name else {}
    for place, field in enumerate(fields):
        new = str(place) if isinstance(field, int) else field
        for name, own in by_name.items():
            if is_within(name, str(field)):
                kept[new + name.removeprefix(str(field))] = own
    return kept


def joined(first: Meanings, second: Meanings, fields: Scalars) -> Meanings:
    """The meanings for the samples of two datasets, which have these fields.

    The first's numbers keep theirs, and `conversions` says what to do with the other's.

    Raises:
        ValueError: If they cannot be joined.
    """
    _check_inputs(first, second)
    result = dict(first)
    for name, own in second.items():
        if _concerns(name, fields):  # users' own metadata may have looked like one
            result[name] = _joined(first.get(name, own), own, describe(name))
    if are_upright(first) != are_upright(second):  # that is not taken to be shared
        result = changed(result, "boxes", is_upright=None)
    for name in _changes(second, result, fields):
        if _numbered_field(name, fields) is None:
            raise ValueError(
                "The datasets have different `classes`, so one label would mean two "
                "things. Only a field 'label' with one number for each sample is "
                "renumbered. Pack them with the same `classes`."
            )
    for ours, theirs in [(first, second), (second, first)]:
        classes = ours.get("", NOTHING).classes
        categories = theirs.get("label", NOTHING).categories
        is_other_kind = not theirs.get("", NOTHING).classes
        if classes and categories and is_other_kind and classes != categories:
            raise ValueError(
                f"One dataset has the classes {few(classes)}, and another's 'label' "
                f"the categories {few(categories)}. Give them the same order."
            )
    return result


def _concerns(name: str, fields: Scalars) -> bool:
    return not name or name in fields or any(is_within(own, name) for own in fields)


def _joined(first: Meaning, second: Meaning, label: str) -> Meaning:
    result: dict[str, Any] = {}
    for key, ours in vars(first).items():
        theirs = getattr(second, key)
        if ours is None or theirs is None or ours == theirs or key == "given":
            result[key] = theirs if ours is None else ours
        elif key in ("classes", "categories"):
            known = set(ours)
            result[key] = (*ours, *(value for value in theirs if value not in known))
        elif key == "inputs":
            inputs = dict(ours)
            for name, own in theirs:
                inputs[name] = _joined_or_later(inputs.get(name, own), own)
            result[key] = tuple(sorted(inputs.items()))
        elif key == "columns" and (others := dict(theirs)).keys() == dict(ours).keys():
            result[key] = tuple(
                (name, _joined(own, others[name], f"the column {name!r}"))
                for name, own in ours
            )
        else:
            raise ValueError(
                f"The datasets differ in the {key.replace('_', ' ')} of {label}, so "
                f"one number would mean two things: {_shown(ours)} and "
                f"{_shown(theirs)}. Pack them alike, or leave the field out with "
                "`select`."
            )
    return Meaning(**result)


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return few([item[0] if isinstance(item, tuple) else item for item in value])
    return repr(value)[:24]


@dataclasses.dataclass(frozen=True)
class Conversion:
    """What gives a field's numbers another meaning.

    Attributes:
        codes: The new number for each old one.
        columns: For each new column, its old place and its own conversion.
    """

    label: str
    codes: np.ndarray | None = None
    columns: Sequence[tuple[int, "Conversion | None"]] = ()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.codes is None:
            if values.shape[-1:] != (len(self.columns),):
                raise ValueError(
                    f"The shape of {self.label} does not fit the {len(self.columns)} "
                    "names of its columns, so they cannot be put in order. Write it "
                    "again with the right `metadata`."
                )
            values = values[..., [place for place, _ in self.columns]]
            for place, (_, own) in enumerate(self.columns):
                if own is not None:
                    values[..., place] = own(values[..., place])
            return values
        is_code = values >= 0  # NaN and negative numbers mark what is missing
        old = values[is_code].astype(np.int64)
        unknown = values[is_code][(old >= len(self.codes)) | (old != values[is_code])]
        if len(unknown):
            raise ValueError(
                f"In {self.label}, {unknown[0]} is not among its {len(self.codes)} "
                "classes or categories, so it cannot be renumbered."
            )
        values = values.copy()
        values[is_code] = new = self.codes[old]
        if (values[is_code] != new).any():
            raise ValueError(
                f"Together the datasets have more values in {self.label} than "
                f"{values.dtype} can number. Give the field a wider dtype."
            )
        return values


def conversions(old: Meanings, new: Meanings, fields: Scalars) -> dict[str, Conversion]:
    """Those of the fields whose numbers have to change, to mean what `new` says."""
    found = {}
    for name, own in _changes(old, new, fields).items():
        if (field := _numbered_field(name, fields)) is not None:
            found[field] = dataclasses.replace(own, label=describe(field))
    return found


def _changes(old: Meanings, new: Meanings, fields: Scalars) -> dict[str, Conversion]:
    names = [name for name in old if name in new and _concerns(name, fields)]
    found = {name: _conversion(old[name], new[name], "") for name in names}
    return {name: own for name, own in found.items() if own is not None}


def _numbered_field(name: str, fields: Scalars) -> str | None:
    """The field that a meaning is about. A dataset's `classes` are about one label."""
    if name in fields:
        return name if name or fields[name] else None
    prefix = f"{name}." if name else ""
    has_others = any(prefix + other in fields for other in _CLASS_FIELDS)
    return prefix + "label" if fields.get(prefix + "label") and not has_others else None


def _conversion(old: Meaning, new: Meaning, label: str) -> Conversion | None:
    if old == new:
        return None
    if old.columns is not None and new.columns is not None:
        places = {name: (at, own) for at, (name, own) in enumerate(old.columns)}
        columns = [
            (places[name][0], _conversion(places[name][1], own, f"column {name!r}"))
            for name, own in new.columns
        ]
        if any(own is not None or at != n for n, (at, own) in enumerate(columns)):
            return Conversion(label, columns=columns)
    for ours, theirs in [(old.classes, new.classes), (old.categories, new.categories)]:
        if ours is not None and theirs is not None and ours != theirs[: len(ours)]:
            code_of = {value: code for code, value in enumerate(theirs)}
            return Conversion(label, np.array([code_of[value] for value in ours]))
    return None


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
    return changed(found, "", classes=own_classes, class_ids=class_ids)


def as_metadata(meanings: Meanings) -> dict[str, Any]:
    """The inverse of `of_metadata`, as far as metadata has a place for them."""
    columns = dict(meanings.get("features", NOTHING).columns or ())
    flat = {**meanings, **columns}.items()
    metadata = {
        "columns": list(columns),
        "categories": {n: list(m.categories) for n, m in flat if m.categories},
        "time_units": {name: own.unit for name, own in flat if own.unit},
        "category_ids": list(meanings.get("", NOTHING).class_ids or ()),
        "label_fill": meanings.get("segments", NOTHING).label_fill,
        "annotations": are_upright(meanings) and "upright",
        "joints": list(meanings.get("keypoints", NOTHING).joints or ()),
    }
    return {key: value for key, value in metadata.items() if value}
