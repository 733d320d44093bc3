"""Sources, views, samplers and operations, each beside what a user would write instead.

A job makes its data, and returns our way and the other way of doing the same work.
"""

import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import eqloader as eql
from eqloader import transforms

SIZES = (20_000, 500_000)  # rows. Some jobs scale these, and their titles say how.
BATCH = 256
ROUNDS = 3
KEY = jax.random.key(0)
JOBS = {}


def job(ours, theirs):
    return lambda make: JOBS.setdefault((ours, theirs), make)


@jax.jit
def read_all(total, batch):
    return total + sum(x.max().astype(jnp.float32) for x in jax.tree.leaves(batch))


def consume(batches):
    total = jnp.float32(0)
    for batch in batches:
        total = read_all(total, batch)
    return total.block_until_ready()


def streamed(data, **options):
    loader = eql.Dataloader(data, BATCH, drop_last=True, **options)
    return lambda: consume(batch.data for batch in loader(KEY))


def looped(length, take, order=lambda rng, length: rng.permutation(length)):
    def epoch():
        indices = order(np.random.default_rng(0), length)[: length - length % BATCH]
        return consume(map(take, indices.reshape(-1, BATCH)))

    return epoch


def table(rows):
    rng = np.random.default_rng(0)
    return {
        "x": rng.random((rows, 32), np.float32),
        "label": rng.integers(10, size=rows, dtype=np.int32),
    }


def taking(columns):
    return lambda at: {name: own.take(at, axis=0) for name, own in columns.items()}


def flat_table(rows):
    return {f"c{n}": own.copy() for n, own in enumerate(table(rows)["x"].T[:4])}


@job("A dict of arrays", "`np.take`")
def arrays(rows, folder):
    data = table(rows)
    return streamed(data), looped(rows, taking(data))


@job("A `.npy` file", "`np.take` on a memmap")
def npy(rows, folder):
    np.save(folder / "x.npy", table(rows)["x"])
    mapped = {"x": np.load(folder / "x.npy", mmap_mode="r")}
    return streamed(folder / "x.npy"), looped(rows, taking(mapped))


@job("A pandas table", "`iloc`")
def pandas_table(rows, folder):
    import pandas

    frame = pandas.DataFrame(flat_table(rows))
    return streamed(frame), looped(rows, lambda at: frame.iloc[at].to_numpy())


@job("An Arrow table", "`take`")
def arrow_table(rows, folder):
    import pyarrow

    data = pyarrow.table(flat_table(rows))
    return streamed(data), looped(
        rows, lambda at: [own.to_numpy() for own in data.take(at).columns]
    )


@job("An HDF5 array, a tenth as long", "sorted indices")
def hdf5(rows, folder):
    import h5py

    file = h5py.File(folder / f"{rows}.h5", "w")
    data = file.create_dataset("x", data=table(rows // 10)["x"])
    return streamed(data), looped(len(data), lambda at: data[np.sort(at)])


@job("`subset`", "indexing twice")
def subset(rows, folder):
    data, chosen = table(2 * rows), np.arange(0, 2 * rows, 2)
    take = taking(data)
    return streamed(eql.subset(data, chosen)), looped(rows, lambda at: take(chosen[at]))


@job("`concatenate` of two", "`np.take`, once they are joined")
def concatenate(rows, folder):
    half = table(rows // 2)
    return streamed(eql.concatenate([half, half])), looped(rows, taking(table(rows)))


@job("`map(batched=True)`", "a call in the loop")
def mapped(rows, folder):
    def scale(batch):
        return batch | {"x": batch["x"] * 2}

    data = table(rows)
    take = taking(data)
    view = eql.map(data, scale, batched=True)
    return streamed(view), looped(rows, lambda at: scale(take(at)))


@job("`windows` of 64", "`sliding_window_view`")
def windows(rows, folder):
    series = table(rows)["x"][:, 0].copy()
    view = np.lib.stride_tricks.sliding_window_view(series, 64)
    return streamed(eql.windows(series, 64, 1)), looped(len(view), view.__getitem__)


@job("`Weighted`", "`rng.choice`")
def weighted(rows, folder):
    data = table(rows)
    weights = data["x"][:, 0].astype(float)

    def order(rng, length):
        return rng.choice(length, length, p=weights / weights.sum())

    ours = streamed(data, sampler=eql.Weighted(weights))
    return ours, looped(rows, taking(data), order)


@job("`Mixture` of two", "`rng.choice` of a part, and then of a row")
def mixture(rows, folder):
    data, half = table(rows), rows // 2

    def order(rng, length):
        parts = rng.choice(2, length, p=[0.7, 0.3])
        return half * parts + rng.integers(half, size=length)

    ours = streamed(data, sampler=eql.Mixture([half, half], [0.7, 0.3]))
    return ours, looped(rows, taking(data), order)


@job("`BlockShuffle`", "`rng.permutation`")
def blocks(rows, folder):
    data = table(rows)
    return streamed(data, sampler=eql.BlockShuffle(rows)), looped(rows, taking(data))


@job("`collect`", "a loop and `np.concatenate`")
def collect(rows, folder):
    x = table(rows - rows % BATCH)["x"]
    loader = eql.Dataloader(x, BATCH)
    of_batch, of_rows = jax.jit(lambda b: b.data.sum(1)), jax.jit(lambda x: x.sum(1))
    return lambda: loader.collect(of_batch), lambda: np.concatenate(
        [of_rows(own) for own in x.reshape(-1, BATCH, 32)]
    )


@job("`moments`", "`np.nanmean` and `np.nanstd`")
def moments(rows, folder):
    x = table(rows)["x"]
    return lambda: eql.moments(x), lambda: (np.nanmean(x, 0), np.nanstd(x, 0))


@job("`RandomFlip` and `Normalize`, on a tenth as many images", "the same in `jit`")
def flipping(rows, folder):
    @jax.jit
    def by_hand(images, key):
        flips = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
        return (jnp.where(flips, images[:, :, ::-1], images) / 255 - 0.5) / 0.25

    images = np.random.default_rng(0).integers(
        256, size=(rows // 10, 32, 32, 3), dtype="u1"
    )
    chain = [transforms.RandomFlip(), transforms.Normalize(0.5, 0.25)]
    ours = streamed(images, transform=eqx.nn.Sequential(chain))
    return ours, looped(len(images), lambda at: by_hand(images.take(at, axis=0), KEY))


@job("`split(stratify=)`, of ten times as many", "scikit-learn")
def stratified(rows, folder):
    from sklearn.model_selection import StratifiedShuffleSplit

    labels = np.random.default_rng(0).integers(10, size=10 * rows)
    theirs = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    return (
        lambda: eql.split(labels, [0.8, 0.2], key=KEY, stratify=labels),
        lambda: next(theirs.split(labels, labels)),
    )


def grouped(group_size, name_of=lambda numbers: numbers):
    def make(rows, folder):
        from sklearn.model_selection import GroupShuffleSplit

        data = np.arange(10 * rows)
        groups = name_of(np.random.default_rng(0).permutation(data) // group_size)
        theirs = GroupShuffleSplit(1, test_size=0.2, random_state=0)
        return (
            lambda: eql.split(data, [0.8, 0.2], key=KEY, groups=groups),
            lambda: next(theirs.split(data, groups=groups)),
        )

    return make


job("`split(groups=)`, likewise, in groups of 5", "scikit-learn")(grouped(5))
job("The same in groups of 500", "scikit-learn")(grouped(500))
job("The same with names", "scikit-learn")(grouped(500, lambda x: x.astype("U8")))


def ratio(ours, theirs):
    """Of the medians. The first turn of each compiles, and is not counted."""
    seconds = []
    for run in (ours, theirs) * (ROUNDS + 1):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    own, other = np.median(np.reshape(seconds[2:], (ROUNDS, 2)), axis=0)
    return other / own


def survey(paths):
    lines = [
        f"| Speed of | against | {SIZES[0]:,} rows | {SIZES[1]:,} rows |",
        "|---|---|--:|--:|",
    ]
    for names, make in JOBS.items():
        ratios = [f"{ratio(*make(rows, paths.scratch)):.2f} x" for rows in SIZES]
        lines.append(f"| {' | '.join([*names, *ratios])} |")
    return "\n".join(lines)


MEASUREMENTS = {"by-hand": ("Beside code written by hand", survey)}
