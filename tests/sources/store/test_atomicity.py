import os
import threading

import numpy as np
import pytest
from helpers import run_python

import eqloader as eql

posix = pytest.mark.skipif(os.name != "posix", reason="uses fork, signals or limits")


def test_overwriting_needs_permission_and_a_store(tmp_path):
    eql.write_store(tmp_path / "store", [1])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        eql.write_store(tmp_path / "store", [2])
    (tmp_path / "store" / "notes.txt").write_text("mine")
    assert list(eql.write_store(tmp_path / "store", [2], overwrite=True)) == [2]
    assert (tmp_path / "store" / "notes.txt").read_text() == "mine"

    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    for other in (tmp_path, tmp_path / "manifest.json"):
        with pytest.raises(FileExistsError, match="not a store"):
            eql.write_store(other, [3], overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["manifest.json", "store"]


def test_a_live_reader_keeps_its_data(tmp_path):
    old = eql.write_store(tmp_path / "s", np.arange(100_000))
    new = eql.write_store(tmp_path / "s", (x + 1 for x in old[:5]), overwrite=True)
    assert (old[:] == np.arange(100_000)).all() and list(new) == [1, 2, 3, 4, 5]
    old.verify()


@pytest.mark.slow
def test_opening_during_overwrites(tmp_path):
    def write(n):
        eql.write_store(tmp_path / "s", {k: np.full(n, n) for k in "abcd"}, True)

    write(1)
    writer = threading.Thread(target=lambda: [write(n) for n in range(2, 40)])
    writer.start()
    while writer.is_alive():
        store = eql.open_store(tmp_path / "s")
        assert set(store[0].values()) == {len(store)}
    assert len(eql.open_store(tmp_path / "s")) == 39


@posix
@pytest.mark.slow
@pytest.mark.parametrize(
    "earlier, mode, after",
    [
        (True, "overwrite", ["new", "er"]),
        (False, "overwrite", ["new", "er"]),
        (True, "append", ["old", "new", "er"]),
        (False, "append", ["new", "er"]),
    ],
)
def test_killed_before_every_file_operation(earlier, mode, after, tmp_path):
    code = """
        import itertools, os, shutil, signal, sys
        import eqloader as eql

        path, earlier = sys.argv[1] + "/s", sys.argv[2] == "True"
        for moment in itertools.count():
            if earlier:
                eql.write_store(path, ["old"], overwrite=True)
            if not (child := os.fork()):
                events = itertools.count()
                def hook(event, args):
                    on_files = event.startswith(("open", "os.", "shutil."))
                    if on_files and next(events) == moment:
                        os.kill(os.getpid(), signal.SIGKILL)
                sys.addaudithook(hook)
                eql.write_store(path, iter(["new", "er"]), **{sys.argv[3]: True})
                os._exit(0)
            status = os.waitpid(child, 0)[1]
            found = list(eql.open_store(path)) if os.path.exists(path) else None
            print(found, flush=True)
            eql.write_store(path, ["next"], overwrite=True)  # clears what was left
            assert len(os.listdir(path)) == 2, os.listdir(path)
            assert os.listdir(sys.argv[1]) == ["s"], os.listdir(sys.argv[1])
            if status == 0:
                break
            shutil.rmtree(path)
    """
    seen = run_python(code, tmp_path, earlier, mode).stdout.splitlines()
    assert len(seen) > 30
    assert set(seen) == {"['old']" if earlier else "None", str(after)}


@posix
@pytest.mark.slow
@pytest.mark.parametrize(
    "samples, note", [(9999, 0), (1, 200_000)], ids=["data", "manifest"]
)
def test_running_out_of_room(samples, note, tmp_path):
    eql.write_store(tmp_path / "s", ["old"])
    code = """
        import resource, sys, numpy as np, eqloader as eql
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        samples = (np.zeros(99) for _ in range(int(sys.argv[2])))
        eql.write_store(sys.argv[1], samples, True, {"note": "x" * int(sys.argv[3])})
    """
    done = run_python(code, tmp_path / "s", samples, note, check=False)
    assert done.returncode == 1 and "OSError" in done.stderr
    assert list(eql.open_store(tmp_path / "s")) == ["old"]
    assert len(os.listdir(tmp_path / "s")) == 2
