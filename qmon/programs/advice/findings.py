"""The changes that may make another program faster. Each finder says what it saw, and what to replay."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from qmon.model.program.calls import GL_CALLS
from qmon.model.units import counted, format_byte_rate, format_bytes, format_ns
from qmon.programs.advice.case import Case, busy_ns, most
from qmon.programs.advice.loop import UNSEEN_WAIT, Call
from qmon.programs.advice.replay import LoopChange, is_pageable, small_transfers

_INDEPENDENT = "If a record does not need the result of the one before"
BATCH_RECORDS = f"{_INDEPENDENT}, process several records per command"
_SHORT_COMMAND_NS = 20_000
_BATCH = 16
_LEAST_ALLOCATING = 0.02  # of the cycle
_PINNED_MEMORY = {  # by how the function's name begins
    "cl": ", such as a mapped CL_MEM_ALLOC_HOST_PTR buffer",
    "cu": ", from cudaMallocHost or cudaHostRegister (pin_memory in PyTorch, empty_pinned in CuPy)",
}


@dataclass(frozen=True, slots=True)
class Finding:
    cause: str
    bottleneck: str
    evidence: str
    action: str  # with its condition, if qmon cannot see whether that holds
    cure: str  # the words that precede the predicted gain, such as "With 4 queues"
    change: LoopChange


def _longer_ns(call: Call) -> int:
    return max(call.call_ns, call.run_ns)


def _pageable(case: Case) -> Iterator[Finding]:
    if not case.pageable:
        return
    name, calls = most(case.pageable, _longer_ns, lambda call: call.function)
    speed = format_byte_rate(1e9 * sum(call.nbytes for call in calls) / max(1, sum(call.run_ns for call in calls)))
    evidence = f"{name} copies pageable memory at {speed}, for {case.share(sum(map(_longer_ns, calls)))} of each cycle."
    yield Finding(
        "pageable",
        calls[0].kind,
        evidence + case.place_words(calls),
        f"Give {name} pinned memory{_PINNED_MEMORY.get(name[:2], '')}",
        f"With {case.pinned}",
        LoopChange(case.link_bytes_per_s),
    )


def _blocking(case: Case) -> Iterator[Finding]:
    waits = [call for call in case.loop.calls if call.waits_early]
    if 4 * len(waits) < case.loop.records and sum(call.waits for call in case.loop.calls) > 2 * len(waits):
        return  # two records are in flight already
    pinned = LoopChange(case.link_bytes_per_s if case.pageable else None)
    change = replace(pinned, waits_later=True)
    if waits and len(case.queues) == 1 and case.helps(replace(change, copies=2), change):
        change = replace(change, copies=2)
    if not waits or not case.helps(change, pinned):
        return
    name, calls = most(waits, lambda call: call.call_ns, lambda call: call.function)
    waiting = "The program waits for the device" if name == UNSEEN_WAIT else f"{name} blocks"
    evidence = f"{waiting} for {case.share(sum(call.call_ns for call in calls))} of each cycle."
    evidence += case.place_words(calls)
    if len(case.queues) > 1 and 10 * busy_ns(case.loop.commands)[1] < case.loop.period_ns * case.loop.records:
        others = "queue has" if len(case.queues) == 2 else "queues have"
        evidence += case.words(f" Meanwhile the other {others} nothing to do.")
    action = "enqueue the next record before waiting for this one"
    if transfers := sorted({call.function for call in waits if call.is_command}):
        cure = f"make {' and '.join(transfers[:2])} non-blocking"
        if case.loop.program.has_streams:
            cure = f"use the Async form of {' and '.join(transfers[:2])}"
        action = f"{cure}, and enqueue the next record before waiting"
    needs = [case.pinned] * bool(case.pageable) + [case.words("a second queue")] * (change.copies > 1)
    cure = f"With {' and '.join(needs)} as well" if needs else "With two records in flight"
    yield Finding("blocking", "host", evidence, f"{_INDEPENDENT}, {action}", cure, change)


def allocation(case: Case) -> Iterator[Finding]:
    loop = case.loop
    calls = [call for call in loop.calls if call.kind == "allocate"]
    total_ns = sum(call.cost_ns for call in calls)
    if len(calls) < max(3, loop.records // 16) or total_ns < _LEAST_ALLOCATING * case.present_ns * loop.records:
        return
    names = " and ".join(name for name, _ in Counter(call.name for call in calls).most_common(2))
    evidence = (
        f"The loop makes {case.each_cycle(len(calls))} calls per cycle to {names}, "
        f"which take {case.share(total_ns)} of the cycle."
    )
    evidence += case.place_words(calls, "The longest are called from")
    slowed = (call for call in loop.calls if call.kind != "allocate" and not (call.waits or is_pageable(call)))
    if loop.share_of_cycle(excess_ns := sum(max(0, call.cost_ns - loop.quick_call_ns) for call in slowed)) > 0.1:
        evidence += f" Slow enqueue calls, where a driver may allocate, take another {case.share(excess_ns)}."
    action = "If their sizes do not change, create the buffers once, before the loop, and reuse them"
    cure = "With buffers that are reused"
    yield Finding("allocation", "allocation", evidence, action, cure, LoopChange(reuses_memory=True))


def _compilation(case: Case) -> Iterator[Finding]:
    calls = [call for call in case.loop.calls if call.kind == "build"]
    if 2 * len({bisect(case.loop.begins_ns, call.called_ns) for call in calls}) <= case.loop.records:
        return
    name, longest = most(calls, lambda call: call.call_ns, lambda call: call.name)
    share = case.share(sum(call.call_ns for call in calls))
    evidence = f"The loop compiles {case.each_cycle(len(calls))} times per cycle, in {name}, for {share} of the cycle."
    action = "If the kernels' source does not change, build them once, before the loop"
    change = LoopChange(builds_once=True)
    yield Finding("compilation", "host", evidence + case.place_words(longest), action, "With one build", change)


def _merging(case: Case) -> Iterator[Finding]:
    if small := [call for group in small_transfers(case.loop) for call in group]:
        name, calls = most(small, lambda call: 1, lambda call: call.function)
        size = format_bytes(median(call.nbytes for call in small))
        evidence = f"Each cycle makes {case.each_cycle(len(small))} transfers of about {size}, most with {name}."
        action = f"Combine the small {name} calls into one transfer"
        if any(call.kind == "download" for call in calls):
            action += ", if no command in between depends on what they read"
        cure = "With one combined transfer"
        yield Finding("batch", "host", evidence + case.place_words(calls), action, cure, LoopChange(merges=True))


def _batch(case: Case) -> Iterator[Finding]:
    loop = case.loop
    mean_ns = sum(call.alone_ns for call in loop.commands) / len(loop.commands)
    if mean_ns < _SHORT_COMMAND_NS and not small_transfers(loop):
        _, calls = most(loop.commands, lambda call: call.cost_ns, lambda call: call.name)
        shown_ns = loop.program.mean_command_ns or mean_ns
        evidence = f"A command runs for {format_ns(shown_ns)} on average. {case.busy_words()}"
        evidence += case.place_words(calls, "The costliest calls come from")
        if loop.program.has_streams and not any("Graph" in call.function for call in loop.commands):
            evidence += " A CUDA graph of the cycle would also save calls, even if records depend on each other."
        cure = f"With {_BATCH} records per command"
        yield Finding("batch", "host", evidence, BATCH_RECORDS, cure, LoopChange(batch=_BATCH))


def _queues(case: Case) -> Iterator[Finding]:
    loop = case.loop
    kind, calls = most(loop.commands, lambda call: call.run_ns, lambda call: call.kind)
    _, calls = most(calls, lambda call: call.run_ns, lambda call: call.name)
    place = case.place_words(calls, "The longest commands are enqueued from")
    if loop.serialised and case.helps(change := LoopChange(reorders=True)):
        evidence = (
            f"Queue {min(loop.serialised)} is out-of-order, but the driver ran its commands one at a time, "
            "although their wait lists let several run at once."
        )
        action = "Use one in-order queue per independent branch, joined by events"
        yield Finding("queues", kind, evidence + place, action, "With a queue for each branch", change)
        return
    copies = 4 if case.helps(LoopChange(copies=4), LoopChange(copies=2)) else 2
    count = copies * len(case.queues)
    shared = case.words(counted(len(case.queues), "queue"))
    if len(case.queues) == 1 and all(call.is_on_default_stream for call in loop.commands):
        shared = "the default stream"
    evidence = f"All records share {shared}. {case.busy_words()}"
    queues = case.words(f"{count} queues")
    action = f"{_INDEPENDENT}, spread the records over {queues}"
    yield Finding("queues", kind, evidence + place, action, f"With {queues}", LoopChange(copies=copies))


def _default_stream(case: Case) -> Iterator[Finding]:
    """A program with streams of its own may still leave some commands on the default one."""
    calls = [call for call in case.loop.commands if call.is_on_default_stream]
    if not 0 < len(calls) < len(case.loop.commands):
        return
    name, calls = most(calls, lambda call: call.run_ns, lambda call: call.name)
    evidence = f"{name} runs on the default stream, which takes turns with the program's other streams."
    evidence += f" {case.busy_words()}{case.place_words(calls, 'It is enqueued from')}"
    action = f"{_INDEPENDENT}, put all of a record's commands on that record's stream"
    change = LoopChange(leaves_default_stream=True)
    yield Finding("queues", calls[0].kind, evidence, action, "With nothing on the default stream", change)


def _sharing(case: Case) -> Iterator[Finding]:
    if calls := [call for call in case.loop.calls if call.name in GL_CALLS]:
        name, calls = most(calls, _longer_ns, lambda call: call.name)
        share = case.share(sum(map(_longer_ns, calls)))
        evidence = (
            f"{name} takes {share} of each cycle, handing objects over between OpenGL and {case.words('OpenCL')}."
        )
        verbs = "Map and unmap" if case.loop.program.has_streams else "Acquire and release"
        yield Finding(
            "sharing",
            "host",
            evidence + case.place_words(calls),
            f"{verbs} OpenGL objects only for the records that are drawn",
            "If few records are drawn",
            LoopChange(keeps_gl_objects=True),
        )


# Of two changes with about the same gain, the earlier here comes first, so that noise does not decide.
FINDERS = (_sharing, _compilation, _merging, _pageable, _blocking, allocation, _batch, _default_stream, _queues)
