"""Fashion-MNIST from a cold start: each run is a new process, which compiles anew."""

import importlib.util
import statistics
import subprocess
import sys
import time

import numpy as np

from . import arrays, release
from .cold_start_worker import ACCURACY, LOOP, SCAN, STREAMED
from .peers import PEERS

SEEDS = 5
SCAN_ROUNDS = 9
_MODULES = {"jax-dataloader": "jax_dataloader", "torch": "torch", "Grain": "grain"}


def _save(paths):
    from eqloader import formats

    arrays.pack_fashion(paths)
    columns = {}
    for split in ("train", "test"):
        for name, column in formats.read(paths.fashion, split=split)[:].items():
            columns[f"{split}_{name}"] = column
    np.savez(paths.scratch / "fashion.npz", **columns)
    return paths.scratch / "fashion.npz"


def _run(*arguments, package=release.ROOT):
    """What the worker prints, with the eqloader that is in the folder `package`."""
    code = (
        f"import runpy, sys; sys.path[:0] = {[str(package), str(release.ROOT)]}; "
        "runpy.run_module('benchmarks.cold_start_worker', run_name='__main__')"
    )
    command = [sys.executable, "-W", "ignore", "-c", code, *map(str, arguments)]
    return float(subprocess.check_output(command))


def _is_installed(peer):
    module = _MODULES.get(peer.partition(",")[0], "numpy")
    return importlib.util.find_spec(module) is not None


def to_accuracy(paths):
    import optax  # noqa: F401  (without it, this case is skipped)

    file = _save(paths)
    runs = {name: [] for name in [SCAN, LOOP, STREAMED, *filter(_is_installed, PEERS)]}
    for seed in range(SEEDS):
        for name, own in runs.items():
            start = time.perf_counter()
            epochs = _run(file, name, seed)
            own.append((time.perf_counter() - start, epochs))
    lines = ["| | Median | Range | Epochs |", "|---|--:|--:|--:|"]
    for name, own in runs.items():
        seconds, epochs = zip(*own, strict=True)
        lines.append(
            f"| {name} | {statistics.median(seconds):.1f} s | {min(seconds):.1f} to "
            f"{max(seconds):.1f} s | {', '.join(f'{n:.0f}' for n in epochs)} |"
        )
    lines += [f"\nSkipped {name}: not installed." for name in PEERS if name not in runs]
    return "\n".join(lines)


def first_scan(paths):
    file = _save(paths)
    old = release.check_out("0.1", paths.scratch)
    rounds = [(_run(file), _run(file, package=old)) for _ in range(SCAN_ROUNDS)]
    now, then = np.median(rounds, axis=0)
    return (
        f"The first `scan` of a Fashion-MNIST epoch takes {now:.2f} s with its "
        f"compilation. Release 0.1 takes {then:.2f} s, so the ratio is "
        f"{then / now:.2f} x."
    )


def first_from_workers(paths):
    old = release.check_out("0.2", paths.scratch)
    rounds = [(_run(), _run(package=old)) for _ in range(SCAN_ROUNDS)]
    now, then = np.median(rounds, axis=0)
    return (
        f"It takes {now:.2f} s. Release 0.2 takes {then:.2f} s, so the ratio is "
        f"{then / now:.2f} x."
    )


MEASUREMENTS = {
    "accuracy": (f"From a cold start to {ACCURACY:.0%} on Fashion-MNIST", to_accuracy),
    "first-scan": ("The first scan", first_scan),
    "first-workers": ("The first batch with `processes=2`", first_from_workers),
}
