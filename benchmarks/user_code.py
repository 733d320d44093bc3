"""Light functions of users', where the loader's own cost for each sample shows."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import eqloader as eql

from .case import Case, Ratio, consuming, streaming
from .peers import BATCH, bare

LENGTH = 60_000


def columns():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (LENGTH, 28, 28), np.uint8)
    return {"image": images, "label": rng.integers(0, 10, LENGTH, np.int32)}


def scale(sample):
    """It serves for one sample, for columns, and in JAX."""
    image = sample["image"].astype(np.float32) / 255
    return {"image": image, "label": sample["label"]}


def scale_with_rng(sample, *, rng):
    return scale(sample)


def preprocessed(function, paths):
    data = columns()
    return lambda: streaming(eql.Dataloader(data, BATCH, preprocess=function))


def mapped(paths):
    data = columns()
    return lambda: streaming(eql.Dataloader(eql.map(data, scale, batched=True), BATCH))


def in_torch(dataset):
    """With no workers, whose queues cost more than these samples do."""
    import torch

    torch.set_num_threads(1)

    def build():
        loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True)
        return consuming(
            lambda _: ((b["image"].numpy(), b["label"].numpy()) for b in loader)
        )

    return build


class Scaled:
    def __init__(self):
        self.images, self.labels = columns().values()

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        return scale({"image": self.images[index], "label": self.labels[index]})


def small_dicts():
    rows = np.random.default_rng(0).random((LENGTH, 16), np.float32)
    return [{"image": row.copy(), "label": n % 10} for n, row in enumerate(rows)]


def our_dicts(paths):
    data = small_dicts()
    return lambda: streaming(eql.Dataloader(data, BATCH))


def _light(sample, *, key):
    return {**sample, "image": sample["image"].astype(jnp.float32) / 255}


def transformed(paths):
    data = columns()
    return lambda: streaming(eql.Dataloader(data, BATCH, transform=_light))


def transformed_by_hand(paths):
    batches = bare()(*columns().values())
    jitted = jax.jit(jax.vmap(partial(_light, key=None)))

    def epoch(number):
        for image, label in batches(number):
            yield jitted({"image": image, "label": label}).values()

    return lambda: consuming(epoch)


OURS = {
    "eqloader, preprocess": partial(preprocessed, scale),
    "eqloader, preprocess with rng": partial(preprocessed, scale_with_rng),
    "eqloader, map in batches": mapped,
}
CASES = {
    "preprocess": Case(
        "A function that scales a 28 x 28 image",
        {**OURS, "torch": lambda paths: in_torch(Scaled())},
        [Ratio(name, "torch") for name in OURS],
    ),
    "dicts": Case(
        "A list of small dicts",
        {"eqloader": our_dicts, "torch": lambda paths: in_torch(small_dicts())},
        [Ratio("eqloader", "torch")],
    ),
    "transform": Case(
        "A streamed loop with a light `transform`",
        {"eqloader": transformed, "np.take and jit": transformed_by_hand},
        [Ratio("eqloader", "np.take and jit")],
        rounds=15,
    ),
}
