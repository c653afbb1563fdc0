"""Tune beside exhaustive searches, compare's false winners, and two comparisons that matter on a GPU.

With no part named, all four share 100 s, and the searches and `winners` do only as much as fits.
"""

import argparse
import itertools
import statistics
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

from qmon.experiments.compare.compare import compare
from qmon.experiments.job import Cancelled, Job
from qmon.experiments.trials import Bench
from qmon.experiments.tune.search import place_of
from qmon.experiments.tune.tune import Goal, tune
from qmon.model.errors import BadInput
from qmon.model.settings import Settings

SHAPES = [*(("per-buffer", queues) for queues in (2, 4, 3, 8, 1)), ("per-stage", 4), ("per-stage", 2)]
SHAPES.append(("out-of-order", 2))
MEMORY_BYTES = 256 << 20
GRID_S, WALK_S, WINNERS_S, WHOLE_S = 26, 6, 12, 97
BEGAN_S = time.monotonic()


def options(base, **changes):
    return base.with_options({name: str(value) for name, value in changes.items()})


def timed_tune(settings, goal, job):
    began_s = time.monotonic()
    tuning = tune(settings, goal, job)
    print(f"  tune: {time.monotonic() - began_s:.1f} s (target 30 s), {tuning.trials} trials. {tuning.sentence}")
    return tuning


def fastest(base, job, hurried):
    settings = options(base, rate="max", record_size="512KiB")
    tuning = timed_tune(settings, Goal(max_memory=MEMORY_BYTES), job)
    record_bytes = tuning.confirmation.buffer_bytes / tuning.settings.batch
    grid = [
        replace(settings, layout=layout, queues=queues, buffers=buffers, batch=1 << power)
        for (layout, queues), buffers, power in itertools.product(SHAPES, (4, 8, 16), range(8))
        if record_bytes * buffers * (1 << power) <= MEMORY_BYTES
    ]
    found, end_s = [], time.monotonic() + GRID_S
    with closing(Bench(job)) as bench:
        for one in itertools.takewhile(lambda _: not hurried or time.monotonic() < end_s, grid):
            try:
                found.append((bench.run(replace(one, duration=0.06)).records_per_s, one))
            except BadInput:
                found.append((0, one))
        # The best of so many short trials was lucky, so the leaders and tune's answer are measured afresh, in turn.
        leaders = [tuning.settings, *(one for _, one in sorted(found, key=lambda pair: -pair[0])[:3])]
        rounds = [[bench.run(replace(one, duration=0.25)).records_per_s for one in leaders] for _ in range(3)]
    tuned, *others = map(statistics.median, zip(*rounds, strict=True))
    best = leaders[1 + others.index(max(others))]
    print(f"  exhaustive, {len(found)} of {len(grid)} settings: {place_of(best)} at {max(others):,.0f} records/s")
    print(f"  tune's {place_of(tuning.settings)}: {tuned:,.0f} records/s, {tuned / max(others):.1%} (target 95%)")


def leanest(base, job, hurried):
    goal = Goal(least_memory=True)
    tuning = timed_tune(options(base, rate=2000), goal, job)
    run, end_s = tuning.confirmation, time.monotonic() + WALK_S
    with closing(Bench(job)) as bench:
        for buffers in range(2, run.settings.buffers):
            if hurried and time.monotonic() > end_s:
                print(f"  exhaustive: out of time; no ring under {buffers} buffers held")
                return
            if not goal.missed_by(bench.run(replace(run.settings, buffers=buffers), until_loss=True)):
                print(f"  exhaustive: {buffers} buffers held once, beside tune's {run.settings.buffers}")
                return
    print(f"  exhaustive: no ring smaller than tune's {run.settings.buffers} buffers held")


def winners(base, job, hurried):
    verdicts, end_s = Counter(), time.monotonic() + WINNERS_S
    while verdicts.total() < 20 and (not hurried or time.monotonic() < end_s):
        verdicts[compare(base, base, job, trial_s=0.03).verdict] += 1
    print(f"  {verdicts['a'] + verdicts['b']} winners in {verdicts.total()} (target at most 1 in 20): {dict(verdicts)}")


def comparisons(base, job, hurried):
    large, mixed = options(base, record_size="16MiB", buffers=4), options(base, workload="mixed", record_size="4MiB")
    for title, a, b in (
        ("16 MiB records, one queue and two", options(large, queues=1), options(large, queues=2)),
        ("mixed, in order and out of order", options(mixed, queues=1), options(mixed, queues=1, layout="out-of-order")),
    ):
        result = compare(a, b, job, trial_s=0.08 if hurried else 0.25)
        print(f"  {title}: {result.bytes_per_s[0] / 1e9:.2f} and {result.bytes_per_s[1] / 1e9:.2f} GB/s")
        print(f"    {result.sentence}")


def main():
    parts = {part.__name__: part for part in (comparisons, fastest, leanest, winners)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    job = Job(cancelled=lambda: not arguments.part and time.monotonic() > BEGAN_S + WHOLE_S)
    for name in [arguments.part] if arguments.part else parts:
        print(name, flush=True)
        began_s = time.monotonic()
        try:
            parts[name](Settings(device=arguments.device), job, hurried=not arguments.part)
        except Cancelled:
            print("  out of time; name this part to run it in full")
        print(f"  ({time.monotonic() - began_s:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
