"""Earlier releases, as peers."""

import compileall
import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from .case import Skip

ROOT = Path(__file__).parents[1]
COMMITS = {"0.1": "077d04b", "0.2": "d76f2da"}


def check_out(version, scratch):
    """The folder into which a release's package has been unpacked."""
    folder = scratch / f"release-{version}"
    command = ["git", "-C", ROOT, "archive", COMMITS[version], "eqloader"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise Skip(f"needs a clone that has commit {COMMITS[version]}") from None
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    # Imports are timed too, so neither package may have to be compiled.
    for package in (folder, ROOT):
        compileall.compile_dir(package / "eqloader", quiet=1)
    return folder


def take_turns(script, packages, arguments, rounds):
    """The medians of the numbers that a script gives, with each of some packages.

    The script gets the package's name and `arguments`. It answers each line of its
    input with a list in JSON. Its first answer is not counted.
    """
    script = Path(__file__).with_name(script)
    with contextlib.ExitStack() as stack:
        workers = {}
        for name, package in packages.items():
            worker = subprocess.Popen(
                [sys.executable, "-P", script, name, *map(str, arguments)],
                env={**os.environ, "PYTHONPATH": str(package), "JAX_PLATFORMS": "cpu"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers[name] = stack.enter_context(worker)
        answers = {name: [] for name in workers}
        for _ in range(1 + rounds):
            for name, worker in workers.items():
                print(file=worker.stdin, flush=True)
                if not (line := worker.stdout.readline()):
                    raise RuntimeError(f"{name} failed. Its error is above.")
                answers[name].append(json.loads(line))
    return {
        name: [statistics.median(own) for own in zip(*results[1:], strict=True)]
        for name, results in answers.items()
    }
