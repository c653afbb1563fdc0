"""The rows about the device: throughput against bare loops, and its clock."""

import time
from contextlib import closing

import numpy as np
import pyopencl as cl
from bare import Copies, Loop
from common import Row, in_turn, run, settings, steady_rate

from qmon.engine.opencl.clock import DeviceClock
from qmon.engine.opencl.devices import Device
from qmon.model.units import format_byte_rate, format_ns, format_rate
from qmon.station.engines import start_engine

LARGE = 16 << 20


def large(options):
    device, seconds = Device(options.device), options.scale
    plain, in_a_ring = Copies(device, LARGE), Copies(device, LARGE, results=4)
    same = {"device": options.device, "record_size": LARGE, "rate": "max", "duration": seconds}
    same |= {"layout": "per-stage", "queues": 3, "buffers": 4}
    with closing(start_engine()) as engine:
        copy, both_ways, ringed, spectrum, uploads = in_turn(
            3,
            lambda: LARGE * steady_rate(run(engine, **same, workload="copy")),
            lambda: plain.bytes_per_s(True, seconds),
            lambda: in_a_ring.bytes_per_s(True, seconds),
            lambda: LARGE * steady_rate(run(engine, **same)),
            lambda: plain.bytes_per_s(False, seconds),
        )
    baseline = f"pinned copies both ways: {format_byte_rate(both_ways)}; into 4 buffers: {format_byte_rate(ringed)}"
    yield Row(
        "`copy`, 16 MiB records", format_byte_rate(copy), baseline, f"{copy / both_ways:.1%}; {copy / ringed:.1%}",
        "97%", copy / both_ways >= 0.97,
    )  # fmt: skip
    yield Row(
        "`spectrum`, 16 MiB records", format_byte_rate(spectrum), f"pinned uploads: {format_byte_rate(uploads)}",
        f"{spectrum / uploads:.1%}", "92%", spectrum / uploads >= 0.92,
    )  # fmt: skip


def small(options):
    same, seconds = {"device": options.device, "record_size": 4096, "rate": "max"}, options.scale
    loop = Loop(Device(options.device), settings(**same))
    in_c = loop.in_c()
    with closing(start_engine()) as engine:
        own, batched, python, c = in_turn(
            3,
            lambda: steady_rate(run(engine, **same, duration=seconds)),
            lambda: steady_rate(run(engine, **same, duration=seconds, batch=4096, queues=4, buffers=8)),
            lambda: loop.records_per_s(seconds),
            lambda: in_c(seconds) if in_c else 0,
        )
    baseline = f"bare Python loop: {format_rate(python)}/s"
    yield Row(
        "4 KiB records, batch 1", f"{format_rate(own)}/s", baseline + (f"; in C: {format_rate(c)}/s" if c else ""),
        f"{own / python:.1%}", "90%", own / python >= 0.9,
    )  # fmt: skip
    yield Row(
        "4 KiB records, batch 4096",
        f"{format_rate(batched)}/s",
        baseline,
        f"{batched / python:.0f}×",
        "150×",
        batched / python >= 150,
    )


def clock(options):
    """The clock is kept as the engine keeps it, and judged by markers that it has not seen."""
    device, errors_ns, drifts_ns = Device(options.device), [], []
    kept, queue, start_s = DeviceClock(device), device.queue(), time.monotonic()
    while time.monotonic() - start_s < 300 * options.scale:
        for _ in range(33):
            time.sleep(0.03)
            kept.update()
        brackets = [(time.perf_counter_ns(), cl.enqueue_marker(queue), time.perf_counter_ns()) for _ in range(8)]
        queue.finish()
        before_ns, marker, after_ns = min(brackets, key=lambda one: one[2] - one[0])
        errors_ns.append(abs(int(kept.fit.to_host(np.array([marker.profile.queued]))[0]) - (before_ns + after_ns) // 2))
        drifts_ns.append((before_ns + after_ns) // 2 - marker.profile.queued)
    yield Row(
        f"Device stamps on the host's axis, over {format_ns(300e9 * options.scale)}",
        f"{format_ns(errors_ns[-1])} off at the end",
        f"bracketed markers; uncorrected: {format_ns(abs(drifts_ns[-1] - drifts_ns[0]))}",
        f"at most {format_ns(max(errors_ns))}", "50 µs", max(errors_ns) <= 50_000,
    )  # fmt: skip
