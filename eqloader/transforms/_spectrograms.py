"""Log-mel spectrograms of sounds, and masking them."""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._core.batch import Batch, Padded
from .._core.checks import number, one_of, whole_number
from .._core.fields import Fields, describe
from .._core.messages import few
from ._sample import required_key, uniform

_LEAST_POWER = 1e-10
_DECADES_KEPT = 8  # below the loudest band of a sound
# Slaney's scale is linear up to a knee, and logarithmic from there.
_KNEE_HERTZ = 1000
_KNEE_MELS = 15
_LOG_STEP = np.log(6.4) / 27


class LogMel(eqx.Module):
    """Turns a sound of `(samples,)` into features of `(frames, bands)`.

    ```python
    features = transforms.LogMel(rate=16_000, convention="whisper")
    assert features(np.zeros(16_000, "float32")).shape == (100, 80)
    ```

    A `Padded` stays one, with a flag for each frame. Channels come before the bands.

    - `"whisper"` is its feature extractor's: mirrored edges, `samples // hop` frames,
      and `(log10(power) + 4) / 4`.
    - `"librosa"` is `power_to_db(melspectrogram(y))`: silent edges, one more frame, and
      decibels.

    Both have a Hann window and Slaney's filters, and keep 80 dB below the loudest.

    Args:
        rate: The sound's samples in a second.
        convention: Whose definition to follow.
        bands: The number of mel filters, from 0 Hz to half the rate.
        frame: The samples in each Fourier transform.
        hop: The samples from one frame to the next.
        field: The name or the position of the sound. A bare sample needs none.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range.
    """

    rate: int = eqx.field(static=True)
    convention: str = eqx.field(static=True)
    bands: int = eqx.field(static=True)
    frame: int = eqx.field(static=True)
    hop: int = eqx.field(static=True)
    field: str = eqx.field(static=True)

    def __init__(
        self,
        *,
        rate: int,
        convention: Literal["whisper", "librosa"],
        bands: int = 80,
        frame: int = 400,
        hop: int = 160,
        field: str | int = "audio",
    ) -> None:
        self.rate = whole_number("rate", rate)
        self.convention = one_of("convention", convention, "whisper", "librosa")
        self.frame = whole_number("frame", frame, low=2)
        self.bands = whole_number("bands", bands, high=self.frame // 2 + 1)
        self.hop = whole_number("hop", hop)
        self.field = str(field)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Replace one sample's sound with its features.

        Args:
            sample: One sample, whose sound is floats.
            key: It is not used.

        Returns:
            The sample, with float32 features in the sound's place.

        Raises:
            TypeError: If `sample` is a `Batch`, or its sound is not floats.
            ValueError: If the sample has no such field.
        """
        return _changed(sample, self.field, self._features)

    def _features(
        self, wave: Float[Array, "samples *channels"], padding: Bool[Array, " samples"]
    ) -> Padded:
        is_whisper = self.convention == "whisper"
        wave = jnp.where(padding, 0, jnp.moveaxis(wave.astype(jnp.float32), 0, -1))
        half = self.frame // 2
        widths = [(0, 0)] * (wave.ndim - 1) + [(half, half)]
        wave = jnp.pad(wave, widths, "reflect" if is_whisper else "constant")
        count = (wave.shape[-1] - self.frame) // self.hop + (not is_whisper)
        starts = self.hop * np.arange(count)
        frames = jax.vmap(
            lambda at: jax.lax.dynamic_slice_in_dim(wave, at, self.frame, -1)
        )(starts)
        window = np.hanning(self.frame + 1)[:-1].astype(np.float32)
        spectrum = jnp.fft.rfft(frames * window)
        power = spectrum.real**2 + spectrum.imag**2
        mels = jnp.matmul(power, self._filters(), precision="highest")
        logs = jnp.log10(jnp.maximum(mels, _LEAST_POWER))

        flags = jnp.pad(padding, 1, constant_values=True)
        if is_whisper:
            padding = flags[starts + 1]
            return Padded(
                (jnp.maximum(logs, logs.max() - _DECADES_KEPT) + 4) / 4, padding
            )
        padding = (
            flags[starts + 1] & flags[starts]
        )  # a last frame is centred on the end
        is_real = ~padding.reshape(-1, *[1] * (logs.ndim - 1))
        loudest = logs.max(where=is_real, initial=np.log10(_LEAST_POWER))
        return Padded(10 * jnp.maximum(logs, loudest - _DECADES_KEPT), padding)

    def _filters(self) -> Float[np.ndarray, "frequencies bands"]:
        """Triangles of one area, whose corners are evenly spaced in mels."""
        top = self.rate / 2 / _KNEE_HERTZ
        top = _KNEE_MELS * top if top < 1 else _KNEE_MELS + np.log(top) / _LOG_STEP
        mels = np.linspace(0, top, self.bands + 2)
        above = np.exp(_LOG_STEP * (mels - _KNEE_MELS))
        corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
        low, peak, high = corners[:-2], corners[1:-1], corners[2:]
        hertz = np.fft.rfftfreq(self.frame, 1 / self.rate)[:, None]
        slopes = np.minimum(
            (hertz - low) / (peak - low), (high - hertz) / (high - peak)
        )
        return (slopes.clip(0) * 2 / (high - low)).astype(np.float32)


class SpecAugment(eqx.Module):
    """Hides random stretches of bands and of frames, in features of `(frames, bands)`.

    ```python
    features = np.arange(8000.0, dtype="float32").reshape(100, 80)
    masked = transforms.SpecAugment(max_frames=20)(features, key=jax.random.key(0))
    assert (masked == features.mean()).any()
    ```

    In a `Padded`, the stretches lie among the real frames, and padding is not changed.

    Args:
        max_bands: The most bands in a stretch.
        max_frames: The most frames in a stretch.
        band_masks: The number of stretches of bands.
        frame_masks: The number of stretches of frames.
        share: The most of a sound's real frames that one stretch takes.
        fill: What they hold. By default, the mean of the real frames.
        field: The name or the position of the features. A bare sample needs none.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range.
    """

    max_bands: int = eqx.field(static=True)
    max_frames: int = eqx.field(static=True)
    band_masks: int = eqx.field(static=True)
    frame_masks: int = eqx.field(static=True)
    share: float = eqx.field(static=True)
    fill: float | None = eqx.field(static=True)
    field: str = eqx.field(static=True)

    def __init__(
        self,
        *,
        max_bands: int = 27,
        max_frames: int = 100,
        band_masks: int = 2,
        frame_masks: int = 2,
        share: float = 0.2,
        fill: float | None = None,
        field: str | int = "audio",
    ) -> None:
        self.max_bands = whole_number("max_bands", max_bands, low=0)
        self.max_frames = whole_number("max_frames", max_frames, low=0)
        self.band_masks = whole_number("band_masks", band_masks, low=0)
        self.frame_masks = whole_number("frame_masks", frame_masks, low=0)
        self.share = number("share", share, low=0, high=1)
        self.fill = fill
        self.field = str(field)

    def __call__(self, sample: PyTree, *, key: PRNGKeyArray | None = None) -> PyTree:
        """Mask one sample's features.

        Args:
            sample: One sample, as `LogMel` leaves it.
            key: Decides the stretches. It is required.

        Returns:
            The sample, with its features masked.

        Raises:
            TypeError: If `sample` is a `Batch`, or its features are not floats.
            ValueError: If there is no key, or the sample has no such features.
        """
        draws = uniform(
            required_key(self, key), (self.band_masks + self.frame_masks, 2)
        )

        def masked(values: Array, padding: Bool[Array, " frames"]) -> Padded:
            if values.ndim < 2:
                raise ValueError(
                    "`SpecAugment` takes features. Put `LogMel` before it."
                )
            count, bands = (~padding).sum(), values.shape[-1]
            longest = jnp.minimum(self.max_frames, jnp.floor(self.share * count))
            ranks = jnp.cumsum(~padding) - 1
            frames = _covered(draws[self.band_masks :], ranks, count, longest)
            widest = min(self.max_bands, bands)
            hidden = _covered(
                draws[: self.band_masks], jnp.arange(bands), bands, widest
            )
            along = (-1, *[1] * (values.ndim - 1))
            is_real = ~padding.reshape(along)
            fill = self.fill
            if fill is None:
                fill = values.mean(where=is_real, dtype=jnp.float32).astype(
                    values.dtype
                )
            hidden = (hidden | frames.reshape(along)) & is_real
            return Padded(jnp.where(hidden, fill, values), padding)

        return _changed(sample, self.field, masked)


def _covered(
    draws: Float[Array, "stretches 2"],
    places: Array,
    count: Array | int,
    most: Array | int,
) -> Bool[Array, " places"]:
    widths = jnp.floor(draws[:, :1] * (most + 1))
    starts = jnp.floor(draws[:, 1:] * (count - widths + 1))
    return ((places >= starts) & (places < starts + widths)).any(axis=0)


def _changed(
    sample: PyTree, field: str, change: Callable[[Array, Array], Padded]
) -> PyTree:
    """The sample with one field changed, for each of its clips on its own."""
    if isinstance(sample, Batch):
        raise TypeError(
            "A transform takes one sample. Give it to a loader as `transform=`."
        )
    fields = Fields.of(sample)
    name = "" if fields.names == [""] else field
    if name not in fields:
        raise ValueError(
            f"The sample has no field {field!r}, only {few(fields.names)}. Name the "
            "sound's in `field=`."
        )
    given = fields[name]
    values = jnp.asarray(given.values if isinstance(given, Padded) else given)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        raise TypeError(
            f"The sound in {describe(name)} is {values.dtype}. Scale it to floats from "
            "-1 to 1."
        )
    if isinstance(given, Padded):
        for _ in range(given.padding.ndim - 1):
            change = jax.vmap(change)
        made = change(values, jnp.asarray(given.padding))
    else:
        made = change(values, jnp.zeros(len(values), bool)).values
    return fields.with_values(
        made if own == name else x for own, x in fields.items()
    ).tree()
