"""Orders, `scan`, transforms and transfer on JAX's default devices, with no DALI.

Each result is held to NumPy's or to the CPU's. `make gpu-check` runs these on a GPU.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same, by_rows, compilations, difference, encode, photo

import eqloader as eql
from eqloader import images, transforms
from eqloader._loaders.stages import transfer as small_arrays

LENGTH = 1003
BATCH = 2 * jax.device_count()


def on_the_cpu(function):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(function())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        lambda: {},
        lambda: {"method": "sort"},
        lambda: {"sampler": eql.Weighted(np.arange(LENGTH))},
        lambda: {"sampler": eql.Mixture([1000, 3], [0.9, 0.1])},
    ],
    ids=["bijection", "sort", "weighted", "mixture"],
)
def test_orders_are_the_cpu_s(options):
    def epoch():
        return eql.IdxDataloader(LENGTH, 64, **options())(jax.random.key(0), 3)

    indices, padding = epoch()
    assert indices.devices() == {jax.devices()[0]}
    assert (~padding).sum() == LENGTH
    assert_same((indices, padding), on_the_cpu(epoch))


def test_scan_sees_every_sample_once_and_in_the_host_s_order(key):
    data = np.arange(LENGTH, dtype=np.int32)

    def step(total, batch):
        return total + batch.sum(batch.data), batch.indices

    resident = eql.ArrayDataloader(data, BATCH, sharding=by_rows())
    total, indices = resident.scan(step, 0, key, epoch=1)
    streamed = [batch.indices for batch in eql.Dataloader(data, BATCH)(key, 1)]
    assert total == data.sum()
    assert_same(indices, np.stack(streamed))


@pytest.mark.slow
@pytest.mark.parametrize("loader", [eql.ArrayDataloader, eql.Dataloader])
def test_transforms_are_the_cpu_s(loader):
    pixels = np.stack([photo(32, 32, n) for n in range(8)])
    augment = eqx.nn.Sequential(
        [
            transforms.RandomResizedCrop(24),
            transforms.RandomFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3),
            transforms.Normalize(0.5, 0.5),
        ]
    )

    def batch():
        return loader(pixels, 8, transform=augment).batch(jax.random.key(0), 1).data

    assert difference(batch(), on_the_cpu(batch)).mean() < 0.01


@pytest.fixture
def road_of_an_accelerator(monkeypatch):
    """Small arrays take the road that they take to a GPU, even on the CPU."""
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(small_arrays, "_JITTED_PLATFORM", None)


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [False, True], ids=["one device", "sharded"])
@pytest.mark.parametrize(
    "length, width", [(LENGTH, 3), (21, 3), (21, 100_003)], ids=str
)
def test_transfer_is_exact_and_launches_nothing(
    road_of_an_accelerator, length, width, sharded, key
):
    """The sizes give blocks of steps, single small steps, and large rows."""
    rows = np.random.default_rng(0).integers(0, 2**31, (length, width), np.int32)
    sharding = by_rows() if sharded else None
    jax.clear_caches()
    with compilations() as compiled:
        batches = list(eql.Dataloader(rows, BATCH, sharding=sharding)(key))
    assert not compiled
    assert batches[0].data.devices() == set(jax.devices()[: None if sharded else 1])
    assert batches[0].data.committed == sharded
    batches = jax.device_get(batches)
    assert [batch.step for batch in batches] == list(range(len(batches)))
    indices = np.concatenate([batch.indices[batch.valid] for batch in batches])
    assert sorted(indices) == list(range(length))
    assert_same(np.concatenate([b.data[b.valid] for b in batches]), rows[indices])


def test_held_batches_outlive_their_host_buffers(key):
    levels = np.arange(40, dtype=np.uint8)
    rows = np.repeat(levels[:, None], 1 << 20, axis=1)
    for batch in list(eql.Dataloader(rows, 4)(key)):
        assert jnp.all(batch.data == batch.indices[:, None])


def test_images_reach_the_devices_without_dali(key):
    files = [encode(np.full((9, 9, 3), n, "u1"), "PNG") for n in range(2 * BATCH)]
    decode = images.Decode(images.RandomResizedCrop(8), engine="pillow")
    batch = eql.Dataloader(files, BATCH, decode=decode, sharding=by_rows()).batch(
        key, 1
    )
    assert batch.data.sharding == by_rows()
    assert jnp.all(batch.data == batch.indices[:, None, None, None])
