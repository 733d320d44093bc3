"""Label maps, boxes and keypoints move with their image."""

import jax
import numpy as np
import pytest
from helpers import assert_same, bounds, decoded, difference, encode, photo
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from PIL import Image, ImageOps

import eqloader as eql
from eqloader import images

FIELDS = {"photo": "image", "segments": "labels", "boxes": "boxes"}


def scene(n):
    """A red object of class 7 and, in odd scenes, a green one of class 200."""
    labels = np.zeros((60 + 9 * n, 130 - 7 * n), np.uint8)
    labels[5 + n : 30, 8 : 30 + n] = 7
    labels[40:55, 45:70] = 200 * (n % 2)
    pixels = np.dstack([labels == 7, labels == 200, labels == 0]).astype("u1") * 255
    return (
        pixels,
        labels,
        np.float32([bounds(labels == c) for c in (7, 200)[: 1 + n % 2]]),
    )


def palette_png(labels):
    image = Image.fromarray(labels)
    image.putpalette(np.random.default_rng(0).bytes(768))
    return encode(image, "PNG")


def assert_aligned(pixels, labels, boxes, padding):
    assert set(np.unique(labels)) <= {0, 7, 200}
    for channel, label in enumerate((7, 200)):
        assert ((pixels[..., channel] > 127) != (labels == label)).mean() < 0.03
        if (labels == label).any():
            assert not padding[channel]
            assert difference(boxes[channel], bounds(labels == label)).max() <= 0.51
        elif not padding[channel]:
            assert min(boxes[channel, 2:] - boxes[channel, :2]) <= 1


@pytest.mark.parametrize(
    "crop",
    [
        images.RandomResizedCrop((48, 64)),
        images.CenterCrop(64, resize=56, label_fill=0),
        images.Resize(50),
    ],
)
def test_a_voc_style_set(engine, crop, tmp_path, key):
    samples = (
        {
            "photo": encode(pixels, quality=95),
            "segments": palette_png(labels),
            "boxes": boxes,
        }
        for pixels, labels, boxes in map(scene, range(8))
    )
    store = eql.write_store(tmp_path / "voc", samples)
    flips = images.RandomFlip(), images.RandomFlip(axis="vertical")
    loader = eql.Dataloader(
        store,
        8,
        ragged={"boxes": eql.Pad(3)},
        decode=images.Decode(crop, *flips, fields=FIELDS, engine=engine),
        sharding=NamedSharding(jax.make_mesh((jax.device_count(),), ("d",)), P("d")),
    )
    remaining = 0
    for batch in loader.stream(key, epochs=5):
        data = jax.device_get(batch.data)
        for sample in zip(data["photo"], data["segments"], *data["boxes"], strict=True):
            assert_aligned(*sample)
        remaining += data["boxes"].lengths.sum()
    assert (
        remaining < 60 if isinstance(crop, images.RandomResizedCrop) else remaining > 50
    )


def test_16_bit_label_maps_and_keypoints():
    labels = np.uint16([[0, 300], [65535, 7]])
    data = {
        "a": [encode(photo(2, 2))],
        "b": [encode(labels, "PNG")],
        "c": [[[0.5, 1.5, 2]]],
    }
    fields = {"a": "image", "b": "labels", "c": "keypoints"}
    result = decoded(
        data,
        images.Resize((4, 6)),
        images.RandomFlip(1),
        fields=fields,
        key=jax.random.key(0),
    )
    assert_same(result["b"][0], labels[:, ::-1].repeat(2, 0).repeat(3, 1).astype("i4"))
    assert result["c"].tolist() == [[[4.5, 3, 2]]]


def oriented(orientation, frame):
    pixels, labels, boxes = scene(1)
    exif = Image.Exif()
    exif[0x0112] = orientation
    if frame == "upright":
        image = Image.fromarray(labels)
        image.info["exif"] = exif.tobytes()
        labels = np.asarray(ImageOps.exif_transpose(image))
        boxes = np.float32([bounds(labels == c) for c in (7, 200)])
    return {
        "photo": encode(pixels, exif=exif, quality=95),
        "segments": palette_png(labels),
        "boxes": boxes,
    }


@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_exif_never_misaligns(frame):
    def check(orientations, **options):
        samples = [oriented(n, frame) for n in orientations]
        data = decoded(samples, images.Resize(64), fields=FIELDS, **options)
        for sample in zip(data["photo"], data["segments"], data["boxes"], strict=True):
            assert_aligned(*sample, padding=[False, False])

    check(range(1, 9), annotations=frame)
    check([1, 5, 6, 7, 8])  # the label map's shape tells
    with pytest.raises(ValueError, match=r"sample 1.*annotations='stored'"):
        check([1, 3], on_error="skip")
    if frame == "stored":
        check(range(1, 9), exif="ignore")


@pytest.mark.parametrize(
    "segments, message",
    [
        (encode(photo(8, 8), "PNG"), "mode is RGB"),
        (np.zeros((8, 9), "u1"), r"\(8, 9\)"),
    ],
)
def test_bad_label_maps(segments, message):
    data = {
        "photo": [encode(photo(8, 8))],
        "segments": [segments],
        "boxes": np.ones((1, 1, 4)),
    }
    with pytest.raises(ValueError, match=f"'segments' of sample 0.*{message}"):
        decoded(data, images.Resize(4), fields=FIELDS)
    with pytest.warns(UserWarning, match="skipped"):
        assert not decoded(data, images.Resize(4), fields=FIELDS, on_error="skip")[
            "segments"
        ].any()


def test_annotated_images_need_one_size():
    sample = (encode(photo(8, 8)), encode(photo(4, 4)), np.ones((1, 4)))
    with pytest.raises(ValueError, match="one size"):
        decoded([sample], images.Resize(4), fields={0: "image", 1: "image", 2: "boxes"})
