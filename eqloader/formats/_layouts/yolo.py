"""YOLO's datasets: a text file of objects for each image, and often a `data.yaml`."""

import collections
import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._core.messages import option, some_of
from ..._store.feed import Json
from .._containers.file import File, file_on_disk
from .._download import Download
from .._images import header_of, image_stream
from .._names import endings
from .._splits import InnerPaths, number_classes
from .._stream import Sample, Stream
from .._tables.text import Position, as_list, lines, names_in, whole_text, yaml_mapping
from .base import Fit, Layout, nothing_to_read
from .image_folders import has_several_classes

_SPLITS = ("train", "val", "test")
_NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")
_LOOKED_AT = 20  # files
_MAX_CLASSES = 1 << 24
_OVERSHOOT = 0.5  # of an image's side. Pixels would go much further


def _settings(download: Download) -> tuple[dict[str, Any], File | None]:
    """The contents of the YAML file that has `names`, and that file."""
    found = []
    files = download.with_suffix(".yaml", ".yml")[:_LOOKED_AT]
    root = download.tree.root
    if not files and root and (root.resolve().parent / "data.yaml").is_file():
        files = [file_on_disk(root.resolve().parent, "data.yaml")]  # for a split's path
    for file in files:
        text = whole_text(file, download.given.encoding)
        if "\nnames:" in "\n" + text.replace("\r", "\n"):
            found.append((yaml_mapping(text, file.where), file))
    usual = [own for own in found if own[1].base == "data.yaml"] or found
    if len(usual) > 1:
        raise ValueError(
            f"{download.where} holds several of YOLO's datasets: "
            f"{some_of([file.name for _, file in usual])}. Give the folder of one."
        )
    return usual[0] if usual else ({}, None)


def _label_files(download: Download) -> dict[str, File]:
    """That of each image: under `labels/` in place of `images/`, or else beside it."""
    texts = {file.name: file for file in download.files if file.suffix == ".txt"}
    found = {}
    for name in download.images if texts else ():
        beside = posixpath.splitext(name)[0] + ".txt"
        apart = "/labels/".join(f"/{beside}".rsplit("/images/", 1))[1:]
        if file := texts.get(apart) or texts.get(beside):
            found[name] = file
    return found


def _fit(download: Download) -> Fit:
    files = list(_label_files(download).values())
    if not files or download.label_files:
        return Fit.NONE
    if _settings(download)[1] is not None:
        return Fit.CERTAIN
    try:
        if not any([_rows(file, download, 0) for file in files[:_LOOKED_AT]]):
            return Fit.NONE
    except ValueError:
        return Fit.NONE  # they may be captions
    return Fit.LIKELY if has_several_classes(download) else Fit.CERTAIN


def _read(download: Download) -> Stream:
    label_files = _label_files(download)
    if not label_files:
        raise nothing_to_read(download, "images with YOLO's text files")
    settings, source = _settings(download)
    download.account.use([source] if source else [])
    if (
        source
        and download.holds(source)
        and (declared := _declared(download, settings))
    ):
        download.arranged = declared
    chosen = download.chosen_images()
    download.account.use(label_files[name] for name in chosen if name in label_files)
    download.account.set_aside(
        x for name, x in label_files.items() if name not in chosen
    )
    _check_none_left(download, label_files)
    if label_files.keys().isdisjoint(chosen) and download.given.layout is None:
        raise ValueError(
            f"In {download.where}, no image of this split has a file of labels. If "
            f"none shows an object, pass {option('layout', 'yolo')}."
        )

    names = _class_names(download, settings, source)
    joints, axes = _keypoint_shape(settings, source)
    images = [download.images[name] for name in chosen]
    columns = collections.defaultdict(list)
    for image in images:
        file = label_files.get(image.name)  # an image with no objects needs none
        rows = [] if file is None else _rows(file, download, joints * axes, names)
        for name, value in _sample(image, rows, joints, axes).items():
            columns[name].append(value)
    if not any(any(own.value) for own in columns["masks"]):
        del columns["masks"]

    classes = download.given.classes or names
    if names is not None and classes != names:
        numbers = np.array(number_classes(names, classes)[0], np.int32)
        columns["box_labels"] = [numbers[own] for own in columns["box_labels"]]
    # YOLO's tools turn a photograph upright, and count in shares of those sides.
    metadata = {"annotations": "upright"}
    stream = image_stream(download, images, columns, classes, metadata)
    stream.scale_free = ["box_labels"]
    return stream


def _declared(download: Download, settings: Mapping[str, Any]) -> dict[str, InnerPaths]:
    """The splits in the YAML file. Its paths may start on another machine."""
    found = {}
    for split in _SPLITS:
        entries = as_list(settings.get(split) or None)
        if names := [x for entry in entries for x in _images_at(str(entry), download)]:
            found[split] = {name: posixpath.basename(name) for name in names}
    return found


def _images_at(entry: str, download: Download) -> list[str]:
    """Those in a folder or a list, which is found by the longest ending of its path."""
    paths = endings(entry.replace("\\", "/").replace("../", ""))
    for path in paths:
        if path == "images" and len(paths) > 1:
            break  # of "test/images", that alone would name every split's
        for file in download.with_suffix(".txt") if path.endswith(".txt") else ():
            if f"/{file.name}".endswith(f"/{path}"):
                download.account.use([file])
                return list(
                    download.image_index.named_in(file, download.given.encoding)
                )
        if names := [name for name in download.images if f"/{path}/" in f"/{name}"]:
            return names
    return []


def _check_none_left(download: Download, label_files: Mapping[str, File]) -> None:
    folders = {posixpath.dirname(file.name) for file in label_files.values()}
    left = [
        file.name
        for file in download.account.passed_over(download.with_suffix(".txt"))
        if posixpath.dirname(file.name) in folders and "/labels/" in f"/{file.name}"
        if file.base not in _NAME_LISTS
    ]
    if left and download.given.layout is None:
        raise ValueError(
            f"In {download.where}, there is no image for {some_of(left)}. Add it, or "
            f"pass over such files with {option('layout', 'yolo')}."
        )


def _class_names(
    download: Download, settings: Mapping[str, Any], source: File | None
) -> list[str] | None:
    names = settings.get("names")
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(number)] for number in range(len(names))]
    if source is not None:
        if not isinstance(names, list):
            raise ValueError(
                f"In {source.where}, `names` must be a list, or be numbered from 0."
            )
        return list(map(str, names))
    for file in download.files:
        if file.base in _NAME_LISTS:
            download.account.use([file])
            return names_in(file, download.given.encoding)
    return None


def _keypoint_shape(
    settings: Mapping[str, Any], source: File | None
) -> tuple[int, int]:
    match settings.get("kpt_shape"):
        case None:
            return 0, 0
        case [str(joints), "2" | "3" as axes] if joints.isdecimal():
            return int(joints), int(axes)
    assert source is not None
    raise ValueError(f"In {source.where}, `kpt_shape` must be as in [17, 3].")


def _rows(
    file: File, download: Download, extra: int, names: list[str] | None = None
) -> list[np.ndarray]:
    """A class, then a box and `extra` numbers of keypoints, or else an outline."""
    rows = []
    for number, line in enumerate(lines(file, download.given.encoding), start=1):
        if not (cells := line.split()):
            continue
        place = Position(file.where, number)
        try:
            row = np.array(cells, np.float64)
        except ValueError:
            row = np.zeros(0)
        is_outline = not extra and len(row) > 5 and len(row) % 2 == 1
        if not is_outline and len(row) != 5 + extra:
            raise place.error(
                f"it must be a class and {4 + extra} numbers, or an outline. Correct it"
            )
        if not (
            0 <= row[0] < (len(names) if names else _MAX_CLASSES) and row[0] % 1 == 0
        ):
            raise place.error(f"there is no class {cells[0]}. Correct it, or `names`")
        if not (abs(row[1 : len(row) - extra] - 0.5) <= 0.5 + _OVERSHOOT).all():
            raise place.error(
                "its numbers must be shares of the image's sides. Divide them"
            )
        rows.append(row)
    return rows


def _sample(image: File, rows: list[np.ndarray], joints: int, axes: int) -> Sample:
    header = header_of(image) if rows else None
    sides = np.ones(2) if header is None else np.array(header.size[::-1])
    boxes = np.zeros((len(rows), 4), np.float32)
    keypoints = np.ones((len(rows), joints, 3), np.float32)
    outlines = []
    for at, row in enumerate(rows):
        points = row[1 : len(row) - joints * axes].reshape(-1, 2) * sides
        if len(points) == 2:
            centre, size = points
            boxes[at] = [*centre - size / 2, *centre + size / 2]
        else:
            boxes[at] = [*points.min(axis=0), *points.max(axis=0)]
        outlines.append([points.ravel()] if len(points) > 2 else [])
        if joints:
            keypoints[at, :, :axes] = row[5:].reshape(joints, axes) * [*sides, 1][:axes]
    sample = {
        "boxes": boxes,
        "box_labels": np.array([row[0] for row in rows], np.int32),
        "masks": Json(outlines),
    }
    return sample | {"keypoints": keypoints} if joints else sample


LAYOUT = Layout("yolo", _fit, _read, lists_classes=True)
