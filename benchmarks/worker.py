"""One contender, in a process of its own, so that its start and its memory are its own.

It runs an epoch for each line on its standard input, and answers in JSON.
"""

import json
import os
import sys
import time
from pathlib import Path

import jax
import psutil

from .case import Paths, Skip
from .cases import CASES


def peak_memory() -> int:
    """This process's peak resident size, plus what its workers hold of their own."""
    status = Path("/proc/self/status")
    peak = psutil.Process().memory_info().rss
    if status.exists():
        peak = 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return peak + sum(c.memory_full_info().uss for c in psutil.Process().children(True))


def main(case: str, name: str, *paths: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # peers may print

    def answer(**facts):
        print(json.dumps(facts), file=answers)

    try:
        build = CASES[case].contenders[name](Paths(*map(Path, paths)))
        jax.block_until_ready(jax.random.key(0))
        start = time.perf_counter()
        epoch = build()
        steps = epoch(0)
        last = jax.block_until_ready(next(steps))
    except (ImportError, Skip) as reason:
        missing = isinstance(reason, ImportError)
        return answer(
            skipped=f"{reason.name} is not installed" if missing else str(reason)
        )
    first = time.perf_counter() - start
    for last in steps:  # noqa: B007
        pass
    jax.block_until_ready(last)
    answer(first=first)
    for line in sys.stdin:
        start = time.perf_counter()
        for last in epoch(int(line)):  # noqa: B007
            pass
        jax.block_until_ready(last)
        answer(seconds=time.perf_counter() - start, memory=peak_memory())


if __name__ == "__main__":
    main(*sys.argv[1:])
