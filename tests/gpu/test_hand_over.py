"""How the GPU engine's output becomes memory that JAX owns."""

import json
import subprocess
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, by_rows, encode

import eqloader as eql
from eqloader import images
from eqloader.images._engines import device_names, hand_over

dali = pytest.importorskip("nvidia.dali", reason="DALI is not installed")

BATCH = 2 * jax.device_count()
FILES = [encode(np.full((32, 32, 3), n, "u1"), "PNG") for n in range(5 * BATCH)]


def loader(*operations, engine="gpu", **options):
    decode = images.Decode(images.RandomResizedCrop(16), *operations, engine=engine)
    return eql.Dataloader(FILES, BATCH, decode=decode, **options)


def test_no_capsule_is_made(monkeypatch, key):
    for tensor in (dali.tensors.TensorCPU, dali.tensors.TensorGPU):
        monkeypatch.delattr(tensor, "__dlpack__")
    for batch in jax.device_get(list(loader(sharding=by_rows())(key))):
        assert (batch.data == batch.indices[:, None, None, None]).all()


@pytest.mark.parametrize("sharded", [False, True])
def test_a_batch_can_be_donated(sharded, key):
    invert = jax.jit(lambda pixels: 255 - pixels, donate_argnums=0)
    results = []
    for batch in loader(sharding=by_rows() if sharded else None)(key):
        results.append((invert(batch.data), batch.indices))
        assert batch.data.is_deleted()
    assert len(results) == 5
    for inverted, indices in jax.device_get(results):
        assert (inverted == 255 - indices[:, None, None, None]).all()


@pytest.mark.slow
def test_dali_s_memory_is_held_until_it_is_copied_and_no_longer(monkeypatch):
    from eqloader.images._engines.dali_pipelines import through_dali

    device, names, copy = jax.devices()[0], device_names.GPU, hand_over._copy
    rows = np.arange(256, dtype="u1").reshape(2, 128)
    size = 1024 if device.platform == "cpu" else 8192

    @jax.jit
    def late_copy(view):
        """The copy, as when it queues behind a long step. A loop would hold us up."""
        work = jnp.full((size, size), view[0, 1] / size)
        for _ in range(40):
            work = jnp.tanh(work @ work)
        return copy(view + (work.max() > 2), view.dtype)

    def hand():
        output = through_dali(rows, names, device)
        return hand_over.copied(output, names, device, None), weakref.ref(output)

    add_one = jax.jit(lambda x: x + 1, donate_argnums=0)
    monkeypatch.setattr(hand_over, "_copy", lambda view, _: late_copy(view))
    add_one(hand()[0]).block_until_ready()
    late, memory = hand()
    donated = add_one(late)
    hand_over._release_what_is_copied()
    assert memory() is not None
    assert (donated == rows + 1).all()
    hand()[0].block_until_ready()
    assert memory() is None


def test_an_engine_can_be_built_under_a_mesh():
    from eqloader.images._engines.dali_gpu import _check_hand_over

    _check_hand_over.cache_clear()
    with jax.set_mesh(by_rows().mesh):
        assert len(loader(sharding=by_rows())) == 5


def test_an_engine_whose_hand_over_cannot_work_is_not_built(monkeypatch):
    names = device_names.GPU._replace(array_interface="__no_such_interface__")
    monkeypatch.setattr(device_names, "GPU", names)
    with pytest.raises(RuntimeError, match=r"cannot take DALI's output.*engine='cpu'"):
        loader()


@pytest.mark.slow
def test_training_on_imagenet_with_no_flag_and_no_warning(imagenet_sample, tmp_path):
    store = eql.write_store(tmp_path / "store", imagenet_sample / "images")
    code = (
        "import jax, runpy; jax.config.update('jax_num_cpu_devices', 4); "
        "runpy.run_module('benchmarks.gpu_trial', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, store.path, "{}"]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    answer = json.loads(output.removeprefix("@"))
    assert answer["pure"] and answer["by_pillow"] == 0
