"""Writing stores, their slices and their concatenations as one."""

import gc
import json
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql


def described(store):
    manifest = json.loads((store.path / "manifest.json").read_text())
    return manifest["structure"], manifest["fields"], manifest["names"]


def sample_of(rows, width, text):
    return {
        "tokens": np.arange(rows, dtype="u2"),
        "boxes": np.ones((rows, width), "f4"),
        "text": text,
        "label": rows,
    }


samples = st.builds(
    sample_of, st.integers(0, 2), st.integers(1, 2), st.sampled_from(["", "é", None])
)


@pytest.mark.slow
@given(
    st.lists(st.lists(samples, min_size=1, max_size=4), min_size=1, max_size=3),
    st.data(),
)
def test_a_merge_equals_one_write(parts, data):
    every = [sample for part in parts for sample in part]
    start = data.draw(st.integers(0, len(every) - 1))
    with tempfile.TemporaryDirectory() as folder:
        stores = [
            eql.write_store(Path(folder, str(n)), part, names=["é" * n] * len(part))
            for n, part in enumerate(parts)
        ]
        view = eql.subset(eql.concatenate(stores), slice(start, None))
        merged = eql.write_store(Path(folder, "merged"), view)
        assert list(merged["text"]) == [sample["text"] for sample in every[start:]]
        direct = eql.write_store(
            Path(folder, "direct"), every[start:], names=view.names
        )
        numbers = [0, 1, 3]  # a JSON field stays one, even if a slice has only text
        assert [described(merged)[1][n] for n in numbers] == [
            described(direct)[1][n] for n in numbers
        ]
        assert described(merged)[2] == described(direct)[2]


@pytest.mark.slow
def test_no_python_runs_for_each_sample(tmp_path):
    def calls(count):
        data = (sample_of(n % 5, 2, "é") for n in range(count))
        store = eql.write_store(tmp_path / "part", data, True, names=["a"] * count)
        events = []
        gc.collect()  # or the finalisers of other tests' objects would count
        sys.setprofile(lambda *event: events.append(None))
        try:
            eql.write_store(tmp_path / "both", eql.concatenate([store, store]), True)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(10)  # imports
    assert calls(16_000) - calls(1000) < 15_000


@pytest.mark.parametrize("shuffled", [False, True])
def test_memory_stays_bounded_for_text(shuffled, tmp_path):
    texts = ("x" * 100_000 * (n >= 400) for n in range(1200))  # 80 MB, after a lull
    store = eql.write_store(tmp_path / "a", texts)
    view = eql.subset(store, np.arange(1200)) if shuffled else store
    tracemalloc.start()
    try:
        copy = eql.write_store(tmp_path / "b", view)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 55e6
    assert described(copy) == described(store)
