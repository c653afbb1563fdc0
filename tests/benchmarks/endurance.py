"""The window under random changes of settings, starts and stops: do memory, threads and file handles stay flat?"""

import argparse
import gc
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[2]))
from common import settings
from window_rows import open_window, spin

from qmon.gui.app import destroy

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
CHECKPOINTS = 10


def use(window, choose, done):
    controller = window.controller
    if controller.session is None or (choose.random() < 0.05 and not controller.session.stopping):
        done["stops" if controller.session else "starts"] += 1
        window.toggle_run()
    else:
        name = choose.choice(list(CHOICES))
        others = [
            value for value in CHOICES[name] if controller.settings.with_text(name, str(value)) != controller.settings
        ]
        done["changes"] += 1
        controller.edit(name, str(choose.choice(others)))
    if choose.random() < 0.2:
        window.monitor.panel.zoom(choose.choice((0.1, 10)))


def checkpoint(window, plain):
    """In a new run with the first settings, since what a run needs follows its settings."""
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
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    first = {"device": options.device, "record_size": "16KiB", "kernel_time": "1ms"}
    window, choose, done, faults = open_window(**first), random.Random(options.seed), Counter(), Counter()
    sys.excepthook = lambda kind, error, trace: (faults.update([repr(error)]), sys.__excepthook__(kind, error, trace))

    def check():
        if not window.controller.watched.history.totals.ledger.balanced:
            faults["the ledger did not balance"] += 1

    window.controller.updated.connect(check)
    window.controller.failed.connect(lambda text: faults.update([text] if text else []))
    print("| Minutes | Actions | Window: MB, threads, handles | Station | Helper |\n|---|---|---|---|---|")
    began_s, gap_ms = time.monotonic(), round(options.minutes * 60_000 / options.actions)
    for part in range(1, CHECKPOINTS + 1):
        spin(
            lambda part=part: done.total() >= options.actions * part / CHECKPOINTS,
            (gap_ms, lambda: use(window, choose, done)),
        )
        cells = " | ".join("{:.0f}, {}, {}".format(*one) for one in checkpoint(window, settings(**first)))
        print(f"| {(time.monotonic() - began_s) / 60:.1f} | {done.total()} | {cells} |", flush=True)
    destroy(window)
    left = psutil.Process().children(recursive=True)
    print(f"\n{dict(done)}; faults: {dict(faults) or 'none'}; processes left: {len(left)}")
    sys.exit(bool(faults or left))


if __name__ == "__main__":
    main()
