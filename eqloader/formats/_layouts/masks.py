"""Images with a folder of label maps, matched by stem."""

import collections
import posixpath
from collections.abc import Iterable, Mapping, Sequence

from ..._core.messages import option, printable, some_of, warn
from ..._sources.file_kinds import composed
from .._containers.file import File
from .._download import Download, images_among
from .._images import image_stream
from .._splits import (
    PICTURE_FOLDERS,
    InnerPaths,
    arrange,
    matching_splits,
    top_folders,
    top_names,
)
from .._stream import Stream
from .base import Fit, Layout, nothing_to_read

_MAP_FOLDERS = frozenset(
    "mask masks label labels annotations segments segmentation segmentations gt".split()  # noqa: SIM905
)


def _fit(download: Download) -> Fit:
    is_voc = any("/ImageSets/Segmentation/" in f"/{x.name}" for x in download.files)
    if is_voc or not download.images:
        return Fit.NONE  # VOC's layouts follow its lists of splits
    if download.label_files:
        files = download.label_files
        return Fit.CERTAIN if 2 * len(images_among(files)) > len(files) else Fit.NONE
    if any(_images_and_maps(download.filed[x]) for x in download.likely_splits()):
        return Fit.CERTAIN
    return Fit.NONE


def _images_and_maps(inner: InnerPaths) -> tuple[InnerPaths, InnerPaths] | None:
    """The contents of `images/` and of `masks/`, if there is one of each kind."""
    folders = top_names(inner)
    images = [name for name in folders if name.lower() in PICTURE_FOLDERS]
    maps = [name for name in folders if name.lower() in _MAP_FOLDERS]
    if len(images) != 1 or len(maps) != 1:
        return None
    contents = top_folders(inner)
    return contents[images[0]], contents[maps[0]]


def _read(download: Download) -> Stream:
    if not download.images:
        raise nothing_to_read(download, "images")
    chosen = download.chosen_images()
    download.use_lists(has_labels=True)
    pairs = {}
    for split in download.likely_splits():
        pairs |= _pairs(download, split)
    download.account.set_aside(pairs[x] for x in pairs if x.name not in chosen)
    pairs = {image: own for image, own in pairs.items() if image.name in chosen}
    if not pairs:
        maps = download.label_files or list(download.images.values())
        raise ValueError(
            f"No image in {download.where} has a label map with the same stem, as "
            f"a.jpg has a.png or a_mask.png. Among the files are "
            f"{some_of([file.name for file in maps])}. Say which go together with "
            f"{option('files')}."
        )
    return segmentation_stream(download, list(pairs), list(pairs.values()))


def _pairs(download: Download, split: str) -> dict[File, File]:
    """Each image of a split that has a map, and that map."""
    images = download.filed[split]
    if download.label_files:
        files = images_among(download.label_files)
        maps = _maps_of_split(download, files, split)
        folders = top_folders(images)
        if pictures := [name for name in folders if name.lower() in PICTURE_FOLDERS]:
            images = folders[pictures[0]]
    else:
        files = download.images
        images, maps = _images_and_maps(images) or _side_by_side(images)

    map_of = _maps_by_image(images, maps)
    pairs = {}
    for name, rest in images.items():
        if (found := map_of.get(rest)) is not None:
            pairs[download.images[name]] = files[found]
    lacking = [name for name in images if download.images[name] not in pairs]
    if pairs and lacking and download.is_told:
        warn(f"Images with no label map are passed over: {some_of(lacking)}.")
    return pairs


def _side_by_side(inner: InnerPaths) -> tuple[InnerPaths, InnerPaths]:
    """The images, and the maps among them, whose stems are an image's and an ending."""
    stems = {name: _stem(rest, whole_path=True) for name, rest in inner.items()}
    known = set(stems.values())
    maps = {x: inner[x] for x in inner if stems[x].rpartition("_")[0] in known}
    return {name: rest for name, rest in inner.items() if name not in maps}, maps


def _maps_of_split(
    download: Download, files: Mapping[str, File], split: str
) -> InnerPaths:
    arranged = arrange(list(files))
    if len(arranged) == 1:
        ((inside, maps),) = arranged.items()
        download.check_labels_suit(split, inside)
        return maps
    matches = matching_splits(arranged, split or download.given.split)
    if len(matches) != 1:
        raise ValueError(
            f"{option('labels')} holds the splits {sorted(arranged)}. Give the folder "
            "of the one that goes with the images."
        )
    return arranged[matches[0]]


def _maps_by_image(images: InnerPaths, maps: InnerPaths) -> dict[str, str]:
    """The map for each image's inner path: by that path, or else by the stem alone."""
    maps = _without_shared_ending(maps, images)
    by_path = _grouped(maps, whole_path=True)
    by_stem = _grouped(maps, whole_path=False)
    images_by_stem = _grouped(images, whole_path=False)
    found = {}
    for rest in images.values():
        matches = by_path.get(_stem(rest, whole_path=True), [])
        stem = _stem(rest, whole_path=False)
        if not matches and len(images_by_stem[stem]) == 1:
            matches = by_stem.get(stem, [])
        if len(matches) > 1:
            raise ValueError(
                f"The label map of {printable(rest)} could be any of "
                f"{some_of(matches)}. Keep one of them in {option('labels')}."
            )
        if matches:
            found[rest] = matches[0]
    return found


def _without_shared_ending(maps: InnerPaths, images: InnerPaths) -> InnerPaths:
    """If every map's stem ends in a word that no image's has, cut that off."""
    stems = {name: posixpath.splitext(rest)[0] for name, rest in maps.items()}
    endings = {"_" + stem.rpartition("_")[2] for stem in stems.values()}
    if len(endings) != 1:
        return maps
    (ending,) = endings
    image_stems = (posixpath.splitext(rest)[0] for rest in images.values())
    if not ending[1:].isalpha() or any(stem.endswith(ending) for stem in image_stems):
        return maps
    return {name: f"{stem.removesuffix(ending)}.png" for name, stem in stems.items()}


def _grouped(inner: InnerPaths, whole_path: bool) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for name, rest in inner.items():
        groups[_stem(rest, whole_path)].append(name)
    return groups


def _stem(path: str, whole_path: bool) -> str:
    if not whole_path:
        path = posixpath.basename(path)
    return composed(posixpath.splitext(path)[0]).casefold()


def by_stem(files: Iterable[File]) -> dict[str, File]:
    """Files by their names without folders or suffixes, which must differ."""
    found: dict[str, File] = {}
    for file in files:
        other = found.setdefault(composed(posixpath.splitext(file.base)[0]), file)
        if other is not file:
            raise ValueError(
                f"{other.where} and {file.where} have the same stem. Remove one."
            )
    return found


def segmentation_stream(
    download: Download,
    images: Sequence[File],
    maps: Sequence[File],
    metadata: Mapping[str, object] | None = None,
) -> Stream:
    download.account.use(maps)
    return image_stream(
        download, images, {"segments": maps}, download.given.classes, metadata
    )


LAYOUT = Layout("masks", _fit, _read, ["labels"])
