import jax
import numpy as np
import pytest
from helpers import assert_same, by_rows, encode

import eqloader as eql
from eqloader import images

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
            (bucket,) = set(buckets[batch.data["id"]][batch.valid])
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


@pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
def test_padding_on_the_left_keeps_the_end(Loader):
    prompts = [[1, 2], [], [3, 4, 5, 6]]
    rule = eql.Pad(3, -1, side="left", truncate=True)
    values, padding = Loader(prompts, 3, ragged=rule).batch(None, 0).data
    assert values.tolist() == [[-1, 1, 2], [-1, -1, -1], [4, 5, 6]]
    assert_same(padding, values == -1)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("axis", [1, 2, -1, -3])
def test_padding_any_axis(axis, side, stored, tmp_path):
    rng = np.random.default_rng(0)
    samples = [np.moveaxis(rng.random((n, 2, 3), "f4"), 0, axis) for n in range(6)]
    data = eql.write_store(tmp_path / "s", samples) if stored else samples
    for rule in (
        eql.Pad(5, side=side, axis=axis),
        eql.Buckets([2, 5], side=side, axis=axis),
    ):
        for batch in eql.Dataloader(data, 3, ragged=rule)():
            for index, values, padding in zip(batch.indices, *batch.data, strict=True):
                widths = np.zeros((3, 2), int)
                widths[axis, int(side == "right")] = len(padding) - index
                assert_same(values, np.pad(samples[index], widths))
                assert_same(np.compress(~padding, values, axis), samples[index])


def test_edge_lists_that_are_empty():
    edges = [[], [], [[0, 1, 2], [1, 2, 0]], np.zeros((2, 0))]
    batches = list(eql.Dataloader(edges, 2, ragged=eql.Pad(4, -1, axis=1))())
    assert_same(batches[0].data.values, np.full((2, 2, 4), -1, "i4"))
    assert batches[1].data.lengths.tolist() == [3, 0]


@pytest.mark.parametrize(
    "ragged, batch_size, message",
    [
        (None, 3, r"ragged=eql.Pad\(3, axis=1\)"),
        (None, 1, r"ragged=eql.Pad\(2, axis=1\)"),
        (eql.Pad(4), 3, "pass it as `axis=`"),
        (eql.Pad(4, axis=2), 3, "counts one sample's axes"),
        (eql.Buckets([1, 2], axis=1), 3, "Raise the last boundary"),
        (eql.Buckets([1, 3], axis=1, lengths=[1, 1, 3]), 3, "Its `lengths` say 1"),
        (eql.Buckets([3], axis=1, lengths=[1]), 3, "one for each"),
        (eql.Buckets([1, 3], batch_sizes=[4, 2]), 3, "largest of them, 4"),
    ],
)
def test_advice_that_applies(ragged, batch_size, message):
    samples = [np.ones((2, n)) for n in (1, 2, 3)]
    with pytest.raises(ValueError, match=message):
        list(eql.Dataloader(samples, batch_size, ragged=ragged)())


SPEECH = [
    {"audio": np.full(100 * a, i, "f4"), "text": np.full(t, i, "i4")}
    for i, (a, t) in enumerate([(1, 1), (1, 5), (7, 1), (2, 2), (9, 6), (2, 0)])
]


def test_each_field_has_its_own_boundaries():
    ragged = {"audio": eql.Buckets([200, 900]), "text": eql.Buckets([2, 6])}
    batches = list(eql.Dataloader(SPEECH, 3, ragged=ragged)())
    assert [batch.indices.tolist() for batch in batches] == [[0, 3, 5], [1, 2, 4]]
    widths = [[b.data[name].values.shape[1] for name in ragged] for b in batches]
    assert widths == [[200, 2], [900, 6]]


@pytest.mark.parametrize(
    "audio, text, message",
    [
        ({"truncate": True}, {"boundaries": [2, 5]}, "sample 4, field 'text'"),
        ({}, {"boundaries": [6]}, "same number of boundaries"),
        ({"batch_sizes": [3, 1]}, {"batch_sizes": [3, 2]}, "different `batch_sizes`"),
        ({"lengths": [100, 100, 700, 200, 900, 200]}, {}, "'text'.*had no say"),
        ({"batch_sizes": [3]}, {}, "each of the 2 boundaries"),
        ({"side": "start"}, {}, "'left', 'right'"),
    ],
)
def test_fields_whose_buckets_do_not_fit(audio, text, message):
    with pytest.raises(ValueError, match=message):
        ragged = {
            "audio": eql.Buckets([200, 900], **audio),
            "text": eql.Buckets(**{"boundaries": [2, 6], **text}),
        }
        list(eql.Dataloader(SPEECH, 3, ragged=ragged)())


def noted(sample, *, key):
    return {**sample, "noise": jax.random.uniform(key)}


@pytest.mark.slow
@pytest.mark.parametrize("transform", [None, noted])
def test_a_batch_size_for_each_bucket(transform, source, key):
    rule = eql.Buckets([4, 8, 16], batch_sizes=[16, 8, 4])
    loader = eql.Dataloader(source, 16, ragged=rule, transform=transform)
    batches = list(loader.stream(key, 2))
    for epoch in (batches[: len(loader)], batches[len(loader) :]):
        seen = np.concatenate([batch.indices for batch in epoch])
        assert sorted(seen[seen >= 0]) == list(range(50))
    for batch in batches:
        assert_padded(batch, 64 // len(batch.indices))
    sharded = eql.Dataloader(
        source, 16, ragged=rule, transform=transform, sharding=by_rows()
    )
    assert_same(list(sharded.stream(key, 2, start=3)), batches[3:])


def test_golden_batch_sizes(key):
    rule = eql.Buckets([2, 6], batch_sizes=[3, 2])
    loader = eql.Dataloader([np.ones(n) for n in range(7)], 3, ragged=rule)
    assert [batch.indices.tolist() for batch in loader(key)] == [
        [4, 6],
        [3, 5],
        [2, 0, 1],
    ]


def test_batch_sizes_with_drop_last_and_over_devices(key):
    rule = eql.Buckets([8, 16], batch_sizes=[12, 6])
    loader = eql.Dataloader(SAMPLES, 12, True, ragged=rule)
    assert len(loader) == (LENGTHS <= 8).sum() // 12 + (LENGTHS > 8).sum() // 6
    assert all(batch.valid.all() for batch in loader(key))
    with pytest.raises(ValueError, match=r"=6` does not divide.*a bucket's"):
        eql.Dataloader(SAMPLES, 12, ragged=rule, sharding=by_rows())


@pytest.mark.parametrize("engine", ["cpu", "pillow"])
def test_batch_sizes_with_pictures(engine, key):
    flat = [np.full((8, 8, 3), i, "u1") for i in range(50)]
    captioned = [{**s, "image": encode(flat[s["id"]], "PNG")} for s in SAMPLES]
    loader = eql.Dataloader(
        captioned,
        8,
        ragged={"tokens": eql.Buckets([8, 16], batch_sizes=[8, 4])},
        decode=images.Decode(images.Resize(4), engine=engine),
    )
    for batch in loader(key):
        assert_padded(batch, 64 // len(batch.indices))
        assert_same(batch.data["image"][:, 0, 0, 0].astype("i4"), batch.data["id"])
