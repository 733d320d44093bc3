"""One draw moves images, label maps, boxes and keypoints together."""

import equinox as eqx
import jax
import numpy as np
from helpers import bounds, difference
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import ndimage

import eqloader as eql
from eqloader import transforms as T

FIELDS = {
    "photo": "image",
    "segments": "labels",
    "boxes": "boxes",
    "points": "keypoints",
}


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
            T.RandomAffine(40, 0.05, (1.2, 1.4), label_fill=0, fields=FIELDS),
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
    padding = result["boxes"].padding
    assert not padding[:, 0].any()
    assert padding[:, 1].sum() > 10  # the corner's box has mostly left
    assert padding[:, 2].all()
