"""TFDS's folders and WebDataset's shards, read in place."""

import contextlib
import io
import sys
from functools import partial

import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

from . import jpegs
from .case import Case, Ratio, consuming, from_torch, streaming

# Each dataset's number of samples, and its batch size.
SIZES = {"pngs": (16_384, 256), "floats": (512, 32), "raw": (512, 32)}
SHAPE = (128, 128, 8)
SHARDS = 8


def write_tfds(name, paths):
    import tensorflow_datasets as tfds

    encoding = "bytes" if name == "raw" else "none"
    tensor = tfds.features.Tensor(shape=SHAPE, dtype=np.float32, encoding=encoding)
    features = {
        "image": tfds.features.Image(shape=(32, 32, 3)) if name == "pngs" else tensor,
        "label": tfds.features.ClassLabel(num_classes=10),
    }
    rng = np.random.default_rng(0)

    def image():
        if name != "pngs":
            return rng.normal(size=SHAPE).astype(np.float32)
        coarse = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
        coarse.resize((32, 32)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    samples = ((n, {"image": image(), "label": n % 10}) for n in range(SIZES[name][0]))

    class Made(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "made"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            described = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=described)

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return samples

    config = tfds.download.DownloadConfig(num_shards=SHARDS, try_download_gcs=False)
    builder = Made(data_dir=paths.scratch / "tfds" / name, file_format="array_record")
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=config)


def our_tfds(name, paths):
    import nvidia.dali  # noqa: F401  (imports are not timed for the peers either)

    def build():
        source = eql.as_source(
            paths.scratch / "tfds" / name, cache=paths.scratch / "indexes"
        )
        decode = images.Decode(images.Resize(32)) if name == "pngs" else None
        return streaming(eql.Dataloader(source, SIZES[name][1], decode=decode))

    return build


def grain_tfds(name, threads, workers, paths):
    import grain
    import tensorflow_datasets as tfds
    from absl import flags

    flags.FLAGS.mark_as_parsed()

    def build():
        builder = tfds.builder_from_directory(
            paths.scratch / "tfds" / name / "made/1.0.0"
        )
        samples = grain.MapDataset.source(builder.as_data_source("train"))
        length, size = SIZES[name]
        options = grain.ReadOptions(threads, prefetch_buffer_size=threads)
        endless = samples.shuffle(0).repeat().batch(size).to_iter_dataset(options)
        if workers:
            endless = endless.mp_prefetch(grain.MultiprocessingOptions(workers))
        batches = iter(endless)

        def epoch(_):
            for _ in range(length // size):
                batch = next(batches)
                yield batch["image"], batch["label"]

        return consuming(epoch)

    return build


def tfds_case(name, title):
    peers = {
        "Grain, in the caller": partial(grain_tfds, name, 0, 0),
        "Grain, 2 threads": partial(grain_tfds, name, 2, 0),
        "Grain, 2 workers": partial(grain_tfds, name, 0, 2),
    }
    contenders = {"eqloader": partial(our_tfds, name)} | peers
    ratios = [Ratio("eqloader", peer) for peer in peers]
    return Case(title, contenders, ratios, partial(write_tfds, name), rounds=5)


def write_tars(paths):
    import webdataset

    jpegs.link_and_pack(paths)
    (paths.scratch / "tars").mkdir()
    files = eql.open_store(paths.scratch / "original")["image"]
    for shard in range(SHARDS):
        with webdataset.TarWriter(f"{paths.scratch}/tars/{shard}.tar") as writer:
            for n in range(shard, len(files), SHARDS):
                writer.write({"__key__": str(n), "jpg": files[n], "cls": 0})


def our_tars(paths):
    import nvidia.dali  # noqa: F401

    def build():
        source = eql.as_source(paths.scratch / "tars", cache=paths.scratch / "indexes")
        decode = images.Decode(
            images.RandomResizedCrop(jpegs.SIZE), images.RandomFlip()
        )
        return streaming(eql.Dataloader(source, jpegs.BATCH, decode=decode))

    return build


def their_tars(paths):
    import torch
    import webdataset

    def build():
        urls = f"{paths.scratch}/tars/{{0..{SHARDS - 1}}}.tar"
        samples = webdataset.WebDataset(urls, shardshuffle=SHARDS).shuffle(100)
        samples = samples.map(lambda own: jpegs.with_pillow(io.BytesIO(own["jpg"])))
        options = {"num_workers": 2, "persistent_workers": True}
        return from_torch(torch.utils.data.DataLoader(samples, jpegs.BATCH, **options))

    return build


CASES = {
    "tfds-pngs": tfds_case("pngs", "A TFDS folder of 16,384 PNGs of 32 x 32"),
    "tfds-floats": tfds_case("floats", "A TFDS folder of 512 tensors of 512 kB"),
    "tfds-raw": tfds_case("raw", 'The same, with `encoding="bytes"`'),
    "webdataset": Case(
        f"WebDataset of {jpegs.COUNT:,} ImageNet JPEGs, cropped and flipped",
        {"eqloader": our_tars, "webdataset, 2 workers": their_tars},
        [Ratio("eqloader", "webdataset, 2 workers")],
        write_tars,
    ),
}
