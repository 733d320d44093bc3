"""Series that keep their order, leak nothing, and give each field its own steps."""

import datetime
import tempfile

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, by_rows, decoded, encode, photo

import eqloader as eql
from eqloader import images

DAYS = np.array([0, 1, 2, 3, 5, 6, 7])  # one is missing
SALES = pd.DataFrame(
    {
        "store": np.repeat([7, 7, 8], 7),
        "item": np.repeat([3, 4, 4], 7),
        "date": np.datetime64("2020-01-01") + np.tile(DAYS, 3).astype("m8[D]"),
        "day": np.tile(DAYS, 3),
    }
)
KEYS = ["store", "item"]


def first_field(sample):
    return jax.tree.leaves(sample)[0]


STEPS = {
    "state": np.arange(1.0, 11).repeat(2).reshape(10, 2),
    "reward": np.arange(10),
    "done": np.isin(np.arange(10), [2, 3, 8]),
}


@pytest.fixture(params=["pandas", "zoned", "arrays", "arrow", "csv"])
def table_of(request, tmp_path):
    def make(frame):
        if request.param == "zoned":
            return frame.assign(date=frame["date"].dt.tz_localize("Europe/Paris"))
        if request.param == "arrays":
            return {name: frame[name].to_numpy() for name in frame}
        if request.param == "arrow":
            return pa.Table.from_pandas(frame, preserve_index=False)
        if request.param == "csv":
            frame.to_csv(tmp_path / "t.csv", index=False)
            return eql.as_source(tmp_path / "t.csv", features=[])
        return frame

    return make


@pytest.mark.parametrize(
    "every", [np.timedelta64(1, "D"), datetime.timedelta(hours=24)]
)
def test_no_window_spans_a_gap(table_of, every):
    view = eql.windows(table_of(SALES), 3, 1, groups=KEYS, every=every)
    assert view["day"].tolist() == 3 * [[0, 1, 2], [1, 2, 3], [5, 6, 7]]


def test_a_clock_must_rise_and_the_advice_sorts_it(table_of):
    with pytest.raises(ValueError, match="'date' does not rise from row 6 to row 7"):
        eql.windows(table_of(SALES), 3, groups="store")
    table = eql.as_source(table_of(SALES[::-1].reset_index(drop=True)))
    with pytest.raises(ValueError, match="sort_values") as raised:
        eql.windows(table, 7, groups=KEYS)
    advice = str(raised.value).split("`")[3]
    assert eql.windows(eval(advice), 7, groups=KEYS)["day"].tolist() == [list(DAYS)] * 3
    assert len(eql.windows(table, 7, groups=KEYS, time=False)) == 3


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S UTC"]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("date"),
        lambda frame: pa.table(frame),
        lambda frame: {name: np.array(list(frame[name])) for name in frame},
        lambda frame: frame.to_dict("records"),
    ],
)
def test_text_in_iso_form_is_a_clock(form, make):
    frame = SALES.assign(date=SALES["date"].dt.strftime(form))
    every = np.timedelta64(1, "D")
    assert len(eql.windows(make(frame), 3, 1, groups=KEYS, every=every)) == 9
    with pytest.raises(ValueError, match="does not rise"):
        eql.windows(make(frame[::-1].reset_index(drop=True)), 3, groups=KEYS)


def test_text_gives_way_to_times_and_to_groups():
    frame = SALES.assign(opened=np.repeat(["2019-01-01", None, "2018-01-01"], 7))
    frame = frame.assign(text=frame["date"].astype(str))
    every = np.timedelta64(1, "D")
    for table in (
        frame,
        frame.set_index("opened"),
        frame.set_index(["opened", "date"]),
    ):
        assert len(eql.windows(table, 3, 1, groups=KEYS, every=every)) == 9
    sessions = {"session": np.repeat(["2024-01-02", "2024-01-01"], 4), "x": np.ones(8)}
    assert len(eql.windows(sessions, 2, groups="session")) == 4
    with pytest.raises(ValueError, match="or the index does not rise"):
        eql.windows(SALES.set_index("date")["day"], 3)


def test_text_is_a_clock_only_by_what_it_says():
    def windows(*texts):
        return eql.windows({"at": np.array(texts), "x": np.arange(len(texts))}, 2)

    assert len(windows("2020-10-25T02:30+02:00", "2020-10-25T02:10+01:00")) == 1
    assert len(windows("2020-01-02_b.jpg", "2020-01-01_a.jpg")) == 1
    with pytest.raises(ValueError, match="no time in row 1"):
        windows("2020-01-01", "")
    with pytest.raises(ValueError, match="row 1 has 'soon'"):
        windows("2020-01-01", "soon")
    assert len(windows(*(f"2020-01-01 00:00:00.00000000{n} UTC" for n in "12"))) == 1
    assert len(windows("2020-01-01 10-11", "2020-01-01 09-10")) == 1  # no zones
    assert len(windows("2020-01-01T09", "2020-01-01T10")) == 1
    falling = ["2020-01-02", "2020-01-01"]
    with pytest.raises(ValueError, match="does not rise"):
        eql.windows(pd.DataFrame({"at": pd.Categorical(falling), "x": [1, 2]}), 2)
    with pytest.raises(ValueError, match="no time in row 2"):
        eql.windows(pd.DataFrame({"at": pd.array([*falling, None], "string")}), 2)


def test_months_and_numbers_are_clocks():
    months = np.array([0, 1, 2, 4, 5], "M8[M]").astype("M8[s]")
    table = {"month": months, "at": np.float32([0, 0.11, 0.19, 0.4, 0.5])}
    for clock in ({"every": np.timedelta64(1, "M")}, {"time": "at", "every": 0.1}):
        view = eql.windows(table, 2, 1, **clock)
        assert view.rows(np.arange(len(view))).tolist() == [0, 1, 3]


def test_thinned_series_are_refused(key):
    train, _ = eql.split(SALES, [0.7, 0.3], key=key)
    for thinned in (train, eql.map(train, dict), eql.subset(SALES, slice(0, None, 2))):
        with pytest.raises(ValueError, match="left out rows from the middle"):
            eql.windows(thinned, 2, groups=KEYS)
    by_day = eql.subset(SALES, np.argsort(SALES["day"], kind="stable"))
    for rows in (SALES["day"] < 4, SALES["store"] == 8):
        assert len(eql.windows(eql.subset(SALES, np.flatnonzero(rows)), 4, groups=KEYS))
    interleaved = by_day[:]
    one = eql.subset(interleaved, np.flatnonzero(interleaved["store"] == 8))
    assert eql.windows(one, 7, groups=KEYS)["day"].tolist() == [list(DAYS)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda n: eql.windows(np.arange(100), 4, n),
        lambda n: eql.windows([np.arange(60), np.arange(40)], 4, n, across=True),
        lambda n: eql.windows([np.arange(60), np.arange(40)], 4, n, across=False),
        lambda n: eql.windows({"x": np.arange(100)}, None, n, offsets={"x": [-1, 2]}),
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda view: view,
        lambda view: {"past": view, "number": np.arange(len(view))},
        lambda view: eql.write_store("a", view, preprocess=first_field),
        lambda view: eql.write_store("a", eql.map(view, first_field), metadata={}),
        lambda view: eql.map(eql.subset(view, slice(1, None)), lambda own: own),
        lambda view: eql.concatenate([view, view]),
    ],
)
def test_a_split_of_windows_shares_no_item(make, wrap, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="windows overlap"):
        eql.split(wrap(make(3)), [0.5, 0.5], key=key)
    monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
    assert len(eql.split(wrap(make(4)), [0.5, 0.5], key=key)) == 2


def test_overlapping_windows_can_be_split_by_their_series(key):
    view = eql.windows(SALES, 3, 1, groups=KEYS)
    series = view.rows(np.arange(len(view))) // 7
    assert sorted(map(len, eql.split(view, [10, 5], key=key, groups=series))) == [5, 10]


def test_only_the_overlaps_that_are_there_count(key, tmp_path):
    view = eql.windows(np.arange(100), 5, 1)
    thinned = eql.subset(view, slice(0, None, 5))
    mixed = eql.concatenate([np.ones((10, 5), int), view])
    for number, data in enumerate([{"a": thinned}, eql.subset(mixed, slice(10))]):
        for own in (data, eql.write_store(tmp_path / str(number), data)):
            assert len(eql.split(own, [0.5, 0.5], key=key)) == 2
    with pytest.raises(ValueError, match="windows overlap"):
        eql.split({"a": view}, [0.5, 0.5], key=key, groups=np.arange(96) % 4)


def test_stored_windows_that_overlap_are_split_only_by_groups(key, tmp_path):
    table = SALES[[*KEYS, "day"]]
    eql.write_store(tmp_path / "s", eql.windows(table, 3, groups=KEYS))
    eql.write_store(tmp_path / "s", eql.windows(table, 3, 1, groups=KEYS), append=True)
    store = eql.open_store(tmp_path / "s")
    patches = eql.windows(store, 1, across=False)
    for data in (store, store.select("day"), eql.subset(store, slice(8, 20)), patches):
        with pytest.raises(ValueError, match="windows overlap"):
            eql.split(data, [0.5, 0.5], key=key)
    parts = eql.split(store, [0.5, 0.5], key=key, groups=store["store"][:, 0])
    assert sorted(map(len, parts)) == [7, 14]


@pytest.mark.parametrize("dtype", [bool, "f4"])
def test_flags_are_ends_and_no_groups(dtype):
    steps = STEPS | {"done": STEPS["done"].astype(dtype)}
    with pytest.raises(ValueError, match="pass `ends='done'`"):
        eql.windows(steps, 2, groups="done")
    view = eql.windows(steps, 3, cover=True, ends="done", pad=1)
    assert view["reward"].tolist() == [
        [0, 1, 2],
        [3, 1, 1],
        [4, 5, 6],
        [6, 7, 8],
        [9, 1, 1],
    ]


@pytest.mark.parametrize("form", ["arrays", "arrow", "parquet", "python"])
@pytest.mark.parametrize("pad", [0, "edge"])
def test_each_field_has_its_own_steps(form, pad, tmp_path, key):
    table = pa.table({name: own.tolist() for name, own in STEPS.items()})
    pq.write_table(table, tmp_path / "log.parquet")
    data = {
        "arrays": lambda: STEPS,
        "arrow": lambda: table,
        "parquet": lambda: eql.as_source(tmp_path / "log.parquet", features=[]),
        "python": lambda: eql.map(STEPS, dict),
    }[form]()
    offsets = {"state": [-1, 0], "reward": range(3)}
    view = eql.windows(data, offsets=offsets, ends="done", pad=pad)
    loader = eql.Dataloader(view, 2 * jax.device_count(), sharding=by_rows())
    found = loader.collect(lambda batch: jax.tree.leaves(batch.data))
    done, rewards, is_after, states, is_before = found
    assert_same(done.astype(bool), STEPS["done"])
    assert np.flatnonzero(is_before[:, 0]).tolist() == [0, 3, 4, 9]
    assert is_after.sum(axis=1).tolist() == [0, 1, 2, 2, 0, 0, 0, 1, 2, 2]
    assert rewards[7].tolist() == [7, 8, 8 if pad else 0]
    assert states[4:6, :, 0].tolist() == [[5 if pad else 0, 5], [5, 6]]
    assert view.select("reward")[7]["reward"].values.tolist() == rewards[7].tolist()
    assert_same(next(loader.stream(key, start=3)), loader.batch(key, 3))
    assert eql.windows(data, 1, ends="done")["state"].shape == (10, 1, 2)


def test_encoded_frames_around_an_anchor_get_one_draw(tmp_path, key):
    files = [encode(photo(20, 30, seed // 3), "PNG") for seed in range(6)]
    log = eql.write_store(
        tmp_path / "log", {"image": files, "episode": np.arange(6) // 3}
    )
    view = eql.windows(log, offsets={"image": [-1, 0]}, groups="episode")
    frames, padding = decoded(view, images.RandomResizedCrop(8), key=key)["image"]
    assert padding[:, 0].tolist() == [True, False, False] * 2
    assert (frames[:, 0] == frames[:, 1]).all() and (frames[0] != frames[1]).any()


@pytest.mark.slow
def test_episodes_come_the_same_from_worker_processes(key):
    view = eql.windows(STEPS, offsets={"state": [-1, 0]}, ends="done")
    workers = eql.Dataloader(view, 4, preprocess=dict, processes=2)
    assert_same(list(workers(key)), list(eql.Dataloader(view, 4)(key)))


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "needs a `length`"),
        ({"offsets": {"state": 3}}, "maps fields to their steps"),
        ({"offsets": {"image": [0]}}, "`offsets` names 'image'"),
        ({"offsets": {"state": [0]}, "length": 2}, "`length` does not go with"),
        ({"length": 2, "ends": "reward"}, "`ends` takes flags"),
        ({"length": 2, "every": 1}, "needs a clock"),
        ({"length": 2, "stride": 3, "cover": True}, "must not exceed"),
        ({"length": 2, "shift": "state"}, "needs `across=True`"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        eql.windows(STEPS, **options)


LOG = {"episode": np.repeat([0, 1, 2], 10), "x": np.arange(30)}


def test_frames_of_hugging_face_s_images_are_decoded(key):
    import datasets
    from PIL import Image

    frames = [Image.new("RGB", (20, 20), (20 * step, 0, 0)) for step in range(6)]
    table = datasets.Dataset.from_dict({"image": frames, "episode": [3] * 6})
    decode = images.Decode(images.Resize(4))
    around = eql.windows(table, offsets={"image": [-1, 0]}, groups="episode")
    batch = eql.Dataloader(around, 6, decode=decode, shuffle=False).batch(key, 0)
    assert batch.data["image"].values[2, :, 0, 0, 0].tolist() == [20, 40]
    runs = eql.windows(table, 3, groups="episode")
    batch = eql.Dataloader(runs, 2, decode=decode, shuffle=False).batch(key, 0)
    assert batch.data["image"][1, :, 0, 0, 0].tolist() == [60, 80, 100]


def test_series_that_take_turns_are_refused():
    with pytest.raises(ValueError, match="sort the table"):
        eql.windows(SALES.sort_values("date"), offsets={"day": [0, 1]}, groups=KEYS)


def test_no_window_spans_what_was_cut_from_between_slices():
    joined = eql.concatenate([eql.subset(LOG, s) for s in (slice(4), slice(7, 10))])
    found = eql.windows(joined, 3, 1, groups="episode")["x"]
    assert found.tolist() == [[0, 1, 2], [1, 2, 3], [7, 8, 9]]


@pytest.mark.parametrize("period", [False, True])
def test_a_frame_s_index_is_its_clock(period):
    frame = SALES.set_index("date")
    frame = frame.to_period("D") if period else frame
    every = pd.Timedelta(1, "D")
    for time in (None, "date"):
        assert len(eql.windows(frame, 3, 1, groups=KEYS, time=time, every=every)) == 9
    with pytest.raises(ValueError, match="does not rise"):
        eql.windows(frame[::-1], 3, groups=KEYS)


def test_rows_in_another_order_need_a_clock():
    import datasets

    shuffled = eql.subset(LOG, np.arange(10)[::-1])
    thinned = datasets.Dataset.from_dict(LOG).select([0, 1, 4, 5])
    for table in (shuffled, thinned):
        with pytest.raises(ValueError, match="time=False"):
            eql.windows(table, 2, groups="episode")
        assert (
            len(eql.windows(table, 2, groups="episode", time=False)) == len(table) // 2
        )


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"sent": SALES.date.to_numpy()[::-1]}, {}, "'sent' does not rise"),
        ({"date": SALES.date.where(SALES.index != 4)}, {}, "no time in row 4"),
        ({"item": SALES["item"].where(SALES.index != 4)}, {}, "missing values"),
        ({}, {"every": np.timedelta64(1, "h")}, "clock's own step"),
        ({}, {"pad": None}, "a number or 'edge'"),
    ],
)
def test_errors_name_their_cause(changes, options, message):
    with pytest.raises(ValueError, match=message):
        eql.windows(SALES.assign(**changes), 3, groups=KEYS, **options)


def test_a_split_holds_out_series_of_several_columns(key):
    parts = eql.split(SALES, [14, 7], key=key, groups=KEYS)
    assert [len(eql.windows(part, 7, groups=KEYS)) for part in parts] == [2, 1]


def test_labels_are_not_left_behind_by_a_shift():
    documents = {
        "input_ids": [[5, 6, 7], [8, 9]],
        "labels": [[-100, -100, 7], [-100, 9]],
    }
    with pytest.raises(ValueError, match="which targets count"):
        eql.pack_sequences(documents, 5, shift="input_ids", sequences=["input_ids"])
    within = eql.windows(documents, 3, across=False, cover=True)
    assert within[1]["labels"].tolist() == [-100, 9, -100]
