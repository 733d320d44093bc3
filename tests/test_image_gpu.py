"""The GPU engine: its graph everywhere, and its behaviour where there is a GPU."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import decoded, difference, encode, photo
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import eqloader as eql
from eqloader import images
from eqloader.images import _dali_engine, _dali_graph, _engines

no_gpu = pytest.mark.skipif(_dali_engine.sees_a_gpu(), reason="there is a GPU")
EVERYTHING = (
    images.Views(
        [
            images.RandomResizedCrop(32),
            images.ColorJitter(0.2, 0.2, 0.2, 0.1),
            images.RandomFlip(),
        ],
        [images.CenterCrop(32, resize=28), images.TrivialAugment(), images.Grayscale()],
        [
            images.Resize(32, interpolation="bicubic"),
            images.Normalize(0.5, 0.5),
            images.RandomErasing(),
        ],
    ),
    images.ChannelsFirst(),
)


@no_gpu
@pytest.mark.parametrize("source", ["from bytes", "from pixels", "from gpu pixels"])
def test_the_gpu_graph_s_operators_and_arguments(source):
    """DALI checks operators, devices and arguments before it looks for CUDA."""
    options = images.Decode(*EVERYTHING)._options
    plan = options.recipe.plan(np.array([[40, 40]]), None)

    def serialize(**extra):
        decoder = {**options.decoder_options, **extra}
        _dali_graph.build(
            options.recipe,
            plan,
            source,
            decoder,
            batch_size=1,
            num_threads=1,
            device_id=0,
        ).serialize()

    with pytest.raises(RuntimeError, match=r"(?i)cuda|libnvidia"):
        serialize()
    if source == "from bytes":
        with pytest.raises(KeyError, match="no_such_option"):
            serialize(no_such_option=1)


@pytest.mark.parametrize("encoded", [True, False])
def test_the_gpu_s_graph_gives_the_same_pixels_on_the_cpu(encoded, key):
    pictures = [photo(60 + 9 * n, 120, n) for n in range(8)]
    source = [encode(p) if encoded else np.asarray(p) for p in pictures]
    decode = images.Decode(*EVERYTHING, engine="cpu")
    usual, whole = (eql.Dataloader(source, 8, decode=decode) for _ in range(2))
    whole._parts.decoder.backend._resize_in_dali = True
    for a, b in zip(usual.batch(key, 0).data, whole.batch(key, 0).data, strict=True):
        assert 0 < difference(a, b).mean() < 0.005 * np.ptp(b)


@no_gpu
def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match="cuda12"):
        decoded([b""], images.Resize(4), engine="gpu")
    assert (
        eql.Dataloader([b""], 1, decode=images.Decode(images.Resize(4)))
        .stream(epochs=0)
        .stats()
        .engine
        == "cpu"
    )


def test_running_out_of_memory_names_the_settings():
    with pytest.raises(MemoryError, match="`batch_size`"):
        decoded(
            [encode(photo(8, 8))],
            images.Resize(4),
            lambda x: _dali_graph.fn.paste(x, ratio=2e6, fill_value=0),
        )
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" in str(_dali_engine._out_of_memory(True))


@pytest.mark.gpu
def test_parity_with_the_cpu(key):
    files = [
        encode(photo(90 + n, 120, n), "PNG" if n % 4 == 0 else "JPEG")
        for n in range(32)
    ]
    on_gpu, on_cpu = (
        decoded(files, *EVERYTHING, key=key, engine=e) for e in ("gpu", "cpu")
    )
    for a, b in zip(on_gpu, on_cpu, strict=True):
        assert difference(a, b).mean() < 0.02 * np.ptp(b)


@pytest.mark.gpu
def test_pixels_stay_on_the_device(key):
    sharding = NamedSharding(jax.make_mesh((jax.device_count(),), ("d",)), P("d"))
    decode = images.Decode(images.Resize(32))
    loader = eql.Dataloader(
        [encode(photo(64, 64))],
        2 * jax.device_count(),
        decode=decode,
        sharding=sharding,
    )
    batches = loader(key)
    pixels = next(batches).data
    assert batches.stats().engine == "gpu" and pixels.sharding == sharding
    assert {device_id for device_id, _ in loader._parts.decoder.backend._pipelines} == {
        d.local_hardware_id for d in jax.local_devices()
    }
    with jax.transfer_guard_device_to_host("disallow"):
        assert decode(pixels).sharding == sharding


@pytest.mark.gpu
def test_auto_never_uses_a_gpu_that_the_batches_do_not():
    on_cpu = jax.device_put(0, jax.devices("cpu")[0]).sharding
    loader = eql.Dataloader(
        [b""], 1, decode=images.Decode(images.Resize(4)), sharding=on_cpu
    )
    assert loader.stream(epochs=0).stats().engine == "cpu"


@pytest.mark.parametrize("engine", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_kept_batches_stay_intact_under_a_slow_step(engine, key):
    files = [encode(np.full((32, 32, 3), n, "u1"), "PNG") for n in range(200)]
    decode = images.Decode(images.RandomResizedCrop(64), engine=engine)

    @jax.jit
    def slow(pixels):
        delay = jax.lax.fori_loop(
            0, 200, lambda _, x: jnp.tanh(x @ x), jnp.eye(64) + pixels.mean()
        )
        return pixels.max(axis=(1, 2, 3)) + (delay[0, 0] > 2)

    kept = [(b, slow(b.data)) for b in eql.Dataloader(files, 4, decode=decode)(key)]
    assert len(kept) == 50
    for batch, stamps in kept:
        assert (stamps == batch.indices).all()
        assert (batch.data == batch.indices[:, None, None, None]).all()


@no_gpu
def test_auto_warns_once_when_jax_has_a_gpu_that_dali_cannot_use():
    devices = [SimpleNamespace(platform="gpu")]
    with pytest.warns(UserWarning, match="decoded on the CPU") as warned:
        assert [_engines.choose("auto", devices) for _ in range(2)] == ["cpu"] * 2
    assert len(warned) == 1
