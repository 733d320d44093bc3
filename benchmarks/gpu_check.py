"""`make gpu-check`: the GPU tests and benchmarks, as a report to paste into an issue.

Each part runs in its own process, so that a crash or a hang is reported like any other
failure. All of them share one time limit.
"""

import argparse
import contextlib
import importlib.metadata
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import made_up

ROOT = Path(__file__).parents[1]
SECONDS_IN_ALL = 570
SECONDS_A_PART = 240
LINES_OF_A_FAILURE = 60

TESTS = {
    "Orders, scan, transforms and transfer": "tests/gpu/test_jax_half.py",
    "The GPU engine": "tests/gpu/test_engine.py",
}
BENCHMARKS = ["jpegs", "fashion", "overlap", "augment"]
NO_TESTS_RAN = 5  # pytest's exit status when it skips a whole file


class Check:
    """Runs parts, prints what they show, and keeps the verdicts."""

    def __init__(self):
        self.deadline = time.monotonic() + SECONDS_IN_ALL
        self.failed = []
        self.skipped = []

    def python(self, *arguments):
        """The exit status, or `None` if the time ran out, and all that was printed."""
        seconds = min(SECONDS_A_PART, self.deadline - time.monotonic())
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            child = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that its workers can be ended with it
            )
            try:
                status = child.wait(max(0, seconds))
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            log.seek(0)
            return status, log.read()

    def fail(self, part, status, output):
        why = "ran out of time" if status is None else f"ended with status {status}"
        self.failed.append(f"{part} {why}")
        lines = output.splitlines()
        # A crash prints its cause first, and then the stack of every thread.
        crashes = [n for n, line in enumerate(lines) if "Fatal Python error" in line]
        first = crashes[0] if crashes else max(0, len(lines) - LINES_OF_A_FAILURE)
        excerpt = "\n".join(lines[first : first + LINES_OF_A_FAILURE])
        print(f"**Failed:** it {why}.\n\n```text\n{excerpt}\n```\n", flush=True)

    def machine(self):
        """Describe the machine, and return the platform that JAX uses."""
        code = (
            "import jax; from benchmarks.report import machine; "
            "print('@', jax.default_backend(), jax.device_count(), machine())"
        )
        status, output = self.python("-c", code)
        found = re.search(r"^@ (\w+) (\d+) (.*)", output, re.MULTILINE)
        if found is None:
            self.fail("Starting JAX", status, output)
            return None
        platform, devices, description = found.groups()
        print(f"{description}\n\n- JAX's platform: {platform}; devices: {devices}")
        print(f"- Driver: {_driver()}\n- CUDA packages: {_cuda_packages()}")
        print(f"- XLA_FLAGS: `{os.environ['XLA_FLAGS']}`\n", flush=True)
        return platform

    def tests(self, part, file):
        print(f"### Tests: {part}\n", flush=True)
        options = ["-v", "-rfEs", "--tb=short", "--color=no", "--timeout=120"]
        status, output = self.python("-m", "pytest", *options, file)
        reasons = re.findall(r"^SKIPPED \[\d+\] \S+ (.*)", output, re.MULTILINE)
        self.skipped += [f"{part}: {reason}" for reason in dict.fromkeys(reasons)]
        if status == 0 or (status == NO_TESTS_RAN and reasons):
            counts = re.findall(r"^=+ (.* in [\d.]+s)", output, re.MULTILINE)
            print(f"{counts[-1]}.\n", flush=True)
        else:
            self.fail(part, status, output)

    def benchmark(self, name, *options):
        command = ["-m", "benchmarks", "--brief", "--only", name, *options]
        status, output = self.python(*command)
        if status != 0:
            print(f"### Benchmark: {name}\n")
            self.fail(f"The benchmark {name}", status, output)
            return
        section = output[output.index("\n### ") :].strip()
        print(f"{section}\n", flush=True)
        reasons = re.findall(r"^Skipped:? (.*)\.$", section, re.MULTILINE)
        self.skipped += [f"The benchmark {name}: {reason}" for reason in reasons]


def _driver():
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(command, text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return "nvidia-smi does not answer"
    return output.partition("\n")[0]


def _cuda_packages():
    wanted = re.compile(r"jax.cuda|nvjpeg\b|nvimgcodec")
    found = {
        f"{package.name} {package.version}"
        for package in importlib.metadata.distributions()
        if wanted.search(package.name)
    }
    return ", ".join(sorted(found)) or "none"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check")
    parser.add_argument("--tests-only", action="store_true", help="run no benchmarks")
    parser.add_argument("--images", type=Path, help="class folders of real JPEGs")
    args = parser.parse_args()

    check = Check()
    print("## eqloader GPU check\n", flush=True)
    platform = check.machine()
    for part, file in TESTS.items():
        check.tests(part, file)
    if args.tests_only:
        check.skipped.append("The benchmarks: --tests-only was given")
    else:
        jpegs = "yours" if args.images else "made up too"
        print(f"Below, Fashion-MNIST's pixels are made up. The JPEGs are {jpegs}.\n")
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            fashion = made_up.write_idx(scratch / "fashion")
            images = args.images or made_up.write_jpegs(scratch / "images")
            options = ["--fashion", fashion, "--images", images.resolve()]
            for name in BENCHMARKS:
                check.benchmark(name, *options, "--scratch", scratch)

    print("### Verdict\n")
    if platform != "gpu":
        print("**JAX has no GPU, so this proves nothing about one.** On a GPU machine,")
        print("run `make gpu-check EXTRAS=cuda12`, or `cuda13`.\n")
    for failure in check.failed:
        print(f"- **Failed.** {failure}.")
    for reason in check.skipped:
        print(f"- Skipped. {reason}.")
    if not check.failed:
        print("- All that ran passed.")
    sys.exit(bool(check.failed))


if __name__ == "__main__":
    main()
