"""Reading from object storage, with a cache of a quarter of the data."""

import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import urllib.request
from functools import partial
from pathlib import Path

import jax
import numpy as np

import eqloader as eql

from .case import Case, Ratio, consuming, streaming

LENGTH = 200_000
SHAPE = (32, 32, 3)
BYTES = LENGTH * (np.prod(SHAPE).item() + 8)
BATCH = 256
CHUNK_MEGABYTES = (8, 32)


def samples():
    rng = np.random.default_rng(0)
    for index in range(LENGTH):
        yield {"image": rng.integers(0, 256, SHAPE, np.uint8), "label": index % 1000}


@functools.cache
def serve(scratch):
    """Write the store and start the server, for this process and its children."""
    eql.write_store(scratch / "served/bucket/store", samples())
    command = [sys.executable, "-m", "benchmarks.object_server", scratch / "served"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    os.environ.pop("AWS_PROFILE", None)
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{int(server.stdout.readline())}",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    return server


def prepare(paths):
    from litdata.streaming import Cache

    serve(paths.scratch)
    for size in CHUNK_MEGABYTES:
        folder = paths.scratch / f"served/bucket/litdata-{size}"
        folder.mkdir()
        writer = Cache(str(folder), chunk_bytes=f"{size}MB")
        for index, sample in enumerate(samples()):
            writer[index] = sample
        writer.done()
        writer.merge()


def loader_with(cache, sharding=None, **blocks):
    store = eql.open_store("s3://bucket/store", cache=cache, cache_size=BYTES // 4)
    sampler = eql.BlockShuffle(LENGTH, batch_size=BATCH, **blocks)
    return eql.Dataloader(store, BATCH, sampler=sampler, sharding=sharding)


def ours(block, window, paths):
    import s3fs  # noqa: F401

    cache = paths.scratch / f"our-cache-{block}"
    return lambda: streaming(loader_with(cache, block=block, window=window))


def with_litdata(size, workers, paths):
    import litdata
    from litdata.streaming import downloader

    # Its fastest client, obstore, would refuse a server without TLS.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def collate(samples):
        images = np.stack([sample["image"] for sample in samples])
        return images, np.array([sample["label"] for sample in samples])

    def build():
        dataset = litdata.StreamingDataset(
            f"s3://bucket/litdata-{size}",
            cache_dir=str(paths.scratch / f"litdata-cache-{size}-{workers}"),
            shuffle=True,
            max_cache_size=BYTES // 4,
            max_pre_download=max(2, 32 // size),
        )
        loader = litdata.StreamingDataLoader(
            dataset, batch_size=BATCH, num_workers=workers, collate_fn=collate
        )
        return consuming(lambda _: iter(loader))

    return build


def _sent():
    with urllib.request.urlopen(os.environ["AWS_ENDPOINT_URL"] + "/sent") as reply:
        return json.load(reply)


def _one_epoch(rank, world, port, cache):
    """One process of a run on several."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4 // world)
    if world > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            world,
            rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    rows = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
    count = jax.jit(lambda batch: batch.count)  # a collective keeps the hosts in step
    batches = loader_with(cache, rows, lanes=4)(jax.random.key(0))
    assert sum(int(count(batch)) for batch in batches) == LENGTH


def fetched_bytes(paths):
    import s3fs  # noqa: F401

    serve(paths.scratch)
    lines = ["| Processes | Fetched | Requests |", "|--:|--:|--:|"]
    for world in (1, 4):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        _sent()
        with tempfile.TemporaryDirectory(dir=paths.scratch) as caches:
            hosts = []
            for rank in range(world):
                arguments = map(str, (rank, world, port, Path(caches, str(rank))))
                hosts.append(
                    subprocess.Popen([sys.executable, "-m", __name__, *arguments])
                )
            if any([host.wait() for host in hosts]):
                raise RuntimeError("A process failed. Its error is above.")
        sent = _sent()
        ratio = sent["bytes"] / BYTES
        lines.append(f"| {world} | {ratio:.3f} x | {sent['requests']:,} |")
    return "\n".join(lines)


def mixing(paths):
    length = 1_281_167
    labels = np.arange(length) * 1000 // length
    samplers = {"a full shuffle": None}
    for block, window in [(256, 64), (64, 256), (256, 1024), (2560, 6)]:
        name = f"`block={block}, window={window}`"
        samplers[name] = eql.BlockShuffle(length, block=block, window=window)
    lines = [
        "| Order | Classes in a batch | In 100 batches | Largest class in a batch |",
        "|---|--:|--:|--:|",
    ]
    for name, sampler in samplers.items():
        indices, _ = eql.IdxDataloader(length, BATCH, sampler=sampler)(
            jax.random.key(0)
        )
        batches = labels[np.asarray(indices[:5000])]
        in_one = np.mean([len(np.unique(batch)) for batch in batches])
        in_many = np.mean([len(np.unique(many)) for many in batches.reshape(50, -1)])
        largest = np.mean([np.bincount(batch).max() for batch in batches]) / BATCH
        lines.append(f"| {name} | {in_one:.0f} | {in_many:.0f} | {largest:.1%} |")
    return "\n".join(lines)


LITDATA = {
    f"litdata, {size} MB chunks, {workers} workers": partial(
        with_litdata, size, workers
    )
    for size in CHUNK_MEGABYTES
    for workers in (0, 2)
}
OURS = {
    "eqloader": partial(ours, 256, 64),
    "eqloader, blocks of 8 MB": partial(ours, 2560, 6),
}
CASES = {
    "remote": Case(
        "An epoch from S3: 200,000 images of 3 kB, with 30 ms a request",
        OURS | LITDATA,
        [Ratio(name, peer) for name in OURS for peer in LITDATA],
        prepare,
        rounds=3,
    ),
}
MEASUREMENTS = {
    "fetched": ("The bytes that an epoch fetches", fetched_bytes),
    "mixing": ("Mixing 1,000 sorted classes, in batches of 256", mixing),
}

if __name__ == "__main__":
    _one_epoch(*map(int, sys.argv[1:4]), sys.argv[4])
