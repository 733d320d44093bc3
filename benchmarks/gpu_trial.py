"""One trial of `gpu_check`: train on a store of JPEGs, with some `decoder_options`.

All else is as a user gets it: CUDA graphs and preallocation are on, and a warning is an
error. With no GPU, the GPU engine runs under the CPU's device names. The answer is a
line of JSON.
"""

import json
import sys
import time
import warnings
from functools import partial

import jax
import numpy as np

import eqloader as eql
from eqloader import images
from eqloader.images._engines import device_names

ON_GPU = jax.default_backend() == "gpu"
ROWS_A_DEVICE, SIZE, SECONDS = (128, 224, 6) if ON_GPU else (6, 32, 1)
CHANNELS = (3, 16, 32, 32, 32)
LEAST_STEPS = 8 if ON_GPU else 4
MOST_LEVELS = 8  # between an image and Pillow's, on average


def loader(store, batch_size, options, engine="gpu", sharding=None):
    operations = images.RandomResizedCrop(SIZE), images.RandomFlip()
    decode = images.Decode(*operations, engine=engine, decoder_options=options)
    return eql.Dataloader(store, batch_size, decode=decode, sharding=sharding)


@partial(jax.jit, donate_argnums=(0, 1))
def train(kernels, batch):
    """A step with enough kernels for XLA to capture, and a use for the donation."""

    def loss(kernels):
        features = batch.data["image"].transpose(0, 3, 1, 2) / 255
        for kernel in kernels:
            features = jax.nn.relu(jax.lax.conv(features, kernel, (2, 2), "SAME"))
        return batch.mean((features.mean((1, 2, 3)) - batch.data["label"] % 2) ** 2)

    gradients = jax.grad(loss)(kernels)
    kernels = jax.tree.map(lambda w, g: w - 0.01 * g, kernels, gradients)
    return kernels, batch


def step(kernels, batch):
    result = train(kernels, batch)
    if not ON_GPU:  # collectives on virtual devices must not run far ahead
        jax.block_until_ready(result)
    return result


def images_a_second(sharded, kernels, key):
    with sharded.stream(key) as batches:
        kernels, _ = jax.block_until_ready(step(kernels, next(batches)))
        start, rows = time.perf_counter(), 0
        while time.perf_counter() < start + SECONDS:
            kernels, batch = step(kernels, next(batches))
            rows += len(batch.indices)  # padding is decoded too
        assert all(np.isfinite(kernel).all() for kernel in kernels)
        return rows / (time.perf_counter() - start)


def pixels_by_index(batches, length):
    """The pixels of an epoch, which must have had every image once."""
    batches = jax.device_get(list(batches))
    indices = np.concatenate([batch.indices[batch.valid] for batch in batches])
    pixels = np.concatenate([batch.data["image"][batch.valid] for batch in batches])
    assert sorted(indices) == list(range(length)), "images were lost or repeated"
    return pixels[np.argsort(indices)]


def trained_on(batches, kernels):
    """No step is waited for, so memory that DALI used again too soon would show."""
    for batch in batches:
        kernels, batch = step(kernels, batch)
        yield batch


def main(path, options):
    warnings.simplefilter("error")
    if not ON_GPU:
        device_names.GPU = device_names.CPU
    store, key = eql.open_store(path), jax.random.key(0)
    batch_size = ROWS_A_DEVICE * jax.device_count()
    length = max(len(store), LEAST_STEPS * batch_size)
    store = eql.subset(store, np.arange(length) % len(store))
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))

    def kernels():
        shapes = zip(CHANNELS[1:], CHANNELS, strict=False)
        fresh = [np.full((*shape, 3, 3), 0.01, np.float32) for shape in shapes]
        return jax.device_put(fresh, rows.update(spec=jax.P()))

    sharded = loader(store, batch_size, options, sharding=rows)
    batches = sharded(key)
    ours = pixels_by_index(trained_on(batches, kernels()), len(store))
    pillow = pixels_by_index(loader(store, 32, {}, "pillow")(key), len(store))
    levels = np.abs(ours.astype(np.int16) - pillow).mean(axis=(1, 2, 3)).max()
    assert levels < MOST_LEVELS, f"an image is {levels:.1f} levels from Pillow's"
    by_pillow = batches.stats().decoded.get("pillow", 0)
    assert by_pillow < length / 2, f"Pillow decoded {by_pillow} of {length} images"
    regrouped = pixels_by_index(loader(store, 7, options)(key), len(store))
    answer = {
        "pure": np.array_equal(ours, regrouped),
        "levels": levels,
        "by_pillow": by_pillow,
        "rate": images_a_second(sharded, kernels(), key),
    }
    print("@", json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
