"""The figures of the link, a launch and the timer, and what profiling costs."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from statistics import median

import numpy as np

from qmon.experiments.doctor.checks.question import NOISY, Finding, Question, draw
from qmon.experiments.doctor.examination import Bar
from qmon.model.doctor.measurements import Bandwidth, Launches, Profiling, Timer, Transfer
from qmon.model.units import format_byte_rate, format_bytes, format_ns

_SLOWER, _SERIALISED = 1.1, 1.4  # wall time with profiling over that without
_TAIL = 0.025


def bandwidth(found: Bandwidth) -> Finding:
    best: dict[tuple[int, bool, str], Transfer] = {}
    for one in sorted(found.transfers, key=lambda one: -one.wall_ns):
        best[one.nbytes, one.pinned, one.command.kind] = one
    rates = {key: format_byte_rate(one.nbytes * 1e9 / max(1, one.wall_ns)) for key, one in best.items()}
    sizes = sorted({one.nbytes for one in found.transfers})
    ways = list(product((True, False), ("upload", "download")))
    heads = [f"{'Pinned' if pinned else 'Pageable'} {kind}" for pinned, kind in ways]
    table = (("Size", *heads), *((format_bytes(size), *(rates[size, *way] for way in ways)) for size in sizes))
    largest = [best[sizes[-1], *way] for way in ways]
    bars = tuple(
        Bar(head, format_bytes(one.nbytes), one.command.kind, 0, one.wall_ns)
        for head, one in zip(heads, largest, strict=True)
    )
    answer = "At {}, pinned memory gives {} up and {} down, and pageable {} and {}.".format(*table[-1])
    measured = (
        f"{len(found.transfers)} copies, each from the call until the host knew of its end; the best of each kind."
    )
    return Finding("measured", answer, measured, table, bars)


def launch_latency(found: Launches) -> Finding:
    times_ns = {
        "returns": [kernel.call_ns for kernel, _ in found.trials],
        "starts the kernel": [max(0, kernel.start_ns - kernel.called_ns) for kernel, _ in found.trials],
        "is known to have finished": [wait.end_ns - kernel.called_ns for kernel, wait in found.trials],
    }
    table = (
        ("Until the launch", "Fastest", "Median", "9 in 10 within", "Slowest"),
        *((name, *map(format_ns, np.percentile(times, (0, 50, 90, 100)))) for name, times in times_ns.items()),
    )
    _, start, finish = (format_ns(median(times)) for times in times_ns.values())
    kernel, wait = sorted(found.trials, key=lambda trial: trial[1].end_ns - trial[0].called_ns)[len(found.trials) // 2]
    answer = f"An empty kernel starts {start} after the call, and the host knows of its end after {finish}."
    measured = f"Medians of {len(found.trials)} launches on an idle queue."
    return Finding("measured", answer, measured, table, draw((wait, kernel), call="call"))


def timer(found: Timer) -> Finding:
    steps_ns = [later - earlier for earlier, later in pairwise(sorted(set(found.stamps_ns)))]
    paired = f"clGetDeviceAndHostTimer {'works' if found.paired_reading else 'fails'}."
    first, last = found.brackets[0], found.brackets[-1]
    if not steps_ns or last[0] <= first[0]:
        return Finding("inconclusive", "The device's clock does not advance.", paired)

    def host_ns(bracket: tuple[int, int, int]) -> int:
        return (bracket[1] + bracket[2]) // 2 - (first[1] + first[2]) // 2

    lasted_s = host_ns(last) / 1e9
    drift_ns = (last[0] - first[0] - host_ns(last)) / lasted_s
    doubt_ns = (first[2] - first[1] + last[2] - last[1]) / 2 / lasted_s
    if abs(drift_ns) <= doubt_ns:
        drift = f"keep to the host's clock within {format_ns(abs(drift_ns) + doubt_ns)} a second"
    else:
        drift = f"{'gain' if drift_ns > 0 else 'lose'} {format_ns(abs(drift_ns))} a second against the host's clock"
    measured = (
        f"The closest two of {len(found.stamps_ns)} stamps are {format_ns(min(steps_ns))} apart. "
        f"The drift is known to ±{format_ns(doubt_ns)} a second, over {lasted_s:.1f} s. {paired}"
    )
    table = (
        ("Host's clock", "Device's lead", "Known to"),
        *(
            (
                format_ns(host_ns(one)),
                format_ns(one[0] - first[0] - host_ns(one)),
                f"±{format_ns((one[2] - one[1]) / 2)}",
            )
            for one in found.brackets
        ),
    )
    bars = (Bar("Host", "elapsed", "host", 0, host_ns(last)), Bar("Device", "elapsed", "kernel", 0, last[0] - first[0]))
    answer = f"Stamps come in steps of {format_ns(math.gcd(*steps_ns))}, and {drift}."
    return Finding("measured", answer, measured, table, bars)


def _interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Holds the true median 19 times in 20, whatever the shape of the noise. None for too few values."""
    ordered, count = sorted(values), len(values)
    rank = sum(sum(math.comb(count, k) for k in range(at + 1)) <= _TAIL * 2**count for at in range(count))
    return (ordered[rank - 1], ordered[-rank]) if rank else None


def _on_and_off(pairs: Sequence[tuple[int, int]], work: str, limit: float, yes: str, no: str) -> Finding:
    ratios = [on_ns / max(1, off_ns) for on_ns, off_ns in pairs]
    on_ns, off_ns = (round(median(times)) for times in zip(*pairs, strict=True))
    bars = (Bar("Profiling on", work, "host", 0, on_ns), Bar("Profiling off", work, "host", 0, off_ns))
    interval = _interval(ratios)
    measured = (
        f"By the wall clock, {work} took {format_ns(on_ns)} with profiling and {format_ns(off_ns)} without: "
        f"a ratio of {median(ratios):.2f} in {len(pairs)} paired trials"
    ) + (f" (95% interval {interval[0]:.2f} to {interval[1]:.2f})." if interval else ".")
    if interval and interval[0] > limit:
        return Finding("yes", yes.format(median(ratios) - 1), measured, bars=bars)
    if interval and interval[1] < limit:
        return Finding("no", no, measured, bars=bars)
    answer = f"The cost cannot be told from {limit - 1:.0%}, which is where it starts to count." if interval else NOISY
    return Finding("inconclusive", answer, measured, bars=bars)


def profiling_slows(found: Profiling) -> Finding:
    return _on_and_off(
        found.small_ns,
        f"{found.chains} small records",
        _SLOWER,
        "Small records take {:.0%} longer with profiling on.",
        f"Profiling costs less than {_SLOWER - 1:.0%}, even with small records.",
    )


def profiling_serialises(found: Profiling) -> Finding:
    return _on_and_off(
        found.parallel_ns,
        "two kernels on two queues",
        _SERIALISED,
        "Two queues take {:.0%} longer with profiling on, so timelines show less overlap than there is without it.",
        "Profiling does not make two queues take turns.",
    )


QUESTIONS = (
    Question("bandwidth", "How fast are uploads and downloads?", Bandwidth, bandwidth),
    Question("launch_latency", "How long does a launch take?", Launches, launch_latency),
    Question(
        "timer",
        "How fine is the device's timer, and does it drift?",
        Timer,
        timer,
        lambda says: f"A resolution of {format_ns(says.timer_resolution_ns)}.",
    ),
    Question("profiling_slows", "Does profiling slow the work?", Profiling, profiling_slows),
    Question("profiling_serialises", "Does profiling serialise the work?", Profiling, profiling_serialises),
)
