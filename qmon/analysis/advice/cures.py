"""The rules that turn a case into its bottleneck and a ranked list of advice."""

import math
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from qmon.analysis.advice.advice import Assessment, Case, Finding, round_down
from qmon.analysis.advice.files import file_findings
from qmon.analysis.advice.predict import whole_rounds
from qmon.analysis.advice.ring import absorbed_by, ring_findings
from qmon.analysis.explain.load import HOST_ACTIVITIES
from qmon.model.settings import AUTO, MAX_QUEUES
from qmon.model.trace import Activity
from qmon.model.units import counted, format_byte_rate, format_ns, format_rate
from qmon.workloads.file import BUILT_IN

_MAX_ADVICE = 3
_TIGHT = 1.25  # with less capacity than this over the rate, more of it matters before more buffers do
_DOMINANT = 0.85  # of the device's busy time
_LARGE_SHARE = 0.3
_SPOILED = 0.8  # of what drop would give
_SMALL_CHAIN_BYTES = 1 << 20
_BATCH_BYTES = 16 << 20
_MOST_OVERHEAD_NS = 100_000  # of a command; anything more is a crowded host
_CURES = {"kernel": "Make the kernel faster", "upload": "Upload fewer bytes", "download": "Download fewer bytes"}


def assess(case: Case) -> Assessment:
    """What wastes time ranks before what merely needs it."""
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
    ring = next(ring_findings(case))
    what = "A brief stall" if ring.cause == "stall" else "Too short a ring"
    if (enough := absorbed_by(case)) is None:
        return f"{what}, and the largest ring would not be enough. {ring.evidence}"
    return f"{what}: {enough} would absorb it (predicted)."


def _holding_words(case: Case) -> str:
    buffers = f" with {case.holding['buffers']} buffers" if "buffers" in case.holding else ""
    return f"{format_rate(case.holding['rate'])} records/s{buffers}"


def _starved(case: Case) -> Iterator[Finding]:
    settings = case.settings
    changes = {"buffers": max(case.predictor.deep_ring(settings), whole_rounds(settings.buffers, settings.queues))}
    if not case.ring_is_shared and case.helps(changes) and case.fits(changes):
        evidence = f"The ring was full, and the device stood idle {1 - case.load.busy:.0%} of the time."
        if case.load.busy > _DOMINANT:
            evidence = f"The ring was full, and {counted(settings.buffers, 'buffer')} cannot keep every queue supplied."
        if settings.batch == AUTO:
            evidence = f"The ring was full, and kept each chain to {counted(case.setup.chain_records, 'record')}."
        yield Finding("buffers", "ring", evidence, f"Use {changes['buffers']} buffers", changes)


def _overwrite(case: Case, bottleneck: str) -> Iterator[Finding]:
    """A card writes over records while they are being processed, so an overload wastes most of the device's work."""
    if case.setup.policy != "overwrite" or not (case.paced and case.overloaded):
        return
    kept, possible = case.processed_share, min(1.0, case.capacity / case.rate)
    if kept < _SPOILED * possible:
        evidence = (
            f"Only {kept:.1%} of the records came through, of {possible:.0%} that the pipeline could take: "
            "under overwrite, as with a card, records are written over while they are being processed."
        )
        changes = {"on_overrun": "drop"} if case.setup.can_grow else None  # a card that overwrites cannot drop
        action = (
            "For a live view, drop new records instead" if changes else "For a live view, make the card skip records"
        )
        yield Finding("overwrite", bottleneck, evidence, action, changes)


def _wastes(case: Case) -> Iterator[Finding]:
    """Those that take a large share of the time and whose cure would help, the largest first."""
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
        evidence = f"Allocating for each record, and the calls that follow it, took {share:.0%} of the time."
        yield share, Finding("allocation", "allocation", evidence, "Allocate once", {"allocate": "once"})
    if (share := case.host_share(Activity.CALL)) > _LARGE_SHARE and settings.submit == "blocking":
        evidence = f"The host sat in blocking calls {share:.0%} of the time."
        yield share, Finding("blocking", "host", evidence, "Enqueue without blocking", {"submit": "on-arrival"})
    if case.setup.pinned_upload_ns and case.setup.device.kind != "CPU":  # there, all memory is the same
        copying = case.outside_stalls(case.load.kinds["upload"] + case.load.kinds["download"])
        if (share := max(copying, case.host_share(Activity.CALL))) > _LARGE_SHARE:
            yield share, _pageable(case, case.setup.pinned_upload_ns)


def _bytes_per_s(case: Case, at: int) -> float:
    """While that stage runs."""
    record_bytes = case.setup.plan.steps[at].nbytes / case.setup.block_records
    return float(1e9 * record_bytes * case.profile.records.sum() / max(1.0, case.profile.running_ns[:, at].sum()))


def _pageable(case: Case, pinned_ns: int) -> Finding:
    steps, kinds = case.setup.plan.steps, case.load.kinds
    kind = "download" if kinds["download"] > 2 * kinds["upload"] else "upload"
    at = max((at for at, step in enumerate(steps) if step.kind == kind), key=lambda at: steps[at].nbytes)
    pageable = format_byte_rate(_bytes_per_s(case, at))
    pinned = format_byte_rate(case.setup.record_bytes * case.setup.block_records * 1e9 / pinned_ns)
    evidence = f"With pageable memory {kind}s run at {pageable}, against {pinned} for a pinned upload."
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
    evidence = f"A buffer's commands cost {format_ns(overhead_ns)} to handle, and run for {format_ns(running_ns)}."
    bottleneck = "host" if _host_busy(case) > case.load.busy else _busiest(case)
    automatic = {"batch": AUTO, "buffers": AUTO} if case.sets_ring else {"batch": AUTO}
    if case.paced and _takes_auto_batch(case) and case.helps(automatic):
        yield Finding("batch", bottleneck, evidence, "Let each chain take all the records that wait", automatic)
        return
    factor = max(4, 2 ** math.ceil(math.log2(3 * case.rate / case.capacity))) if case.paced else 16
    batch = min(factor * settings.batch, most)
    while batch > settings.batch and not case.fits({"batch": batch}):
        batch //= 2
    if batch > settings.batch and case.helps({"batch": batch}):
        yield Finding("batch", bottleneck, evidence, f"Put {batch} records into each buffer", {"batch": batch})


def _takes_auto_batch(case: Case) -> bool:
    """Only the built-in workloads are known to take one."""
    settings, is_card = case.settings, not (case.setup.can_grow or case.ring_is_shared)
    return settings.workload in BUILT_IN and settings.submit != "pre-armed" and not is_card


def _per_chain(case: Case) -> str:
    return f"for a chain of {case.profile.records.mean():,.0f}" if case.setup.chain_records else "a buffer"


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
        # Against a deep ring, so that the queues get no credit for what the buffers do.
        if case.fits(changes) and case.helps(changes, case.deep_capacity):
            evidence = (
                f"The device was busy {load.busy:.0%} of the time, "
                f"and commands overlapped in {load.overlap or 0:.0%} of that."
            )
            action = "Use " + " and ".join(words[name] for name in changes)
            yield Finding("queues", _busiest(case), evidence, action, changes)
            return


def _limit(case: Case) -> Iterator[Finding]:
    """What sets the pace once nothing is wasted: the host, one kind of stage, or stages that take turns."""
    load, kind = case.load, _busiest(case)
    changes = case.holding if case.paced and case.setup.source.kind != "LIVE" else None
    lower = f"the rate to {_holding_words(case)}" if changes else ""
    if (host := _host_busy(case)) > load.busy:
        evidence = f"The host was busy {host:.0%} of the time, and the device {load.busy:.0%}."
        # Larger records spread the cost of a command, and do nothing for a cost that grows with the bytes.
        small = case.setup.record_bytes * case.setup.block_records < _SMALL_CHAIN_BYTES
        small = small and not (case.setup.source.record_frames or case.ring_is_shared)  # those set their own size
        by_commands = small and load.host[Activity.CALL] + load.host[Activity.TAKE] > host / 2
        cure = "Use larger records" if by_commands else "Free a core for qmon, or use a faster host"
        yield Finding("rate", "host", evidence, f"Lower {lower}" if lower else cure, changes)
        return
    steps, mean_ns = case.setup.plan.steps, case.profile.running_ns.mean(axis=0)
    at = max((at for at, step in enumerate(steps) if step.kind == kind), key=mean_ns.__getitem__)
    speed = f" ({format_byte_rate(_bytes_per_s(case, at))})" if steps[at].nbytes else ""
    evidence = (
        f"The stage {steps[at].name} takes {format_ns(mean_ns[at])} {_per_chain(case)}{speed}, "
        f"and {kind}s ran {load.kinds[kind]:.0%} of the time."
    )
    stage = [Finding(kind, kind, evidence, _CURES[kind] + (f", or lower {lower}" if lower else ""), changes)]
    dominant = load.kinds[kind] >= _DOMINANT * load.busy
    yield from chain(stage, _queues(case)) if dominant else chain(_queues(case), stage)
