"""The rows about small records: automatic batches, the highest rate without loss, and how soon the engine reacts."""

import sys
import tempfile
from contextlib import closing

from bare import GreedyLoop, Loop
from common import Row, in_turn, run, settings

from qmon.engine.opencl.devices import Device
from qmon.model.units import format_ns, format_rate
from qmon.station.engines import start_engine

AUTO = {"record_size": 4096, "batch": "auto", "buffers": "auto"}
WRITER = """
import os, time
start, data = time.perf_counter(), bytes(4096)
for count in range(10**9):
    while time.perf_counter() < start + count / 1000:
        pass
    os.write(1, data)
"""


def latency_ns(history, share):
    return history.totals.latency_ns.quantile(share)


def automatic(options):
    from window_rows import watched_run

    seconds, device = 60 * options.scale, Device(options.device)
    for rate in (10_000, 100_000, 1_000_000):
        history = watched_run(True, device=options.device, rate=rate, duration=seconds, **AUTO)
        lost, p99_ns, slots = history.totals.ledger.lost, latency_ns(history, 0.99), history.setup.buffers
        bare_seconds = seconds if lost else seconds / 3  # with no loss to compare, it only has to give its latency
        bare_lost, bare_s = GreedyLoop(device, settings(**AUTO | {"buffers": slots}, rate=rate)).run(rate, bare_seconds)
        yield Row(
            f"{rate:,} records/s of 4 KiB, both on auto, zooming and recording, {seconds:g} s",
            f"{lost:,} lost, p50 {format_ns(latency_ns(history, 0.5))}, p99 {format_ns(p99_ns)}",
            f"bare loop with {slots:,} slots, {bare_seconds:g} s: {bare_lost:,} lost, p99 {format_ns(bare_s * 1e9)}",
            f"{p99_ns / bare_s / 1e9:.2f}×", "no more loss; 2×", lost <= bare_lost and p99_ns <= 2e9 * bare_s,
        )  # fmt: skip


def slow(options):
    same = {"device": options.device, "rate": 1000, "duration": 3 * options.scale}
    with closing(start_engine()) as engine:
        auto_ns, single_ns = in_turn(
            3,
            lambda: latency_ns(run(engine, **same, **AUTO), 0.99),
            lambda: latency_ns(run(engine, **same, record_size=4096), 0.99),
        )
    yield Row(
        "1,000 records/s of 4 KiB, both on auto", f"p99 {format_ns(auto_ns)}", f"batch 1: p99 {format_ns(single_ns)}",
        f"{auto_ns / single_ns:.0%}", "120%", auto_ns <= 1.2 * single_ns,
    )  # fmt: skip


def highest_rate(loses, flat_out):
    """By halving. A rate gets a second try, since one stall of the host would otherwise decide the result."""
    low, high = 0, 1.1 * flat_out
    for _ in range(5):
        rate = round((low + high) / 2)
        low, high = (low, rate) if loses(rate) and loses(rate) else (rate, high)
    return low


def highest(options):
    seconds = options.scale
    with closing(start_engine()) as engine:
        for buffers in (16, 256):
            same = {"device": options.device, "record_size": 4096, "buffers": buffers}
            loop = Loop(Device(options.device), settings(**same))
            flat_out = loop.records_per_s(seconds / 2)
            bare = highest_rate(lambda rate, loop=loop: loop.lost(rate, seconds), flat_out)
            own = highest_rate(
                lambda rate, same=same: run(engine, **same, rate=rate, duration=seconds).totals.ledger.lost, flat_out
            )
            yield Row(
                f"Highest rate without loss in {seconds:g} s, 4 KiB, batch 1, {buffers} buffers",
                f"{format_rate(own)}/s",
                f"bare paced loop: {format_rate(bare)}/s", f"{own / bare:.0%}" if bare else "not measured", "90%",
                own >= 0.9 * bare if bare else None,
            )  # fmt: skip


def reaction(options):
    same = {"device": options.device, "record_size": 4096, "buffers": 64, "duration": 2 * options.scale}
    with closing(start_engine()) as engine, tempfile.TemporaryDirectory() as folder:
        with open(writer := f"{folder}/writer.py", "w") as file:  # noqa: PTH123
            file.write(WRITER)
        plain = run(engine, **same, rate=1000)
        for words, more in (
            ("from a pipe", {"source": f"cmd:{sys.executable} {writer}"}),
            ("with `--output .h5`", {"rate": 1000, "output": f"{folder}/results.h5"}),
        ):
            history = run(engine, **same, **more)
            own, base = (
                f"p50 {format_ns(latency_ns(one, 0.5))}, p99 {format_ns(latency_ns(one, 0.99))}"
                for one in (history, plain)
            )
            yield Row(
                f"Latency at 1,000 records/s of 4 KiB {words}", own, f"simulator, no output: {base}",
                f"{latency_ns(history, 0.5) / latency_ns(plain, 0.5):.0%} at p50", "", None,
            )  # fmt: skip
