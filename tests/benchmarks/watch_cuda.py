"""`qmon watch` on CUDA programs: whether it harms them, its counts, its advice and its cost.

python -m tests.benchmarks.watch_cuda [harm] [counts] [examples] [cost] [--runs 10] [--keep FOLDER]

It needs an NVIDIA card, nvcc, CuPy, PyTorch and torchvision.
"""

import argparse
import functools
import json
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from qmon.programs.watch.build import build_cuda_layer, build_layer
from qmon.programs.watch.watcher import Watcher
from tests.benchmarks.watch import ROOT, summary

EXAMPLES = ROOT / "examples/watch/cuda"
FAULTS = {
    "--pageable": "pageable",
    "--synchronise": "blocking",
    "--allocate": "allocation",
    "--default-stream": "queues",
}
TORCH = (sys.executable, ROOT / "tests/benchmarks/torch_programs.py")
HARMLESS = ("threads", "fork", "reset", "unfinished", "_exit", "killed", "profiler-first", "profiler-later")
AT_ONCE = 15  # programs that set themselves up together, and then run one at a time
TIMEOUT_S = 60


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_S)


def watch(path, *command):
    """The program's status and output, what qmon told, and the summary."""
    done = run(sys.executable, "-m", "qmon", "watch", "--no-window", "--force", "--record", path, *command)
    told = [line for line in done.stderr.splitlines() if line.startswith("qmon") or "Error" in line]
    return done.returncode, done.stdout, told, summary(path)


def outlives_qmon(folder, signal_name):
    """qmon is killed, or stopped for a while, in the middle of the program."""
    script = (
        f"{sys.executable} -m qmon watch --no-window -- {folder}/launches long & qmon=$!; "
        "until [ -n \"$(grep -ls '[.]calls' /proc/$qmon/maps)\" ]; do sleep 0.05; done; "
        f"kill -{signal_name} $qmon; sleep 3; kill -CONT $qmon; wait"
    )
    done = run("sh", "-c", script)
    said = [line for line in done.stderr.splitlines() if line.startswith(("qmon", "Missed"))]
    return f"| SIG{signal_name} to qmon | printed {done.stdout.strip()} of 401000 | {said} |"


def compared(folder, name, *command):
    alone = run(*command)
    status, output, told, result = watch(folder / f"harm-{name}.qmon", "--", *command)
    status_alone = alone.returncode if alone.returncode >= 0 else 128 - alone.returncode
    is_same = (output, status) == (alone.stdout, status_alone)
    outcome = f"same: {output!r}" if is_same else f"DIFFERS: {status} {output!r}, {alone.returncode} {alone.stdout!r}"
    return f"| {name} | {outcome} | {result['commands']} commands, {result['missed_calls']} missed | {told} |"


def counted(folder, model):
    profiled = json.loads(run(*TORCH, "profiled_model", model).stdout.splitlines()[-1])
    result = watch(folder / f"{model}.qmon", "--", *TORCH, "model", model)[3]
    found = {row["name"]: row["count"] for row in result["top"]}
    copies = {name: (count, found.get(name)) for name, count in profiled.items() if name.startswith("Mem")}
    is_same = sorted(profiled.values()) == sorted(found.values())
    return (
        f"| {model} | torch.profiler {sum(profiled.values())} in {len(profiled)} names | qmon {result['commands']} in "
        f"{len(found)} | by name: {'same' if is_same else 'DIFFER'} | {copies} "
        f"| {result['records']['processed']} of 40 frames | {[one['cause'] for one in result['advice']]} |"
    )


def harm(folder):
    yield from (functools.partial(compared, folder, mode, folder / "launches", mode) for mode in HARMLESS)
    yield functools.partial(compared, folder, "torch.profiler", *TORCH, "own_profiler")
    yield functools.partial(compared, folder, "torch.profiler-after-cupy", *TORCH, "own_profiler", "cupy")
    yield functools.partial(compared, folder, "workers", *TORCH, "workers")
    yield from (functools.partial(outlives_qmon, folder, name) for name in ("KILL", "STOP"))


def one_at_a_time(jobs, length_s):
    """Each job is a recording's path and a command. Returns the rates that the programs printed."""
    with ExitStack() as stack, ThreadPoolExecutor(len(jobs)) as pool:
        watchers = []
        for path, command in jobs:
            command = [*map(str, command), "--prompt", "--seconds", str(length_s)]
            watcher = stack.enter_context(closing(Watcher(command, path, 1 << 30, print)))
            watcher.start(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            pool.submit(watcher.follow)
            watchers.append(watcher.program)
        try:
            ready = [program for program in watchers if program.stdout.readline()]
            rates = []
            for program in watchers:
                if program in ready:
                    program.stdin.write(b"\n")
                rates.append(float([*program.stdout.readline().split(), "nan"][0]))
            return rates
        finally:
            for program in watchers:
                program.stdin.close()


def examples(folder, runs, length_s):
    from qmon.engine.probes import pinned

    speed = pinned.pinned_bytes_per_s(None)
    pinned.pinned_bytes_per_s = lambda name: speed  # programs that end together would measure it together
    programs = {
        "C": [folder / "records"],
        "CuPy": [sys.executable, EXAMPLES / "records_cupy.py"],
        "PyTorch": [sys.executable, EXAMPLES / "records_torch.py"],
    }
    jobs = [
        (folder / f"{language}{fault or '--cured'}-{turn}.qmon", [*command, *fault.split()])
        for turn in range(runs)
        for language, command in programs.items()
        for fault in (*FAULTS, "")
        if fault or turn < 3
    ]
    rates = [rate for at in range(0, len(jobs), AT_ONCE) for rate in one_at_a_time(jobs[at : at + AT_ONCE], length_s)]
    with ProcessPoolExecutor(AT_ONCE, get_context("spawn")) as pool:
        results = list(zip(jobs, rates, pool.map(summary, [path for path, _ in jobs]), strict=True))
    print("| Program | Fault | First | Cured: no such advice | Predicted | Measured | Error | Printed rates |")
    for language in programs:
        cured = [(rate, one) for (path, _), rate, one in results if path.name.startswith(f"{language}--cured")]
        for fault, cause in FAULTS.items():
            faulty = [(rate, one) for (path, _), rate, one in results if path.name.startswith(language + fault)]
            print(f"| {language} | {fault} | {judged(cause, faulty, cured)} |")


def judged(cause, faulty, cured):
    first = sum(bool(one["advice"]) and one["advice"][0]["cause"] == cause for _, one in faulty)
    clean = sum(all(advice["cause"] != cause for advice in one["advice"]) for _, one in cured)
    before, after = (median(rate for rate, _ in side) for side in (faulty, cured))
    gains = [
        advice["predicted_records_per_s"] / one["records_per_s"]
        for _, one in faulty
        for advice in one["advice"]
        if advice["cause"] == cause
    ]
    predicted = median(gains or [float("nan")])
    return (
        f"{first} of {len(faulty)} | {clean} of {len(cured)} | {predicted:.2f} | {after / before:.2f} "
        f"| {predicted * before / after - 1:+.0%} | {before:.0f}, {after:.0f}"
    )


def cost(folder, modes, rounds, length_s):
    print("| Launches a second | By itself | Watched | Kept | Launches, commands, timed, missed |")
    for mode in modes:
        command = (*TORCH, "launch_rate", length_s) if mode == "torch" else (folder / "launches", mode, length_s)
        alone = []
        watched = []
        for _ in range(rounds):
            alone.append(float(run(*command).stdout.split()[0]))
            _, output, _, result = watch(folder / f"cost-{mode}.qmon", "--", *command)
            watched.append(float(output.split()[0]))
        counts = output.split()[1], result["commands"], result["timed_commands"], result["missed_calls"]
        rates = [", ".join(f"{rate:.0f}" for rate in side) for side in (alone, watched)]
        print(f"| {mode} | {rates[0]} | {rates[1]} | {median(watched) / median(alone):.1%} | {counts} |")


def printing(job):
    try:
        if (text := job()) is not None:
            print(text)
    except Exception:
        traceback.print_exc()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["harm", "counts", "examples", "cost"])
    parser.add_argument("--runs", type=int, default=10, help="of each example")
    parser.add_argument("--rounds", type=int, default=3, help="of each cost")
    parser.add_argument("--length", type=float, default=3, help="of each round, in seconds")
    parser.add_argument("--costs", default="empty,100us,100us-waited,copies,graphs,torch")
    parser.add_argument("--models", default="efficientnet_b0,swin_t")
    parser.add_argument("--keep", type=Path, help="a folder for the programs and their recordings")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    began_s = time.monotonic()
    folder = arguments.keep or Path(tempfile.mkdtemp())
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for source in (EXAMPLES / "records.cu", ROOT / "tests/benchmarks/launches.cu"):
            if not (folder / source.stem).exists():
                pool.submit(run, "nvcc", "-O2", "-arch=native", source, "-o", folder / source.stem)
        pool.submit(build_layer)
        pool.submit(build_cuda_layer)
    together = list(harm(folder)) * ("harm" in arguments.parts)
    if "counts" in arguments.parts:
        together[:0] = (functools.partial(counted, folder, model) for model in arguments.models.split(","))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        pool.map(printing, together)
    print(f"At {time.monotonic() - began_s:.0f} s")
    if "examples" in arguments.parts:
        printing(lambda: examples(folder, arguments.runs, 0.2))
        print(f"At {time.monotonic() - began_s:.0f} s")
    if "cost" in arguments.parts:
        printing(lambda: cost(folder, arguments.costs.split(","), arguments.rounds, arguments.length))
        print(f"At {time.monotonic() - began_s:.0f} s")
    if not arguments.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
