"""The lab's side of the endurance test: its host stages, its script, and its check of the files that are saved."""

import itertools
import random
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

import qmon

WORKLOAD = Path(__file__).with_suffix(".toml")
MARGIN = 5  # records before and after each kept one
EVENTS = {"keep": "beat > 0", "keep_before": f"{MARGIN}records", "keep_after": f"{MARGIN}records"}
REFUSED = "qmon said: "
_BEAT_RECORDS = 40
_records_seen = itertools.count()


def peak(image):
    return image.max(axis=(1, 2))


def beat(image):
    """A stage with state, which marks one record in forty."""
    return np.array([next(_records_seen) % _BEAT_RECORDS == 0 for _ in image])


class Unbalanced(Exception):
    pass


def require(condition, text):
    if not condition:
        raise Unbalanced(text)


def _numbers(ranges):
    return {record for first, count, *_ in ranges[:].tolist() for record in range(first, first + count)}


class Audit:
    """Reads the files of one series in their order, and deletes each, so that the disk does not fill."""

    def __init__(self, path):
        self.path = path
        self.counts = Counter()
        self._next_record = None

    def check_closed_files(self, is_over=False):
        files = sorted(self.path.parent.glob(f"{self.path.stem}-*.h5"), key=lambda one: (len(one.name), one.name))
        for path in files if is_over else files[:-2]:
            with h5py.File(path) as file:
                self._check(file)
            path.unlink()

    def _check(self, file):
        records = file["record"][:]
        absent = _numbers(file["gaps"])
        covered = sorted([*records.tolist(), *absent])
        if covered:
            first = covered[0] if self._next_record is None else self._next_record
            require(covered == list(range(first, first + len(covered))), "a record is neither saved nor in a gap")
            self._next_record = covered[-1] + 1
        require((np.diff(records) > 0).all(), "a file's records are out of order")
        require(np.array_equal(file["arrays/peak"][:], peak(file["arrays/image"][:])), "a saved peak is wrong")
        beats = records[file["arrays/beat"][:] > 0].tolist()
        left_out = _numbers(file["left_out"])
        near_beats = {record + step for record in beats for step in range(-MARGIN, MARGIN + 1)}
        require(not left_out & near_beats, "a record near a kept one was left out")
        require(_numbers(file["events"]) >= set(records.tolist()), "a saved record is in no event")
        unwritten = len(_numbers(file["unwritten"]))
        self.counts.update(files=1, records=len(records), left_out=len(left_out), skipped=unwritten)
        self.counts["missing"] += len(absent) - len(left_out) - unwritten

    def finish(self, save):
        """`save` is the entry of the summary's `saves`."""
        self.check_closed_files(is_over=True)
        for name, count in self.counts.items():
            require(save[name] == count, f"the files hold {count} {name}, and the summary says {save[name]}")


class Script:
    """Makes one random call at a time, as a scan would, and checks each result."""

    def __init__(self, seed, folder):
        self.done = Counter()
        self._random = random.Random(seed)
        self._folder = folder

    def visit(self, name):
        with qmon.attach(name) as run:
            calls = [self.acquire, self.follow]
            settings = run.summary()["settings"]
            if settings and settings["workload"] == str(WORKLOAD):
                calls += [self.capture, self.load, self.move_region, self.save]
            for call in self._random.choices(calls, k=4):
                call(run)
                self.done[call.__name__] += 1

    def _check(self, results):
        require((np.diff(results.record) > 0).all(), "a script's records are out of order")
        if "peak" in results:
            require(np.array_equal(results["peak"], peak(results["image"])), "a script's peak is wrong")

    def acquire(self, run):
        results = run.acquire(10, reset=self._random.random() < 0.5, gaps=True, timeout_s=60)
        require(len(results.span) == 10, "acquire gave another number of records")
        self._check(results)

    def follow(self, run):
        for results in itertools.islice(run.results(timeout_s=60), 10):
            self._check(results)

    def capture(self, run):
        run.capture("dark", records=4)

    def load(self, run):
        run.set(table={"dark": run.table("dark") * 0})

    def move_region(self, run):
        run.set(region=f"spot={self._random.randrange(16)},{self._random.randrange(16)},8x8")

    def save(self, run):
        audit = Audit(self._folder / f"script{self._random.getrandbits(48)}.h5")
        audit.finish(run.save(audit.path, duration=1, split="15records", **EVENTS).wait(gaps=True))
        self.done["files of scripts"] += audit.counts["files"]


def run_script(name, seed, folder, pipe):
    """Visits the station each time that the pipe says so. Answers with all that it has done, and that has failed."""
    script = Script(seed, folder)
    while pipe.recv():
        try:
            script.visit(name)
        except qmon.Error as error:
            pipe.send((script.done, f"{REFUSED}{error}"))
        except Exception as error:
            pipe.send((script.done, repr(error)))
        else:
            pipe.send((script.done, ""))
