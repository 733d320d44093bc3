"""Giving a file to soundfile or to PyAV, with no copy of it."""

import contextlib
import importlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

from .._core.files import window
from .._core.messages import if_not_installed
from .._sources.adapters.files import Unread

# Playlists are not among these, since they would have FFmpeg open other files.
_CONTAINERS = "mov,matroska,avi,mpegts,ogg,gif,aac,mp3"


class NoClipError(TypeError):
    """A value is not of the kind that is decoded. That is no fault of one file."""


def library(name: str, extra: str) -> Any:
    with if_not_installed(f'Run `pip install "eqloader[{extra}]"`.'):
        return importlib.import_module(name)


@contextlib.contextmanager
def opened(clip: object) -> Iterator[str | IO[bytes]]:
    """A path, which a library reads without the GIL, or else a stream."""
    if isinstance(clip, Unread) and clip.path is not None:
        os.stat(clip.path)  # for Python's own error
        yield os.path.abspath(clip.path)
    elif isinstance(clip, Unread):
        with clip.open() as stream:
            yield stream if stream.seekable() else io.BytesIO(stream.read())
    elif isinstance(clip, bytes):
        yield io.BytesIO(clip)
    elif isinstance(clip, memoryview | bytearray):
        view = memoryview(clip)  # which `BytesIO` would copy
        yield window(lambda at, count: bytes(view[at : at + count]), 0, len(view))
    else:
        raise NoClipError(
            f"it must be a file's bytes, but is a {type(clip).__name__}. For a column "
            "of paths, use `eql.files`"
        )


def container_of(file: str | IO[bytes]) -> Any:
    """PyAV's."""
    av = library("av", "video")
    options = {"format_whitelist": _CONTAINERS}
    try:
        return av.open(file, "r", container_options=options)
    except av.FFmpegError as error:
        raise ValueError(
            f"it is damaged, or its format is not known ({error.strerror})"
        ) from None


def seconds_of(stream: Any) -> float | None:
    """How long a stream says that it is. For bare packets, that is only a guess."""
    if stream.container.format.name in ("aac", "mp3"):
        return None
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if stated := stream.metadata.get("DURATION"):  # Matroska's, which is its end
        hours, minutes, seconds = map(float, stated.split(":"))
        return 3600 * hours + 60 * minutes + seconds - start_of(stream)
    return None


def start_of(stream: Any) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def packets_of(*streams: Any) -> Iterator[Any]:
    """AVI has only times of decoding, and FFmpeg's guesses of the others run late."""
    container = streams[0].container
    is_avi = container.format.name == "avi"
    for packet in container.demux(*streams):
        if is_avi:
            packet.pts = packet.dts
        yield packet


def beginning(leader: Any, stream: Any) -> tuple[float, Iterator[Any]]:
    """The time at which `leader` can first be decoded, and all of `stream`'s packets.

    A video that was cut between key frames has nothing to show before the next.
    """
    start = start_of(leader)
    passed = []
    for packet in packets_of(leader, stream):
        if packet.stream is stream:
            passed.append(packet)
        if packet.stream is leader and packet.is_keyframe:
            start = max(start, float((packet.pts or 0) * leader.time_base))
            break
    return start, itertools.chain(passed, packets_of(stream))


def measured(packets: Iterable[Any], stream: Any) -> float:
    """How long a stream is, by its packets. Browsers' recordings do not say."""
    ends = (x.pts + (x.duration or 0) for x in packets if x.pts is not None)
    return float(max(ends, default=0) * stream.time_base) - start_of(stream)
