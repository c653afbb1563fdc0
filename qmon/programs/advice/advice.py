"""What another program's author should change, ranked by the predicted gain."""

import math
from collections.abc import Iterator
from dataclasses import replace

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.model.units import format_ns
from qmon.programs.advice.case import WORTHWHILE, Case, busy_ns, most
from qmon.programs.advice.findings import FINDERS, Finding, allocation
from qmon.programs.advice.loop import Loop
from qmon.programs.advice.replay import LoopChange

DOMINANT = 0.7  # of the cycle
_CLEARLY_BETTER = 1.25
_BEYOND_ANY_NOISE = 1.25  # as a gain
_SPARE = 0.2  # of the cycle
_RING_MARGIN = 1.25
_MANY_LAUNCHES = 20  # in a cycle
_LONGEST_PREPARING_NS = 100_000  # a longer pause before a launch is the program's own work
_NO_CURE = f"No change that qmon can model would gain {WORTHWHILE - 1:.0%} or more."
_GIVE_PERIOD = "If it is waiting for an instrument, give qmon the period and buffer count to see headroom."


def _advise(case: Case, finding: Finding) -> Advice:
    period_ns = case.period_ns(finding.change) * (1 + case.irregular_ns / case.present_ns)
    before_ns = case.present_ns if case.loop.keeps_pace else case.real_ns
    gain = f"{finding.cure.rstrip(',')}: {before_ns / period_ns:.1f} times as fast (predicted)."
    if finding.cause == "batch" and not case.is_sampled:  # on NVIDIA, timing a short command triples its cost
        gain += " Tracing slows short commands, so expect a smaller gain without it."
    elif case.loop.program.queue(min(case.queues)).is_cpu:
        gain += " On a CPU device, expect a smaller gain."
    return Advice(finding.cause, finding.bottleneck, finding.evidence, finding.action, {}, gain, 1e9 / period_ns)


def _ranked(case: Case, findings: list[Finding]) -> list[Finding]:
    ranked = []
    while findings:
        best_ns = min(case.period_ns(one.change) for one in findings)
        ranked.append(next(one for one in findings if case.period_ns(one.change) < _CLEARLY_BETTER * best_ns))
        findings = [one for one in findings if one is not ranked[-1]]
    return ranked


def _allocation_after(case: Case, first: LoopChange) -> Iterator[Finding]:
    """Allocation may become the limit only after the first advice has been followed."""
    for finding in allocation(case):
        if case.helps(both := replace(first, reuses_memory=True), first):
            yield replace(finding, cure="Together with the first change", change=both)


def _device_limit(case: Case) -> Advice | None:
    loop = case.loop
    kinds = ("kernel", "upload", "download")
    running_ns = {kind: busy_ns(call for call in loop.commands if call.kind == kind)[0] for kind in kinds}
    kind = max(kinds, key=lambda one: running_ns[one])
    commands = [call for call in loop.commands if call.kind == kind]
    if loop.share_of_cycle(running_ns[kind]) <= DOMINANT:
        return None
    name, longest = most(commands, lambda call: call.run_ns, lambda call: call.name)
    evidence = (
        f"{kind.capitalize()}s run for {case.share(running_ns[kind])} of each cycle. "
        f"The longest is {name}, with {case.share(busy_ns(longest)[0])}.{case.place_words(longest)}"
    )
    if kind == "kernel" and all(call.share == 1 and call.traits.work_items > 0 for call in commands):
        evidence += case.words(" The kernels fill the device, so more queues cannot help.")
    action = f"Make the kernel {name} faster" if kind == "kernel" else f"Move less data with {longest[0].function}"
    return Advice(kind, kind, evidence, action, {}, _NO_CURE, 1e9 / case.period_ns(LoopChange(copies=2)))


def _launch_limit(case: Case) -> Advice | None:
    """A framework's own work before each launch is spread too thinly to name, but a graph leaves all of it out."""
    loop = case.loop
    launches = [call for call in loop.commands if call.kind == "kernel" and "Graph" not in call.function]
    if not (loop.program.has_streams and loop.times_calls) or len(launches) < _MANY_LAUNCHES * loop.records:
        return None
    preparing_ns = sum(call.think_ns - call.asleep_ns for call in launches if call.think_ns < _LONGEST_PREPARING_NS)
    launching_ns = preparing_ns + sum(call.cost_ns for call in launches)
    if loop.share_of_cycle(launching_ns) <= DOMINANT or loop.share_of_cycle(busy_ns(loop.commands)[0]) > DOMINANT:
        return None
    evidence = (
        f"The host spends {case.share(launching_ns)} of each cycle preparing and launching "
        f"{case.each_cycle(len(launches))} kernels. {case.busy_words()}"
    )
    action = (
        "If every cycle launches the same kernels, capture them once in a CUDA graph and launch that "
        "(cudaStreamBeginCapture, or torch.cuda.graph in PyTorch)"
    )
    return Advice("graph", "host", evidence, action, {}, "qmon cannot predict the gain.")


def _host_limit(case: Case) -> Assessment:
    loop = case.loop
    asleep_ns = sum(call.asleep_ns for call in loop.calls)
    working_ns = sum(call.think_ns for call in loop.calls) - asleep_ns
    if not loop.times_calls or loop.share_of_cycle(asleep_ns + working_ns) <= DOMINANT:
        return Assessment(outlook=_NO_CURE)
    if asleep_ns > working_ns:
        evidence = f"The program sleeps, or waits for something else, for {case.share(asleep_ns)} of each cycle."
        if not loop.program.acquisition:
            return Assessment(outlook=f"{evidence} {_GIVE_PERIOD}")
        _, calls = most(loop.calls, lambda call: call.asleep_ns, lambda call: call.name)
        action = "Find what the program waits for: it is not the device"
    else:
        evidence = f"The program spends {case.share(working_ns)} of each cycle between its calls."
        _, calls = most(loop.calls, lambda call: call.think_ns - call.asleep_ns, lambda call: call.name)
        action = "Speed up the host code, unless it is waiting for input"
    evidence += case.place_words(calls, "The longest pause is just before the call from") + f" {case.busy_words()}"
    if not loop.program.acquisition:
        evidence += f" {_GIVE_PERIOD}"
    return Assessment("host", (Advice("host", "host", evidence, action, {}, ""),))


def _ring(case: Case, latency_ns: float) -> Advice | None:
    """A program that usually has time to spare is short of headroom only because some records are late."""
    loop = case.loop
    stated = loop.program.acquisition
    has_slept = loop.share_of_cycle(sum(call.asleep_ns for call in loop.calls)) > _SPARE
    has_paused = loop.share_of_cycle(sum(call.think_ns for call in loop.calls)) > DOMINANT
    if not (stated and loop.keeps_pace and (has_slept or has_paused)):
        return None
    buffers = max(stated.buffers, math.ceil(_RING_MARGIN * latency_ns / stated.period_ns)) + 1
    evidence = (
        f"The program keeps up on average, with time to spare, but its slowest record took {format_ns(latency_ns)}, "
        f"against a deadline of {format_ns(stated.deadline_ns)}."
    )
    gain = f"With {buffers:,} buffers: a deadline of {format_ns((buffers - 1) * stated.period_ns)}."
    return Advice("ring", "ring", evidence, f"Give the program's ring {buffers:,} buffers", {}, gain)


def assess(loop: Loop, is_sampled: bool, latency_ns: float) -> Assessment:
    """`latency_ns` is the longest of any record."""
    case = Case(loop, is_sampled)
    if ring := _ring(case, latency_ns):
        return Assessment(ring.bottleneck, (ring,))
    findings = _ranked(case, [finding for find in FINDERS for finding in find(case) if case.helps(finding.change)])
    is_noisy = case.irregular_ns > DOMINANT * case.real_ns
    if is_noisy:
        findings = [one for one in findings if case.present_ns > _BEYOND_ANY_NOISE * case.period_ns(one.change)]
    if findings and not any(finding.cause == "allocation" for finding in findings):
        findings += _allocation_after(case, findings[0].change)
    advice = [_advise(case, finding) for finding in findings]
    if not advice and (limit := _device_limit(case) or _launch_limit(case)):
        advice.append(limit)
    if advice:
        return Assessment(advice[0].bottleneck, tuple(advice))
    if is_noisy:
        delays = f"irregular delays take {case.irregular_ns / case.real_ns:.0%} of the time"
        return Assessment(outlook=f"The timings are too noisy: {delays}. The machine may be busy with other work.")
    return _host_limit(case)
