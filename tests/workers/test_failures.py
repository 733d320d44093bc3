"""What goes wrong in a worker is told, and no worker outlives its use."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import psutil
import pytest
from helpers import python_command, run_python

import eqloader as eql

pytestmark = pytest.mark.slow


def workers():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and is_worker(c)]


def is_worker(process):
    return "eqloader._workers" in " ".join(process.cmdline())


def test_an_error_keeps_its_type_traceback_and_sample():
    class Awkward(Exception):
        def __init__(self, what, where):
            super().__init__(f"{what} at {where}")
            self.lock = threading.Lock()

    errors = {
        3: lambda: KeyError("label"),
        5: lambda: Awkward("trouble", 5),
        7: lambda: FileNotFoundError(2, "No such file", "a.jpg"),
    }

    def fragile(index, *, rng):
        if index in errors:
            raise errors[index]()
        return index

    loader = eql.Dataloader(np.arange(8), 2, preprocess=fragile, processes=1)
    batches = loader()
    assert next(batches).data.tolist() == [0, 1]
    for index, make in errors.items():
        with pytest.raises(type(make())) as caught:
            next(batches if index == 3 else loader(start=index // 2))
        assert str(caught.value) == str(make())
        shown = "".join(traceback.format_exception(caught.value))
        assert "in fragile" in shown and f"preprocessing sample {index}" in shown


def test_a_dead_worker_names_its_samples_and_is_replaced(tmp_path):
    def crash(index, *, rng):
        if index == 6 and not (tmp_path / "mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 4 and not (tmp_path / "mended").exists():
            time.sleep(1000)  # the other worker's stall must not hide the death
        return index

    loader = eql.Dataloader(np.arange(8), 4, preprocess=crash, processes=2)
    with pytest.raises(RuntimeError, match=r"SIGKILL.* held the samples \[6, 7\]"):
        loader.batch(None, 1)
    (tmp_path / "mended").touch()
    assert [b.data.tolist() for b in loader()] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_stalled_worker_is_ended_and_a_dropped_loader_leaves_none(tmp_path):
    def stall_once(index, *, rng):
        if index == 2 and not (tmp_path / "stalled").exists():
            (tmp_path / "stalled").touch()
            time.sleep(1000)
        return index

    others = set(workers())
    loader = eql.Dataloader(np.arange(4), 2, preprocess=stall_once, processes=1)
    with loader() as batches:
        next(batches)
        while not (tmp_path / "stalled").exists():
            time.sleep(0.01)
    assert loader.batch(None, 1).data.tolist() == [2, 3]
    assert len(set(workers()) - others) == 1
    del loader, batches
    assert set(workers()) <= others


def test_a_loader_that_its_own_preprocess_holds_leaves_no_worker():
    class Trainer:
        def __init__(self):
            self.loader = eql.Dataloader([1], 1, preprocess=self.double, processes=1)

        def double(self, sample, *, rng):
            return 2 * sample

    before = set(workers())
    assert Trainer().loader.batch(None, 0).data.tolist() == [2]
    gc.collect()
    assert set(workers()) <= before


def test_what_cannot_be_pickled_is_explained():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"failed at a lock.*__getstate__"):
        eql.Dataloader([1], 1, preprocess=lambda x, rng: lock and x, processes=1)


def test_a_script_needs_no_guard_and_a_module_is_told_of_it(tmp_path):
    (tmp_path / "train.py").write_text(
        "import eqloader as eql\n"
        "def double(x, rng): return 2 * x\n"
        "loader = eql.Dataloader([1], 1, preprocess=double, processes=1)\n"
        "print(loader.batch(None, 0).data)"
    )
    done = subprocess.run(
        [sys.executable, tmp_path / "train.py"], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[2]\n", "")
    done = run_python("import train", check=False, PYTHONPATH=str(tmp_path))
    assert "under `if __name__ == '__main__':`" in done.stderr


HOLDS_THE_GIL = """
    import os, signal, numpy as np, eqloader as eql
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def stuck(index, rng):
        if index > 0:
            print(os.getpid(), flush=True)
            sum(range(10**15))
        return np.zeros(10**5)

    list(eql.Dataloader(np.arange(2), 1, preprocess=stuck, processes=1)())
"""


@pytest.mark.parametrize(
    "sent", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "killed"]
)
def test_a_parent_leaves_nothing_behind(sent):
    before = set(os.listdir("/dev/shm"))
    command = python_command(HOLDS_THE_GIL)
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as parent:
        int(parent.stdout.readline())
        parent.send_signal(sent)
        # The worker shares these pipes, so they only close once it has gone too.
        _, errors = parent.communicate(timeout=60)
    assert errors.count("KeyboardInterrupt") == (sent == signal.SIGINT)
    assert set(os.listdir("/dev/shm")) <= before
