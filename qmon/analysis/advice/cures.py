"""The rules that turn a case into its bottleneck and a ranked list of advice."""

import math
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from qmon.analysis.advice.advice import Advice, Assessment, Case, Finding, round_down
from qmon.analysis.advice.files import file_findings
from qmon.analysis.advice.predict import whole_rounds
from qmon.analysis.advice.ring import absorbed_by, ring_findings
from qmon.analysis.events import cause_sentence
from qmon.analysis.explain.load import HOST_ACTIVITIES
from qmon.model.settings import AUTO, MAX_QUEUES
from qmon.model.trace import Activity
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate
from qmon.workloads.file import BUILT_IN

_MAX_ADVICE = 3
_TIGHT = 1.25  # below this ratio of capacity to rate, more capacity matters more than more buffers
_DOMINANT = 0.85  # of the device's busy time
_LARGE_SHARE = 0.3
_SPOILED = 0.8  # of the records that the drop policy would process
_SMALL_CHAIN_BYTES = 1 << 20
_BATCH_BYTES = 16 << 20
_MOST_OVERHEAD_NS = 100_000  # per command; anything longer means an overloaded host
_CURES = {"kernel": "Make the kernel faster", "upload": "Upload fewer bytes", "download": "Download fewer bytes"}
_TOO_SLOW = {
    kind: f"{kind} too slow" for kind in ("source", "upload", "kernel", "download", "host", "allocation", "output")
}


def assess(case: Case) -> Assessment:
    """Avoidable waste is ranked before the time that the work itself needs."""
    if not case.paced:
        ranked = chain(_starved(case), _wastes(case), _batch(case), _limit(case))
    elif case.overloaded:
        ranked = chain(_wastes(case), _batch(case), _limit(case))
    elif case.deep_capacity < _TIGHT * case.rate:
        ranked = chain(_wastes(case), _batch(case), islice(ring_findings(case), 1), _queues(case))
    else:
        ranked = chain(ring_findings(case), _wastes(case))
    first = next(ranked)
    findings = list(islice(chain([first], _overwrite(case, first.bottleneck), ranked), _MAX_ADVICE))
    # After a more specific finding, "the host is busy" is kept only if it offers a sustainable rate.
    advice = tuple(case.advise(*one) for at, one in enumerate(findings) if not at or one.cause != "rate" or one.changes)
    if not case.paced:
        return Assessment(advice[0].bottleneck, advice)
    cause, outlook = _outlook(case, advice[0])
    return Assessment(advice[0].bottleneck, advice, case.overloaded, f"{cause_sentence(cause)} {outlook}", cause=cause)


def _outlook(case: Case, first: Advice) -> tuple[str, str]:
    """The cause of an overrun, and what would prevent it."""
    if case.overloaded:
        return _TOO_SLOW.get(first.bottleneck, "pipeline too slow"), (
            f"{first.evidence} This overload is sustained, so more buffers would only delay it. "
            f"The highest sustainable rate is about {_sustainable_text(case)} (predicted)."
        )
    ring = next(ring_findings(case))
    cause = "brief stall" if ring.cause == "stall" else "too few buffers"
    if (enough := absorbed_by(case)) is None:
        return cause, f"{ring.evidence} Even the largest ring would not be enough."
    return cause, f"A ring of {enough} would have prevented this loss (predicted)."


def _sustainable_text(case: Case) -> str:
    buffers = f" with {case.sustainable['buffers']} buffers" if "buffers" in case.sustainable else ""
    return f"{format_rate(case.sustainable['rate'])} records/s{buffers}"


def _starved(case: Case) -> Iterator[Finding]:
    settings = case.settings
    changes = {"buffers": max(case.predictor.deep_ring(settings), whole_rounds(settings.buffers, settings.queues))}
    if not case.ring_is_shared and case.helps(changes) and case.fits(changes):
        evidence = f"The ring was full, and the device was idle {1 - case.load.busy:.0%} of the time."
        if case.load.busy > _DOMINANT:
            evidence = f"The ring was full, and {counted(settings.buffers, 'buffer')} cannot keep every queue busy."
        if settings.batch == AUTO:
            evidence = (
                f"The ring was full, and its size limited each batch to {counted(case.setup.chain_records, 'record')}."
            )
        yield Finding("buffers", "ring", evidence, f"Use {changes['buffers']} buffers", changes)


def _overwrite(case: Case, bottleneck: str) -> Iterator[Finding]:
    """Under overload, overwrite spoils records that are being processed, which wastes most of the device's work."""
    if case.setup.policy != "overwrite" or not (case.paced and case.overloaded):
        return
    kept, possible = case.processed_share, min(1.0, case.capacity / case.rate)
    if kept < _SPOILED * possible:
        evidence = (
            f"Only {kept:.1%} of the records were processed, though the pipeline could handle {possible:.0%}. "
            "With overwrite, as on a real card, new data spoils the records being processed."
        )
        changes = {"on_overrun": "drop"} if case.setup.can_grow else None  # a card that overwrites cannot drop
        action = "For a live view, " + ("drop new records instead" if changes else "make the card skip records")
        yield Finding("overwrite", bottleneck, evidence, action, changes)


def _wastes(case: Case) -> Iterator[Finding]:
    """Avoidable costs that take a large share of the time and whose removal would help, the largest first."""
    for _, finding in sorted(_host_wastes(case), key=lambda pair: -pair[0]):
        if not finding.changes or case.helps(finding.changes):
            yield finding


def _host_wastes(case: Case) -> Iterator[tuple[float, Finding]]:
    settings = case.settings
    yield from file_findings(case)
    if (share := case.host_share(Activity.WORK)) > _LARGE_SHARE and settings.host_time:
        evidence = f"Host work takes {format_ns(settings.host_time * 1e9)} {_per_chain(case)}, {share:.0%} of the time."
        shorter_s = round_down(
            min(settings.host_time, case.period_ns * case.setup.block_records / case.setup.batch / 1e9 or math.inf) / 2
        )
        action = f"Cut host work to {format_ns(shorter_s * 1e9)}"
        yield share, Finding("host", "host", evidence, action, {"host_time": shorter_s})
    # A driver may put an allocation off until the first call that needs the memory.
    if (share := case.host_share(Activity.ALLOCATE, Activity.CALL)) > _LARGE_SHARE and settings.allocate != "once":
        evidence = (
            f"Allocating memory for every record, with the enqueue calls that it slows, took {share:.0%} of the time."
        )
        yield (
            share,
            Finding("allocation", "allocation", evidence, "Allocate memory once, at the start", {"allocate": "once"}),
        )
    if (share := case.host_share(Activity.CALL)) > _LARGE_SHARE and settings.submit == "blocking":
        evidence = f"The host waited in blocking calls {share:.0%} of the time."
        yield share, Finding("blocking", "host", evidence, "Enqueue without blocking", {"submit": "on-arrival"})
    if case.setup.pinned_upload_ns and case.setup.device.kind != "CPU":  # on a CPU, pinning makes no difference
        copying = case.outside_stalls(case.load.kinds["upload"] + case.load.kinds["download"])
        if (share := max(copying, case.host_share(Activity.CALL))) > _LARGE_SHARE:
            yield share, _pageable(case, case.setup.pinned_upload_ns)


def _bytes_per_s(case: Case, at: int) -> float:
    """The transfer rate of that stage while it runs."""
    record_bytes = case.setup.plan.steps[at].nbytes / case.setup.block_records
    return float(1e9 * record_bytes * case.profile.records.sum() / max(1.0, case.profile.running_ns[:, at].sum()))


def _pageable(case: Case, pinned_ns: int) -> Finding:
    steps, kinds = case.setup.plan.steps, case.load.kinds
    kind = "download" if kinds["download"] > 2 * kinds["upload"] else "upload"
    at = max((at for at, step in enumerate(steps) if step.kind == kind), key=lambda at: steps[at].nbytes)
    pageable = format_byte_rate(_bytes_per_s(case, at))
    pinned = format_byte_rate(case.setup.record_bytes * case.setup.block_records * 1e9 / pinned_ns)
    evidence = f"{kind.capitalize()}s run at {pageable} with pageable memory. A pinned upload runs at {pinned}."
    return Finding("pageable", kind, evidence, "Use pinned memory", {"memory": "pinned"})


def _batch(case: Case) -> Iterator[Finding]:
    settings, profile = case.settings, case.profile
    if settings.submit == "blocking" or settings.allocate != "once" or settings.batch == AUTO:
        return
    if (most := _BATCH_BYTES // case.setup.record_bytes) <= settings.batch:
        return
    overhead_ns = float(np.median(profile.calling_ns.sum(axis=1) + profile.host_ns[Activity.TAKE]))
    overhead_ns = min(overhead_ns + sum(profile.handoff_ns), _MOST_OVERHEAD_NS * len(profile.handoff_ns))
    running_ns = float(profile.running_ns.sum(axis=1).mean())
    if overhead_ns < running_ns / 2:
        return
    overhead_ns += float(np.median(profile.host_ns[Activity.WORK]))  # host work is also paid once per buffer
    evidence = f"Each buffer costs {format_ns(overhead_ns)} of overhead for {format_ns(running_ns)} of device work."
    bottleneck = "host" if _host_busy(case) > case.load.busy else _busiest(case)
    automatic = {"batch": AUTO, "buffers": AUTO} if case.sets_ring else {"batch": AUTO}
    if case.paced and _takes_auto_batch(case) and case.helps(automatic):
        yield Finding("batch", bottleneck, evidence, "Batch records automatically", automatic)
        return
    factor = max(4, 2 ** math.ceil(math.log2(3 * case.rate / case.capacity))) if case.paced else 16
    batch = min(factor * settings.batch, most)
    while batch > settings.batch and not case.fits({"batch": batch}):
        batch //= 2
    if batch > settings.batch and case.helps({"batch": batch}):
        yield Finding("batch", bottleneck, evidence, f"Batch {batch} records per buffer", {"batch": batch})


def _takes_auto_batch(case: Case) -> bool:
    """Only the built-in workloads are known to support an automatic batch."""
    settings, is_card = case.settings, not (case.setup.can_grow or case.ring_is_shared)
    return settings.workload in BUILT_IN and settings.submit != "pre-armed" and not is_card


def _per_chain(case: Case) -> str:
    return f"per batch of {case.profile.records.mean():,.0f}" if case.setup.chain_records else "per buffer"


def _host_busy(case: Case) -> float:
    return min(1.0, sum(case.load.host[one] for one in HOST_ACTIVITIES if one != Activity.STALL))


def _busiest(case: Case) -> str:
    kinds = {step.kind for step in case.setup.plan.steps}
    return max((kind for kind in case.load.kinds if kind in kinds), key=case.load.kinds.__getitem__)


def _queues(case: Case) -> Iterator[Finding]:
    settings, load = case.settings, case.load
    wanted = math.ceil(_TIGHT * settings.queues * case.rate / case.deep_capacity) if case.paced else 0
    queues = min(MAX_QUEUES, max(3, 2 * settings.queues, wanted))
    buffers = settings.buffers
    if case.sets_ring and settings.batch != AUTO:
        buffers = whole_rounds(max(buffers, 3 * queues), queues)
    words = {"queues": f"{queues} queues", "buffers": f"{buffers} buffers", "layout": "the per-buffer layout"}
    for layout in dict.fromkeys((settings.layout, "per-buffer")):
        new = {"queues": queues, "buffers": buffers, "layout": layout}
        changes = {name: value for name, value in new.items() if value != getattr(settings, name)}
        # Compare with a large ring, so that the gain from more buffers is not credited to the queues.
        if case.fits(changes) and case.helps(changes, case.deep_capacity):
            evidence = (
                f"The device was busy {load.busy:.0%} of the time, "
                f"and commands overlapped for {load.overlap or 0:.0%} of the busy time."
            )
            action = "Use " + " and ".join(words[name] for name in changes)
            yield Finding("queues", _busiest(case), evidence, action, changes)
            return


def _limit(case: Case) -> Iterator[Finding]:
    """The limit once nothing is wasted: the host, one kind of stage, or stages that do not overlap."""
    load, kind = case.load, _busiest(case)
    changes = case.sustainable if case.paced and case.setup.source.kind != "LIVE" else None
    lower = f"the rate to {_sustainable_text(case)}" if changes else ""
    if (host := _host_busy(case)) > load.busy:
        evidence = f"The host was busy {host:.0%} of the time, and the device {load.busy:.0%}."
        # Larger records spread the cost of a command, and do nothing for a cost that grows with the bytes.
        small = case.setup.record_bytes * case.setup.block_records < _SMALL_CHAIN_BYTES
        small = small and not (case.setup.source.record_frames or case.ring_is_shared)  # these fix the record size
        by_commands = small and load.host[Activity.CALL] + load.host[Activity.TAKE] > host / 2
        cure = "Use larger records" if by_commands else "Free a CPU core for qmon, or use a faster computer"
        yield Finding("rate", "host", evidence, f"Lower {lower}" if lower else cure, changes)
        return
    steps, mean_ns = case.setup.plan.steps, case.profile.running_ns.mean(axis=0)
    at = max((at for at, step in enumerate(steps) if step.kind == kind), key=mean_ns.__getitem__)
    speed = f" ({format_byte_rate(_bytes_per_s(case, at))})" if steps[at].nbytes else ""
    evidence = (
        f"Stage {steps[at].name!r} takes {format_ns(mean_ns[at])} {_per_chain(case)}{speed}, "
        f"and {kind}s ran {load.kinds[kind]:.0%} of the time."
    )
    stage = [Finding(kind, kind, evidence, _CURES[kind] + (f", or lower {lower}" if lower else ""), changes)]
    dominant = load.kinds[kind] >= _DOMINANT * load.busy
    yield from chain(stage, _queues(case)) if dominant else chain(_queues(case), stage)
