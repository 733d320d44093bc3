"""Packing class folders once, for the ImageNet notebook."""

import tempfile
from pathlib import Path

import jax
import sample_data
from jax.experimental import multihost_utils

import eqloader as eql
from eqloader import formats


def run_for(data):
    """A folder under `runs` that is this dataset's own, or `None` without one."""
    if data is None:
        return None
    return Path("runs", "-".join(Path(data).resolve().parts[1:]))


def train_and_val(data, run, val_labels, key):
    """The two datasets. They are packed into `run`, unless they are there already.

    Args:
        data: Class folders, or `train` and `val` folders of them. With `None`, the
            sample patches.
        run: A folder that all hosts share.
        val_labels: A table that labels the images of a flat `val` folder.
        key: Holds a tenth of the images out, where there is no `val` folder.
    """
    if jax.process_index() == 0:
        _pack(data, run, val_labels)
    multihost_utils.sync_global_devices("packed")

    train = eql.open_store(run / "train")
    if (run / "val").exists():
        return train, eql.open_store(run / "val")
    return eql.split(train, [0.9, 0.1], key=key, stratify="label")


def _pack(data, run, val_labels):
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(data or sample_data.patches(Path(scratch)))
        has_splits = (data / "train").is_dir()
        if not (run / "train").exists():
            formats.pack(data / "train" if has_splits else data, run / "train")
        if has_splits and (data / "val").is_dir() and not (run / "val").exists():
            # The validation set takes its class numbers from the training set.
            formats.pack(
                data / "val", run / "val", labels=val_labels, classes=run / "train"
            )
