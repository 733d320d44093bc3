"""Crops of sounds and clips of videos, against torch's loader."""

import itertools
import random
from functools import partial

import numpy as np
from PIL import Image

import eqloader as eql
from eqloader import images

from . import jpegs
from .case import Case, Ratio, Skip, consuming, from_torch

SOUNDS, VIDEOS = 512, 128
BATCH = 16
DISTINCT = 8  # files, which are repeated
RATE, FRAMES, FPS, SIZE = 16_000, 16, 15, 112


def repeated(folder, suffix, count):
    for n in range(DISTINCT, count):
        (folder / f"{n}{suffix}").symlink_to(folder / f"{n % DISTINCT}{suffix}")


def write_sounds(paths):
    """Stereo at 44.1 kHz: some tones, and quiet noise."""
    import soundfile

    (folder := paths.scratch / "sounds" / "class").mkdir(parents=True)
    rng = np.random.default_rng(0)
    times = np.arange(30 * 44_100)[:, None] / 44_100
    for n in range(DISTINCT):
        tones = sum(np.sin(times * rng.uniform(300, 9000, 2)) for _ in range(6))
        soundfile.write(
            folder / f"{n}.flac", tones / 12 + rng.normal(0, 0.003, tones.shape), 44_100
        )
    repeated(folder, ".flac", SOUNDS)


def write_videos(name, options, paths):
    """A pan over a grainy photograph, of 340 x 256 at 30 fps."""
    import av

    if not paths.images.is_dir():
        raise Skip("pass --images DIR, with ImageNet's class folders")
    (folder := paths.scratch / name / "class").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for n, path in enumerate(sorted(paths.images.rglob("*.JPEG"))[:DISTINCT]):
        photo = np.asarray(Image.open(path).convert("RGB").resize((640, 480)))
        with av.open(folder / f"{n}.mp4", "w") as file:
            stream = file.add_stream("libx264", 30, options, width=340, height=256)
            for step in range(300):
                pixels = photo[step // 2 :, step:][:256, :340] * 0.95
                pixels = np.uint8(pixels + rng.uniform(0, 12, (256, 340, 1)))
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            file.mux(stream.encode())
    repeated(folder, ".mp4", VIDEOS)


def ours(folder, field, make_decode, paths):
    import jax

    def build():
        loader = eql.Dataloader(paths.scratch / folder, BATCH, decode=make_decode())
        key = jax.random.key(0)
        return consuming(
            lambda n: ((b.data[field].values, b.data["label"]) for b in loader(key, n))
        )

    return build


def our_sounds():
    from eqloader import audio

    return audio.Decode(rate=RATE, seconds=5.0, crop="random")


def our_videos():
    from eqloader import video

    crop = images.RandomResizedCrop(SIZE)
    return video.Decode(crop, frames=FRAMES, fps=FPS, crop="random")


def sound_crop(seeks, path):
    import soundfile
    import soxr

    with soundfile.SoundFile(path) as file:
        count = 5 * file.samplerate
        start = random.randrange(file.frames - count)
        file.seek(start if seeks else 0)
        wave = file.read(count if seeks else -1, "float32")
    wave = wave if seeks else wave[start : start + count]
    return soxr.resample((wave[:, 0] + wave[:, 1]) / 2, file.samplerate, RATE)


def video_clip(seeks, path):
    import av

    first = random.randrange(300 - 2 * FRAMES)
    converter = av.video.reformatter.VideoReformatter()
    with av.open(path) as file:
        stream = file.streams.video[0]
        stream.codec_context.thread_count = 1
        if seeks:
            file.seek(int(first / 30 / stream.time_base), stream=stream)
        frames = file.decode(stream) if seeks else list(file.decode(stream))
        frames = (frame for frame in frames if frame.time > (first - 0.5) / 30)
        box = jpegs.random_box(stream.codec_context.width, stream.codec_context.height)
        clip = []
        for frame in itertools.islice(frames, 0, 2 * FRAMES - 1, 2):
            rgb = converter.reformat(frame, format="rgb24", threads=1)
            image = Image.fromarray(rgb.to_ndarray())
            clip.append(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box))
    return np.stack(clip)


def with_torch(folder, load, paths):
    import torch

    files = sorted(map(str, (paths.scratch / folder / "class").iterdir()))

    class Clips(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            return load(files[index]), 0

    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    return lambda: from_torch(torch.utils.data.DataLoader(Clips(), BATCH, **options))


def case(title, folder, field, decode, load, prepare):
    peers = {
        "torch, decoding whole files": partial(
            with_torch, folder, partial(load, False)
        ),
        "torch, seeking": partial(with_torch, folder, partial(load, True)),
    }
    contenders = {"eqloader": partial(ours, folder, field, decode)} | peers
    return Case(title, contenders, [Ratio("eqloader", x) for x in peers], prepare, 5)


CASES = {
    "sounds": case(
        f"5 s from each of {SOUNDS} FLAC files of 30 s, to 16 kHz",
        "sounds",
        "audio",
        our_sounds,
        sound_crop,
        write_sounds,
    ),
    "videos": case(
        f"16 frames from each of {VIDEOS} H.264 files of 10 s, cropped to 112",
        "videos",
        "video",
        our_videos,
        video_clip,
        partial(write_videos, "videos", {"g": "30"}),
    ),
    "videos-sparse": case(
        "The same, with x264's default of a key frame in 250, and not one in 30",
        "sparse",
        "video",
        our_videos,
        video_clip,
        partial(write_videos, "sparse", {}),
    ),
}
