"""Every source, view, sampler, operation and command, beside what a user would write.

To print some rows only: `python -m benchmarks.by_hand Weighted collect`.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from . import commands, operations, sources, views
from .job import LARGE, SMALL

JOBS = sources.JOBS | views.JOBS | operations.JOBS | commands.JOBS
ROUNDS = 5
WARM_UPS = 10  # a loader with short epochs compiles its blocks after 64 steps
WARM_UP_SECONDS = 2


def ratio(ours, theirs):
    """Of the medians, once both have been compiled."""
    deadline = time.perf_counter() + WARM_UP_SECONDS
    for turn in range(WARM_UPS):
        if turn < 2 or time.perf_counter() < deadline:
            ours(), theirs()
    seconds = []
    for run in (ours, theirs) * ROUNDS:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    own, other = np.median(np.reshape(seconds, (-1, 2)), axis=0)
    return other / own


def row(names, scratch=None):
    ratios = []
    for size in (SMALL, LARGE):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            try:
                ratios.append(f"{ratio(*JOBS[names](size, Path(folder))):.2f} x")
            except ModuleNotFoundError as missing:
                ratios.append(f"needs {missing.name}")
    return f"| {' | '.join([*names, *ratios])} |"


def survey(paths):
    head = ["| Speed of | against | Small | Large |", "|---|---|--:|--:|"]
    return "\n".join(head + [row(names, paths.scratch) for names in JOBS])


MEASUREMENTS = {"by-hand": ("Beside code written by hand", survey)}
