"""Pictures of sounds and of videos."""

from typing import Any

import numpy as np
from PIL import Image

from .._core.batch import Padded
from .._media.films import open_film
from .._media.sounds import open_sound
from .._pixels.headers import MAX_PIXELS
from .overlays import fitted

TILE = (448, 112)  # pixels across, and down

_FRAMES = 4
_SECONDS = 10
_RATE = 16_000
_WINDOW = 512
_DECADES = 8
_DARK_TO_BRIGHT = np.array([[0, 0, 4], [120, 28, 109], [237, 105, 37], [252, 255, 164]])


def spectrogram(sound: Any) -> Image.Image:
    """That of a file's first seconds or of a wave, or else features as they are."""
    if not isinstance(sound, Padded | np.ndarray):
        with open_sound(sound) as file:
            sound = file.part(_RATE, 1, 0, _SECONDS * _RATE)
    values = _first_real(sound).astype(np.float64)
    if values.ndim == 1 or values.shape[-1] <= 2:
        values = _log_power(values.reshape(len(values), -1).mean(axis=1))
    values = values.reshape(len(values), -1, values.shape[-1]).mean(axis=1).T[::-1]
    levels = (values - values.min()) / (np.ptp(values) or 1)
    stops = np.linspace(0, 1, len(_DARK_TO_BRIGHT))
    colours = [np.interp(levels, stops, own) for own in _DARK_TO_BRIGHT.T]
    return Image.fromarray(np.stack(colours, axis=-1).astype(np.uint8)).resize(TILE)


def _log_power(wave: np.ndarray) -> np.ndarray:
    wave = np.pad(wave, _WINDOW // 2)
    starts = np.linspace(0, len(wave) - _WINDOW, TILE[0]).astype(int)
    frames = wave[starts[:, None] + np.arange(_WINDOW)] * np.hanning(_WINDOW)
    logs = np.log10(abs(np.fft.rfft(frames)) ** 2 + 1e-20)
    return np.maximum(logs, logs.max() - _DECADES)


def strip(film: Any, channels_first: bool) -> Image.Image:
    """A few frames from all over a video or a decoded clip, side by side."""
    if isinstance(film, Padded | np.ndarray):
        film = _first_real(film)
        film = np.moveaxis(film, 1, -1) if channels_first else film
        if film.dtype != np.uint8:
            film = (255 * (film - film.min()) / (np.ptp(film) or 1)).astype(np.uint8)
        film = np.broadcast_to(film, (*film.shape[:3], 3))
    width, side = TILE
    picture = Image.new("RGB", TILE, "white")
    with open_film(film, MAX_PIXELS) as opened:
        times = (np.arange(_FRAMES) + 0.5) * opened.seconds / _FRAMES
        for places, pixels in opened.shown_at(times.tolist()):
            frame = fitted(Image.fromarray(np.ascontiguousarray(pixels)), side)
            for place in places:
                picture.paste(
                    frame, (place * width // _FRAMES, (side - frame.height) // 2)
                )
    return picture


def _first_real(value: Any) -> np.ndarray:
    """The first of several clips, without its padding."""
    if not isinstance(value, Padded):
        return np.asarray(value)
    values, padding = value
    while padding.ndim > 1:
        values, padding = values[0], padding[0]
    return values[~padding] if not padding.all() else values
