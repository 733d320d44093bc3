"""The GPU engine, on every GPU. With none, on the CPUs under the CPU's device names."""

import contextlib
import os
import re
import threading
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    EVERYTHING,
    assert_same,
    by_rows,
    compilations,
    decoded,
    difference,
    encode,
    our_threads,
    photo,
    run_python,
)
from image_files import BROKEN, GOOD, JPEG, shown

import eqloader as eql
from eqloader import images
from eqloader.images._column import ImageColumn

dali = pytest.importorskip("nvidia.dali", reason="DALI is not installed")

ON_GPU = jax.default_backend() == "gpu"
DEVICES = jax.device_count()
BATCH = 2 * DEVICES
RISKY = "regions may crash a GPU's decoder, so they have a trial of their own"
# A new interpreter's first lines, which do what the fixture below does.
PRELUDE = """
        import jax, numpy as np, eqloader as eql
        from eqloader import images
        from eqloader.images._engines import device_names
        if jax.default_backend() == "cpu":
            device_names.GPU = device_names.CPU
"""


@pytest.fixture
def pipelines(around_run):
    """The pipelines that have run."""
    seen = set()
    around_run(lambda pipeline: contextlib.nullcontext(seen.add(pipeline)))
    return seen


def stamped(count, format="PNG"):
    """Files whose every pixel is the file's index."""
    options = {"lossless": True} if format == "WEBP" else {}
    pictures = (np.full((32, 32, 3), n, "u1") for n in range(count))
    return [encode(picture, format, **options) for picture in pictures]


def assert_stamped(batch):
    batch = jax.device_get(batch)
    assert (batch.data == batch.indices[:, None, None, None])[batch.valid].all()


def sharded_loader(files, *operations, on_error="raise", **options):
    operations = operations or [images.RandomResizedCrop(16)]
    decode = images.Decode(*operations, engine="gpu", on_error=on_error)
    return eql.Dataloader(files, BATCH, decode=decode, sharding=by_rows(), **options)


@jax.jit
def train(kernel, batch):
    """A step of a one-layer convolutional model."""

    def loss(kernel):
        features = jax.lax.conv(batch.data["image"], kernel, (2, 2), "VALID")
        predictions = jax.nn.relu(features).mean(axis=(1, 2, 3))
        return batch.mean((predictions - batch.data["label"] % 2) ** 2)

    return kernel - 0.01 * jax.grad(loss)(kernel)


def training_loader(source, batch_size, size, engine="gpu"):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), "data")
    decode = images.Decode(
        images.RandomResizedCrop(size),
        images.RandomFlip(),
        images.Normalize(0.5, 0.25),
        images.ChannelsFirst(),
        engine=engine,
    )
    sharding = jax.NamedSharding(mesh, jax.P("data"))
    kernel = jax.device_put(
        np.full((4, 3, 3, 3), 0.01, "f4"), sharding.update(spec=jax.P())
    )
    return eql.Dataloader(source, batch_size, decode=decode, sharding=sharding), kernel


@pytest.mark.parametrize("encoded", [True, False])
def test_every_operation_is_close_to_the_cpu_engine_s(encoded, key):
    pictures = [photo(60 + 9 * n, 120, n) for n in range(16)]
    formats = ["PNG", "JPEG", "JPEG", "JPEG"] * 4
    source = list(map(encode, pictures, formats) if encoded else pictures)
    ours = decoded(source, *EVERYTHING, key=key, engine="gpu")
    theirs = decoded(source, *EVERYTHING, key=key, engine="cpu")
    for a, b in zip(ours, theirs, strict=True):
        assert 0 < difference(a, b).mean() < (0.02 if ON_GPU else 0.005) * np.ptp(b)


def test_files_of_every_kind_decode_to_what_pillow_shows(key):
    crop, files = images.RandomResizedCrop(16), list(GOOD.values())
    ours = decoded(files, crop, key=key, engine="gpu")
    expected = decoded([shown(file) for file in files], crop, key=key, engine="gpu")
    errors = difference(ours, expected).mean(axis=(1, 2, 3))
    limit = 5 if ON_GPU else 1  # a GPU upsamples colour more coarsely
    assert [name for name, e in zip(GOOD, errors, strict=True) if e >= limit] == []


def test_imagenet_through_a_store_and_a_sharded_step(imagenet_sample, tmp_path, key):
    store = eql.write_store(tmp_path / "store", imagenet_sample / "images")
    loader, kernel = training_loader(store, 6 * DEVICES, 32)
    reference, _ = training_loader(store, 6 * DEVICES, 32, engine="cpu")
    batches, labels = loader(key), []
    for batch, expected in zip(batches, reference(key), strict=True):
        kernel = train(kernel, batch).block_until_ready()
        labels.extend(np.asarray(batch.data["label"])[np.asarray(batch.valid)])
        errors = difference(batch.data["image"], expected.data["image"])
        assert errors.mean(axis=(1, 2, 3)).max() < 0.1
    assert batches.stats().engine == "gpu"
    assert batches.stats().decoded == {"dali": 100}
    assert sorted(labels) == list(range(100))
    assert np.isfinite(kernel).all() and np.ptp(kernel) > 0


def test_pixels_are_the_same_in_any_batch_and_on_any_devices(key):
    files = [encode(photo(90 + n, 160, n), subsampling=n % 3) for n in range(3 * BATCH)]
    crop = images.RandomResizedCrop(32)
    sharded = [batch.data for batch in sharded_loader(files, crop)(key)]
    decode = images.Decode(crop, engine="gpu")
    (whole,) = eql.Dataloader(files, len(files), decode=decode)(key)
    assert_same(np.concatenate(sharded), whole.data)


def test_dropping_batches_of_subsampled_jpegs_under_a_convolutional_step(key):
    """Each size is a new computation, which XLA starts while batches are freed."""
    files = [encode(photo(120, 160, n), subsampling="4:2:0") for n in range(32)]
    data = {"image": files, "label": np.arange(32)}
    for size in (64, 96, 128) if ON_GPU else (16,):
        loader, kernel = training_loader(data, BATCH, size)
        steps = 300 if ON_GPU else 12
        with loader.stream(key) as batches:
            for _ in range(steps):
                next(batches)  # dropped unused
                kernel = train(kernel, next(batches))
                if not ON_GPU:  # collectives on virtual devices must not run far ahead
                    kernel.block_until_ready()
        assert np.isfinite(kernel).all() and np.ptp(kernel) > 0


def cpu_decoders_at_work(tmp_path):
    """Load JPEGs and a PNG, and count what nvImageCodec gives to each CPU decoder."""
    kinds = ["4:2:0", "4:2:2", "4:4:4"] * 5
    for n, kind in enumerate(kinds):
        photo(120, 160, n).save(tmp_path / f"{n}.jpg", subsampling=kind)
    photo(120, 160).save(tmp_path / "control.png")
    code = f"""{PRELUDE}
        import pathlib, sys
        files = [path.read_bytes() for path in pathlib.Path(sys.argv[1]).iterdir()]
        decode = images.Decode(images.RandomResizedCrop(32), engine="gpu")
        eql.Dataloader(files, len(files), decode=decode).warm_up()
    """
    done = run_python(code, tmp_path, DALI_NVIMGCODEC_LOG_LEVEL="5")
    pattern = r"((?:libjpeg_turbo|opencv)\w+) process #"
    return Counter(re.findall(pattern, done.stdout + done.stderr))


@pytest.mark.gpu
def test_no_jpeg_falls_back_to_the_cpu_decoder(tmp_path):
    assert cpu_decoders_at_work(tmp_path) == {"opencv_png_decoder": 1}


if not ON_GPU:

    def test_a_fall_back_to_the_cpu_decoder_would_be_seen(tmp_path):
        expected = {"libjpeg_turbo_decoder": 15, "opencv_png_decoder": 1}
        assert cpu_decoders_at_work(tmp_path) == expected


@pytest.mark.parametrize(
    "options, operator",
    [
        ({}, "image"),
        ({"region_decoding": True, "hw_decoder_load": 0.65}, "image_slice"),
    ],
)
def test_the_decoder_gets_its_settings(options, operator, monkeypatch):
    if ON_GPU and options:
        pytest.skip(RISKY)
    real, given = getattr(dali.fn.decoders, operator), {}

    def spy(files, **arguments):
        given.update(arguments)
        return real(files, **arguments)

    monkeypatch.setattr(dali.fn.decoders, operator, spy)
    decoded([JPEG], images.Resize(4), engine="gpu", decoder_options=options)
    assert given["jpeg_fancy_upsampling"] is False
    assert given["hw_decoder_load"] == options.get("hw_decoder_load", 0)


@pytest.mark.parametrize(
    "options, unused", [({}, "image"), ({"region_decoding": False}, "image_slice")]
)
def test_the_cpu_engine_decodes_regions_by_default(options, unused, monkeypatch):
    monkeypatch.delattr(dali.fn.decoders, unused)
    # For a much smaller output, Pillow would decode at a reduced scale.
    pixels = decoded([JPEG], images.Resize(200), engine="cpu", decoder_options=options)
    assert difference(pixels[0], shown(JPEG)).max() <= 1


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
def test_decoding_whole_images_gives_the_same_pixels(engine, key):
    if ON_GPU and engine == "gpu":
        pytest.skip(RISKY)
    turned = photo(70, 90).getexif()
    turned[0x0112] = 6
    files = [*GOOD.values(), encode(photo(70, 90), exif=turned)]
    files += [encode(photo(70, 90, n), subsampling=n % 3) for n in range(9)]
    views = images.Views(images.RandomResizedCrop(24), images.CenterCrop(9))
    whole, by_region = (
        decoded(files, views, key=key, engine=engine, decoder_options=options)
        for options in ({"region_decoding": False}, {"region_decoding": True})
    )
    assert_same(whole, by_region)


def test_two_batches_are_in_flight_on_every_device(around_run, key):
    together = threading.Barrier(2 * DEVICES, timeout=60)
    around_run(lambda _: contextlib.nullcontext(together.wait()))
    batches = list(sharded_loader(stamped(6 * BATCH))(key))
    assert len(batches) == 6
    for batch in batches:
        assert_stamped(batch)


def test_one_batch_is_decoded_on_all_devices_at_once(around_run, key):
    together = threading.Barrier(DEVICES, timeout=60)
    around_run(lambda _: contextlib.nullcontext(together.wait()))
    assert_stamped(sharded_loader(stamped(BATCH), threads=2).batch(key, 0))


def test_iterators_are_independent_and_share_two_pipelines_a_device(pipelines, key):
    loader = sharded_loader(stamped(8 * BATCH), prefetch=4)
    idle, dropped, first, second = (loader(key, epoch) for epoch in range(4))
    next(dropped)
    dropped.close()
    seen = [[], []]
    for pair in zip(first, second, strict=True):
        for indices, batch in zip(seen, pair, strict=True):
            assert_stamped(batch)
            indices.extend(batch.indices.tolist())
    assert seen[0] != seen[1]
    assert sorted(seen[0]) == sorted(seen[1]) == list(range(8 * BATCH))
    assert_same(list(idle), list(loader(key, 0)))
    assert DEVICES <= len(pipelines) <= 2 * DEVICES
    assert not our_threads()


def test_warming_up_builds_every_pipeline(monkeypatch, key):
    loader = sharded_loader(stamped(4 * BATCH))
    loader.warm_up()
    monkeypatch.delattr(dali.Pipeline, "__init__")
    assert len(list(loader(key))) == 4


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
def test_kept_batches_stay_intact_under_a_slow_step(engine, key):
    decode = images.Decode(images.RandomResizedCrop(64), engine=engine)

    @jax.jit
    def slow(pixels):
        delay = jax.lax.fori_loop(
            0, 200, lambda _, x: jnp.tanh(x @ x), jnp.eye(64) + pixels.mean()
        )
        return pixels.max(axis=(1, 2, 3)) + (delay[0, 0] > 2)

    loader = eql.Dataloader(stamped(200), 4, decode=decode)
    kept = [(batch, slow(batch.data)) for batch in loader(key)]
    assert len(kept) == 50
    for batch, stamps in kept:
        assert (stamps == batch.indices).all()
        assert_stamped(batch)


@pytest.mark.parametrize("fault", [r"\(bad\.jpg\)", "truncated JPEG"])
def test_a_broken_image_is_blamed_after_the_batches_before_it(fault):
    """DALI itself fails on the first of these files, and Pillow on the second."""
    files, bad = stamped(5 * BATCH), 3 * BATCH - 1
    files[bad] = files[bad + 1] = BROKEN[fault]  # the next batch fails too, in flight
    loader = sharded_loader(files, images.Resize(8))
    batches = loader()
    for _ in range(2):
        assert_stamped(next(batches))
    with pytest.raises(ValueError, match=f"of sample {bad}: "):
        next(batches)
    assert not our_threads()
    assert_stamped(loader.batch(None, 4))


def test_skipping_spares_the_other_rows(key):
    files = stamped(4 * BATCH + len(BROKEN))
    files[: len(BROKEN)] = BROKEN.values()
    with pytest.warns(UserWarning, match="skipped"):
        batches = sharded_loader(files, on_error="skip").stream(key, epochs=2)
        kept = jax.device_get(list(batches))
    for batch in kept:
        assert_stamped(batch)
    indices = np.concatenate([batch.indices[batch.valid] for batch in kept])
    assert sorted(indices) == sorted(2 * [*range(len(BROKEN), len(files))])
    assert sorted(batches.stats().skipped) == list(range(len(BROKEN)))


def test_a_graph_that_cannot_be_built_fails_every_time():
    def mistake(image):
        raise KeyError("mine")

    loader = sharded_loader(stamped(4 * BATCH), images.Resize(4), mistake)
    for _ in range(2):
        with pytest.raises(KeyError, match="mine"):
            next(loader())


def test_pillow_s_files_are_decoded_on_the_pool(monkeypatch):
    together, region = threading.Barrier(4, timeout=60), ImageColumn.region

    def waiting(column, row):
        together.wait()
        return region(column, row)

    monkeypatch.setattr(ImageColumn, "region", waiting)
    decode = images.Decode(images.Resize(8), engine="gpu")
    (batch,) = eql.Dataloader(stamped(8, "WEBP"), 8, decode=decode, threads=4)()
    assert_stamped(batch)


@pytest.mark.parametrize(
    "options, each",
    [({}, 8), ({"prefetch": 1}, 16), ({"threads": 6 * DEVICES}, 3)],
    ids=["default", "one in flight", "given"],
)
def test_the_threads_of_a_pipeline(options, each, pipelines, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32 * DEVICES))
    sharded_loader(stamped(BATCH), **options).warm_up()
    assert [pipeline.num_threads for pipeline in pipelines] == [each] * DEVICES


def test_fields_with_their_own_shardings_and_views(key):
    files, rows = stamped(2 * BATCH), by_rows()
    decode = images.Decode(
        images.Views(images.Resize(8), images.RandomResizedCrop(4)),
        images.Normalize(0, 1 / 255, jnp.bfloat16),
        fields={"split": "image", "whole": "image"},
        engine="gpu",
    )
    sharding = {"split": rows, "whole": rows.update(spec=jax.P())}
    data = {"split": files, "whole": files}
    for batch in eql.Dataloader(data, BATCH, decode=decode, sharding=sharding)(key):
        for name, views in batch.data.items():
            for view in views:
                assert view.sharding == sharding[name] and view.dtype == jnp.bfloat16
                assert_stamped(eql.Batch(view, batch.indices, batch.step))


def test_a_second_stage_transfers_nothing_and_launches_only_its_copy(key):
    pixels = np.stack([photo(20, 20, n) for n in range(BATCH)])
    placed = jax.device_put(pixels, by_rows())
    operations = images.RandomResizedCrop(8), images.RandomFlip()
    stage = images.Decode(*operations, engine="gpu")
    stage(placed, key=key)  # its engines are built, and checked
    jax.clear_caches()
    guard = "disallow" if ON_GPU else "allow"  # DALI's CPU memory counts as the host's
    with jax.transfer_guard(guard), compilations() as compiled:
        result = stage(placed, key=key)
    staging = 0 if ON_GPU else 1  # JAX takes no view of the host's memory
    assert len(compiled) == DEVICES + staging and result.sharding == placed.sharding
    # Its draws are those of a loader's first batch.
    assert_same(result, decoded(pixels, *operations, key=key, engine="gpu"))


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_a_second_stage_takes_grey_and_alpha(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 5, channels), "u1")
    result = images.Decode(images.CenterCrop(5), engine="gpu")(pixels)
    assert_same(result, pixels[..., [0, 1, 2] if channels == 4 else [0, 0, 0]])


@pytest.mark.gpu
def test_each_gpu_has_its_own_pipelines(pipelines, key):
    batches = sharded_loader(stamped(BATCH))(key)
    assert next(batches).data.sharding == by_rows()
    ids = {device.local_hardware_id for device in jax.local_devices()}
    assert {pipeline.device_id for pipeline in pipelines} == ids


@pytest.mark.gpu
def test_auto_uses_a_gpu_only_if_the_batches_go_there():
    def engine(device):
        sharding = jax.sharding.SingleDeviceSharding(device)
        decode = images.Decode(images.Resize(4))
        loader = eql.Dataloader([b""], 1, decode=decode, sharding=sharding)
        return loader.stream(epochs=0).stats().engine

    assert engine(jax.devices()[0]) == "gpu"
    assert engine(jax.devices("cpu")[0]) == "cpu"


@pytest.mark.slow
def test_exit_with_batches_in_flight():
    code = f"""{PRELUDE}
        decode = images.Decode(images.Resize(500), engine="gpu")
        pixels = np.zeros((9, 300, 300), "u1")
        batches = eql.Dataloader(pixels, 32, decode=decode, prefetch=4).stream()
        print(next(batches).data.shape)
    """
    done = run_python(code)
    assert done.stdout == "(32, 500, 500, 3)\n" and "Traceback" not in done.stderr


@pytest.mark.slow
def test_exit_waits_for_a_batch_that_outlives_its_iterator():
    code = f"""{PRELUDE}
        import atexit, gc, threading, time
        from nvidia.dali import Pipeline
        eql._core.pool.PATIENCE = 0  # as if the batch took longer than a close waits
        atexit.register(lambda: print("DALI may shut down"))
        running, run = threading.Event(), Pipeline.run

        def slowly(*args, **inputs):
            running.set()
            time.sleep(1)
            outputs = run(*args, **inputs)
            print("finished")
            return outputs

        decode = images.Decode(images.Resize(4), engine="gpu")
        loader = eql.Dataloader(np.zeros((1, 9, 9), "u1"), 1, decode=decode)
        Pipeline.run = slowly  # only now, since building the engine runs one too
        batches = loader()
        running.wait()
        del batches, loader
        gc.collect()
    """
    assert run_python(code).stdout.splitlines() == ["finished", "DALI may shut down"]


RECIPES = {
    "letterbox": [images.Letterbox((24, 32), fill=114)],
    "native crop": [images.RandomCrop(48, fill=9)],
    "scaled crops": [
        images.Views(*[images.RandomCrop(32, scale=(0.5, 2), fill=200)] * 2),
        images.RandomApply(images.ColorJitter(0.4, 0.4, 0.2, 0.1), p=0.8),
        images.RandomApply(images.Grayscale(), images.GaussianBlur()),
        images.RandomApply(images.Solarize(0)),
    ],
}


@pytest.mark.parametrize("name", RECIPES)
def test_crops_that_pad_are_the_cpu_s_also_for_pairs(name, key):
    pairs = [
        {"a": encode(photo(40 + 2 * n, 60, n)), "b": encode(photo(20 + n, 30, n))}
        for n in range(8)
    ]
    fields = {"a": "image", "b": "image"}
    ours, theirs = (
        decoded(pairs, *RECIPES[name], fields=fields, key=key, engine=engine)
        for engine in ("gpu", "cpu")
    )
    for own, other in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        assert difference(own, other).mean(axis=(1, 2, 3)).max() < (4 if ON_GPU else 1)
