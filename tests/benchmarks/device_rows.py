"""The rows about the device: throughput against bare loops, and its clock."""

import time
from contextlib import closing

import numpy as np
import pyopencl as cl
from bare import Copies, Loop
from common import Row, in_turn, run, settings, steady_rate

from qmon.control.engines import start_engine
from qmon.engine.clock import DeviceClock
from qmon.engine.devices import Device
from qmon.model.units import format_byte_rate, format_ns, format_rate

LARGE = 16 << 20


def large(options):
    copies, seconds = Copies(Device(options.device), LARGE), options.scale
    with closing(start_engine()) as engine:
        for workload, both_ways, target in (("copy", True, 0.97), ("spectrum", False, 0.92)):
            same = {
                "device": options.device,
                "workload": workload,
                "record_size": LARGE,
                "rate": "max",
                "duration": seconds,
            }
            own, plain = in_turn(
                3,
                lambda same=same: LARGE * steady_rate(run(engine, **same, queues=4, buffers=8)),
                lambda both_ways=both_ways: copies.bytes_per_s(both_ways, seconds),
            )
            what = "pinned copies both ways at once" if both_ways else "pinned uploads"
            yield Row(
                f"`{workload}`, 16 MiB records", format_byte_rate(own), f"{what}: {format_byte_rate(plain)}",
                f"{own / plain:.1%}", f"{target:.0%}", own / plain >= target,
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
