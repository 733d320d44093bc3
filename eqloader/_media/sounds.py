"""Any part of a sound, at any rate."""

import abc
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float32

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

Wave = Float32[np.ndarray, "samples channels"]

_FILTER_REACH = 256  # samples at the lower rate, beyond which soxr's filter is nothing
_WARM_UP = 1.0  # seconds, after which a lossy decoder has forgotten that it seeked
_OGG_PAGE = 255 * 2048  # the most samples in one
_ID3_BYTES = 10
_LENGTH_MARK = re.compile(b"Xing|Info")
_MARK_WITHIN = 64  # bytes of the first frame
_CUT_SHORT = re.compile(r"^data *: ([0-9]+) \(should be ([0-9]+)\)", re.MULTILINE)
_LOST_PAGE = "reports a hole"  # libsndfile logs it, and goes on with the next
_STREAMED = 0x7F00_0000  # a program that writes WAV to a pipe states at least so much
_UNKNOWN_LENGTH = 1 << 62
_UNKNOWN_FORMAT = 1  # libsndfile's code
_SHORTFALL = 0.5  # seconds by which a lossy file's header may overstate it


class Sound(abc.ABC):
    """An open file, of which only the header has been read."""

    rate: int
    channels: int
    length: int  # in samples

    @abc.abstractmethod
    def _read(self, start: int, stop: int) -> Wave:
        """It may be short at the file's end."""

    @property
    def seconds(self) -> float:
        return self.length / self.rate

    def part(self, rate: int, channels: int, start: int, count: int) -> Wave:
        """What resampling the whole sound to `rate` has from `start` on."""
        count = min(count, length_at(self.seconds, rate) - start)
        if count <= 0:
            return np.zeros((0, channels), np.float32)
        if rate == self.rate:
            return _mixed(self._read(start, start + count), channels)
        # The two rates' samples coincide every so many, and there the part begins.
        common = math.gcd(rate, self.rate)
        ours, theirs = rate // common, self.rate // common
        reach = math.ceil(_FILTER_REACH * max(rate / self.rate, 1))
        first = max(start - reach, 0) // ours
        stop = min(-(-(start + count + reach) * theirs // ours), self.length)
        wave = _mixed(self._read(first * theirs, stop), channels)
        wave = library("soxr", "audio").resample(wave, self.rate, rate)
        return wave[start - first * ours :][:count]

    def _check_end(self, start: int, count: int, stop: int) -> None:
        if stop - start - count > _SHORTFALL * self.rate:
            raise ValueError(f"it ends before the {self.seconds:.1f} s that it states")


def length_at(seconds: Any, rate: int) -> Any:
    """The number of samples that a sound has at another rate."""
    return np.floor(np.multiply(seconds, rate) + 0.5 + 1e-6).astype(np.int64)


def _mixed(wave: Wave, channels: int) -> Wave:
    own = wave.shape[1]
    if own == channels:
        return wave
    if own == 1:
        return wave.repeat(channels, axis=1)
    if channels != 1:
        raise ValueError(
            f"it has {own} channels, which mix down to 1 but not to {channels}"
        )
    total = wave[:, 0] + wave[:, 1]  # `mean` is slow on so short an axis
    for other in wave.T[2:]:
        total += other
    total /= own
    return total[:, None]


@contextlib.contextmanager
def open_sound(clip: object) -> Iterator[Sound]:
    """libsndfile reads what it knows, and FFmpeg the sound in other containers."""
    soundfile = library("soundfile", "audio")
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(opened(clip))
        own = None
        try:
            own = stack.enter_context(soundfile.SoundFile(file))
        except soundfile.LibsndfileError as error:
            if error.code != _UNKNOWN_FORMAT:
                raise ValueError(error.error_string.rstrip(".")) from None
        if own is not None and (own.format != "MP3" or _states_its_length(clip)):
            sound = _OfFile(own)
        else:
            sound = _OfContainer(
                stack.enter_context(container_of(stack.enter_context(opened(clip))))
            )
        if not 0 < sound.length < _UNKNOWN_LENGTH:
            raise ValueError("it is empty, or its header gives no length")
        yield sound


def _states_its_length(mp3: object) -> bool:
    """Without a first frame that does, libsndfile guesses by the opening bitrate."""
    with (
        opened(mp3) as file,
        open(file, "rb") if isinstance(file, str) else file as stream,
    ):
        start = stream.read(_ID3_BYTES)
        if start.startswith(b"ID3"):  # its size has seven bits in each byte
            stream.seek(sum(byte << 7 * at for at, byte in enumerate(start[:5:-1])), 1)
        return _LENGTH_MARK.search(stream.read(_MARK_WITHIN)) is not None


class _OfFile(Sound):
    def __init__(self, file: Any) -> None:
        self._file = file
        self.rate, self.channels, self.length = (
            file.samplerate,
            file.channels,
            file.frames,
        )
        if sizes := _CUT_SHORT.search(file.extra_info):
            stated, found = map(int, sizes.groups())
            if 1.01 * found < stated < _STREAMED:
                raise ValueError(
                    f"it has {found:,} of the {stated:,} bytes that it states"
                )

    def _read(self, start: int, stop: int) -> Wave:
        is_lossy = self._file.format in ("MP3", "OGG")
        before = min(start, int(_WARM_UP * self.rate)) if is_lossy else 0
        if self._file.subtype == "VORBIS":  # a seek into the last page lands beside it
            before = max(before, start - max(self.length - _OGG_PAGE, 0))
        if start - before != self._file.tell():
            self._file.seek(start - before)
        wave = self._file.read(before + stop - start, "float32", always_2d=True)[
            before:
        ]
        if self._file.format == "OGG" and _LOST_PAGE in self._file.extra_info:
            raise ValueError("one of its pages is missing or fails its checksum")
        self._check_end(start, len(wave), stop)
        return wave


class _OfContainer(Sound):
    """Its time starts with the pictures', if there are any."""

    def __init__(self, container: Any) -> None:
        if not container.streams.audio:
            raise ValueError("it has no sound")
        self._container = container
        self._stream = stream = container.streams.audio[0]
        codec = stream.codec_context
        self.rate, self.channels = codec.rate, codec.channels
        self._origin, packets = beginning([*container.streams.video, stream][0], stream)
        seconds = seconds_of(stream)
        self._from_start = None if seconds is None else packets  # once, with no seek
        seconds = measured(packets, stream) if seconds is None else seconds
        self.length = round((start_of(stream) + seconds - self._origin) * self.rate)

    def _read(self, start: int, stop: int) -> Wave:
        time = self._origin + start / self.rate - _WARM_UP
        packets, self._from_start = self._from_start, None
        if time > start_of(self._stream) or packets is None:
            time = max(time, start_of(self._stream))
            self._container.seek(
                int(time / self._stream.time_base), stream=self._stream
            )
            packets = packets_of(self._stream)
        as_floats = library("av", "video").AudioResampler("flt", rate=self.rate)
        wave = np.zeros((stop - start, self.channels), np.float32)
        at = None  # where the next samples go
        for frame in (own for packet in packets for own in packet.decode()):
            stated = round(((frame.time or 0) - self._origin) * self.rate) - start
            if at is None or stated - at > 2 * frame.samples:  # times may be rounded
                at = stated
            frame.pts = None
            for converted in as_floats.resample(frame):
                samples = converted.to_ndarray().reshape(-1, self.channels)
                kept = samples[max(-at, 0) : max(len(wave) - at, 0)]
                wave[max(at, 0) :][: len(kept)] = kept
                at += len(samples)
            if at >= len(wave):
                break
        self._check_end(start, max(at or 0, 0), stop)
        return wave[: max(at or 0, 0)]
