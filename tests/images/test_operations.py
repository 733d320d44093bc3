import colorsys
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    assert_same,
    compilations,
    decoded,
    difference,
    encode,
    photo,
    run_python,
)
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from nvidia.dali import Pipeline, fn
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

import eqloader as eql
from eqloader import images, transforms
from eqloader.images._draws import Draws
from eqloader.images._engines import host_resize
from eqloader.images._policies import BRANCHES

engines = pytest.mark.parametrize("engine", ["cpu", "pillow"])
PICTURE = photo(48, 64)
PNG, WHOLE = encode(PICTURE, "PNG"), images.CenterCrop((48, 64))
FILES = [encode(photo(40 + 7 * n, 90 - 5 * n, n)) for n in range(10)]


def seeds(count):
    return np.random.default_rng(0).integers(0, 2**32, (count, 2), np.uint32)


def pillow_center_crop(image, size, short):
    width, height = (short * side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return image.crop((left, top, left + size, top + size))


@engines
def test_center_crop_has_torchvision_s_geometry(imagenet_sample, engine):
    source = eql.as_source(imagenet_sample / "images")
    crops = decoded(source, images.CenterCrop(224, resize=256), engine=engine)["image"]
    errors = []
    for name, crop in zip(source.names, crops, strict=True):
        with Image.open(imagenet_sample / "images" / name) as file:
            image = ImageOps.exif_transpose(file).convert("RGB")
        errors.append(difference(crop, pillow_center_crop(image, 224, 256)).mean())
    assert np.mean(errors) <= 1 and max(errors) <= 2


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


@engines
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_resize_is_antialiased_as_pillow_s(engine, method):
    noise = Image.fromarray(
        np.random.default_rng(0).integers(0, 256, (150, 200, 3), "u1")
    )
    ours = decoded(
        [encode(noise, "PNG"), PNG],
        images.Resize((60, 70), interpolation=method),
        engine=engine,
    )
    for image, result in zip((noise, PICTURE), ours, strict=True):
        assert (
            difference(
                result, image.resize((70, 60), Image.Resampling[method.upper()])
            ).mean()
            < 1
        )


def test_pillow_stands_in_for_the_fast_resizer(monkeypatch):
    crop = images.CenterCrop((20, 30), resize=25, interpolation="bicubic")
    usual = decoded(FILES, crop)
    monkeypatch.setattr(host_resize, "simd", None)
    assert difference(decoded(FILES, crop), usual).max() <= 2


@engines
def test_center_crop_pads_a_small_image(engine):
    (result,) = decoded([PNG], images.CenterCrop((53, 60)), engine=engine)
    assert_same(result, np.asarray(PICTURE.crop((2, -2, 62, 51))))
    (result,) = decoded([PNG], images.CenterCrop(28, resize=24), engine=engine)
    assert difference(result, pillow_center_crop(PICTURE, 28, 24)).max() <= 2


def test_random_resized_crop_has_torchvision_s_distribution():
    def one(rng):  # the published procedure, sample by sample
        for _ in range(10):
            area = 300 * 400 * rng.uniform(0.08, 1)
            ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
            height, width = (
                round(math.sqrt(area / ratio)),
                round(math.sqrt(area * ratio)),
            )
            if height <= 300 and width <= 400:
                return (
                    rng.integers(301 - height),
                    rng.integers(401 - width),
                    height,
                    width,
                )
        return 0, 0, 300, 400

    rng, crop = np.random.default_rng(0), images.RandomResizedCrop(8)
    window = crop._window(np.tile([300, 400], (5000, 1)), Draws(seeds(5000)))
    ours, theirs = np.hstack(window[:2]), np.array([one(rng) for _ in range(5000)])
    assert (stats.ks_2samp(ours, theirs).pvalue > 1e-3).all()
    narrow = crop._window(np.array([[10, 4000], [4000, 10]]), Draws(seeds(2)))
    assert np.hstack(narrow[:2]).tolist() == [[0, 1993, 10, 13], [1993, 0, 13, 10]]


def test_the_engines_share_their_draws(key):
    operations = [
        images.RandomResizedCrop((24, 32)),
        images.RandomFlip(),
        images.RandomFlip(axis="vertical"),
        images.Grayscale(),
        images.Normalize(0.5, 0.5),
        images.ChannelsFirst(),
    ]
    dali, pillow = (
        decoded(FILES, *operations, key=key, engine=e) for e in ("cpu", "pillow")
    )
    assert dali.shape == (10, 1, 24, 32) and difference(dali, pillow).mean() < 0.01


def test_pixels_depend_only_on_the_key_and_the_position(key):
    decode = images.Decode(
        images.RandomResizedCrop(24),
        images.RandomFlip(),
        images.ColorJitter(0.4, 0.4, 0.4, 0.1),
        images.RandAugment(interpolation="bilinear"),
        images.Normalize(0.5, 0.5),
        images.RandomErasing(),
        engine="cpu",
    )

    def pixels(batch_size, threads, start=0):
        loader = eql.Dataloader(
            FILES[:1] * 10, batch_size, decode=decode, threads=threads
        )
        return np.concatenate(
            [np.asarray(b.data)[b.valid] for b in loader.stream(key, 2, start)]
        )

    expected = pixels(10, 1)
    assert_same(pixels(3, 4, start=1), expected[3:])
    assert len(np.unique(expected, axis=0)) == 20


@engines
@pytest.mark.parametrize("axis", ["horizontal", "vertical"])
def test_flip(engine, axis, key):
    results = decoded(
        [PNG] * 100, WHOLE, images.RandomFlip(0.25, axis=axis), key=key, engine=engine
    )
    flipped = (results == np.flip(PICTURE, int(axis == "horizontal"))).all((1, 2, 3))
    assert 12 < flipped.sum() < 38 and (results[~flipped] == PICTURE).all()


@engines
@pytest.mark.parametrize("dtype", ["float32", "float16", jnp.bfloat16])
@pytest.mark.parametrize("first", [False, True])
def test_normalize(engine, dtype, first):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    layout = [images.ChannelsFirst()] * first
    (result,) = decoded(
        [PNG], WHOLE, images.Normalize(mean, std, dtype), *layout, engine=engine
    )
    expected = ((np.asarray(PICTURE) / 255 - mean) / std).transpose(
        (2, 0, 1) if first else (0, 1, 2)
    )
    assert (
        result.dtype == dtype
        and difference(result, expected).max() < 8 * jnp.finfo(dtype).eps
    )


ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
@pytest.mark.parametrize("factor", [0.3, 1.7])
def test_color_jitter_matches_pillow(name, factor, key):
    (result,) = decoded(
        [PNG], WHOLE, images.ColorJitter(**{name: (factor, factor)}), key=key
    )
    assert difference(result, ENHANCERS[name](PICTURE).enhance(factor)).max() <= 2


def test_hue_turns_the_way_hsv_does(key):
    wheel = [colorsys.hsv_to_rgb(hue / 12, 0.4, 180) for hue in range(12)]
    jitter = images.ColorJitter(hue=(0.1, 0.1))
    result = decoded([np.uint8([wheel])], images.CenterCrop((1, 12)), jitter, key=key)
    turns = [
        (colorsys.rgb_to_hsv(*rgb / 255)[0] - n / 12) % 1
        for n, rgb in enumerate(result[0, 0])
    ]
    assert (
        abs(np.mean(turns) - 0.1) < 0.01 and difference(turns, [0.1] * 12).max() < 0.06
    )


@pytest.mark.parametrize("policy", [images.TrivialAugment(), images.RandAugment(1, 19)])
def test_every_change_of_a_policy_matches_pillow(policy, key):
    grain = np.random.default_rng(0).integers(0, 20, (48, 64, 3), "u1")
    picture = Image.fromarray(np.asarray(PICTURE) // 2 + 40 + grain)
    results = decoded([np.asarray(picture)] * 150, WHOLE, policy, key=key)
    keys = eql.Dataloader(
        [0] * 150, 150, shuffle=False, transform=lambda _, key: jax.random.key_data(key)
    )
    drawn = policy._draw(Draws(np.asarray(keys.batch(key, 0).data), 0, 1), (48, 64))
    references = {
        "identity": lambda amount: picture,
        "posterize": lambda amount: ImageOps.posterize(
            picture, int(amount).bit_count()
        ),
        "solarize": lambda amount: ImageOps.solarize(picture, amount),
        "autocontrast": lambda amount: ImageOps.autocontrast(picture),
        "equalize": lambda amount: ImageOps.equalize(picture),
        **{name: enhancer(picture).enhance for name, enhancer in ENHANCERS.items()},
    }
    assert set(drawn["choice"].ravel()) == set(range(len(BRANCHES)))
    for result, (choice,), (amount,), (matrix,) in zip(
        results, *drawn.values(), strict=True
    ):
        name = BRANCHES[choice]
        if name == "warp":
            expected = picture.transform(
                picture.size, Image.Transform.AFFINE, matrix.ravel().tolist()
            )
        else:
            expected = references[name](float(amount))
        assert difference(result, expected).mean() < (
            3 if name == "equalize" else 1.1
        ), name


def test_policy_magnitudes_are_torchvision_s():
    drawn = images.RandAugment(1, 30)._draw(Draws(seeds(3000)), (331, 331))
    matrices = drawn["matrix"][drawn["choice"] == 0].astype(float)
    assert abs(len(matrices) / 3000 - 5 / 14) < 0.03
    assert set(abs(matrices[:, 0, 1]).round(3)) == {0, 0.3, 0.5}  # shear, and sin(30)
    assert 150 in abs(matrices[:, 0, 2])
    assert set(drawn["amount"].astype(float).round(3).ravel()) == {
        0.1,
        1.9,
        0,
        0b11110000,
    }


def test_random_erasing(key):
    erase = images.RandomErasing(0.5, (0.1, 0.2), (2, 3), value=(1, 2, 3))
    results = decoded([np.full((48, 64, 3), 255, "u1")] * 60, WHOLE, erase, key=key)
    holes = [hole for hole in (results == [1, 2, 3]).all(3) if hole.any()]
    assert 18 < len(holes) < 42
    for hole in holes:
        height, width = hole.any(1).sum(), hole.any(0).sum()
        assert hole.sum() == height * width
        assert 0.09 < hole.mean() < 0.22 and 1.8 < height / width < 3.3


def test_custom_operations(key):
    offset = images.Custom(lambda image, u: image + u[1], random=2)
    results = decoded([PNG] * 50, WHOLE, lambda image: fn.flip(image), offset, key=key)
    added = results - np.flip(PICTURE, 1)
    assert np.ptp(added, axis=(1, 2, 3)).max() < 1e-4
    assert stats.kstest(added[:, 0, 0, 0], "uniform").pvalue > 1e-3


@engines
def test_views_and_several_fields(engine, key):
    views = images.Views(
        [images.RandomResizedCrop(16)], images.RandomResizedCrop(16), [images.Resize(8)]
    )
    fields = {"left": "image", "right": "image"}
    data = decoded(
        {"left": FILES, "right": FILES},
        views,
        images.ChannelsFirst(),
        key=key,
        fields=fields,
        engine=engine,
    )
    first, second, small = data["left"]
    assert_same(data["left"], data["right"])
    assert first.shape == second.shape == (10, 3, 16, 16) and (first != second).any()
    assert_same(
        small, decoded(FILES, images.Resize(8), images.ChannelsFirst(), engine=engine)
    )
    alone = decoded(
        FILES,
        images.RandomResizedCrop(16),
        images.ChannelsFirst(),
        key=key,
        engine=engine,
    )
    assert difference(first, alone).mean() < 0.5


@engines
def test_pixels_from_a_store_equal_files(engine, tmp_path, key):
    pictures = [photo(20 + n, 30, n) for n in range(4)]
    store = eql.write_store(tmp_path / "s", [np.asarray(p) for p in pictures])
    files, crop = [encode(p, "PNG") for p in pictures], images.RandomResizedCrop(8)
    assert_same(
        *(decoded(source, crop, key=key, engine=engine) for source in (store, files))
    )


def test_no_copy_on_the_way_in_or_out(tmp_path, monkeypatch):
    store = eql.write_store(tmp_path / "s", FILES)
    loader = eql.Dataloader(
        store, 2, decode=images.Decode(images.Resize(64), engine="cpu")
    )
    mapped, pointers, pipelines = [], [], set()
    file = store._tree._values
    run = Pipeline.run

    def spy(pipeline, images0, **feed):  # passes everything on to the real pipeline
        outputs = run(pipeline, images0=images0, **feed)
        pipelines.add(pipeline)
        if images0.ndim() == 1:
            offsets = [image.data_ptr() - file.ctypes.data for image in images0]
            mapped.extend(0 <= offset < len(file) for offset in offsets)
        else:
            pointers.append(outputs[0].data_ptr())
        return outputs

    monkeypatch.setattr(Pipeline, "run", spy)
    batches = list(loader.stream(epochs=2))
    assert mapped == [True] * 20
    assert len(set(pointers)) == 10
    assert len(pipelines) == 2  # so the same pipelines served both epochs
    if jax.default_backend() == "cpu":
        assert [batch.data.unsafe_buffer_pointer() for batch in batches] == pointers


@pytest.mark.parametrize(
    "operations, message",
    [
        ([], "must fix the size"),
        ([images.RandomFlip()], "must fix the size"),
        ([images.Resize(9), images.CenterCrop(8)], "resize=256"),
        ([WHOLE, images.ChannelsFirst(), images.RandomFlip()], "cannot follow"),
        ([WHOLE, images.Normalize(0, 1), images.ColorJitter(1)], "cannot follow"),
        ([WHOLE, images.Grayscale(), images.Normalize((0, 0, 0), 1)], "1 channels"),
        ([WHOLE, transforms.RandomFlip()], "transform="),
        ([WHOLE, images.RandomFlip], "instances"),
    ],
)
def test_bad_lists_of_operations(operations, message):
    with pytest.raises((TypeError, ValueError), match=message):
        images.Decode(*operations)


def test_other_mistakes():
    with pytest.raises(ValueError, match="`RandomFlip` is random"):
        decoded([PNG], WHOLE, images.RandomFlip())
    with pytest.raises(ValueError, match="fields="):
        decoded({"photo": [PNG]}, WHOLE)
    with pytest.raises(TypeError, match="encoded bytes, or uint8"):
        decoded(["cat.jpg"], WHOLE)
    with pytest.raises(TypeError, match=r"images\.Decode"):
        next(eql.Dataloader([PNG], 1)())


def test_without_dali():
    code = """
        import sys; sys.modules["nvidia.dali"] = None  # as if it were not installed
        import numpy as np, pytest, eqloader as eql
        from eqloader import images

        def load(*operations, **options):
            decode = images.Decode(images.Resize(4), *operations, **options)
            return eql.Dataloader(np.ones((2, 8, 8), "u1"), 2, decode=decode)()

        batches = load()
        assert (next(batches).data == 1).all() and batches.stats().engine == "pillow"
        with pytest.raises(ImportError, match="`ColorJitter`.*`dali` extra"):
            load(images.ColorJitter(0.1))
        with pytest.raises(ImportError, match="`dali` extra"):
            load(engine="cpu")
    """
    run_python(code, JAX_PLATFORMS="cpu")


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
