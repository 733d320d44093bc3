"""Telling a bad image from a failing decoder, once DALI has failed at a batch.

DALI's errors do not settle it: they name no file, and one status has many causes. So
each file is tried alone. One that fails is to blame if Pillow cannot read it either, or
if DALI does read the same picture once Pillow has written it anew.
"""

import io
from collections.abc import Callable, Sequence

from PIL import JpegImagePlugin

from ..._pixels import files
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
    """An ordinary file that Pillow can read, upright and written anew in its coding."""
    original = files.open_image(column.values[row])
    coding = {}
    if original.format != "PNG":
        coding = {
            "subsampling": JpegImagePlugin.get_sampling(original),
            "progressive": "progressive" in original.info,
        }
    image = files.load(column.values[row], column.headers[row].orientation)
    image.info = {}
    twin = io.BytesIO()
    image.save(twin, "JPEG" if coding else "PNG", **coding)
    return twin.getvalue()


def _failing_decoder(error: RuntimeError) -> RuntimeError:
    return RuntimeError(
        "DALI fails on sound images, so your files are not the cause. Leave out any "
        "`decoder_options` and custom operations, or decode with another `engine`: "
        f"'cpu' needs no GPU, and 'pillow' no DALI. DALI says: {error}"
    )
