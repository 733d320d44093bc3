"""Annotations follow their image by default, in `Decode` and in `transforms` alike."""

import io
import json

import jax
import numpy as np
import pytest
from downloads import JPEGS, coco_json, save
from helpers import encode
from PIL import Image

import eqloader as eql
from eqloader import images, transforms

IMAGE = np.zeros((8, 8, 3), np.uint8)
RAMP = np.tile(np.arange(8, dtype=np.uint8), (8, 1))
EYES = np.float32([[[6, 2, 2], [3, 2, 1]]])


def first(sample, **options):
    data = eql.Dataloader([sample], 1, **options).batch(jax.random.key(0), 0).data
    return jax.tree.map(lambda column: np.asarray(column[0]), data)


@pytest.fixture(params=["images", "transforms"])
def run(request):
    """Applies the operation of one name, in either module."""

    def run(sample, name, *arguments, **options):
        if request.param == "transforms":
            transform = getattr(transforms, name)(*arguments, **options)
            return first(sample, transform=transform)
        operation = getattr(images, name)(*arguments, **options)
        start = [] if "Crop" in name else [images.Resize(8)]
        return first(sample, decode=images.Decode(*start, operation, engine="pillow"))

    return run


def test_the_usual_names_have_their_roles(run):
    sample = {"image": IMAGE, "segments": RAMP, "boxes": np.float32([[1, 2, 3, 4]])}
    flipped = run(sample, "RandomFlip", 1.0)
    assert (flipped["segments"] == RAMP[:, ::-1]).all()
    assert flipped["boxes"].tolist() == [[5, 2, 7, 4]]


def test_a_map_with_no_role_is_not_left_behind(run):
    with pytest.raises(ValueError, match=r"'depth' has its height and width"):
        run({"image": IMAGE, "depth": RAMP}, "RandomFlip")


def test_padding_invents_no_class(run):
    sample = {"image": IMAGE, "segments": RAMP + 1}
    with pytest.raises(ValueError, match="label_fill=255"):
        run(sample, "CenterCrop", 10)
    assert run(sample, "CenterCrop", 10, label_fill=255)["segments"][0, 0] == 255
    assert run(sample, "CenterCrop", 4)["segments"].min() == 3


def test_a_flip_swaps_the_sides_of_joints(run):
    sample = {"image": IMAGE, "keypoints": EYES}
    with pytest.raises(ValueError, match="pairs="):
        run(sample, "RandomFlip", 1.0)
    flipped = run(sample, "RandomFlip", 1.0, pairs=[(0, 1)])["keypoints"]
    assert flipped.tolist() == [[[5, 2, 1], [2, 2, 2]]]
    kept = run(sample, "RandomFlip", 1e-9, pairs=[(0, 1)])["keypoints"]
    assert kept.tolist() == EYES.tolist()


def test_a_joint_that_is_cropped_out_is_not_visible(run):
    sample = {"image": IMAGE, "keypoints": np.float32([[[7, 4, 2], [4, 4, 2]]])}
    assert run(sample, "CenterCrop", 4)["keypoints"][0, :, 2].tolist() == [0, 2]


def test_normalize_does_not_scale_twice(run):
    with pytest.raises(ValueError, match="`std` are on the scale"):
        run({"image": IMAGE}, "Normalize", 0, 255)


def test_coco_s_names_pair_its_joints_and_its_labels_follow_its_boxes(tmp_path):
    whole = json.loads(coco_json([0]))
    whole["categories"][0]["keypoints"] = ["left_eye", "nose", "right_eye"]
    whole["annotations"][0]["keypoints"] = [30, 9, 2, 20, 9, 2, 15, 9, 1]
    save(tmp_path, {"0.jpg": JPEGS[0], "a.json": json.dumps(whole)})
    names = ["boxes", "box_labels", "keypoints"]
    source = eql.as_source(tmp_path, fields=["image", *names])
    flip = images.RandomApply(images.RandomFlip(1.0), p=1.0)
    decode = images.Decode(images.CenterCrop(30), flip)
    ragged = dict.fromkeys(names, eql.Pad(2))
    loader = eql.Dataloader(source, 1, ragged=ragged, decode=decode)
    data = loader.batch(jax.random.key(0), 0).data
    assert data["keypoints"].values[0, 0].tolist() == [
        [20, 9, 1],
        [15, 9, 2],
        [5, 9, 2],
    ]
    assert data["box_labels"].padding.tolist() == [[True, False]]


def test_channels_first_is_not_flipped_upside_down():
    with pytest.raises(ValueError, match="start with `ChannelsLast`"):
        first(np.zeros((3, 8, 8)), transform=transforms.RandomFlip())


def test_grey_levels_that_were_saved_as_colours_are_classes():
    sample = {"image": IMAGE, "segments": encode(np.dstack([RAMP] * 3), "PNG")}
    assert (
        first(sample, decode=images.Decode(images.Resize(8)))["segments"] == RAMP
    ).all()


def tiff_stack():
    pages = [Image.new("L", (8, 8), level) for level in range(2)]
    pages[0].save(file := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:])
    return file.getvalue()


@pytest.mark.parametrize(
    "fields, message",
    [
        (
            {"boxes": np.float32([[5, 3, 2, 2]])},
            r"the box \[5.0, 3.0, 2.0, 2.0\] is not",
        ),
        ({"segments": encode(RAMP)}, "it is a JPEG"),
        ({"segments": tiff_stack()}, "several pages"),
        ({"image": tiff_stack()}, "several pages"),
    ],
)
def test_what_would_be_garbled_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        first({"image": IMAGE} | fields, decode=images.Decode(images.Resize(8)))


def test_each_view_s_boxes_follow_a_later_transform():
    views = images.Decode(images.Views([images.Resize(8)], [images.Resize(8)]))
    sample = {"image": IMAGE, "boxes": np.float32([[1, 2, 3, 4]])}
    boxes = first(sample, decode=views, transform=transforms.RandomFlip(1))["boxes"]
    assert [own.tolist() for own in boxes] == [[[5, 2, 7, 4]]] * 2


@pytest.mark.parametrize("ragged", [None, {"keypoints": eql.Pad(3)}])
def test_each_flip_has_its_own_pairs(ragged):
    upend = images.RandomFlip(1, axis="vertical", pairs=[])
    decode = images.Decode(
        images.Resize(8), upend, images.RandomFlip(1, pairs=[(0, 1)])
    )
    moved = first({"image": IMAGE, "keypoints": EYES[0]}, decode=decode, ragged=ragged)
    assert jax.tree.leaves(moved["keypoints"])[0][:2].tolist() == [[5, 6, 1], [2, 6, 2]]


def test_a_joint_on_the_edge_stays_visible():
    sample = {"image": np.zeros((21, 21), "u1"), "keypoints": np.float32([[21, 9, 2]])}
    decode = images.Decode(images.Resize(24), images.RandomFlip(1))
    assert first(sample, decode=decode)["keypoints"][0, 2] == 2


def test_boxes_of_another_shape_are_not_left_behind(run):
    with pytest.raises(ValueError, match="last axis of boxes"):
        run({"image": IMAGE, "boxes": np.zeros((1, 5))}, "RandomFlip")
