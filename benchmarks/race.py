"""Running a case. Its contenders take turns, so that noise hits all alike."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import sys
import time

from .case import Case, Paths

_SETTLE = 0.3  # seconds for a contender's own prefetching to come to rest


@dataclasses.dataclass
class Result:
    skipped: str | None = None
    first: float = 0
    memory: int = 0
    times: list[float] = dataclasses.field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.times)


def race(name: str, case: Case, paths: Paths) -> dict[str, Result]:
    case.prepare(paths)
    results, workers = {}, {}

    def hear(contender: str) -> dict:
        if not (line := workers[contender].stdout.readline()):
            if not contender.startswith("DALI's JAX iterator"):
                raise RuntimeError(f"{contender} failed. Its error is above.")
            # DALI's own iterator can crash on a GPU, which must not end the race.
            return {"skipped": f"it ended with status {workers[contender].wait()}"}
        time.sleep(_SETTLE)
        return json.loads(line)

    with contextlib.ExitStack() as stack:
        for contender in case.contenders:
            command = [
                sys.executable,
                "-W",
                "ignore",
                "-m",
                "benchmarks.worker",
                name,
                contender,
            ]
            workers[contender] = stack.enter_context(
                subprocess.Popen([*command, *paths], stdin=-1, stdout=-1, text=True)
            )
            results[contender] = Result(**hear(contender))
        for number in range(1, case.rounds + 2):
            for contender, result in results.items():
                if not result.skipped:
                    print(number, file=workers[contender].stdin, flush=True)
                    answer = hear(contender)
                    if "skipped" in answer:
                        result.skipped = answer["skipped"]
                        continue
                    result.memory = max(result.memory, answer["memory"])
                    if number > 1:  # the first round is a second warm-up
                        result.times.append(answer["seconds"])
    return results
