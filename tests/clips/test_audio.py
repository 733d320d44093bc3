"""Sounds are what decoding and resampling the whole file gives."""

import io
import json
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr
from clip_files import film, sound
from downloads import save, tar
from helpers import assert_same, by_rows
from typer.testing import CliRunner

import eqloader as eql
from eqloader import audio, formats
from eqloader._cli._commands import app
from eqloader._media.sounds import open_sound

RATE = 16_000
KINDS = [
    ("WAV", None, 16_000, 1),
    ("WAV", "FLOAT", 8_000, 3),
    ("FLAC", None, 44_100, 2),
    ("FLAC", "PCM_24", 22_051, 1),
    ("MP3", None, 44_100, 2),
    ("OGG", "VORBIS", 22_050, 1),
    ("OGG", "OPUS", 48_000, 2),
]


def whole(file):
    wave, rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    return (
        soxr.resample(wave.mean(axis=1), rate, RATE)
        if rate != RATE
        else wave.mean(axis=1)
    )


def loaded(files, key=None, **options):
    ragged = None if "seconds" in options else eql.Pad(5 * RATE)
    decode = audio.Decode(rate=RATE, **options)
    loader = eql.Dataloader(
        {"audio": files}, len(files), decode=decode, ragged=ragged, shuffle=False
    )
    return loader.batch(key, 0).data["audio"]


@pytest.mark.parametrize(("format", "subtype", "rate", "channels"), KINDS)
def test_a_crop_is_a_part_of_the_whole(format, subtype, rate, channels, key):
    file = sound(4.0, rate, channels, format, subtype)
    expected = whole(file)
    found = loaded([file])
    assert found.lengths[0] == len(expected)
    assert_same(found.values[0, : len(expected)], expected, atol=1e-5)
    middle = (len(expected) - RATE) // 2
    tolerance = 2e-3 if subtype == "OPUS" else 1e-4
    assert_same(
        loaded([file], seconds=1.0).values[0], expected[middle:][:RATE], atol=tolerance
    )
    starts = set()
    for crop in np.asarray(loaded([file] * 4, key, seconds=1.0, crop="random").values):
        heads = np.lib.stride_tricks.sliding_window_view(expected, RATE)[:, ::400]
        start = abs(heads - crop[::400]).max(axis=1).argmin()
        assert_same(crop, expected[start:][:RATE], atol=tolerance)
        starts.add(start)
    assert len(starts) == 4


def test_short_sounds_are_padded_and_channels_are_kept_if_asked():
    found = loaded(
        [sound(0.5), sound(2.0, channels=2)], seconds=1.0, crop="start", channels=2
    )
    assert found.values.shape == (2, RATE, 2) and found.lengths.tolist() == [8000, RATE]
    assert not found.values[0, 8000:].any()
    assert_same(found.values[0, :8000, 1], whole(sound(0.5)))
    assert_same(found.values[1, :, 0] * 0.4, found.values[1, :, 1], atol=1e-4)


def test_batches_are_the_same_however_they_are_reached(key):
    files = {"audio": [sound(1 + n / 7, 8000) for n in range(10)]}
    decode = audio.Decode(rate=RATE, seconds=0.5, crop="random")
    expected = list(eql.Dataloader(files, 4, decode=decode)(key))
    sharded = eql.Dataloader(files, 4, decode=decode, sharding=by_rows())
    assert_same(
        [x.data for x in sharded.stream(key, 1, start=1)],
        [x.data for x in expected[1:]],
    )
    with pytest.raises(ValueError, match="key"):
        sharded.batch(None, 0)


BROKEN = {
    "format is not known": b"<html>Not found</html>",
    "is empty": sound(0),
    "has no sound": film(5),
    "`max_seconds` is 3": sound(3.5),
    "": sound(3.0, format="FLAC")[:3000],
}


@pytest.mark.parametrize("reason", BROKEN)
def test_a_broken_file_is_named_or_skipped(reason, tmp_path):
    save(tmp_path, {"a.wav": sound(), "b.wav": BROKEN[reason]})
    options = {"rate": RATE, "seconds": 0.5, "max_seconds": 3}
    with pytest.raises(ValueError, match=rf"sample 1 \(b.wav\).*{reason}.*on_error"):
        eql.Dataloader(tmp_path, 2, decode=audio.Decode(**options)).batch(None, 0)
    loader = eql.Dataloader(
        tmp_path, 2, decode=audio.Decode(**options, on_error="skip")
    )
    with pytest.warns(UserWarning, match="b.wav"):
        batch = loader.batch(None, 0)
    assert batch.indices.tolist() == [0, -1]


def test_buckets_take_their_lengths_from_the_headers_once(tmp_path, key, monkeypatch):
    seconds = [0.3, 1.5, 0.4, 1.9, 0.5, 0.51]
    save(
        tmp_path,
        {
            f"{n}.flac": sound(own, 44_100, format="FLAC")
            for n, own in enumerate(seconds)
        },
    )
    options = {"decode": audio.Decode(rate=RATE), "ragged": eql.Buckets([8000, 32_000])}
    batches = list(eql.Dataloader(tmp_path, 3, **options)(key))
    found = {
        x.data["audio"].values.shape[1]: sorted(x.data["audio"].lengths.tolist())
        for x in batches
    }
    assert found == {8000: [4800, 6400, 8000], 32_000: [8160, 24_000, 30_400]}
    monkeypatch.delattr(soundfile, "SoundFile")
    assert len(eql.Dataloader(tmp_path, 3, **options)) == 2


def test_memory_follows_the_crop(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(20_000_000, "int16"), RATE)
    for data in (
        eql.as_source(tmp_path / "long.wav"),
        formats.pack(tmp_path, tmp_path / "s"),
    ):
        loader = eql.Dataloader(data, 1, decode=audio.Decode(rate=8000, seconds=1.0))
        loader.warm_up()
        tracemalloc.start()
        loader.batch(None, 0)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 2e6


A, B = sound(1.0), sound(2.0, 8000, format="FLAC")
WAYS_IN = {
    "class folders": ({"dog/1.wav": A, "rain/2.flac": B, "overview.png": b""}, {}),
    "a table": (
        {
            "audio/1.wav": A,
            "audio/2.flac": B,
            "meta/a.csv": "filename,label\n1.wav,dog\n2.flac,rain\n",
        },
        {},
    ),
    "a template": (
        {"dog_1.wav": A, "rain_2.flac": B},
        {"files": {"audio": "{label}_*"}},
    ),
    "WebDataset": (
        {"s-0.tar": tar({"1.wav": A, "1.cls": "0", "2.flac": B, "2.cls": "1"})},
        {},
    ),
}


def check_both_sounds(source):
    decode = audio.Decode(rate=RATE)
    loader = eql.Dataloader(source, 2, decode=decode, ragged=eql.Buckets([2 * RATE]))
    data = loader.batch(None, 0).data
    assert data["label"].tolist() == [0, 1]
    assert_same(data["audio"].values[1], whole(B), atol=1e-5)
    assert eql.show(source).height > 112


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_ways_in(way, tmp_path):
    files, options = WAYS_IN[way]
    save(tmp_path / "d", files)
    check_both_sounds(eql.as_source(tmp_path / "d", **options))
    check_both_sounds(formats.pack(tmp_path / "d", tmp_path / "s", **options))
    printed = CliRunner().invoke(app, ["info", str(tmp_path / "s")]).output
    assert "audio: 1.00 to 2.00 s each, 0:00:03 in all" in printed
    summary = json.loads(
        CliRunner().invoke(app, ["info", str(tmp_path / "s"), "--json"]).output
    )
    assert summary["fields"]["audio"]["seconds"]["total"] == 3


def test_hugging_face_s_sounds(tmp_path):
    import datasets
    import pyarrow as pa

    (tmp_path / "b.flac").write_bytes(B)
    files = [
        {"bytes": A, "path": None},
        {"bytes": None, "path": str(tmp_path / "b.flac")},
    ]
    features = datasets.Features(audio=datasets.Audio(), label=datasets.Value("int64"))
    table = pa.table({"audio": files, "label": [0, 1]}, features.arrow_schema)
    dataset = datasets.Dataset(table)
    check_both_sounds(dataset)
    check_both_sounds(eql.write_store(tmp_path / "s", dataset))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"wav": [A]}, {"seconds": 1.0}, "no field 'audio'.*field="),
        ({"audio": ["a.wav"]}, {"seconds": 1.0, "on_error": "skip"}, "eql.files"),
        ({"audio": [A]}, {"crop": "random"}, "Pass those too"),
        ({"audio": [A, B]}, {}, "eql.Pad"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.Dataloader(data, 2, decode=audio.Decode(rate=RATE, **options)).batch(
            None, 0
        )


def test_a_wav_that_is_cut_short_is_broken():
    with pytest.raises(ValueError, match="bytes that it states"):
        loaded([sound(4.0)[:60_000]])


def test_a_crop_from_the_last_page_of_an_ogg_is_in_its_place():
    file = sound(5.0, 44_100, format="OGG")
    with open_sound(file) as opened:
        assert_same(
            opened.part(RATE, 1, 72_000, 4000)[:, 0],
            whole(file)[72_000:][:4000],
            atol=1e-4,
        )


@pytest.mark.parametrize(("format", "codec"), [("mp3", "libmp3lame"), ("adts", "aac")])
@pytest.mark.parametrize("silence", [slice(44_100), slice(44_100, None)])
def test_a_file_that_states_no_length_is_measured(format, codec, silence):
    wave = np.float32(np.random.default_rng(0).normal(0, 0.1, (1, 4 * 44_100)))
    wave[:, silence] = 0
    with av.open(
        file := io.BytesIO(),
        "w",
        format,
        {"write_xing": "0"} if format == "mp3" else {},
    ) as container:
        varying = {"flags": "+qscale", "global_quality": "472"}
        stream = container.add_stream(codec, 44_100, varying, layout="mono")
        frame = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
        frame.rate, frame.pts = 44_100, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    found = loaded([file.getvalue()])
    assert 4 * RATE <= found.lengths[0] < 4.1 * RATE
    if format == "mp3":
        start = (int(found.lengths[0]) - RATE) // 2
        assert_same(
            loaded([file.getvalue()], seconds=1.0).values[0],
            found.values[0, start:][:RATE],
            atol=1e-4,
        )


def test_what_no_list_holds_out_is_for_training(tmp_path):
    files = {f"{word}/{n}_{word}.wav": A for word in ("no", "yes") for n in range(4)}
    lists = {
        "testing_list.txt": "no/0_no.wav\n",
        "validation_list.txt": "yes/1_yes.wav\n",
    }
    save(tmp_path, files | lists)
    lengths = [len(eql.as_source(tmp_path, split=x)) for x in ("train", "test", "all")]
    assert lengths == [6, 1, 8]


def test_an_ogg_does_not_pass_over_a_damaged_page():
    wave = np.random.default_rng(0).normal(0, 0.2, 10 * RATE)
    soundfile.write(file := io.BytesIO(), wave, RATE, format="OGG")
    data = bytearray(file.getvalue())
    data[len(data) // 3] ^= 0xFF
    with pytest.raises(ValueError, match="fails its checksum"):
        loaded([bytes(data)], seconds=6.0, crop="start")
