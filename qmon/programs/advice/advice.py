"""What another program's author should change, ranked by the predicted gain."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from qmon.analysis.advice.advice import Advice, Assessment
from qmon.model.program.calls import GL_CALLS
from qmon.model.timing.overlap import busy_and_overlapped_ns
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns, format_rate
from qmon.programs.advice.loop import UNSEEN_WAIT, Call, Loop
from qmon.programs.advice.replay import SMALL_BYTES, Change, is_pageable, replay, small_transfers

_WORTHWHILE = 1.15
_DOMINANT = 0.7  # of the cycle
_USUAL_LINK_BYTES_PER_S = 24e9  # PCIe 4.0 with 16 lanes
_SHORT_COMMAND_NS = 20_000
_BATCH = 16
_MAX_NAME = 60
_NO_CURE = f"No change that qmon can model would gain {_WORTHWHILE - 1:.0%} or more."


@dataclass(frozen=True, slots=True)
class _Finding:
    cause: str
    bottleneck: str
    evidence: str
    action: str
    cure: str  # the condition that precedes the predicted gain, such as "With 4 queues"
    change: Change


def _most(calls: Iterable[Call], length_ns: Callable[[Call], int], name: Callable[[Call], str]) -> tuple[str, int]:
    """The name that takes the most time, and that time."""
    totals: Counter[str] = Counter()
    for call in calls:
        totals[name(call)[:_MAX_NAME]] += length_ns(call)
    return totals.most_common(1)[0]


def _busy_ns(commands: Iterable[Call]) -> tuple[int, int]:
    times_ns = np.array([(call.start_ns, call.end_ns) for call in commands], np.int64).reshape(-1, 2)
    return busy_and_overlapped_ns(*times_ns.T)


class _Case:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.queues = {call.queue for call in loop.commands}
        self.pageable = [call for call in loop.commands if is_pageable(call)]
        large = [call for call in loop.commands if call.kind in ("upload", "download") and call.nbytes >= SMALL_BYTES]
        speeds = [1e9 * call.nbytes / max(1, call.run_ns) for call in large if call.traits.pageable is False]
        known = loop.program.pinned_bytes_per_s or (median(speeds) if speeds else None)
        self.link_bytes_per_s = known or _USUAL_LINK_BYTES_PER_S
        self.pinned = "pinned memory" if known else f"pinned memory, assumed to reach {format_byte_rate(24e9)},"
        self._periods_ns: dict[Change, float] = {}
        # A change must beat both the program and its model, or model error would be reported as a gain.
        self.present_ns = min(loop.period_ns, self.period_ns(Change()))

    def period_ns(self, change: Change) -> float:
        if change not in self._periods_ns:
            self._periods_ns[change] = replay(self.loop, change, self.link_bytes_per_s)
        return self._periods_ns[change]

    def helps(self, change: Change, beyond: Change | None = None) -> bool:
        against_ns = self.present_ns if beyond is None else min(self.present_ns, self.period_ns(beyond))
        return against_ns > _WORTHWHILE * self.period_ns(change)

    def share(self, total_ns: float) -> str:
        return f"{self.loop.share_of_cycle(total_ns):.0%}"

    def each_cycle(self, count: int) -> str:
        return format_rate(count / self.loop.records)

    def busy_words(self) -> str:
        busy_ns, overlapped_ns = _busy_ns(self.loop.commands)
        overlap = overlapped_ns / max(1, busy_ns)
        busy = self.share(busy_ns)
        return f"The device is busy {busy} of the time, and commands overlap for {overlap:.0%} of the busy time."

    def advise(self, finding: _Finding) -> Advice:
        period_ns = self.period_ns(finding.change)
        gain = f"{finding.cure.rstrip(',')}: {self.loop.period_ns / period_ns:.1f} times as fast (predicted)."
        if finding.cause == "batch":  # on NVIDIA, timing a short command costs twice as much as the command
            gain += " Tracing slows short commands, so expect a smaller gain without it."
        elif self.loop.program.queue(min(self.queues)).is_cpu:
            gain += " On a CPU device, expect a smaller gain."
        return Advice(finding.cause, finding.bottleneck, finding.evidence, finding.action, {}, gain, 1e9 / period_ns)


def _pageable(case: _Case) -> Iterator[_Finding]:
    if case.pageable:
        name, length_ns = _most(case.pageable, lambda call: max(call.call_ns, call.run_ns), lambda call: call.function)
        its = [call for call in case.pageable if call.function.startswith(name)]
        speed = 1e9 * sum(call.nbytes for call in its) / max(1, sum(call.run_ns for call in its))
        yield _Finding(
            "pageable",
            its[0].kind,
            f"{name} copies pageable memory at {format_byte_rate(speed)}, for {case.share(length_ns)} of each cycle.",
            f"Give {name} pinned memory" + ", such as a mapped CL_MEM_ALLOC_HOST_PTR buffer" * name.startswith("cl"),
            f"With {case.pinned}",
            Change(case.link_bytes_per_s),
        )


def _blocking(case: _Case) -> Iterator[_Finding]:
    if not (waits := [call for call in case.loop.calls if call.waits]):
        return
    pinned = Change(case.link_bytes_per_s if case.pageable else None)
    change = replace(pinned, waits_later=True)
    if len(case.queues) == 1 and case.helps(replace(change, copies=2), change):
        change = replace(change, copies=2)
    if not case.helps(change, pinned):
        return
    name, length_ns = _most(waits, lambda call: call.call_ns, lambda call: call.function)
    waiting = "The program waits for the device" if name == UNSEEN_WAIT else f"{name} blocks"
    evidence = f"{waiting} for {case.share(length_ns)} of each cycle."
    if len(case.queues) > 1 and 10 * _busy_ns(case.loop.commands)[1] < case.loop.period_ns * case.loop.records:
        evidence += f" Meanwhile the other {'queue has' if len(case.queues) == 2 else 'queues have'} nothing to do."
    action = "Enqueue the next record before waiting for this one"
    if transfers := sorted({call.function for call in waits if call.is_command}):
        action = f"Make {' and '.join(transfers[:2])} non-blocking, and enqueue the next record before waiting"
    needs = [case.pinned] * bool(case.pageable) + ["a second queue"] * (change.copies > 1)
    cure = f"With {' and '.join(needs)} as well" if needs else "With two records in flight"
    yield _Finding("blocking", "host", evidence, action, cure, change)


def _allocation(case: _Case) -> Iterator[_Finding]:
    loop = case.loop
    if len(calls := [call for call in loop.calls if call.kind == "allocate"]) < max(3, loop.records // 16):
        return
    names = " and ".join(name for name, _ in Counter(call.name for call in calls).most_common(2))
    evidence = (
        f"The loop makes {case.each_cycle(len(calls))} calls per cycle to {names}, "
        f"which take {case.share(sum(call.call_ns for call in calls))} of the cycle."
    )
    slowed = (call for call in loop.calls if call.kind != "allocate" and not (call.waits or is_pageable(call)))
    if loop.share_of_cycle(excess_ns := sum(max(0, call.call_ns - loop.quick_call_ns) for call in slowed)) > 0.1:
        evidence += f" Slow enqueue calls, where a driver may allocate, take another {case.share(excess_ns)}."
    action = "Create the buffers once, before the loop, and reuse them"
    yield _Finding(
        "allocation", "allocation", evidence, action, "With buffers that are reused", Change(reuses_memory=True)
    )


def _batch(case: _Case) -> Iterator[_Finding]:
    loop = case.loop
    if small := [call for group in small_transfers(loop) for call in group]:
        name, _ = _most(small, lambda call: 1, lambda call: call.function)
        size = format_bytes(median(call.nbytes for call in small))
        evidence = f"Each cycle makes {case.each_cycle(len(small))} transfers of about {size}, most with {name}."
        action = f"Combine the small {name} calls into one transfer"
        yield _Finding("batch", "host", evidence, action, "With one combined transfer", Change(merges=True))
    elif (mean_ns := sum(call.run_ns for call in loop.commands) / len(loop.commands)) < _SHORT_COMMAND_NS:
        evidence = f"A command runs for {format_ns(mean_ns)} on average. {case.busy_words()}"
        action = "Process several records per command"
        yield _Finding("batch", "host", evidence, action, f"With {_BATCH} records per command", Change(batch=_BATCH))


def _queues(case: _Case) -> Iterator[_Finding]:
    loop = case.loop
    kind, _ = _most(loop.commands, lambda call: call.run_ns, lambda call: call.kind)
    if loop.serialised and case.helps(change := Change(reorders=True)):
        evidence = (
            f"Queue {min(loop.serialised)} is out-of-order, but the driver ran its commands one at a time, "
            "although their wait lists let several run at once."
        )
        action = "Use one in-order queue per independent branch, joined by events"
        yield _Finding("queues", kind, evidence, action, "With a queue for each branch", change)
        return
    copies = 4 if case.helps(Change(copies=4), Change(copies=2)) else 2
    count = copies * len(case.queues)
    evidence = f"All records share {counted(len(case.queues), 'queue')}. {case.busy_words()}"
    action = f"Spread independent records over {count} queues"
    yield _Finding("queues", kind, evidence, action, f"With {count} queues", Change(copies=copies))


def _sharing(case: _Case) -> Iterator[_Finding]:
    if calls := [call for call in case.loop.calls if call.name in GL_CALLS]:
        name, length_ns = _most(calls, lambda call: max(call.call_ns, call.run_ns), lambda call: call.name)
        yield _Finding(
            "sharing",
            "host",
            f"{name} takes {case.share(length_ns)} of each cycle, handing objects over between OpenGL and OpenCL.",
            "Acquire and release OpenGL objects only for the records that are drawn",
            "If few records are drawn",
            Change(keeps_gl_objects=True),
        )


def _limit(case: _Case) -> Iterator[Advice]:
    """The limiting factor when no change to the calls would help."""
    loop = case.loop
    busy_ns = {
        kind: _busy_ns(c for c in loop.commands if c.kind == kind)[0] for kind in ("kernel", "upload", "download")
    }
    kind = max(busy_ns, key=lambda one: busy_ns[one])
    if loop.share_of_cycle(busy_ns[kind]) > _DOMINANT:
        commands = [call for call in loop.commands if call.kind == kind]
        name, _ = _most(commands, lambda call: call.run_ns, lambda call: call.name)
        evidence = f"{kind.capitalize()}s run for {case.share(busy_ns[kind])} of each cycle. The longest is {name}."
        if kind == "kernel" and all(call.share == 1 and call.traits.work_items > 0 for call in commands):
            evidence += " They fill the device, so more queues cannot help."
        action = f"Make the kernel {name} faster" if kind == "kernel" else f"Move less data with {name}"
        yield Advice(kind, kind, evidence, action, {}, _NO_CURE, 1e9 / case.period_ns(Change(copies=2)))
    elif loop.times_calls and loop.share_of_cycle(think_ns := sum(call.think_ns for call in loop.calls)) > _DOMINANT:
        evidence = f"The program spends {case.share(think_ns)} of each cycle between its calls. {case.busy_words()}"
        if not loop.program.acquisition:
            evidence += " If it is waiting for an instrument, give qmon the period and buffer count to see headroom."
        yield Advice("host", "host", evidence, "Speed up the host code, unless it is waiting for input", {}, "")


def _allocation_after(case: _Case, first: Change) -> Iterator[_Finding]:
    """Allocation may become the limit only after the first advice has been followed."""
    for finding in _allocation(case):
        if case.helps(both := replace(first, reuses_memory=True), first):
            yield replace(finding, cure="Together with the first change", change=both)


def assess(loop: Loop) -> Assessment:
    case = _Case(loop)
    finders = (_pageable, _blocking, _allocation, _batch, _queues, _sharing)
    findings = [finding for find in finders for finding in find(case) if case.helps(finding.change)]
    findings.sort(key=lambda finding: case.period_ns(finding.change))
    if findings and not any(finding.cause == "allocation" for finding in findings):
        findings += _allocation_after(case, findings[0].change)
    advice = tuple(map(case.advise, findings)) or tuple(_limit(case))
    return Assessment(advice[0].bottleneck, advice) if advice else Assessment(outlook=_NO_CURE)
