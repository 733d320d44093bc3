"""`eql.windows` over the rows of an array or a table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same, by_rows

import eqloader as eql


def test_windows():
    series = np.arange(22).reshape(11, 2)
    view = eql.windows({"x": series}, 4, stride=3)
    assert_same(view[:], {"x": np.stack([series[0:4], series[3:7], series[6:10]])})
    assert eql.windows(np.arange(5), 2)[:].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="longer than"):
        eql.windows(series, 12)


def test_windows_over_more_than_2_to_the_32_tokens(tmp_path, key):
    length = 2**32 + 4096
    with open(tmp_path / "tokens.bin", "wb") as file:  # sparse, so it takes no room
        file.seek(2 * (length - 4))
        file.write(np.uint16([1, 2, 3, 65535]).tobytes())
    tokens = np.memmap(tmp_path / "tokens.bin", np.uint16, "r")
    loader = eql.Dataloader(eql.windows(tokens, 4), 4)
    assert loader.batch(None, len(loader) - 1).data[-1].tolist() == [1, 2, 3, 65535]
    assert loader.batch(key, 0).data.shape == (4, 4)
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        eql.Dataloader(eql.windows(tokens, 4, stride=1), 4)


def test_a_field_is_a_view_of_the_array():
    series = np.arange(9)
    assert np.shares_memory(eql.windows({"x": series}, 3)["x"], series)


def test_arrays_on_disk(on_disk, key):
    series = np.arange(40, dtype="f4").reshape(20, 2)
    array = on_disk(series)
    for rows in (slice(None), slice(3, 17)):
        view = eql.windows(eql.subset({"x": array}, rows), 4, 3)
        expected = eql.windows({"x": series[rows]}, 4, 3)
        assert_same(
            list(eql.Dataloader(view, 3)(key)), list(eql.Dataloader(expected, 3)(key))
        )
        assert view.rows([2, -1]).tolist() == [6, -1]


STATIONS = np.repeat([7, 3, 9, 7], [5, 2, 3, 6])
TABLE = {"station": STATIONS, "t": np.arange(16), "rain": np.arange(16) / 2}
STARTS = np.array([0, 2, 7, 10, 12])


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table, "store"])
def test_groups(kind, tmp_path):
    table = eql.write_store(tmp_path / "s", TABLE) if kind == "store" else kind(TABLE)
    with pytest.warns(UserWarning, match=r"fits in 1 of the 4 groups.*\[5\]"):
        view = eql.windows(table, 3, 2, groups="station")
    rows = STARTS[:, None] + np.arange(3)
    assert_same(view[:], {name: column[rows] for name, column in TABLE.items()})
    assert_same(view.rows(range(5)), STARTS)
    assert view.corners([[1, 2, -1]]).tolist() == [[[2], [0], [-1]]]
    assert view.too_short.tolist() == [5]


@pytest.mark.parametrize("dtype", [object, "category", "string[pyarrow]"])
def test_groups_that_are_text(dtype):
    names = pd.Series(list("aaabbb"), dtype=dtype)
    frame = pd.DataFrame({"station": names, "t": range(6)})
    view = eql.windows(frame, 2, 1, groups="station")
    batch = eql.Dataloader(view.select("t"), 4).batch(None, 0)
    assert batch.data["t"].tolist() == [[0, 1], [1, 2], [3, 4], [4, 5]]
    assert_same(eql.windows(frame[["t"]], 2, 1, groups=names)[:], view.select("t")[:])
    if dtype == "category":
        assert eql.Dataloader(view, 4).batch(None, 0).data["station"][2, 0] == 1
        return
    with pytest.raises(TypeError, match=r"holds text.*select\('t'\)"):
        eql.Dataloader(view, 4).batch(None, 0)


def test_golden_groups_on_devices_and_resumed(key):
    view = eql.windows(np.arange(16), 2, groups=STATIONS)
    batches = list(eql.Dataloader(view, 4).stream(key, 2))
    assert batches[0].data.tolist() == [[10, 11], [5, 6], [14, 15], [2, 3]]
    resumed = eql.Dataloader(view, 4, sharding=by_rows()).stream(key, 2, start=1)
    assert_same(list(resumed), batches[1:])


@pytest.mark.parametrize(
    "data, options, message",
    [
        (TABLE, {"groups": np.arange(16) % 2 + 2}, "sort the table by its groups"),
        (TABLE, {"groups": [1, 2]}, "one value for each of the 16 rows"),
        (TABLE, {"groups": "station", "across": False}, "Pass one of them"),
        (TABLE, {"across": True}, "without `across`"),
        (TABLE, {"stride": (1, 1)}, "one for each axis"),
        ({"x": [[1], [1, 2], []]}, {}, "pass `across=True`"),
        ([np.ones(1), np.ones(2)], {}, "pass `across=True`"),
        (eql.subset(TABLE, [3, 1, 2]), {}, "have been shuffled"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.windows(data, 2, **options)


def test_groups_of_any_table_and_of_its_splits(held, key):
    rows = [{"station": n // 4, "step": n} for n in range(16)]
    train, _ = eql.split(held(rows), [0.5, 0.5], key=key, groups="station")
    view = eql.windows(train, 3, 1, groups="station").select("step")
    starts = [4 * s + n for s in np.unique(train["station"]) for n in (0, 1)]
    steps = eql.Dataloader(view, 4).batch(None, 0).data["step"]
    assert steps.tolist() == [[n, n + 1, n + 2] for n in starts]
