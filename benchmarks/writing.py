"""Writing stores, and merging them."""

import os
import shutil
import time
import zlib
from functools import partial

import numpy as np

import eqloader as eql

DOCUMENTS = 100_000
ROUNDS = 5


def medians(jobs, target, rounds=ROUNDS):
    """The seconds of each job, which take turns at writing to `target`."""
    seconds = []
    for job in list(jobs) * rounds:
        start = time.perf_counter()
        job(target)
        seconds.append(time.perf_counter() - start)
        shutil.rmtree(target)
    return np.median(np.reshape(seconds, (rounds, -1)), axis=0)


def sync(file):
    file.flush()
    os.fsync(file.fileno())


def documents(count, longest):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, longest, count)
    tokens = rng.integers(0, 50_000, lengths.sum(), np.uint16)
    return np.split(tokens, np.cumsum(lengths)[:-1])


def short_documents(paths):
    tokens = documents(DOCUMENTS, 400)

    def raw(folder):
        folder.mkdir()
        with (
            open(folder / "values", "wb") as values,
            open(folder / "ends", "wb") as ends,
        ):
            end = 0
            for document in tokens:
                end += values.write(document)
                ends.write(end.to_bytes(8, "little"))
            sync(values)
            sync(ends)

    def ours(folder):
        eql.write_store(folder, ({"tokens": document} for document in tokens))

    floor, own = medians([raw, ours], paths.scratch / "written")
    return (
        f"{DOCUMENTS:,} documents of 200 tokens take {own:.2f} s from a generator, and "
        f"{floor:.2f} s as raw writes. That is {own / floor:.1f} x."
    )


def merging(paths):
    parts = [paths.scratch / "parts" / str(number) for number in range(4)]
    eql.write_store(parts[0], iter(documents(250_000, 500)))
    for part in parts[1:]:
        shutil.copytree(parts[0], part)
    os.sync()

    def copy(folder):
        shutil.copytree(paths.scratch / "parts", folder)
        for file in folder.rglob("data.ninja"):
            with open(file, "ab") as copied:
                sync(copied)

    def ours(folder):
        eql.write_store(folder, eql.concatenate(parts))

    floor, own = medians([copy, ours], paths.scratch / "merged")
    shutil.rmtree(paths.scratch / "parts")
    return (
        f"Merging 4 stores with a million documents, 516 MB in all, takes {own:.2f} s. "
        f"Copying their files takes {floor:.2f} s, so that is {own / floor:.2f} x."
    )


def appending(paths):
    part = {"tokens": documents(100, 400), "label": np.arange(100)}
    stores = [paths.scratch / "grown" / str(number) for number in range(ROUNDS * 4)]

    def append(path):
        start = time.perf_counter()
        eql.write_store(path, part, append=True)
        return 1000 * (time.perf_counter() - start)

    for _ in range(1000):
        append(paths.scratch / "grown" / "long")
    for store in stores:
        append(store)
    turns = [(append(store), append(store.with_name("long"))) for store in stores]
    early, late = np.median(turns, axis=0)
    shutil.rmtree(paths.scratch / "grown")
    return (
        f"Appending 100 documents takes {early:.1f} ms as a store's second part, and "
        f"{late:.1f} ms after 1,000 parts. That is {late / early:.2f} x."
    )


def _busy(index):
    """About a millisecond of Python."""
    numbers = [zlib.crc32(b"%d" % (index + n)) % 50_000 for n in range(4000)]
    return np.uint16(numbers[:200])


def on_every_core(paths):
    cores = len(os.sched_getaffinity(0))
    jobs = [
        lambda folder, n=n: eql.write_store(
            folder, np.arange(20_000), preprocess=_busy, processes=n
        )
        for n in (0, cores)
    ]
    alone, together = medians(jobs, paths.scratch / "prepared", rounds=1)
    return (
        f"20,000 samples with a busy `preprocess` take {alone:.1f} s in the caller, "
        f"and {together:.1f} s with `processes={cores}`, their start included."
    )


def through_dask(paths):
    """The cluster is running, as a user's is."""
    from distributed import Client, LocalCluster

    def write(folder, **options):
        eql.write_store(folder, np.arange(20_000), preprocess=_busy, **options)

    own = {"dashboard_address": None, "host": "127.0.0.1", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=True, **own) as cluster,
        Client(cluster) as client,
    ):
        jobs = [
            partial(write, processes=2),
            partial(write, executor=client.get_executor()),
        ]
        ours, dask = medians(jobs, paths.scratch / "prepared", rounds=3)
    return (
        f"20,000 samples with a busy `preprocess` take {dask:.1f} s on a "
        f"`LocalCluster` of 2 workers that is running, and {ours:.1f} s with "
        f"`processes=2`. That is {ours / dask:.2f} x the speed."
    )


MEASUREMENTS = {
    "writing": ("Writing short documents", short_documents),
    "merging": ("Merging stores", merging),
    "appending": ("Appending", appending),
    "preparing": ("Writing on every core", on_every_core),
    "cluster": ("Writing through Dask", through_dask),
}
