"""What recording and tracing cost, and how quickly a large recording opens. Name parts to run only those."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from qmon.client.views.opening import open_trace
from qmon.model.counts import Ledger
from qmon.model.endings import Ending
from qmon.model.messages import Finished, Started
from qmon.model.settings import Settings
from qmon.station.engines import start_engine
from qmon.station.session import Session
from qmon.storage.recording.writer import RecordingWriter

PAIRS = 8
COMMANDS = 50_000_000
FLAT_OUT = Settings().with_options({"workload": "copy", "rate": "max", "record-size": "4KiB", "duration": "1.5"})
OPEN = """
import sys, time, psutil
from pathlib import Path
from qmon.client.views.opening import open_trace
start = time.perf_counter()
watched = open_trace(Path(sys.argv[1]))
watched.need(0, end := watched.history.now_ns)
opened, took = time.time(), time.perf_counter() - start
small, start = psutil.Process().memory_info().rss, time.perf_counter()
watched.need(end // 2, end // 2 + 10**9)
zoom, start = time.perf_counter() - start, time.perf_counter()
for _ in range(1000):
    watched.need(end // 2, end // 2 + 10**9)
print(opened, took, small, zoom, (time.perf_counter() - start) / 1000, psutil.Process().memory_info().rss)
"""


def cost(folder):
    """Small records at full speed make the most rows. The runs alternate, so that drift cancels."""
    rates, busy, nbytes, commands = {False: [], True: []}, {False: [], True: []}, 0, 0
    with closing(start_engine()) as engine:
        for index in range(2 * PAIRS):
            recorded, path = index % 4 in (1, 2), folder / f"{index}.qmon"
            before_s = time.process_time()
            with closing(Session(replace(FLAT_OUT, record=str(path) if recorded else None), engine)) as session:
                session.wait()
            busy[recorded].append((time.process_time() - before_s) / FLAT_OUT.duration)
            rates[recorded].append(session.summary()["records_per_s"])
            if recorded:
                nbytes, commands = nbytes + path.stat().st_size, commands + session.history.totals.commands
    losses = [1 - one / other for one, other in zip(rates[True], rates[False], strict=True)]
    print(
        f"Recording: {statistics.mean(rates[True]):,.0f} records/s against {statistics.mean(rates[False]):,.0f}; "
        f"cost {statistics.mean(losses):.1%} ± {2 * statistics.stdev(losses) / PAIRS**0.5:.1%} (target: under 2%)\n"
        f"  the watching process used {statistics.median(busy[True]):.1%} of a core against "
        f"{statistics.median(busy[False]):.1%}; {nbytes / commands:.0f} bytes a command"
    )


def _shifted(rows, by_ns):
    rows = rows.copy()
    rows["start"] += by_ns
    rows["end"] += by_ns
    return rows


def opening(folder):
    """A real run's rows, over and over."""
    with closing(Session(FLAT_OUT)) as session:
        session.wait()
    history, path = session.history, folder / "large.qmon"
    writer, length_ns, rows = RecordingWriter(path, 1 << 40), history.now_ns, history.detail.commands.rows
    writer.add_event(Started(history.setup, time.time()))
    for turn in range(1, COMMANDS // len(rows) + 2):
        records, end_ns = turn * history.totals.ledger.processed, turn * length_ns
        totals = replace(history.totals, ledger=Ledger(records, records), commands=turn * len(rows))
        times = {"since_ns": end_ns - length_ns, "time_ns": end_ns, "settled_ns": end_ns}
        empty = {name: getattr(history.report, name)[:0] for name in ("fills", "spans")}
        commands = _shifted(rows, end_ns - length_ns)
        writer.add_report(replace(history.report, **times, **empty, totals=totals, commands=commands))
        if turn % 10 == 0:
            writer.commit()
    writer.add_event(Finished(Ending.DURATION))
    writer.close()
    launched = time.time()
    done = subprocess.run([sys.executable, "-c", OPEN, path], capture_output=True, check=True)
    opened, took, small, zoom, again, large = map(float, done.stdout.split())
    print(
        f"Opening {totals.commands:,} commands ({path.stat().st_size / 1e9:.2f} GB): {took:.2f} s, "
        f"{opened - launched:.2f} s with Python's start (target: 2 s); {small / 1e6:.0f} MB (target: 500 MB)\n"
        f"  zooming in on a second: {zoom * 1e3:.0f} ms and {large / 1e6:.0f} MB; asking again: {again * 1e6:.1f} µs"
    )


def tracing(folder):
    import pyopencl as cl

    from qmon.tracer import Tracer

    queue = cl.CommandQueue(cl.create_some_context(False), properties=cl.command_queue_properties.PROFILING_ENABLE)
    events = [cl.enqueue_marker(queue) for _ in range(2000)]
    queue.finish()
    calls_ns, bare_ns, process = [], [], psutil.Process()
    with Tracer(folder / "traced.qmon") as tracer:
        before_s = sum(process.cpu_times()[:2])
        for _ in range(50):
            times_ns = [time.perf_counter_ns()]
            for record, event in enumerate(events):
                tracer.add(event, "stage", record=record)
            times_ns.append(time.perf_counter_ns())
            for _ in enumerate(events):
                pass
            calls_ns.append((times_ns[1] - times_ns[0]) / len(events))
            bare_ns.append((time.perf_counter_ns() - times_ns[1]) / len(events))
            time.sleep(0.05)
    all_us = (sum(process.cpu_times()[:2]) - before_s) * 1e6 / (50 * len(events))
    with closing(open_trace(folder / "traced.qmon")) as watched:
        assert watched.history.totals.commands == 50 * len(events)
    print(
        f"Tracer: {np.median(calls_ns) / 1e3:.2f} µs a command on the caller's thread against "
        f"{np.median(bare_ns) / 1e3:.2f} µs for an empty loop (target: 5 µs); {all_us:.1f} µs with its own thread"
    )


def main():
    parts = {part.__name__: part for part in (cost, opening, tracing)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
