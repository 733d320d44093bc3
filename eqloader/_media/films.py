"""The frames that a video shows at some times."""

import abc
import bisect
import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from .._pixels import files
from .._pixels.headers import read_header
from .opening import (
    beginning,
    container_of,
    library,
    measured,
    opened,
    packets_of,
    seconds_of,
    start_of,
)

Rgb = UInt8[np.ndarray, "height width 3"]
Shown = Iterator[tuple[list[int], Rgb]]  # each frame, after the places of its times

_ROUNDING = 6e-4  # seconds. WebM keeps times in milliseconds.
_MOST_REORDERED = 17  # packets
_WORTH_A_SEEK = 10.0  # seconds
_SHORTFALL = 0.25  # seconds by which a header may overstate a stream


class Film(abc.ABC):
    """An open video.

    Attributes:
        seconds: How long it lasts. In a list of frames, each counts as a second.
        rate: Its mean number of frames in a second, if it has times.
    """

    seconds: float
    rate: float | None = None

    @abc.abstractmethod
    def shown_at(self, times: Sequence[float]) -> Shown:
        """The upright frames for some rising times. A place may come twice."""


@contextlib.contextmanager
def open_film(clip: object, max_pixels: int) -> Iterator[Film]:
    if isinstance(clip, list | np.ndarray):
        yield _OfFrames(clip, max_pixels)
        return
    with opened(clip) as file, container_of(file) as container:
        yield _OfContainer(container, max_pixels)


class _OfFrames(Film):
    def __init__(self, frames: Any, max_pixels: int) -> None:
        if not len(frames):
            raise ValueError("it has no frames")
        self._frames = frames
        self._max_pixels = max_pixels
        self.seconds = len(frames)

    def shown_at(self, times: Sequence[float]) -> Shown:
        numbers = [int(time + _ROUNDING) for time in times]
        for number, places in itertools.groupby(range(len(times)), numbers.__getitem__):
            yield list(places), self._pixels(self._frames[number])

    def _pixels(self, frame: Any) -> Rgb:
        if (file := files.as_encoded(frame)) is not None:
            header = read_header(file, self._max_pixels)
            return np.asarray(files.to_rgb(files.load(file, header.orientation)))
        if getattr(frame, "dtype", None) != np.uint8 or frame.shape[2:] != (3,):
            raise ValueError("a frame must be an image's bytes, or RGB pixels of uint8")
        return frame


class _Timing(NamedTuple):
    """What is kept of a packet that will not be decoded."""

    pts: int
    duration: int | None
    is_keyframe: bool
    is_discard: bool


def _forget_unwanted(
    packets: list[Any], keys: list[int], ticks: Sequence[float]
) -> None:
    """A group of packets serves its own times, and the last of the group before."""
    if len(keys) < 3:
        return
    before, first, end = keys
    if bisect.bisect_left(ticks, packets[before].pts) == bisect.bisect_left(
        ticks, packets[end].pts
    ):
        packets[first:end] = [
            _Timing(x.pts, x.duration, x.is_keyframe, x.is_discard)
            for x in packets[first:end]
        ]


class _Unindexed(Exception):
    """The packets' times do not say which frames they hold."""


class _OfContainer(Film):
    def __init__(self, container: Any, max_pixels: int) -> None:
        av = library("av", "video")
        cover = av.stream.Disposition.attached_pic
        streams = [x for x in container.streams.video if not x.disposition & cover]
        if not streams or streams[0].codec_context is None:
            raise ValueError("it has no video that can be decoded")
        self._container = container
        self._stream = stream = streams[0]
        self._codec = codec = stream.codec_context
        if codec.width * codec.height > max_pixels:
            raise ValueError(
                f"its frames of {codec.width} x {codec.height} exceed `max_pixels`"
            )
        codec.thread_count = 1  # each core has a video of its own
        self._converter = av.video.reformatter.VideoReformatter()
        self._origin, packets = beginning(stream, stream)
        self._tick = float(stream.time_base)
        seconds = seconds_of(stream) or measured(packets, stream)
        self.seconds = seconds - (self._origin - start_of(stream))
        is_avi = container.format.name == "avi"
        mean_rate = None if is_avi else stream.average_rate  # AVI counts empty frames
        self.rate = float(mean_rate or stream.guessed_rate or 1)
        if is_avi and stream.frames * self._tick > seconds + _SHORTFALL:
            raise ValueError(
                f"it ends before the {stream.frames:,} frames that it states"
            )
        self._is_untimed = is_avi and codec.has_b_frames  # it has no times of display

    def shown_at(self, times: Sequence[float]) -> Shown:
        ticks = [(self._origin + time + _ROUNDING) / self._tick for time in times]
        gaps = np.flatnonzero(np.diff(times) > _WORTH_A_SEEK) + 1
        try:
            if self._is_untimed:
                raise _Unindexed
            for places in np.split(np.arange(len(times)), gaps):
                yield from self._by_packets({at: ticks[at] for at in places.tolist()})
        except _Unindexed:
            yield from self._from_the_start(times)

    def _by_packets(self, ticks: dict[int, float]) -> Shown:
        """Only the frames that the wanted ones are built from are decoded."""
        packets = self._packets(list(ticks.values()))
        shown = sorted((x.pts, at) for at, x in enumerate(packets) if not x.is_discard)
        shown = [pair for pair in shown if pair[0] >= packets[0].pts]
        keys = [at for at, packet in enumerate(packets) if packet.is_keyframe]
        places: dict[int, list[int]] = {}  # by the time of their frame
        needed: set[int] = set()
        for place, tick in ticks.items():
            pts, last = shown[max(bisect.bisect(shown, (tick, len(packets))) - 1, 0)]
            places.setdefault(pts, []).append(place)
            # A frame that is shown before its key frame needs the key before that.
            first = max(at for at in keys if at <= last and packets[at].pts <= pts)
            needed.update(range(first, last + 1))
        order = enumerate(sorted(needed))
        for _, run in itertools.groupby(order, lambda pair: pair[1] - pair[0]):
            key, *others = (packets[at] for _, at in run)
            for frame in self._from_a_key(key, others, places):
                if frame.pts in places:
                    yield places.pop(frame.pts), self._upright(frame)
        if places:
            raise _Unindexed

    def _from_a_key(
        self, key: Any, others: list[Any], wanted: Collection[int]
    ) -> Iterator[Any]:
        """Under intra refresh, a packet that is marked as a key needs earlier ones."""
        whole = library("av", "video").video.frame.PictureType.I
        self._codec.flush_buffers()
        has_begun = False
        for packet in [key, *(x for x in others if x.pts >= key.pts), None]:
            is_wanted = packet is None or packet is key or packet.pts in wanted
            self._codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
            for frame in self._codec.decode(packet):
                if not has_begun and (frame.pts, frame.pict_type) != (key.pts, whole):
                    raise _Unindexed
                has_begun = True
                yield _intact(frame)

    def _packets(self, ticks: Sequence[float]) -> list[Any]:
        """Those from a key frame before the first tick to all that show by the last."""
        first = ticks[0]
        start = self._origin / self._tick
        back = 0.0
        while True:
            is_at_start = first - back <= start + 1
            if is_at_start:
                self._rewind()
            else:
                self._container.seek(int(first - back), stream=self._stream)
            packets = self._up_to(ticks)
            if packets and (packets[0].pts <= first or is_at_start):
                return packets
            if is_at_start:
                raise _Unindexed
            back = 2 * back + 1 / self._tick  # a container may seek only roughly

    def _rewind(self) -> None:
        """Frames may be decoded before the start. Not all formats can seek there."""
        is_strict = self._container.format.name in ("avi", "gif")
        before = self._origin - (0 if is_strict else 1)
        self._container.seek(round(before / self._tick), stream=self._stream)

    def _up_to(self, ticks: Sequence[float]) -> list[Any]:
        last = ticks[-1]
        packets: list[Any] = []
        keys: list[int] = []
        later = 0
        for packet in packets_of(self._stream):
            if packet.size and (packets or packet.is_keyframe):
                if packet.pts is None:
                    raise _Unindexed
                packets.append(packet)
                if packet.is_keyframe:
                    keys.append(len(packets) - 1)
                    _forget_unwanted(packets, keys[-3:], ticks)
                later = later + 1 if packet.pts > last else 0
                if later == _MOST_REORDERED:
                    return packets
        if packets:
            end = max(x.pts + (x.duration or 0) for x in packets)
            self._check_end(
                end * self._tick - self._origin, last * self._tick - self._origin
            )
        return packets

    def _from_the_start(self, times: Sequence[float]) -> Shown:
        done = 0
        previous = None
        time = 0.0
        for time, frame in self._every_frame():
            before = bisect.bisect_left(times, time - _ROUNDING)
            if previous is not None and before > done:
                yield list(range(done, before)), self._upright(previous)
                done = before
            if done == len(times):
                return
            previous = frame
        if previous is None:
            raise ValueError("it has no frames")
        self._check_end(time, times[-1])
        yield list(range(done, len(times))), self._upright(previous)

    def _every_frame(self) -> Iterator[tuple[float, Any]]:
        """An AVI's frame is due with the packet that brings it out, less a delay."""
        self._rewind()
        self._codec.flush_buffers()
        self._codec.skip_frame = "DEFAULT"
        packets = packets_of(self._stream)
        packets = itertools.dropwhile(lambda own: not own.is_keyframe, packets)
        step = 1 / (self.rate or 1)
        delay = None if self._is_untimed else 0.0
        time = -step
        for number, packet in enumerate(packets):
            for frame in packet.decode():
                delay = number * step if delay is None else delay
                ticks = frame.dts if self._is_untimed else frame.pts
                if ticks is None:
                    time += step
                else:
                    time = ticks * self._tick - self._origin - delay
                yield time, _intact(frame)

    def _check_end(self, end: float, wanted: float) -> None:
        if wanted > end and self.seconds - end > _SHORTFALL:
            raise ValueError(f"it ends before the {self.seconds:.1f} s that it states")

    def _upright(self, frame: Any) -> Rgb:
        size = self._codec.width, self._codec.height
        pixels = self._converter.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
        return (
            np.rot90(pixels, round(frame.rotation / 90)) if frame.rotation else pixels
        )


def _intact(frame: Any) -> Any:
    """FFmpeg paints over damage, and the frames that follow inherit that."""
    if frame.is_corrupt:
        raise ValueError("a frame of it is damaged")
    return frame
