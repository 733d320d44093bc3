"""`collate=`."""

import random

import jax
import numpy as np
import pytest
from helpers import assert_same, by_rows

import eqloader as eql

WORDS = [{"text": "a" * n, "ids": [n] * n} for n in range(1, 20)]


def joined(size, samples):
    lengths = [len(sample.pop("text")) for sample in samples]
    ids = [token for sample in samples for token in sample["ids"]]
    return {
        "lengths": lengths + [0] * (size - len(samples)),
        "ids": np.pad(np.int32(ids), (0, 20 * size - len(ids))),
        "draw": random.random(),
    }


def load(size=2, **options):
    return eql.Dataloader(
        WORDS, 16, collate=lambda s: joined(size or 16, s), collate_size=size, **options
    )


def test_runs_hold_each_real_sample_once_on_any_devices(key):
    batches = list(load().stream(key, 2))
    for batch in batches:
        assert batch.data["ids"].shape == (8, 40)
        assert batch.data["lengths"].ravel().tolist() == (batch.indices + 1).tolist()
    assert len({float(d) for batch in batches for d in batch.data["draw"]}) == 32
    spread = list(load(sharding=by_rows()).stream(key, 2))
    assert_same(spread, batches)
    assert spread[0].data["ids"].sharding.spec[0] == "data"
    assert spread[0].per_device().data["ids"].shape == (4, 2, 40)
    micro = spread[0].microbatches(2)
    assert_same(micro.data["lengths"].reshape(2, -1), micro.indices + 1)


def test_without_a_size_it_gets_the_whole_batch():
    first, last = load(None)()
    assert first.data["ids"].shape == (320,) and first.data["draw"].shape == ()
    assert last.data["lengths"].tolist() == [17, 18, 19] + [0] * 13
    with pytest.raises(ValueError, match="collate_size"):
        jax.jit(lambda batch: batch.microbatches(2))(first)


@pytest.mark.filterwarnings("ignore:Sample .* raised `Skip`", "ignore:The outputs")
def test_rows_line_up_after_a_skip():
    def no_thirds(sample):
        if len(sample["ids"]) % 3 == 0:
            raise eql.Skip
        return sample

    loader = load(4, preprocess=no_thirds)
    assert loader.batch(None, 0).indices.tolist()[:8] == [0, 1, 3, -1, 4, 6, 7, -1]
    lengths = loader.collect(lambda batch: batch.data["lengths"].ravel())
    assert lengths.tolist() == [n for n in range(1, 20) if n % 3]


def test_mistakes():
    with pytest.raises(ValueError, match="at least one array") as error:
        eql.Dataloader(np.arange(5), 4, collate=np.stack, collate_size=2)
    assert "empty list" in error.value.__notes__[-1]
    with pytest.raises(ValueError, match=r"shape \(1,\).*fixed shapes"):
        list(eql.Dataloader(np.arange(5), 4, collate=np.stack)())
    with pytest.raises(ValueError, match="does not divide the 4 rows"):
        load(8, sharding=by_rows())
    with pytest.raises(ValueError, match="leaves none"):
        load(ragged=eql.Pad(4))
    with pytest.raises(ValueError, match="Pass one"):
        eql.Dataloader(WORDS, 4, collate_size=2)


def test_torch_s_own():
    torch = pytest.importorskip("torch")
    pairs = [(np.ones(3), n) for n in range(4)]
    batch = eql.Dataloader(pairs, 4, collate=torch.utils.data.default_collate).batch(
        None, 0
    )
    assert batch.data[0].shape == (4, 3) and batch.data[1].tolist() == [0, 1, 2, 3]
