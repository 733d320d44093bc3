"""Checking the images of a stream, and shrinking or decoding them."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np
from PIL import Image

from .._core.messages import option
from .._core.pool import ThreadPool, cpu_count
from .._pixels import files
from .._pixels.headers import MAX_PIXELS, read_header
from .._sources.store.feed import Json
from ._containers.file import DamagedFileError
from ._stream import Record, Sample, Stream, contents

_QUALITY = 90
_PER_THREAD = 32
_COORDINATE = re.compile(r"(^|_)[xy]_?(min|max|cent(er|re)|[012])?$|box", re.IGNORECASE)


class Broken(TypedDict):
    name: str
    reason: str


class Storing(NamedTuple):
    """What becomes of images. `pack` explains the attributes."""

    short_side: int | None
    raw: bool

    def changing_option(self) -> str | None:
        """The name of an option that changes images, if one is given."""
        if self.short_side is not None:
            return "short_side"
        return "raw" if self.raw else None


def checked_records(
    stream: Stream, storing: Storing, broken: list[Broken]
) -> Iterator[Record]:
    """The good records, in order. The others are described in `broken`."""

    def check(numbered: tuple[int, Record]) -> Record | Broken:
        number, (name, sample) = numbered
        if changing := storing.changing_option():
            _check_has_no_coordinates(sample, stream, changing)
        images = {}
        for field in stream.image_fields:
            try:
                images[field] = _checked(contents(sample[field]), storing)
            except (MemoryError, DamagedFileError):
                raise
            except Exception as error:  # each of Pillow's plugins has errors of its own
                own = getattr(sample[field], "name", name)
                return Broken(name=own or f"sample {number}", reason=str(error))
        return name, sample | images

    records = enumerate(stream.records())
    pool = ThreadPool(cpu_count())
    try:
        while some := list(itertools.islice(records, _PER_THREAD * cpu_count())):
            for result in pool.map(check, some):
                if isinstance(result, tuple):
                    yield result
                else:
                    broken.append(result)
    finally:
        pool.close()


def _check_has_no_coordinates(sample: Sample, stream: Stream, changing: str) -> None:
    fields = [
        name
        for name, value in sample.items()
        if name not in stream.scale_free and name not in stream.image_fields
        if isinstance(value, np.ndarray | list | dict | Json)
        or _COORDINATE.search(name)
    ]
    if fields:
        raise ValueError(
            f"{option(changing)} would leave {fields} at the old scale and "
            "orientation, if they are boxes or maps. Drop it, or leave them out with "
            f"{option('fields')}."
        )


def _checked(data: bytes, storing: Storing) -> bytes | np.ndarray:
    """Decode an image, and return what is to be stored of it."""
    short_side, raw = storing
    header = read_header(data, MAX_PIXELS)
    if short_side is None or min(header.size) <= short_side:
        if raw:
            return np.asarray(files.to_rgb(files.load(data, header.orientation)))
        files.load(data, 1, at_least=1)
        return data
    image = files.load(data, header.orientation, at_least=2 * short_side)
    height, width = (
        round(side * short_side / min(header.size)) for side in header.size
    )
    small = files.to_rgb(image).resize((width, height), Image.Resampling.LANCZOS)
    if raw:
        return np.asarray(small)
    small.info.clear()
    file = io.BytesIO()
    small.save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()
