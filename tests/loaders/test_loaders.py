"""What `Dataloader` and `ArrayDataloader` promise on one device."""

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from helpers import Logged, assert_same, compilations, run_python

import eqloader as eql

both = pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
DATA = {"x": np.arange(21.0 * 3).reshape(21, 3), "y": (np.arange(21),)}


def noise(sample, *, key):
    return {**sample, "noise": jr.bits(key, dtype="uint32")}


def real(batches, field):
    return np.concatenate([np.asarray(b.data[field])[b.valid] for b in batches])


@both
@pytest.mark.parametrize("drop_last", [False, True])
def test_rows_are_those_of_the_index_loader(Loader, drop_last, key):
    loader = Loader(DATA, 8, drop_last)
    indices, _ = eql.IdxDataloader(21, 8, drop_last)(key, 2)
    batches = loader(key, epoch=2)
    assert len(batches) == len(loader) == len(indices)
    wrapped = np.resize(indices[indices >= 0], indices.shape)
    for number, batch in enumerate(batches):
        data = {"x": np.float32(DATA["x"][wrapped[number]]), "y": (wrapped[number],)}
        step = np.int32(2 * len(loader) + number)
        assert_same(batch, eql.Batch(data, indices[number], step))
    assert len(batches) == 0


@both
def test_without_shuffling(Loader, key):
    in_order = [[0, 1, 2], [3, 4, -1]]
    assert [b.indices.tolist() for b in Loader(np.arange(5), 3)()] == in_order
    loader = Loader({"x": np.arange(5)}, 3, shuffle=False, transform=noise)
    assert [b.indices.tolist() for b in loader(key)] == in_order
    assert not set(real(loader(key), "noise")) & set(real(loader(jr.key(1)), "noise"))
    with pytest.raises(TypeError, match="called without a key"):
        next(loader())


@both
def test_a_batch_larger_than_the_dataset(Loader, key):
    (batch,) = Loader(np.array([7]), 4)(key)
    assert (batch.data.tolist(), batch.indices.tolist()) == ([7] * 4, [0, -1, -1, -1])


def test_every_way_to_a_step_gives_one_batch(key):
    streamed = eql.Dataloader(DATA, 8, transform=noise)
    resident = eql.ArrayDataloader(DATA, 8, transform=noise)
    expected = list(streamed.stream(key, epochs=3))
    assert len(expected) == 9
    for start in range(10):
        assert_same(list(streamed.stream(key, 3, start)), expected[start:])
    for loader in (streamed, resident):
        assert_same([loader.batch(key, step) for step in range(9)], expected)
        for start in range(4):
            assert_same(list(loader(key, 1, start)), expected[3 + start : 6])
    assert_same(
        eqx.filter_jit(type(resident).batch)(resident, key, jnp.int32(4)), expected[4]
    )
    for options, steps in [
        ({"epoch": 1}, range(3, 6)),
        ({"epoch": 1, "start": 1}, range(4, 6)),
        ({"start": 2, "steps": 7}, range(2, 9)),
    ]:
        _, stacked = resident.scan(lambda c, batch: (c, batch), None, key, **options)
        wanted = [expected[step] for step in steps]
        assert_same(stacked, jax.tree.map(lambda *xs: np.stack(xs), *wanted))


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


@pytest.mark.parametrize("start", [0, 45])
def test_blocks_of_small_batches_equal_single_ones(start, key):
    loader = eql.Dataloader(DATA, 2, transform=noise)
    assert loader._block > 1
    batches = list(loader.stream(key, epochs=13, start=start))
    assert [int(b.step) for b in batches] == list(range(start, 143))
    for batch in [*batches[::13], batches[-1]]:
        assert_same(batch, loader.batch(key, batch.step))


def test_resuming_far_in_reads_nothing_else(key):
    source = Logged(1000)
    batch = next(eql.Dataloader(source, 4, prefetch=0).stream(key, start=1_000_000))
    assert source.read == batch.data.tolist()
    assert_same(batch.indices, eql.IdxDataloader(1000, 4).batch(key, 1_000_000)[0])


def test_preprocess(key):
    def tokenise(sample, *, rng):
        return {"length": len(sample), "draw": rng.integers(2**31)}

    def run(batch_size, threads):
        texts = ["a" * n for n in range(10)]
        return list(
            eql.Dataloader(texts, batch_size, preprocess=tokenise, threads=threads)(key)
        )

    assert sorted(real(run(4, 1), "length")) == list(range(10))
    assert_same(real(run(4, 1), "draw"), real(run(3, 4), "draw"))
    assert len(set(real(run(4, 1), "draw"))) == 10
    with pytest.raises(ValueError, match="called without a key"):
        next(eql.Dataloader(["a"], 1, preprocess=tokenise)())


def test_preprocess_may_change_its_sample_in_place():
    def double(sample, *, rng):
        sample *= 2
        return sample

    for data in (np.ones((2, 2)), [np.ones(2), np.ones(2)]):
        loader = eql.Dataloader(data, 2, preprocess=double)
        assert [next(loader()).data.sum() for _ in range(2)] == [8, 8]


@both
def test_values_are_never_wrapped(Loader):
    for bad in (
        np.array([1, 2**40]),
        np.array([1, 2**32], np.uint64),
        np.array([1, 1e300]),
    ):
        with pytest.raises(OverflowError, match=r"sample 1, field 'id'.*x64"):
            next(Loader({"id": bad}, 2)())
    with jax.enable_x64(True):
        assert next(Loader(np.array([2**40]), 1)()).data.tolist() == [2**40]
    assert next(Loader(np.array([1, 2], ">i4"), 2)()).data.tolist() == [1, 2]


@both
def test_bad_arguments(Loader, key):
    with pytest.raises(ValueError, match="'a': 3, 'b': 4"):
        Loader({"a": np.zeros(3), "b": np.zeros(4)}, 2)
    with pytest.raises(ValueError, match="empty"):
        Loader(np.zeros(0), 2)
    with pytest.raises(TypeError, match="Sequential"):
        Loader(DATA, 2, transform=[noise])
    with pytest.raises(TypeError, match=r"loader\(key\).*loader\(\)"):
        iter(Loader(DATA, 2))
    with pytest.raises(TypeError, match=r"jax\.random\.key\(0\)"):
        Loader(DATA, 2)(0)
    with pytest.raises(ValueError, match="divmod"):
        Loader(DATA, 8)(key, start=4)
    with pytest.raises(ValueError, match="at least 0"):
        Loader(DATA, 8).batch(key, -1)


def test_one_loader_with_x64_on_and_then_off():
    loader = eql.Dataloader(np.array([1, 2**40]), 1)
    with jax.enable_x64(True):
        assert [batch.data.item() for batch in loader()] == [1, 2**40]
    assert loader.batch(None, 0).data.dtype == np.int32
    with pytest.raises(OverflowError):
        loader.batch(None, 1)


def test_samples_must_agree():
    for samples, message in [
        ([{"a": 1}, {"b": 1}], "same structure"),
        ([1, 2, 0.5, 1.5], r"sample 2.*float64.*sample 0.*int64"),
        ([np.zeros(2)] * 2 + [np.zeros(3)] * 2, r"sample 2.*eql\.Pad"),
        ([np.uint8(1), np.float32(1)], "uint8 in sample 0 and float32 in sample 1"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            list(eql.Dataloader(samples, 2)())


def test_scan_trains_a_model_and_compiles_once(key):
    def step(carry, batch):
        model, total = carry

        def loss(model):
            return batch.mean((jax.vmap(model)(batch.data) - batch.data)[:, 0] ** 2)

        value, gradient = eqx.filter_value_and_grad(loss)(model)
        update = jax.tree.map(lambda g: -0.1 * g, gradient)
        return (eqx.apply_updates(model, update), total + batch.count), value

    loader = eql.ArrayDataloader(np.linspace(-1, 1, 50)[:, None], 8)
    carry = (eqx.nn.MLP(1, 1, 8, 1, key=key), jnp.int32(0))
    carry, first = loader.scan(step, carry, key)
    with compilations() as later:
        for epoch in range(1, 10):
            carry, last = loader.scan(step, carry, key, epoch)
    assert not later and carry[1] == 500 and last.mean() < first.mean() / 5


def test_scan_with_numbers_and_mistakes_in_the_carry(key):
    loader = eql.ArrayDataloader(np.arange(10.0), 4)
    assert loader.scan(lambda c, b: (c + b.sum(b.data), None), 0.0, key)[0] == 45
    with pytest.raises(ValueError, match="only arrays can change"):
        loader.scan(lambda c, b: ("b", None), "a", key)
    with pytest.raises(TypeError, match=r"\(carry, output\)"):
        loader.scan(lambda c, b: c, 0, key)


def test_a_long_scan_computes_its_order_as_it_goes(key):
    loader = eql.ArrayDataloader(np.arange(5000), 4096)
    _, firsts = loader.scan(lambda c, b: (c, b.data[0]), None, key, steps=1100)
    assert firsts[1099] == loader.batch(key, 1099).data[0]


def test_the_data_is_an_argument_and_a_copy(key):
    data = np.zeros((100_000, 4), np.float32)
    loader = eql.ArrayDataloader(data, 8)
    data += 1
    assert loader.batch(key, 0).data.sum() == 0
    lowered = jax.jit(lambda loader: loader.batch(key, 0)).lower(loader).as_text()
    assert "%arg0: tensor<100000x4xf32>" in lowered
    inside = jax.jit(lambda x: eql.ArrayDataloader(x, 8).batch(key, 0))(data)
    assert inside.data.sum() == 32


@both
def test_strict_jax_settings(Loader, key):
    sampler = eql.Mixture([11, 10], [1, 2])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        for options in ({}, {"sampler": sampler}, {"sampler": eql.Weighted(range(21))}):
            batch = Loader(DATA, 7, transform=noise, **options).batch(key, 1)
            assert batch.mean(batch.data["x"]).shape == (3,)


def test_large_buffers_are_reused_but_never_under_a_kept_batch(tmp_path, key):
    rows = np.broadcast_to(np.arange(64, dtype="u1")[:, None], (64, 1 << 20))
    loader = eql.Dataloader(eql.write_store(tmp_path / "s", rows), 9, threads=2)
    kept = [batch for batch in loader.stream(key, 3) if batch.step % 3 == 0]
    for batch in kept:
        real = np.asarray(batch.valid)
        assert (np.asarray(batch.data)[real] == batch.indices[real, None]).all()


@pytest.mark.parametrize("kind", [jax.random.key, jax.random.PRNGKey, np.array])
def test_resident_data_with_jit_disabled(kind):
    key = np.zeros(2, "u4") if kind is np.array else kind(0)
    loader = eql.ArrayDataloader(np.arange(40), 16)
    expected = list(loader(key))
    with jax.disable_jit():
        assert_same(list(loader(key)), expected)
        assert_same(loader.batch(key, 1), expected[1])
        _, rows = loader.scan(lambda c, batch: (c, batch.data), None, key)
    assert_same(list(rows), [batch.data for batch in expected])


def test_resident_batches_past_the_first_block_of_the_order(key):
    loader = eql.ArrayDataloader({"x": np.arange(1201)}, 2, transform=noise)
    batches = loader(key, epoch=1, start=3)
    _, expected = loader.scan(lambda c, batch: (c, batch), None, key, 1, 3)
    assert_same(jax.tree.map(lambda *xs: np.stack(xs), *batches), expected)
    assert batches.stats().samples == 1195


def test_leaves_large_and_small_keep_their_places_and_can_be_donated(key):
    large = np.arange(8, dtype="f4").repeat(1 << 15).reshape(8, -1)
    data = (np.arange(8), large, np.arange(8) % 2 == 0, -large)
    double = jax.jit(
        lambda batch: jax.tree.map(lambda x: x + x, batch), donate_argnums=0
    )
    for batch in eql.Dataloader(data, 4).stream(key, 2):
        rows = np.array(batch.indices)
        assert_same(
            batch.data, jax.device_put(jax.tree.map(lambda x, r=rows: x[r], data))
        )
        assert (double(batch).data[1] == 2 * large[rows]).all()


def test_blocks_under_jax_s_debugging_switches():
    loader = eql.Dataloader(np.full(256, np.nan, "f4"), 2)
    for switch in (jax.debug_nans, jax.disable_jit):
        with switch(True):
            assert isinstance(next(loader()).data, jax.Array)


def test_equal_keys_that_are_spelt_otherwise_keep_their_own_names():
    for name in (1, 1.0, True):
        loader = eql.Dataloader({name: [[7], []]}, 2, ragged={name: eql.Pad(1)})
        assert loader.batch(None, 0).data[name].values.tolist() == [[7], [0]]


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


def test_a_block_goes_to_the_default_device_and_its_batches_stand_alone():
    data = {
        "tiny": np.arange(140),
        "wide": np.arange(140, dtype="f4").repeat(600).reshape(140, -1),
    }
    loader = eql.Dataloader(data, 2)
    assert loader._block > 1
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
