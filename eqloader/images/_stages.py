"""The stages of a `Decode`: one thread plans, one starts the engine, and one waits."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from .._core.batch import Padded, Pieces
from .._core.chunk import Chunk, Stage
from .._core.fields import Fields
from .._core.pool import Pool
from .._core.settings import Settings
from .._pixels.roles import BY_NAME, IMAGE_ROLES
from .._sources.columns import objects
from ._annotations import move_annotations
from ._column import ImageColumn
from ._decoder import Decoder
from ._engines.base import Decoded, DeviceQueues
from ._faults import Faults
from ._field import ImageField, steps_of


class Pairing(NamedTuple):
    """For each field and row, the size of the image whose crop it follows.

    Attributes:
        leaders: That of the sample's smallest image with the same proportions. A larger
            one can always match its region to the nearest pixel.
        odd_rows: The rows whose images do not all have the same proportions.
    """

    leaders: Int[np.ndarray, "fields batch 2"]
    odd_rows: list[int]


def pair_up(
    sizes: Int[np.ndarray, "fields batch 2"], skipped: Collection[int]
) -> Pairing:
    is_kept = ~np.isin(np.arange(sizes.shape[1]), list(skipped))
    leaders = sizes.copy()
    is_odd = np.zeros(sizes.shape[1], bool)
    for own, leader in zip(sizes, leaders, strict=True):
        for other in sizes:
            is_alike = _have_one_proportion(own, other)
            is_smaller = other.prod(axis=1) < leader.prod(axis=1)
            follows = is_alike & is_smaller & is_kept
            leader[follows] = other[follows]
            is_odd |= ~is_alike & is_kept
    return Pairing(leaders, np.flatnonzero(is_odd).tolist())


def _have_one_proportion(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether one factor scales one to the other, but for the rounding of each side."""
    crossed = first * second[:, ::-1]
    longest_sides = np.maximum(first, second).max(axis=1)
    return abs(crossed[:, 0] - crossed[:, 1]) < longest_sides


class PlanImages(Stage):
    """Reads the headers, draws the parameters, and moves the annotations.

    Each field of images becomes an `ImageField`. A file can still prove broken when it
    is decoded, so the chunk's `broken` may grow until `CollectImages` is done.
    """

    name = "read"

    def __init__(self, decoder: Decoder, keyed: bool) -> None:
        decoder.options.recipe.check_key(keyed)
        self._decoder = decoder

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        options = self._decoder.options
        indices = chunk.slots.to_read
        roles = self._decoder.roles.of(chunk.fields, row_axes=1)
        faults = Faults(indices, self._decoder.file_names, options.skip)
        values = []
        images: dict[str, ImageColumn] = {}
        for (name, column), role in zip(chunk.fields.items(), roles, strict=True):
            if role in IMAGE_ROLES:
                named = steps_of(name, column) if role == "frames" else {name: column}
                for label, own in named.items():
                    if (palette := self._decoder.palettes.get(name)) is not None:
                        own = objects([palette[levels] for levels in own])
                    reader = self._decoder.header_reader(label)
                    report = partial(faults.report, label)
                    images[label] = ImageColumn(own, indices, reader, report)
                padding = column.padding if isinstance(column, Padded) else None
                column = ImageField(
                    [images[n] for n in named], role == "frames", padding
                )
            values.append(column)
        self._plan(images, chunk, faults)
        fields = chunk.fields.with_values(values)
        try:
            fields = move_annotations(fields, roles, self._decoder, faults, pool)
        except ValueError as error:
            if not options.fields.stated and set(roles) - {*IMAGE_ROLES, None}:
                error.add_note(BY_NAME)
            raise
        if options.size_field is not None:
            first = next(iter(images.values()))
            fields = _with_sizes(fields, options.size_field, first)
        return chunk._replace(fields=fields, broken=faults.skipped)

    def _plan(
        self, images: dict[str, ImageColumn], chunk: Chunk, faults: Faults
    ) -> None:
        recipe = self._decoder.options.recipe
        sizes = [column.headers.sizes for column in images.values()]
        leaders = [None] * len(images)
        if all((own == sizes[0]).all() for own in sizes[1:]):
            plan = recipe.plan(sizes[0], chunk.seeds)
            for column in images.values():
                column.plan = plan
            return
        if recipe.crops_at_random:
            leaders, odd_rows = pair_up(np.stack(sizes), faults.skipped)
            if odd_rows and not self._decoder.options.own_crops:
                found = [tuple(own[odd_rows[0]].tolist()) for own in sizes]
                raise ValueError(
                    f"In {faults.sample(odd_rows[0])}, the images {list(images)} have "
                    f"the sizes {found}. Their proportions differ, so a random crop "
                    "takes another region of each. If they should match, resize them. "
                    "If not, pass `Decode(..., own_crops=True)`."
                )
        for column, own, leader in zip(images.values(), sizes, leaders, strict=True):
            column.plan = recipe.plan(own, chunk.seeds, leader)


def _with_sizes(fields: Fields, name: str, images: ImageColumn) -> Fields:
    tree = fields.tree()
    if not isinstance(tree, dict) or name in tree:
        raise ValueError(
            f"`size_field={name!r}` adds a field, so samples must be dicts that lack "
            f"it, but they have {fields.names}."
        )
    return Fields.of({**tree, name: images.headers.sizes.astype(np.int32)})


class StartDecoding(Stage):
    """Gives the images to the engine. It may work on after this has returned.

    Args:
        decoder: The loader's.
        settings: Those of the threads that wait for the engine. With `None` there are
        no
            such threads, and this stage waits.
    """

    name = "decode"
    thread = "own"

    def __init__(self, decoder: Decoder, settings: Settings | None) -> None:
        self._engine = decoder.engine
        self._queues = DeviceQueues(None if settings is None else settings.pinned)

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        for field in _image_fields(chunk):
            for column in field.columns:
                field.started.append(self._engine.start(column, pool, self._queues))
        return chunk

    def close(self) -> None:
        self._queues.close()


class CollectImages(Stage):
    """Waits for the pixels, and counts the files that each decoder took."""

    name = "decode"
    thread = "own"

    def __init__(self, decoder: Decoder) -> None:
        self._recipe = decoder.options.recipe

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        values = []
        for column in chunk.fields.values:
            values.append(
                self._collected(column) if isinstance(column, ImageField) else column
            )
        # With `Views` a field has become a tuple, whose items are fields of their own.
        tree = chunk.fields.with_values(values).tree()
        return chunk._replace(fields=Fields.of(tree), decoded=_decoded(chunk))

    def _collected(self, field: ImageField) -> PyTree:
        by_step = [[future.result() for future in own] for own in field.started]
        by_group = _stacked(by_step) if field.is_stack else by_step[0]
        views = [Pieces(view) for view in zip(*by_group, strict=True)]
        if field.padding is not None:
            return self._recipe.pack([Padded(view, field.padding) for view in views])
        return self._recipe.pack(views)


def _stacked(by_step: list[list[Decoded]]) -> list[Decoded]:
    with jax.set_mesh(None):
        return jax.tree.map(lambda *steps: _stack(steps), *by_step)


_stack = jax.jit(partial(jnp.stack, axis=1))


def _image_fields(chunk: Chunk) -> list[ImageField]:
    return [own for own in chunk.fields.values if isinstance(own, ImageField)]


def _decoded(chunk: Chunk) -> Counter[str]:
    is_real = chunk.slots.indices >= 0
    is_real[list(chunk.broken)] = False
    columns = [own for field in _image_fields(chunk) for own in field.columns]
    return sum((column.decoders(is_real) for column in columns), Counter[str]())
