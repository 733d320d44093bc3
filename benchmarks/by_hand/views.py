"""Views, samplers, and the functions that go through a dataset once."""

import jax
import numpy as np

import eqloader as eql

from .job import BATCH, Jobs, key, looped, streamed, table, taking

JOBS = job = Jobs()


@job("`select`", "`np.take`")
def select(size, folder):
    data = table(size.rows)
    view = eql.as_source({**data, "other": data["x"]}).select("x", "label")
    return streamed(view), looped(size.rows, taking(data))


@job("`subset`", "indexing twice")
def subset(size, folder):
    data, chosen = table(2 * size.rows), np.arange(0, 2 * size.rows, 2)
    take = taking(data)
    ours = streamed(eql.subset(data, chosen))
    return ours, looped(size.rows, lambda at: take(chosen[at]))


@job("`concatenate` of two", "`np.take` from each")
def concatenate(size, folder):
    half = table(size.rows // 2)
    length, take = len(half["x"]), taking(half)

    def from_each(at):
        parts = take(at[at < length]), take(at[at >= length] - length)
        return {name: np.concatenate([own[name] for own in parts]) for name in half}

    return streamed(eql.concatenate([half, half])), looped(2 * length, from_each)


def scale(sample):
    return sample | {"x": sample["x"] * 2}


@job("`map(batched=True)`", "a call in the loop")
def mapped(size, folder):
    data = table(size.rows)
    take = taking(data)
    view = eql.map(data, scale, batched=True)
    return streamed(view), looped(size.rows, lambda at: scale(take(at)))


@job("`map`, a tenth as long", "a call for each sample")
def mapped_singly(size, folder):
    data = table(size.rows // 10)

    def take(at):
        samples = [
            scale({"x": data["x"][index], "label": data["label"][index]})
            for index in at.tolist()
        ]
        return {name: np.array([own[name] for own in samples]) for name in data}

    return streamed(eql.map(data, scale)), looped(size.rows // 10, take)


def sliding(series):
    return np.lib.stride_tricks.sliding_window_view(series, 64)


@job("`windows` of 64", "`sliding_window_view`")
def windows(size, folder):
    series = table(size.rows)["x"][:, 0].copy()
    view = sliding(series)
    return streamed(eql.windows(series, 64, 1)), looped(len(view), view.__getitem__)


@job("`windows(groups=)`", "the same, at listed starts")
def windows_in_groups(size, folder):
    series, groups = table(size.rows)["x"][:, 0].copy(), np.arange(size.rows) // 1000
    starts, view = np.flatnonzero(groups[:-63] == groups[63:]), sliding(series)
    ours = eql.windows({"x": series, "group": groups}, 64, 1, groups="group")
    return streamed(ours.select("x")), looped(len(starts), lambda at: view[starts[at]])


def documents(size, folder):
    """A store of tokens, and each token with its document and its place there."""
    lengths = np.random.default_rng(0).integers(1, 200, size.rows // 10)
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    firsts = np.cumsum(lengths) - lengths
    places = (np.arange(len(owners)) - firsts[owners]).astype(np.int32)
    tokens = {"tokens": np.split(places, firsts[1:])}
    return eql.write_store(folder / "store", tokens), places, owners


@job("`windows(across=True)` of 256", "slices of tokens, owners and places")
def windows_across(size, folder):
    store, places, owners = documents(size, folder)
    rows = len(places) // 256
    tokens, places, owners = (
        own[: rows * 256].reshape(rows, 256) for own in (places, places.copy(), owners)
    )

    def take(at):
        segments, positions = owners[at], places[at]
        segments -= segments[:, :1] - 1
        return tokens[at], segments, np.minimum(positions, np.arange(256, dtype="i4"))

    ours = streamed(eql.windows(store, 256, 256, across=True), 32)
    return ours, looped(rows, take, 32)


@job("`pack_sequences` into 256", "copying each document to its planned place")
def packed(size, folder):
    store, *_ = documents(size, folder)
    view = eql.pack_sequences(store, 256)
    tokens, places = list(store["tokens"]), np.arange(256)
    plan = [
        [n for n in row if n >= 0]
        for row in view.documents(np.arange(len(view))).tolist()
    ]

    def take(at):
        fields = np.zeros((3, len(at), 256), np.int32)
        for row, index in enumerate(at.tolist()):
            end = 0
            for segment, number in enumerate(plan[index], 1):
                own = slice(end, end := end + len(tokens[number]))
                fields[0, row, own] = tokens[number]
                fields[1, row, own] = segment
                fields[2, row, own] = places[: len(tokens[number])]
        return list(fields)

    return streamed(view, 32), looped(len(view), take, 32)


def sampled(size, sampler, order):
    data = table(size.rows)
    return streamed(data, sampler=sampler), looped(size.rows, taking(data), order=order)


def choosing(weights):
    return lambda rng, length: rng.choice(length, length, p=weights / weights.sum())


@job("`Weighted`", "`rng.choice`")
def weighted(size, folder):
    weights = np.random.default_rng(0).random(size.rows)
    return sampled(size, eql.Weighted(weights), choosing(weights))


@job("`ClassBalanced`", "`rng.choice`")
def balanced(size, folder):
    labels = table(size.rows)["label"]
    weights = 1 / np.bincount(labels)[labels]
    return sampled(size, eql.ClassBalanced(labels), choosing(weights))


@job("`Mixture` of two", "`rng.choice` of a part, and then of a row")
def mixture(size, folder):
    half = size.rows // 2

    def order(rng, length):
        parts = rng.choice(2, length, p=[0.7, 0.3])
        return half * parts + rng.integers(half, size=length)

    return sampled(size, eql.Mixture([half, half], [0.7, 0.3]), order)


@job("`BlockShuffle`", "shuffling blocks, and then each window")
def blocks(size, folder):
    def order(rng, length):
        blocks = rng.permutation(np.arange(length).reshape(-1, 250))
        return rng.permuted(blocks.reshape(-1, 250 * 40), axis=1).ravel()

    return sampled(size, eql.BlockShuffle(size.rows, block=250, window=40), order)


@job("`collect`", "a loop and `np.concatenate`")
def collect(size, folder):
    x = table(size.rows - size.rows % BATCH)["x"]
    loader = eql.Dataloader(x, BATCH)
    of_batch, of_rows = jax.jit(lambda b: b.data.sum(1)), jax.jit(lambda x: x.sum(1))
    return lambda: loader.collect(of_batch), lambda: np.concatenate(
        [of_rows(own) for own in x.reshape(-1, BATCH, 32)]
    )


@job("`moments`", "`np.nanmean` and `np.nanstd`")
def moments(size, folder):
    x = table(size.rows)["x"]
    x[x < 0.01] = np.nan
    return lambda: eql.moments(x), lambda: (np.nanmean(x, 0), np.nanstd(x, 0))


@job("`split(stratify=)`, ten times as long", "scikit-learn")
def stratified(size, folder):
    from sklearn.model_selection import StratifiedShuffleSplit

    labels = np.random.default_rng(0).integers(10, size=10 * size.rows)
    theirs = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    return (
        lambda: eql.split(labels, [0.8, 0.2], key=key(), stratify=labels),
        lambda: next(theirs.split(labels, labels)),
    )


def grouped(group_size, name_of=lambda numbers: numbers):
    def make(size, folder):
        from sklearn.model_selection import GroupShuffleSplit

        data = np.arange(10 * size.rows)
        groups = name_of(np.random.default_rng(0).permutation(data) // group_size)
        theirs = GroupShuffleSplit(1, test_size=0.2, random_state=0)
        return (
            lambda: eql.split(data, [0.8, 0.2], key=key(), groups=groups),
            lambda: next(theirs.split(data, groups=groups)),
        )

    return make


job("`split(groups=)`, likewise, in groups of 5", "scikit-learn")(grouped(5))
job("`split(groups=)`, in groups of 500", "scikit-learn")(grouped(500))
job("`split(groups=)`, by names", "scikit-learn")(
    grouped(500, lambda x: x.astype("U8"))
)
