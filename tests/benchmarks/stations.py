"""What windows that come and go cost a station, how soon one is there, and two stations on one device."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event, Thread

sys.path.append(str(Path(__file__).parents[2]))

from common import HEADINGS, Row, in_turn, prepare_environment
from first_frame import EMPTY_PLOT, FIRST_FRAME, until_line_s

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.ipc.spawn import own_command
from qmon.model.units import format_byte_rate, format_ns, format_rate
from qmon.station.link import local, protocol
from qmon.station.machine.nvidia import Nvidia
from qmon.station.machine.samples import Sampler
from tests.stations import summary_of

WINDOWS = 4


class Run:
    """`qmon run`, looked at only between phases."""

    def __init__(self, options, name, *flags):
        device = ["--device", options.device] if options.device else []
        command = own_command("run", "--name", name, "--duration", "120", *device, *flags)
        self.name = name
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def summary(self):
        with closing(StationClient.connect(Address(self.name), "summary")) as caller:
            return summary_of(caller)

    def ready(self):
        while self.name not in local.names() or self.summary()["duration_s"] < 0.3:
            assert self.process.poll() is None, "the run ended"
            time.sleep(0.1)
        return self

    def close(self):
        if self.name in local.names():
            with closing(StationClient.connect(Address(self.name))) as caller:
                caller.call(protocol.EndStation())
        self.process.terminate()
        self.process.wait()


def phase(runs, length_s):
    """For each run: records processed a second, and records lost."""
    before = [run.summary() for run in runs]
    time.sleep(length_s)
    results = []
    for first, last in zip(before, [run.summary() for run in runs], strict=True):
        processed, dropped = (last["records"][name] - first["records"][name] for name in ("processed", "dropped"))
        results.append((processed / (last["duration_s"] - first["duration_s"]), dropped))
    return results


@contextmanager
def coming_and_going(name, visits):
    """Each window stays for a random time after its first frame, and is then closed or killed."""
    done = Event()

    def visit(choose):
        while not done.is_set():
            command = [
                sys.executable,
                "-c",
                FIRST_FRAME.replace("os._exit(0)", "self.has_told = True"),
                "attach",
            ]
            with subprocess.Popen([*command, name], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as window:
                if window.stdout.readline():
                    visits.append(name)
                done.wait(choose.uniform(0.3, 2))
                choose.choice((window.terminate, window.kill))()

    threads = [Thread(target=visit, args=(random.Random(seed),)) for seed in range(WINDOWS)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


def throughput(options):
    with closing(Run(options, "flat-out", "--rate", "max", "--record-size", "4KiB")) as run:
        run.ready()
        visits, alone, watched = [], [], []
        for _ in range(2):
            alone.append(phase([run], 2 * options.scale)[0][0])
            with coming_and_going(run.name, visits):
                watched.append(phase([run], 4 * options.scale)[0][0])
        alone.append(phase([run], 2 * options.scale)[0][0])
    share = sum(watched) / len(watched) / (sum(alone) / len(alone))
    yield Row(
        f"{WINDOWS} windows come and go ({len(visits)} visits), 4 KiB records at rate max",
        " and ".join(f"{format_rate(one)}/s" for one in watched),
        "none: " + ", ".join(f"{format_rate(one)}/s" for one in alone),
        f"{share:.1%}", "98%", share >= 0.98,
    )  # fmt: skip


def paced(options):
    flags = ("--rate", str(options.rate), "--buffers", "64")
    with ExitStack() as stack:
        first, visits = stack.enter_context(closing(Run(options, "first", *flags))).ready(), []
        lost_alone = phase([first], 3 * options.scale)[0][1]
        with coming_and_going(first.name, visits):
            lost = phase([first], 6 * options.scale)[0][1]
        yield Row(
            f"The same ({len(visits)} visits), 64 KiB records at {options.rate}/s, 64 buffers", f"{lost} lost",
            f"none, for half as long: {lost_alone} lost", "", "0", lost == 0,
        )  # fmt: skip

        own, empty = in_turn(
            3, lambda: until_line_s(FIRST_FRAME, "attach", first.name), lambda: until_line_s(EMPTY_PLOT)
        )
        yield Row(
            "Attach to first frame", format_ns(own * 1e9), f"imports and an empty plot: {format_ns(empty * 1e9)}",
            f"{own - empty:+.2f} s", "within 1 s", own - empty <= 1,
        )  # fmt: skip

        before = first.summary()["records"]["dropped"]
        second = stack.enter_context(closing(Run(options, "second", *flags))).ready()
        at_start = first.summary()["records"]["dropped"] - before
        results, summaries = phase([first, second], 4 * options.scale), [first.summary(), second.summary()]
        yield Row(
            f"Two stations on one device, each at {options.rate}/s",
            " and ".join(f"{format_byte_rate(per_s * 65536)}, {lost} lost" for per_s, lost in results),
            f"the first lost {at_start} while the second started",
            "p99 " + " and ".join(format_ns(one["latency_s"]["p99"] * 1e9) for one in summaries), "", None,
        )  # fmt: skip
        print(*(text for one in summaries for text in one["notices"]), sep="\n", file=sys.stderr)

        sampler = Sampler(first.process.pid)
        try:
            sampler.gpus = Nvidia(summaries[0]["device"])
        except OSError as error:
            print(f"No NVML: {error}", file=sys.stderr)
        time.sleep(0.3)
        began_s = time.thread_time()
        sample = sampler.sample()
        yield Row("One sample of the machine", format_ns((time.thread_time() - began_s) * 1e9), "", "", "", None)
        print(sample, file=sys.stderr)


def start(options):
    if options.baseline:
        device = ["--device", options.device] if options.device else []
        own, earlier = in_turn(
            options.rounds,
            lambda: until_line_s(FIRST_FRAME, "gui", *device),
            lambda: until_line_s(FIRST_FRAME, "gui", *device, folder=options.baseline),
        )
        yield Row(
            "Start to first live frame", format_ns(own * 1e9), f"the earlier release: {format_ns(earlier * 1e9)}",
            f"{own / earlier:.2f}×", "at most 1.2×", own / earlier <= 1.2,
        )  # fmt: skip


def main():
    parts = {part.__name__: part for part in (throughput, paced, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Only these of: {', '.join(parts)}.")
    parser.add_argument("--device", help="As for qmon.")
    parser.add_argument("--rate", type=int, default=2000, help="Records a second of the paced runs.")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the length of each measurement.")
    parser.add_argument("--baseline", type=Path, help="A checkout of an earlier release, to compare the start with.")
    parser.add_argument("--rounds", type=int, default=3, help="Of that comparison.")
    options = parser.parse_args()
    options.baseline = options.baseline and options.baseline.resolve()
    prepare_environment()
    print(HEADINGS, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QMON_STATIONS=folder, XDG_CONFIG_HOME=folder)
        for name in options.parts or parts:
            try:
                for row in parts[name](options):
                    print(row, flush=True)
            except Exception:
                traceback.print_exc()


if __name__ == "__main__":
    main()
