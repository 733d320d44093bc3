"""One contender of `checking`: a script, since `PYTHONPATH` picks its eqloader.

For each line on its standard input it opens the store anew, and times two epochs.
"""

import gc
import json
import os
import sys
import time
from pathlib import Path

import jax

import eqloader as eql
from eqloader import images

KEY = jax.random.key(0)


def loader_of(path):
    store = eql.open_store(path)
    if path.name == "original":
        decode = images.Decode(images.RandomResizedCrop(224), images.RandomFlip())
        return eql.Dataloader(store, 64, decode=decode)
    if path.name == "documents":
        return eql.Dataloader(eql.pack_sequences(store, 2048, key=KEY), 32)
    return eql.Dataloader(store, 128)


@jax.jit
def consume(total, data):
    """Reads every byte, or one pixel of each row where those are large."""
    for leaf in jax.tree.leaves(data):
        total += (leaf[:, 0, 0] if leaf.size > 1 << 24 else leaf).max().astype("uint32")
    return total


def epoch(loader, number):
    total = jax.numpy.uint32(0)
    for batch in loader(KEY, number):
        total = consume(total, batch.data)
    total.block_until_ready()
    return time.perf_counter()


def main(path, is_cold):
    assert Path(eql.__file__).is_relative_to(os.environ["PYTHONPATH"])
    for _ in sys.stdin:
        for file in path.rglob("*.*") if is_cold else ():
            with open(file) as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        loader = loader_of(path)
        first, second = epoch(loader, 0), epoch(loader, 1)
        del loader
        gc.collect()  # pages stay in memory while they are mapped
        print(json.dumps([first - start, second - first]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[2]), sys.argv[3] == "True")
