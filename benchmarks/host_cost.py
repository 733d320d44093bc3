"""The Python time that an image costs on its way to a GPU, against release 0.1.

One process can feed no more images a second than the inverse of this.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from . import jpegs
from .release import ROOT, check_out

ROUNDS = 15
LAYOUTS = [(1, 256), (8, 1024)]  # devices, and the global batch size


def _race(contenders, store, devices, batch_size):
    """Each contender's median microseconds an image: in all, and in `read`."""
    script = Path(__file__).with_name("host_cost_worker.py")
    with contextlib.ExitStack() as stack:
        workers = {}
        for mode, package in contenders.items():
            worker = subprocess.Popen(
                [sys.executable, script, mode, store, str(devices), str(batch_size)],
                env={**os.environ, "PYTHONPATH": str(package), "JAX_PLATFORMS": "cpu"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers[mode] = stack.enter_context(worker)
        rounds = {mode: [] for mode in workers}
        for _ in range(1 + ROUNDS):
            for mode, worker in workers.items():
                print(file=worker.stdin, flush=True)
                if not (line := worker.stdout.readline()):
                    raise RuntimeError(f"{mode} failed. Its error is above.")
                rounds[mode].append(json.loads(line))
    return {
        mode: [statistics.median(times) for times in zip(*results[1:], strict=True)]
        for mode, results in rounds.items()
    }


def host_cost(paths):
    import nvidia.dali  # noqa: F401  (without it, this case is skipped)

    jpegs.link_and_pack(paths)
    old = check_out(paths.scratch / "release")
    contenders = {"release": old, "later": ROOT, "first": ROOT}
    lines = [
        "| Devices | Batch | Part | Release 0.1 | Now | Ratio | First epoch |",
        "|--:|--:|---|--:|--:|--:|--:|",
    ]
    for devices, batch_size in LAYOUTS:
        times = _race(contenders, paths.scratch / "original", devices, batch_size)
        for part, *results in zip(["all", "`read`"], *times.values(), strict=True):
            release, later, first = results
            ratio = later / release
            lines.append(
                f"| {devices} | {batch_size:,} | {part} | {release:.1f} µs | "
                f"{later:.1f} µs | {ratio:.2f} | {first:.1f} µs |"
            )
    return "\n".join(lines)


MEASUREMENTS = {"host-cost": ("The host's cost for an image, less decoding", host_cost)}
