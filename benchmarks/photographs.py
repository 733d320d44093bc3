"""JPEGs of 12 megapixels, as cameras write them, to a central crop of 224."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

from . import jpegs
from .case import Case, Ratio, consuming, streaming

COUNT = 64
BATCH = 16
DISTINCT = 8
TILE = (1000, 750)
TILES_A_SIDE = 4


def write(paths):
    """Each is a mosaic of ImageNet's photographs, with a sensor's grain."""
    jpegs.link_and_pack(paths)
    sources = iter(jpegs.files_in(paths.scratch / "jpegs"))
    folder = paths.scratch / "photographs/class"
    folder.mkdir(parents=True)
    width, height = np.multiply(TILE, TILES_A_SIDE).tolist()
    grain = np.random.default_rng(0).integers(0, 8, (height, width, 1), np.uint8)
    for number in range(DISTINCT):
        mosaic = Image.new("RGB", (width, height))
        for corner in itertools.product(*map(range, (0, 0), (width, height), TILE)):
            with Image.open(next(sources)) as tile:
                mosaic.paste(tile.convert("RGB").resize(TILE), corner)
        pixels = np.minimum(mosaic, 248) + grain
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    for number in range(DISTINCT, COUNT):
        (folder / f"{number}.jpg").symlink_to(f"{number % DISTINCT}.jpg")


def ours(engine, paths):
    if engine == "auto":
        import nvidia.dali  # noqa: F401  (imports are not timed for the peers either)

    decode = images.Decode(images.CenterCrop(224, resize=256), engine=engine)
    folder = paths.scratch / "photographs"
    return lambda: streaming(eql.Dataloader(folder, BATCH, decode=decode))


def with_draft(path):
    with Image.open(path) as image:
        image.draft("RGB", (512, 512))
        width, height = image.size
        half = min(width, height) * 224 / 256 / 2
        box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
        return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR, box))


def pillow(paths):
    files = jpegs.files_in(paths.scratch / "photographs")
    labels = np.zeros(BATCH, np.int32)
    pool = ThreadPoolExecutor(jpegs.THREADS)

    def batches(_):
        crops = pool.map(with_draft, files)
        for _ in range(COUNT // BATCH):
            yield np.stack(list(itertools.islice(crops, BATCH))), labels

    return lambda: consuming(batches)


OURS = {
    "eqloader": partial(ours, "auto"),
    "eqloader, Pillow engine": partial(ours, "pillow"),
}
PILLOW = "Pillow with `draft`, on every core"
CASES = {
    "photographs": Case(
        f"{COUNT} JPEGs of 12 megapixels, `CenterCrop(224, resize=256)`",
        {**OURS, PILLOW: pillow},
        [Ratio(name, PILLOW) for name in OURS],
        write,
    )
}
