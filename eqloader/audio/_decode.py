"""`audio.Decode`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float32

from .._core.checks import number, one_of, whole_number
from .._media.opening import library
from .._media.sounds import length_at, open_sound

_LONGEST_WHOLE = 3600.0  # seconds
_MOST_CHANNELS = 256
_HIGHEST_RATE = 1 << 22


class Decode:
    """The sound stage of a `Dataloader`: from WAV, FLAC, MP3 or Ogg to float32.

    ```python
    from eqloader import audio

    train = audio.Decode(rate=16_000, seconds=5.0, crop="random")
    whole = audio.Decode(rate=16_000)  # for `Pad` or `Buckets`
    ```

    Beside a `video.Decode`, it takes the seconds that the frames cover, and from the
    video itself if the sample has no field of sound.

    Args:
        rate: The samples in a second, which every file is resampled to.
        seconds: The length of a crop, which alone is decoded. The field becomes a
            `Padded`, and a shorter sound is padded with silence. By default sounds are
            whole, and go to the loader's `ragged=`.
        crop: Where the crop lies: `"random"`, `"center"` or `"start"`.
        channels: With 1 they are averaged, and have no axis. With more, they are the
            last axis, and a mono file fills them all.
        field: The name or the position of the files' field.
        on_error: With `"skip"`, a broken file's row becomes padding.
        max_seconds: A longer file counts as broken, and is never decoded. By default a
            whole sound may last an hour, and one that is cropped any time.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or `crop` has no `seconds`.
        ModuleNotFoundError: If the `audio` extra is not installed.
    """

    def __init__(
        self,
        *,
        rate: int,
        seconds: float | None = None,
        crop: Literal["random", "center", "start"] = "center",
        channels: int = 1,
        field: str | int = "audio",
        on_error: Literal["raise", "skip"] = "raise",
        max_seconds: float | None = None,
    ) -> None:
        for name in ("soundfile", "soxr"):
            library(name, "audio")
        rate = whole_number("rate", rate, high=_HIGHEST_RATE)
        if seconds is not None:
            seconds = number("seconds", seconds, low=1 / rate, high=_LONGEST_WHOLE)
        if max_seconds is not None:
            max_seconds = number("max_seconds", max_seconds, low=0, high=np.inf)
        self._decoder = SoundDecoder(
            rate,
            seconds,
            one_of("crop", crop, "random", "center", "start"),
            whole_number("channels", channels, high=_MOST_CHANNELS),
            str(field),
            one_of("on_error", on_error, "raise", "skip") == "skip",
            max_seconds,
        )

    def __repr__(self) -> str:
        rate, seconds, crop, *_ = self._decoder
        return f"Decode({rate=}, {seconds=}, {crop=})"


class SoundDecoder(NamedTuple):
    """The checked arguments of a `Decode`."""

    rate: int
    seconds: float | None
    crop: str
    channels: int
    field: str
    skip: bool
    max_seconds: float | None

    @property
    def length(self) -> int | None:
        return None if self.seconds is None else int(length_at(self.seconds, self.rate))

    @property
    def longest(self) -> float:
        if self.max_seconds is not None:
            return self.max_seconds
        return _LONGEST_WHOLE if self.seconds is None else np.inf

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.channels,) * (self.channels > 1)

    def parts(
        self, clip: object, draw: float, starts: Sequence[float] | None
    ) -> list[Float32[np.ndarray, "samples *channels"]]:
        """A file's crop, or its parts from some seconds on. They may be short."""
        with open_sound(clip) as sound:
            if sound.seconds > self.longest:
                raise ValueError(
                    f"it lasts {sound.seconds:,.1f} s, and `max_seconds` is "
                    f"{self.longest:,g}"
                )
            whole = int(length_at(sound.seconds, self.rate))
            count = self.length or whole
            room = max(whole - count, 0)
            if starts is not None:
                firsts = length_at(starts, self.rate).tolist()
            elif self.crop == "random":
                firsts = [int(draw * (room + 1))]
            else:
                firsts = [room // 2 if self.crop == "center" else 0]
            waves = [sound.part(self.rate, self.channels, at, count) for at in firsts]
        if not all(np.isfinite(wave).all() for wave in waves):
            raise ValueError("it holds NaN or infinity")
        return [wave.reshape(-1, *self.item_shape) for wave in waves]


def sound_decoder(decode: Decode) -> SoundDecoder:
    return decode._decoder
