"""The scripts: ImageNet with real weights and on two hosts, and the language model."""

import csv
import re
import socket
import subprocess
import sys
from functools import partial

import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import ROOT

import eqloader as eql
from eqloader import formats, images

pytestmark = pytest.mark.slow


def test_resnet_18_agrees_with_pytorch(imagenet_sample, tmp_path, monkeypatch, key):
    monkeypatch.syspath_prepend(ROOT / "notebooks")
    from resnet import ResNet18, forward, load_pretrained

    build = eqx.filter_jit(eqx.nn.make_with_state(ResNet18))
    model, state = load_pretrained(*build(1000, key=key))
    model = eqx.nn.inference_mode(model)
    store = formats.pack(imagenet_sample / "images", tmp_path / "store")
    decode = images.Decode(
        images.CenterCrop(224, resize=256),
        images.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        images.ChannelsFirst(),
    )
    with open(imagenet_sample / "labels.csv") as file:
        expected = {
            r["path"]: int(r["resnet18_prediction"]) for r in csv.DictReader(file)
        }

    found, batches = {}, eql.Dataloader(store, 16, decode=decode)(key)
    for batch in batches:
        logits, _ = eqx.filter_jit(forward)(model, state, batch.data["image"])
        for index, guess in np.stack([batch.indices, logits.argmax(1)], 1)[batch.valid]:
            found[store.names[index]] = guess
    assert (
        found.keys() == expected.keys()
        and batches.stats().engine == jax.default_backend()
    )
    agreeing = sum(found[name] == expected[name] for name in expected)
    print(f"{agreeing} of {len(expected)} agree")
    assert agreeing >= 97


@pytest.mark.xdist_group("hosts")
def test_the_script_trains_and_resumes_on_two_hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    script = [
        sys.executable,
        ROOT / "notebooks/imagenet.py",
        "--run",
        tmp_path,
        "--epochs",
        "2",
    ]
    children = [
        subprocess.Popen([*script, "--hosts", address, "2", rank], stdout=-1, text=True)
        for rank in "01"
    ]
    try:
        outputs = [child.communicate(timeout=500)[0] for child in children]
    finally:
        for child in children:
            child.kill()
    assert [child.returncode for child in children] == [0, 0]
    assert all("Resuming from step 12" in output for output in outputs)
    first, second = (float(re.search(r"([\d.]+)% of 150", out)[1]) for out in outputs)
    assert first == second > 40  # chance is 17
    assert any(
        b"loader/wait_share" in log.read_bytes() for log in tmp_path.glob("logs/*")
    )


def test_a_document_s_loss_is_the_same_packed_and_alone(monkeypatch, key):
    monkeypatch.syspath_prepend(ROOT / "notebooks")
    from transformer import Transformer, token_losses

    losses_of = eqx.filter_jit(partial(token_losses, Transformer(50, 16, key=key)))
    rng = np.random.default_rng(0)
    documents = [rng.integers(0, 50, length) for length in (7, 4, 2, 4, 11, 2)]
    rows = eql.pack_sequences(documents, 16, key=key, shift="tokens")
    assert len(rows) == 2
    for row, numbers in zip(rows, rows.documents([0, 1]), strict=True):
        losses, counts = losses_of(row), row["weights"]
        assert counts.sum() == sum(len(documents[n]) - 1 for n in numbers[numbers >= 0])
        for segment, number in enumerate(numbers[numbers >= 0], start=1):
            tokens = documents[number]
            alone = {
                "tokens": tokens[:-1],
                "targets": tokens[1:],
                "segment_ids": np.ones_like(tokens[1:]),
                "positions": np.arange(len(tokens) - 1),
            }
            packed = losses[counts & (row["segment_ids"] == segment)]
            np.testing.assert_allclose(packed, losses_of(alone), rtol=1e-5)


def test_the_language_model_learns_from_a_file(tmp_path):
    sums = [f"{a} and {b} make {a + b}." for a in range(40) for b in range(40)]
    (tmp_path / "sums.txt").write_text("\n\n".join(sums), "utf-8-sig", newline="\r\n")
    script = [sys.executable, ROOT / "notebooks/language_model.py", "--steps", "100"]
    output = subprocess.check_output(
        [*script, "--text", tmp_path / "sums.txt"], text=True
    )
    assert "1,600 documents of 17 to 20 tokens" in output
    found = re.search(r"Held out: (\d\.\d+)\. By frequency: (\d\.\d+)", output)
    assert float(found[1]) < float(found[2]) / 2
