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
_CAUSE = "host stage too slow"


def assess_host_stages(setup: Setup, earlier: Totals, totals: Totals, length_ns: int, rate: float) -> Assessment | None:
    """None unless the workers of some stage were busy nearly all the time between the two totals."""
    stages = setup.plan.host_stages
    if len(totals.host_work) != len(stages) or not stages or length_ns < _LEAST_NS:
        return None
    before = earlier.host_work if len(earlier.host_work) == len(stages) else (HostWork(),) * len(stages)
    works = [now.since(then) for now, then in zip(totals.host_work, before, strict=True)]
    stage, work = max(zip(stages, works, strict=True), key=lambda pair: pair[1].busy_ns / pair[0].workers)
    share = min(1.0, work.busy_ns / stage.workers / length_ns)
    if share < _BUSY_SHARE:
        return None
    evidence = f"The stage {stage.title} kept its {counted(stage.workers, 'worker')} busy {share:.0%} of the time"
    if work.records:
        advice = _more_workers(stage, work, rate, f"{evidence}, at {format_ns(work.busy_ns / work.records)} a record.")
    else:
        action = f"Find out why {stage.name} does not return"
        advice = Advice("host stage", "host stage", f"{evidence}, and finished no record.", action, {}, "")
    outlook = f"{cause_sentence(_CAUSE)} {advice.evidence}"
    return Assessment("host stage", (advice,), sustained=bool(work.records), outlook=outlook, cause=_CAUSE)


def _more_workers(stage: HostStage, work: HostWork, rate: float, evidence: str) -> Advice:
    worker_per_s = 1e9 * work.records / work.busy_ns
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
