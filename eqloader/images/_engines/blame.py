"""Telling a bad image from a failing decoder, once DALI has failed at a batch.

DALI's errors do not settle it: they name no file, and one status has many causes. So
each file is tried alone. One that fails is to blame if Pillow cannot read it either, or
if DALI does read a sound file of the same format and size in its place.
"""

import io
from collections.abc import Callable, Sequence

from PIL import Image

from ..._pixels.files import Encoded
from .._column import ImageColumn
from .._region import Rgb

Attempt = Callable[[int, Encoded], object]  # has DALI decode a file, with a row's plan


def bad_images(
    column: ImageColumn, rows: Sequence[int], attempt: Attempt, failure: RuntimeError
) -> dict[int, Rgb]:
    """Pillow's pixels for the planned regions of those `rows` that caused `failure`.

    Only files that fail alone go to Pillow, so no image's pixels depend on its
    neighbours.

    Raises:
        RuntimeError: If the files are not at fault.
    """
    regions = {}
    for row in rows:
        if _error_of(attempt, row, column.values[row]) is None:
            continue
        regions[row] = column.region(row).pixels
        if row not in column.broken:
            error = _error_of(attempt, row, _sound_twin(column, row))
            if error is not None:
                raise _failing_decoder(error) from error
    if not regions:
        raise _failing_decoder(failure) from failure
    return regions


def _error_of(attempt: Attempt, row: int, file: Encoded) -> RuntimeError | None:
    try:
        attempt(row, file)
    except RuntimeError as error:
        return error
    return None


def _sound_twin(column: ImageColumn, row: int) -> bytes:
    """A blank file with the format and the upright size of an ordinary one."""
    height, width = column.headers[row].size
    file = io.BytesIO()
    kind = "JPEG" if column.is_ordinary_jpeg(row) else "PNG"
    Image.new("RGB", (width, height)).save(file, kind)
    return file.getvalue()


def _failing_decoder(error: RuntimeError) -> RuntimeError:
    return RuntimeError(
        "DALI fails on sound images, so your files are not the cause. Leave out any "
        "`decoder_options` and custom operations, or decode with another `engine`: "
        f"'cpu' needs no GPU, and 'pillow' no DALI. DALI says: {error}"
    )
