"""What a loader gives to `Decode`."""

import jax
import numpy as np
import pytest
from helpers import assert_same, compilations, decoded, encode, photo
from image_files import SCENE_PNG, WHOLE_SCENE
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import eqloader as eql
from eqloader import images


def test_imagenet_through_store_dali_and_a_sharded_step(imagenet_sample, tmp_path, key):
    store = eql.write_store(tmp_path / "s", imagenet_sample / "images")
    sharding = NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), P("data"))
    decode = images.Decode(
        images.RandomResizedCrop(32),
        images.RandomFlip(),
        images.Normalize(0.5, 0.25),
        images.ChannelsFirst(),
    )

    @jax.jit
    def step(weights, batch):
        def loss(weights):
            predictions = (batch.data["image"].mean((2, 3)) * weights).sum(1)
            return batch.mean((predictions - batch.data["label"]) ** 2)

        return weights - 0.01 * jax.grad(loss)(weights)

    batches = list(eql.Dataloader(store, 24, decode=decode, sharding=sharding)(key))
    weights = jax.device_put(np.zeros(3, "f4"), sharding.update(spec=P()))
    with compilations() as compiled:
        for batch in batches:
            weights = step(weights, batch)
    labels = [np.asarray(b.data["label"])[np.asarray(b.valid)] for b in batches]
    assert sorted(np.concatenate(labels)) == list(range(100))
    assert len(compiled) == 1 and np.isfinite(weights).all() and np.any(weights)


def test_pixels_from_a_store_equal_files(engine, tmp_path, key):
    pictures = [photo(20 + n, 30, n) for n in range(4)]
    store = eql.write_store(tmp_path / "s", [np.asarray(p) for p in pictures])
    files, crop = [encode(p, "PNG") for p in pictures], images.RandomResizedCrop(8)
    assert_same(
        *(decoded(source, crop, key=key, engine=engine) for source in (store, files))
    )


def test_an_image_under_another_name_needs_fields():
    with pytest.raises(ValueError, match="fields="):
        decoded({"photo": [SCENE_PNG]}, WHOLE_SCENE)


def test_a_path_is_not_an_image():
    with pytest.raises(TypeError, match="sample 0: an image must be encoded bytes"):
        decoded(["cat.jpg"], WHOLE_SCENE)


def test_files_need_a_decode():
    with pytest.raises(TypeError, match=r"images\.Decode"):
        next(eql.Dataloader([SCENE_PNG], 1)())
