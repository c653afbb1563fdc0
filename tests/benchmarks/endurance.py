"""Do memory, threads and file handles stay flat, and do the counts and the files balance?

python tests/benchmarks/endurance.py day|night [--minutes 30]

In both, a window is open, other clients attach and leave, recordings start and stop, and a script (lab.py) reads
results, captures tables, and saves events to split files. A day adds random changes of settings, starts, stops and
switches of workload. A night is one run with host stages, which saves its events to split files from start to end.
"""

import argparse
import gc
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import lab
import psutil

sys.path.append(str(Path(__file__).parents[2]))
from common import prepare_environment, settings

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.station.link import protocol

CHOICES = {
    "queues": (1, 2, 3, 8, 16),
    "buffers": (1, 2, 3, 8, 64, 256),
    "batch": (1, 1, 2, 8),
    "rate": (5, 20, 100, 400),
    "kernel_time": ("100us", "1ms", "4ms"),
    "workload": ("spectrum", "copy", "busy", "chain", "mixed"),
    "layout": ("per-buffer", "per-stage", "out-of-order"),
    "threads": ("single", "per-queue"),
    "submit": ("on-arrival", "pre-armed", "blocking"),
    "memory": ("pinned", "pageable"),
    "allocate": ("once", "per-record"),
    "on_overrun": ("drop", "overwrite", "wait"),
    "record_size": ("4KiB", "16KiB"),
}
LAB = str(lab.WORKLOAD)
# Each workload's first settings.
RUNS = {
    "spectrum": {"record_size": "16KiB", "kernel_time": "1ms"},
    "camera": {"source": "sim:camera", "rate": 20},
    "radio": {"source": "sim:radio", "record_size": "64KiB", "rate": 50},
    LAB: {"source": "sim:camera", "shape": "32x32", "rate": 100, "region": "spot=4,4,8x8"},
}
# The parameters of the workloads that keep state from record to record.
WITH_STATE = {
    "camera": ("average=2", "average=8", "average=50"),
    "radio": ("tune_khz=300", "tune_khz=-200"),
    LAB: ("average=2", "average=8"),
}
# Each measure adds commands, so that the history fills in the first minutes.
MEASURES = ",".join(f"{name}({array})" for name in ("max", "min", "mean", "sum") for array in ("image", "input"))
NIGHT = {"rate": 200, "buffers": 256, "measure": MEASURES, "split": "10s", **lab.EVENTS}
# The right answer to a change that a stop overtook.
OVERTAKEN = re.compile(r"The run of \S+ (is ending|has ended)\.")
PROCESSES = ("Window", "Station", "Engine", "Workers", "Script")
CHECKPOINTS = 10
MAX_CLIENTS = 3


class Child:
    """Calls `target` in another process, with a pipe as its last argument. None on the pipe tells it to return."""

    def __init__(self, target, *arguments):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=target, args=(*arguments, theirs), daemon=True)
        self.process.start()

    def close(self):
        self._pipe.send(None)
        self.process.join()


class ScriptProcess(Child):
    """The lab's script, which lives for the whole test, and visits the station when it is told to."""

    def __init__(self, name, seed, folder):
        super().__init__(lab.run_script, name, seed, folder)
        self.done = Counter()
        self.errors = Counter()
        self._is_visiting = False

    def is_idle(self):
        if self._is_visiting and self._pipe.poll():
            self.done, error = self._pipe.recv()
            self.errors.update([error] if error else [])
            self._is_visiting = False
        return not self._is_visiting

    def visit(self):
        if self.is_idle():
            self._is_visiting = True
            self._pipe.send(True)


def run_clients(name, pipe):
    """Keeps as many clients attached as the pipe last asked for, and answers once they are."""
    clients = []
    while True:
        if pipe.poll(0.1):
            if (wanted := pipe.recv()) is None:
                return
            while len(clients) > wanted:
                clients.pop(0).close()
            while len(clients) < wanted:
                clients.append(StationClient(Address(name)))
            pipe.send(wanted)
        for client in clients:
            client.pump()


class ClientsProcess(Child):
    """The other clients. Each keeps a history, which would count as the window's memory in its process."""

    def __init__(self, name):
        super().__init__(run_clients, name)
        self.count = 0
        self._unanswered = 0

    def keep(self, count):
        self.count = count
        self._unanswered += 1
        self._pipe.send(count)

    def is_idle(self):
        while self._pipe.poll():
            self._pipe.recv()
            self._unanswered -= 1
        return not self._unanswered


class Operator:
    """Takes one random action at a time, and counts each kind. This one never ends the run."""

    def __init__(self, window, common, seed, folder):
        self.window = window
        self.controller = window.controller
        self.common = common  # the settings of every run
        self.random = random.Random(seed)
        self.folder = folder
        self.script = ScriptProcess(self.controller.state.name, seed, folder)
        self.done = Counter()
        self.clients = ClientsProcess(self.controller.state.name)

    def actions(self):
        """Each with its weight."""
        return {self.attach_or_detach: 8, self.toggle_recording: 3, self.script.visit: 15, self.zoom: 20}

    def act(self):
        actions = self.actions()
        (action,) = self.random.choices(list(actions), list(actions.values()))
        self.done[action.__name__] += 1
        action()

    def zoom(self):
        self.window.monitor.panel.zoom(self.random.choice((0.1, 10)))

    def attach_or_detach(self):
        count = self.clients.count
        self.clients.keep(self.random.choice([one for one in (count - 1, count + 1) if 0 <= one <= MAX_CLIENTS]))

    def toggle_recording(self):
        path = None if self.controller.state.recording else str(self.folder / "run.qmon")
        self.controller.station.ask(protocol.Record(path, True))

    def settle(self, spin):
        """Brings everything to the same state for each measurement."""
        self.clients.keep(0)
        spin(lambda: self.clients.is_idle() and self.script.is_idle())


class DayOperator(Operator):
    def actions(self):
        controller = self.controller
        if controller.station.restarting and controller.settings.workload == LAB:
            return {self.zoom: 1}  # until the station has that workload, a change would start another station
        if controller.session is None:
            return {self.window.toggle_run: 1}
        if controller.session.stopping or controller.session.restarting:
            return {self.change_setting: 1}
        return super().actions() | {self.window.toggle_run: 4, self.switch_workload: 5, self.change_setting: 80}

    def start(self, workload):
        """Through the station itself, since the window would start another for a workload with host stages."""
        wanted = settings(**self.common, **RUNS[workload], workload=workload)
        self.controller.station.start_run(wanted, lambda answer: None)

    def switch_workload(self):
        self.start(self.random.choice([*RUNS, LAB]))

    def change_setting(self):
        choices = CHOICES
        now = self.controller.settings
        if now.workload in WITH_STATE:  # state rules out `overwrite`, and these sources fix their records
            choices = {name: CHOICES[name] for name in CHOICES if name not in ("workload", "record_size")}
            choices["on_overrun"] = ("drop", "wait")
            if not self.controller.station.restarting:  # the next workload may have other parameters
                choices["param"] = WITH_STATE[now.workload]
        name = self.random.choice(list(choices))
        others = [value for value in choices[name] if now.with_text(name, str(value)) != now]
        self.controller.edit(name, str(self.random.choice(others)))

    def settle(self, spin):
        """Memory use depends on the settings, so this starts a new run with the first ones."""
        controller = self.controller
        spin(lambda: not controller.station.restarting)
        if controller.session is None:
            self.window.toggle_run()
        super().settle(spin)
        spin(lambda: not controller.station.restarting)
        run = controller.state.run
        self.start(LAB)
        spin(lambda: controller.state.run > run and controller.watched.history.totals.ledger.processed > 100)


def footprint(processes):
    """Megabytes, threads and file handles."""
    handles = psutil.Process.num_handles if os.name == "nt" else psutil.Process.num_fds
    megabytes = sum(one.memory_info().rss for one in processes) / 1e6
    return f"{megabytes:.0f}, {sum(one.num_threads() for one in processes)}, {sum(map(handles, processes))}"


def checkpoint(operator):
    gc.collect()
    station = psutil.Process(operator.controller.state.pid)
    (engine,) = station.children()
    script = psutil.Process(operator.script.process.pid)
    return map(footprint, ([psutil.Process()], [station], [engine], engine.children(recursive=True), [script]))


def endure(options, folder):
    """Returns the faults, each with its count."""
    from window_rows import open_window, spin  # here, so that the script's process does not load Qt

    from qmon.gui.app import destroy

    is_night = options.part == "night"
    common = {"device": options.device, "hang_timeout": options.hang_timeout, "record_limit": "64MiB"}
    audit = lab.Audit(folder / "night.h5")
    output = NIGHT | {"output": audit.path} if is_night else {}
    window = open_window(**common | RUNS[LAB] | output, workload=LAB)
    controller = window.controller
    controller.ask = lambda *_: True  # stopping a recorded run asks for confirmation
    operator = (Operator if is_night else DayOperator)(window, common, options.seed, folder)
    station_pid = controller.state.pid
    faults = Counter()

    def check_ledger():
        if not controller.watched.history.totals.ledger.balanced:
            faults["the ledger did not balance"] += 1

    def note_exception(kind, error, trace):
        faults[repr(error)] += 1
        sys.__excepthook__(kind, error, trace)

    sys.excepthook = note_exception
    controller.updated.connect(check_ledger)
    controller.failed.connect(lambda text: faults.update([text] if text and not OVERTAKEN.fullmatch(text) else []))
    chores = ((options.action_ms, operator.act), (5000, audit.check_closed_files))
    print(f"| Minutes | Actions | Commands kept | {' | '.join(PROCESSES)} |\n{'|---' * (3 + len(PROCESSES))}|")
    began_s = time.monotonic()
    for number in range(1, CHECKPOINTS + 1):
        end_s = began_s + 60 * options.minutes * number / CHECKPOINTS
        spin(lambda end_s=end_s: time.monotonic() > end_s, *chores)
        operator.settle(spin)
        kept = len(controller.watched.history.detail.commands)
        cells = (f"{(time.monotonic() - began_s) / 60:.1f}", operator.done.total(), f"{kept:,}", *checkpoint(operator))
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    operator.script.close()
    operator.clients.close()
    if controller.state.pid != station_pid:
        faults["the station was replaced, so its figures are not of one process"] += 1
    controller.stop()
    spin(lambda: not controller.station.busy)
    print(f"\nEach process: MB, threads, file handles.\nOperator: {dict(operator.done)}")
    print(f"Script: {dict(operator.script.done)}")
    if is_night:
        summary = controller.station.summary()
        audit.finish(next(save for save in summary["saves"] if save["is_output"]))
        print(f"Records: {summary['records']}\nOutput: {dict(audit.counts)}")
        if audit.counts.total() - audit.counts["files"] != summary["records"]["produced"]:
            faults["the files do not account for every record"] += 1
    destroy(window)
    for text, count in operator.script.errors.items():
        if is_night or not text.startswith(lab.REFUSED):
            faults[text] += count
        else:
            print(f"The operator cut short {count} of the script's calls. {text}")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("day", "night"))
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--action-ms", type=int, default=600, help="The time between two actions.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device")
    parser.add_argument("--hang-timeout", default="10")
    options = parser.parse_args()
    prepare_environment()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QMON_STATIONS=str(Path(folder, "stations")), XDG_CONFIG_HOME=folder)
        faults = endure(options, Path(folder))
    left = [one for one in psutil.Process().children(recursive=True) if "resource_tracker" not in str(one.cmdline())]
    print(f"Faults: {dict(faults) or 'none'}. Processes left: {len(left)}.")
    sys.exit(bool(faults or left))


if __name__ == "__main__":
    main()
