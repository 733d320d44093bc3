"""`eql.map` and `eql.moments`."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same

import eqloader as eql

TABLE = {"ids": [[5, 6], [7], [], [8, 9, 1]], "n": np.arange(4)}
END = [2]
ENDED = [[5, 6, 2], [7, 2], [2], [8, 9, 1, 2]]


def ended(sample):
    return {"ids": sample["ids"] + END, "n": 2 * sample["n"]}


def all_ended(columns):
    return {"ids": [ids + END for ids in columns["ids"]], "n": 2 * columns["n"]}


KINDS = {
    "dict": lambda: TABLE,
    "Arrow": lambda: pa.table(TABLE),
    "samples": lambda: pa.table(TABLE).to_pylist(),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("function", [ended, all_ended])
def test_it_works_under_everything(kind, function, tmp_path):
    source = eql.as_source(KINDS[kind]())
    source.names, source.classes = list("abcd"), ["x"]
    view = eql.map(source, function, batched=function is all_ended)
    assert view[1] == {"ids": [7, 2], "n": 2}
    assert view["n"].tolist() == [0, 2, 4, 6] and view.lengths("ids")[3] == 4
    store = eql.write_store(tmp_path / "s", eql.subset(view, slice(None, None, -1)))
    assert [ids.tolist() for ids in store["ids"]] == ENDED[::-1]
    assert (list(store.names), store.classes) == (list("dcba"), ["x"])
    stream = eql.windows(view.select("ids"), 5, across=True)[:]["ids"]
    assert stream.ravel().tolist() == np.concatenate(ENDED).tolist()
    rows = eql.pack_sequences(view.select("ids"), 5)[:]["ids"]
    assert sorted(rows.ravel()) == sorted(np.concatenate(ENDED).tolist())
    batch = eql.Dataloader(eql.map(view, ended), 4, ragged=eql.Pad(5)).batch(None, 0)
    assert batch.data["ids"].values[1].tolist() == [7, 2, 2, 0, 0]


def test_it_is_lazy_and_fetches_ahead(web):
    calls = []
    store = web.publish({"x": np.arange(8)}, "mapped")
    view = eql.map(store, lambda columns: calls.append(1) or columns, batched=True)
    assert not calls and view._info.is_remote
    assert view._fingerprint() == eql.as_source(store)._fingerprint()
    assert [b.data["x"][0] for b in eql.Dataloader(view, 4)()] == [0, 4]
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore:Sample . raised `Skip`")
def test_skips_and_a_refilled_buffer_in_batches():
    buffer = np.zeros(8, int)

    def without(bad, column):
        if bad in column:
            column[:] = 0
            raise eql.Skip
        buffer[: len(column)] = column
        return buffer[: len(column)]

    view = eql.map(np.arange(12), lambda c: without(1, c), batched=True)
    view = eql.map(view, lambda c: without(2, c), batched=True)
    batches = list(eql.Dataloader(view, 4)())
    assert batches[0].indices.tolist() == [0, -1, -1, 3]
    assert np.ravel([b.data for b in batches]).tolist() == [0, 11, 11, *range(3, 12)]


def test_mistakes():
    with pytest.raises(TypeError, match="data and then a function"):
        eql.map(len, [1])
    with pytest.raises(TypeError, match="returned None for sample 1"):
        eql.map([1, 2], lambda sample: None)[1]
    with pytest.raises(ValueError, match="each of its 3 samples, but field 'x' has 2"):
        eql.map(np.arange(3), lambda c: {"x": c[1:]}, batched=True)[:]
    with pytest.raises(ValueError, match="is None"):
        eql.map(np.arange(3), lambda c: None, batched=True)[:]
    with pytest.raises(ZeroDivisionError, match="mapping sample 2"):
        eql.map([1, 1, 0], lambda n: 1 // n)[:]


@pytest.mark.parametrize("shape", [(), (3,), (4, 5, 3)])
@pytest.mark.parametrize("as_samples", [False, True])
def test_moments_are_stable_and_leave_nan_out(shape, as_samples):
    rng = np.random.default_rng(0)
    values = 1e9 + rng.normal(size=(3000, *shape))
    values[rng.random(values.shape) < 0.1] = np.nan
    data = [{"a": {"b": v}} for v in values] if as_samples else {"a": {"b": values}}
    flat = values.reshape(-1, *shape[-1:])
    wanted = np.nanmean(flat, axis=0), np.nanstd(flat, axis=0)
    assert_same(eql.moments(data, "a.b"), wanted, atol=1e-4)


def test_moments_of_ragged_fields(tmp_path):
    waves = [np.arange(n, dtype=np.uint8) * 20 for n in (4, 4, 0, 9, 2)]
    frames = [np.stack([wave, 255 - wave], 1) for wave in waves]
    for arrays in (waves, frames):
        whole = np.concatenate(arrays)
        store = eql.write_store(tmp_path / "s", arrays, overwrite=True)
        for data in (arrays, store):
            assert_same(eql.moments(data), (whole.mean(0), whole.std(0)), atol=1e-9)
    with pytest.raises(ValueError, match="sizes"):
        eql.moments([own.T for own in frames])
    with pytest.raises(TypeError, match="real numbers"):
        eql.moments({"t": ["a"]}, "t")
    with pytest.raises(KeyError, match=r"\['t'\]"):
        eql.moments({"t": [1]})


def test_moments_need_bounded_memory():
    pictures = np.broadcast_to(np.uint8([1, 2, 3]), (20_000, 64, 64, 3))
    tracemalloc.start()
    mean, std = eql.moments(pictures)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert mean.tolist() == [1, 2, 3] and not std.any() and peak < 60e6


def test_windows_of_mapped_rows():
    rows = eql.map(np.arange(6), lambda column: 2 * column, batched=True)
    assert eql.windows(rows, 4, 2)[:].tolist() == [[0, 2, 4, 6], [4, 6, 8, 10]]
