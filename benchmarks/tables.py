"""Packing tables: one of pixels, as Kaggle's MNIST is, and ordinary ones."""

import json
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


def _mixed(rows):
    """Numbers with gaps, a category, a time and a label of text."""
    import pandas

    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(rng.normal(size=(rows, 4)).round(4), columns=list("abcd"))
    frame.loc[rng.random(rows) < 0.1, "b"] = np.nan
    frame["count"] = rng.integers(0, 1000, rows)
    frame["city"] = rng.choice([f"City {n}" for n in range(40)], rows)
    frame["when"] = np.datetime64("2020", "s") + rng.integers(0, 10**8, rows)
    frame["label"] = rng.choice(["yes", "no", "maybe"], rows)
    return frame


def _sentences(rows):
    rng = np.random.default_rng(0)
    words = np.array([f"word{number}" for number in range(5000)], object)
    return [" ".join(rng.choice(words, n)) for n in rng.integers(3, 30, rows)]


def write_mixed(paths):
    _mixed(500_000).to_csv(paths.scratch / "mixed.csv", index=False)


def write_parquet(paths):
    frame = _mixed(500_000).drop(columns=["b", "city"])
    frame["text"] = _sentences(len(frame))
    frame.to_parquet(paths.scratch / "mixed.parquet")


def write_json(paths):
    rng = np.random.default_rng(0)
    with open(paths.scratch / "mixed.jsonl", "w") as file:
        for text in _sentences(100_000):
            tokens = rng.integers(0, 50_000, rng.integers(10, 120)).tolist()
            print(json.dumps({"text": text, "tokens": tokens}), file=file)


def packed(name, paths, **options):
    from eqloader import formats

    table = paths.scratch / name
    store = paths.scratch / "mixed"
    return once_an_epoch(partial(formats.pack, table, store, overwrite=True, **options))


def to_feather(name, paths):
    """Each reads the whole table into memory, and saves it with no sync."""
    import pandas
    from pyarrow import feather, parquet
    from pyarrow.json import read_json

    read = {
        "mixed.csv": partial(pandas.read_csv, parse_dates=["when"]),
        "mixed.parquet": parquet.read_table,
        "mixed.jsonl": read_json,
    }[name]
    saved = paths.scratch / "mixed.feather"
    return once_an_epoch(
        lambda: feather.write_feather(read(paths.scratch / name), saved)
    )


def _case(title, name, peer, write, **options):
    contenders = {
        "eqloader, pack": partial(packed, name, **options),
        f"{peer}, to Feather": partial(to_feather, name),
    }
    return Case(title, contenders, [Ratio(*contenders)], write, rounds=7)


CASES |= {
    "mixed-csv": _case(
        "A CSV table of 500,000 rows with gaps, a category, a time and a text label",
        "mixed.csv",
        "pandas.read_csv",
        write_mixed,
        categorical=["city"],
        missing="nan",
    ),
    "parquet": _case(
        "Parquet with 500,000 rows of numbers, times and text",
        "mixed.parquet",
        "pyarrow",
        write_parquet,
    ),
    "jsonl": _case(
        "JSON Lines with 100,000 texts and lists of tokens",
        "mixed.jsonl",
        "pyarrow.json",
        write_json,
    ),
}
