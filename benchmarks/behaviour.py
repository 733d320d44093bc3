"""Measurements with no peer: waiting, padding and growth. Each gives Markdown."""

import json
import socket
import statistics
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import eqloader as eql

from . import jpegs, large_rows
from .case import Paths, Skip, streaming


def _timed(function):
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def waiting(paths):
    jpegs.link_and_pack(paths)
    loader, key = jpegs.loader(paths), jax.random.key(0)
    loader.warm_up()
    loading = _timed(lambda: list(loader(key)))[0] / len(loader)
    batches = loader.stream(key, epochs=3)
    for _ in batches:
        time.sleep(2 * loading)
    share = batches.stats().wait_share
    return (
        f"A step that sleeps for twice a JPEG batch's loading time waits for data "
        f"{share:.2%} of the time, over three epochs."
    )


def overlap(paths):
    if jax.default_backend() != "gpu":
        raise Skip("needs a GPU")
    large_rows.write(paths)
    loader = eql.Dataloader(paths.scratch / "rows", large_rows.BATCH)

    @jax.jit
    def step(total, image, label):
        square = jnp.full((4096, 4096), image.mean() / 1e6)
        return total + jax.lax.fori_loop(
            0, 40, lambda _, x: x @ x, square
        ).sum().astype("uint32")

    data = loader.batch(None, 0).data
    jax.block_until_ready(step(jnp.uint32(0), **data))
    alone, _ = _timed(lambda: [step(jnp.uint32(0), **data) for _ in range(len(loader))])
    loading, _ = _timed(lambda: [batch.step for batch in loader()])
    both, _ = _timed(lambda: list(streaming(loader, step)(0)))
    hidden = (alone + loading - both) / min(alone, loading)
    return (
        f"With rows of 150 kB, the steps alone take {alone:.2f} s, loading and "
        f"transfer alone {loading:.2f} s, and both together {both:.2f} s. So "
        f"{hidden:.0%} of the shorter overlaps the longer."
    )


def buckets(paths):
    lengths = (
        np.random.default_rng(0).lognormal(4.5, 0.8, 20_000).astype(int).clip(1, 1024)
    )
    store = eql.write_store(
        paths.scratch / "texts", (np.ones(n, "u2") for n in lengths), True
    )

    def padded(rule):
        batches = eql.Dataloader(store, 32, ragged=rule)(jax.random.key(0))
        return sum(batch.data.values.size for batch in batches) - lengths.sum()

    one, four = padded(eql.Pad(1024)), padded(eql.Buckets([128, 256, 512, 1024]))
    return (
        f"On 20,000 log-normal lengths (median 90, cut at 1,024), an epoch has {one:,} "
        f"padded tokens with one length, and {four:,} with buckets of 128, 256, 512 "
        f"and 1,024: {one / four:.1f} times fewer."
    )


def growth(paths):
    lines = [
        "| Samples of 28 x 28 | Open | First batch | Epoch | Own memory |",
        "|--:|--:|--:|--:|--:|",
    ]
    for length in (200_000, 2_000_000):
        image = np.broadcast_to(np.uint8(1), (length, 28, 28))
        eql.write_store(
            paths.scratch / "n", {"image": image, "label": image[:, 0, 0]}, True
        )
        runs = [_children(("growth", paths.scratch / "n"))[0] for _ in range(3)]
        opening, first, epoch, memory = map(statistics.median, zip(*runs, strict=True))
        lines.append(
            f"| {length:,} | {1000 * opening:.1f} ms | {first:.2f} s | {epoch:.2f} s | "
            f"{memory / 1e6:.0f} MB |"
        )
    return "\n".join(lines)


def _growth(path):
    opening = statistics.median(
        _timed(lambda: eql.open_store(path))[0] for _ in range(21)
    )
    jax.block_until_ready(jax.random.key(0))
    start = time.perf_counter()
    epoch = streaming(eql.Dataloader(path, 128))
    jax.block_until_ready(next(epoch(0)))
    first = time.perf_counter() - start
    seconds = min(_timed(lambda n=n: deque(epoch(n), 1)[0])[0] for n in range(2))
    memory = psutil.Process().memory_info()
    return opening, first, seconds, memory.rss - getattr(memory, "shared", 0)


def processes(paths):
    jpegs.link_and_pack(paths)
    lines = [
        "| Processes | JPEGs a step, in each | CPU time a step, in each |",
        "|--:|--:|--:|",
    ]
    for count in (1, 2, 4):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        runs = _children(
            *[("process", paths.scratch, address, count, n) for n in range(count)]
        )
        rows, seconds = np.mean(runs, axis=0)
        lines.append(f"| {count} | {rows:.0f} | {1000 * seconds:.0f} ms |")
    return "\n".join(lines)


def _process(scratch, address, count, number):
    jax.config.update("jax_platforms", "cpu")
    options = {
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": address,
    }
    jax.distributed.initialize(address, int(count), int(number), **options)
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    loader = jpegs.loader(
        Paths(scratch, None, None), sharding=jax.NamedSharding(mesh, jax.P("data"))
    )
    list(loader(jax.random.key(0)))
    start, batches = time.process_time(), loader(jax.random.key(1))
    steps = len(list(batches))
    return batches.stats().samples / steps, (time.process_time() - start) / steps


def _children(*calls):
    commands = [[sys.executable, "-m", __name__, *map(str, call)] for call in calls]
    children = [subprocess.Popen(command, stdout=-1, text=True) for command in commands]
    try:
        outputs = [child.communicate(timeout=600)[0].splitlines() for child in children]
    finally:
        for child in children:
            child.kill()
    return [
        json.loads(next(x for x in lines if x.startswith("{")))["result"]
        for lines in outputs
    ]


MEASUREMENTS = {
    "waiting": ("Waiting", waiting),
    "overlap": ("Transfer under a GPU step", overlap),
    "buckets": ("Length buckets", buckets),
    "growth": ("Ten times the samples", growth),
    "processes": ("More processes", processes),
}

if __name__ == "__main__":
    task = {"growth": _growth, "process": _process}[sys.argv[1]]
    print(json.dumps({"result": task(Path(sys.argv[2]), *sys.argv[3:])}))
