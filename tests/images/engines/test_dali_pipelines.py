"""The memory that goes into DALI and comes out of it."""

import jax
import numpy as np
import pytest
from helpers import decoded, encode, photo
from image_files import JPEGS
from nvidia.dali import Pipeline, fn

import eqloader as eql
from eqloader import images
from eqloader.images._engines import dali_pipelines, device_names
from eqloader.images._engines.render import Renderer


def test_no_copy_on_the_way_in_or_out(tmp_path, monkeypatch):
    store = eql.write_store(tmp_path / "s", JPEGS)
    loader = eql.Dataloader(
        store, 2, decode=images.Decode(images.Resize(64), engine="cpu")
    )
    mapped, pointers, pipelines = [], [], set()
    file = store._parts.opened[0].columns[0].values.whole()
    run = Pipeline.run

    def spy(pipeline, images0, **feed):  # passes everything on to the real pipeline
        outputs = run(pipeline, images0=images0, **feed)
        pipelines.add(pipeline)
        offsets = [image.data_ptr() - file.ctypes.data for image in images0]
        mapped.extend(0 <= offset < len(file) for offset in offsets)
        return outputs

    def new_batch(renderer, rows, make=Renderer.new_batch):
        pointers.append((batch := make(renderer, rows)).ctypes.data)
        return batch

    monkeypatch.setattr(Pipeline, "run", spy)
    monkeypatch.setattr(Renderer, "new_batch", new_batch)
    batches = list(loader.stream(epochs=2))
    assert mapped == [True] * 20
    assert len(set(pointers)) == 10
    assert len(pipelines) <= 2  # they only decode, and served both epochs
    if jax.default_backend() == "cpu":
        assert {batch.data.unsafe_buffer_pointer() for batch in batches} == set(
            pointers
        )


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize(
    "rest", [[], [images.RandomFlip(0)], [images.Custom(lambda image: image)]]
)
def test_kept_batches_outlive_the_pixels_that_were_fed(batch_size, rest, key):
    levels = np.arange(30, dtype="u1")
    pictures = np.broadcast_to(levels[:, None, None, None], (30, 40, 40, 3))
    decode = images.Decode(images.Resize(32), *rest)
    for batch in list(eql.Dataloader(pictures, batch_size, decode=decode)(key)):
        assert (batch.data == levels[batch.indices, None, None, None]).all()


def test_running_out_of_memory_names_the_settings():
    with pytest.raises(MemoryError, match="`batch_size`"):
        decoded(
            [encode(photo(8, 8))],
            images.Resize(4),
            lambda x: fn.paste(x, ratio=2e6, fill_value=0),
        )
    advice = str(dali_pipelines.out_of_memory(device_names.GPU))
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" in advice and "`threads`" in advice
