"""Joining the meanings of two datasets by name, and renumbering to suit that."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.fields import describe, is_within
from .._core.messages import few
from .meanings import (
    NOTHING,
    UNORDERED,
    Meaning,
    Meanings,
    any_has_extra,
    are_upright,
    changed,
    inputs_of,
    numberings,
)

Scalars = Mapping[str, bool]  # for each field, whether a sample has just one value

_CLASS_FIELDS = ("labels", "box_labels", "segments")  # these hold class numbers too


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
        if second[name].is_after_code:
            raise ValueError(
                "The datasets have different `classes`, and `map` or `preprocess` may "
                "have changed a label, so one number may mean two things. Concatenate "
                "them first, or set `data.classes` to what the labels mean now."
            )
        if _numbered_field(name, fields) is None:
            raise ValueError(
                "The datasets have different `classes`, so one label would mean two "
                "things. Only a field 'label' with one number for each sample is "
                "renumbered. Pack them with the same `classes`. If no field holds "
                "class numbers, set `data.classes = None`."
            )
    for own, other in [(first, second), (second, first)]:
        _check_categories(own, other)
        if any_has_extra(own) and _count_of_codes(result) > _count_of_codes(own):
            raise ValueError(
                "A dataset was read with `unknown='extra'`, and another would give its "
                "extra code a meaning. Read them all with the same `classes`."
            )
    return result


def _check_inputs(first: Meanings, second: Meanings) -> None:
    """Raise if datasets would have been renumbered, had they been joined sooner."""
    names = inputs_of(first).keys() | inputs_of(second).keys()
    ours, theirs = numberings(first), numberings(second)
    for name in sorted(names & ours.keys() & theirs.keys()):
        pair = ours[name], theirs[name]
        if _differ_in_units(*pair) or _conversion(pair[1], _joined_or_later(*pair), ""):
            raise ValueError(
                f"The datasets had other codes, units of time or orders of columns in "
                f"{describe(name)} when `map` or `preprocess` got them, so one number "
                "may mean two things. Concatenate them first, read the second with "
                "`classes=` the first, or `select` the other fields beforehand. If the "
                "code makes them agree, say how in `write_store`'s `metadata`."
            )


def _differ_in_units(first: Meaning, second: Meaning) -> bool:
    theirs = dict(second.columns or ())
    return len({first.unit, second.unit} - {None}) > 1 or any(
        _differ_in_units(own, theirs.get(name, NOTHING))
        for name, own in first.columns or ()
    )


def _joined_or_later(first: Meaning, second: Meaning) -> Meaning:
    """Inputs that cannot be joined are for users' code to bring into one form."""
    try:
        return _joined(first, second, "")
    except ValueError:
        return second


def _check_categories(ours: Meanings, theirs: Meanings) -> None:
    """Raise if one dataset has codes in a field where the other has class numbers."""

    def classes_of(meanings: Meanings, name: str) -> tuple[str, ...] | None:
        dataset, _, field = name.rpartition(".")
        whole = meanings.get(dataset, NOTHING).classes if field == "label" else None
        return meanings.get(name, NOTHING).classes or whole

    for name, own in ours.items():
        classes = None if classes_of(ours, name) else classes_of(theirs, name)
        if own.categories and classes and classes != own.categories:
            raise ValueError(
                f"For {describe(name)}, one dataset has the classes {few(classes)}, "
                f"and another the categories {few(own.categories)}. Give them the same "
                "order."
            )


def _count_of_codes(meanings: Meanings) -> int:
    return sum(
        len(own.classes or own.categories or ())
        + _count_of_codes(dict(own.columns or own.inputs or ()))
        for own in meanings.values()
    )


def _concerns(name: str, fields: Scalars) -> bool:
    if not name or name in fields:
        return True
    return any(is_within(own, name) or is_within(name, own) for own in fields)


def _joined(first: Meaning, second: Meaning, label: str) -> Meaning:
    result: dict[str, Any] = {}
    for key, ours in vars(first).items():
        theirs = getattr(second, key)
        if key == "given" and ours != theirs and first.categories and second.categories:
            # Where only some datasets give text, all give codes.
            result[key] = UNORDERED if UNORDERED in (ours, theirs) else None
        elif ours is None or theirs is None or ours == theirs or key == "given":
            result[key] = theirs if ours is None else ours
        elif key in ("classes", "categories"):
            result[key] = tuple(name for name, _ in _codes(ours) | _codes(theirs))
        elif key == "class_ids":  # the files disagree, so the whole has none
            result[key] = ()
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


def _codes(names: Sequence[Any]) -> dict[tuple[Any, int], int]:
    """By name and occurrence, since two of ImageNet's classes are called "crane"."""
    counts = collections.defaultdict(itertools.count)
    return {(name, next(counts[name])): code for code, name in enumerate(names)}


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
        texts: The new code of each category, if the field's text is to become that.
    """

    label: str
    codes: np.ndarray | None = None
    columns: Sequence[tuple[int, "Conversion | None"]] = ()
    texts: Mapping[Any, int] | None = None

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


def codes_of(texts: np.ndarray, code_of: Mapping[Any, int], label: str) -> np.ndarray:
    """The place of each text among a field's categories."""
    try:
        codes = np.fromiter(map(code_of.__getitem__, texts.flat), np.int32, texts.size)
    except KeyError as error:
        raise ValueError(
            f"In {label}, {error.args[0]!r:.40} is not among the categories "
            f"{few(code_of)}. Make the field categorical in all the data, with no "
            "gaps, or leave it out with `select`."
        ) from None
    return codes.reshape(texts.shape)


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
        has_text = (old.given, new.given) == ("text", None)
        if ours and theirs and (has_text or ours != theirs[: len(ours)]):
            code_of = _codes(theirs)
            codes = np.array([code_of[key] for key in _codes(ours)])
            texts = dict(zip(ours, codes.tolist(), strict=True)) if has_text else None
            return Conversion(label, codes, texts=texts)
    return None
