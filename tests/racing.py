"""Writers that race at one path, each a process, with kills and delays at every step.

    python tests/racing.py KIND ROUNDS [FIRST_SEED]

A step is a file operation, or either end of a request. The kinds are in `KINDS`. It
prints how the writes ended, and fails at the first round that loses anything.
"""

import collections
import contextlib
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import eqloader as eql
from eqloader._store import local_draft, manifest
from eqloader._store.remote import draft, server

KINDS = ("disk", "disk without locks", "s3", "s3 without conditions")
WRITERS = 4
SAMPLES = 3  # of each write
FORK = multiprocessing.get_context("fork")


class Schedule:
    """What befalls the write that this process is making."""

    def __init__(self):
        self.rng = None

    def start(self, seed, steps):
        self.rng = random.Random(seed)
        self.count = 0
        self.kill_at = self.rng.randrange(4 * steps)
        self.stall_at = self.rng.randrange(steps)

    def step(self):
        if (rng := self.rng) is None:
            return
        self.count += 1
        if self.count == self.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.count == self.stall_at:
            time.sleep(rng.uniform(0, 0.1))
        elif rng.random() < 0.1:
            time.sleep(rng.uniform(0, 0.005))

    def around_requests(self):
        retried = server.Server._retried

        def disturbed(own, verb, name, run, attempt):
            def once():
                self.step()
                result = attempt()
                self.step()
                if self.rng and verb == "write" and self.rng.random() < 0.1:
                    raise ConnectionResetError("the reply was lost")
                return result

            return retried(own, verb, name, run, once)

        server.Server._retried = disturbed

    def around_files(self):
        def hook(event, _):
            if event.startswith(("open", "os.", "shutil.")) and event != "os.kill":
                self.step()

        sys.addaudithook(hook)


def serve(kind, pipe):
    """Run the jobs that come down a pipe."""
    schedule = Schedule()
    server._FIRST_PAUSE = 0.002
    draft._CLAIM_SECONDS = 3
    draft._LONGEST_PAUSE = 0.1
    if kind == "disk without locks":  # as between the hosts of some clusters
        local_draft._is_alive = lambda *_: False
    schedule.around_requests() if "s3" in kind else schedule.around_files()
    while True:
        job, path, *arguments = pipe.recv()
        if job == "look":
            pipe.send(look(path))
            continue
        number, seed = arguments
        times = {"start": time.monotonic()}

        def samples(number=number, times=times):
            times["begun"] = time.monotonic()
            pipe.send(times)
            yield from ({"id": number} for _ in range(SAMPLES))

        if seed is not None:
            schedule.start(seed, 50 if "s3" in kind else 75)
        try:
            eql.write_store(path, samples(), **({} if job == "create" else {job: True}))
            outcome = "returned"
        except FileExistsError:
            outcome = "refused"
        except Exception as error:
            outcome = "unsure" if "may have been" in str(error) else repr(error)
        schedule.rng = None
        pipe.send(outcome)


def look(path):
    """The ids in the store, and the names in its folder that it does not need."""
    try:
        store = eql.open_store(path)
        store.verify()
        ids = store["id"].tolist()
    except FileNotFoundError:
        return [], None
    except Exception as error:  # a folder that was made for it is no store yet
        return [] if "is not a store" in str(error) else repr(error), None
    names = server.Server(path, {}).names() if "://" in path else os.listdir(path)
    needed = {manifest.FILE, *manifest.data_folders(store._parts.contents)}
    return ids, sorted(set(names) - needed)


class Worker:
    def __init__(self, kind):
        self.kind = kind
        self.start()

    def start(self):
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=serve, args=(self.kind, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def outcome(self):
        self.times = {}
        try:
            while isinstance(reply := self.pipe.recv(), dict):
                self.times = reply
        except EOFError:
            self.process.join()
            assert self.process.exitcode == -signal.SIGKILL
            self.start()
            return "killed"
        return reply

    def do(self, *job):
        self.pipe.send(job)
        return self.outcome()


def one_round(kind, seed, path, workers):
    rng = random.Random(seed)
    first = workers[0]
    old = list(range(100, 100 + rng.choice([0, 0, 0, 1, 1, manifest._MOST_PARTS - 1])))
    if "s3" not in kind and rng.random() < 0.3:
        os.makedirs(path)
    for number in old:
        assert first.do("append", path, number, None) == "returned"
    jobs = ["append"] * WRITERS
    jobs[0] = rng.choice(["append", "append", "create", "overwrite"])
    for number, (worker, job) in enumerate(zip(workers, jobs, strict=True)):
        worker.pipe.send((job, path, number, f"{seed} {number}"))
    outcomes = [worker.outcome() for worker in workers]
    times = [worker.times for worker in workers]

    ids, _ = first.do("look", path)
    story = f"seed {seed}: after {old}, {jobs} ended as {outcomes}, and left {ids}"
    assert isinstance(ids, list), story
    found = ids[::SAMPLES]
    assert ids == [n for n in found for _ in range(SAMPLES)], story
    assert len(set(found)) == len(found), story
    replaced = jobs[0] == "overwrite" and 0 in found
    assert found[0] == 0 if replaced else found[: len(old)] == old, story
    for number, outcome in enumerate(outcomes):
        # An overwrite drops only what it found when it began.
        may_be_gone = (
            replaced and number and times[number].get("start", 0) < times[0]["begun"]
        )
        if outcome == "returned":
            assert number in found or may_be_gone, story
        elif outcome not in ("killed", "unsure"):
            assert number not in found, story
            assert outcome == "refused" or kind == "disk without locks", story
    if kind != "disk without locks" and jobs[0] == "append":
        assert "refused" not in outcomes, story

    assert first.do("append", path, 99, None) == "returned", story
    assert first.do("look", path) == (ids + [99] * SAMPLES, []), story
    if "s3" not in kind:
        assert os.listdir(Path(path).parent) == ["store"], story
    return [n if n in ("returned", "killed", "unsure") else "refused" for n in outcomes]


@contextlib.contextmanager
def s3(has_conditions):
    """Start moto in a process of its own, and point the environment at it."""
    command = [sys.executable, Path(__file__).with_name("s3_server.py")]
    command += [] if has_conditions else ["--ignore-conditions"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        os.environ.update(json.loads(process.stdout.readline()))
        try:
            yield
        finally:
            process.kill()


def main(kind, rounds, first_seed=0):
    assert kind in KINDS, KINDS
    counts = collections.Counter()
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["XDG_CACHE_HOME"] = tempfile.tempdir = scratch
        if "s3" in kind:
            import s3fs  # noqa: F401  (once, and not in each new process)

            stack.enter_context(s3(has_conditions=kind == "s3"))
        workers = [Worker(kind) for _ in range(WRITERS)]
        for seed in range(int(first_seed), int(first_seed) + int(rounds)):
            root = f"s3://bucket-{seed % 50}" if "s3" in kind else scratch
            counts.update(one_round(kind, seed, f"{root}/{seed}/store", workers))
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
