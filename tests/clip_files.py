"""Sounds and videos for the tests."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile


def chirp(seconds, rate, channels=1):
    """Each channel has its own level, and no two stretches are alike."""
    times = np.arange(round(seconds * rate)) / rate
    wave = np.sin(2 * np.pi * (200 * times + 90 * times**2))
    return np.float32(wave[:, None] * [0.5, 0.2, 0.1][:channels])


def sound(seconds=1.0, rate=16_000, channels=1, format="WAV", subtype=None):
    wave = chirp(seconds, rate, channels)
    with soundfile.SoundFile(
        file := io.BytesIO(), "w", rate, channels, subtype, format=format
    ) as own:
        for first in range(0, len(wave), 1 << 14):
            own.write(wave[first : first + (1 << 14)])
    return file.getvalue()


def picture(number):
    """It has its number in its grey level, and a square that moves."""
    pixels = np.full((32, 48, 3), 20 + 2 * (number % 100), np.uint8)
    pixels[:8, number % 40 :][:, :8] = (255, 0, 0)
    return pixels


def film(
    count=60,
    format="mp4",
    codec="libx264",
    options=None,
    times=None,
    rotation=0,
    audio=None,
    muxer=None,
):
    """Its frames are 40 ms apart, or come at `times` in milliseconds."""
    with av.open(file := io.BytesIO(), "w", format, options=muxer) as container:
        stream = container.add_stream(codec, 25, {"g": "12", **(options or {})})
        stream.codec_context.width, stream.codec_context.height = 48, 32
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        voice = audio and container.add_stream(audio, 48_000, layout="mono")
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(picture(number))
            frame.pts = 40 * number if times is None else times[number]
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if voice:
            frame = av.AudioFrame.from_ndarray(
                chirp(count / 25, 48_000).T, "fltp", "mono"
            )
            frame.rate, frame.pts = 48_000, 0
            container.mux([*voice.encode(frame), *voice.encode()])
    return file.getvalue()


def copied(file, format, first=0, tick=None):
    """The same packets in another container, with the video's from `first` on."""
    with (
        av.open(io.BytesIO(file)) as old,
        av.open(copy := io.BytesIO(), "w", format) as new,
    ):
        streams = [new.add_stream_from_template(own) for own in old.streams]
        if tick:
            streams[0].time_base = tick
        packets = [own for own in old.demux() if own.size]
        lost = [own for own in packets if own.stream.type == "video"][:first]
        for packet in packets:
            if not any(packet is own for own in lost):
                packet.stream = streams[packet.stream_index]
                new.mux(packet)
    return copy.getvalue()


def all_frames(file):
    """The pixels of a full decode, and their times from the first."""
    with av.open(io.BytesIO(file)) as container:
        frames = list(container.decode(video=0))
        times = np.array([frame.time for frame in frames])
        return np.stack([x.to_ndarray(format="rgb24") for x in frames]), times - times[
            0
        ]
