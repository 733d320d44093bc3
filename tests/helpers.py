"""What several test modules share."""

import contextlib
import io
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

ROOT = Path(__file__).parents[1]


def python_command(code, *args):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]


def run_python(code, *args, timeout=240, check=True, **env):
    """Run code in a new interpreter."""
    done = subprocess.run(
        python_command(code, *args),
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **env},
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


@contextlib.contextmanager
def compilations():
    """Yield a list that grows with each XLA compilation, even one found on disk."""
    events = []

    def listen(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def assert_same(actual, expected, atol=0):
    """Two pytrees have the same structure, dtypes and values."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        if atol:
            np.testing.assert_allclose(a, b, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def photo(height, width, seed=0):
    """A smooth, colourful picture with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, format="JPEG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


class Logged:
    """A dataset of the numbers below `length`, which notes what is read."""

    def __init__(self, length, on_read=lambda index: None):
        self.length, self.on_read, self.read = length, on_read, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.read.append(index)
        self.on_read(index)
        return index


def decoded(source, *operations, key=None, engine="cpu", **options):
    """The data of one batch that holds the whole source, in order."""
    decode = images.Decode(*operations, engine=engine, **options)
    loader = eql.Dataloader(
        source, len(eql.as_source(source)), shuffle=False, decode=decode
    )
    return jax.device_get(loader.batch(key, 0).data)


def difference(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b, float))


def bounds(flags):
    """The `(x0, y0, x1, y1)` box around the True pixels."""
    ys, xs = np.nonzero(flags)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


EVERYTHING = (
    images.Views(
        [
            images.RandomResizedCrop(32),
            images.ColorJitter(0.2, 0.2, 0.2, 0.1),
            images.RandomFlip(),
        ],
        [images.CenterCrop(32, resize=28), images.TrivialAugment(), images.Grayscale()],
        [
            images.Resize(32, interpolation="bicubic"),
            images.Normalize(0.5, 0.5),
            images.RandomErasing(),
        ],
    ),
    images.ChannelsFirst(),
)


def our_threads():
    """Those that this test has started. An earlier one may have left a stuck thread."""
    ours = [t for t in threading.enumerate() if t.name.startswith("eqloader")]
    return [thread for thread in ours if not hasattr(thread, "is_from_earlier_test")]


def by_rows():
    """The sharding that splits rows over every device."""
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    return jax.NamedSharding(mesh, jax.P("data"))
