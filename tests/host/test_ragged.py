import jax
import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql

LENGTHS = np.random.default_rng(0).integers(0, 17, 50)
SAMPLES = [{"tokens": np.full(n, i, "u2"), "id": i} for i, n in enumerate(LENGTHS)]


@pytest.fixture(params=["store", "list", "view"])
def source(request, tmp_path):
    store = eql.write_store(tmp_path / "s", SAMPLES)
    halves = [eql.subset(store, slice(20)), eql.subset(store, slice(20, None))]
    return {"store": store, "list": SAMPLES, "view": eql.concatenate(halves)}[
        request.param
    ]


def assert_padded(batch, length, value=0):
    tokens, ids = jax.device_get((batch.data["tokens"], batch.data["id"]))
    assert (tokens.lengths == np.minimum(LENGTHS[ids], length)).all()
    assert_same(
        tokens.values, np.where(tokens.padding, value, ids[:, None]).astype("u2")
    )
    assert tokens.values.shape[1] == length


@pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
def test_pad(Loader, source, key):
    for batch in Loader(source, 8, ragged={"tokens": eql.Pad(16, 999)})(key):
        assert_padded(batch, 16, 999)
    assert_padded(Loader(source, 8, ragged=eql.Pad(4, truncate=True)).batch(key, 1), 4)
    for ragged, message in [
        (None, r"ragged=\{'tokens': eql\.Pad"),
        (
            eql.Pad(15),
            f"sample {LENGTHS.argmax()}, field 'tokens' has length 16.*truncate",
        ),
        (eql.Pad(16, -1), "does not fit field 'tokens' of uint16"),
        ({"token": eql.Pad(16)}, "names 'token'"),
        ({"id": eql.Pad(16)}, "not an array with an axis"),
        (16, "must map field names"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            list(Loader(source, 8, ragged=ragged)())


def test_a_batch_of_empty_lists_takes_the_others_type():
    batches = list(eql.Dataloader([[], [], [[1, 2]]], 2, ragged=eql.Pad(3))())
    assert {(b.data.values.shape, b.data.values.dtype.name) for b in batches} == {
        ((2, 3, 2), "int32")
    }


def test_an_empty_batch_s_type_does_not_depend_on_earlier_batches():
    samples = [[]] * 4999 + [[1]]

    def last_of(*steps):
        loader = eql.Dataloader(samples, 4, ragged=eql.Pad(2))
        return [loader.batch(None, step) for step in steps][-1]

    assert last_of(0).data.values.dtype == np.int32
    assert_same(last_of(1249, 0), last_of(0))


def test_truncate_is_true_or_false():
    for rule, size in ((eql.Pad, 4), (eql.Buckets, [4])):
        with pytest.raises(ValueError, match="True or False"):
            rule(size, truncate="left")


def test_buckets(source, key):
    loader = eql.Dataloader(source, 4, ragged=eql.Buckets([4, 9, 12, 16]))
    buckets, traces = np.searchsorted([4, 9, 12], LENGTHS), []
    step = jax.jit(lambda batch: traces.append(1))
    assert len(loader) == np.ceil(np.bincount(buckets) / 4).sum()
    epochs = [list(loader(key, epoch)) for epoch in range(2)] + [list(loader())]
    for batches in epochs:
        seen = np.concatenate([batch.indices for batch in batches])
        assert sorted(seen[seen >= 0]) == list(range(50)) and len(batches) == len(
            loader
        )
        for batch in batches:
            (bucket,) = set(buckets[batch.data["id"]])
            assert_padded(batch, [4, 9, 12, 16][bucket])
            step(batch)
    assert len(traces) == 4
    widths = [[b.data["tokens"].values.shape[1] for b in batches] for batches in epochs]
    assert widths[0] != widths[1] != widths[2] == sorted(widths[2])
    assert_same(list(loader.stream(key, 2, start=5)), (epochs[0] + epochs[1])[5:])


def test_golden_buckets(key):
    loader = eql.Dataloader(
        [np.ones(n) for n in range(7)], 2, ragged=eql.Buckets([2, 6])
    )
    assert [batch.indices.tolist() for batch in loader(key)] == [
        [4, 6],
        [3, 5],
        [2, 0],
        [1, -1],
    ]


def test_buckets_with_options(key):
    dropping = eql.Dataloader(
        SAMPLES, 8, True, ragged=eql.Buckets([1, 8], truncate=True)
    )
    assert len(dropping) == (LENGTHS <= 1).sum() // 8 + (LENGTHS > 1).sum() // 8
    assert all(batch.valid.all() for batch in dropping(key))

    def tokenise(index, *, rng):
        return SAMPLES[index]

    rule = eql.Buckets([8, 16], lengths=LENGTHS)
    assert_padded(
        eql.Dataloader(range(50), 4, preprocess=tokenise, ragged=rule).batch(None, 0), 8
    )
    for attempt, message in [
        (lambda: eql.Dataloader(SAMPLES, 4, ragged=eql.Buckets([8])), "truncate=True"),
        (
            lambda: eql.Dataloader(
                SAMPLES, 4, preprocess=tokenise, ragged=eql.Buckets([8])
            ),
            "lengths=",
        ),
        (
            lambda: eql.Dataloader(
                SAMPLES, 4, ragged=rule, sampler=eql.Weighted(LENGTHS)
            ),
            "no `sampler`",
        ),
        (lambda: eql.ArrayDataloader(SAMPLES, 4, ragged=rule), "a `Dataloader`"),
        (lambda: eql.Buckets([8, 4]), "must ascend"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()


@pytest.mark.parametrize("nothing", [[], np.zeros((0, 4)), np.zeros(0, "f4")])
@pytest.mark.parametrize("stored", [False, True])
def test_an_empty_sample_s_type_does_not_matter(nothing, stored, tmp_path):
    data = {"boxes": [nothing, nothing, nothing, [[2**24 + 1, 0, 5, 5]], nothing]}
    if stored and np.shape(nothing) == (0,):
        data = eql.write_store(tmp_path / "s", data)
    batches = list(eql.Dataloader(data, 2, ragged=eql.Pad(2))())
    values = [batch.data["boxes"].values for batch in batches]
    assert {(x.shape, x.dtype.name) for x in values} == {((2, 2, 4), "int32")}
    assert values[1][1, 0, 0] == 2**24 + 1


def test_lists_of_ints_and_of_floats_share_a_batch():
    loader = eql.Dataloader([[[1, 2]], [[0.5, 1]] * 2], 2, ragged=eql.Pad(2))
    assert loader.batch(None, 0).data.values[:, 0].tolist() == [[1, 2], [0.5, 1]]
