"""The stage that decodes sounds and videos, before anything is padded."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from ... import audio, images, video
from ..._core.batch import Padded
from ..._core.buffers import empty
from ..._core.chunk import Chunk, Stage
from ..._core.fields import Fields, FieldType, describe
from ..._core.messages import few
from ..._core.pool import Pool
from ..._media.durations import durations
from ..._media.opening import NoClipError
from ..._media.sounds import length_at
from ..._order.keys import NO_KEY
from ..._pixels.roles import USUAL_ROLES
from ..._sources.base import Lengths, Source
from ..._sources.columns import as_array, objects
from ...audio._decode import SoundDecoder, sound_decoder
from ...images._draws import Draws
from ...images._engines.render import Renderer
from ...images._faults import Faults, NoImageError
from ...transforms import LogMel
from ...video._decode import FilmDecoder, film_decoder

AnyDecode = images.Decode | audio.Decode | video.Decode

_TIME_STREAM = 1 << 20  # the operations' streams start with the number of their view
_SAME_SECONDS = 1e-3


def by_kind(
    decode: AnyDecode | Sequence[AnyDecode] | None, source: Source
) -> "tuple[images.Decode | None, DecodeClips | None]":
    """What a loader's `decode=` has for pictures, and for sounds and videos."""
    if decode is None:
        return None, None
    given = decode if isinstance(decode, list | tuple) else [decode]
    if not all(isinstance(own, AnyDecode) for own in given):
        raise TypeError(
            "`decode` must be an `images.Decode(...)`, an `audio.Decode(...)`, a "
            f"`video.Decode(...)` or a list of them, not {decode!r}."
        )
    pictures = [own for own in given if isinstance(own, images.Decode)]
    films = [film_decoder(own) for own in given if isinstance(own, video.Decode)]
    sounds = [sound_decoder(own) for own in given if isinstance(own, audio.Decode)]
    repeats_a_field = len({own.field for own in sounds}) < len(sounds)
    if len(pictures) > 1 or len(films) > 1 or repeats_a_field:
        raise ValueError(
            "`decode` takes one `Decode` for images, one for video, and one for each "
            "field of sounds."
        )
    film = next(iter(films), None)
    clips = DecodeClips(film, sounds, source) if film or sounds else None
    return next(iter(pictures), None), clips


class DecodeClips(Stage):
    """Each row's video, and then its sounds. All the crops of a row share one draw."""

    name = "decode"
    thread = "own"

    def __init__(
        self, film: FilmDecoder | None, sounds: Sequence[SoundDecoder], source: Source
    ) -> None:
        self._film = film
        self._sounds = [own if film is None else _in_step(own, film) for own in sounds]
        self._source = source
        self._renderers = list(map(Renderer, film.recipe.views)) if film else []
        for own in self._sounds if film is None else ():
            if own.seconds is None and own.crop != "center":
                raise ValueError("`crop` says where `seconds` lie. Pass those too.")

    @property
    def fields(self) -> list[str]:
        """Those that may hold files. A bare sample counts as any."""
        return ["", *(own.field for own in filter(None, [self._film, *self._sounds]))]

    @property
    def ragged(self) -> dict[str, FieldType]:
        """The type of each field of whole sounds."""
        return {
            own.field: FieldType(np.dtype(np.float32), (None, *own.item_shape))
            for own in self._sounds
            if own.seconds is None
        }

    def check(self, transform: object) -> None:
        for part in jax.tree.leaves(transform, lambda node: isinstance(node, LogMel)):
            for own in self._sounds if isinstance(part, LogMel) else ():
                if part.field == own.field and part.rate != own.rate:
                    raise ValueError(
                        f"`LogMel` has a rate of {part.rate}, and `Decode` one of "
                        f"{own.rate}. Give both the same."
                    )

    def check_key(self, keyed: bool) -> None:
        if self._film is not None:
            self._film.recipe.check_key(keyed)
        crops = [own.crop for own in ([self._film] if self._film else self._sounds)]
        if "random" in crops and not keyed:
            raise ValueError(f"`crop='random'` draws. {NO_KEY}")

    def lengths(self, names: Sequence[str]) -> dict[str, Callable[[], Lengths]]:
        """For a sample with these fields, what gives each whole sound's length."""

        def of(own: SoundDecoder) -> Lengths:
            seconds = durations(self._source, self._file_field(own, names), "audio")
            return length_at(np.where(seconds <= own.longest, seconds, 0), own.rate)

        whole = [own for own in self._sounds if own.seconds is None]
        return {_output(own, names): partial(of, own) for own in whole}

    def _file_field(self, own: SoundDecoder | FilmDecoder, names: Sequence[str]) -> str:
        for name in [own.field, *([self._film.field] if self._film else []), ""]:
            if name in names:
                return name
        raise ValueError(
            f"The sample has no field {own.field!r} to decode, only {few(names)}. Name "
            "the files' field, as in `Decode(..., field=...)`."
        )

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        fields, film = chunk.fields, self._film
        if film and self._sounds and fields.names == [""]:
            fields = Fields.of({film.field: fields.values[0]})
        count = len(chunk.slots.to_read)
        seeds = chunk.slots.seeds
        draws = Draws(seeds, _TIME_STREAM).uniform(1)[:, 0].tolist()
        shape = film.shape if film else ()
        frames = math.prod(shape)
        views = [renderer.new_batch(count * frames) for renderer in self._renderers]
        padding = np.ones((count, *shape), bool)
        waves: list[list[Any]] = [[None] * count for _ in self._sounds]
        decoders: list[Any] = [*([film] if film else []), *self._sounds]
        names = [self._file_field(own, fields.names) for own in decoders]
        files = [as_array(fields[name]) for name in names]
        if film is not None:
            _check_no_annotations(fields, names)

        def decode(row: int) -> tuple[int, Exception] | None:
            """The number of any decoder that fails, with its error."""
            number, starts = 0, None
            try:
                if film is not None:
                    outputs = [
                        view[row * frames : (row + 1) * frames] for view in views
                    ]
                    starts, flags = film.render(
                        files[0][row],
                        draws[row],
                        seeds[row, None],
                        self._renderers,
                        outputs,
                    )
                    padding[row] = flags.reshape(shape)
                for number, own in enumerate(self._sounds, film is not None):
                    parts = own.parts(files[number][row], draws[row], starts)
                    waves[number - (film is not None)][row] = parts
            except (ImportError, MemoryError):
                raise
            except NoClipError as error:
                return number, NoImageError(str(error), is_array=False)
            except Exception as error:  # each library has errors of its own
                return number, error
            return None

        indices, file_names = chunk.slots.to_read, self._source.names
        faults = [Faults(indices, file_names, own.skip, "files") for own in decoders]
        for row, failure in enumerate(pool.map(decode, range(count))):
            if failure is not None:
                number, error = failure
                faults[number].report(names[number], row, error)
        skipped = {row: why for own in faults for row, why in own.skipped.items()}
        for row in skipped:
            padding[row] = True
            for view in views:
                view[row * frames : (row + 1) * frames] = 0
            for own in waves:
                own[row] = None

        made = {}
        if film is not None:
            clips = [view.reshape(count, *shape, *view.shape[1:]) for view in views]
            made[names[0]] = film.recipe.pack([Padded(own, padding) for own in clips])
        for own, parts in zip(self._sounds, waves, strict=True):
            made[_output(own, fields.names)] = _column(own, parts, shape[:-1])
        return chunk._replace(fields=with_fields(fields, made)).without(skipped)


def _output(own: SoundDecoder, names: Sequence[str]) -> str:
    return "" if list(names) == [""] else own.field


def with_fields(fields: Fields, made: dict[str, Any]) -> Fields:
    """`fields`, where some have other values. A dict may gain some."""
    tree = fields.with_values(
        made.get(name, own) for name, own in fields.items()
    ).tree()
    if new := {name: made[name] for name in made if name not in fields}:
        if not isinstance(tree, dict):
            raise ValueError(
                "A video's sound is a new field, so samples must be dicts."
            )
        tree = tree | new
    return Fields.of(tree)


def _in_step(sound: SoundDecoder, film: FilmDecoder) -> SoundDecoder:
    """A decoder of the seconds that the frames cover."""
    if sound.crop not in ("center", film.crop):
        raise ValueError("Sound follows the frames. Give only `video.Decode` a `crop`.")
    if film.crop == "spread" and sound.seconds is None:
        return sound
    if film.fps is None:
        raise ValueError(
            "Sound covers the same seconds as the frames. Give `video.Decode` an `fps` "
            "or, with `crop='spread'`, give `audio.Decode` no `seconds`."
        )
    seconds = film.frames / film.fps
    if abs((sound.seconds or seconds) - seconds) > _SAME_SECONDS:
        raise ValueError(
            f"The frames cover {seconds:g} s, and the sound does the same. Leave "
            "`seconds` out."
        )
    return sound._replace(seconds=seconds)


def _check_no_annotations(fields: Fields, files: Sequence[str]) -> None:
    if left := (USUAL_ROLES.keys() & set(fields.names)) - set(files):
        raise ValueError(
            f"`video.Decode` would leave {describe(min(left))} behind. Leave it out "
            "with `select`, or give `images.Decode` the frames, with the role 'frames'."
        )


def _column(
    own: SoundDecoder, rows: Sequence[list[np.ndarray] | None], clips: tuple[int, ...]
) -> Padded | np.ndarray:
    """Crops as a `Padded`, or whole sounds as objects. A row that failed is silent."""
    if own.length is None:
        silence = [np.zeros((1, *own.item_shape), np.float32)]
        return objects([(parts or silence)[0] for parts in rows])
    shape = (len(rows), math.prod(clips), own.length)
    values = empty((*shape, *own.item_shape), np.dtype(np.float32))
    padding = np.ones(shape, bool)
    for row, parts in enumerate(rows):
        for clip in range(shape[1]):
            count = len(parts[clip]) if parts else 0
            values[row, clip, :count] = parts[clip] if parts else 0
            values[row, clip, count:] = 0
            padding[row, clip, :count] = False
    shape = (len(rows), *clips, own.length)
    return Padded(values.reshape(*shape, *own.item_shape), padding.reshape(shape))
