"""Ragged fields and datasets of many parts, against loops that users would write."""

from functools import partial

import numpy as np

import eqloader as eql

from .case import Case, Ratio, consuming, streaming
from .sequences import KEY, documents

LONGEST = 256
BOUNDARIES = [32, 64, 128, LONGEST]
BATCH = 64
PARTS = 100
ROWS = 200_000


def shuffled_batches(number, length, size):
    order = np.random.default_rng(number).permutation(length)
    return np.split(order[: length - length % size], length // size)


def token_lists():
    """50,000 of them, with a median of 60 tokens."""
    return [{"tokens": own["tokens"][3::4][:LONGEST]} for own in documents()]


def write_token_lists(paths):
    eql.write_store(paths.scratch / "token_lists", token_lists(), overwrite=True)


def our_padding(ragged, paths):
    def build():
        path = paths.scratch / "token_lists"
        loader = eql.Dataloader(path, BATCH, ragged=ragged, drop_last=True)
        return consuming(lambda n: (b.data["tokens"] for b in loader(KEY(), n)))

    return build


def padding_loop(paths):
    lists = [own["tokens"] for own in token_lists()]

    def batches(number):
        for indices in shuffled_batches(number, len(lists), BATCH):
            values = np.zeros((BATCH, LONGEST), np.int32)
            lengths = np.empty(BATCH, np.int32)
            for row, index in enumerate(indices.tolist()):
                tokens = lists[index]
                lengths[row] = len(tokens)
                values[row, : len(tokens)] = tokens
            yield values, lengths

    return lambda: consuming(batches)


def table():
    rng = np.random.default_rng(0)
    return {
        "image": rng.random((ROWS, 32), np.float32),
        "label": rng.integers(10, size=ROWS, dtype=np.int32),
    }


def write_parts(paths):
    whole = table()
    for number, rows in enumerate(np.split(np.arange(ROWS), PARTS)):
        part = {name: column[rows] for name, column in whole.items()}
        eql.write_store(paths.scratch / f"part-{number}", part)
        eql.write_store(paths.scratch / "appended", part, append=True)


def our_parts(is_appended, paths):
    def build():
        data = paths.scratch / "appended"
        if not is_appended:
            data = eql.concatenate([paths.scratch / f"part-{n}" for n in range(PARTS)])
        return streaming(eql.Dataloader(data, 256, drop_last=True))

    return build


def taking(paths):
    whole = table()

    def batches(number):
        for indices in shuffled_batches(number, ROWS, 256):
            yield tuple(np.take(column, indices, axis=0) for column in whole.values())

    return lambda: consuming(batches)


PADDED = {
    "eqloader, `Pad`": partial(our_padding, eql.Pad(LONGEST)),
    "eqloader, `Buckets`": partial(our_padding, eql.Buckets(BOUNDARIES)),
}
JOINED = {
    "eqloader, 100 stores": partial(our_parts, False),
    "eqloader, a store of 100 parts": partial(our_parts, True),
}
LOOP = "a Python loop that pads lists in memory"
TAKE = "`np.take` on one array in memory"

CASES = {
    "padding": Case(
        "Padding 50,000 token lists from a store, 64 x 256 a batch",
        {**PADDED, LOOP: padding_loop},
        [Ratio(ours, LOOP) for ours in PADDED],
        write_token_lists,
    ),
    "parts": Case(
        "200,000 shuffled rows in 100 parts, 256 x 32 a batch",
        {**JOINED, TAKE: taking},
        [Ratio(ours, TAKE) for ours in JOINED],
        write_parts,
    ),
}
