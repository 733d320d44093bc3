"""Real `jax.distributed` processes on loopback, which share four CPU devices."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

pytestmark = [pytest.mark.xdist_group("hosts"), pytest.mark.slow]


def launch(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = Path(__file__).with_name("hosts_worker.py")
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    env = {**os.environ, "PYTHONPATH": path}
    with ExitStack() as stack:
        children = []
        shared = stack.enter_context(tempfile.TemporaryDirectory())
        for rank in range(world):
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            command = [sys.executable, script, *map(str, (rank, world, port)), shared]
            child = stack.enter_context(
                subprocess.Popen(command, stdout=log, stderr=log, env=env)
            )
            stack.callback(child.kill)
            children.append((child, log))
        results = []
        for child, log in children:
            child.wait(timeout=400)
            log.seek(0)
            lines = log.read().splitlines()
            assert child.returncode == 0, "\n".join(lines)
            results.append(json.loads(next(x for x in lines if x.startswith('{"same'))))
        return results


@pytest.fixture(scope="module")
def single():
    return launch(1)[0]["same"]


@pytest.fixture(scope="module", params=[2, 4], ids=["two", "four"])
def hosts(request):
    return launch(request.param)


def test_the_single_process_run_is_right(single):
    def indices(name):
        return sorted(i for batch in single[name] for i in batch[0] if i >= 0)

    assert indices("resident") == list(range(21))
    assert indices("decoded") == [n for n in range(21) if n != 5]
    assert indices("skipped") == list(range(0, 21, 3))
    assert single["workers"] == single["skipped"]
    assert single["into"] == list(range(21))
    assert single["collected"] == [list(range(1 + n % 8)) for n in range(21)]
    assert single["scanned"] == single["scan"]
    assert indices("one sample") == [0]
    assert single["streamed"][:3] == single["resident"]
    assert single["streamed"][4:] == single["resumed"]
    assert single["decoded"] == single["decoded, replicated"]


def test_global_batches_and_metrics_are_the_same(single, hosts):
    for host in hosts:
        for name, expected in single.items():
            assert host["same"][name] == expected, name


def test_each_process_reads_only_its_rows_and_once(hosts):
    reads = [host["own"]["split"] for host in hosts]
    assert sorted(np.concatenate(reads)) == list(range(64))
    assert all({index // 22 for index in read} == {0, 1, 2} for read in reads)
    for host in hosts:
        assert (
            len(host["own"]["replicated"]) == len(set(host["own"]["replicated"])) == 32
        )


def test_pmap_gets_each_process_s_rows(single, hosts):
    assert [row for h in hosts for row in h["own"]["pmap"]] == single["streamed"][0][0]


def test_one_process_can_evaluate_alone(hosts):
    assert hosts[0]["own"]["alone"] == 21


def test_every_process_hears_of_a_disagreement(hosts):
    for host in hosts:
        for cause, message in host["errors"].items():
            assert cause in (message or ""), cause
