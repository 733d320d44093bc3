"""Writing with an executor gives the samples of one process."""

import multiprocessing
import os
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from downloads import tar
from helpers import python_command

import eqloader as eql


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def values(store):
    def plain(value):
        return (value.dtype, value.tolist()) if hasattr(value, "dtype") else value

    samples = [{name: plain(own) for name, own in x.items()} for x in store]
    return (
        samples,
        repr(store).partition(",")[2],
        list(store.names or ()),
        store.classes,
    )


def uneven(n, rng):
    """Each field looks otherwise in some part than in the whole."""
    if 20 <= n < 30:
        raise eql.Skip("no good")
    return {
        "late": np.arange(3 + (n == 71), dtype="u1"),
        "blank": [] if n < 15 else [[1.5, float(n)]],
        "text": None if n == 50 else "a",
        "float": 0.5 if n % 10 != 0 or n == 0 else int(n),
        "drawn": rng.integers(1000) + np.random.randint(1000),
    }


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["", "file://", "memory:/"])
def test_the_store_is_that_of_one_process(tmp_path, threads, scheme):
    options = {
        "preprocess": uneven,
        "names": list(map(str, range(80))),
        "classes": ["a"],
    }
    stores = []
    for name, executor in [("alone", None), ("shared", threads)]:
        path = f"{scheme}{tmp_path / name}"
        for _ in range(2):
            with pytest.warns(UserWarning, match=r"samples \[20, 21.*no good"):
                eql.write_store(
                    path, np.arange(80), append=True, executor=executor, **options
                )
        stores.append(eql.open_store(path))
    assert values(stores[0]) == values(stores[1])
    stores[1].verify()


def test_a_store_is_copied_with_its_names(tmp_path, threads):
    data = {"x": np.arange(5000), "text": list(map(str, range(5000)))}
    first = eql.write_store(tmp_path / "a", data, names=data["text"])
    eql.write_store(tmp_path / "b", first[:3])
    copy = eql.write_store(tmp_path / "b", first, overwrite=True, executor=threads)
    assert values(copy) == values(first)
    assert len(os.listdir(tmp_path / "b")) == 8 + 1


def test_resuming_keeps_what_is_still_right(tmp_path):
    log = tmp_path / "log"

    def write(fails_at=None, factor=1, **options):
        def work(n):
            with log.open("a") as file:
                file.write(f"{n}\n")
            if n == fails_at:
                raise OSError("the disk is gone")
            return {"x": n * factor}

        log.write_text("")
        with ThreadPoolExecutor(1) as one:
            return eql.write_store(
                tmp_path / "s", np.arange(80), preprocess=work, executor=one, **options
            )

    with pytest.raises(OSError, match=r"(?s)the disk is gone.*resume=True"):
        write(fails_at=45)
    with pytest.raises(FileNotFoundError, match="no store"):
        eql.open_store(tmp_path / "s")
    assert write(resume=True)["x"].tolist() == list(range(80))
    assert "15" not in log.read_text().split() and "45" in log.read_text().split()
    with pytest.raises(OSError):
        write(fails_at=45, factor=2, overwrite=True)
    assert eql.open_store(tmp_path / "s")["x"].tolist() == list(range(80))
    changed = write(factor=3, overwrite=True, resume=True)
    assert changed["x"].tolist() == list(range(0, 240, 3))
    assert len(os.listdir(tmp_path / "s")) == 8 + 1


def test_an_append_that_is_overtaken_changes_nothing(tmp_path, threads):
    path = tmp_path / "s"
    eql.write_store(path, np.arange(2))

    def work(n):
        if n == 15:
            eql.write_store(path, np.arange(2), append=True)
        return n

    with pytest.raises((FileExistsError, FileNotFoundError)):
        eql.write_store(
            path, np.arange(80), preprocess=work, append=True, executor=threads
        )
    assert eql.open_store(path)[:].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (iter([1]), {}, "by index"),
        ([1], {"processes": 2}, "its own workers"),
        ([1], {"executor": 4}, "get_executor"),
        ([1], {"executor": None, "resume": True}, "Pass one"),
        (np.arange(80), {"preprocess": lambda n: "a" if n >= 70 else n}, "sample 70"),
        (
            np.arange(80),
            {"preprocess": lambda n: n + 0.5 if n >= 70 else n},
            "sample 70",
        ),
    ],
)
def test_mistakes(tmp_path, threads, data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eql.write_store(tmp_path / "s", data, **{"executor": threads} | options)


@pytest.mark.slow
def test_a_pool_of_processes_takes_a_lambda(tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        store = eql.write_store(
            tmp_path / "s", np.arange(99), preprocess=lambda n: -n, executor=pool
        )
    assert store[:].tolist() == list(range(0, -99, -1))


ON_DASK = """
import os, pathlib, sys, time
import numpy as np
import eqloader as eql
from distributed import Client, LocalCluster

folder, caller = pathlib.Path(sys.argv[1]), os.getpid()

def work(n):
    assert os.getpid() != caller
    if n == 25 and not (folder / "lost").exists():
        (folder / "lost").touch()
        os._exit(1)
    if n == 75 and not (folder / "stuck").exists():
        (folder / "stuck").touch()
        time.sleep(600)
    return n * n

own = {"dashboard_address": None, "host": "127.0.0.1", "threads_per_worker": 1}
with LocalCluster(n_workers=2, **own) as cluster, Client(cluster) as client:
    options = {"executor": client.get_executor(), "resume": True}
    eql.write_store(folder / "s", np.arange(80), preprocess=work, **options)
"""


@pytest.mark.slow
def test_dask_outlives_a_lost_worker_and_a_killed_run(tmp_path):
    command = python_command(ON_DASK, tmp_path)
    with subprocess.Popen(command, start_new_session=True) as run:
        while not (
            (tmp_path / "stuck").exists() and list(tmp_path.glob("s/*/receipt.json"))
        ):
            assert run.poll() is None
            time.sleep(0.1)
        os.killpg(run.pid, signal.SIGKILL)
    kept = {file.parent.name for file in tmp_path.glob("s/*/receipt.json")}
    subprocess.run(command, check=True, timeout=300)
    assert (tmp_path / "lost").exists()
    assert eql.open_store(tmp_path / "s")[:].tolist() == [n * n for n in range(80)]
    assert (
        kept <= set(os.listdir(tmp_path / "s")) and len(os.listdir(tmp_path / "s")) == 9
    )


@pytest.mark.parametrize("kind", ["list", "tar"])
def test_resuming_notices_a_corrected_sample(tmp_path, threads, kind):
    def write(labels, fails_at=None):
        def work(sample):
            if sample["label"] == fails_at:
                raise OSError("the disk is gone")
            return sample

        data = [{"label": n} for n in labels]
        if kind == "tar":
            data = tmp_path / "a.tar"
            data.write_bytes(tar({f"{at}.cls": str(n) for at, n in enumerate(labels)}))
        return eql.write_store(
            tmp_path / "s", data, preprocess=work, executor=threads, resume=True
        )

    labels = list(range(80))
    with pytest.raises(OSError):
        write(labels, fails_at=75)
    labels[5] = 7
    assert write(labels)["label"].tolist() == labels
