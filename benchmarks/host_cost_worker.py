"""One contender of `host_cost`: a script, since `PYTHONPATH` picks its eqloader.

It loads some batches for each line on its standard input, and answers in JSON. With
`prefetch=0` all of the loader's Python runs in this thread, and none of DALI's
operators do. So this thread's CPU time is the host's cost.
"""

import json
import os
import sys
import time
from pathlib import Path

import jax
from nvidia.dali import fn
from PIL import Image

import eqloader as eql
from eqloader import images

IMAGES_A_ROUND = 16_384


def no_decoding(files, **_):
    """Stands in for DALI's decoder: each file's first three bytes make one pixel."""
    return fn.reshape(files[:3], shape=(1, 1, 3), layout="HWC")


def gpu_path_on_the_cpu(mode, store, batch_size, sharding):
    def loader(engine):
        operations = images.RandomResizedCrop(4), images.RandomFlip()
        decode = images.Decode(*operations, engine=engine)
        return eql.Dataloader(
            store, batch_size, decode=decode, sharding=sharding, prefetch=0
        )

    if mode == "release":
        from eqloader.images._column import ImageColumn

        # What it leaves to Pillow is decoding too, so it is not charged for that.
        ImageColumn.region = lambda self, row: Image.new("RGB", (1, 1))
        old = loader("cpu")
        old._parts.decoder.backend._resize_in_dali = True
        return old

    from eqloader.images._column import HeaderReader
    from eqloader.images._engines import device_names

    device_names.GPU = device_names.CPU
    fn.slice = lambda image, *_, **__: image  # one pixel has no region to cut out
    if mode == "first":  # every epoch is like a loader's first
        HeaderReader._remember = lambda *_: None
    return loader("gpu")


def main(mode, store, devices, batch_size):
    assert Path(eql.__file__).is_relative_to(os.environ["PYTHONPATH"])
    jax.config.update("jax_num_cpu_devices", devices)
    fn.decoders.image = fn.decoders.image_slice = no_decoding
    sharding = None
    if devices > 1:
        sharding = jax.NamedSharding(jax.make_mesh((devices,), ("d",)), jax.P("d"))
    loader = gpu_path_on_the_cpu(mode, store, batch_size, sharding)
    epochs = IMAGES_A_ROUND // (len(loader) * batch_size)
    for number, _ in enumerate(sys.stdin):
        key = jax.random.key(number)
        start = time.thread_time()
        batches = loader.stream(key, epochs)
        for _ in batches:
            pass
        seconds = time.thread_time() - start
        stats = batches.stats()
        whole = 1e6 * seconds / stats.samples
        read = 1e6 * stats.stage_seconds["read"] / batch_size
        print(json.dumps([whole, read]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
