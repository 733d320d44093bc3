"""Each frame is the very one that a full decode shows at its time."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from clip_files import all_frames, chirp, copied, film, picture, sound
from downloads import save
from helpers import assert_same, by_rows, encode
from PIL import Image

import eqloader as eql
from eqloader import audio, formats, images, video
from eqloader._media.films import open_film

AS_IT_IS = images.Resize((32, 48))
UNEVEN = np.cumsum([0, *np.random.default_rng(0).choice([15, 40, 110], 59)]).tolist()
B_FRAMES = {"bf": "3", "x264-params": "b-adapt=0:scenecut=0"}
# With its defaults, the encoder writes past its buffers for frames this small.
TINY_X265 = "log-level=none:ctu=16:cutree=0:aq-mode=0"
KINDS = {
    "B-frames": {"options": B_FRAMES},
    "open groups": {
        "options": {"bf": "3", "x264-params": "b-adapt=0:open-gop=1:scenecut=0"}
    },
    "intra refresh": {"options": {"x264-params": "intra-refresh=1:bframes=0"}},
    "a varying rate": {"times": UNEVEN, "options": B_FRAMES},
    "a late start": {"times": [3000 + 40 * n for n in range(60)], "format": "matroska"},
    "HEVC": {"codec": "libx265", "options": {"x265-params": TINY_X265}},
    "VP9": {"format": "webm", "codec": "libvpx-vp9"},
    "VP8 at a varying rate": {"format": "webm", "codec": "libvpx", "times": UNEVEN},
    "a recording": {"format": "webm", "codec": "libvpx", "muxer": {"live": "1"}},
    "AVI": {"format": "avi", "codec": "mpeg4"},
    "AVI with B-frames": {"format": "avi", "codec": "mpeg4", "options": {"bf": "2"}},
    "AVI of H.264": {"format": "avi", "options": B_FRAMES},
    "AVI of H.264 in order": {"format": "avi", "options": {"bf": "0"}},
    "MJPEG": {"format": "avi", "codec": "mjpeg"},
    "a transport stream": {"format": "mpegts", "options": B_FRAMES},
}


def loaded(files, *operations, key=None, **options):
    decode = video.Decode(*operations or [AS_IT_IS], **options)
    loader = eql.Dataloader({"video": files}, len(files), decode=decode, shuffle=False)
    return loader.batch(key, 0).data["video"]


@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_those_of_a_full_decode(kind, key):
    file = film(**KINDS[kind])
    frames, times = all_frames(file)
    if "AVI" in kind:
        times = np.arange(60) / 25

    def shown_at(wanted):
        return frames[times.searchsorted(wanted + 6e-4, "right") - 1]

    steps = np.arange(8) / 15
    assert_same(
        loaded([file], frames=8, fps=15, crop="start").values[0], shown_at(steps)
    )
    candidates = np.stack([shown_at(start + steps) for start in np.arange(0, 3, 0.001)])
    clips = np.asarray(
        loaded([file] * 12, key=key, frames=8, fps=15, crop="random").values
    )
    for clip in clips:
        is_alike = (candidates[:, :, 4] == clip[:, 4]).all(axis=(1, 2, 3))
        assert (candidates[is_alike] == clip).all(axis=(1, 2, 3, 4)).any()
    assert len({clip.tobytes() for clip in clips}) > 6
    if "varying" not in kind:
        spread = loaded([file], frames=5, crop="spread").values[0]
        assert_same(spread, frames[[6, 18, 30, 42, 54]])
        several = loaded([file], frames=10, clips=3)
        assert_same(several.values[0], frames[np.add.outer([0, 25, 50], range(10))])
        assert not several.padding.any()


@pytest.mark.parametrize("format", ["mpegts", "matroska", "mp4"])
def test_a_video_cut_between_key_frames_starts_at_the_next(format):
    whole = film(100, options={"x264-params": "scenecut=0"}, audio="aac")
    decode = [
        video.Decode(AS_IT_IS, frames=100, fps=25, crop="start"),
        audio.Decode(rate=16_000),
    ]
    data = {"video": [copied(whole, format, first=3)]}
    batch = eql.Dataloader(data, 1, decode=decode).batch(None, 0).data
    assert batch["video"].lengths == (87 if format == "mp4" else 88)  # as it states
    assert_same(batch["video"].values[0, :87], all_frames(whole)[0][12:99])
    wide = chirp(4.0, 16_000)[640 * 12 - 16 :, 0][: 8000 + 32]
    heard = batch["audio"].values[0, :8000]
    assert np.correlate(wide, heard).max() > 0.97 * 8000 * 0.125


@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_an_avi_s_empty_frames_take_time(b_frames):
    """FFmpeg puts one after each frame, when it copies a stream into an AVI."""
    whole = film(codec="mpeg4", options={"bf": b_frames})
    file = copied(whole, "avi", tick=Fraction(1, 50))
    for options in ({}, {"fps": 25}):
        found = loaded([file], frames=50, crop="start", **options)
        assert_same(found.values[0], all_frames(whole)[0][:50])


def test_an_avi_s_opening_gap_takes_time():
    """A cut leaves one, and the sound goes on through it."""
    times = [0, *range(480, 2000, 40)]
    whole = film(39, codec="mpeg4", times=times, options={"bf": "2"})
    found = loaded([copied(whole, "avi", tick=Fraction(1, 25))], frames=5, clips=2)
    assert_same(found.values[0, 1], all_frames(whole)[0][-5:])


def test_a_gif():
    first, *others = (Image.fromarray(picture(number)) for number in range(9))
    first.save(
        file := io.BytesIO(), "GIF", append_images=others, save_all=True, duration=40
    )
    found = loaded([file.getvalue()], frames=3, fps=25, crop="center")
    assert_same(found.values[0], np.stack([picture(number) for number in (3, 4, 5)]))


def test_far_frames_are_sought():
    file = film(900)
    assert_same(
        loaded([file], frames=3, crop="spread").values[0],
        all_frames(file)[0][[150, 450, 750]],
    )


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_rotated_video_is_upright(rotation):
    file = film(3, rotation=rotation)
    expected = np.rot90(all_frames(file)[0], rotation // 90, axes=(1, 2))
    assert_same(
        loaded([file], images.Resize(expected.shape[1:3]), frames=3).values[0], expected
    )


def test_a_short_clip_is_padded_and_flagged():
    file = film(5)
    found = loaded([file], frames=8, fps=25)
    assert found.padding[0].tolist() == [False] * 5 + [True] * 3
    assert_same(found.values[0], all_frames(file)[0][[0, 1, 2, 3, 4, 4, 4, 4]])


def test_a_clip_has_the_one_draw_that_its_frames_get_as_images(key):
    file = film(4)
    frames, _ = all_frames(file)
    operations = [
        images.RandomResizedCrop(16),
        images.RandomFlip(),
        images.ColorJitter(0.4, 0.4, 0.4),
        images.Normalize(0.5, 0.2),
        images.ChannelsFirst(),
    ]
    stacks = images.Decode(*operations, fields={"video": "frames"}, engine="pillow")
    expected = eql.Dataloader(
        {"video": np.stack([frames] * 4)}, 4, decode=stacks
    ).batch(key, 0)
    pngs = [encode(Image.fromarray(frame), "PNG") for frame in frames]
    for clip in (file, pngs, frames):
        decode = video.Decode(*operations, frames=4)
        loader = eql.Dataloader(
            [{"video": clip}] * 4, 4, decode=decode, sharding=by_rows()
        )
        assert_same(loader.batch(key, 0).data["video"].values, expected.data["video"])
    assert eql.show(loader.batch(key, 0), layout="CHW").width > 448


@pytest.mark.parametrize(
    "options",
    [{"audio": "aac"}, {"audio": "libopus", "format": "webm", "codec": "libvpx"}, {}],
)
def test_sound_and_pictures_cover_the_same_seconds(options, key):
    file = film(100, **options)
    data = {"video": [file] * 6} | ({} if options else {"audio": [sound(4.0)] * 6})
    decode = [
        video.Decode(AS_IT_IS, frames=5, fps=10, crop="random"),
        audio.Decode(rate=16_000),
    ]
    batch = eql.Dataloader(data, 6, decode=decode).batch(key, 0).data
    frames, wave = all_frames(file)[0], chirp(4.0, 16_000)[:, 0]
    for pixels, heard in zip(batch["video"].values, batch["audio"].values, strict=True):
        (number,) = np.flatnonzero(
            (frames == np.asarray(pixels[0])).all(axis=(1, 2, 3))
        )
        wide = np.pad(wave, 16)[640 * number :][: 8000 + 32]  # WebM rounds to 1 ms
        assert np.correlate(wide, heard).max() > 0.97 * 8000 * 0.125


def damaged(file):
    """The end of the first frame's data is overwritten."""
    with av.open(io.BytesIO(file)) as container:
        packet = next(container.demux())
        end = packet.pos + packet.size
    return file[: end - 20] + b"\xff" * 20 + file[end:]


BROKEN = {
    "format is not known": (b"<html>", {}),
    "has no video": (sound(format="OGG"), {}),
    "is damaged": (damaged(film(12)), {"crop": "start"}),
    "frames that it states": (film(200, "avi", "mpeg4")[:12_000], {}),
    "max_seconds": (film(60), {"max_seconds": 2}),
    "ends before": (film(200, "matroska")[:5000], {"crop": "spread"}),
}


@pytest.mark.parametrize("reason", BROKEN)
def test_a_broken_file_is_named_or_skipped(reason):
    file, options = BROKEN[reason]
    with pytest.raises(ValueError, match=f"'video' of sample 1: .*{reason}"):
        loaded([film(5), file], frames=4, **options)
    with pytest.warns(UserWarning, match="sample 1"):
        found = loaded([film(5), file], frames=4, on_error="skip", **options)
    assert found.lengths.tolist() == [4, 0]


def test_a_playlist_opens_no_other_file(tmp_path):
    save(tmp_path, {"a.mp4": film(5), "list.mp4": "ffconcat version 1.0\nfile a.mp4\n"})
    with pytest.raises(ValueError, match="format is not known"):
        eql.Dataloader(tmp_path, 2, decode=video.Decode(AS_IT_IS, frames=2)).batch(
            None, 0
        )


def test_class_folders_of_videos(tmp_path):
    files = {
        "train/run/a.mp4": film(25),
        "train/sit/b.webm": film(50, "webm", "libvpx"),
    }
    save(tmp_path / "d", files | {"val/sit/c.avi": film(5, "avi", "mpeg4")})
    assert eql.as_source(tmp_path / "d", split="val")["label"].tolist() == [1]
    for source in (
        eql.as_source(tmp_path / "d", split="train"),
        formats.pack(tmp_path / "d", tmp_path / "s", split="train"),
    ):
        batch = eql.Dataloader(
            source, 2, decode=video.Decode(AS_IT_IS, frames=2, crop="start")
        ).batch(None, 0)
        assert_same(
            batch.data["video"].values[1], all_frames(files["train/sit/b.webm"])[0][:2]
        )
        assert source.classes == ["run", "sit"] and eql.show(source).width > 448


@pytest.mark.parametrize(
    ("data", "options", "sounds", "message"),
    [
        ({"video": [film(2)]}, {"max_pixels": 100}, None, "48 x 32 exceed"),
        (
            {"video": [film(2)], "boxes": np.ones((1, 4))},
            {},
            None,
            "leave field 'boxes'",
        ),
        ([{"video": picture(0)[None]}], {"fps": 5}, None, "Leave `fps` out"),
        ({"video": [film(2)]}, {"fps": 5, "crop": "spread"}, None, "Leave `fps` out"),
        ({"video": [film(2)]}, {}, {}, "an `fps`"),
        ({"video": [film(2)]}, {"fps": 4}, {"seconds": 3.0}, "cover 0.5 s"),
    ],
)
def test_mistakes(data, options, sounds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        decode = [video.Decode(AS_IT_IS, frames=2, **options)]
        decode += [] if sounds is None else [audio.Decode(rate=8000, **sounds)]
        eql.Dataloader(data, 1, decode=decode).batch(None, 0)


def test_tags_need_not_be_utf_8():
    file = film(format="matroska")
    assert b"Lavf" in file
    clips = loaded([file, file.replace(b"Lavf", b"L\xe9\xe8f")], frames=4).values
    assert (clips[0] == clips[1]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_clip_may_start_at_any_frame(kind):
    file = film(**KINDS[kind])
    frames, times = all_frames(file)
    for frame, time in zip(
        frames, np.arange(60) / 25 if "AVI" in kind else times, strict=True
    ):
        with open_film(file, 1 << 20) as opened:
            assert_same(list(opened.shown_at([time]))[-1][1], frame)
