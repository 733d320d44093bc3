"""`LogMel` against the libraries whose conventions it names, and `SpecAugment`."""

import shutil
import subprocess

import jax
import numpy as np
import pytest
from clip_files import chirp, sound
from helpers import assert_same

import eqloader as eql
from eqloader import audio, transforms

RATE = 16_000
WAVE = chirp(1.3, RATE)[:, 0] + np.float32(
    np.random.default_rng(0).normal(0, 0.01, 20_800)
)
WHISPER = transforms.LogMel(rate=RATE, convention="whisper")


def padded(wave, length):
    return eql.Padded(
        np.pad(wave, (0, length - len(wave))), np.arange(length) >= len(wave)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bands", [80, 128])
def test_whisper_s_features(bands):
    transformers = pytest.importorskip("transformers")
    theirs = transformers.WhisperFeatureExtractor(bands)(
        WAVE, sampling_rate=RATE, return_attention_mask=True
    )
    ours = transforms.LogMel(rate=RATE, bands=bands, convention="whisper")(
        padded(WAVE, 30 * RATE)
    )
    assert_same(ours.values.T, np.asarray(theirs.input_features[0]), atol=1e-3)
    assert_same(~ours.padding, np.asarray(theirs.attention_mask[0], bool))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("rate", "bands", "frame", "hop"),
    [(RATE, 80, 400, 160), (22_050, 128, 2048, 512), (8000, 20, 255, 100)],
)
def test_librosa_s_features(rate, bands, frame, hop):
    librosa = pytest.importorskip("librosa")
    power = librosa.feature.melspectrogram(
        y=WAVE, sr=rate, n_fft=frame, hop_length=hop, n_mels=bands
    )
    features = transforms.LogMel(
        rate=rate, bands=bands, frame=frame, hop=hop, convention="librosa"
    )
    assert_same(features(WAVE).T, librosa.power_to_db(power), atol=1e-3)


@pytest.mark.slow
def test_a_tone_is_in_its_band_and_padding_changes_no_real_frame():
    features = transforms.LogMel(rate=RATE, bands=40, convention="librosa")
    tone = np.float32(np.sin(2 * np.pi * 1000 * np.arange(4000) / RATE))
    alone = features(tone)
    assert alone[10].argmax() == round(15 / 45.25 * 41) - 1  # 1 kHz is 15 of 45.25 mels
    values, padding = features(padded(tone, 9000))
    assert_same(values[~padding], alone, atol=1e-3)


def test_masks_lie_among_the_real_frames(key):
    values = np.float32(np.random.default_rng(0).uniform(1, 2, (100, 20)))
    padding = np.arange(100) < 60
    mask = transforms.SpecAugment(
        max_bands=5, max_frames=30, band_masks=1, frame_masks=1, share=0.25, fill=0
    )
    found = jax.vmap(lambda own: mask(eql.Padded(values, padding), key=own).values)(
        jax.random.split(key, 500)
    )
    hidden = np.asarray(found == 0)
    assert not hidden[:, :60].any()
    assert set(hidden.all(axis=2).sum(axis=1)) == set(range(11))
    assert set(hidden[:, 60:].all(axis=1).sum(axis=1)) == set(range(6))
    assert hidden.all(axis=2)[:, [60, 99]].any(axis=0).all()


def test_a_loader_carries_the_padding_on(key):
    data = {"audio": [sound(0.5, 8000), sound(2.0, channels=2)]}
    chain = transforms.Sequential([WHISPER, transforms.SpecAugment()])
    decode = audio.Decode(rate=RATE, seconds=1.0, channels=2)
    batch = eql.Dataloader(
        data, 2, decode=decode, transform=chain, shuffle=False
    ).batch(key, 0)
    assert batch.data["audio"].values.shape == (2, 100, 2, 80)
    assert batch.data["audio"].lengths.tolist() == [50, 100]
    assert eql.show(batch).width > 448
    with pytest.raises(ValueError, match="Give both the same"):
        eql.Dataloader(
            data, 2, decode=audio.Decode(rate=8000, seconds=1), transform=chain
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_whisper_hears_the_same(tmp_path):
    transformers, torch = map(pytest.importorskip, ["transformers", "torch"])
    librosa = pytest.importorskip("librosa")
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    sentences = ["The weather is very nice today.", "Please open the window."]
    for number, sentence in enumerate(sentences):
        subprocess.run(
            ["espeak-ng", "-s130", "-w", tmp_path / f"{number}.wav", sentence],
            check=True,
        )
    decode = audio.Decode(rate=RATE, seconds=30.0, crop="start")
    batch = eql.Dataloader(tmp_path, 2, decode=decode, transform=WHISPER).batch(None, 0)
    ours = torch.tensor(np.asarray(batch.data["audio"].values)).mT
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny"
    )
    waves = [
        librosa.load(tmp_path / f"{number}.wav", sr=RATE)[0] for number in range(2)
    ]
    theirs = processor(waves, sampling_rate=RATE, return_tensors="pt").input_features
    heard = [
        processor.batch_decode(
            model.generate(own, language="en", max_new_tokens=20),
            skip_special_tokens=True,
        )
        for own in (ours, theirs)
    ]
    assert heard[0] == heard[1] and "very nice" in heard[0][0]
