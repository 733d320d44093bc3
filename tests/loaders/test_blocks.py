"""Many small batches that are read and moved at once."""

import h5py
import jax
import numpy as np
import pytest
from helpers import Logged, assert_same, by_rows, compilations, run_python
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from loading import DATA, noise

import eqloader as eql


@pytest.mark.parametrize("start", [0, 45])
def test_blocks_of_small_batches_equal_single_ones(start, key):
    loader = eql.Dataloader(DATA, 2, transform=noise)
    assert loader._blocks.moved > 1
    batches = list(loader.stream(key, epochs=13, start=start))
    assert [int(b.step) for b in batches] == list(range(start, 143))
    for batch in [*batches[::13], batches[-1]]:
        assert_same(batch, loader.batch(key, batch.step))


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("batch_sizes", [None, [8, 4, 4]])
def test_blocks_with_buckets_equal_single_steps(batch_sizes, sharded, key):
    data = {"x": [np.arange(n % 11) + n for n in range(150)], "n": np.arange(150.0)}
    loader = eql.Dataloader(
        data,
        8,
        ragged={"x": eql.Buckets([3, 9, 10], batch_sizes=batch_sizes)},
        transform=lambda s, key: s | {"n": s["n"] + jax.random.uniform(key)},
        sharding=by_rows() if sharded else None,
    )
    assert loader._blocks.moved > 1
    run = loader.stream(key, stop=140, start=3)
    batches = list(run)
    assert_same(batches, [loader.batch(key, step) for step in range(3, 140)])
    assert run.stats().samples == sum(int(batch.count) for batch in batches)


def test_short_epochs_are_the_same_once_they_come_in_blocks(key):
    sampler = eql.BlockShuffle(39, block=4)
    whole = list(eql.Dataloader(np.arange(39), 2, sampler=sampler).stream(key, 5))
    fresh = eql.Dataloader(np.arange(39), 2, sampler=sampler)
    assert_same([batch for epoch in range(5) for batch in fresh(key, epoch)], whole)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_block_s_batches_are_in_place_and_stand_alone(kind, key):
    mesh = jax.make_mesh((2, 2), ("rows", "columns"), (kind, kind))
    specs = {"x": PartitionSpec("rows", "columns"), "y": PartitionSpec()}
    sharding = {name: NamedSharding(mesh, spec) for name, spec in specs.items()}
    data = {"x": np.arange(1112.0).reshape(-1, 4), "y": np.arange(278)}
    loader = eql.Dataloader(data, 4, sharding=sharding)
    for step, batch in enumerate(loader(key)):
        alone = loader.batch(key, step)
        assert_same(batch, alone)
        for leaf, other in zip(*map(jax.tree.leaves, (batch, alone)), strict=True):
            assert leaf.sharding == other.sharding
            leaf.delete()
    assert step == 69


def test_an_error_in_a_block_with_buckets_comes_at_its_own_step():
    data = [np.arange(n % 2 + 1) for n in range(200)]
    lengths = np.arange(200) % 2 + 1
    data[20] = np.arange(9)
    loader = eql.Dataloader({"x": data}, 2, ragged=eql.Buckets([1, 2], lengths=lengths))
    batches = loader()
    assert [int(next(batches).step) for _ in range(5)] == list(range(5))
    with pytest.raises(ValueError, match="20"):
        next(batches)


def test_blocks_under_jax_s_debugging_switches():
    loader = eql.Dataloader(np.full(256, np.nan, "f4"), 2)
    for switch in (jax.debug_nans, jax.disable_jit):
        with switch(True):
            assert isinstance(next(loader()).data, jax.Array)


def test_a_block_goes_to_the_default_device_and_its_batches_stand_alone():
    data = {
        "tiny": np.arange(140),
        "wide": np.arange(140, dtype="f4").repeat(600).reshape(140, -1),
    }
    loader = eql.Dataloader(data, 2)
    assert loader._blocks.moved > 1
    for device in jax.devices()[:2]:
        with jax.default_device(device):
            batches = loader()
        for step, batch in enumerate(batches):
            rows = np.int32([2 * step, 2 * step + 1])
            wanted = {"tiny": rows, "wide": data["wide"][rows]}
            assert_same(batch, eql.Batch(wanted, rows, np.int32(step)))
            for leaf in jax.tree.leaves(batch):
                assert leaf.devices() == {device} and not leaf.committed
                leaf.delete()


def test_a_loader_survives_the_deletion_of_all_live_arrays():
    code = """
        import jax, numpy as np, eqloader as eql
        loader = eql.Dataloader(np.arange(200), 2)
        for _ in range(2):
            print(sum(np.asarray(batch.data).sum() for batch in loader()))
            for array in jax.live_arrays():
                array.delete()
    """
    assert run_python(code).stdout.split() == ["19900", "19900"]


ROWS = np.zeros((256, 100), np.float32)
SENTENCES = [np.zeros(n % 7, np.int32) for n in range(256)]


@pytest.mark.parametrize(
    "source, options, steps",
    [
        (ROWS, {}, 64),
        (np.zeros((4, 1 << 17), np.uint8), {}, 16),  # 8 MiB hold 31 such batches
        (np.zeros((4, 1 << 20), np.uint8), {}, 1),
        (eql.subset(eql.concatenate([ROWS, ROWS]), slice(9, None)), {}, 64),
        ({"x": SENTENCES}, {"ragged": eql.Pad(8)}, 64),
        ({"x": SENTENCES}, {"ragged": {"x": eql.Pad(1 << 15)}}, 16),
        (ROWS, {"ragged": eql.Pad(1 << 20)}, 1),
        ({"x": SENTENCES}, {"ragged": eql.Buckets([4, 8])}, 16),
        (ROWS, {"preprocess": lambda sample, rng: sample}, 1),
        ({"x": ROWS, "y": Logged(256)}, {}, 1),
    ],
)
def test_a_block_s_size_follows_the_padded_size_of_a_batch(source, options, steps):
    assert eql.Dataloader(source, 2, **options)._blocks.moved == steps


def test_choosing_a_block_reads_no_sample(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        # The data is in another file, which is missing.
        missing = [(str(tmp_path / "missing"), 0, ROWS.nbytes)]
        rows = file.create_dataset("x", ROWS.shape, ROWS.dtype, external=missing)
        loader = eql.Dataloader(rows, 2)
        assert loader._blocks.moved == 64
        with pytest.raises(OSError):
            next(loader())


@pytest.mark.parametrize("sharded", [False, True])
def test_a_short_last_block_compiles_nothing_more(sharded, key):
    sharding = by_rows() if sharded else None
    data = {"tiny": np.arange(512), "wide": np.ones((512, 600), np.float32)}
    loader = eql.Dataloader(data, 4, sharding=sharding)
    whole = list(loader(key))
    with compilations() as compiled:
        rest = list(loader(key, start=63))
    assert not compiled
    assert_same(rest, whole[63:])
