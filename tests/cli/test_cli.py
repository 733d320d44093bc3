"""The `eqloader` command."""

import json
import os
import signal
import subprocess
import sys
import time
import warnings

import pytest
from helpers import encode, photo, python_command
from PIL import Image

import eqloader as eql
from eqloader import formats
from eqloader._cli import main


@pytest.fixture
def pets(tmp_path):
    for name in ("cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/.DS_Store"):
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(encode(photo(20, 30)))


@pytest.fixture
def store(pets, tmp_path):
    return formats.pack(tmp_path / "pets", tmp_path / "s", classes=["dog", "cat"])


@pytest.fixture
def eqloader(pets, tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and returns its exit code and its output."""
    monkeypatch.chdir(tmp_path)
    # `main` sets these for the whole process.
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["eqloader", *line.split()])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer sets it
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        if isinstance(ending.value.code, str):  # Python prints it, and exits with 1
            return 1, out, f"{err}{ending.value.code}\n"
        return ending.value.code, out, err

    return run


@pytest.mark.slow
def test_as_a_program(pets, tmp_path):
    def run(line):
        command = [sys.executable, "-m", "eqloader", *line.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    code, out, err = run("pack pets s")
    assert (code, err) == (0, "") and "3 samples" in out
    code, out, err = run("pack pets s")
    assert (code, out, err.count("\n")) == (1, "", 1) and "`--overwrite`" in err


def test_pack(eqloader, tmp_path):
    code, out, err = eqloader("pack pets s --classes dog,cat")
    assert (
        (code, err) == (0, "") and "3 samples" in out and "files passed over: 1" in out
    )
    assert eql.open_store(tmp_path / "s").classes == ["dog", "cat"]


def test_info(eqloader, store):
    info = json.loads(eqloader("info s --json")[1])
    assert [*info] == ["length", "bytes", "fields", "classes", "metadata"]
    assert (info["length"], info["metadata"]) == (3, {"passed_over": 1})
    assert info["classes"] == [
        {"label": 0, "name": "dog", "count": 1},
        {"label": 1, "name": "cat", "count": 2},
    ]
    assert info["fields"]["label"] == {
        "type": "int32",
        "dtype": "int32",
        "shape": [],
        "bytes": 12,
    }


def test_show(eqloader, store, tmp_path):
    assert eqloader("show s -o grid.png")[0] == 0
    with Image.open(tmp_path / "grid.png") as grid:
        assert grid.format == "PNG" and grid.width > 2 * grid.height


def test_verify(eqloader, store, tmp_path):
    assert eqloader("verify s") == (0, "s: all 3 samples are intact\n", "")
    next(tmp_path.glob("s/data-*/1/values/data.ninja")).write_bytes(bytes(12))
    code, _, err = eqloader("verify s")
    assert code == 1 and "field 'label'" in err


@pytest.mark.parametrize(
    "line, message",
    [
        ("info absent", "no store at"),
        ("pack pets pets --overwrite", "never overwritten"),
        ("pack pets t --split test", "`--split` does not apply"),
        ("pack pets t --shape big", "`--shape` takes sizes"),
        ("pack pets t --fields size", "error: There is no field 'size'"),
    ],
)
def test_errors_are_one_line(eqloader, line, message):
    code, out, err = eqloader(line)
    assert (code, out, err.count("\n")) == (1, "", 1) and message in err


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_pack_leaves_nothing(tmp_path, number):
    (tmp_path / "d/a").mkdir(parents=True)
    (tmp_path / "d/a/0.png").write_bytes(encode(photo(1500, 1500), "PNG"))
    for n in range(1, 2000):
        os.link(tmp_path / "d/a/0.png", tmp_path / f"d/a/{n}.png")
    code = "import eqloader.__main__"
    with subprocess.Popen(
        python_command(code, "pack", "d", "s"), cwd=tmp_path, stderr=-1
    ) as child:
        while not list(tmp_path.glob(".s.*/*/part/names")) and child.poll() is None:
            time.sleep(0.02)
        child.send_signal(number)
        assert b"Traceback" not in child.communicate(timeout=60)[1]
    assert child.returncode == 128 + number and os.listdir(tmp_path) == ["d"]


def test_classes_that_share_a_name_are_counted_apart(eqloader, tmp_path):
    eql.write_store(tmp_path / "s", {"label": [0, 0, 1, 2]}, classes=["crane"] * 2)
    classes = json.loads(eqloader("info s --json")[1])["classes"]
    assert [(c["name"], c["count"]) for c in classes] == [
        ("crane", 2),
        ("crane", 1),
        (None, 1),
    ]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_command():
    code = """if True:
        import signal, time
        from eqloader import _cli

        class Doomed:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)

        @_cli.app.command()
        def linger():
            Doomed()
            for _ in range(50):
                time.sleep(0.01)

        _cli.main()
    """
    ended = subprocess.run(python_command(code, "linger"), capture_output=True)
    assert (ended.returncode, ended.stderr) == (128 + signal.SIGTERM, b"")
