"""From files to a store, with the images checked on the way."""

import collections
import dataclasses
import functools
import io
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._core.checks import flag, whole_number
from .._core.messages import option
from .._core.pool import ThreadPool, cpu_count
from .._pixels import files
from .._pixels.headers import MAX_PIXELS, read_header
from .._sources.base import Source
from .._sources.folders import ImageFiles, files_passed_over, unread_samples
from .._sources.store.reader import Store
from .._sources.store.writer import write_store
from ._read import read
from ._stream import Record, SampleStream, Stream, stream_of

_QUALITY = 90
_PER_THREAD = 32


def pack(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    skip_broken: bool = False,
    short_side: int | None = None,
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
        dest: The store to write.
        overwrite: Replace a store at `dest`.
        skip_broken: Leave broken images out, in place of listing them and failing.
        short_side: Shrink and re-encode the images whose shorter side is longer.
        **options: The other arguments of `read`.

    Returns:
        The new store, opened.

    Raises:
        FileNotFoundError: If nothing is at `source`.
        FileExistsError: If something is at `dest` that may not be replaced.
        ValueError: If `read` refuses the files, if images are broken and `skip_broken`
            is off, or if `short_side` does not suit the data. `dest` keeps what it had.
    """
    if short_side is not None:
        short_side = whole_number("short_side", short_side)
    skip_broken, data = flag("skip_broken", skip_broken), read(source, **options)
    stream = stream_of(data) if isinstance(data, SampleStream) else _as_stream(data)
    if short_side is not None and (stream is None or len(stream.image_fields) != 1):
        raise ValueError(
            f"{option('short_side')} needs data with one field of encoded images."
        )
    if stream is None:
        return write_store(dest, data, overwrite)

    metadata, names = dict(stream.metadata), collections.deque()
    if short_side is not None:
        metadata["short_side"] = short_side

    def records() -> Iterator[Record]:
        broken: list[dict[str, str]] = []
        for name, sample in _checked(stream, short_side, broken):
            if skip_broken or not broken:
                names.append(name)
                yield name, sample
                names.clear()
        if broken:
            listed = "".join(f"\n  {x['name']}: {x['reason']}" for x in broken)
            count = f"{len(broken):,} broken image{'s' * (len(broken) > 1)}"
            if not skip_broken:
                raise ValueError(
                    f"Found {count}. Mend them, or pass "
                    f"{option('skip_broken', True)}:{listed}"
                )
            warnings.warn(f"Skipped {count}:{listed}", stacklevel=2)
        if skip_broken:
            metadata["skipped"] = broken

    def just_written() -> Iterator[str]:
        while names:
            yield names.popleft()

    checked = SampleStream(dataclasses.replace(stream, records=records))
    files = just_written() if stream.named else None
    return write_store(dest, checked, overwrite, metadata, names=files)


def _as_stream(source: Source) -> Stream | None:
    """A source of encoded images as a stream, and `None` for any other."""
    if isinstance(source, ImageFiles):
        metadata = {"passed_over": files_passed_over(source)}
        records = functools.partial(unread_samples, source)
        return Stream(records, len(source), source.classes, metadata, ["image"], True)
    first = source[0] if len(source) else None
    if not isinstance(first, dict) or not isinstance(first.get("image"), bytes):
        return None
    return Stream(
        lambda: zip(source.names or itertools.repeat(None), source, strict=False),
        len(source),
        source.classes,
        getattr(source, "metadata", {}),
        ["image"],
        source.names is not None,
    )


def _checked(
    stream: Stream, short_side: int | None, broken: list[dict[str, str]]
) -> Iterator[Record]:
    """The good records, in order. The others are described in `broken`."""

    def check(numbered: tuple[int, Record]) -> Record | dict[str, str]:
        number, (name, sample) = numbered
        if short_side and (
            arrays := [f for f, x in sample.items() if isinstance(x, np.ndarray | list)]
        ):
            raise ValueError(
                f"{option('short_side')} would leave {arrays} at the old scale, if "
                "they are boxes or maps. Drop it, or leave them out with "
                f"{option('fields')}."
            )
        try:
            return name, sample | _images(sample, stream.image_fields, short_side)
        except MemoryError:
            raise
        except Exception as error:
            return {"name": name or f"sample {number}", "reason": str(error)}

    records = enumerate(stream.records())
    pool = ThreadPool(cpu_count() if stream.image_fields else 1)
    try:
        while chunk := list(itertools.islice(records, _PER_THREAD * cpu_count())):
            for result in pool.map(check, chunk):
                if isinstance(result, dict):
                    broken.append(result)
                else:
                    yield result
    finally:
        pool.close()


def _images(
    sample: dict[str, Any], fields: Sequence[str], short_side: int | None
) -> dict[str, bytes]:
    checked = {}
    for field in fields:
        data = (
            sample[field].read_bytes()
            if isinstance(sample[field], Path)
            else sample[field]
        )
        header = read_header(data, MAX_PIXELS)
        if short_side is None or min(header.size) <= short_side:
            files.load(data, 1, at_least=1)
        else:
            image = files.load(data, header.orientation, at_least=2 * short_side)
            height, width = (
                round(n * short_side / min(header.size)) for n in header.size
            )
            small = files.to_rgb(image).resize(
                (width, height), Image.Resampling.LANCZOS
            )
            small.info.clear()
            small.save(file := io.BytesIO(), "JPEG", quality=_QUALITY)
            data = file.getvalue()
        checked[field] = data
    return checked
