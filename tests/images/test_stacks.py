"""Masks that follow their boxes, frames that share a draw, and roles that are known."""

import json

import equinox as eqx
import jax
import numpy as np
import pytest
from downloads import DATASETS, JPEGS, save
from helpers import assert_same, bounds, by_rows, decoded, encode, photo

import eqloader as eql
from eqloader import formats, images, transforms

BLOT = np.zeros((8, 8), bool)
BLOT[1:6, 2] = BLOT[2:4, 3:5] = BLOT[0, 7] = True
FRAMES = np.stack([photo(12, 16, seed) for seed in range(6)])


def first_batch(data, size=1, **options):
    loader = eql.Dataloader(data, size, shuffle=False, **options)
    return jax.device_get(loader.batch(jax.random.key(0), 0).data)


@pytest.mark.parametrize(
    "mask",
    [
        {"size": [8, 8], "counts": "a054M20>OC"},  # as pycocotools writes it
        {"size": [8, 8], "counts": [17, 5, 4, 2, 6, 2, 20, 1, 7]},
        [[2, 1, 3, 1, 3, 2, 5, 2, 5, 4, 3, 4, 3, 6, 2, 6], [7, 0, 8, 0, 8, 1, 7, 1]],
    ],
)
def test_coco_s_masks_are_drawn_in_the_output(mask, tmp_path):
    listing = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "blot"}],
        "annotations": [
            {
                "image_id": 1,
                "category_id": 1,
                "bbox": [2, 0, 6, 6],
                "segmentation": mask,
            }
        ],
    }
    files = {"a.png": encode(photo(8, 8), "PNG"), "instances.json": json.dumps(listing)}
    save(folder := tmp_path / "coco", files)
    store = formats.pack(folder, tmp_path / "store")
    decode = images.Decode(images.Resize(16), images.RandomFlip(1))
    ragged = dict.fromkeys(["boxes", "box_labels", "crowd"], eql.Pad(3))
    masks = first_batch(store, decode=decode, ragged=ragged)["masks"]
    assert_same(masks.values[0, 0], BLOT.repeat(2, 0).repeat(2, 1)[:, ::-1])
    assert masks.padding.tolist() == [[False, True, True]]


@pytest.mark.parametrize("module", [images, transforms])
def test_masks_are_lost_with_their_boxes(module):
    boxes = np.float32([[0, 0, 2, 2], [5, 3, 9, 8], [14, 9, 16, 12]])
    masks = np.zeros((3, 12, 16), bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes.astype(int), strict=True):
        mask[y0:y1, x0:x1] = True
    sample = {"image": FRAMES[0], "boxes": boxes, "masks": masks}
    crop = module.RandomCrop(8)
    option = (
        {"decode": images.Decode(crop)} if module is images else {"transform": crop}
    )
    ragged = dict.fromkeys(["boxes", "masks"], eql.Pad(4))
    data = first_batch([sample] * 32, 32, ragged=ragged, **option)
    kept = ~data["boxes"].padding
    assert_same(data["masks"].padding, ~kept)
    assert 0 < kept[:, 0].sum() < 32 and not data["masks"].values[~kept].any()
    found = [bounds(mask).tolist() for mask in data["masks"].values[kept]]
    assert found == data["boxes"].values[kept].tolist()


def test_a_mask_too_few_is_an_error():
    sample = {
        "image": FRAMES[0],
        "boxes": np.ones((2, 4)),
        "masks": np.ones((1, 12, 16)),
    }
    with pytest.raises(ValueError, match="1 masks for 2 boxes"):
        decoded([sample], images.Resize(4))


@pytest.mark.parametrize("form", ["files", "pixels", "grey", "transforms"])
def test_the_frames_of_a_window_get_one_draw(form, tmp_path):
    frames = FRAMES[..., 0] if form == "grey" else FRAMES
    table = {"image": frames, "segments": FRAMES[..., 0] // 64}
    if form == "files":
        table = {n: [encode(x, "PNG") for x in own] for n, own in table.items()}
    store = eql.write_store(tmp_path / "steps", table)
    view = eql.windows(store, 3, 1, groups=np.zeros(6))
    module = images if form in ("files", "pixels") else transforms
    both = [module.RandomCrop(8), module.RandomFlip()]
    options = {"transform": eqx.nn.Sequential(both)}
    if module is images:
        options = {"decode": images.Decode(*both)}
    clips = first_batch(view, 4, **options)
    for step in range(3):
        alone = first_batch(eql.subset(store, slice(step, step + 4)), 4, **options)
        assert_same({name: own[:, step] for name, own in clips.items()}, alone)


@pytest.mark.parametrize("shape", [(4, 12, 16), (20, 12, 12), (6, 12, 16, 3)])
def test_a_stack_of_frames_needs_its_role(shape, key):
    stack = np.arange(np.prod(shape)).astype("u1").reshape(shape)
    with pytest.raises(ValueError, match="'frames'"):
        transforms.RandomFlip(1)(stack, key=key)
    with pytest.raises(TypeError, match="'frames'"):
        decoded(stack[None], images.Resize(4))
    flip = transforms.RandomFlip(1, fields={"": "frames"})
    assert_same(flip(stack, key=key), stack[:, :, ::-1])
    moved = decoded(stack[None], images.Resize(shape[1:3]), fields={"": "frames"})
    assert (moved[0] == stack.reshape(*shape[:3], -1)).all()


@pytest.mark.slow
def test_roles_are_said_once(key):
    sample = {"photo": FRAMES[0], "corners": np.float32([1, 2, 3, 4])}
    fields = {"photo": "image", "corners": "boxes"}
    flip = transforms.RandomFlip(1)
    chain = transforms.Sequential([flip, transforms.ToFloat()], fields=fields)
    assert chain(sample, key=key)["corners"].tolist() == [13, 2, 15, 4]
    sample["image"] = sample.pop("photo")
    fields = {"image": "image", "corners": "boxes"}
    chain = eqx.nn.Sequential([transforms.Resize((12, 32), fields=fields), flip])
    for kind in (eql.Dataloader, eql.ArrayDataloader):
        batch = kind([sample], 1, transform=chain).batch(key, 0)
        assert batch.data["corners"].tolist() == [[26, 2, 30, 4]]
    decode = images.Decode(images.Resize((12, 32)), fields=fields)
    data = first_batch([sample], decode=decode, transform=flip)
    assert data["corners"].tolist() == [[26, 2, 30, 4]]


def test_the_roles_of_another_image_are_not_shared():
    small = transforms.Resize(4, fields={"thumb": "image"})
    chain = transforms.Sequential(iter([small, transforms.RandomFlip(1)]))
    data = first_batch([{"image": FRAMES[0], "thumb": FRAMES[1]}], transform=chain)
    assert_same(data["image"][0], FRAMES[0, :, ::-1])


def test_a_window_of_rows_of_pixels_is_one_image():
    view = eql.windows({"image": FRAMES[0]}, 12)
    data = first_batch(view, transform=transforms.RandomFlip(1))
    assert_same(data["image"][0], FRAMES[0, :, ::-1])


@pytest.mark.parametrize("preprocess", [None, dict])
@pytest.mark.parametrize("side, kept", [("right", [1, 4]), ("left", [4, 9])])
@pytest.mark.parametrize("more", [[], [[0, 0, 0, 0, 0, 0]]])
def test_outlines_survive_users_code_and_truncation(preprocess, side, kept, more):
    sample = {
        "image": FRAMES[0],
        "boxes": np.float32([[0, 0, n, n] for n in (1, 2, 3)]),
        "masks": [[[0, 0, n, 0, n, n, 0, n], *more] for n in (1, 2, 3)],
    }
    data = first_batch(
        [sample],
        preprocess=preprocess,
        ragged={"boxes": eql.Pad(2, truncate=True, side=side)},
        decode=images.Decode(images.Resize((12, 16))),
    )
    assert data["masks"].values.sum(axis=(2, 3)).tolist() == [kept]


def test_transforms_know_a_store_s_joints_and_fill(tmp_path):
    sample = {
        "image": FRAMES[0],
        "segments": np.zeros((12, 16), "u1"),
        "keypoints": np.float32([[1, 1], [4, 2]]),
    }
    metadata = {"joints": ["left_ear", "right_ear"], "label_fill": 9}
    store = eql.write_store(tmp_path / "s", [sample], metadata=metadata)
    chain = transforms.Sequential([transforms.CenterCrop(16), transforms.RandomFlip(1)])
    data = first_batch(store, transform=chain)
    assert data["keypoints"].tolist() == [[[12, 4], [15, 3]]]
    assert np.unique(data["segments"]).tolist() == [0, 9]


def test_voc_pads_with_its_void_class(tmp_path):
    save(folder := tmp_path / "voc", DATASETS["voc-segmentation"])
    packed = formats.pack(folder, tmp_path / "store", split="val")
    for data in (packed, eql.as_source(folder, split="val")):
        assert decoded(data, images.CenterCrop(99))["segments"][0, 0, 0] == 255
        assert (
            decoded(data, images.CenterCrop(99, label_fill=7))["segments"][0, 0, 0] == 7
        )


def test_an_inverted_box_is_an_error_in_transforms(key):
    sample = {"image": FRAMES[0], "boxes": np.float32([[5, 5, 2, 3]])}
    flip = transforms.RandomFlip()
    with pytest.raises(ValueError, match=r"is not \(x0, y0, x1, y1\)"):
        flip(sample, key=key)
    for kind in (eql.Dataloader, eql.ArrayDataloader):
        with pytest.raises(ValueError, match="In sample 0, a box"):
            kind([sample], 8, transform=flip, sharding=by_rows()).batch(key, 0)
    assert np.isnan(jax.jit(flip)(sample, key=key)["boxes"]).all()

    def to_corners(own):
        return own | {"boxes": own["boxes"].at[:, 2:].add(own["boxes"][:, :2])}

    chain = eqx.nn.Sequential([eqx.nn.Lambda(to_corners), transforms.RandomFlip(1)])
    assert first_batch([sample], transform=chain)["boxes"].tolist() == [[[9, 5, 11, 8]]]


@pytest.mark.parametrize("name, why", [("a.png", "mode is RGB"), ("a.jpg", "a JPEG")])
def test_masks_with_no_classes_are_refused_when_packed(name, why, tmp_path):
    mask = encode(photo(8, 8), "PNG" if name == "a.png" else "JPEG")
    save(folder := tmp_path / "set", {"images/a.jpg": JPEGS[0], f"masks/{name}": mask})
    with pytest.raises(ValueError, match=f"{name} is no label map.*{why}.*write_store"):
        formats.pack(folder, tmp_path / "store")
    source = eql.as_source(folder)
    store = eql.write_store(tmp_path / "store", source, preprocess=lambda own: own)
    assert store[0]["segments"] == mask
