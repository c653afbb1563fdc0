"""How long each feature takes through the window, a command and a script, beside a plain program that does the same.

python tests/benchmarks/features.py [PART ...] [--size small|large]

A large input is ten times the usual one. The plain programs are in plain.py. Each figure is the time that the user
waits, and then the CPU time of all the processes, which other work on the machine disturbs less.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import plain
import psutil
from common import Row, run_parts
from first_frame import EMPTY_PLOT, FIRST_FRAME, until_line_s
from night import write_night

import qmon
from qmon.analysis.saving import saves_of
from qmon.client.link import Address
from qmon.ipc.spawn import own_command
from qmon.model.results.saving import save_request
from qmon.model.settings import Settings
from qmon.model.units import format_ns

FRAMES = 16  # that a capture averages, and a save holds
FRAMES_PER_S = 50
SCRIPT = """
import sys, qmon
with qmon.start(record_size=sys.argv[1], rate="max") as run:
    run.acquire(4, gaps=True)
"""


@dataclass
class Size:
    record_bytes: int
    frame: tuple[int, int]
    hours: float  # of a recording
    detailed_records: int  # for which it still has each command
    overruns: int
    launches: int  # of a watched program


SIZES = {
    "small": Size(4096, (96, 128), 0.02, 2_000, 1, 1_000),
    "large": Size(640 << 10, (1440, 1824), 120, 250_000, 300, 100_000),
}


@dataclass
class Cost:
    waited_s: float
    cpu_s: float

    def __str__(self):
        return f"{format_ns(self.waited_s * 1e9)} (CPU {format_ns(self.cpu_s * 1e9)})"


def tree_cpu_s():
    """Of this process and all that it has started, living or not."""
    total_s = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:4])
    return total_s


def cost(act, *arguments):
    before_s = tree_cpu_s()
    start_s = time.perf_counter()
    act(*arguments)
    return Cost(time.perf_counter() - start_s, tree_cpu_s() - before_s)


def row(work, ours, baseline, theirs):
    return Row(work, str(ours), f"{baseline}: {theirs}", f"{ours.waited_s / theirs.waited_s:.1f}×", "", None)


def call(*command):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode not in (0, 3):  # a busy machine may lose records
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])


def command(*arguments):
    return cost(call, *own_command(), *arguments)


def plain_command(function, *arguments):
    return [sys.executable, plain.__file__, function.__name__, *map(str, arguments)]


def plain_program(function, *arguments):
    return cost(call, *plain_command(function, *arguments))


def first_frame(program, *arguments):
    """The CPU time lacks that of the station, which outlives the window."""
    before_s = tree_cpu_s()
    return Cost(until_line_s(program, *map(str, arguments)), tree_cpu_s() - before_s)


def start(size):
    run = ("run", "--record-size", size.record_bytes, "--rate", "max", "--records", 4)
    plain_program(plain.first_records, size.record_bytes)  # these two fill the driver's cache of kernels
    command(*run)
    bare = plain_program(plain.first_records, size.record_bytes)
    yield row("First results, command", command(*run), "pyopencl", bare)
    yield row("First results, script", cost(call, sys.executable, "-c", SCRIPT, size.record_bytes), "pyopencl", bare)
    window = first_frame(FIRST_FRAME, "gui", "--record-size", size.record_bytes)
    yield row("First frame, window", window, "an empty plot", first_frame(EMPTY_PLOT))


def recordings(size):
    write_night(Path("night.qmon"), size.hours, size.detailed_records, size.overruns)
    picture = plain_program(plain.picture, "night.npz", "plain.png")
    yield row("Open, window", command("open", "night.qmon", "--screenshot", "open.png"), "pyqtgraph", picture)
    trends = command("export", "night.qmon", "trends.png", "--view", "trends")
    yield row("Export the trends, command", trends, "pyqtgraph", picture)
    yield row("Report, command", command("report", "night.qmon"), "NumPy", plain_program(plain.report, "night.npz"))
    yield row("HTML report, command", command("report", "night.qmon", "--html", "night.html"), "pyqtgraph", picture)


def exports(size):
    """The window runs the command's own code on a thread, and scripts have no export."""
    write_night(Path("night.qmon"), size.hours, size.detailed_records, size.overruns)
    for suffix, function in (("csv", plain.table), ("json", plain.trace)):
        ours = command("export", "night.qmon", f"night.{suffix}")
        yield row(f"Export as {suffix.upper()}, command", ours, "msgspec", plain_program(function, "night.npz", "out"))


class Operator:
    """Works a real window that is attached to the run. Each action returns once the window shows its effect."""

    def __init__(self, name):
        from qmon.gui.app import make_window

        self.window = make_window(Settings(), "dark", remembers=False)
        self.controller = self.window.controller
        self.window.show()
        self.controller.attach(Address(name))
        self.wait(lambda: self.window.monitor.data.viewers and self.window.tables.rows)

    def wait(self, condition):
        from window_rows import spin

        spin(condition, check_ms=2)

    def load(self, file):
        dark = self.window.tables.rows["dark"]
        dark.fill_from(str(Path(file).absolute()))
        self.wait(lambda: file in dark.origin.text())

    def capture(self):
        dark = self.window.tables.rows["dark"]
        dark.records.setValue(FRAMES)
        dark.capture.click()
        self.wait(lambda: not dark.origin.text().startswith("Capturing"))

    def set_region(self, region):
        self.controller.edit("region", region)
        self.wait(lambda: not self.controller.pending_options)

    def save(self, file):
        request = save_request(file, {"records": str(FRAMES)})
        self.controller.send(request)
        history = self.controller.watched.history
        self.wait(lambda: (status := saves_of(history).find(request.key)) and status.state == "closed")


@contextmanager
def attached(name):
    from qmon.gui.app import destroy

    operator = Operator(name)
    try:
        yield operator
    finally:
        destroy(operator.window)


def camera(size):
    """Tables, regions and saving, on a running camera. Their plain forms start from frames in memory.

    Adding a region compiles a kernel, unless the driver has it from an earlier run of this benchmark.
    """
    shape = "{}x{}".format(*size.frame)
    for name in ("script", "command", "window"):
        np.save(f"{name}.npy", np.random.default_rng(len(name)).random(size.frame, np.float32))
    frames = partial(plain.paced_frames, size.frame, FRAMES_PER_S)
    bare = {
        "Load a table": ("NumPy", cost(plain.load_table, "script.npy", frames(1))),
        "Capture a table": ("NumPy", cost(plain.capture, frames(FRAMES))),
        "Add a region": ("NumPy", cost(plain.region, frames(1))),
        "Move a region": ("NumPy", cost(plain.region, frames(1))),
        f"Save {FRAMES} frames": ("h5py", cost(plain.save, "plain.h5", frames(FRAMES))),
    }

    def rows(interface, *costs):
        return [row(f"{work}, {interface}", ours, *bare[work]) for work, ours in zip(bare, costs, strict=True)]

    with qmon.start(source="sim:camera", workload="camera", shape=shape, rate=FRAMES_PER_S, on_overrun="wait") as run:
        run.acquire(4, gaps=True)
        yield from rows(
            "script",
            cost(lambda: run.set(table={"dark": "script.npy"})),
            cost(run.capture, "dark", FRAMES),
            cost(lambda: run.set(region="a=0,0,30x40")),
            cost(lambda: run.set(region="a=5,5,30x40")),
            cost(lambda: run.save("script.h5", records=FRAMES).wait(gaps=True)),
        )
        yield from rows(
            "command",
            command("set", run.name, "table=dark=command.npy"),
            command("capture", run.name, "dark", "--records", FRAMES),
            command("set", run.name, "region=b=0,0,30x40"),
            command("set", run.name, "region=b=5,5,30x40"),
            command("save", run.name, "command.h5", "--records", FRAMES),
        )
        with attached(run.name) as operator:
            yield from rows(
                "window",
                cost(operator.load, "window.npy"),
                cost(operator.capture),
                cost(operator.set_region, "c=0,0,30x40"),
                cost(operator.set_region, "c=5,5,30x40"),
                cost(operator.save, "window.h5"),
            )


def watching(size):
    program = plain_command(plain.launches, size.launches)
    command("watch", "--no-window", "--", *plain_command(plain.launches, 1))  # builds the layer
    alone = cost(call, *program)
    yield row("Watch a program, command", command("watch", "--no-window", "--", *program), "the program alone", alone)
    traced = plain_program(plain.launches, size.launches, "traced.qmon")
    yield row("Trace a program, script", traced, "the program alone", alone)


PARTS = {part.__name__: part for part in (start, recordings, exports, camera, watching)}


def measure(part, options):
    if options.device:
        os.environ["PYOPENCL_CTX"] = options.device
    for name in [options.size] if options.size else SIZES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(QMON_STATIONS=str(Path(folder, "stations")), XDG_CONFIG_HOME=folder)
            os.chdir(folder)
            for one in PARTS[part](SIZES[name]):
                one.work += f", {name}"
                yield one
            os.chdir(Path(__file__).parent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES)
    run_parts(parser, PARTS, measure, lambda options: 600)
