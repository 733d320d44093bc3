"""`video.Decode`."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt32

from .._core.checks import number, one_of, whole_number
from .._media.films import Film, open_film
from .._media.opening import NoClipError
from ..images._engines.render import Renderer
from ..images._recipe import Recipe
from ..images._region import Region

_MAX_PIXELS = 8192 * 4320
_MOST_FRAMES = 1 << 16
_SLACK = 1e-3  # seconds that a container may have rounded away


class Decode:
    """The video stage of a `Dataloader`: from MP4, WebM, AVI or frames to clips.

    ```python
    from eqloader import video

    crop = images.RandomResizedCrop(112)
    train = video.Decode(crop, frames=16, fps=15, crop="random")
    test = video.Decode(images.CenterCrop(112, resize=128), frames=16, fps=15, clips=3)
    ```

    The field becomes a `Padded` of `(frames, height, width, 3)`. Each frame is the one
    that is on show at its time, upright. Past a short video's end, the last frame is
    repeated and flagged. Decoding runs on the CPU.

    Args:
        *operations: Those of `images.Decode`, but for `Custom`. One draw serves all the
            frames of a sample.
        frames: The number of frames in a clip.
        fps: How many of them span a second. By default, each video's stated rate. A
            list of frames has no times, and gives consecutive ones.
        crop: Where the clip lies: `"random"`, `"center"` or `"start"`. `"spread"` takes
            the middles of equal stretches of the whole video, and no `fps`.
        clips: Take so many clips, evenly from the start to the end, on a new axis.
        field: The name or the position of the videos' field.
        on_error: With `"skip"`, a broken file's row becomes padding.
        max_seconds: A longer video counts as broken, and is never decoded.
        max_pixels: So does one with larger frames.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range, or they do not go together.
    """

    def __init__(
        self,
        *operations: object,
        frames: int,
        fps: float | None = None,
        crop: Literal["random", "center", "start", "spread"] = "center",
        clips: int | None = None,
        field: str | int = "video",
        on_error: Literal["raise", "skip"] = "raise",
        max_seconds: float | None = None,
        max_pixels: int = _MAX_PIXELS,
    ) -> None:
        recipe = Recipe(operations)
        if any(own._traits.needs_dali for own in recipe.operations):
            raise ValueError(
                "`Custom` runs in DALI, and video does not. Use `transform=`."
            )
        if crop == "spread" and fps is not None:
            raise ValueError("`crop='spread'` covers the whole video. Leave `fps` out.")
        if clips is not None and crop != "center":
            raise ValueError("`clips` are spaced evenly. Leave `crop` out.")
        self._decoder = FilmDecoder(
            recipe,
            whole_number("frames", frames, high=_MOST_FRAMES),
            None if fps is None else number("fps", fps, low=1e-6, high=1e6),
            one_of("crop", crop, "random", "center", "start", "spread"),
            None if clips is None else whole_number("clips", clips, high=_MOST_FRAMES),
            str(field),
            one_of("on_error", on_error, "raise", "skip") == "skip",
            math.inf if max_seconds is None else number("max_seconds", max_seconds),
            whole_number("max_pixels", max_pixels),
        )

    def __repr__(self) -> str:
        _, frames, fps, crop, *_ = self._decoder
        return f"Decode({frames=}, {fps=}, {crop=})"


class FilmDecoder(NamedTuple):
    """The checked arguments of a `Decode`."""

    recipe: Recipe
    frames: int
    fps: float | None
    crop: str
    clips: int | None
    field: str
    skip: bool
    max_seconds: float
    max_pixels: int

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a sample's flags of padding."""
        return (self.frames,) if self.clips is None else (self.clips, self.frames)

    def render(
        self,
        clip: object,
        draw: float,
        seed: UInt32[np.ndarray, "1 2"],
        renderers: Sequence[Renderer],
        outputs: Sequence[np.ndarray],
    ) -> tuple[list[float], Bool[np.ndarray, "clips frames"]]:
        """Write each view's frames. Give the clips' starts, and their padding."""
        with open_film(clip, self.max_pixels) as film:
            if film.seconds > self.max_seconds:
                raise ValueError(
                    f"it lasts {film.seconds:,.1f} s, and `max_seconds` is "
                    f"{self.max_seconds:,g}"
                )
            times = self._times(film, draw)
            padding = times > film.seconds - _SLACK
            padding[:, 0] = False
            last = np.where(padding, 0, times).max(axis=1, keepdims=True)
            flat = np.where(padding, last, times).ravel()
            order = np.argsort(flat, kind="stable")
            plan = size = None
            for places, pixels in film.shown_at(flat[order].tolist()):
                if plan is None:
                    size = pixels.shape[:2]
                    plan = self.recipe.plan(np.array([size]), seed)
                if pixels.shape[:2] != size:
                    raise ValueError("its frames differ in size")
                (top, left), (height, width) = plan.start[0], plan.shape[0]
                region = Region(pixels[top : top + height, left : left + width])
                first, *others = order[places].tolist()
                for renderer, view, out in zip(
                    renderers, plan.views, outputs, strict=True
                ):
                    renderer.render(region, view, 0, out[first])
                    if others:
                        out[others] = out[first]
        return [0.0] if self.crop == "spread" else times[:, 0].tolist(), padding

    def _times(self, film: Film, draw: float) -> Float[np.ndarray, "clips frames"]:
        steps = np.arange(self.frames)[None]
        if self.crop == "spread":
            return (steps + 0.5) * film.seconds / self.frames
        if film.rate is None and self.fps is not None:
            raise NoClipError("a list of frames has no times. Leave `fps` out")
        rate = film.rate or 1
        fps = self.fps or rate
        # A clip starts on one of the video's own frames, if their rate is steady.
        room = max(math.floor((film.seconds - self.frames / fps + _SLACK) * rate), 0)
        if (self.clips or 1) > 1:
            firsts = np.linspace(0, room, self.clips or 1).round()
        elif self.crop == "random":
            firsts = np.array([int(draw * (room + 1))])
        else:
            firsts = np.array([room // 2 if self.crop == "center" else 0])
        return firsts[:, None] / rate + steps / fps


def film_decoder(decode: Decode) -> FilmDecoder:
    return decode._decoder
