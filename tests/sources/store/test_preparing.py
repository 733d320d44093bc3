"""`write_store(preprocess=, processes=)`."""

import json
import os

import numpy as np
import pytest
from helpers import photo

import eqloader as eql

TEXTS = [f"text {n}" * (n % 7) for n in range(300)]


def tokenise(text, *, rng):
    if not text:
        raise eql.Skip("it is empty")
    return {"tokens": np.uint16(list(text.encode())), "draw": rng.integers(1000)}


def described(store):
    manifest = json.loads((store.path / "manifest.json").read_text())
    return manifest["fields"], manifest["names"]


def write(path, data, **options):
    with pytest.warns(UserWarning, match=r"\[0, 7, 14.*it is empty"):
        names = map(str, range(300))
        return eql.write_store(path, data, names=names, preprocess=tokenise, **options)


def test_samples_are_made_in_order_and_skipped_with_their_names(path):
    store = write(path, TEXTS)
    kept = [n for n in range(300) if n % 7]
    assert [bytes(t.tolist()).decode() for t in store["tokens"]] == [
        TEXTS[n] for n in kept
    ]
    assert list(store.names) == list(map(str, kept))
    assert store[0]["draw"] == np.random.default_rng(1).integers(1000)


@pytest.mark.slow
@pytest.mark.parametrize("form, processes", [(list, 1), (list, 3), (iter, 2)])
def test_the_store_is_the_same_for_any_processes(form, processes, tmp_path):
    store = write(tmp_path / "many", form(TEXTS), processes=processes)
    assert described(store) == described(write(tmp_path / "none", TEXTS))


@pytest.mark.slow
def test_workers_do_the_work_and_their_errors_name_the_sample(path):
    store = eql.write_store(
        path, np.arange(50), preprocess=lambda _: os.getpid(), processes=2
    )
    assert os.getpid() not in store[:]
    with pytest.raises(ZeroDivisionError, match="preprocessing sample 31"):
        eql.write_store(
            path, range(50), True, preprocess=lambda n: 1 // (n - 31), processes=2
        )
    assert eql.open_store(path)[:].tolist() == store[:].tolist()


def test_buffers_that_are_refilled_are_stored_as_they_were(path):
    def refilling(buffer):
        for number in range(50):
            buffer[:] = number
            yield buffer

    out = np.zeros(2)
    samples = refilling(np.zeros(2))
    store = eql.write_store(path, samples, preprocess=lambda x: np.negative(x, out=out))
    assert store[:][:, 0].tolist() == list(range(0, -50, -1))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"preprocess": "tokenise"}, "must be a function"),
        ({"preprocess": lambda sample: None}, "returned None"),
        ({"preprocess": lambda sample: tokenise("", rng=None)}, "Every sample.*empty"),
        ({"processes": -1}, "at least 0"),
    ],
)
def test_mistakes(options, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.write_store(path, [1], **options)
    assert not path.exists()


def test_an_append_gets_draws_of_its_own(path):
    for _ in range(2):
        store = eql.write_store(
            path, [0, 0], preprocess=lambda _, rng: rng.random(), append=True
        )
    assert store[:].tolist() == [np.random.default_rng(n).random() for n in range(4)]


def test_a_palette_is_kept_or_refused(path):
    picture = photo(4, 4).convert("P")
    store = eql.write_store(path, [{"image": picture}])
    palette = store._info.meanings["image"].palette
    assert bytes.fromhex(palette).startswith(bytes(picture.getpalette()))
    other = picture.copy()
    other.putpalette([1, 2, 3] * 256)
    with pytest.raises(ValueError, match="palette"):
        eql.write_store(path, [{"image": other}], append=True)
    with pytest.raises(ValueError, match="palette"):
        eql.write_store(path, [picture, other], overwrite=True)
