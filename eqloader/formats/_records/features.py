"""The fields of examples: as TFDS's `features.json` says, or as the examples show."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.fields import Fields
from ..._core.messages import option
from ..._pixels.headers import is_image_data
from ..._sources.base import pick
from ..._sources.meanings import Meaning
from .._containers.file import File
from .examples import Feature, example_type
from .record_files import Records
from .shards import Index, indexes

_OWN_CLASSES = "tensorflow_datasets.core.features."
_DTYPES = {
    "bytes_list": bytes,
    "float_list": np.dtype("f4"),
    "int64_list": np.dtype("i8"),
}
_SURVEYED_BYTES = 1 << 22


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A feature that is refused, unless it is left out."""

    reason: str


def wanted_features(
    features: PyTree, fields: Sequence[str] | None, where: str
) -> PyTree[Feature]:
    """Those that the user has asked for, if all can be read."""
    if fields is not None:
        features = _picked(features, fields)
    for name, own in Fields.of(features).items():
        if isinstance(own, Unreadable):
            others = list(_readable(features, ""))
            fix = f" To leave it out, pass {option('fields', others)}." * bool(others)
            raise ValueError(f"In {where}, the feature {name!r} {own.reason}.{fix}")
    return features


def _picked(features: PyTree, fields: Sequence[str]) -> PyTree:
    """Nested ones are named with dots."""
    inside: dict[str, list[str]] = {}
    for name in fields:
        top, _, rest = name.partition(".")
        is_own = not isinstance(features, dict) or name in features
        inside.setdefault(name if is_own else top, []).append("" if is_own else rest)
    tops = pick(features, list(inside))
    return {
        x: own if "" in inside[x] else _picked(own, inside[x])
        for x, own in tops.items()
    }


def _readable(features: PyTree, start: str) -> Iterator[str]:
    """The fewest names that stand for all that can be read."""
    for name, own in features.items() if isinstance(features, dict) else ():
        if all(isinstance(leaf, Feature) for leaf in jax.tree.leaves(own)):
            yield start + name
        else:
            yield from _readable(own, f"{start}{name}.")


def stated_features(
    description: Mapping[str, Any], names_in: Callable[[str], tuple[str, ...] | None]
) -> PyTree[Feature | Unreadable]:
    """Those of a `features.json`. `names_in` reads a file of class names, if any."""

    def walk(node: Mapping[str, Any], path: list[str], outer: tuple) -> PyTree:
        kind = node.get("pythonClassName", "")
        if not kind.startswith(_OWN_CLASSES) or "jsonFeature" in node:
            return Unreadable(f"is a {kind}, which only its own code can read")
        if "featuresDict" in node:
            parts = node["featuresDict"].get("features", {}).items()
            return {name: walk(own, [*path, name], outer) for name, own in parts}
        if "sequence" in node:
            (length,) = _sides([node["sequence"].get("length", 0)])
            return walk(node["sequence"]["feature"], path, (*outer, length))
        if "translation" in node:
            names = node["translation"].get("languages", [])
            if node["translation"].get("variableLanguagesPerExample"):
                names, outer = ["language", "translation"], (*outer, None)
            return {
                x: _in_sequences(Feature("/".join([*path, x]), str), outer)
                for x in names
            }
        classes = "-".join(part.replace("/", ".") for part in path)
        item = _item(node, "/".join(path), partial(names_in, f"{classes}.labels.txt"))
        if "video" in node:
            outer = (*outer, _shape(node["video"])[0])
        return _in_sequences(item, outer) if isinstance(item, Feature) else item

    return _with_boxes(_with_image(walk(description, [], ())))


def _item(
    node: Mapping[str, Any], key: str, classes: Callable[[], tuple[str, ...] | None]
) -> Feature | Unreadable:
    if "classLabel" in node:
        return Feature(key, np.dtype(np.int64), meaning=Meaning(classes=classes()))
    if "text" in node:
        return Feature(key, str)
    if "video" in node:
        return Feature(key, bytes, meaning=Meaning(role="frames"))
    if "boundingBox" in node:
        order = node["boundingBox"].get("bboxFormat", "REL_YXYX")
        return Feature(key, np.dtype(np.float32), (4,), box_format=order)
    if (image := node.get("image")) is not None:
        if image.get("dtype", "uint8").startswith("float"):
            return Unreadable("holds floats in the channels of a PNG")
        if "label" in image or image.get("useColormap"):
            return Feature(key, bytes, meaning=Meaning(classes(), role="labels"))
        role = "grey" if _shape(image)[-1:] == (1,) else "image"
        return Feature(key, bytes, meaning=Meaning(role=role))
    if (tensor := node.get("tensor", node.get("audio"))) is None:
        return Unreadable(f"is a {node['pythonClassName']}, which is not known")
    if tensor.get("lazyDecode"):
        return Feature(key, bytes)
    if tensor["dtype"] in ("string", "str", "object"):
        return Feature(key, bytes, _shape(tensor))
    encoding = tensor.get("encoding", "none").lower()
    encoding = None if encoding == "none" else encoding
    return Feature(key, np.dtype(tensor["dtype"]), _shape(tensor), encoding=encoding)


def _shape(node: Mapping[str, Any]) -> tuple[int | None, ...]:
    return _sides(node.get("shape", {}).get("dimensions", []))


def _sides(given: Sequence[str | int]) -> tuple[int | None, ...]:
    return tuple(None if int(side) < 0 else int(side) for side in given)


def _in_sequences(item: Feature, outer: tuple[int | None, ...]) -> Feature | Unreadable:
    if outer and None in (*outer[1:], *item.shape):
        return Unreadable("holds sequences of sequences that differ in length")
    key = item.key + "/ragged_flat_values" * (len(outer) > 1)
    return dataclasses.replace(item, key=key, outer=outer)


def _with_role(feature: Feature, role: str | None, **changes: Any) -> Feature:
    meaning = dataclasses.replace(feature.meaning, role=role)
    return dataclasses.replace(feature, meaning=meaning, **changes)


def _role(feature: Feature | Unreadable) -> str | None:
    return feature.meaning.role if isinstance(feature, Feature) else None


def _with_image(features: PyTree) -> PyTree:
    """Beside a picture, one in grey may be a mask or a depth, and gets no role."""
    roles = list(map(_role, jax.tree.leaves(features)))
    is_alone = roles.count("grey") == 1 and "image" not in roles

    def settled(own: Any) -> Any:
        if _role(own) not in ("grey", "image"):
            return own
        if _role(own) == "grey" and not is_alone and own.key != "image":
            return _with_role(own, None)
        return _with_role(own, "frames" if own.outer else "image")

    return jax.tree.map(settled, features)


def _with_boxes(features: PyTree) -> PyTree:
    """Boxes belong to the image. Other numbers in their sequence belong to them."""
    known = [own for own in jax.tree.leaves(features) if isinstance(own, Feature)]
    images = [own.key for own in known if _role(own) == "image"]
    images = ["image"] if "image" in images else images
    boxes = [own for own in known if own.box_format]
    sequences = [own.key.rpartition("/")[0] for own in boxes if own.outer]

    def settled(own: Any) -> Any:
        if own in boxes and len(images) != 1:
            return Unreadable("has boxes, and no single image that they lie in")
        if own in boxes:
            return _with_role(own, "boxes", image_key=images[0])
        has_numbers = own in known and own.outer and isinstance(own.dtype, np.dtype)
        if has_numbers and len(boxes) == 1 and any(sequences):
            is_beside = own.key.startswith(f"{sequences[0]}/")
            return _with_role(own, "per_box") if is_beside else own
        return own

    return jax.tree.map(settled, features)


def evident_features(
    kind: Callable[[Sequence[File], Path], Records], records: Records, cache: Path
) -> dict[str, Feature | Unreadable] | None:
    """Those that hold for all the records, or `None` if they are no examples."""
    survey = partial(_survey, kind, cache)
    files = records.shards.files
    found = [index.facts for index in indexes(files, survey, "examples 1", cache)]
    if None in found:
        return None
    found = [
        own for own, n in zip(found, np.diff(records.shards.edges), strict=True) if n
    ]
    features: dict[str, Any] = {}
    for key in sorted({key for own in found for key in own}):
        seen = [own.get(key, [[], 0, 0]) for own in found]
        storages = {storage for own in seen for storage in own[0]}
        least, most = min(own[1] for own in seen), max(own[2] for own in seen)
        shape = (None,) if least < most else () if most == 1 else (most,)
        if len(storages) > 1:
            features[key] = Unreadable("has values of several types")
        elif storages:
            features[key] = Feature(key, _DTYPES[storages.pop()], shape)
    return _with_evident_image(features, records) if features else None


def _with_evident_image(features: dict[str, Any], records: Records) -> dict[str, Any]:
    ((number, _, places),) = records.shards.by_file(np.array([0]))
    first = example_type().FromString(records.read(number, places)[0]).features.feature
    images = [
        key
        for key, own in features.items()
        if own == Feature(key, bytes) and is_image_data(first[key].bytes_list.value[0])
    ]
    if len(images) == 1:
        features[images[0]] = _with_role(features[images[0]], "image")
    return features


def _survey(
    kind: Callable[[Sequence[File], Path], Records], cache: Path, file: File
) -> Index:
    """For each key, its storages, and the fewest and the most values of an example."""
    from google.protobuf.message import DecodeError

    records = kind([file], cache)
    length = len(records.shards)
    at_once = _SURVEYED_BYTES // (records.shards.sample_bytes + 1) + 1
    parse = example_type().FromString
    seen: dict[str, set[tuple[str, int]]] = {}
    counts: dict[str, int] = {}
    for first in range(0, length, at_once):
        for record in records.read(0, np.arange(first, min(first + at_once, length))):
            try:
                example = parse(record)
            except DecodeError:
                return Index(np.zeros(0))
            if example.lists or (record and not example.HasField("features")):
                return Index(np.zeros(0))
            for key, entry in example.features.feature.items():
                if storage := entry.WhichOneof("kind"):
                    size = len(getattr(entry, storage).value)
                    seen.setdefault(key, set()).add((storage, size))
                    counts[key] = counts.get(key, 0) + 1
    facts = {}
    for key, own in seen.items():
        storages, sizes = zip(*own, strict=True)
        least = min(sizes) if counts[key] == length else 0
        facts[key] = [sorted(set(storages)), least, max(sizes)]
    return Index(np.zeros(0), facts)
