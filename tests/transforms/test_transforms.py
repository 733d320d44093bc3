import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from helpers import assert_same, bounds, difference, photo
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from PIL import Image, ImageEnhance
from scipy import ndimage

import eqloader as eql
from eqloader import transforms as T

PICTURE = photo(24, 32)
PIXELS = np.asarray(PICTURE)
FIELDS = {
    "photo": "image",
    "segments": "labels",
    "boxes": "boxes",
    "points": "keypoints",
}
DTYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "float16",
    "bfloat16",
    "float32",
]
GEOMETRIC = {
    "flip": lambda **k: T.RandomFlip(**k),
    "crop": lambda **k: T.RandomCrop((20, 30), 2, **k),
    "centre": lambda **k: T.CenterCrop((27, 21), **k),
    "resize": lambda **k: T.Resize((40, 20), interpolation="bicubic", **k),
    "resized crop": lambda **k: T.RandomResizedCrop(28, (0.5, 1), **k),
    "affine": lambda **k: T.RandomAffine(25, 0.1, (0.8, 1.3), 10, **k),
}


def over_keys(transform, sample, count):
    apply = jax.vmap(lambda key: transform(sample, key=key))
    return jax.device_get(jax.jit(apply)(jr.split(jr.key(0), count)))


def extremes(dtype):
    if dtype == "bool":
        return 0, 1
    return (
        (-1000, 1000)
        if "float" in dtype
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )


@pytest.mark.parametrize("name", GEOMETRIC)
def test_the_table_of_dtypes(name, key):
    """Each dtype, at its extremes, gives the float32 result rounded and clamped."""
    pattern = np.kron(np.indices((4, 4)).sum(0) % 2, np.ones((6, 8), int))
    sample = {d: np.array(extremes(d)).astype(d)[pattern] for d in DTYPES}
    sample |= {
        "ones": np.ones(pattern.shape, "f4"),
        "pattern": pattern.astype("f4")[..., None],
    }
    transform = GEOMETRIC[name](fields=dict.fromkeys(sample, "image"))
    result = jax.device_get(jax.jit(transform)(sample, key=key))
    inside, share = (
        result["ones"].astype(float),
        result["pattern"][..., 0].astype(float),
    )
    for dtype in DTYPES:
        low, high = extremes(dtype)
        expected = low * inside + (high - low) * share
        if "float" in dtype:
            slack = 2000 * max(float(jnp.finfo(dtype).eps), 1e-5)
        else:
            expected, slack = expected.clip(low, high), 0.5 + (high - low) * 4e-6
        assert result[dtype].dtype == dtype
        assert difference(result[dtype], expected).max() <= slack, dtype


@pytest.mark.parametrize("name", GEOMETRIC)
def test_label_maps_stay_exact(name, key):
    values = np.int32([2**24 + 1, -(2**31), 2**31 - 1])
    sample = {"x": np.resize(values, (24, 32)), "other": np.arange(3)}
    fill = {"label_fill": -7} if name in ("crop", "centre", "affine") else {}
    result = over_keys(GEOMETRIC[name](fields={"x": "labels"}, **fill), sample, 4)
    assert set(np.unique(result["x"])) == {*values, *fill.values()}
    assert (result["other"] == np.arange(3)).all()


def test_large_integers_survive_interpolation(key):
    image = np.full((8, 8), 2**24 + 1, np.int32)
    assert (T.Resize(13)(image) == 2**24 + 1).all()
    assert (T.RandomAffine(30, fill=2**24 + 1)(image, key=key) == 2**24 + 1).all()


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(16, 96), (64, 32)])  # no centre falls on an edge
def test_resize_matches_pillow(method, size):
    expected = PICTURE.resize(size[::-1], Image.Resampling[method.upper()])
    assert (
        difference(T.Resize(size, interpolation=method)(PIXELS), expected).mean() < 0.3
    )


def test_affine_matches_scipy_and_pillow(key):
    affine = T.RandomAffine((20, 20), scale=(1.2, 1.2), shear=(10, 10), fill=9)
    angle, image = np.radians(20), PIXELS[..., 0].astype("f4")
    rotation = np.array(
        [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    )
    forward = 1.2 * rotation @ [[1, -np.tan(np.radians(10))], [0, 1]]
    inverse, centre = np.linalg.inv(forward)[::-1, ::-1], np.array([11.5, 15.5])
    expected = ndimage.affine_transform(
        image, inverse, centre - inverse @ centre, order=1, mode="grid-constant", cval=9
    )
    assert difference(affine(image, key=key), expected).max() < 0.01
    clockwise = T.RandomAffine((90, 90), interpolation="nearest")(PIXELS, key=key)
    assert_same(clockwise, np.asarray(PICTURE.rotate(-90)))


def test_crops_and_flips_move_whole_pixels():
    image = np.arange(1, 17, dtype="u1").reshape(4, 4)
    padded = np.pad(image, 1, constant_values=99)
    windows = {
        padded[y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(3)
    }
    assert {
        c.tobytes() for c in over_keys(T.RandomCrop(4, 1, fill=99), image, 100)
    } == windows
    flips = over_keys(T.RandomFlip(0.25, axis="vertical"), image, 400)
    flipped = (flips == image[::-1]).all((1, 2))
    assert 70 < flipped.sum() < 130 and (flips[~flipped] == image).all()
    assert_same(
        T.CenterCrop((27, 21))(PIXELS), np.asarray(PICTURE.crop((6, -1, 27, 26)))
    )


def test_random_resized_crop_matches_pillow_at_its_box():
    sample = {"image": PIXELS, "corners": np.float32([[0, 0], [32, 24]])}
    crop = T.RandomResizedCrop(
        16, (0.2, 0.5), fields={"image": "image", "corners": "keypoints"}
    )
    result = over_keys(crop, sample, 30)
    for image, (origin, far) in zip(result["image"], result["corners"], strict=True):
        scale = (far - origin) / [32, 24]
        box = np.rint([*-origin / scale, *(16 - origin) / scale])
        assert 0.18 < np.prod(box[2:] - box[:2]) / (24 * 32) < 0.54
        assert difference(image, PICTURE.resize((16, 16), 2, tuple(box))).max() <= 1


def test_everything_stays_aligned_on_four_devices(key):
    segments = np.zeros((48, 64), np.int32)
    segments[16:30, 22:36] = 2**24 + 1
    sample = {
        "photo": np.dstack([segments > 0] * 3).astype("u1") * 255,
        "segments": segments,
        "boxes": eql.Padded(
            np.float32([[22, 16, 36, 30], [0, 0, 1, 1], [0] * 4]), np.arange(3) > 1
        ),
        "points": np.float32([[29, 23]]),
    }
    augment = eqx.nn.Sequential(
        [
            T.RandomAffine(40, 0.05, (1.2, 1.4), fields=FIELDS),
            T.RandomFlip(fields=FIELDS),
            T.RandomCrop((44, 60), fields=FIELDS),
            T.ChannelsFirst(fields=FIELDS),
        ]
    )
    mesh = jax.make_mesh((4,), ("data",), devices=jax.devices("cpu"))
    data = jax.tree.map(lambda x: np.stack([x] * 16), sample)
    loader = eql.ArrayDataloader(
        data, 16, transform=augment, sharding=NamedSharding(mesh, P("data"))
    )
    result = jax.device_get(eqx.filter_jit(loader.batch)(key, 0).data)
    assert len(np.unique(result["points"], axis=0)) == 16
    for row in range(16):
        region = result["segments"][row] == 2**24 + 1
        assert ((result["photo"][row, 0] > 127) != region).sum() < 10
        assert difference(result["boxes"].values[row, 0], bounds(region)).max() < 1.5
        centre = np.array(ndimage.center_of_mass(region))[::-1] + 0.5
        assert difference(result["points"][row, 0], centre).max() < 0.4
    assert (
        result["boxes"].padding[:, 2].all() and not result["boxes"].padding[:, 0].any()
    )
    assert result["boxes"].padding[:, 1].sum() > 10  # the corner's box has mostly left


@pytest.mark.parametrize(
    "name, enhancer",
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_color_jitter_matches_pillow(name, enhancer, key):
    jitter, expected = (
        T.ColorJitter(**{name: (1.6, 1.6)}),
        enhancer(PICTURE).enhance(1.6),
    )
    assert difference(jitter(PIXELS, key=key), expected).max() <= 2
    assert difference(255 * jitter(PIXELS / 255, key=key), expected).max() <= 2


def test_floats_and_layouts():
    assert_same(T.ToFloat()(np.uint16([[0, 65535]])), np.float32([[0, 1]]))
    normalize = T.Normalize((0.1, 0.2, 0.3), 0.5)
    expected = np.float32((PIXELS / 255 - [0.1, 0.2, 0.3]) / 0.5)
    assert_same(
        [normalize(PIXELS), normalize(T.ToFloat()(PIXELS))], [expected] * 2, atol=1e-5
    )
    assert T.Normalize(0, 1, "bfloat16")(PIXELS).dtype == jnp.bfloat16
    assert T.ChannelsFirst()((np.zeros((3, 5)), 1))[0].shape == (1, 3, 5)
    assert_same(T.ChannelsFirst()(PIXELS), PIXELS.transpose(2, 0, 1))
    assert_same(T.ChannelsLast()(PIXELS.transpose(2, 0, 1)), PIXELS)


def test_x64_changes_no_draw():
    def results():
        flips = over_keys(T.RandomFlip(), np.uint8([[0, 1]]), 32)
        data = {"image": np.arange(8, dtype="f4"), "label": np.arange(8, dtype="i4")}
        batch = eql.Batch(data, np.arange(8, dtype="i4"), np.int32(0))
        return flips, T.Mixup(1.0, 8)(batch, key=jr.key(0)).data["label"] > 0

    expected = results()
    with jax.enable_x64(True):
        assert_same(results(), expected)


def test_cutout():
    holes = over_keys(T.Cutout((4, 6), fill=7), np.zeros((16, 16, 2), "i1"), 200) == 7
    areas = holes[..., 0].sum((1, 2))
    assert (holes[..., 0] == holes[..., 1]).all() and holes.any(0).all()
    assert areas.max() == np.median(areas) == 24 and areas.min() >= 6


@pytest.mark.parametrize("kind", [None, AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    "mixer", [T.Mixup(1, 8), T.CutMix(1, 8, layout="CHW"), T.CutMix(1, 8, layout="HWC")]
)
def test_mixing_never_takes_from_padding(mixer, kind, key):
    data = {
        "image": np.arange(8.0)[:, None, None, None] * np.ones((1, 6, 6, 6)),
        "label": np.arange(8),
    }
    plain = eql.Batch(data, np.int32([0, -1, 2, 3, 4, -1, 6, -1]), np.int32(0))
    batch = jax.device_put(plain)
    if kind:
        rows = NamedSharding(
            jax.make_mesh((4,), ("d",), (kind,), devices=jax.devices("cpu")), P("d")
        )
        batch = jax.device_put(plain, eql.Batch(rows, rows, rows.update(spec=P())))
    mixed = jax.jit(mixer)(batch, key=key)
    assert_same(mixer(batch, key=key), mixed, atol=1e-5)
    if kind:
        assert mixed.data["image"].sharding.is_equivalent_to(rows, 4)
    image, label = (np.asarray(mixed.data[name]) for name in data)
    assert not label[plain.valid][:, plain.padding].any()
    assert ((label[plain.valid] > 0).sum(1) == 2).sum() >= 4
    assert difference(label.sum(1), np.ones(8)).max() < 1e-6
    assert difference(image.mean((1, 2, 3)), label @ np.arange(8)).max() < 1e-4


def test_strict_jax_settings_and_x64(key):
    chain = [make() for make in GEOMETRIC.values()]
    chain += [
        T.ColorJitter(0.1, 0.1, 0.1),
        T.Cutout(4),
        T.Normalize(0.5, 0.5),
        T.ChannelsFirst(),
    ]
    batch = eql.Batch((PIXELS[None], np.int32([0])), np.int32([0]), np.int32(0))
    for x64 in (False, True):
        with (
            jax.enable_x64(x64),
            jax.numpy_dtype_promotion("strict"),
            jax.numpy_rank_promotion("raise"),
        ):
            assert (
                jax.eval_shape(eqx.nn.Sequential(chain), PIXELS, key=key).dtype
                == "float32"
            )
            for mixer in (T.Mixup(1, 2), T.CutMix(1, 2, layout="HWC")):
                assert jax.eval_shape(mixer, batch, key=key).data[0].dtype == "uint8"


@pytest.mark.parametrize(
    "transform, sample, message",
    [
        (T.RandomFlip(), {"x": PIXELS}, "fields="),
        (T.RandomFlip(fields={"y": "image"}), {"x": PIXELS}, "names 'y'"),
        (T.RandomFlip(), PIXELS[None], "jax.vmap"),
        (T.RandomCrop(25), PIXELS, "does not fit"),
        (T.RandomAffine(fill=-1), PIXELS, "does not fit a field of uint8"),
        (
            T.RandomFlip(fields={0: "image", 1: "labels"}),
            (PIXELS, PIXELS[1:]),
            "one height",
        ),
        (T.Normalize((0, 0, 0), 1), PIXELS.T, "must come last"),
        (T.ToFloat(), PIXELS.astype("i4"), "no agreed white"),
        (T.Mixup(1, 2), PIXELS, "train step"),
    ],
)
def test_mistakes(transform, sample, message, key):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(sample, key=key)
