"""Advice for a pipeline that waits for one of the lab's Python functions."""

import math

from qmon.analysis.advice.advice import Advice, Assessment, round_down
from qmon.analysis.events import cause_sentence
from qmon.model.host_stages import MAX_WORKERS, HostStage, HostWork
from qmon.model.messages import Setup, Totals
from qmon.model.settings import MAX_RATE
from qmon.model.units import counted, format_ns, format_rate

_BUSY_SHARE = 0.85
_MARGIN = 1.25  # of workers, so that a backlog can clear
_LEAST_NS = 100_000_000
_ANSWERED_SHARE = 1 / 3  # of the busy time. With less, a call that is still under way is no usual one.
_CAUSE = "host stage too slow"
RESTART_CAUSE = "host stage crashed or hung"


def assess_host_stages(setup: Setup, earlier: Totals, totals: Totals, length_ns: int, rate: float) -> Assessment | None:
    """None unless the workers of some stage were busy nearly all the time between the two totals, or had to restart."""
    stages = setup.plan.host_stages
    if len(totals.host_work) != len(stages) or not stages or length_ns < _LEAST_NS:
        return None
    before = earlier.host_work if len(earlier.host_work) == len(stages) else (HostWork(),) * len(stages)
    works = [now.since(then) for now, then in zip(totals.host_work, before, strict=True)]
    for stage, work, total in zip(stages, works, totals.host_work, strict=True):
        if work.lost_ns / stage.workers > (1 - _BUSY_SHARE) * length_ns:
            return _restarts(stage, total)
    stage, work = max(zip(stages, works, strict=True), key=lambda pair: pair[1].busy_ns / pair[0].workers)
    share = min(1.0, work.busy_ns / stage.workers / length_ns)
    if share < _BUSY_SHARE:
        return None
    evidence = f"The stage {stage.title} kept its {counted(stage.workers, 'worker')} busy {share:.0%} of the time"
    is_working = work.answered_ns > _ANSWERED_SHARE * work.busy_ns
    if is_working:
        each = format_ns(work.answered_ns / work.records)
        advice = _more_workers(stage, work, rate, f"{evidence}, at {each} a record.")
    else:
        action = f"Find out why {stage.name} does not return"
        advice = Advice(
            "host stage", "host stage", f"{evidence}, mostly in a call that has not returned.", action, {}, ""
        )
    outlook = f"{cause_sentence(_CAUSE)} {advice.evidence}"
    return Assessment("host stage", (advice,), sustained=is_working, outlook=outlook, cause=_CAUSE)


def _restarts(stage: HostStage, total: HostWork) -> Assessment:
    evidence = f"The stage {stage.title} has lost {format_ns(total.lost_ns)} to crashes, hangs and restarts."
    action = f"Find out why {stage.name} crashes or hangs, from the notices"
    advice = Advice("host stage", "host stage", evidence, action, {}, "")
    outlook = f"{cause_sentence(RESTART_CAUSE)} {evidence}"
    return Assessment("host stage", (advice,), outlook=outlook, cause=RESTART_CAUSE)


def _more_workers(stage: HostStage, work: HostWork, rate: float, evidence: str) -> Advice:
    worker_per_s = 1e9 * work.records / work.answered_ns
    needed = 2 * stage.workers if rate == MAX_RATE else math.ceil(_MARGIN * rate / worker_per_s)
    workers = min(MAX_WORKERS, max(needed, stage.workers + 1))
    if workers <= stage.workers:
        return Advice("host stage", "host stage", evidence, f"Speed up {stage.name}, or make it a kernel", {}, "")
    action = f"Give {stage.name} more workers (workers = {workers} in the workload)"
    if stage.workers == 1:
        action += ", if it keeps no state"
    capacity = round_down(workers * worker_per_s)
    gain = f"Predicted: the stage takes up to {format_rate(capacity)} records/s, if each worker has a free core."
    return Advice("host stage", "host stage", evidence, action, {}, gain, min(rate, capacity))
