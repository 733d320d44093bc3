"""`eql.windows(..., across=False)`."""

import itertools

import h5py
import numpy as np
import pytest
from helpers import assert_same, by_rows

import eqloader as eql

SERIES = [
    {"y": np.arange(n, dtype="f4") + 100 * i, "flag": np.arange(n) % 2, "id": i}
    for i, n in enumerate([6, 3, 0, 2, 8])
]
VOLUMES = [
    np.random.default_rng(0).integers(0, 1000, (*sides, 2), "i2")
    for sides in [(4, 7, 3), (2, 3, 2), (5, 4, 6)]
]


def test_windows_stay_within_each_series(held):
    with pytest.warns(UserWarning, match=r"fits in 2 of the 5 samples.*\[2, 3\]"):
        view = eql.windows(held(SERIES), 3, 2, across=False)
    places = [(0, 0), (0, 2), (1, 0), (4, 0), (4, 2), (4, 4)]
    expected = {
        "y": np.stack([SERIES[i]["y"][at : at + 3] for i, at in places]),
        "flag": np.tile([0, 1, 0], (6, 1)),
        "id": np.array([i for i, _ in places]),
    }
    assert_same(view[:], expected)
    assert_same(view.rows(range(6)), expected["id"])
    assert view.corners([5, -1]).tolist() == [[4], [-1]]
    assert view.too_short.tolist() == [2, 3]


def test_series_of_one_length_beside_a_shorter_field(on_disk):
    series = np.arange(60).reshape(3, 10, 2)
    data = {"y": on_disk(series), "static": np.eye(3)}
    view = eql.windows(data, 4, 3, across=False)
    assert len(view) == 9
    assert_same(view[5], {"y": series[1, 6:], "static": np.eye(3)[1]})


def assert_patches(view, volumes, pick=lambda patch: patch):
    size = (2, 3, 2)
    corners = []
    for number, volume in enumerate(volumes):
        starts = [
            range(0, n - s + 1, 2) for n, s in zip(volume.shape, size, strict=False)
        ]
        corners += [(number, *corner) for corner in itertools.product(*starts)]
    indices = np.arange(len(view))
    assert_same(
        np.column_stack([view.rows(indices), view.corners(indices)]), np.array(corners)
    )
    patches = [volumes[n][z : z + 2, y : y + 3, x : x + 2] for n, z, y, x in corners]
    assert_same(pick(view[:]), np.stack(patches))


def test_patches_of_volumes_on_disk(on_disk):
    scans = [
        {"ct": on_disk(v), "labels": on_disk(v[..., 0]), "age": 40} for v in VOLUMES
    ]
    view = eql.windows(scans, (2, 3, 2), 2, across=False)
    assert_patches(view, VOLUMES, lambda patch: patch["ct"])
    assert_patches(view, [v[..., 0] for v in VOLUMES], lambda patch: patch["labels"])


@pytest.mark.parametrize("shared", [False, True], ids=["all axes vary", "one varies"])
@pytest.mark.parametrize("form", ["list", "store", "files"])
def test_patches(form, shared, tmp_path):
    volumes = [v[:, :3, :2] for v in VOLUMES] if shared else VOLUMES
    data = volumes
    if form == "store":
        data = eql.write_store(tmp_path / "s", volumes)
    if form == "files":
        for number, volume in enumerate(volumes):
            np.save(tmp_path / f"{number}.npy", np.asfortranarray(volume.astype(">i2")))
        data = tmp_path / "*.npy"
    assert_patches(eql.windows(data, (2, 3, 2), (2, 2, 2), across=False), volumes)


def test_only_the_patch_is_read(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for side in (2**14, 2**15):  # terabytes, with no chunk written
            group = file.create_group(str(side))
            group.create_dataset("ct", (side,) * 3, "u1", chunks=(8, 8, 8))
        file["32768/ct"][-1, -1, -1] = 7
        view = eql.windows(list(file.values()), (64, 64, 64), across=False)
        assert len(view) == 256**3 + 512**3
        assert view[-1]["ct"].sum() == 7


def test_golden_order_on_devices_and_resumed(key):
    view = eql.windows([np.arange(5), np.arange(10, 16)], 2, 1, across=False)
    batches = list(eql.Dataloader(view, 4).stream(key, 30))
    assert batches[0].data.tolist() == [[10, 11], [2, 3], [14, 15], [1, 2]]
    for Loader in (eql.Dataloader, eql.ArrayDataloader):
        resumed = Loader(view, 4, sharding=by_rows()).stream(key, 30, start=2)
        assert_same(list(resumed), batches[2:])


@pytest.mark.parametrize(
    "data, length, options, message",
    [
        (VOLUMES, (2, 2), {}, "pass `across=False`"),
        (VOLUMES, (9, 2), {"across": False}, "9 by 2 is longer than all 3 samples"),
        (VOLUMES, (1,) * 5, {"across": False}, "5 or more axes"),
        (VOLUMES, (), {"across": False}, "one for each axis"),
        (VOLUMES, 2, {"across": "no"}, "True or False"),
        ({"a": VOLUMES, "b": VOLUMES[::-1]}, 2, {"across": False}, "must agree"),
    ],
)
def test_mistakes(data, length, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.windows(data, length, **options)
