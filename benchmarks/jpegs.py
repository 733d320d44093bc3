"""ImageNet JPEGs: a random resized crop to 224, and a flip."""

import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

from .case import Case, Ratio, Skip, consuming, from_torch, streaming

COUNT, BATCH, SIZE = 1024, 64, 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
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
    formats.pack(folder.parent, paths.scratch / "raw", short_side=256, raw=True)
    short = formats.pack(folder.parent, paths.scratch / "short", short_side=256)
    (folder := paths.scratch / "short-jpegs" / "class").mkdir(parents=True)
    for n, contents in enumerate(short["image"]):
        (folder / f"{n}.jpg").write_bytes(contents)


def loader(paths, store="original", engine="auto", sharding=None, normalise=False):
    operations = [images.RandomResizedCrop(SIZE), images.RandomFlip()]
    if normalise:
        operations += [images.Normalize(MEAN, STD), images.ChannelsFirst()]
    decode = images.Decode(*operations, engine=engine)
    return eql.Dataloader(
        paths.scratch / store, BATCH, decode=decode, sharding=sharding
    )


def ours(paths, engine="auto", **options):
    if engine == "auto":
        import nvidia.dali  # noqa: F401  (imports are not timed for the peers either)
    return lambda: streaming(loader(paths, engine=engine, **options))


def _pipeline(paths, folder="jpegs", normalise=False, by_region=True):
    from nvidia.dali import fn, pipeline_def

    on_gpu = jax.default_backend() == "gpu"
    device = "mixed" if on_gpu else "cpu"
    draws = {"random_area": (0.08, 1), "random_aspect_ratio": (3 / 4, 4 / 3)}

    @pipeline_def(
        batch_size=BATCH, num_threads=THREADS, device_id=0 if on_gpu else None
    )
    def graph():
        root = str(paths.scratch / folder)
        data, label = fn.readers.file(file_root=root, shuffle_after_epoch=True)
        if by_region:
            image = fn.decoders.image_random_crop(data, device=device, **draws)
            image = fn.resize(image, size=(SIZE, SIZE))
        else:
            image = fn.decoders.image(data, device=device)
            image = fn.random_resized_crop(image, size=(SIZE, SIZE), **draws)
        flips = fn.random.coin_flip()
        if normalise:
            mean, std = (255 * np.array([MEAN, STD])).tolist()
            image = fn.crop_mirror_normalize(image, mean=mean, std=std, mirror=flips)
        else:
            image = fn.flip(image, horizontal=flips)
        return image, label.gpu() if on_gpu else label

    return graph


def _epochs(pipeline, batch):
    """DALI's queue fills between epochs, off the clock, so it runs as many more."""

    def batches(number):
        free = pipeline.prefetch_queue_depth if number else 0
        return (batch() for _ in range(COUNT // BATCH + free))

    return consuming(batches)


def dali(paths, **options):
    graph = _pipeline(paths, **options)

    def build():
        pipeline = graph()
        return _epochs(
            pipeline,
            lambda: [jax.dlpack.from_dlpack(x.as_tensor()) for x in pipeline.run()],
        )

    return build


def dali_plugin(paths, **options):
    if jax.default_backend() != "gpu":
        raise Skip("compared on a GPU only")
    from nvidia.dali.plugin.jax import DALIGenericIterator

    graph = _pipeline(paths, **options)

    def build():
        pipeline = graph()
        batches = DALIGenericIterator([pipeline], ["image", "label"])
        return _epochs(pipeline, lambda: tuple(next(batches).values()))

    return build


def random_box(width, height, scale=(0.08, 1)):
    for _ in range(10):
        area = width * height * random.uniform(*scale)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if w <= width and h <= height:
            x, y = random.randint(0, width - w), random.randint(0, height - h)
            return x, y, x + w, y + h
    return 0, 0, width, height


def with_pillow(path):
    """What torchvision's RandomResizedCrop and RandomHorizontalFlip ask of Pillow."""
    with Image.open(path) as file:
        image = file.crop(random_box(*file.size))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.array(image), 0


def files_in(folder):
    return sorted(map(str, folder.rglob("*.jpg")))


def entropy_decoding(paths):
    """The floor for whole files: at 1/8 scale, a decoder has little else to do."""
    files = files_in(paths.scratch / "jpegs")
    pool = ThreadPoolExecutor(THREADS)

    def decode(path):
        with Image.open(path) as image:
            image.draft(None, (1, 1))
            image.load()

    return lambda: lambda _: pool.map(decode, files)


def torch_loader(paths, folder="jpegs", normalise=False):
    import torch

    files = files_in(paths.scratch / folder)
    mean, std = 255 * torch.tensor([MEAN, STD])[..., None, None]

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            image, label = with_pillow(files[index])
            if normalise:
                image = torch.from_numpy(image).permute(2, 0, 1).contiguous()
                image = image.float().sub_(mean).div_(std)
            return image, label

    options = {"shuffle": True, "num_workers": THREADS, "persistent_workers": True}
    return lambda: from_torch(torch.utils.data.DataLoader(Photos(), BATCH, **options))


def grain_loader(paths):
    """Threads, since Pillow releases the GIL, and processes start anew each epoch."""
    import grain

    files = files_in(paths.scratch / "jpegs")
    options = grain.ReadOptions(num_threads=THREADS, prefetch_buffer_size=2 * BATCH)

    def batches(number):
        dataset = grain.MapDataset.source(files).shuffle(number).map(with_pillow)
        return iter(dataset.to_iter_dataset(options).batch(BATCH))

    return lambda: consuming(batches)


def spdl_loader(paths):
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    files, labels = files_in(paths.scratch / "jpegs"), np.zeros(BATCH, np.int32)

    try:
        spdl.io.demux_image(files[0])
    except RuntimeError:
        raise Skip("FFmpeg's libraries are not installed") from None

    def decode(path):
        packets = spdl.io.demux_image(path)
        x0, y0, x1, y1 = random_box(packets.width, packets.height)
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


OURS = "eqloader"
PILLOW = "eqloader, Pillow engine"
SHORT = "eqloader, short side 256"
RAW = "eqloader, short side 256, raw"
DALI = "DALI by hand"
PLUGIN = "DALI's JAX iterator"
TORCH = "torch with Pillow"
FLOOR = "decoding whole files at 1/8 scale"
CASES = {
    "jpegs": Case(
        f"{COUNT:,} ImageNet JPEGs, random resized crop to 224 and flip",
        {
            OURS: ours,
            PILLOW: partial(ours, engine="pillow"),
            SHORT: partial(ours, store="short"),
            RAW: partial(ours, store="raw"),
            DALI: dali,
            f"{DALI}, short side 256": partial(dali, folder="short-jpegs"),
            PLUGIN: dali_plugin,
            f"{PLUGIN}, whole images": partial(dali_plugin, by_region=False),
            TORCH: torch_loader,
            f"{TORCH}, short side 256": partial(torch_loader, folder="short-jpegs"),
            "Grain with Pillow": grain_loader,
            "SPDL": spdl_loader,
            FLOOR: entropy_decoding,
        },
        [
            Ratio(OURS, DALI),
            Ratio(OURS, TORCH),
            Ratio(OURS, "Grain with Pillow"),
            Ratio(OURS, "SPDL"),
            Ratio(OURS, FLOOR),
            Ratio(OURS, PLUGIN, on_gpu=True),
            Ratio(OURS, f"{PLUGIN}, whole images", on_gpu=True),
            Ratio(PILLOW, TORCH),
            Ratio(SHORT, f"{DALI}, short side 256"),
            Ratio(SHORT, f"{TORCH}, short side 256"),
            Ratio(RAW, OURS),
        ],
        link_and_pack,
        chart=True,
    ),
    "normalise": Case(
        "The same, normalised and with channels first",
        {
            OURS: partial(ours, normalise=True),
            PILLOW: partial(ours, engine="pillow", normalise=True),
            DALI: partial(dali, normalise=True),
            TORCH: partial(torch_loader, normalise=True),
        },
        [Ratio(OURS, DALI), Ratio(OURS, TORCH), Ratio(PILLOW, TORCH)],
        link_and_pack,
    ),
}
