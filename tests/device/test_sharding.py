import contextlib
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from helpers import assert_same, compilations, encode, photo
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import eqloader as eql
from eqloader import images

LABELS = np.arange(21)
ARRAYS = {"image": np.arange(21 * 8.0).reshape(21, 4, 2), "label": LABELS}
FILES = {"image": [encode(photo(20, 24, seed)) for seed in LABELS], "label": LABELS}


def layout(name, kind=AxisType.Auto):
    devices = np.array(jax.devices("cpu"))
    line = Mesh(devices, ("data",), axis_types=(kind,))
    grid = Mesh(devices.reshape(2, 2), ("data", "model"), axis_types=(kind,) * 2)
    mixed = Mesh(grid.devices, grid.axis_names, axis_types=(kind, AxisType.Auto))
    shuffled = Mesh(devices[[2, 0, 3, 1]], ("data",), axis_types=(kind,))
    return {
        "line": NamedSharding(line, P("data")),
        "replicated over model": NamedSharding(mixed, P("data")),
        "two axes": NamedSharding(grid, P(("model", "data"))),
        "shuffled": NamedSharding(shuffled, P("data")),
        "replicated": NamedSharding(line, P()),
        "per field": {
            "image": NamedSharding(grid, P("data", "model")),
            "label": NamedSharding(grid, P(("model", "data"))),
        },
        "one device": jax.device_put(0, devices[2]).sharding,
    }[name]


LAYOUTS = [
    "line",
    "replicated over model",
    "two axes",
    "shuffled",
    "replicated",
    "per field",
]


def jitter(sample, *, key):
    rolled = sample["image"][jr.permutation(key, len(sample["image"]))]
    return {**sample, "image": rolled}


def make(name, **options):
    if name.startswith("decode"):
        decode = images.Decode(images.RandomResizedCrop(8), images.RandomFlip())
        transform = jitter if name == "decode and transform" else None
        return eql.Dataloader(FILES, 8, decode=decode, transform=transform, **options)
    Loader = eql.ArrayDataloader if name == "resident" else eql.Dataloader
    return Loader(ARRAYS, 8, transform=None if name == "plain" else jitter, **options)


@pytest.fixture(
    scope="module",
    params=["plain", "transform", "resident", "decode", "decode and transform"],
)
def reference(request):
    return request.param, jax.device_get(list(make(request.param)(jr.key(0), 1)))


def assert_placed(batch, sharding):
    wanted = jax.tree.broadcast(sharding, batch.data)
    assert jax.tree.map(lambda x: x.sharding, batch.data) == wanted
    first = jax.tree.leaves(batch.data)[0]
    for rows in (batch.indices, batch.padding):
        for a, b in zip(rows.addressable_shards, first.addressable_shards, strict=True):
            assert (a.device, a.index[0]) == (b.device, b.index[0])


def layout_cases():
    """Every layout with each type of axis. Three of them are enough for a quick run."""
    quick = [("line", AxisType.Auto), ("per field", AxisType.Explicit)]
    for case in itertools.product(LAYOUTS, [AxisType.Auto, AxisType.Explicit]):
        yield pytest.param(*case, marks=() if case in quick else pytest.mark.slow)
    yield "one device", AxisType.Auto


@pytest.mark.slow
@pytest.mark.parametrize("name, kind", list(layout_cases()))
def test_every_layout_gives_the_same_batches(reference, name, kind):
    (loader_name, expected), sharding = reference, layout(name, kind)
    mesh = getattr(jax.tree.leaves(sharding)[0], "mesh", None)
    traces = []

    @jax.jit
    def step(batch):
        traces.append(1)
        return batch.count

    for context in (contextlib.nullcontext, lambda: jax.set_mesh(mesh)):
        traces.clear()
        with context():
            loader, key = make(loader_name, sharding=sharding), jr.key(0)
            batches = [*loader(key, 1), loader.batch(key, 3)]
            assert sum(int(step(batch)) for batch in batches) == 29
            for batch in batches:
                assert_placed(batch, sharding)
        assert len(traces) <= 1
        assert_same(batches, [*expected, expected[0]])


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", ["line", "per field"])
@pytest.mark.parametrize("in_mesh", [False, True])
@pytest.mark.slow
def test_scan_sees_the_sharding(name, kind, in_mesh, key):
    sharding, seen = layout(name, kind), []
    wanted = jax.tree.leaves(sharding)[0]

    def step(total, batch):
        jax.debug.inspect_array_sharding(batch.data["image"], callback=seen.append)
        return total + batch.sum(batch.data["label"]), batch.data["image"]

    _, expected = make("resident").scan(lambda c, b: (c, b.data["image"]), None, key)
    with jax.set_mesh(wanted.mesh if in_mesh else None):
        total, rows = make("resident", sharding=sharding).scan(step, 0, key)
    assert total == LABELS.sum() and seen[0].is_equivalent_to(wanted, 3)
    assert_same(rows, expected)


@pytest.mark.parametrize("name", ["line", "per field", "one device"])
def test_blocks_keep_the_sharding_and_compile_the_step_once(name, key):
    sharding = layout(name, AxisType.Explicit)
    loader, step = make("plain", sharding=sharding), jax.jit(lambda b: b.count)
    batches = list(loader.stream(key, epochs=23))
    single = loader.batch(key, 68)
    assert_placed(batches[-1], sharding)
    assert_same(batches[-1], single)
    with compilations() as compiled:
        assert sum(int(step(batch)) for batch in [*batches, single]) == 23 * 21 + 5
    assert len(compiled) == 1


@pytest.mark.parametrize("name", ["plain", "resident", "decode"])
@pytest.mark.parametrize("sharded", [False, True])
def test_donated_and_kept_batches(name, sharded, key):
    loader = make(name, sharding=layout("replicated over model") if sharded else None)
    kept = [b for epoch in range(4) for b in loader(key, epoch)]
    copies = jax.tree.map(np.array, kept)
    spoil = eqx.filter_jit(lambda b: jax.tree.map(lambda x: x * 0, b), donate="all")
    for batch in loader(key):
        spoil(batch)
    assert_same(kept, copies)
    assert_same(list(loader(key)), copies[:3])


@pytest.mark.parametrize("name", ["line", "shuffled"])
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_pmap_layout(name, kind, key):
    batch = make("plain", sharding=layout(name, kind)).batch(key, 2)
    with jax.transfer_guard("disallow"):
        local = batch.per_device()
    assert local.data["image"].shape == (4, 2, 4, 2) and local.step.shape == (4,)

    def total(batch):
        return jax.lax.psum(batch.sum(batch.data["label"]), "devices")

    totals = jax.pmap(total, "devices", devices=jax.devices("cpu"))(local)
    assert totals.tolist() == [int(batch.sum(batch.data["label"]))] * 4
    with pytest.raises(ValueError, match="split by rows over all devices"):
        make("plain", sharding=layout("replicated over model")).batch(
            key, 0
        ).per_device()


@pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
def test_bad_shardings(Loader, key):
    line = layout("line")
    with pytest.raises(ValueError, match="use 8 or 12"):
        Loader(ARRAYS, 10, sharding=line)
    with pytest.raises(TypeError, match="NamedSharding"):
        Loader(ARRAYS, 8, sharding=P("data"))
    with pytest.raises(ValueError, match=r"\['picture'\].*\['image', 'label'\]"):
        Loader(ARRAYS, 8, sharding={"picture": line}).batch(key, 0)
    long = line.update(spec=P("data", None, None))
    assert Loader(ARRAYS, 8, sharding=long).batch(key, 0).data["label"].sharding == line


@pytest.mark.parametrize("name", ["plain", "transform", "decode"])
def test_settings_at_the_call_hold_for_the_run(name, key):
    loader, device = make(name), jax.devices("cpu")[3]
    with jax.enable_x64(True), jax.default_device(device):
        batches = loader(key)
    for batch in batches:
        assert batch.data["label"].dtype == jnp.int64
        assert all(x.devices() == {device} for x in jax.tree.leaves(batch))


@pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
def test_a_transform_may_return_a_list(Loader):
    loader = Loader(
        np.arange(4), 4, transform=lambda x, key: [x, x + 1], sharding=layout("line")
    )
    assert loader.batch(None, 0).data[1].tolist() == [1, 2, 3, 4]
