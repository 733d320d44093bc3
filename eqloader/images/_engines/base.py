"""What every engine offers, and how it tells a bad image from a failing decoder.

DALI's errors do not settle it: they name no file, and one status has many causes. So
each file is tried alone. One that fails is to blame if Pillow cannot read it either, or
if DALI does read the same picture once Pillow has written it anew.
"""

import io
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol, TypeVar

import jax
from PIL import JpegImagePlugin

from ..._core.pool import Context, Pool, ThreadPool, join
from ..._core.settings import Device
from ..._pixels import files
from ..._pixels.files import Encoded
from .._column import ImageColumn
from .._recipe import Recipe
from .._region import Rgb

T = TypeVar("T")

IN_FLIGHT = 2  # jobs under way for each device
INSTALL_DALI = (
    "Install eqloader's `dali` extra, or `cuda12` or `cuda13` on a GPU. DALI is for "
    "Linux only."
)

Decoded = list[jax.Array]  # the pixels of one group, in each view of the recipe

Attempt = Callable[[int, Encoded], object]  # has DALI decode a file, with a row's plan


class DeviceQueues:
    """A queue of jobs for each device, whose threads wait while the device works.

    Args:
        context: What the threads run in. With `None`, jobs run in the caller at once.
    """

    def __init__(self, context: Context | None) -> None:
        self._context = context
        self._queues: dict[Device, ThreadPool] = {}
        self._closed = False

    def submit(self, device: Device, job: Callable[[], T]) -> Future[T]:
        if self._context is None:
            return finished(job())
        if device not in self._queues:
            self._queues[device] = ThreadPool(IN_FLIGHT, self._context)
        if self._closed:  # `close` may have missed this queue
            self._queues[device].stop()
        return self._queues[device].submit(job, at_least=IN_FLIGHT)

    def close(self) -> None:
        """Cancel the jobs that have not started, and wait for the others."""
        self._closed = True
        queues = list(self._queues.values())
        for queue in queues:
            queue.stop()
        join([thread for queue in queues for thread in queue.threads])


def finished(result: T) -> Future[T]:
    """A future that has its result already."""
    future: Future[T] = Future()
    future.set_result(result)
    return future


class DecodeGroup(NamedTuple):
    """Consecutive rows of a column that are decoded together, for one device."""

    rows: range
    device: Device


class Setup(NamedTuple):
    """What an engine is made from.

    Attributes:
        recipe: The operations.
        groups: How every column is divided.
        threads: The user's `threads`, or `None` for the engine's own default.
        overlap: Whether a batch may start before the one before it is finished.
        exif: Whether images are turned upright.
        region_decoding: Whether the decoder is asked for the planned region alone. With
            `None`, the engine chooses.
        gpu_options: Arguments for DALI's GPU decoder.
    """

    recipe: Recipe
    groups: Sequence[DecodeGroup]
    threads: int | None
    overlap: bool
    exif: bool
    region_decoding: bool | None
    gpu_options: Mapping[str, object]


class Engine(Protocol):
    """Turns a column of planned images into pixels on the devices."""

    name: str

    def start(
        self, column: ImageColumn, pool: Pool, queues: DeviceQueues
    ) -> list[Future[Decoded]]:
        """Each group's pixels, which may still be unfinished on return."""
        ...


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
