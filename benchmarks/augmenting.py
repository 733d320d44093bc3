"""Whole recipes for pictures, against the calls that torchvision makes of Pillow."""

import io
import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import eqloader as eql
from eqloader import images

from . import jpegs
from .case import Case, Ratio, consuming
from .jpegs import BATCH, COUNT, MEAN, STD

DINO_COUNT = 256
SMALL_COUNT = 16_384
SMALL_BATCH = 256
STRENGTH = 9 / 30  # RandAugment's default
ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
SHIFT, SCALE = 255 * np.array([MEAN, STD], np.float32)[..., None, None]


@jax.jit
def consume(total, pixels, label):
    """Reads every byte of every view."""
    for leaf in jax.tree.leaves((pixels, label)):
        total += leaf.max().astype(jnp.uint32)
    return total


def cropped(image, size=224, scale=(0.08, 1)):
    box = jpegs.random_box(*image.size, scale)
    return image.crop(box).resize((size, size), Image.Resampling.BILINEAR)


def flipped(image):
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def turned_hue(image, turns):
    hue, *others = image.convert("HSV").split()
    hue = Image.fromarray(np.asarray(hue) + np.uint8(round(255 * turns) % 256))
    return Image.merge("HSV", (hue, *others)).convert("RGB")


def jittered(image, reaches=(0.4, 0.4, 0.4), hue=0):
    for place in random.sample(range(4), 4):
        if place < 3:
            factor = 1 + random.uniform(-1, 1) * reaches[place]
            image = ENHANCERS[place](image).enhance(factor)
        elif hue:
            image = turned_hue(image, random.uniform(-hue, hue))
    return image


def changed_once(image):
    """One of RandAugment's 14 changes."""
    amount = random.choice((-STRENGTH, STRENGTH))
    shear, shift = 0.3 * amount, int(150 / 331 * image.width * amount)
    warp = partial(image.transform, image.size, Image.Transform.AFFINE)
    place = random.randrange(14)
    if place < 4:
        enhancer = (*ENHANCERS, ImageEnhance.Sharpness)[place]
        return enhancer(image).enhance(1 + 0.9 * amount)
    return (
        lambda: image,
        lambda: warp((1, shear, 0, 0, 1, 0)),
        lambda: warp((1, 0, 0, shear, 1, 0)),
        lambda: warp((1, 0, shift, 0, 1, 0)),
        lambda: warp((1, 0, 0, 0, 1, shift)),
        lambda: image.rotate(30 * amount),
        lambda: ImageOps.posterize(image, 7),
        lambda: ImageOps.solarize(image, 255 * (1 - STRENGTH)),
        lambda: ImageOps.autocontrast(image),
        lambda: ImageOps.equalize(image),
    )[place - 4]()


# Each view's size, range of areas, and chances of a blur and of solarizing.
DINO = [(224, (0.4, 1), 1, 0), (224, (0.4, 1), 0.1, 0.2)]
DINO += [(96, (0.05, 0.4), 0.5, 0)] * 8


def dino_view(image, size, scale, blur, solarize):
    image = flipped(cropped(image, size, scale))
    if random.random() < 0.8:
        image = jittered(image, (0.4, 0.4, 0.2), hue=0.1)
    if random.random() < 0.2:
        image = image.convert("L").convert("RGB")
    if random.random() < blur:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    if random.random() < solarize:
        image = ImageOps.solarize(image)
    values = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
    values -= SHIFT
    values /= SCALE
    return values


def dino_operations():
    def view(size, scale, blur, solarize):
        return [
            images.RandomResizedCrop(size, scale),
            images.RandomFlip(),
            images.RandomApply(images.ColorJitter(0.4, 0.4, 0.2, 0.1), p=0.8),
            images.RandomApply(images.Grayscale(), p=0.2),
            images.RandomApply(images.GaussianBlur(), p=blur),
            images.RandomApply(images.Solarize(), p=solarize),
        ]

    views = images.Views(*itertools.starmap(view, DINO))
    return [views, images.Normalize(MEAN, STD), images.ChannelsFirst()]


def opened(file):
    image = Image.open(io.BytesIO(file))
    return image if image.mode == "RGB" else image.convert("RGB")


def jitter_sample(sample):
    return [jittered(cropped(opened(sample["image"])))]


def policy_sample(sample):
    return [changed_once(changed_once(cropped(opened(sample["image"]))))]


def dino_sample(sample):
    image = opened(sample["image"])
    return [dino_view(image, *view) for view in DINO]


def scene_sample(sample):
    image, classes = opened(sample["image"]), Image.open(io.BytesIO(sample["segments"]))
    box = jpegs.random_box(*image.size)
    pair = [
        image.crop(box).resize((384, 384), Image.Resampling.BILINEAR),
        classes.crop(box).resize((384, 384), Image.Resampling.NEAREST),
    ]
    return list(map(ImageOps.mirror, pair)) if random.random() < 0.5 else pair


def small_sample(sample):
    return [flipped(opened(sample["image"]))]


def as_png(image):
    image.info.clear()  # such as the photograph's colour profile
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_stores(paths):
    """A label map is its photograph, blurred and cut into levels of brightness."""
    jpegs.link_and_pack(paths)
    if (paths.scratch / "small").exists():
        return
    files = list(map(bytes, eql.as_source(paths.scratch / "original")["image"]))
    maps = {}
    for file in set(files):
        grey = opened(file).convert("L").filter(ImageFilter.GaussianBlur(8))
        classes = grey.point(lambda level: level // 48)
        classes.putpalette(bytes(range(256)) * 3)
        maps[file] = as_png(classes), as_png(opened(file).resize((32, 32)))
    upright = [file for file in files if opened(file).getexif().get(0x112, 1) == 1]
    scenes = list(itertools.islice(itertools.cycle(upright), COUNT))
    small = [maps[file][1] for file in files] * (SMALL_COUNT // COUNT)
    for name, fields in {
        "views": {"image": files[:: COUNT // DINO_COUNT]},
        "scenes": {"image": scenes, "segments": [maps[file][0] for file in scenes]},
        "small": {"image": small},
    }.items():
        labels = np.zeros(len(fields["image"]), np.int32)
        eql.write_store(paths.scratch / name, {**fields, "label": labels})


def ours(store, operations, batch_size, paths, engine="auto", opencv=True):
    if engine == "auto":
        import nvidia.dali  # noqa: F401  (imports are not timed for the peers either)
    if not opencv:
        sys.modules["cv2"] = None
    key = jax.random.key(0)

    def build():
        decode = images.Decode(*operations, engine=engine)
        loader = eql.Dataloader(paths.scratch / store, batch_size, decode=decode)
        return consuming(lambda n: ((b.data, ()) for b in loader(key, n)), consume)

    return build


def pillow(store, make, batch_size, threads, paths):
    """The files are in memory, and each thread makes whole batches."""
    source = eql.as_source(paths.scratch / store)
    samples = [source[index] for index in range(len(source))]
    labels = np.zeros(batch_size, np.int32)
    each = ThreadPoolExecutor(threads).map if threads > 1 else map

    def batch(first):
        made = map(make, samples[first : first + batch_size])
        return [np.stack(own) for own in zip(*made, strict=True)], labels

    def batches(_):
        random.shuffle(samples)
        return each(batch, range(0, len(samples), batch_size))

    return lambda: consuming(batches, consume)


OURS = {
    "eqloader": {},
    "eqloader, no DALI": {"engine": "pillow"},
    "eqloader, no DALI or OpenCV": {"engine": "pillow", "opencv": False},
}


def case(title, store, operations, make, batch_size=BATCH, threads=jpegs.THREADS):
    peer = "Pillow on every core" if threads > 1 else "a Pillow loop"
    contenders = {
        name: partial(ours, store, operations, batch_size, **options)
        for name, options in OURS.items()
    }
    contenders[peer] = partial(pillow, store, make, batch_size, threads)
    return Case(title, contenders, [Ratio(name, peer) for name in OURS], write_stores)


CROP = images.RandomResizedCrop(224)
CASES = {
    "jitter": case(
        f"{COUNT:,} ImageNet JPEGs, cropped, with `ColorJitter(0.4, 0.4, 0.4)`",
        "original",
        [CROP, images.ColorJitter(0.4, 0.4, 0.4)],
        jitter_sample,
    ),
    "policy": case(
        "The same, with `RandAugment()`",
        "original",
        [CROP, images.RandAugment()],
        policy_sample,
    ),
    "dino": case(
        f"DINO's ten views of {DINO_COUNT} ImageNet JPEGs",
        "views",
        dino_operations(),
        dino_sample,
        batch_size=32,
    ),
    "scenes": case(
        f"{COUNT:,} photographs and their PNG label maps, cropped to 384 and flipped",
        "scenes",
        [images.RandomResizedCrop(384), images.RandomFlip()],
        scene_sample,
        batch_size=32,
    ),
    "small-pngs": case(
        f"{SMALL_COUNT:,} PNGs of 32 x 32, flipped",
        "small",
        [images.Resize(32), images.RandomFlip()],
        small_sample,
        SMALL_BATCH,
        threads=1,
    ),
}
