"""What `qmon watch` costs a program, and how good its advice is for the programs in examples/watch.

python tests/benchmarks/watch.py [cost] [examples] [--headers FOLDER] [--seconds 90]

FOLDER holds CL/cl.h, where the system has none. With OUT set, a recording of each example goes into that folder.
"""

import argparse
import functools
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from qmon.client.views.opening import open_trace
from qmon.programs.watch.loaders import knows_layers
from qmon.programs.watch.watcher import Watcher

ROOT = Path(__file__).parents[2]
RUNS, CURED_RUNS, RUN_S = 10, 3, "0.2"
# The program with its fault, the cure, and the planted cause. Where the device is the limit, the "cure" is none.
EXAMPLES = (
    ("overlap", "--cure", "blocking"),
    ("overlap --non-blocking", "--cure", "pageable"),
    ("double_buffer", "--cure", "blocking"),
    ("chains", "--cure", "allocation"),
    ("chains --fill", "--queues 8", "kernel"),
    ("branches", "--cure", "queues"),
    ("tiny_transfers", "--cure", "batch"),
)


def loaders():
    """The CUDA toolkit's, which knows no layers, if it is here; and pyopencl's, which does."""
    import pyopencl

    toolkit = [
        *Path("/usr/local").glob("cuda*/lib64/libOpenCL.so.1"),
        *Path("/usr/local").glob("cuda*/targets/*/lib/libOpenCL.so.1"),
    ]
    own = next(Path(pyopencl.__file__).parents[1].glob("pyopencl*/**/libOpenCL*"))
    return {"the CUDA toolkit's loader": toolkit[0]} if toolkit else {}, {"pyopencl's loader": own}


def build(source, loader, program, headers):
    command = ["cc", "-O2", *(["-I", headers] if headers else []), source, loader, f"-Wl,-rpath,{loader.parent}"]
    subprocess.run([*command, "-Wl,--disable-new-dtags", "-o", program], check=True)


def rates(text):
    return [float(line.split()[0]) for line in text.splitlines()]


def alone(command):
    return rates(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=20).stdout)


def watched(command, path, times_all=False):
    def tell(text):
        print(f"  {path.stem}: {text}")

    with closing(Watcher(list(map(str, command)), path, 1 << 30, tell, times_all=times_all)) as watcher:
        watcher.start(stdout=subprocess.PIPE)
        if status := watcher.follow():
            raise RuntimeError(f"{command} ended with {status}")
        with watcher.program.stdout as output:
            return rates(output.read())


def summary(path):
    with closing(open_trace(path)) as recording:
        return recording.summary()


def cost(name, program, folder, rounds, length_s):
    command, path = [program, "empty", "--seconds", str(length_s)], folder / "cost.qmon"
    by_itself, sampled = zip(*((*alone(command), *watched(command, path)) for _ in range(rounds)), strict=True)
    result = summary(path)
    print(f"\nEmpty kernels a second through {name}; {result['device']}. Median of {rounds} runs of {length_s} s.")
    all_timed = watched([program, "empty", "--seconds", "0.5"], path, times_all=True)
    for label, found in (("By itself", by_itself), ("Watched", sampled), ("With --time-all, for 0.5 s", all_timed)):
        share = median(found) / median(by_itself)
        print(f"| {label} | {median(found):,.0f} ({min(found):,.0f} to {max(found):,.0f}) | {share:.1%} |")
    print(f"{result['timed_commands']:,} of {result['commands']:,} timed, {result['missed_calls']:,} calls missed.")


def accuracy(program, folder):
    """The means of `top` from a sample, against those with every command timed."""
    means_s = []
    for times_all, length_s in ((False, 1.5), (True, 1)):
        watched([program, "mixed", "--seconds", length_s], folder / "top.qmon", times_all)
        result = summary(folder / "top.qmon")
        print(
            f"{result['timed_commands']:,} of {result['commands']:,} timed, {result['records']['processed']:,} cycles."
        )
        means_s.append({row["name"]: row["mean_s"] for row in result["top"]})
    sampled, whole = means_s
    for name, mean_s in whole.items():
        print(f"| {name} | {sampled[name] * 1e6:.2f} µs | {mean_s * 1e6:.2f} µs | {sampled[name] / mean_s - 1:+.1%} |")


def run_examples(folder, count, end_s):
    """By example and by whether it is cured: the recordings with their rates, and the rate with no layer."""
    runs, unwatched = {}, {}
    for turn in range(count):
        for number, (example, cure, cause) in enumerate(EXAMPLES):
            for cured in (False, True)[: 1 + (turn < CURED_RUNS)]:
                program, *flags = f"{example} {cure * cured} --seconds {RUN_S}".split()
                path = folder / f"{number}-{program}-{'cured' if cured else 'faulty'}-{turn}.qmon"
                if time.monotonic() > end_s:
                    return runs, unwatched
                try:
                    runs.setdefault((example, cured), []).append((path, *watched([folder / program, *flags], path)))
                    if turn == min(1, count - 1) and (count > 1 or cause == "batch"):
                        (unwatched[example, cured],) = alone([folder / program, *flags])
                except Exception as error:
                    print(f"{path.stem} failed: {error!r}")
    return runs, unwatched


def table(runs, unwatched):
    paths = [path for listed in runs.values() for path, _ in listed]
    with ProcessPoolExecutor(min(12, os.cpu_count()), get_context("spawn")) as pool:
        futures = {path: pool.submit(summary, path) for path in paths}
    found = {path: future.result() for path, future in futures.items() if not future.exception()}
    print(*(f"{path.stem}: {futures[path].exception()!r}" for path in paths if path not in found), sep="\n")
    print("| Program | Planted | First | Cured: no such advice | Predicted | Measured | Error | Unwatched |")
    notes = []
    for example, _, cause in EXAMPLES:
        faulty, cured = (
            [(found[path], rate) for path, rate in runs.get((example, one), []) if path in found]
            for one in (False, True)
        )
        if not (faulty and cured):
            print(f"| {example} | not measured |")
            continue
        first = sum(bool(one["advice"]) and one["advice"][0]["cause"] == cause for one, _ in faulty)
        unwanted = "queues" if cause == "kernel" else cause
        clean = sum(all(advice["cause"] != unwanted for advice in one["advice"]) for one, _ in cured)
        gains = [
            advice["predicted_records_per_s"] / one["records_per_s"]
            for one, _ in faulty
            for advice in one["advice"]
            if advice["cause"] == cause
        ]
        predicted = median(gains) if gains else float("nan")
        before, after = (median(one["records_per_s"] or float("nan") for one, _ in side) for side in (faulty, cured))
        bare = unwatched.get((example, True), float("nan")) / unwatched.get((example, False), float("nan"))
        print(
            f"| {example} | {cause} | {first} of {len(faulty)} | {clean} of {len(cured)} | {predicted:.2f} "
            f"| {after / before:.2f} | {predicted * before / after - 1:+.0%} | {bare:.2f} |"
        )
        for label, (one, rate) in (("faulty", faulty[0]), ("cured", cured[0])):
            causes = [(advice["cause"], round(advice["predicted_records_per_s"] or 0)) for advice in one["advice"]]
            notes.append(
                f"{example}, {label}: {rate:.0f}/s by itself, {one['records_per_s'] or 0:.0f}/s found, {causes}"
            )
    print("", *notes, sep="\n")


def keep(runs, folder):
    """The first recordings of each kind, as many as fit."""
    paths, room = [listed[turn][0] for turn in range(RUNS) for listed in runs.values() if turn < len(listed)], 15 << 20
    with tarfile.open(folder / "watch-recordings.tar", "w") as archive:
        for path in paths:
            if (size := path.stat().st_size + 2048) < room:
                room -= size
                archive.add(path, path.name)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["cost", "examples"])
    parser.add_argument("--headers")
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--rounds", type=int, default=3, help="of the cost")
    parser.add_argument("--length", type=float, default=3, help="of each round, in seconds")
    parser.add_argument("--runs", type=int, default=RUNS, help="of each example")
    arguments, began_s = parser.parse_args(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)

    from qmon.engine.opencl.devices import Device
    from qmon.engine.probes import pinned

    kept_awake = Device(None)  # a driver with no client may shut the card down between two programs
    pinned.pinned_bytes_per_s = functools.cache(pinned.pinned_bytes_per_s)
    toolkit, own = loaders()
    if not toolkit:
        print("The CUDA toolkit's loader is not here, and is not measured.")
    with tempfile.TemporaryDirectory() as name:
        folder, working = Path(name), []
        for label, loader in (toolkit or own).items() if "cost" in arguments.parts else ():
            try:
                build(ROOT / "tests/benchmarks/launches.c", loader, folder / "launches", arguments.headers)
                label += f", which knows {'' if knows_layers(loader) else 'no '}layers"
                cost(label, folder / "launches", folder, arguments.rounds, arguments.length)
                accuracy(folder / "launches", folder)
                working.append(loader)
            except Exception as error:
                print(f"The cost through {label} was not measured: {error!r}")
        if "examples" not in arguments.parts:
            return
        loader = next(iter([*working, *toolkit.values(), *own.values()]))
        with ThreadPoolExecutor() as pool:
            for program in {example.split()[0] for example, _, _ in EXAMPLES}:
                pool.submit(build, ROOT / f"examples/watch/{program}.c", loader, folder / program, arguments.headers)
        print(f"\nExamples through {loader} on {kept_awake.info.name}, from {time.monotonic() - began_s:.0f} s on")
        runs, unwatched = run_examples(folder, arguments.runs, began_s + arguments.seconds)
        if out := os.environ.get("OUT"):
            keep(runs, Path(out))
        table(runs, unwatched)
    print(f"Took {time.monotonic() - began_s:.0f} s.")


if __name__ == "__main__":
    main()
