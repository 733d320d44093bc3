"""`transform=`, and each sample's key."""

import jax.random as jr
import numpy as np
import pytest
from helpers import run_python
from loading import DATA, both, noise, real


@both
def test_golden_sample_keys(Loader, key):
    loader = Loader(np.arange(5), 2, transform=lambda _, key: jr.key_data(key))
    expected = [[1081391807, 364078221], [3812078015, 2970397976]]
    assert loader.batch(key, 4).data.tolist() == expected


@both
def test_a_sample_s_key_ignores_the_batch_size(Loader, key):
    def draws(batch_size, epoch):
        return real(Loader(DATA, batch_size, transform=noise)(key, epoch), "noise")

    assert (draws(4, 0) == draws(16, 0)).all()
    assert len({*draws(4, 0), *draws(4, 1)}) == 42


@pytest.mark.slow
def test_clearing_jax_s_caches_frees_a_transform():
    code = """
        import gc, weakref, jax, numpy as np, eqloader as eql
        for Loader in (eql.Dataloader, eql.ArrayDataloader):
            transform = lambda sample, key: sample
            list(Loader(np.arange(4), 2, transform=transform)())
            alive = weakref.ref(transform)
            del transform
            jax.clear_caches()
            gc.collect()
            print(alive())
    """
    assert run_python(code).stdout.split() == ["None", "None"]


@both
def test_a_transform_that_lacks_only_a_key_is_told_so(Loader):
    def needs_one(sample, *, key):
        return sample + key.size

    with pytest.raises(AttributeError, match="called without a key"):
        next(Loader(np.arange(4), 2, transform=needs_one)())


@both
def test_a_user_s_own_key_error_is_not_blamed_on_the_loader_s_key(Loader):
    loader = Loader({"x": np.arange(4)}, 2, transform=lambda s, key: s["keypoints"])
    with pytest.raises(KeyError, match="keypoints") as caught:
        next(loader())
    assert not any("without a key" in note for note in caught.value.__notes__)
