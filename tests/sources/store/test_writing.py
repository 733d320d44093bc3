"""The arguments and the limits of `write_store`."""

import datetime
import os
import pathlib
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, python_command, run_python

import eqloader as eql


def test_a_store_copies_whole(write_example, sample, path, tmp_path):
    copy = eql.write_store(tmp_path / "copy", write_example(path))
    assert_same(list(copy), [sample(i) for i in range(4)])
    assert (copy.classes[1], copy.names[2], copy.metadata["mean"]) == (
        "dög",
        "2/é.jpg",
        [0.5],
    )


@pytest.mark.parametrize(
    "data, options, message",
    [
        (iter([]), {}, "no samples"),
        ([{}], {}, "no fields"),
        ([{1: 2}], {}, "must be strings"),
        ([pathlib.Path()], {}, "dtype"),
        (np.array([0, "NaT"], "M8[s]"), {}, "sample 1: it has a missing time"),
        (iter([np.datetime64(0, "s"), np.datetime64(0, "D")]), {}, "times in 's'"),
        (iter([np.datetime64(0, "s"), np.int64(0)]), {}, "times in 's'"),
        (iter([np.int64(0), np.datetime64(0, "s")]), {}, "no times"),
        ({"a": np.zeros(2), "b": np.zeros(3)}, {}, "'a': 2, 'b': 3"),
        ([1], {"metadata": {"a": {1: 2}}}, r"metadata\['a'\]"),
        ([1, 2], {"names": ["a"]}, "`names` ends"),
        ([1], {"names": ["a", "b"]}, "more `names`"),
    ],
)
def test_what_cannot_be_stored(data, options, message, path):
    with pytest.raises((ValueError, TypeError), match=message):
        eql.write_store(path, data, **options)


@pytest.mark.slow
def test_memory_is_bounded_and_offsets_pass_2_to_the_32(path):
    block = np.ones(1 << 24, np.uint8)
    tracemalloc.start()
    store = eql.write_store(
        path,
        (block[: len(block) - i] if i < 257 else np.uint8([7, 8]) for i in range(258)),
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 26
    assert sum(len(block) - i for i in range(257)) > 2**32
    assert store[257].tolist() == [7, 8]
    shutil.rmtree(path)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([3], {"made": "today"}), "True or False"),
        (([3], True, [1]), "must be a dict"),
        (([3], True, {"loss": [float("nan")]}), r"\['loss'\]\[0\]` is nan"),
        (({"a.b": [1], "a": {"b": [2]}}, True), "two fields are called 'a.b'"),
    ],
)
def test_a_refused_write_keeps_the_store(arguments, message, tmp_path):
    eql.write_store(tmp_path / "s", [1, 2])
    with pytest.raises((TypeError, ValueError), match=message):
        eql.write_store(tmp_path / "s", *arguments)
    assert eql.open_store(tmp_path / "s")[:].tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses a pseudo-terminal")
def test_progress_shows_on_a_terminal_only(tmp_path):
    import pty
    import subprocess
    import termios

    code = "import sys, eqloader as eql; eql.write_store(sys.argv[1], [1, 2], True)"
    assert run_python(code, tmp_path / "s").stderr == ""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(python_command(code, tmp_path / "s"), stderr=terminal, check=True)
    assert b"2/2" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)


NOON = datetime.datetime(1970, 1, 2, 12)
BERLIN = pd.Series([NOON]).dt.as_unit("s").dt.tz_localize("Europe/Berlin")


@pytest.mark.parametrize(
    "column, count, unit",
    [
        (np.array(["1970-01-03"], "M8[D]"), 2, "D"),
        (np.array([2], "M8[15m]"), 30, "m"),
        (np.array([5], "m8[ms]"), 5, "ms"),
        (BERLIN, 35 * 3600, "s"),
        ([NOON.date()], 1, "D"),
        ([NOON.replace(tzinfo=datetime.UTC)], 36 * 3600 * 10**6, "us"),
        ([pd.Timestamp(1)], 1, "ns"),
    ],
)
def test_times_are_stored_as_counts_with_their_unit(column, count, unit, path):
    store = eql.write_store(path, {"when": column}, metadata={"mine": 1})
    assert_same(store[0], {"when": np.int64(count)})
    assert store.metadata == {"mine": 1, "time_units": {"when": unit}}


@pytest.mark.parametrize("in_parts", [False, True])
def test_stored_times_stay_a_clock_and_join_only_their_unit(in_parts, path):
    days = np.arange(20).astype("M8[D]")
    with ThreadPoolExecutor(2) as executor:
        options = {"append": True, "executor": executor if in_parts else None}
        eql.write_store(path, {"when": days[:9]}, **options)
        store = eql.write_store(path, {"when": days[10:]}, **options)
        with pytest.raises(ValueError, match="unit"):
            eql.write_store(path, {"when": days.astype("M8[s]")}, **options)
    assert len(eql.windows(store, 2, 1, every=np.timedelta64(1, "D"))) == 8 + 9


def test_given_classes_replace_those_of_an_iterable(path):
    class Stream:
        classes = (0, 1)

        def __iter__(self):
            return iter([0, 1])

    assert eql.write_store(path, Stream(), classes=["a", "b"]).classes == ["a", "b"]
    Stream.classes = ("c", "d")
    assert eql.write_store(path, Stream(), overwrite=True).classes == ["c", "d"]
