"""The rules that turn a case into its bottleneck and a ranked list of advice."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from qmon.analysis.advice.advice import Assessment, Case, Changes, round_down
from qmon.analysis.advice.predict import whole_rounds
from qmon.analysis.explain.load import HOST_ACTIVITIES
from qmon.analysis.history.pressure import RISKY_SHARE
from qmon.model.settings import MAX_QUEUES
from qmon.model.trace import Activity
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate

_MAX_ADVICE = 3
_TIGHT = 1.25  # with less capacity than this over the rate, more of it matters before more buffers do
_DOMINANT = 0.85  # of the device's busy time
_LARGE_SHARE = 0.3
_LARGE_OUTPUT_SHARE = 0.15  # the device works on meanwhile, so even this much means that the disk sets the pace
_STALL_FACTOR = 20
_BATCH_BYTES = 16 << 20
_MOST_OVERHEAD_NS = 100_000  # of a command; anything more is a crowded host
_BATCHED_RING = 512
_CURES = {"kernel": "Make the kernel faster", "upload": "Upload fewer bytes", "download": "Download fewer bytes"}


class _Finding(NamedTuple):
    cause: str
    bottleneck: str
    evidence: str
    action: str
    changes: Changes | None = None


def assess(case: Case) -> Assessment:
    """What wastes time ranks before what merely needs it."""
    if not case.paced:
        ranked = chain(_starved(case), _wastes(case), _batch(case), _limit(case))
    elif case.overloaded:
        ranked = chain(_wastes(case), _batch(case), _limit(case))
    elif case.deep_capacity < _TIGHT * case.rate:
        ranked = chain(_wastes(case), _batch(case), [_ring(case)], _queues(case))
    else:
        ranked = chain([_ring(case)], _wastes(case))
    findings = list(islice(ranked, _MAX_ADVICE))
    # A busy host is no news after a finding that says why it is busy, unless it comes with a rate that holds.
    advice = tuple(case.advise(*one) for at, one in enumerate(findings) if not at or one.cause != "rate" or one.changes)
    return Assessment(advice[0].bottleneck, advice, case.paced and case.overloaded, _outlook(case, advice[0].evidence))


def _outlook(case: Case, evidence: str) -> str:
    if not case.paced:
        return ""
    if case.overloaded:
        return (
            f"A sustained overload that no buffer count fixes. {evidence} "
            f"The highest rate that holds is about {_holding_words(case)} (predicted)."
        )
    ring = _ring(case)
    what = "A brief stall" if ring.cause == "stall" else "Too short a ring"
    if not ring.changes:
        return f"{what}, and the largest ring would not be enough. {ring.evidence}"
    return f"{what}: {ring.action.removeprefix('Use ')} would absorb it (predicted)."


def _holding_words(case: Case) -> str:
    buffers = f" with {case.holding['buffers']} buffers" if "buffers" in case.holding else ""
    return f"{format_rate(case.holding['rate'])} records/s{buffers}"


def _starved(case: Case) -> Iterator[_Finding]:
    settings = case.settings
    changes = {"buffers": max(case.predictor.deep_ring(settings), whole_rounds(settings.buffers, settings.queues))}
    if case.helps(changes) and case.fits(changes):
        evidence = f"The ring was full, and the device stood idle {1 - case.load.busy:.0%} of the time."
        if case.load.busy > _DOMINANT:
            evidence = f"The ring was full, and {counted(settings.buffers, 'buffer')} cannot keep every queue supplied."
        yield _Finding("buffers", "ring", evidence, f"Use {changes['buffers']} buffers", changes)


def _ring(case: Case) -> _Finding:
    """The pipeline is fast enough, so what it lacks is time for the slowest records."""
    settings, needed = case.settings, case.buffers_needed
    deadline_ns = (settings.buffers - settings.fill) * case.period_ns
    cause, bottleneck = "buffers", "ring"
    evidence = f"Results took up to {format_ns(case.worst_ns)}, and the ring lasts {format_ns(deadline_ns)}."
    if (case.usual.headroom or 0) > 1 - RISKY_SHARE:
        if case.stall_ns > deadline_ns / 2:
            cause, bottleneck = "stall", case.profile.stalled
            who = "The engine" if bottleneck == "host" else f"One {bottleneck}"
            evidence = f"{who} stood still for {format_ns(case.stall_ns)}. {evidence}"
        elif case.worst_ns > _STALL_FACTOR * case.usual.latency_p99_ns:
            cause = "stall"
    if case.fits(changes := {"buffers": needed}):
        return _Finding(cause, bottleneck, evidence, f"Use {needed} buffers", changes)
    batch = math.ceil(settings.batch * needed / (_BATCHED_RING - 1))
    if case.fits(changes := {"buffers": _BATCHED_RING, "batch": batch}) and needed > _BATCHED_RING:
        return _Finding(cause, bottleneck, evidence, f"Use {_BATCHED_RING} buffers of {batch} records", changes)
    action = "Keep other programs and power saving from pausing this one" if cause == "stall" else "Use smaller records"
    return _Finding(cause, bottleneck, evidence, action)


def _wastes(case: Case) -> Iterator[_Finding]:
    """Those that take a large share of the time and whose cure would help, the largest first."""
    for _, finding in sorted(_host_wastes(case), key=lambda pair: -pair[0]):
        if not finding.changes or case.helps(finding.changes):
            yield finding


def _host_wastes(case: Case) -> Iterator[tuple[float, _Finding]]:
    settings = case.settings
    if (share := case.host_share(Activity.OUTPUT)) > _LARGE_OUTPUT_SHARE:
        evidence = f"Results waited for the output file {share:.0%} of the time."
        yield share, _Finding("output", "output", evidence, "Write to a faster disk")
    if (share := case.host_share(Activity.READ)) > _LARGE_SHARE:
        evidence = f"Reading the file took {share:.0%} of the time."
        yield share, _Finding("source", "source", evidence, "Replay from a faster disk, or from raw samples")
    if (share := case.host_share(Activity.WORK)) > _LARGE_SHARE and settings.host_time:
        evidence = f"Host work takes {format_ns(settings.host_time * 1e9)} a buffer, {share:.0%} of the time."
        shorter_s = round_down(min(settings.host_time, case.period_ns / 1e9 or math.inf) / 2)
        action = f"Cut host work to {format_ns(shorter_s * 1e9)}"
        yield share, _Finding("host", "host", evidence, action, {"host_time": shorter_s})
    # A driver may put an allocation off until the first call that needs the memory.
    if (share := case.host_share(Activity.ALLOCATE, Activity.CALL)) > _LARGE_SHARE and settings.allocate != "once":
        evidence = f"Allocating for each record, and the calls that follow it, took {share:.0%} of the time."
        yield share, _Finding("allocation", "allocation", evidence, "Allocate once", {"allocate": "once"})
    if (share := case.host_share(Activity.CALL)) > _LARGE_SHARE and settings.submit == "blocking":
        evidence = f"The host sat in blocking calls {share:.0%} of the time."
        yield share, _Finding("blocking", "host", evidence, "Enqueue without blocking", {"submit": "on-arrival"})
    if case.setup.pinned_upload_ns and case.setup.device.kind != "CPU":  # there, all memory is the same
        copying = case.outside_stalls(case.load.kinds["upload"] + case.load.kinds["download"])
        if (share := max(copying, case.host_share(Activity.CALL))) > _LARGE_SHARE:
            yield share, _pageable(case, case.setup.pinned_upload_ns)


def _pageable(case: Case, pinned_ns: int) -> _Finding:
    steps, kinds = case.setup.plan.steps, case.load.kinds
    kind = "download" if kinds["download"] > 2 * kinds["upload"] else "upload"
    at = max((at for at, step in enumerate(steps) if step.kind == kind), key=lambda at: steps[at].nbytes)
    pageable = format_byte_rate(steps[at].nbytes * 1e9 / max(1.0, float(np.median(case.profile.running_ns[:, at]))))
    pinned = format_byte_rate(case.setup.record_bytes * case.settings.batch * 1e9 / pinned_ns)
    evidence = f"With pageable memory {kind}s run at {pageable}, against {pinned} for a pinned upload."
    return _Finding("pageable", kind, evidence, "Use pinned memory", {"memory": "pinned"})


def _batch(case: Case) -> Iterator[_Finding]:
    settings, profile = case.settings, case.profile
    if settings.submit == "blocking" or settings.allocate != "once":
        return
    overhead_ns = float(np.median(profile.calling_ns.sum(axis=1) + profile.host_ns[Activity.TAKE]))
    overhead_ns = min(overhead_ns + sum(profile.handoff_ns), _MOST_OVERHEAD_NS * len(profile.handoff_ns))
    running_ns = float(profile.running_ns.sum(axis=1).mean())
    if overhead_ns < running_ns / 2:
        return
    factor = max(4, 2 ** math.ceil(math.log2(3 * case.rate / case.capacity))) if case.paced else 16
    batch = min(factor * settings.batch, _BATCH_BYTES // case.setup.record_bytes)
    while batch > settings.batch and not case.fits({"batch": batch}):
        batch //= 2
    if batch > settings.batch and case.helps({"batch": batch}):
        evidence = f"A buffer's commands cost {format_ns(overhead_ns)} to handle, and run for {format_ns(running_ns)}."
        bottleneck = "host" if _host_busy(case) > case.load.busy else _busiest(case)
        yield _Finding("batch", bottleneck, evidence, f"Put {batch} records into each buffer", {"batch": batch})


def _host_busy(case: Case) -> float:
    return min(1.0, sum(case.load.host[one] for one in HOST_ACTIVITIES if one != Activity.STALL))


def _busiest(case: Case) -> str:
    kinds = {step.kind for step in case.setup.plan.steps}
    return max((kind for kind in case.load.kinds if kind in kinds), key=case.load.kinds.__getitem__)


def _queues(case: Case) -> Iterator[_Finding]:
    settings, load = case.settings, case.load
    wanted = math.ceil(_TIGHT * settings.queues * case.rate / case.deep_capacity) if case.paced else 0
    queues = min(MAX_QUEUES, max(3, 2 * settings.queues, wanted))
    buffers = whole_rounds(max(settings.buffers, 3 * queues), queues)
    words = {"queues": f"{queues} queues", "buffers": f"{buffers} buffers", "layout": "the per-buffer layout"}
    for layout in dict.fromkeys((settings.layout, "per-buffer")):
        new = {"queues": queues, "buffers": buffers, "layout": layout}
        changes = {name: value for name, value in new.items() if value != getattr(settings, name)}
        # Against a deep ring, so that the queues get no credit for what the buffers do.
        if case.fits(changes) and case.helps(changes, case.deep_capacity):
            evidence = (
                f"The device was busy {load.busy:.0%} of the time, "
                f"and commands overlapped in {load.overlap or 0:.0%} of that."
            )
            action = "Use " + " and ".join(words[name] for name in changes)
            yield _Finding("queues", _busiest(case), evidence, action, changes)
            return


def _limit(case: Case) -> Iterator[_Finding]:
    """What sets the pace once nothing is wasted: the host, one kind of stage, or stages that take turns."""
    load, kind = case.load, _busiest(case)
    changes = case.holding if case.paced and case.setup.source.kind != "LIVE" else None
    lower = f"the rate to {_holding_words(case)}" if changes else ""
    if (host := _host_busy(case)) > load.busy:
        evidence = f"The host was busy {host:.0%} of the time, and the device {load.busy:.0%}."
        yield _Finding("rate", "host", evidence, f"Lower {lower}" if lower else "Use larger records", changes)
        return
    steps, mean_ns = case.setup.plan.steps, case.profile.running_ns.mean(axis=0)
    at = max((at for at, step in enumerate(steps) if step.kind == kind), key=mean_ns.__getitem__)
    speed = f" ({format_byte_rate(steps[at].nbytes * 1e9 / max(1, mean_ns[at]))})" if steps[at].nbytes else ""
    evidence = (
        f"The stage {steps[at].name} takes {format_ns(mean_ns[at])} a buffer{speed}, "
        f"and {kind}s ran {load.kinds[kind]:.0%} of the time."
    )
    stage = [_Finding(kind, kind, evidence, _CURES[kind] + (f", or lower {lower}" if lower else ""), changes)]
    dominant = load.kinds[kind] >= _DOMINANT * load.busy
    yield from chain(stage, _queues(case)) if dominant else chain(_queues(case), stage)
