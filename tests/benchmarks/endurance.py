"""Do memory, threads and file handles stay flat under random use of the window?

The actions are changes of settings, starts, stops, switches to workloads with state, recordings, and other clients that
attach to the station and leave.
"""

import argparse
import gc
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[2]))
from common import prepare_environment, settings
from window_rows import open_window, spin

from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.gui.app import destroy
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
# Runs whose workloads keep state from record to record: their first settings, and their parameters.
WITH_STATE = {
    "camera": ({"source": "sim:camera", "record_size": None, "rate": 20}, ("average=2", "average=8", "average=50")),
    "radio": ({"source": "sim:radio", "record_size": "64KiB", "rate": 50}, ("tune_khz=300", "tune_khz=-200")),
}
# The right answers to a change that a stop or a later change overtook.
OVERTAKEN = ("The run ended before the change was made.", "Another change came first. Try again.")
CHECKPOINTS, MAX_CLIENTS = 10, 3


class Operator:
    """Takes one random action at a time, and counts each kind."""

    def __init__(self, window, first, random_numbers, folder):
        self.window, self.first, self.random, self.folder = window, first, random_numbers, folder
        self.done, self.clients = Counter(), []

    def act(self):
        controller, roll = self.window.controller, self.random.random()
        is_steady = controller.session and controller.state and not controller.session.stopping
        if controller.session is None or (is_steady and roll < 0.04):
            self.done["stops" if controller.session else "starts"] += 1
            self.window.toggle_run()
        elif is_steady and roll < 0.07:
            self.switch_workload()
        elif is_steady and roll < 0.15:
            self.attach_or_detach()
        elif is_steady and roll < 0.18 and controller.state.running:
            self.toggle_recording()
        else:
            self.change_setting()
        if self.random.random() < 0.2:
            self.window.monitor.panel.zoom(self.random.choice((0.1, 10)))

    def switch_workload(self):
        name = self.random.choice(["spectrum", *WITH_STATE])
        options, parameters = WITH_STATE.get(name, ({}, [None]))
        self.done[f"switches to {name}"] += 1
        self.window.controller.restart(settings(**self.first | options, workload=name, param=parameters[0]), "")

    def attach_or_detach(self):
        if len(self.clients) == MAX_CLIENTS or (self.clients and self.random.random() < 0.5):
            self.done["detaches"] += 1
            self.clients.pop(0).close()
        else:
            self.done["attaches"] += 1
            self.clients.append(StationClient(Address(self.window.controller.state.name)))

    def toggle_recording(self):
        controller = self.window.controller
        self.done["recordings toggled"] += 1
        path = None if controller.state.recording else str(self.folder / "run.qmon")
        controller.station.ask(protocol.Record(path, True))

    def change_setting(self):
        controller, choices = self.window.controller, CHOICES
        now = controller.settings
        if now.workload in WITH_STATE:  # state rules out `overwrite`, and these sources fix their records
            choices = {name: CHOICES[name] for name in CHOICES if name not in ("workload", "record_size")}
            choices |= {"on_overrun": ("drop", "wait"), "param": WITH_STATE[now.workload][1]}
        name = self.random.choice(list(choices))
        others = [value for value in choices[name] if now.with_text(name, str(value)) != now]
        self.done["changes with state" if now.workload in WITH_STATE else "changes"] += 1
        controller.edit(name, str(self.random.choice(others)))

    def follow(self):
        for client in self.clients:
            client.pump()

    def detach_all(self):
        while self.clients:
            self.clients.pop().close()


def checkpoint(window, plain):
    """Measure in a new run with the first settings, since memory use depends on the settings."""
    controller, before = window.controller, window.controller.watched.history
    controller.restart(plain, "")
    spin(lambda: controller.watched.history is not before and controller.watched.history.now_ns > 1e9)
    before = None
    gc.collect()
    processes = (psutil.Process(), station := psutil.Process(controller.state.pid), station.children()[0])
    handles = psutil.Process.num_handles if os.name == "nt" else psutil.Process.num_fds
    return [(one.memory_info().rss / 1e6, one.num_threads(), handles(one)) for one in processes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--actions", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device")
    options = parser.parse_args()
    prepare_environment()
    folder = tempfile.TemporaryDirectory()
    os.environ.update(QMON_STATIONS=str(Path(folder.name, "stations")), XDG_CONFIG_HOME=folder.name)
    first = {"device": options.device, "record_size": "16KiB", "kernel_time": "1ms"}
    window, faults = open_window(**first), Counter()
    operator = Operator(window, first, random.Random(options.seed), Path(folder.name))
    done = operator.done
    window.controller.ask = lambda *_: True  # stopping a recorded run asks for confirmation
    sys.excepthook = lambda kind, error, trace: (faults.update([repr(error)]), sys.__excepthook__(kind, error, trace))

    def check():
        if not window.controller.watched.history.totals.ledger.balanced:
            faults["the ledger did not balance"] += 1

    window.controller.updated.connect(check)
    window.controller.failed.connect(lambda text: faults.update([text] if text else []))
    print("| Minutes | Actions | Window: MB, threads, handles | Station | Engine |\n|---|---|---|---|---|")
    began_s, gap_ms = time.monotonic(), round(options.minutes * 60_000 / options.actions)
    for part in range(1, CHECKPOINTS + 1):
        spin(
            lambda part=part: done.total() >= options.actions * part / CHECKPOINTS,
            (gap_ms, operator.act),
            (100, operator.follow),
        )
        operator.detach_all()
        cells = " | ".join("{:.0f}, {}, {}".format(*one) for one in checkpoint(window, settings(**first)))
        print(f"| {(time.monotonic() - began_s) / 60:.1f} | {done.total()} | {cells} |", flush=True)
    destroy(window)
    folder.cleanup()
    left = psutil.Process().children(recursive=True)
    overtaken = sum(faults.pop(text, 0) for text in OVERTAKEN)
    print(
        f"\n{dict(done)}; overtaken changes: {overtaken}; faults: {dict(faults) or 'none'}; processes left: {len(left)}"
    )
    sys.exit(bool(faults or left))


if __name__ == "__main__":
    main()
