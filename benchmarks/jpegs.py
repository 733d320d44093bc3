"""ImageNet JPEGs: a random resized crop to 224, and a flip. All give uint8 HWC."""

import math
import os
import random
from functools import partial

import jax
import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

from .case import Case, Skip, Target, consuming, from_torch, streaming

COUNT, BATCH, SIZE = 1024, 64, 224
THREADS = os.cpu_count() or 1


def link_and_pack(paths):
    """Repeat the images, if need be, to make an epoch."""
    from eqloader import formats

    if (paths.scratch / "jpegs").exists():
        return
    if not paths.images.is_dir():
        raise Skip("pass --images DIR, with ImageNet's class folders")
    names = eql.as_source(paths.images).names
    (folder := paths.scratch / "jpegs" / "class").mkdir(parents=True)
    for n in range(COUNT):
        (folder / f"{n}.jpg").symlink_to(paths.images / names[n * len(names) // COUNT])
    formats.pack(folder.parent, paths.scratch / "original")
    formats.pack(folder.parent, paths.scratch / "short", short_side=256)


def loader(paths, store="original", engine="auto", sharding=None):
    decode = images.Decode(
        images.RandomResizedCrop(SIZE), images.RandomFlip(), engine=engine
    )
    return eql.Dataloader(
        paths.scratch / store, BATCH, decode=decode, sharding=sharding
    )


def ours(store, engine, paths):
    if engine == "auto":
        import nvidia.dali  # noqa: F401  (imports are not timed for the peers either)
    return lambda: streaming(loader(paths, store, engine))


def _pipeline(paths):
    from nvidia.dali import fn, pipeline_def

    on_gpu = jax.default_backend() == "gpu"
    our_settings = images.Decode(images.Resize(SIZE))._options.gpu_options

    @pipeline_def(
        batch_size=BATCH, num_threads=THREADS, device_id=0 if on_gpu else None
    )
    def graph():
        root = str(paths.scratch / "jpegs")
        data, label = fn.readers.file(file_root=root, shuffle_after_epoch=True)
        image = fn.decoders.image_random_crop(
            data,
            device="mixed" if on_gpu else "cpu",
            random_area=(0.08, 1),
            random_aspect_ratio=(3 / 4, 4 / 3),
            **(our_settings if on_gpu else {}),
        )
        image = fn.resize(image, size=(SIZE, SIZE))
        return fn.flip(
            image, horizontal=fn.random.coin_flip()
        ), label.gpu() if on_gpu else label

    return graph


def _epochs(pipeline, batch):
    """DALI's queue fills between epochs, off the clock, so it runs as many more."""

    def batches(number):
        free = pipeline.prefetch_queue_depth if number else 0
        return (batch() for _ in range(COUNT // BATCH + free))

    return consuming(batches)


def dali(paths):
    graph = _pipeline(paths)

    def build():
        pipeline = graph()
        return _epochs(
            pipeline,
            lambda: [jax.dlpack.from_dlpack(x.as_tensor()) for x in pipeline.run()],
        )

    return build


def dali_plugin(paths):
    if jax.default_backend() != "gpu":
        raise Skip("compared on a GPU only")
    from nvidia.dali.plugin.jax import DALIGenericIterator

    graph = _pipeline(paths)

    def build():
        pipeline = graph()
        batches = DALIGenericIterator([pipeline], ["image", "label"])
        return _epochs(pipeline, lambda: tuple(next(batches).values()))

    return build


def _box(width, height):
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if w <= width and h <= height:
            x, y = random.randint(0, width - w), random.randint(0, height - h)
            return x, y, x + w, y + h
    return 0, 0, width, height


def with_pillow(path):
    """What torchvision's RandomResizedCrop and RandomHorizontalFlip ask of Pillow."""
    with Image.open(path) as file:
        image = file.crop(_box(*file.size))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.array(image), 0


def _files(paths):
    return sorted(map(str, (paths.scratch / "jpegs").rglob("*.jpg")))


def torch_loader(paths):
    import torch

    files = _files(paths)

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            return with_pillow(files[index])

    options = {"shuffle": True, "num_workers": THREADS, "persistent_workers": True}
    return lambda: from_torch(torch.utils.data.DataLoader(Photos(), BATCH, **options))


def grain_loader(paths):
    """Threads, since Pillow releases the GIL, and processes start anew each epoch."""
    import grain

    files = _files(paths)
    options = grain.ReadOptions(num_threads=THREADS, prefetch_buffer_size=2 * BATCH)

    def batches(number):
        dataset = grain.MapDataset.source(files).shuffle(number).map(with_pillow)
        return iter(dataset.to_iter_dataset(options).batch(BATCH))

    return lambda: consuming(batches)


def spdl_loader(paths):
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    files, labels = _files(paths), np.zeros(BATCH, np.int32)

    try:
        spdl.io.demux_image(files[0])
    except RuntimeError:
        raise Skip("FFmpeg's libraries are not installed") from None

    def decode(path):
        packets = spdl.io.demux_image(path)
        x0, y0, x1, y1 = _box(packets.width, packets.height)
        flip = ",hflip" if random.random() < 0.5 else ""
        steps = f"crop={x1 - x0}:{y1 - y0}:{x0}:{y0}"
        steps += f",scale={SIZE}:{SIZE}:flags=bilinear{flip}"
        return spdl.io.decode_packets(packets, filter_desc=f"{steps},format=rgb24")

    def batches(_):
        pipeline = (
            PipelineBuilder()
            .add_source(random.sample(files, len(files)))
            .pipe(decode, concurrency=THREADS)
            .aggregate(BATCH)
            .pipe(lambda frames: spdl.io.to_numpy(spdl.io.convert_frames(frames)))
            .add_sink(2)
            .build(num_threads=THREADS)
        )
        with pipeline.auto_stop():
            yield from ((image, labels) for image in pipeline)

    return lambda: consuming(batches)


SHORT = "eqloader, short side 256"
CASES = {
    "jpegs": Case(
        f"{COUNT:,} ImageNet JPEGs, random resized crop to 224 and flip",
        {
            "eqloader": partial(ours, "original", "auto"),
            SHORT: partial(ours, "short", "auto"),
            "eqloader, Pillow engine": partial(ours, "original", "pillow"),
            "DALI by hand": dali,
            "DALI's JAX iterator": dali_plugin,
            "torch with Pillow": torch_loader,
            "Grain with Pillow": grain_loader,
            "SPDL": spdl_loader,
        },
        [
            Target("eqloader", "DALI by hand", 0.95),
            Target("eqloader", "torch with Pillow", 1.4),
            Target(SHORT, "torch with Pillow", 2.3),
            Target("eqloader, Pillow engine", "torch with Pillow", 1.3),
            Target("eqloader", "Grain with Pillow", None),
            Target("eqloader", "SPDL", None),
            Target("eqloader", "DALI's JAX iterator", 0.95, "gpu"),
        ],
        link_and_pack,
        chart=True,
    )
}
