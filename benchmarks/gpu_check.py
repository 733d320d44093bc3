"""`make gpu-check`: the GPU tests and benchmarks, as a report to paste into an issue.

Each part runs in its own process, so that a crash or a hang is reported like any other
failure. All of them share one time limit.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import eqloader as eql

from . import made_up

ROOT = Path(__file__).parents[1]
SECONDS_IN_ALL = 570
SECONDS_A_PART = 240
SECONDS_AN_OPTION = 50
LINES_OF_A_FAILURE = 60
MOST_IMAGES = 1000

TESTS = {
    "Orders, scan, transforms and transfer": "tests/gpu/test_jax_half.py",
    "The GPU engine": "tests/gpu/test_engine.py",
    "The hand-over to JAX": "tests/gpu/test_hand_over.py",
    "Failures of the decoder": "tests/gpu/test_blame.py",
}
BENCHMARKS = ["jpegs", "fashion", "overlap", "augment"]
FASTER_OPTIONS = [
    {"region_decoding": True},
    {"hw_decoder_load": 0.65},
    {"hw_decoder_load": 1.0},
    {"region_decoding": True, "hw_decoder_load": 0.65},
]
TRIAL_COLUMNS = (
    "| Options | Held | Pure | Levels from Pillow | By Pillow | Images/s | Gain |\n"
    "|---|---|---|--:|--:|--:|--:|"
)
NO_TESTS_RAN = 5  # pytest's exit status when it skips a whole file


class Check:
    """Runs parts, prints what they show, and keeps the verdicts."""

    def __init__(self):
        self.deadline = time.monotonic() + SECONDS_IN_ALL
        self.failed = []
        self.skipped = []

    def python(self, *arguments, seconds=SECONDS_A_PART, env=None):
        """The exit status, or `None` if the time ran out, and all that was printed."""
        seconds = min(seconds, self.deadline - time.monotonic())
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            child = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=env,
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
        why = _ending(status)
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
        ours = [f"`{k}={v}`" for k, v in os.environ.items() if k.startswith("XLA_")]
        print(f"- XLA's settings: {', '.join(ours) or 'the defaults'}\n", flush=True)
        return platform

    def trial(self, store, options, seconds):
        """The exit status, the output and any answer of `gpu_trial`."""
        command = ["-m", "benchmarks.gpu_trial", store, json.dumps(options)]
        status, output = self.python(
            "-X", "faulthandler", *command, seconds=seconds, env=_as_a_new_user()
        )
        found = re.search(r"^@ (.*)", output, re.MULTILINE)
        return status, output, json.loads(found[1]) if found and status == 0 else None

    def defaults(self, store):
        """Train as a user does, and return the images a second if that held."""
        print("### Training with default settings\n", flush=True)
        status, output, answer = self.trial(store, {}, SECONDS_A_PART)
        if answer is None:
            self.fail("Training with default settings", status, output)
            return None
        if not answer["pure"]:
            self.failed.append("With default settings, pixels depend on the batch size")
        print(
            f"{TRIAL_COLUMNS}\n{_trial_row('the defaults', answer, answer['rate'])}\n"
        )
        return answer["rate"]

    def faster_options(self, store, usual_rate):
        """An option that does not hold is a finding, and no failure of the check."""
        print(f"### Faster options\n\n{TRIAL_COLUMNS}", flush=True)
        for options in FASTER_OPTIONS:
            status, output, answer = self.trial(store, options, SECONDS_AN_OPTION)
            if answer is None:
                errors = re.findall(r"^(?:Fatal|\w+Error).*", output, re.MULTILINE)
                cause = f": `{errors[-1][:300]}`" if errors else ""
                print(
                    f"| `{options}` | **no**, it {_ending(status)}{cause} | | | | | |"
                )
            else:
                print(_trial_row(f"`{options}`", answer, usual_rate), flush=True)
        print()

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


def _as_a_new_user():
    """The environment, less the settings that would hide a fault of the defaults."""
    env = dict(os.environ)
    env.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    flags = env.get("XLA_FLAGS", "").split()
    env["XLA_FLAGS"] = " ".join(flag for flag in flags if "command_buffer" not in flag)
    return env


def _ending(status):
    return "ran out of time" if status is None else f"ended with status {status}"


def _trial_row(title, answer, usual_rate):
    return (
        f"| {title} | yes | {'yes' if answer['pure'] else '**no**'} | "
        f"{answer['levels']:.1f} | {answer['by_pillow']} | {answer['rate']:,.0f} | "
        f"{answer['rate'] / usual_rate:.2f} x |"
    )


def _has_dali():
    return bool(
        importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    )


def _write_some(images, path):
    """A store of some of the images. Writing it starts no device."""
    source = eql.as_source(images)
    every = -(-len(source) // MOST_IMAGES)
    return eql.write_store(path, eql.subset(source, range(0, len(source), every))).path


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
    parser.add_argument(
        "--tests-only", action="store_true", help="try no options, and run no races"
    )
    parser.add_argument("--images", type=Path, help="class folders of real JPEGs")
    args = parser.parse_args()

    check = Check()
    print("## eqloader GPU check\n", flush=True)
    platform = check.machine()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        print(f"The JPEGs are {'yours' if args.images else 'made up'}.\n")
        images = (args.images or made_up.write_jpegs(scratch / "images")).resolve()
        if _has_dali():
            store = _write_some(images, scratch / "trial")
            rate = check.defaults(store)
            if rate and not args.tests_only:
                check.faster_options(store, rate)
        else:
            check.skipped.append("Training on JPEGs: DALI is not installed")
        for part, file in TESTS.items():
            check.tests(part, file)
        if args.tests_only:
            check.skipped.append("The options and the races: --tests-only was given")
        else:
            print("Below, Fashion-MNIST's pixels are made up.\n")
            fashion = made_up.write_idx(scratch / "fashion")
            options = ["--fashion", fashion, "--images", images, "--scratch", scratch]
            for name in BENCHMARKS:
                check.benchmark(name, *options)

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
