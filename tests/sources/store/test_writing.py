"""The arguments and the limits of `write_store`."""

import os
import shutil
import tracemalloc

import numpy as np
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
        (np.zeros(2, "datetime64[s]"), {}, "dtype"),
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
