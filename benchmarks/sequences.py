"""Packing, windows and mixtures."""

import gc
import mmap
import os
import resource
import subprocess
import sys
import time
import tracemalloc
from functools import partial

import jax
import numpy as np

import eqloader as eql

from .case import Case, Ratio, Skip, consuming

KEY = partial(jax.random.key, 0)
ROW = 2048
DOCUMENTS = 50_000
SERIES = 20_000
WINDOW = 24
EPISODES = 500
OFFSETS = {"state": [-1, 0], "action": range(8)}


def log_normal(count):
    """Lengths with a median of 245 tokens and a mean of 390, cut off at a row."""
    return np.random.default_rng(0).lognormal(5.5, 1, count).astype(int).clip(1, ROW)


def documents():
    lengths = log_normal(DOCUMENTS)
    tokens = np.random.default_rng(1).integers(1, 50_000, lengths.sum(), np.int32)
    return [{"tokens": own} for own in np.split(tokens, np.cumsum(lengths)[:-1])]


def write_documents(paths):
    eql.write_store(paths.scratch / "documents", documents())


def our_packing(paths):
    def build():
        rows = eql.pack_sequences(paths.scratch / "documents", ROW, key=KEY())
        loader = eql.Dataloader(rows, 32)
        return consuming(
            lambda n: (
                (b.data["tokens"], b.data["segment_ids"]) for b in loader(KEY(), n)
            )
        )

    return build


def grain_packing(bins, paths):
    import grain

    source = grain.MapDataset.source(documents())
    in_this_thread = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)

    def batches(number):
        shuffled = source.shuffle(seed=number).to_iter_dataset(in_this_thread)
        rows = grain.experimental.FirstFitPackIterDataset(
            shuffled, length_struct={"tokens": ROW}, num_packing_bins=bins
        )
        for batch in rows.batch(32, drop_remainder=True):
            yield batch["tokens"], batch["tokens_segment_ids"]

    return lambda: consuming(batches)


def series():
    """The lengths of series of 24 to 124 steps, and their steps, of 4 numbers."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(WINDOW, WINDOW + 101, SERIES)
    return lengths, rng.random((lengths.sum(), 4), np.float32)


def write_series(paths):
    lengths, steps = series()
    eql.write_store(paths.scratch / "series", np.split(steps, np.cumsum(lengths)[:-1]))


def windows_of(form, paths):
    lengths, steps = series()
    count = (lengths - WINDOW + 1).sum()
    groups = np.repeat(np.arange(SERIES), lengths)
    separate = np.split(steps, np.cumsum(lengths)[:-1])
    make = {
        "array": partial(eql.windows, steps[: count + WINDOW - 1]),
        "store": partial(eql.windows, paths.scratch / "series", across=False),
        "list": partial(eql.windows, separate, across=False),
        "table": partial(eql.windows, steps, groups=groups),
    }[form]

    def build():
        loader = eql.Dataloader(make(WINDOW, 1), 256)
        return consuming(lambda n: ((b.data, b.indices) for b in loader(KEY(), n)))

    return build


def robot_log():
    """Episodes of 50 to 350 steps, with a state of 14 numbers and an action of 7."""
    rng = np.random.default_rng(0)
    ends = rng.integers(50, 351, EPISODES).cumsum()
    return {
        "state": rng.random((ends[-1], 14), np.float32),
        "action": rng.random((ends[-1], 7), np.float32),
        "done": np.isin(np.arange(ends[-1]), ends - 1),
    }


def our_episodes(paths):
    log = robot_log()

    def build():
        view = eql.windows(log, offsets=OFFSETS, ends="done", pad="edge")
        loader = eql.Dataloader(view.select(*OFFSETS), 256)
        return consuming(
            lambda n: ((b.data["state"], b.data["action"]) for b in loader(KEY(), n)),
            consume_padded,
        )

    return build


class EpisodesByHand:
    """A torch `Dataset` that gives each field's steps, and their padding."""

    def __init__(self, log):
        self.log = log
        ends = np.flatnonzero(log["done"])
        lengths = np.diff(ends, prepend=-1)
        self.firsts = np.repeat(ends - lengths + 1, lengths)
        self.lasts = np.repeat(ends, lengths)
        self.offsets = {name: np.array(own) for name, own in OFFSETS.items()}

    def __len__(self):
        return len(self.firsts)

    def __getitem__(self, index):
        first, last = self.firsts[index], self.lasts[index]
        sample = []
        for name, offsets in self.offsets.items():
            wanted = index + offsets
            rows = np.minimum(np.maximum(wanted, first), last)
            sample.append((self.log[name][rows], rows != wanted))
        return sample


def torch_episodes(workers, paths):
    from torch.utils.data import DataLoader

    log = robot_log()

    def build():
        loader = DataLoader(
            EpisodesByHand(log),
            256,
            shuffle=True,
            drop_last=True,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        return consuming(
            lambda _: ([[x.numpy() for x in own] for own in b] for b in loader),
            consume_padded,
        )

    return build


@jax.jit
def consume_padded(total, *fields):
    return total + sum(own.max().astype("uint32") for own in jax.tree.leaves(fields))


def planning(paths):
    import pyarrow as pa

    count = 10_000_000
    lengths = log_normal(count)
    # Planning reads no token, so a file with nothing written stands in for them.
    unwritten = paths.scratch / "unwritten"
    tokens = np.memmap(unwritten, "u1", "w+", shape=int(lengths.sum()))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    lists = {
        "tokens": pa.LargeListArray.from_arrays(offsets, pa.array(np.asarray(tokens)))
    }
    key = KEY()

    start = time.perf_counter()
    rows = eql.pack_sequences(lists, ROW, key=key)
    seconds = time.perf_counter() - start
    full = lengths.sum() / (len(rows) * ROW)
    limited = eql.pack_sequences(lists, ROW, key=key, max_segments=16)
    tracemalloc.start()
    rows = eql.pack_sequences(lists, ROW, key=key)
    kept, peak = np.divide(tracemalloc.get_traced_memory(), count)
    tracemalloc.stop()
    return (
        f"{count:,} log-normal lengths are planned into rows of {ROW:,} in "
        f"{seconds:.1f} s. That takes {peak:.1f} bytes each at its peak and keeps "
        f"{kept:.1f}. The rows are {full:.3%} full. With "
        f"`max_segments=16` they are {full * len(rows) / len(limited):.1%} full."
    )


def _first_batch(parts):
    """The seconds to a mixture's first batch. It needs a new process."""
    key = jax.block_until_ready(KEY())
    start = time.perf_counter()
    mixture = eql.Mixture([1000] * parts, np.arange(parts) + 1000)
    loader = eql.Dataloader(np.arange(1000 * parts), 256, sampler=mixture)
    jax.block_until_ready(loader.batch(key, 0))
    return time.perf_counter() - start


def mixture_start(paths):
    command = [sys.executable, "-m", __name__]
    rounds = [
        [float(subprocess.check_output([*command, parts])) for parts in ("2", "1000")]
        for _ in range(3)
    ]
    few, many = np.median(rounds, axis=0)
    return (
        f"A `Mixture`'s first batch takes {few:.1f} s with 2 parts and {many:.1f} s "
        f"with 1,000. That is {many / few:.2f} x."
    )


def cold_reads(paths):
    path = paths.scratch / "items"
    np.arange(2**27, dtype="u4").tofile(path)  # each item tells its own page

    def overhead(view):
        gc.collect()  # pages that are still mapped cannot be dropped
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        loader = eql.Dataloader(view(np.memmap(path, "u4", "r")), 256)
        loader.batch(KEY(), 0)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        items = np.asarray(loader.batch(KEY(), 1).data)
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before
        if blocks == 0:
            raise Skip("the scratch folder is not on a disk")
        pages = np.unique(items // (mmap.PAGESIZE // items.itemsize))
        return 512 * blocks / (len(pages) * mmap.PAGESIZE)

    windows = overhead(lambda items: eql.windows(items, ROW + 1, ROW))
    short = overhead(lambda items: items.reshape(-1, 16))
    return (
        f"From a file that is not in memory, a batch of windows reads {windows:.2f} x "
        f"the pages that it touches, and one of 64-byte rows {short:.2f} x."
    )


ONE_ARRAY = "eqloader, one array"
WITHIN = {
    "eqloader, a store's series": partial(windows_of, "store"),
    "eqloader, a list of series": partial(windows_of, "list"),
    "eqloader, a table's groups": partial(windows_of, "table"),
}
GRAIN = {f"Grain, first fit, {n:,} bins": partial(grain_packing, n) for n in (32, 1024)}
TORCH = {f"torch, {n} workers": partial(torch_episodes, n) for n in (0, 2)}

CASES = {
    "packing": Case(
        "Packing 50,000 documents, 32 x 2,048 tokens a batch",
        {"eqloader": our_packing, **GRAIN},
        [Ratio("eqloader", peer) for peer in GRAIN],
        write_documents,
        rounds=5,
    ),
    "series": Case(
        "A million windows within 20,000 series, 256 x 24 x 4 a batch",
        {**WITHIN, ONE_ARRAY: partial(windows_of, "array")},
        [Ratio(ours, ONE_ARRAY) for ours in WITHIN],
        write_series,
        rounds=7,
    ),
    "episodes": Case(
        "Two states and eight actions around each of 100,000 steps, 256 a batch",
        {"eqloader": our_episodes, **TORCH},
        [Ratio("eqloader", peer) for peer in TORCH],
        rounds=5,
    ),
}
MEASUREMENTS = {
    "planning": ("Planning packed rows", planning),
    "mixture": ("A mixture of many parts", mixture_start),
    "cold": ("Cold windows and short rows", cold_reads),
}

if __name__ == "__main__":
    print(_first_batch(int(sys.argv[1])))
