"""Pascal VOC: label maps or boxes, with lists of the images in each split."""

import math
import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ..._core.messages import some_of
from .._containers.file import File
from .._download import Download, images_among
from .._images import Stated, image_stream, scale_for
from .._splits import NO_SPLIT, is_bare_split, number_classes
from .._stream import Stream
from .._tables.text import Position, lines
from .base import Fit, Layout, nothing_to_read
from .image_folders import has_folders, likely_splits
from .masks import by_stem, segmentation_stream

_IMAGES = "JPEGImages"
_MAPS = "SegmentationClass"
_BOXES = "Annotations"
_VOID = 255  # the class of the pixels that VOC does not judge
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Object(NamedTuple):
    name: str
    box: list[float]
    is_difficult: bool


def _in_folder(download: Download, folder: str) -> list[File]:
    ending = f"/{folder}".lower()
    return [
        file
        for file in download.files
        if f"/{posixpath.dirname(file.name)}".lower().endswith(ending)
    ]


def _maps(download: Download) -> list[File]:
    return list(
        images_among(download.label_files or _in_folder(download, _MAPS)).values()
    )


def _fit_segmentation(download: Download) -> Fit:
    if not _in_folder(download, _IMAGES) or not _maps(download):
        return Fit.NONE
    if download.label_files and not _in_folder(download, "ImageSets/Segmentation"):
        return Fit.POSSIBLE
    return Fit.CERTAIN


def _read_segmentation(download: Download) -> Stream:
    _check_one_root(download)
    maps = _maps(download)
    if not maps:
        raise nothing_to_read(download, f"folder {_MAPS}")
    pairs = _listed_pairs(download, by_stem(maps), "Segmentation", lambda _: True)
    void = {"label_fill": _VOID}
    return segmentation_stream(download, list(pairs), list(pairs.values()), void)


def _xml_files(download: Download) -> list[File]:
    files = download.label_files or download.files
    return [file for file in files if file.suffix == ".xml"]


def _fit_detection(download: Download) -> Fit:
    files = _xml_files(download)
    if not files or not download.images:
        return Fit.NONE
    if download.label_files:
        return Fit.CERTAIN if 2 * len(files) > len(download.label_files) else Fit.NONE
    if _in_folder(download, _IMAGES) and _in_folder(download, _BOXES):
        return Fit.CERTAIN
    stems = {posixpath.splitext(file.base)[0] for file in download.images.values()}
    paired = sum(posixpath.splitext(file.base)[0] in stems for file in files)
    if paired == 0:
        return Fit.NONE
    is_filed = any(has_folders(download, inner) for inner in likely_splits(download))
    if is_filed or 2 * paired < len(stems):
        return Fit.POSSIBLE
    return Fit.CERTAIN


def _read_detection(download: Download) -> Stream:
    _check_one_root(download)
    files = _xml_files(download)
    if not files:
        raise nothing_to_read(download, "XML files")
    if _in_folder(download, _IMAGES):
        pairs = _listed_pairs(download, by_stem(files), "Main", is_bare_split)
    else:
        pairs = _loose_pairs(download, files)
    download.account.use(pairs.values())

    # The other splits are read too, so that all get the same numbers.
    wanted = list(pairs.values())
    parsed = {x: _objects(x) for x in (wanted if download.given.classes else files)}
    names = sorted({item.name for own, _ in parsed.values() for item in own})
    numbers, classes = number_classes(names, download.given.classes)
    number_of = dict(zip(names, numbers, strict=True))
    columns = {"boxes": [], "box_labels": [], "difficult": []}
    for image, file in pairs.items():
        own, stated = parsed[file]
        scale = np.array(2 * scale_for(image, stated, download), np.float32)
        boxes = np.array([item.box for item in own], np.float32)
        labels = [number_of[item.name] for item in own]
        difficult = [item.is_difficult for item in own]
        columns["boxes"].append(boxes.reshape(len(own), len(_CORNERS)) * scale)
        columns["box_labels"].append(np.array(labels, np.int32))
        columns["difficult"].append(np.array(difficult, np.bool_))
    stream = image_stream(download, list(pairs), columns, classes)
    stream.scale_free = ["box_labels", "difficult"]
    return stream


def _check_one_root(download: Download) -> None:
    folders = {Path(file.full_name).parent for file in _in_folder(download, _IMAGES)}
    roots = sorted(str(folder.parent) for folder in folders)
    if len(roots) > 1:
        raise ValueError(
            f"{download.where} holds several VOC sets. Give the path of one: "
            f"{some_of(roots)}."
        )


def _listed_pairs(
    download: Download,
    annotations: Mapping[str, File],
    task: str,
    is_split: Callable[[str], bool],
) -> dict[File, File]:
    """The images that the chosen lists name, each with its annotation."""
    images = by_stem(images_among(_in_folder(download, _IMAGES)).values())
    lists = by_stem(_in_folder(download, f"ImageSets/{task}"))
    stems_of = {
        split: _stems(file, download)
        for split, file in lists.items()
        if is_split(split)
    }
    download.account.use(x for x in download.files if "/ImageSets/" in f"/{x.name}")
    if not stems_of:
        download.choose([NO_SPLIT])
        return _checked(
            {images[x]: annotations[x] for x in images if x in annotations}, download
        )

    chosen = download.choose(stems_of)
    wanted = set()
    for split, stems in stems_of.items():
        for stem, place in stems.items():
            found = [files[stem] for files in (images, annotations) if stem in files]
            if split not in chosen:
                download.account.set_aside(found)
            elif len(found) == 2:
                wanted.add(stem)
            else:
                lacking = "annotation" if stem in images else "image"
                raise place.error(
                    f"{stem!r} has no {lacking}. Add it, or remove the line"
                )
    return _checked(
        {images[x]: annotations[x] for x in images if x in wanted}, download
    )


def _stems(file: File, download: Download) -> dict[str, Position]:
    stems = {}
    for number, line in enumerate(lines(file, download.given.encoding), start=1):
        if stem := line.strip("\ufeff\x1a").strip():
            stems[stem] = Position(file.where, number)
    return stems


def _loose_pairs(download: Download, files: Sequence[File]) -> dict[File, File]:
    """Each image with the XML file beside it, or else with the only one of its stem."""
    images = [download.images[name] for name in download.chosen_images()]
    download.use_lists(has_labels=True)
    for split in download.account.splits:
        download.check_labels_suit(split)
    beside = {posixpath.splitext(file.name)[0]: file for file in files}
    paths = {image: posixpath.splitext(image.name)[0] for image in images}
    pairs = {image: beside[path] for image, path in paths.items() if path in beside}
    if not pairs:
        annotations = by_stem(files)
        stems = by_stem(images)
        pairs = {stems[x]: annotations[x] for x in stems if x in annotations}
    return _checked(pairs, download)


def _checked(pairs: dict[File, File], download: Download) -> dict[File, File]:
    if not pairs:
        raise nothing_to_read(download, "image with an annotation of the same stem")
    return pairs


def _objects(file: File) -> tuple[list[_Object], Stated]:
    try:
        root = ElementTree.fromstring(file.read())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{file.where} is not XML: {error}. Correct it.") from None
    if root.tag != "annotation":
        raise ValueError(f"{file.where} has no <annotation>, as VOC's do. Remove it.")
    # An object's parts, such as a head, have boxes too. Those lie deeper.
    objects = [
        _object(item, box, Position(file.where, number, "object"))
        for number, item in enumerate(root.findall("object"), 1)
        for box in item.findall("bndbox") or [item]
    ]
    width, height = (_number(root, f"size/{side}") for side in ("width", "height"))
    return objects, Stated(width, height, file.where)


def _number(element: ElementTree.Element, path: str) -> float:
    try:
        return float(element.findtext(path, ""))
    except ValueError:
        return math.nan


def _object(
    item: ElementTree.Element, corners: ElementTree.Element, place: Position
) -> _Object:
    name = item.findtext("name", "").strip()
    box = [_number(corners, corner) for corner in _CORNERS]
    if not name or not all(map(math.isfinite, box)):
        raise place.error(
            f"it needs a name, and a bndbox with the numbers {', '.join(_CORNERS)}"
        )
    # VOC counts pixels from 1, and includes both ends.
    left, top, right, bottom = box
    box = [max(left - 1, 0), max(top - 1, 0), right, bottom]
    is_difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
    return _Object(name, box, is_difficult)


SEGMENTATION = Layout(
    "voc-segmentation", _fit_segmentation, _read_segmentation, ["labels"]
)
DETECTION = Layout(
    "voc-detection", _fit_detection, _read_detection, ["labels", "sizes"]
)
