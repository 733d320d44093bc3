"""COCO's JSON: boxes with their masks and keypoints, or captions."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from ..._core.messages import option, some_of
from ..._sources.file_kinds import path_order
from ..._store.feed import Json
from .._containers.file import File
from .._download import Download
from .._images import Stated, image_stream, scale_for
from .._splits import NO_SPLIT, number_classes, split_word
from .._stream import Sample, Stream
from .._tables.json_text import JsonObject, parse
from .._tables.listing import ImageFinder, split_of_table
from .._tables.text import Position, whole_text
from .base import Fit, Layout, nothing_to_read
from .image_folders import has_several_classes

_START = re.compile(r"\s*\{")
_LIST_OF_OBJECTS = re.compile(r'"(images|annotations|licenses)"\s*:\s*\[\s*\{')
_MAX_LOOKED_AT = 50  # JSON files; a folder with more has one for each image
_MAX_COORDINATE = float(np.finfo(np.float32).max) / 2


@dataclasses.dataclass
class _Annotations:
    """One JSON file, with each list's items after their places."""

    file: File
    images: list[tuple[Position, JsonObject]]
    annotations: list[tuple[Position, JsonObject]]
    categories: dict[int, str]
    joints: dict[int, list[str]]

    @property
    def has_captions(self) -> bool:
        return any("caption" in x and "bbox" not in x for _, x in self.annotations[:1])


def annotation_files(download: Download) -> list[File]:
    files = download.label_files or download.files
    files = [file for file in files if file.suffix == ".json"]
    if len(files) > _MAX_LOOKED_AT:
        return []
    return [file for file in files if _looks_like_coco(file, download)]


def _looks_like_coco(file: File, download: Download) -> bool:
    try:
        start = whole_text(file, download.given.encoding, at_most=1)
    except ValueError:
        if download.label_files:
            raise
        return False  # it is then named as passed over
    return bool(_START.match(start) and _LIST_OF_OBJECTS.search(start))


def _fit(download: Download) -> Fit:
    if not download.images or not annotation_files(download):
        return Fit.NONE
    if not download.label_files and has_several_classes(download):
        return Fit.LIKELY
    return Fit.CERTAIN


def _read(download: Download) -> Stream:
    sets = [_load(file, download) for file in _chosen_files(download)]
    first = sets[0]
    for other in sets:
        same_task = other.has_captions == first.has_captions
        if not same_task or (other.categories, other.joints) != (
            first.categories,
            first.joints,
        ):
            raise ValueError(
                f"{first.file.where} and {other.file.where} have different categories. "
                f"Pack them one at a time, with {option('labels')}."
            )
    names = list(first.categories.values())
    numbers = list(range(len(names)))
    classes = names
    if download.given.classes is not None:
        numbers, classes = number_classes(names, download.given.classes)
    number_of = dict(zip(first.categories, numbers, strict=True))

    samples: dict[File, Sample] = {}
    for own in sets:
        for place, image, sample in _samples(own, number_of, download):
            if samples.setdefault(image, sample) is not sample:
                raise place.error(f"{image.where} is listed twice. Remove one entry")
    if not samples:
        raise ValueError(
            f"{first.file.where} lists no images. Check that it is the right file."
        )
    images = sorted(samples, key=lambda file: path_order(file.name))
    columns = {name: [samples[x][name] for x in images] for name in samples[images[0]]}
    if "masks" in columns and not any(any(own.value) for own in columns["masks"]):
        del columns["masks"]
    if first.has_captions:
        stream = image_stream(download, images, columns, None)
    else:
        id_of = {number: category for category, number in number_of.items()}
        metadata: dict[str, list] = {
            "category_ids": [id_of.get(n) for n in range(len(classes))]
        }
        if "keypoints" in columns:
            metadata["joints"] = _all_joints(first)
        stream = image_stream(download, images, columns, classes, metadata)
    stream.scale_free = ["captions", "box_labels", "crowd"]
    return stream


def _chosen_files(download: Download) -> list[File]:
    files = annotation_files(download)
    if not files and len(download.label_files) == 1:
        files = download.label_files
    if not files or not download.images:
        raise nothing_to_read(download, "images with COCO's JSON")
    by_split = collections.defaultdict(list)
    for file in files:
        by_split[_split_of(file)].append(file)
    chosen = []
    for split in download.choose(by_split):
        if len(by_split[split]) > 1:
            names = [file.name for file in by_split[split]]
            raise ValueError(
                f"{download.where} has several annotation files: {some_of(names)}. "
                f"Pick one, as in {download.name_as_labels(by_split[split][0])}."
            )
        chosen += by_split[split]
    download.account.use(chosen)
    download.account.set_aside(file for file in files if file not in chosen)
    own = {split_of_table(file, download) for file in chosen}
    for split, inner in download.arranged.items():
        if None not in own and split not in own:
            download.account.set_aside(download.images[name] for name in inner)
    return chosen


def _split_of(file: File) -> str:
    """`val2017` for `instances_val2017.json`."""
    word = split_word(file.name)
    if word is None:
        return NO_SPLIT
    year = re.match("[0-9]*", file.name[word.end() :])
    assert year is not None
    return word[0] + year[0]


def _load(file: File, download: Download) -> _Annotations:
    text = whole_text(file, download.given.encoding)
    whole = parse(text, Position(file.where, 1), _compact)
    if not isinstance(whole, dict) or "images" not in whole:
        raise ValueError(
            f"{file.where} has no list of `images`, as COCO's JSON does. Check that it "
            "is the right file."
        )
    categories = {}
    joints = {}
    for place, category in _items(whole, "categories", "category", file):
        number = _value(category, "id", int, place)
        if number in categories:
            raise place.error(f"the id {number} is taken. Give each category its own")
        categories[number] = _value(category, "name", str, place)
        if category.get("keypoints"):
            joints[number] = list(map(str, _value(category, "keypoints", list, place)))
    annotations = _items(whole, "annotations", "annotation", file)
    if any("segments_info" in annotation for _, annotation in annotations[:1]):
        raise ValueError(
            f"{file.where} is one of COCO's panoptic files, which are not read. Name "
            f"the file of instances in {option('labels')}, or pair the images with "
            f"their panoptic PNGs by {option('files')}."
        )
    for place, annotation in annotations:  # joints that have no names are numbered
        if annotation.get("keypoints"):
            count = len(_value(annotation, "keypoints", list, place)) // 3
            category = _value(annotation, "category_id", int, place)
            joints.setdefault(category, list(map(str, range(count))))
    images = _items(whole, "images", "image", file)
    categories = dict(sorted(categories.items()))
    return _Annotations(file, images, annotations, categories, joints)


def _compact(record: JsonObject) -> JsonObject:
    """As Python's floats, the outlines would take most of the memory."""
    outlines = record.get("segmentation")
    if "image_id" in record and isinstance(outlines, list):
        with contextlib.suppress(ValueError, TypeError):
            parts = (
                outlines if outlines and isinstance(outlines[0], list) else [outlines]
            )
            record["segmentation"] = [np.array(x, np.float64) for x in parts if x]
    return record


def _all_joints(own: _Annotations) -> list[str]:
    return list(dict.fromkeys(x for n in sorted(own.joints) for x in own.joints[n]))


def _items(
    whole: JsonObject, key: str, unit: str, file: File
) -> list[tuple[Position, JsonObject]]:
    items = whole.get(key, [])
    if not isinstance(items, list) or not all(isinstance(x, dict) for x in items):
        raise ValueError(f"In {file.where}, `{key}` must be a list of objects.")
    where = file.where
    return [(Position(where, number, unit), item) for number, item in enumerate(items)]


def _value(record: JsonObject, key: str, kind: Any, place: Position) -> Any:
    value = record.get(key)
    if not isinstance(value, kind):
        raise place.error(f"its `{key}` is missing or of the wrong type. Correct it")
    return value


def _samples(
    own: _Annotations, number_of: dict[int, int], download: Download
) -> Iterator[tuple[Position, File, Sample]]:
    of_image: dict[int | str, list[tuple[Position, JsonObject]]] = {}
    for place, image in own.images:
        image_id = _value(image, "id", int | str, place)
        if image_id in of_image:
            raise place.error(f"the id {image_id!r} is taken. Give each image its own")
        of_image[image_id] = []
    for place, annotation in own.annotations:
        image_id = _value(annotation, "image_id", int | str, place)
        if image_id not in of_image:
            raise place.error(f"no image has the id {image_id!r}. Add it to `images`")
        of_image[image_id].append((place, annotation))

    finder = ImageFinder(download, own.file)
    joints = {name: at for at, name in enumerate(_all_joints(own))}
    ids_are_numbers = all(isinstance(x, int) and abs(x) < 2**63 for x in of_image)
    for place, image in own.images:
        image_id = image["id"]
        annotations = of_image[image_id]
        file = finder.require(_value(image, "file_name", str, place), place)
        if own.has_captions:
            captions = [_value(x, "caption", str, at) for at, x in annotations]
            sample: Sample = {"captions": Json(captions)}
        else:
            sides = (image.get(side) for side in ("width", "height"))
            width, height = (x if _is_coordinate(x) else 0 for x in sides)
            scale = scale_for(file, Stated(width, height, str(place)), download)
            sample = _boxes(annotations, number_of)
            sample["boxes"] *= 2 * scale
            sample["masks"] = Json([_mask(x, scale) for _, x in annotations])
            if joints:
                keypoints = _keypoints(annotations, own, joints)
                sample["keypoints"] = keypoints * np.array([*scale, 1], np.float32)
        sample["id"] = np.int64(image_id) if ids_are_numbers else str(image_id)
        yield place, file, sample


def _is_coordinate(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) < _MAX_COORDINATE


def _boxes(
    annotations: Sequence[tuple[Position, JsonObject]], number_of: dict[int, int]
) -> Sample:
    boxes = []
    labels = []
    for place, annotation in annotations:
        box = _value(annotation, "bbox", list, place)
        if len(box) != 4 or not all(map(_is_coordinate, box)):
            raise place.error("its `bbox` must be four numbers: x, y, width and height")
        left, top, width, height = box
        boxes.append([left, top, left + width, top + height])
        category = _value(annotation, "category_id", int, place)
        if category not in number_of:
            raise place.error(
                f"no category has the id {category}. Add it to `categories`"
            )
        labels.append(number_of[category])
    crowd = [x.get("iscrowd") in (1, "1") for _, x in annotations]
    return {
        "boxes": np.array(boxes, np.float32).reshape(len(boxes), 4),
        "box_labels": np.array(labels, np.int32),
        "crowd": np.array(crowd, np.bool_),
    }


def _mask(annotation: JsonObject, scale: tuple[float, float]) -> object:
    """Its outlines, or its run lengths, which state a size of their own."""
    mask = annotation.get("segmentation") or []
    if scale == (1, 1) or not isinstance(mask, list):
        return mask
    return [part * np.resize(scale, len(part)) for part in mask]


def _keypoints(
    annotations: Sequence[tuple[Position, JsonObject]],
    own: _Annotations,
    joints: Mapping[str, int],
) -> np.ndarray:
    """A joint that an object lacks is zeros, as one that is not labelled is."""
    keypoints = np.zeros((len(annotations), len(joints), 3), np.float32)
    for row, (place, annotation) in enumerate(annotations):
        if values := annotation.get("keypoints"):
            names = own.joints[annotation["category_id"]]
            if len(values) != 3 * len(names) or not all(map(_is_coordinate, values)):
                raise place.error(
                    f"its `keypoints` must be 3 numbers for each of {len(names)} joints"
                )
            keypoints[row, [joints[x] for x in names]] = np.reshape(values, (-1, 3))
    return keypoints


LAYOUT = Layout("coco", _fit, _read, ["labels", "sizes"], lists_classes=True)
