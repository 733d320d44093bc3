"""What the jobs share.

A job takes a `Size` and a folder, makes its data, and returns our way and the other way
of doing the same work.
"""

import io
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import eqloader as eql

BATCH = 256


class Size(NamedTuple):
    rows: int
    side: int  # of a picture in an array. A file has 4 by 3 times as much.


SMALL, LARGE = Size(20_000, 32), Size(500_000, 96)


class Jobs(dict):
    def __call__(self, ours, theirs):
        return lambda make: self.setdefault((ours, theirs), make)


def key():
    return jax.random.key(0)


@jax.jit
def read_all(total, batch):
    return total + sum(x.max().astype(jnp.float32) for x in jax.tree.leaves(batch))


def consume(batches):
    total = jnp.float32(0)
    for batch in batches:
        total = read_all(total, batch)
    return total.block_until_ready()


def streamed(data, batch_size=BATCH, **options):
    loader = eql.Dataloader(data, batch_size, drop_last=True, **options)
    own = key()
    return lambda: consume(batch.data for batch in loader(own))


def shuffled(rng, length):
    return rng.permutation(length)


def looped(length, take, batch_size=BATCH, order=shuffled):
    def epoch():
        indices = order(np.random.default_rng(0), length)
        whole = indices[: length - length % batch_size]
        return consume(map(take, whole.reshape(-1, batch_size)))

    return epoch


def table(rows):
    rng = np.random.default_rng(0)
    return {
        "x": rng.random((rows, 32), np.float32),
        "label": rng.integers(10, size=rows, dtype=np.int32),
    }


def taking(columns):
    return lambda at: {name: own.take(at, axis=0) for name, own in columns.items()}


def jpegs(count, size):
    """Smooth pictures with grain, which decode as photographs do."""
    rng = np.random.default_rng(0)
    width, height = 4 * size.side, 3 * size.side
    files = []
    for _ in range(16):
        coarse = Image.fromarray(rng.integers(0, 216, (12, 12, 3), np.uint8))
        grain = rng.integers(0, 40, (height, width, 1), np.uint8)
        picture = Image.fromarray(np.asarray(coarse.resize((width, height))) + grain)
        picture.save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return files * (count // len(files))


def class_folders(count, size, folder):
    """The paths of the JPEGs that it has written."""
    paths = [folder / f"{n % 4}/{n}.jpg" for n in range(count)]
    for path, file in zip(paths, jpegs(count, size), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file)
    return paths
