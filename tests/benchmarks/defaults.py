"""Measures shared rings with no option but the source and the workload, and prints the rows."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from bare import Copies
from common import Row, WrongResults, compared, run, run_parts, say, started, steady_rate

from qmon.engine.opencl.devices import Device
from qmon.model.units import format_ns, format_rate, parse_bytes
from qmon.station.engines import start_engine

HERE = Path(__file__).parent
SMALL_SLOTS, LARGE_SLOTS, OCT_COLUMNS = 65536, 32, 1024


def small(options, name, rate):
    records = round(options.seconds * rate)
    with tempfile.TemporaryDirectory() as folder, closing(start_engine()) as engine:
        program = Path(folder, "small_records")
        compiler = ["cc", "-O2", "-I", HERE.parents[1] / "resources", HERE / "small_records.c", "-o", program]
        subprocess.run(compiler, check=True)
        with started(program, name, SMALL_SLOTS, rate, records) as writer:
            totals = run(engine, source=f"shm:{name}", device=options.device).totals
            dropped, seconds = map(float, writer.stdout.read().split())
    if (totals.ledger.produced, totals.ledger.dropped) != (records, dropped):
        raise WrongResults(f"the writer dropped {dropped:.0f} of {records}; {totals.ledger}")
    latency = (
        f"p99 latency {format_ns(totals.latency_ns.quantile(0.99))}, at most {format_ns(totals.latency_ns.maximum)}"
    )
    yield Row(
        f"`spectrum` from a ring of {SMALL_SLOTS:,} × 4 KiB, {format_rate(rate)}/s",
        f"{totals.ledger.lost:,} of {records:,} lost; {latency}",
        f"the writer kept {format_rate(records / seconds)}/s",
        "",
        "no loss",
        not totals.ledger.lost and records / seconds >= 0.99 * rate,
    )


def large(options, name, workload, target):
    """The writer sends whenever there is room. The baseline runs before and after."""
    uploads = Copies(Device(options.device), options.record_size, results=4)
    before = uploads.bytes_per_s(False, 0.5)
    columns = OCT_COLUMNS if workload == "oct" else 0
    sender = (sys.executable, HERE / "stamped.py", "ring", name, options.record_size, LARGE_SLOTS, 0, columns)
    with started(*sender), closing(start_engine()) as engine:
        history = run(engine, source=f"shm:{name}", workload=workload, device=options.device, duration=options.seconds)
    for entry in history.log:
        say(entry.text)
    baseline = (before + uploads.bytes_per_s(False, 0.5)) / 2
    work = f"`{workload}` from a ring of {LARGE_SLOTS} × {options.record_size >> 20} MiB"
    rate = options.record_size * steady_rate(history)
    yield compared(work, rate, "pinned uploads", baseline, target)
    if workload == "oct":  # which downloads as many bytes as it uploads
        yield compared("The same", rate, "pinned copies both ways", uploads.bytes_per_s(True, 0.5), target)


PARTS = {
    "20k": (small, 20_000),
    "100k": (small, 100_000),
    "1M": (small, 1_000_000),
    "spectrum": (large, "spectrum", 0.95),
    "oct": (large, "oct", 0.90),
}


def measure(name, options):
    part, *arguments = PARTS[name]
    return part(options, f"benchmark-{os.getpid()}", *arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="The length of each measurement.")
    parser.add_argument("--record-size", type=parse_bytes, default=16 << 20, help="Of the large records.")
    run_parts(parser, PARTS, measure, limit_s=lambda options: 40 + options.seconds)
