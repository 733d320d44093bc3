"""Small images that are decoded already: Fashion-MNIST, and the CIFAR recipe."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import eqloader as eql
from eqloader import transforms

from .case import (
    Case,
    Ratio,
    Skip,
    consume,
    consuming,
    from_torch,
    scanning,
    streaming,
)
from .peers import BATCH, PEERS, bare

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


def store_scan(paths):
    return lambda: scanning(eql.Dataloader(paths.scratch / "fashion", BATCH))


def resident_loop(paths):
    data = _fashion(paths)
    return lambda: streaming(eql.ArrayDataloader(data, BATCH))


def peer(name, paths):
    build = PEERS[name]()
    data = _fashion(paths)
    return lambda: consuming(build(data["image"], data["label"]))


@jax.jit
def _consume_rows(total, image, label):
    """It keeps a total for each row, so the devices never wait for each other."""
    return total + image.max(axis=(1, 2)) + label.astype(jnp.uint32)


def _four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = Mesh(jax.devices("cpu"), "rows")
    return NamedSharding(mesh, PartitionSpec("rows"))


def sharded(paths):
    sharding = _four_devices()
    store = paths.scratch / "fashion"
    return lambda: streaming(
        eql.Dataloader(store, BATCH, drop_last=True, sharding=sharding), _consume_rows
    )


def sharded_by_hand(in_jit, paths):
    sharding = _four_devices()
    batches = bare()(*_fashion(paths).values())

    def placed(number):
        whole = (own for own in batches(number) if len(own[1]) == BATCH)
        return whole if in_jit else (jax.device_put(own, sharding) for own in whole)

    placing = jax.jit(_consume_rows, in_shardings=(None, sharding, sharding))
    return lambda: consuming(placed, placing if in_jit else _consume_rows)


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


def augment_batches_in_torch(paths):
    """A whole batch at a call, and each image still has its own crop and flip."""
    import torch

    pixels, labels = map(torch.from_numpy, _cifar_sized())
    mean, std = (255 * torch.tensor(x).repeat(32) for x in (MEAN, STD))

    def batches(_):
        for rows in torch.randperm(len(pixels)).split(BATCH):
            count = len(rows)
            padded = torch.nn.functional.pad(pixels[rows], (0, 0, 4, 4, 4, 4))
            crops = padded.flatten(2).unfold(1, 32, 1).unfold(2, 96, 3)
            image = crops[torch.arange(count), *torch.randint(9, (2, count))]
            image = image.reshape(count, 32, 32, 3)
            flips = torch.rand(count) < 0.5
            image[flips] = image[flips].flip(2)
            image = image.flatten(2).float().sub_(mean).div_(std)
            yield image.view(count, 32, 32, 3).numpy(), labels[rows].numpy()

    return lambda: consuming(batches)


SCAN = "eqloader, scan"
STORE = "eqloader, store"
STORE_SCAN = "eqloader, store, scan"
LOOP = "eqloader, in memory, loop"
AUGMENTING = {
    "torch, 2 workers": augment_in_torch,
    "torch, by the batch": augment_batches_in_torch,
}
SHARDING = {
    "np.take and device_put": partial(sharded_by_hand, False),
    "np.take and in_shardings": partial(sharded_by_hand, True),
}
CASES = {
    "fashion": Case(
        "A Fashion-MNIST epoch, batch 128",
        {
            SCAN: scan,
            STORE: store,
            STORE_SCAN: store_scan,
            LOOP: resident_loop,
            **{name: partial(peer, name) for name in PEERS},
            "cyreal": cyreal,
        },
        [
            *(Ratio(SCAN, name, on_gpu=name == "torch") for name in PEERS),
            Ratio(SCAN, "cyreal"),
            *(Ratio(STORE, name) for name in PEERS),
            Ratio(STORE_SCAN, "np.take"),
            Ratio(LOOP, "np.take"),
        ],
        pack_fashion,
        rounds=15,
        chart=True,
        shown=4,
    ),
    "sharded": Case(
        "A Fashion-MNIST epoch, sharded over 4 virtual devices",
        {STORE: sharded, **SHARDING},
        [Ratio(STORE, name) for name in SHARDING],
        pack_fashion,
        rounds=15,
    ),
    "augment": Case(
        "Pad, crop, flip and normalise 50,000 images of 32 x 32",
        {SCAN: augment_in_scan, **AUGMENTING},
        [Ratio(SCAN, name) for name in AUGMENTING],
        rounds=5,
        chart=True,
    ),
}
