"""Small images that are decoded already: Fashion-MNIST, and the CIFAR recipe."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import eqloader as eql
from eqloader import transforms

from .case import (
    Case,
    Skip,
    Target,
    consume,
    consuming,
    from_torch,
    scanning,
    streaming,
)

BATCH = 128
MEAN, STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)


def pack_fashion(paths):
    from eqloader import formats

    if not paths.fashion.is_dir():
        raise Skip("install Debian's dataset-fashion-mnist, or pass --fashion DIR")
    formats.pack(paths.fashion, paths.scratch / "fashion", overwrite=True)


def _fashion(paths):
    return eql.open_store(paths.scratch / "fashion")[:]


def scan(paths):
    data = _fashion(paths)
    return lambda: scanning(eql.ArrayDataloader(data, BATCH))


def store(paths):
    return lambda: streaming(eql.Dataloader(paths.scratch / "fashion", BATCH))


def resident_loop(paths):
    data = _fashion(paths)
    return lambda: streaming(eql.ArrayDataloader(data, BATCH))


def bare(paths):
    """No loader at all: the consumer gets NumPy arrays, and nothing is padded."""
    data = _fashion(paths)

    def batches(number):
        order = np.random.default_rng(number).permutation(len(data["label"]))
        for first in range(0, len(order), BATCH):
            rows = order[first : first + BATCH]
            yield data["image"].take(rows, axis=0), data["label"].take(rows)

    return lambda: consuming(batches)


def jax_dataloader(paths):
    import jax_dataloader as jdl

    data = _fashion(paths)

    def build():
        dataset = jdl.ArrayDataset(data["image"], data["label"])
        loader = jdl.DataLoader(dataset, "jax", batch_size=BATCH, shuffle=True)
        return consuming(lambda _: iter(loader))

    return build


def torch_loader(by_batch, paths):
    """Both are fastest with no workers, whose queues cost more than these rows."""
    import torch
    from torch.utils import data

    torch.set_num_threads(1)
    dataset = data.TensorDataset(*map(torch.from_numpy, _fashion(paths).values()))
    batches = data.BatchSampler(data.RandomSampler(dataset), BATCH, drop_last=False)
    if by_batch:
        return lambda: from_torch(data.DataLoader(dataset, None, sampler=batches))
    return lambda: from_torch(data.DataLoader(dataset, BATCH, shuffle=True))


def grain_loader(paths):
    import grain

    samples = list(zip(*_fashion(paths).values(), strict=True))
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)  # best in memory

    def batches(number):
        dataset = grain.MapDataset.source(samples).shuffle(number).batch(BATCH)
        return iter(dataset.to_iter_dataset(options))

    return lambda: consuming(batches)


def cyreal(paths):
    from cyreal.loader import DataLoader
    from cyreal.sources import ArraySource
    from cyreal.transforms import BatchTransform

    data = _fashion(paths)

    def step(total, batch, _):
        return consume(total, batch["image"], batch["label"]), None

    def build():
        source = ArraySource(jax.device_put(data), ordering="shuffle")
        loader = DataLoader([source, BatchTransform(batch_size=BATCH)])
        run = jax.jit(lambda state: loader.scan_epoch(state, jnp.uint32(0), step))
        state = loader.init_state(jax.random.key(0))

        def epoch(_):
            nonlocal state
            state, total, _ = run(state)
            yield total

        return epoch

    return build


def _cifar_sized():
    pixels = np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)
    return pixels, np.zeros(len(pixels), np.int32)


def augment_in_scan(paths):
    data = dict(zip(("image", "label"), _cifar_sized(), strict=True))
    augment = eqx.nn.Sequential(
        [
            transforms.RandomCrop(32, 4),
            transforms.RandomFlip(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    return lambda: scanning(eql.ArrayDataloader(data, BATCH, transform=augment))


def augment_in_torch(paths):
    """Plain tensor operations, which are quicker than torchvision's wrappers."""
    import random

    import torch

    pixels, labels = map(torch.from_numpy, _cifar_sized())
    pixels = pixels.permute(0, 3, 1, 2).contiguous()
    mean, std = (255 * torch.tensor(x)[:, None, None] for x in (MEAN, STD))

    class Augmented(torch.utils.data.Dataset):
        def __len__(self):
            return len(pixels)

        def __getitem__(self, index):
            y, x = random.randint(0, 8), random.randint(0, 8)
            image = torch.nn.functional.pad(pixels[index], (4, 4, 4, 4))[
                :, y : y + 32, x : x + 32
            ]
            image = image.flip(2) if random.random() < 0.5 else image
            return image.float().sub_(mean).div_(std), labels[index]

    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    return lambda: from_torch(
        torch.utils.data.DataLoader(Augmented(), BATCH, **options)
    )


SCAN, STORE = "eqloader, scan", "eqloader, store"
CASES = {
    "fashion": Case(
        "A Fashion-MNIST epoch, batch 128",
        {
            SCAN: scan,
            STORE: store,
            "eqloader, in memory, loop": resident_loop,
            "np.take": bare,
            "jax-dataloader": jax_dataloader,
            "torch": partial(torch_loader, False),
            "torch, indexed by the batch": partial(torch_loader, True),
            "cyreal": cyreal,
            "Grain": grain_loader,
        },
        [
            Target(SCAN, "jax-dataloader", 6),
            Target(SCAN, "torch", 25),
            Target(SCAN, "torch, indexed by the batch", 25),
            Target(SCAN, "cyreal", 1),
            Target(STORE, "jax-dataloader", 1.5),
            Target(STORE, "torch", 7),
            Target(STORE, "torch, indexed by the batch", 7),
            Target(STORE, "Grain", 20),
            Target(STORE, "np.take", None),
            Target(SCAN, "torch", 20, "gpu"),
        ],
        pack_fashion,
        rounds=15,
        chart=True,
    ),
    "augment": Case(
        "Pad, crop, flip and normalise 50,000 images of 32 x 32",
        {SCAN: augment_in_scan, "torch, 2 workers": augment_in_torch},
        [Target(SCAN, "torch, 2 workers", 5)],
        rounds=5,
        chart=True,
    ),
}
