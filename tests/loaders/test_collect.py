"""`collect`, and scattering by `batch.indices`."""

import jax
import ml_dtypes
import numpy as np
import pytest
from helpers import assert_same, by_rows
from loading import DATA, both, noise

import eqloader as eql

LENGTHS = np.random.default_rng(0).integers(0, 9, 41)
TEXTS = [np.arange(n) + 10 * index for index, n in enumerate(LENGTHS)]
BUCKETS = eql.Buckets([2, 5, 8], batch_sizes=[8, 4, 4])


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"drop_last": True, "shuffle": True},
        {"sampler": eql.Weighted(np.arange(21))},
    ],
)
def test_every_sample_comes_once_and_in_order(Loader, options):
    loader = Loader(DATA, 8, sharding=by_rows(), **options)
    outputs = loader.collect(
        jax.jit(lambda b: (b.data["x"], b.indices), donate_argnums=0)
    )
    assert_same(outputs, (np.float32(DATA["x"]), np.arange(21, dtype=np.int32)))
    assert type(outputs[0]) is np.ndarray and outputs[0].flags.writeable


@both
def test_a_key_drives_augmentation(Loader, key):
    loader = Loader(DATA, 8, transform=noise)
    plain = Loader(DATA, 21, shuffle=False, transform=noise).batch(key, 0)
    assert_same(loader.collect(lambda batch: batch.data, key), plain.data)


def test_buckets(tmp_path):
    source = eql.as_source(TEXTS)
    source.names = [f"{n}.txt" for n in range(41)]
    loader = eql.Dataloader(source, 8, ragged=BUCKETS)

    def function(batch):
        half = batch.data.lengths.astype(ml_dtypes.bfloat16) / 2
        return {"tokens": batch.data, "half": half}

    store = loader.collect(function, into=tmp_path / "s")
    for outputs in (loader.collect(function), store[:]):
        assert [own.tolist() for own in outputs["tokens"]] == [
            t.tolist() for t in TEXTS
        ]
        assert_same(outputs["half"], (LENGTHS / 2).astype(ml_dtypes.bfloat16))
    assert list(store.names) == source.names
    with pytest.raises(FileExistsError):
        loader.collect(function, into=tmp_path / "s")
    assert len(loader.collect(function, into=tmp_path / "s", overwrite=True)) == 41


@both
@pytest.mark.filterwarnings("ignore:Sample . raised `Skip`")
def test_skipped_samples_take_their_names_along(Loader, tmp_path):
    def check(number):
        if number in (0, 1, 4):
            raise eql.Skip
        return {"label": number}

    source = eql.as_source(np.arange(6))
    source.names, source.classes = list("abcdef"), list("uvwxyz")
    with pytest.warns(UserWarning, match=r"leave out the samples \[0, 1, 4\]"):
        store = Loader(eql.map(source, check), 2).collect(
            lambda batch: batch.data, into=tmp_path / "s"
        )
    assert (list(store.names), store["label"].tolist()) == (list("cdf"), [2, 3, 5])
    assert store.classes == source.classes


@both
def test_mistakes(Loader):
    loader = Loader(np.arange(5), 4)
    with pytest.raises(
        ValueError, match=r"each of the 4 rows.*'loss' has the shape \(\)"
    ):
        loader.collect(lambda batch: {"loss": batch.mean(batch.data)})
    with pytest.raises(TypeError, match="gave None"):
        loader.collect(lambda batch: None)


@pytest.mark.parametrize("last", [0, 4, 8])
@pytest.mark.parametrize("rule", [eql.Pad(8), BUCKETS])
def test_scattering_by_indices_without_a_shuffle(rule, last):
    texts = [*TEXTS, np.full(last, 77)]
    out = np.zeros(42, int)
    for batch in eql.Dataloader(texts, 8, ragged=rule)():
        out[batch.indices] = batch.data.values.sum(axis=1)
    assert out.tolist() == [text.sum() for text in texts]


@both
def test_shuffle_true_needs_a_key(Loader):
    loader = Loader(np.arange(5), 4, shuffle=True)
    step = lambda carry, batch: (carry, None)  # noqa: E731
    for call in (
        loader,
        loader.stream,
        lambda: loader.batch(None, 0),
        lambda: loader.scan(step, 0),
    ):
        with pytest.raises(ValueError, match="`shuffle=True` needs a key"):
            call()


def test_a_function_that_refills_a_buffer():
    buffer = np.zeros(4, int)
    outputs = eql.Dataloader(np.arange(10), 4).collect(
        lambda b: np.add(np.asarray(b.data), 0, out=buffer)
    )
    assert outputs.tolist() == list(range(10))
