"""Stand-ins for Fashion-MNIST and ImageNet, with their shapes and their formats."""

import struct

import numpy as np
from PIL import Image


def write_idx(folder):
    """60,000 random images of 28 x 28, and their labels."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    files = {
        "train-images-idx3-ubyte": rng.integers(0, 256, (60_000, 28, 28), np.uint8),
        "train-labels-idx1-ubyte": rng.integers(0, 10, 60_000, np.uint8),
    }
    for name, array in files.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / name).write_bytes(header + array.tobytes())
    return folder


def write_jpegs(folder):
    """100 grainy pictures of 500 x 375, subsampled as a camera's are."""
    (folder / "class").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(100):
        coarse = Image.fromarray(rng.integers(0, 216, (15, 20, 3), np.uint8))
        grain = rng.integers(0, 40, (375, 500, 1), np.uint8)
        picture = Image.fromarray(np.asarray(coarse.resize((500, 375))) + grain)
        picture.save(folder / f"class/{number}.jpg", quality=92, subsampling="4:2:0")
    return folder
