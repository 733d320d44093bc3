"""The roles `"values"` and `"per_box"`, and pairs of images."""

import io

import jax
import numpy as np
import pytest
import tifffile
from helpers import assert_same, decoded, difference, encode, photo
from PIL import Image

import eqloader as eql
from eqloader import images, transforms

PIXELS = np.asarray(photo(6, 8))
RAMP = np.arange(1, 49).reshape(6, 8)
VALUES = {"image": "image", "depth": "values"}
MAPS = {
    "float TIFF": (np.float32(RAMP / 7), "TIFF"),
    "16-bit PNG": (np.uint16(RAMP * 1000), "PNG"),
    "RGB PNG": (PIXELS, "PNG"),
    "stack": (np.dstack([RAMP % n == 0 for n in range(2, 9)]), None),
    "large integers": (np.int32(RAMP + 2**30), None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
def test_values_are_moved_and_nothing_else(name, key):
    values, kind = MAPS[name]
    sample = {"image": PIXELS, "depth": encode(values, kind) if kind else values}
    right = np.pad(values[:, ::-1], [(1, 1)] + [(0, 0)] * (values.ndim - 1))
    operations = [images.Letterbox(8, fill=9, label_fill=9), images.RandomFlip(1)]
    operations += [
        images.Solarize(),
        images.Normalize(0.5, 0.5),
        images.ChannelsFirst(),
    ]
    assert_same(
        decoded([sample], *operations, fields=VALUES, key=key)["depth"][0], right
    )

    sample = {"image": PIXELS, "depth": values}
    sample = transforms.CenterCrop(8, fill=9, label_fill=9, fields=VALUES)(sample)
    sample = transforms.RandomFlip(1, fields=VALUES)(sample, key=key)
    sample = transforms.Resize(16, fields=VALUES)(sample)
    sample = transforms.Normalize(0.5, 0.5, fields=VALUES)(sample)
    assert_same(sample["depth"], right.repeat(2, 0).repeat(2, 1))


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def test_values_that_pillow_would_change_are_refused():
    page = Image.fromarray(np.uint8(RAMP))
    for file, fault in [
        (encode(page, "TIFF", save_all=True, append_images=[page]), "pages"),
        (encode(page, "PNG", save_all=True, append_images=[page.rotate(180)]), "pages"),
        (tiff(RAMP.astype(">f4"), byteorder=">", compression="zlib"), "swaps"),
        (tiff(np.uint8(RAMP), photometric="miniswhite"), "converts"),
        (
            tiff(np.dstack([PIXELS, page]), photometric="rgb", extrasamples=[0]),
            "channels",
        ),
        (tiff(np.uint16(PIXELS), photometric="rgb"), "16 bits into 8"),
        (tiff(np.float16(RAMP)), "preprocess"),
        (b"P5 8 6 4095\n" + bytes(96), "rescales"),
    ]:
        with pytest.raises(ValueError, match=f"'depth' of sample 0.*{fault}"):
            decoded([{"image": PIXELS, "depth": file}], images.Resize(4), fields=VALUES)


@pytest.mark.filterwarnings("ignore:Cannot decode")
def test_a_skipped_row_has_zeros_of_the_map_s_type():
    depth = encode(np.uint16(RAMP), "PNG")
    rows = [
        {"image": b"junk", "depth": depth},
        {"image": encode(PIXELS), "depth": b"junk"},
    ]
    decode = images.Decode(images.Resize(2), fields=VALUES, on_error="skip")
    for batch in eql.Dataloader(rows, 1, decode=decode)():
        assert_same(batch.data["depth"], np.zeros((1, 2, 2), np.uint16))


BOXES = {"image": "image", "boxes": "boxes", "ids": "per_box"}
SCENE = {
    "image": PIXELS,
    "boxes": np.float32([[0, 0, 1, 1], [3, 2, 5, 4], [7, 5, 8, 6]]),
    "ids": np.array([10, 11, 12]),
}
PADS = {"boxes": eql.Pad(4), "ids": eql.Pad(4)}


@pytest.mark.parametrize("where", ["decode", "transform", "both"])
def test_entries_are_lost_with_their_boxes(where):
    options = {}
    if where != "transform":
        views = images.Views(images.CenterCrop(4), images.CenterCrop(4))
        options["decode"] = images.Decode(views, fields=BOXES)
    if where != "decode":
        options["transform"] = transforms.CenterCrop(2, fields=BOXES)
    data = eql.Dataloader([SCENE], 1, ragged=PADS, **options).batch(None, 0).data
    is_padded = lambda node: isinstance(node, eql.Padded)  # noqa: E731
    for field in jax.tree.leaves((data["boxes"], data["ids"]), is_padded):
        assert field.padding.tolist() == [[True, False, True, True]]
    assert field.values[0, 1] == 11 and field.lengths == 1


def test_entries_that_do_not_match_their_boxes():
    def load(sample, ragged, fields=BOXES):
        decode = images.Decode(images.Resize(4), fields=fields)
        eql.Dataloader([sample], 1, ragged=ragged, decode=decode).batch(None, 0)

    with pytest.raises(ValueError, match="sample 0: it has 2 entries for 3 boxes"):
        load({**SCENE, "ids": np.array([1, 2])}, PADS)
    with pytest.raises(ValueError, match="padded to the same length"):
        load(SCENE, {"boxes": eql.Pad(4)})
    with pytest.raises(ValueError, match="needs one field of boxes"):
        load(SCENE, PADS, {"image": "image", "ids": "per_box"})


def places(height, width):
    """A picture whose colours are its relative coordinates."""
    y, x = (np.indices((height, width)) + 0.5) * 255
    return np.uint8(np.dstack([y / height, x / width, x * 0]).round())


PAIR = {"large": "image", "small": "image"}


@pytest.mark.parametrize(
    "crop", [images.RandomResizedCrop(8), images.RandomCrop(30, scale=(0.5, 2))]
)
@pytest.mark.parametrize("shape", [(144, 192), (101, 135)])
def test_a_pair_gets_the_same_region(crop, shape, key):
    rows = [{"large": places(*shape), "small": places(36, 48)}] * 512
    data = decoded(rows, crop, fields=PAIR, key=key, engine="pillow")
    assert difference(data["large"], data["small"]).mean(axis=(1, 2, 3)).max() < 1


def test_a_pair_of_other_proportions_is_refused(key):
    rows = [{"large": places(40, 40), "small": places(10, 20)}] * 2
    decode = images.Decode(images.RandomResizedCrop(4), fields=PAIR)
    with pytest.raises(ValueError, match=r"sample 0.*differ.*own_crops=True"):
        list(eql.Dataloader(rows, 1, shuffle=False, decode=decode)(key))
    decode = images.Decode(images.RandomResizedCrop(4), fields=PAIR, own_crops=True)
    assert len(list(eql.Dataloader(rows, 1, decode=decode)(key))) == 2
    assert decoded(rows, images.Resize(4), fields=PAIR)["small"].shape == (2, 4, 4, 3)
