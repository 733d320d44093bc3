"""Telling images, other data and clutter apart."""

import functools
import importlib.util
import os
import re
import unicodedata
from collections.abc import Callable
from typing import IO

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
DATA_SUFFIXES = frozenset(
    """
    .heic .heif .jxl .dcm .nii .exr .hdr .psd .svg .cr2 .nef .arw .dng .raw .tga
    .wav .flac .mp3 .ogg .opus .m4a .mp4 .avi .mov .mkv .webm
    .csv .tsv .jsonl .ndjson .json .xml .xls .xlsx .parquet .arrow .feather .tfrecord
    .npy .npz .h5 .hdf5 .mat .pt .pth .pkl .pickle .bin .cls .ninja
    .zip .tar .tgz .gz .bz2 .xz .zst .7z .rar
    """.split()  # noqa: SIM905
)
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})
# A text file can start like a bitmap, so one of these is never opened to find out.
_DOCUMENT_SUFFIXES = frozenset({".txt", ".md", ".html", ".py", ".yaml", ".yml"})
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|citation|notice|changelog)"
    r"((\.\w+)?\.(txt|md|html|rst|cff))?"
    r"|dataset_infos?\.json",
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
    return os.path.splitext(path)[1].lower()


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


def is_document(path: str) -> bool:
    """Whether a file is about a dataset, as a readme is."""
    return _DOCUMENT.fullmatch(os.path.basename(path)) is not None


def is_clutter(path: str) -> bool:
    """Whether a file or a folder on `path` was left by a system or an editor."""
    parts = path.lower().split("/")
    return any(part.startswith(".") or part in _CLUTTER for part in parts)


def composed(name: str) -> str:
    """One spelling for accented names, which macOS and Linux store differently."""
    return unicodedata.normalize("NFC", name)
