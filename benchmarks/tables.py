"""Packing a table of pixels, as Kaggle's MNIST is."""

from functools import partial

import numpy as np

from .case import Case, Ratio, Skip

ROWS = 42_000


def write_table(paths):
    from eqloader import formats

    if not paths.fashion.is_dir():
        raise Skip("install Debian's dataset-fashion-mnist, or pass --fashion DIR")
    data = formats.read(paths.fashion)[:ROWS]
    pixels = data["image"].reshape(ROWS, -1)
    names = ["label", *(f"pixel{number}" for number in range(pixels.shape[1]))]
    np.savetxt(
        paths.scratch / "pixels.csv",
        np.column_stack([data["label"], pixels]),
        fmt="%d",
        delimiter=",",
        header=",".join(names),
        comments="",
    )


def once_an_epoch(work):
    def epoch(number):
        work()
        yield

    return lambda: epoch


def ours(paths):
    from eqloader import formats

    table = paths.scratch / "pixels.csv"
    store = paths.scratch / "pixels"
    return once_an_epoch(
        partial(formats.pack, table, store, shape=(28, 28), overwrite=True)
    )


def with_pandas(paths):
    import pandas

    return once_an_epoch(partial(pandas.read_csv, paths.scratch / "pixels.csv"))


CASES = {
    "csv": Case(
        "A CSV table of 42,000 rows of 785 numbers",
        {"eqloader, pack": ours, "pandas.read_csv": with_pandas},
        [Ratio("eqloader, pack", "pandas.read_csv")],
        write_table,
        rounds=5,
    )
}
