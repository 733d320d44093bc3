"""Files that the user's templates pair, with a field for each template."""

import collections
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._core.messages import option, some_of
from ..._sources.adapters.numpy_files import load_npy_bytes
from ..._sources.base import Source, pick
from ..._sources.file_kinds import is_clutter, walk
from ..._store.opening import wrap
from .._containers.file import File
from .._download import Download
from .._images import Column, Contents, file_stream
from .._splits import (
    NO_SPLIT,
    is_bare_split,
    number_classes,
    training_folder,
    training_split,
)
from .._stream import Stream
from .._tables.text import whole_text
from .._templates import Template
from .base import Fit, Layout, end_to_end, nothing_to_read, with_given_options
from .numpy import only_array

_TEXT = (".txt", ".json", ".xml", ".md", ".caption")

_Matches = dict[File, dict[str, str]]  # each file, with its placeholders' values


def are_all_found(download: Download) -> bool:
    """Whether each template fits some file, without opening another archive."""
    names = [file.name for file in download.files]
    return all(
        Template(x).matches(names) for x in (download.given.files or {}).values()
    )


def _read(download: Download) -> Source | Stream:
    given = download.given
    if not given.files:
        raise nothing_to_read(download, f"files to pair without {option('files')}")
    templates = {field: Template(text) for field, text in given.files.items()}
    for template in templates.values():
        if "class" in template.placeholders and "label" not in template.placeholders:
            raise ValueError(f"In {template.text!r}, write {{label}} for {{class}}.")
    everything = _matches(download, templates)
    matches = _of_chosen_splits(download, everything)
    for own in matches.values():
        download.account.use(own)
    if not any({*x.placeholders, *x.wildcards} - {"split"} for x in templates.values()):
        return _whole_arrays(download, matches)

    paired = _paired(templates, matches)
    columns = {field: _column(files, download) for field, files in paired.items()}
    classes = given.classes
    labelled = next(
        (x for x in templates if "label" in templates[x].placeholders), None
    )
    if labelled is not None:
        if "label" in columns:
            raise ValueError(
                f"In {option('files')}, {{label}} gives the field 'label'. Rename the "
                "placeholder or the other field."
            )
        values = everything[labelled]
        found = [values[file]["label"] for file in paired[labelled]]
        known = _training_classes(download, templates[labelled], values)
        labels, classes = number_classes(found, classes, training=known)
        columns["label"] = np.array(labels, np.int32)
    columns = pick(columns, given.fields or list(columns))
    stream = file_stream(download, next(iter(paired.values())), columns, classes)
    stream.scale_free = [x for x in paired if paired[x][0].suffix in _TEXT]
    return stream


def _matches(
    download: Download, templates: Mapping[str, Template]
) -> dict[str, _Matches]:
    """A file that fits two templates goes with the one that spells more of it out."""
    by_name = {file.name: file for file in download.files}
    found = {}
    for field in sorted(templates, key=lambda field: -templates[field].literals):
        template = templates[field]
        wrapped = template.matches(list(by_name))
        if len(wrapped) != 1:
            what = f"fits files under each of {some_of(list(wrapped))}"
            examples = some_of(list(by_name)[:: len(by_name) // 2 + 1])
            raise ValueError(
                f"In {download.where}, {template.text!r} "
                f"{what if wrapped else 'fits no file'}. Write it as the paths from "
                f"there are, such as {examples}."
            )
        (own,) = wrapped.values()
        if template.text.endswith("*") and not download.images.keys().isdisjoint(own):
            own = {name: x for name, x in own.items() if name in download.images}
        found[field] = {by_name.pop(name): values for name, values in own.items()}
    return {field: found[field] for field in templates}


def _training_classes(
    download: Download, template: Template, own: _Matches
) -> list[str]:
    """Among the files, or in the training folder beside theirs."""
    root = download.tree.root
    if root is not None and (twin := training_folder(root.resolve())) is not None:
        wrapped = template.matches([x for x in walk(twin).files if not is_clutter(x)])
        return [x["label"] for found in wrapped.values() for x in found.values()]
    values = list(own.values())
    parts = ["{split}" if is_bare_split(x) else x for x in template.text.split("/")]
    if "split" not in template.placeholders and "{split}" in parts:  # it is spelt out
        wrapped = Template("/".join(parts)).matches([x.name for x in download.files])
        values = [x for found in wrapped.values() for x in found.values()]
    training = training_split({x.get("split", NO_SPLIT) for x in values})
    return [x["label"] for x in values if x.get("split") == training]


def _of_chosen_splits(
    download: Download, matches: Mapping[str, _Matches]
) -> dict[str, _Matches]:
    """The splits are those that `{split}` finds, or else the images' own."""
    everything = (x for own in matches.values() for x in own.values())
    if named := dict.fromkeys(x["split"] for x in everything if "split" in x):
        chosen = {*download.choose(named), None}
        kept = {
            field: {file: x for file, x in own.items() if x.get("split") in chosen}
            for field, own in matches.items()
        }
    else:
        kept = _of_chosen_images(download, matches)
    for field, own in matches.items():
        download.account.set_aside(own.keys() - kept[field].keys())
    return kept


def _of_chosen_images(
    download: Download, matches: Mapping[str, _Matches]
) -> dict[str, _Matches]:
    (first, images), *others = matches.items()
    names = {file.name for file in images}
    splits = {x: own for x, own in download.arranged.items() if names & own.keys()}
    chosen = download.choose(splits or [NO_SPLIT])
    if len(chosen) >= len(splits) and not (download.lists and download.given.split):
        return dict(matches)
    wanted = {name for split in chosen for name in splits.get(split, names)}
    kept = {first: {file: x for file, x in images.items() if file.name in wanted}}
    shared = set.intersection(*(set(next(iter(x.values()))) for x in matches.values()))

    def key(values: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(values[name] for name in shared)

    left = set(map(key, images.values())) - set(map(key, kept[first].values()))
    for field, own in others:
        kept[field] = {file: x for file, x in own.items() if key(x) not in left}
    return kept


def _paired(
    templates: Mapping[str, Template], matches: Mapping[str, _Matches]
) -> dict[str, list[File]]:
    """By the placeholders that all templates have, or else by their wildcards."""
    if len(matches) == 1:
        return {field: list(own) for field, own in matches.items()}
    keys = set.intersection(*(set(x.placeholders) for x in templates.values()))
    if keys <= {"split", "label"}:
        keys |= set.intersection(*(set(x.wildcards) for x in templates.values()))
    by_key = {}
    for field, own in matches.items():
        by_key[field] = files = {}
        for file, values in own.items():
            other = files.setdefault(tuple(values[key] for key in keys), file)
            if other is not file:
                raise ValueError(
                    f"{other.where} and {file.where} would both be the {field!r} of "
                    "one sample. Give all templates placeholders that tell them apart."
                )
    everything = collections.ChainMap(*by_key.values())
    for field, files in by_key.items():
        if alone := [everything[key].name for key in everything if key not in files]:
            raise ValueError(
                f"No file that fits {templates[field].text!r} goes with "
                f"{some_of(alone)}. Add what is missing, or correct {option('files')}."
            )
    order = next(iter(by_key.values()))
    return {field: [files[key] for key in order] for field, files in by_key.items()}


def _column(files: list[File], download: Download) -> Column:
    if all(file.name in download.images for file in files):
        return files
    return Contents(files, functools.partial(_value, encoding=download.given.encoding))


def _value(file: File, encoding: str | None) -> Any:
    if file.suffix in _TEXT:
        text = whole_text(file, encoding).replace("\r\n", "\n").replace("\r", "\n")
        return text.rstrip("\n")
    if file.suffix == ".npy":
        return load_npy_bytes(file.read(), file.where)
    return file.read()


def _whole_arrays(download: Download, matches: Mapping[str, _Matches]) -> Source:
    """Each template names one file for a split, which holds all its samples."""
    parts: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for field, own in matches.items():
        for file, values in own.items():
            parts[values.get("split", NO_SPLIT)][field] = only_array(file)
    for split, arrays in parts.items():
        if lacking := sorted(matches.keys() - arrays.keys()):
            raise ValueError(
                f"{download.where} has no file of {lacking[0]!r} for the split "
                f"{split!r}. Leave that field out of {option('files')}."
            )
    source = end_to_end(list(map(wrap, parts.values())))
    return with_given_options(source, download)


LAYOUT = Layout("files", lambda _: Fit.NONE, _read, ["files"], lists_classes=True)
