"""The operations of `images` against Pillow, and those of `transforms` against JAX."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageFilter, ImageOps

import eqloader as eql
from eqloader import images, transforms

from ..augmenting import changed_once, cropped, flipped, jittered, opened
from .job import BATCH, Jobs, consume, jpegs, key, looped, streamed

JOBS = job = Jobs()
FILES, FILES_A_BATCH = 256, 32
BILINEAR = Image.Resampling.BILINEAR


def on_every_core(load, files):
    """Each thread makes whole batches, of `load(file)`: one or more pictures."""

    def batch(first):
        samples = [load(file) for file in files[first : first + FILES_A_BATCH]]
        return jax.tree.map(lambda *rows: np.stack(rows), *samples)

    def epoch():
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return consume(pool.map(batch, range(0, len(files), FILES_A_BATCH)))

    return epoch


def resized(image, side):
    return image.resize((side, side), BILINEAR)


def cut(image, side, place):
    left, top = (int(place() * (whole - side)) for whole in image.size)
    return image.crop((left, top, left + side, top + side))


def erased(image):
    if random.random() < 0.5:
        image.paste(0, (0, 0, image.width // 2, image.height // 3))
    return image


def sometimes_solarized(image):
    return ImageOps.solarize(image) if random.random() < 0.5 else image


def two_views(side):
    return images.Views(*[[images.RandomResizedCrop(side)]] * 2)


def inverted(image):
    from nvidia.dali import types

    return types.Constant(255).uint8() - image


# Each takes the side of the result.
CROPS = {
    "RandomResizedCrop": (images.RandomResizedCrop, cropped),
    "RandomCrop": (images.RandomCrop, partial(cut, place=random.random)),
    "CenterCrop": (images.CenterCrop, partial(cut, place=lambda: 0.5)),
    "Letterbox": (images.Letterbox, lambda x, n: ImageOps.pad(x, (n, n), BILINEAR)),
    "Resize": (images.Resize, resized),
    "Views": (two_views, lambda x, n: [cropped(x, n), cropped(x, n)]),
}
# These follow a `Resize`.
EDITS = [
    (images.RandomFlip(), flipped),
    (images.ColorJitter(0.4, 0.4, 0.4), jittered),
    (images.TrivialAugment(), changed_once),
    (images.RandAugment(), lambda x: changed_once(changed_once(x))),
    (images.GaussianBlur(), lambda x: x.filter(ImageFilter.GaussianBlur(1))),
    (images.Solarize(), ImageOps.solarize),
    (images.RandomErasing(), erased),
    (images.RandomApply(images.Solarize()), sometimes_solarized),
    (images.Grayscale(), ImageOps.grayscale),
    (images.Normalize(0.5, 0.25), lambda x: np.asarray(x, np.float32) / 63.75 - 2),
    (images.ChannelsFirst(), lambda x: np.asarray(x).transpose(2, 0, 1)),
    (images.Custom(inverted), ImageOps.invert),
]


def decoding(crop, by_hand, size, folder, edit=None, edit_by_hand=lambda image: image):
    files, side = jpegs(FILES, size), 2 * size.side
    decode = images.Decode(crop(side), *[edit] * (edit is not None))
    return streamed({"image": files}, FILES_A_BATCH, decode=decode), on_every_core(
        lambda file: edit_by_hand(by_hand(opened(file), side)), files
    )


for name, pair in CROPS.items():
    job(f"`images.{name}`", "Pillow")(partial(decoding, *pair))
for edit, by_hand in EDITS:
    job(f"`images.{type(edit).__name__}`, after `Resize`", "Pillow")(
        partial(decoding, images.Resize, resized, edit=edit, edit_by_hand=by_hand)
    )


def pictures(size):
    shape = (20 * BATCH, size.side, size.side, 3)
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def as_pixels(values):
    return values.round().clip(0, 255).astype(jnp.uint8)


def zoom(image, box, side):
    scale = side / (box[2:] - box[:2])
    shape = (side, side, 3)
    return as_pixels(
        jax.image.scale_and_translate(
            image.astype(jnp.float32), shape, (0, 1), scale, -box[:2] * scale, "linear"
        )
    )


def pad_and_crop(image, key):
    top, left = jax.random.randint(key, (2,), 0, 9)
    padded = jnp.pad(image, ((4, 4), (4, 4), (0, 0)))
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def zoom_at_random(image, key):
    corners = jax.random.uniform(key, (4,), maxval=0.3) + jnp.array([0, 0, 0.7, 0.7])
    return zoom(image, len(image) * corners, 24)


def rotate(image, key):
    angle = jax.random.uniform(key, minval=-0.26, maxval=0.26)
    middle = (len(image) - 1) / 2
    y, x = jnp.indices(image.shape[:2]) - middle
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    at = [cos * y - sin * x + middle, sin * y + cos * x + middle]
    sample = partial(jax.scipy.ndimage.map_coordinates, coordinates=at, order=1)
    return as_pixels(jax.vmap(sample, 2, 2)(image.astype(jnp.float32)))


def jitter(image, key):
    factors = jax.random.uniform(key, (3,), minval=0.6, maxval=1.4)
    weights = jnp.array([0.299, 0.587, 0.114])
    x = (image * factors[0]).clip(0, 255)
    x = (x * factors[1] + (x @ weights).mean() * (1 - factors[1])).clip(0, 255)
    return as_pixels(x * factors[2] + (x @ weights)[..., None] * (1 - factors[2]))


def square(image, key, side):
    middle = jax.random.randint(key, (2, 1, 1), 0, len(image))
    return (abs(jnp.indices(image.shape[:2]) - middle) < side / 2).all(0)[..., None]


def flip(image, key):
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def centre(image, key):
    first = len(image) // 2 - 12
    return image[first : first + 24, first : first + 24]


TRANSFORMS = [
    (transforms.RandomFlip(), flip),
    (transforms.CenterCrop(24), centre),
    (transforms.RandomResizedCrop(24), zoom_at_random),
    (
        transforms.Resize(24),
        lambda x, key: as_pixels(jax.image.resize(x * 1.0, (24, 24, 3), "linear")),
    ),
    (transforms.RandomAffine(15), rotate),
    (transforms.ToFloat(), lambda x, key: x / 255),
    (transforms.Normalize(0.5, 0.25), lambda x, key: (x / 255 - 0.5) / 0.25),
    (transforms.ColorJitter(0.4, 0.4, 0.4), jitter),
    (transforms.Cutout(8), lambda x, key: jnp.where(square(x, key, 8), 0, x)),
    (transforms.ChannelsFirst(), lambda x, key: x.transpose(2, 0, 1)),
]


def transforming(ours, by_hand, size, folder, make=pictures, batch_size=BATCH):
    data, own = make(size), key()

    @jax.jit
    def on_rows(rows, key):
        return jax.vmap(by_hand)(rows, jax.random.split(key, len(rows)))

    return streamed(data, batch_size, transform=ours), looped(
        len(data), lambda at: on_rows(data.take(at, axis=0), own), batch_size
    )


for ours, by_hand in TRANSFORMS:
    job(f"`transforms.{type(ours).__name__}`", "`jit`")(
        partial(transforming, ours, by_hand)
    )


@job("`transforms.RandomCrop`", "`jit`")
def random_crop(size, folder):
    return transforming(transforms.RandomCrop(size.side, 4), pad_and_crop, size, folder)


@job("`transforms.ChannelsLast`", "`jit`")
def channels_last(size, folder):
    def planes(size):
        return pictures(size).transpose(0, 3, 1, 2).copy()

    ours = transforms.ChannelsLast()
    return transforming(ours, lambda x, key: x.transpose(1, 2, 0), size, folder, planes)


@job("`transforms.LogMel`", "`jit`")
def log_mel(size, folder):
    def sounds(size):
        return np.random.default_rng(0).random((256, 16 * size.side**2), np.float32)

    filters = np.random.default_rng(0).random((201, 80), np.float32)

    def by_hand(sound, key):
        at = 160 * np.arange(len(sound) // 160)[:, None] + np.arange(400)
        frames = jnp.pad(sound, 200, "reflect")[at] * jnp.hanning(400)
        levels = jnp.log10((abs(jnp.fft.rfft(frames)) ** 2 @ filters).clip(1e-10))
        return jnp.maximum(levels, levels.max() - 8) / 4 + 1

    ours = transforms.LogMel(rate=16_000, convention="whisper")
    return transforming(ours, by_hand, size, folder, sounds, 16)


@job("`transforms.SpecAugment`", "`jit`")
def spec_augment(size, folder):
    def spectrograms(size):
        shape = (1024, size.side**2 // 8, 80)
        return np.random.default_rng(0).random(shape, np.float32)

    def by_hand(x, key):
        draws = jax.random.uniform(key, (2, 2, 2, 1))
        masks = [
            (abs(jnp.arange(side) - side * middle) < side * width / 10).any(0)
            for side, (middle, width) in zip(x.shape, draws, strict=True)
        ]
        return jnp.where(masks[0][:, None] | masks[1], x.mean(), x)

    return transforming(
        transforms.SpecAugment(), by_hand, size, folder, spectrograms, 16
    )


def in_the_step(ours, by_hand, size):
    """Both are jitted, and take a batch of floats that is on the device already."""
    data = {
        "image": pictures(size)[:BATCH] / np.float32(255),
        "label": np.arange(BATCH),
    }
    batch, own = eql.Dataloader(data, BATCH).batch(None, 0), key()

    def repeated(function):
        jitted = jax.jit(function)
        return lambda: consume(jitted(batch, own) for _ in range(8))

    return repeated(ours), repeated(by_hand)


def mixing(ours, weigh, size, folder):
    def by_hand(batch, key):
        image, label = batch.data["image"], jax.nn.one_hot(batch.data["label"], BATCH)
        others = jax.random.permutation(key, BATCH)
        weights = weigh(image[0], key, jax.random.beta(key, 1.0, 1.0))
        return [
            own * share + own[others] * (1 - share)
            for own, share in [(image, weights), (label, weights.mean())]
        ]

    return in_the_step(lambda batch, key: ours(batch, key=key).data, by_hand, size)


job("`transforms.Mixup`", "`jit`")(
    partial(mixing, transforms.Mixup(1.0, BATCH), lambda image, key, share: share)
)
job("`transforms.CutMix`", "`jit`")(
    partial(
        mixing,
        transforms.CutMix(1.0, BATCH, layout="HWC"),
        lambda image, key, share: 1.0 * square(image, key, len(image) * share**0.5),
    )
)


@job("`images.crop_boxes`", "`jit`")
def crop_boxes(size, folder):
    def boxes(key):
        corners = jax.random.uniform(key, (BATCH, 4, 4), maxval=0.3)
        return size.side * (corners + jnp.array([0, 0, 0.7, 0.7]))

    each = jax.vmap(jax.vmap(partial(zoom, side=16), (None, 0)))
    return in_the_step(
        lambda batch, key: images.crop_boxes(batch.data["image"], boxes(key), size=16),
        lambda batch, key: each(batch.data["image"], boxes(key)),
        size,
    )
