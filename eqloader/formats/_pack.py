"""From files to a store, with the images checked on the way."""

import collections
import dataclasses
import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
from PIL import Image

from .._core.checks import flag, local_path, whole_number
from .._core.messages import option, printable, warn
from .._core.pool import ThreadPool, cpu_count
from .._core.urls import is_url
from .._pixels import files
from .._pixels.headers import MAX_PIXELS, read_header
from .._sources.base import Source
from .._store.feed import Json, with_json_marked
from .._store.reader import Store, temporary_store
from .._store.writing import stored_meanings, write
from ..images._maps import read_map
from ._containers.file import DamagedFileError
from ._containers.remote import Access
from ._read import Reading, start_reading
from ._stream import Record, Sample, SampleStream, Stream, contents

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
        if "segments" in images:
            _check_has_classes(
                images["segments"], getattr(sample["segments"], "name", name)
            )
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


def _check_has_classes(data: bytes, name: str | None) -> None:
    try:
        image = files.open_image(data)
        if not files.is_label_map(image) or files.has_stretched_levels(image):
            read_map("labels", data, MAX_PIXELS, exif=False)
    except ValueError as error:
        raise ValueError(
            f"{printable(str(name))} is no label map: {error}. To store it so, call "
            "`eql.write_store(store, eql.as_source(folder), preprocess=to_classes)`."
        ) from None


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


def pack(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    skip_broken: bool = False,
    short_side: int | None = None,
    raw: bool = False,
    **options: Any,
) -> Store:
    """Convert files to a store, as `eqloader pack` does.

    Every image is decoded once, in parallel, to check it. Its bytes are kept as they
    are. The manual's page on the command line lists what goes in the store's metadata.

    ```python
    from pathlib import Path

    from eqloader import formats

    Path("pets.csv").write_text("label,weight\\ncat,4\\ndog,20\\n")
    store = formats.pack("pets.csv", "pets.store", overwrite=True)
    assert store.classes == ["cat", "dog"]
    ```

    Args:
        source: What `read` takes.
        dest: The store to write, in a folder or at a URL.
        overwrite: Replace a store at `dest`.
        skip_broken: Leave broken images out, in place of listing them and failing.
        short_side: Shrink and re-encode the images whose shorter side is longer.
        raw: Store upright RGB pixels, which take more room and need no decoding.
        **options: The other arguments of `read`.

    Returns:
        The new store, opened.

    Raises:
        FileNotFoundError: If nothing is at `source`.
        FileExistsError: If something is at `dest` that may not be replaced.
        ValueError: If `read` refuses the files, if images are broken and `skip_broken`
            is off, or if `short_side` or `raw` does not suit the data. `dest` keeps
            what it had.
    """
    store, _ = pack_and_report(
        source, dest, overwrite, skip_broken, Storing(short_side, raw), options
    )
    return store


def pack_and_report(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    overwrite: bool,
    skip_broken: bool,
    storing: Storing,
    options: dict[str, Any],
) -> tuple[Store, Reading]:
    """`pack`, with how the files were read, for the command's summary."""
    short_side = storing.short_side
    if short_side is not None:
        short_side = whole_number("short_side", short_side)
    storing = Storing(short_side, flag("raw", storing.raw))
    skip_broken = flag("skip_broken", skip_broken)
    if not is_url(dest):
        dest = local_path(dest)
    reading = start_reading(source, **options)
    data = reading.data
    stream = data if isinstance(data, Stream) else _as_stream(data)
    changing = storing.changing_option()
    if changing and (stream is None or len(stream.image_fields) != 1):
        raise ValueError(
            f"{option(changing)} needs data with one field of encoded images, and "
            "no label maps. Leave it out, or pack again from the image files."
        )
    if stream is not None:
        return _write(stream, dest, overwrite, skip_broken, storing), reading
    assert isinstance(data, Source)
    metadata = None if reading.download is None else reading.download.metadata
    return write(dest, data, overwrite, metadata), reading


def open_files(
    path: str | os.PathLike[str], options: dict[str, Any], access: Access
) -> Source:
    """`as_source`, for files that need `read`. A stream gets a temporary store."""
    data = start_reading(path, access, **options).data
    if isinstance(data, Source):
        return data
    if data.in_place is not None:
        return data.in_place()
    unchecked = dataclasses.replace(data, image_fields=())  # as they are in place
    return temporary_store(
        lambda dest: _write(unchecked, dest, False, False, Storing(None, False))
    )


def _write(
    stream: Stream,
    dest: str | os.PathLike[str],
    overwrite: bool,
    skip_broken: bool,
    storing: Storing,
) -> Store:
    metadata = dict(stream.metadata)
    if storing.short_side is not None:
        metadata["short_side"] = storing.short_side
    broken: list[Broken] = []
    if skip_broken:
        metadata["skipped"] = broken  # it is filled before the store's manifest is made
    latest_name = collections.deque(maxlen=1)

    def records() -> Iterator[Record]:
        good = stream.records()
        if stream.image_fields:
            good = checked_records(stream, storing, broken)
        for name, sample in good:
            if skip_broken or not broken:
                latest_name.append(name)
                yield name, sample
        if broken:
            _report(broken, skip_broken)

    def names() -> Iterator[str]:
        """The writer takes one after each sample."""
        while latest_name:
            yield latest_name.pop()

    checked = SampleStream(dataclasses.replace(stream, records=records))
    file_names = names() if stream.named else None
    return write(dest, checked, overwrite, metadata, names=file_names)


def _report(broken: list[Broken], skip_broken: bool) -> None:
    lines = [printable(f"{image['name']}: {image['reason']}") for image in broken]
    listed = "".join(f"\n  {line}" for line in lines)
    count = f"{len(broken):,} broken image{'s' * (len(broken) > 1)}"
    if not skip_broken:
        raise ValueError(
            f"Found {count}. Mend them, or pass {option('skip_broken', True)}:{listed}"
        )
    warn(f"Skipped {count}:{listed}")


def _as_stream(source: Source) -> Stream | None:
    """A source of encoded images as a stream, and `None` for any other."""
    first = source[0] if len(source) else None
    if not isinstance(first, dict) or not isinstance(first.get("image"), bytes):
        return None

    def records() -> Iterator[Record]:
        names = source.names or itertools.repeat(None)
        return zip(names, with_json_marked(source), strict=False)

    metadata = getattr(source, "metadata", {})
    named = source.names is not None
    stream = Stream(records, len(source), source.classes, metadata, ["image"], named)
    return dataclasses.replace(stream, meanings=stored_meanings(source))
