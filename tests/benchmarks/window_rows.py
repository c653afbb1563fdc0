"""The rows about the window: what it costs the engine, how smoothly it draws, and how soon it is there."""

import gc
import itertools
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyqtgraph as pg
from bare import Loop
from common import Row, in_turn, run, settings, steady_rate
from first_frame import EMPTY_PLOT, FIRST_FRAME, until_line_s
from PySide6.QtCore import QEventLoop, Qt, QTimer

from qmon.client.views.static import StaticView
from qmon.engine.opencl.devices import Device
from qmon.gui.app import application, destroy, make_window
from qmon.gui.parts.theme import load_theme
from qmon.gui.timeline.widget import Timeline
from qmon.model.units import format_ns, format_rate
from qmon.station.engines import start_engine
from tests.steady import PERIOD_NS, Steady


def spin(done, *chores, check_ms=50):
    """Runs Qt's loop, with each chore at its interval in milliseconds, until `done`."""
    loop, timers = QEventLoop(), []
    for interval_ms, chore in (*chores, (250, lambda: gc.collect(1)), (check_ms, lambda: done() and loop.quit())):
        timers.append(QTimer(interval=interval_ms, timerType=Qt.TimerType.PreciseTimer))
        timers[-1].timeout.connect(chore)
        timers[-1].start()
    loop.exec()


def open_window(**options):
    window = make_window(settings(**options), "dark", remembers=False)
    gc.disable()
    gc.freeze()
    window.show()
    window.controller.start()
    spin(lambda: window.controller.watched.history.now_ns or not window.controller.session)
    return window


def watched_run(busy_operator=False, **options):
    with tempfile.TemporaryDirectory() as folder:
        window = open_window(**options, record=Path(folder) / "run.qmon")
        zooms, formats = itertools.cycle([4] * 9 + [0.25] * 9), itertools.cycle(["png", "svg", "pdf"])
        chores = (
            (200, lambda: window.monitor.panel.zoom(next(zooms))),
            (3000, lambda: window.files.save_picture(Path(folder) / f"picture.{next(formats)}", whole_window=True)),
        )
        spin(lambda: not window.controller.session, *(chores if busy_operator else ()))
        history = window.controller.watched.history
        destroy(window)
    if error := history.finished.error:
        raise error
    return history


def watching(options):
    same = {"device": options.device, "record_size": 4096, "rate": "max", "duration": 2 * options.scale}

    def alone():
        with closing(start_engine()) as engine:
            return steady_rate(run(engine, **same))

    watched, plain = in_turn(3, lambda: steady_rate(watched_run(**same)), alone)
    yield Row(
        "Window open and recording, 4 KiB records", f"{format_rate(watched)}/s", f"`qmon run`: {format_rate(plain)}/s",
        f"{watched / plain:.1%}", "98%", watched / plain >= 0.98,
    )  # fmt: skip


def _paced(options, words, rate, busy_operator=False, **same):
    seconds = 60 * options.scale
    lost = watched_run(busy_operator, device=options.device, rate=rate, duration=seconds, **same).totals.ledger.lost
    bare = Loop(Device(options.device), settings(**same)).lost(rate, seconds) if lost else None
    baseline = "not needed" if bare is None else f"bare paced loop: {bare:,} lost"
    return Row(
        f"{rate:,} records/s {words}, {seconds:g} s", f"{lost:,} lost", baseline, f"{lost / rate / seconds:.3%} lost",
        "no more loss", lost <= (bare or 0),
    )  # fmt: skip


def paced(options):
    yield _paced(options, "of 64 KiB, 2 queues, 8 buffers, window open", 2000, record_size=65536, buffers=8)


def batched(options):
    yield _paced(options, "of 4 KiB, batch 256, window open", 100_000, record_size=4096, batch=256, buffers=32)


def zooming(options):
    yield _paced(
        options, "of 4 KiB, 32 buffers, zooming, exporting and recording", 10_000, True, record_size=4096, buffers=32
    )


def _frame_s(widget, move):
    widget.resize(1000, 400)
    widget.grab()
    times = []
    for turn in range(9):
        move(turn)
        start = time.perf_counter()
        widget.grab()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _bars_frame_s(history, **style):
    rows, plot, end_s = history.detail.commands.rows, pg.PlotWidget(), history.now_ns / 1e9
    plot.addItem(pg.BarGraphItem(x0=rows["start"] / 1e9, x1=rows["end"] / 1e9, y0=rows["queue"], height=0.8, **style))
    return _frame_s(plot, lambda turn: plot.setXRange(turn / 1e3, end_s))


def timeline(options):
    application()
    frames_s = []
    for commands in (10**6, 10**7):
        steady = Steady(max_rows=commands + 10**5)
        for _ in range(10):
            history = steady.run(commands // 30)
        widget = Timeline(StaticView(history), load_theme("dark"))
        frames_s.append(
            _frame_s(widget, lambda turn, view=widget.view, end=history.now_ns: view.show(turn * PERIOD_NS, end))
        )
        if commands == 10**6:
            bars_s, bare_s = _bars_frame_s(history), _bars_frame_s(history, pen=pg.mkPen(None))
    one, ten = (format_ns(frame_s * 1e9) for frame_s in frames_s)
    faster, growth = bars_s / frames_s[0], frames_s[1] / frames_s[0]
    yield Row(
        "Timeline frame, 1 million commands",
        one,
        f"`BarGraphItem`: {format_ns(bars_s * 1e9)}; with no outline: {format_ns(bare_s * 1e9)}",
        f"{faster:.0f}×; {bare_s / frames_s[0]:.0f}×",
        "20×",
        faster >= 20,
    )
    yield Row(
        "Timeline frame, 10 million commands", ten, f"1 million: {one}", f"{growth:.2f}×", "at most 1.5×", growth <= 1.5
    )


def smoothness(options):
    """Zoomed out so far that the timeline rolls, which repaints it in every frame."""
    window, frames, beats = open_window(device=options.device, rate=500, buffers=64), [], []
    window.monitor.panel.zoom(250)
    window.monitor.panel.timeline.laid_out.connect(lambda: frames.append(time.monotonic()))
    end_s = time.monotonic() + 20 * options.scale
    began_cpu_s = time.thread_time()
    spin(lambda: time.monotonic() > end_s, (2, lambda: beats.append(time.monotonic())))
    frame_cpu_s = (time.thread_time() - began_cpu_s) / len(frames)
    per_s, pause_s = (len(frames) - 1) / (frames[-1] - frames[0]), np.diff(beats).max()
    window.controller.stop()
    spin(lambda: not window.controller.session)
    processes, end_s = [psutil.Process(), *psutil.Process().children(recursive=True)], time.monotonic() + 5
    used_s = -sum(sum(one.cpu_times()[:2]) for one in processes)
    spin(lambda: time.monotonic() > end_s)
    used_s += sum(sum(one.cpu_times()[:2]) for one in processes)
    destroy(window)
    yield Row("Whole window, live", f"{per_s:.1f} frames/s", "", "", "30", per_s >= 30)
    yield Row(
        "CPU time of the window for each frame", format_ns(frame_cpu_s * 1e9), "", "", "33 ms", frame_cpu_s < 1 / 30
    )
    yield Row("Longest pause of the interface", format_ns(pause_s * 1e9), "", "", "100 ms", pause_s <= 0.1)
    yield Row(
        "CPU when stopped, window, station and engine",
        f"{used_s / 5:.1%} of a core",
        "",
        "",
        "near zero",
        used_s / 5 < 0.02,
    )


def start(options):
    device = ["--device", options.device] if options.device else []
    own, empty = in_turn(5, lambda: until_line_s(FIRST_FRAME, "gui", *device), lambda: until_line_s(EMPTY_PLOT))
    yield Row(
        "Start to first live frame", format_ns(own * 1e9), f"imports and an empty plot: {format_ns(empty * 1e9)}",
        f"{own / empty:.2f}×", "at most 2×", own / empty <= 2,
    )  # fmt: skip


def memory(options):
    """The shorter run is twice as long as the history takes to fill."""
    window = open_window(device=options.device, workload="copy", record_size=1024, rate="max")
    view, processes, peaks = (
        window.controller.watched,
        [psutil.Process(), *psutil.Process().children(recursive=True)],
        [0],
    )

    def look():
        peaks[-1] = max(peaks[-1], sum(one.memory_info().rss for one in processes))

    for commands in (2 * 10**6, 2 * 10**7):
        spin(lambda commands=commands: view.history.totals.commands > commands, (200, look))
        peaks.append(0)
    destroy(window)
    shorter, longer = peaks[0], max(peaks)
    yield Row(
        "Peak memory after 20 million commands", f"{longer / 1e6:.0f} MB", f"after 2 million: {shorter / 1e6:.0f} MB",
        f"{longer / shorter - 1:+.1%}", "within 5%", longer / shorter <= 1.05,
    )  # fmt: skip
