"""Finding the files below a folder, and telling what kind each is."""

import functools
import importlib.util
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from PIL import Image

_IMAGE_FORMATS = (
    "JPEG",
    "PNG",
    "WEBP",
    "BMP",
    "GIF",
    "TIFF",
    "PPM",
    "JPEG2000",
    "AVIF",
    "HEIF",
)
_HEIF_PLUGINS = ("pillow_heif", "pi_heif")
_HEIF_SUFFIXES = (".heic", ".heif")
_SIGNATURE_BYTES = 16

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif .ppm .pgm .jp2".split()  # noqa: SIM905
)
_CLIP_KINDS = {
    **dict.fromkeys([".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a"], "audio"),
    **dict.fromkeys([".mp4", ".webm", ".avi", ".mov", ".mkv"], "video"),
}
DATA_SUFFIXES = frozenset(_CLIP_KINDS) | frozenset(
    """
    .heic .heif .jxl .dcm .nii .exr .hdr .psd .svg .cr2 .nef .arw .dng .raw .tga
    .csv .tsv .jsonl .ndjson .json .xml .xls .xlsx .parquet .arrow .feather .tfrecord
    .npy .npz .h5 .hdf5 .mat .pt .pth .pkl .pickle .bin .cls .ninja
    .zip .tar .tgz .gz .bz2 .xz .zst .7z .rar
    """.split()  # noqa: SIM905
)
_CLUTTER = re.compile(r"/(thumbs\.db|desktop\.ini|__macosx)/")
# A text file can start like a bitmap, so one of these is never opened to find out.
_DOCUMENT_SUFFIXES = frozenset({".txt", ".md", ".html", ".py", ".yaml", ".yml"})
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation|notice|changelog)"
    r"((\.\w+)?\.(txt|md|html|rst|cff))?"
    r"|dataset_infos?\.json|(md5|sha[0-9]+|check)sums?(\.txt)?"
    r"|sample_?submission.*",  # Kaggle's example of an answer, with made-up labels
    re.IGNORECASE,
)


def readable_formats() -> list[str]:
    """Pillow's names for the formats that `Decode` reads."""
    _load_plugins()
    return [name for name in _IMAGE_FORMATS if name in Image.OPEN]


@functools.cache
def _load_plugins() -> None:
    Image.init()
    for name in _HEIF_PLUGINS:
        if "HEIF" not in Image.OPEN and importlib.util.find_spec(name):
            importlib.import_module(name).register_heif_opener()


def suffix_of(path: str) -> str:
    stem, _, suffix = path.rpartition("/")[2].rpartition(".")
    return f".{suffix.lower()}" if stem.strip(".") else ""


def has_image_suffix(path: str) -> bool:
    suffix = suffix_of(path)
    if suffix in _HEIF_SUFFIXES:
        return "HEIF" in readable_formats()
    return suffix in IMAGE_SUFFIXES


def is_image(path: str, opener: Callable[[], IO[bytes]]) -> bool:
    """Whether a file is an image: by its suffix, or else by its first bytes."""
    if has_image_suffix(path):
        return True
    suffix = suffix_of(path)
    if suffix in DATA_SUFFIXES or suffix in _DOCUMENT_SUFFIXES or is_document(path):
        return False
    try:
        with opener() as file:
            start = file.read(_SIGNATURE_BYTES)
    except (OSError, ValueError):  # such as a dead link, which is then passed over
        return False
    tests = [Image.OPEN[name][1] for name in readable_formats()]
    return any(test is not None and test(start) is True for test in tests)


def clip_kind(path: str) -> str | None:
    """`"audio"` or `"video"`, which is also the name of such a file's field."""
    return _CLIP_KINDS.get(suffix_of(path))


def is_sample(path: str) -> bool:
    """Whether a file is named as an image, a sound or a video is."""
    return has_image_suffix(path) or clip_kind(path) is not None


def is_document(path: str) -> bool:
    """Whether a file is about a dataset, as a readme is."""
    return _DOCUMENT.fullmatch(os.path.basename(path)) is not None


def is_clutter(path: str) -> bool:
    """Whether a file or a folder on `path` was left by a system or an editor."""
    path = f"/{path.lower()}/"
    return "/." in path or _CLUTTER.search(path) is not None


def composed(name: str) -> str:
    """One spelling for accented names, which macOS and Linux store differently."""
    return unicodedata.normalize("NFC", name)


class Walked(NamedTuple):
    """Paths from a root, with `/` between their parts."""

    files: list[str]
    folders: list[str]


def path_order(path: str) -> list[str]:
    """The key that sorts paths as a walk through their folders would."""
    return composed(path).split("/")


def walk(root: Path) -> Walked:
    listing = Walked([], [])
    # For each folder that we are inside of: its real path, and its remaining entries.
    stack = [(os.path.realpath(root), _entries(root, ""))]
    while stack:
        path, is_folder = next(stack[-1][1], (None, False))
        if path is None:
            stack.pop()
        elif not is_folder:
            listing.files.append(path)
        else:
            listing.folders.append(path)
            real = os.path.realpath(root / path)
            # A link to a folder that we are inside of would list its files again.
            if not any(Path(outer).is_relative_to(real) for outer, _ in stack):
                stack.append((real, _entries(root / path, f"{path}/")))
    return listing


def _entries(folder: Path, prefix: str) -> Iterator[tuple[str, bool]]:
    entries = sorted(os.scandir(folder), key=lambda entry: composed(entry.name))
    return (
        (prefix + x.name, os.path.isdir(x) if x.is_symlink() else x.is_dir())
        for x in entries
    )


def open_file(path: str | Path) -> IO[bytes]:
    """Open a file to read. A pipe or a device is refused, since it may never answer."""
    if not os.path.isfile(path) and os.path.exists(path):
        raise ValueError(f"{path} is not an ordinary file. Save its contents to one.")
    return open(path, "rb")
