"""A breakdown of a time window by stage and by cause of waiting. Long windows are sampled, to bound the cost."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qmon.analysis.explain.load import measure_load
from qmon.analysis.explain.waits import Cause, explain
from qmon.analysis.history.history import History
from qmon.analysis.history.intervals import Track
from qmon.analysis.history.table import Table

_MAX_COMMANDS = 8000
_SAMPLES = 8


@dataclass(frozen=True, slots=True)
class Breakdown:
    busy: float  # a share of the time, as are `idle` and `stages`
    overlap: float | None
    idle: dict[Cause, float]
    waits: dict[Cause, float]  # shares of all the commands' waiting
    stages: dict[int, float]
    sampled: bool


def why_no_detail(history: History, start_ns: int, end_ns: int) -> str:
    if history.detail.is_too_much(start_ns, end_ns):
        return "Too many commands to draw: choose a shorter range"
    if any(history.totals.stage_times.estimated):
        return "Counted, not timed"
    return "No detail for this range"


def _with_detail(history: History, start_ns: int, end_ns: int) -> Track:
    missing = history.detail.missing
    starts_ns = np.append(start_ns, missing.ends).clip(start_ns, end_ns)
    ends_ns = np.append(missing.starts, end_ns).clip(start_ns, end_ns)
    return Track(starts_ns[starts_ns < ends_ns], ends_ns[starts_ns < ends_ns])


def _samples(table: Table, known: Track) -> Iterator[tuple[int, int]]:
    """Windows that each stand for an equal part of the time, however unevenly the commands are spread."""
    lengths_ns = known.ends - known.starts
    part_ns = max(1, int(lengths_ns.sum()) // _SAMPLES)
    before_ns = np.cumsum(lengths_ns) - lengths_ns
    for offset_ns in range(0, _SAMPLES * part_ns, part_ns):
        at = np.searchsorted(before_ns, offset_ns, "right") - 1
        first_ns = int(known.starts[at] + offset_ns - before_ns[at])
        full_ns = table.rows["start"][table.index(first_ns) + _MAX_COMMANDS // _SAMPLES :][:1]
        yield first_ns, int(full_ns.min(initial=min(first_ns + part_ns, known.ends[at])))


def break_down(history: History, start_ns: int, end_ns: int) -> Breakdown | None:
    """None if the window has no commands. Time without detail rows is left out."""
    table = history.detail.commands
    end_ns = min(end_ns, history.report.settled_ns)
    if end_ns <= start_ns or not len(table.near(start_ns, end_ns)):
        return None
    known = _with_detail(history, start_ns, end_ns)
    if not len(known.starts):
        return None
    sampled = table.index(end_ns) - table.index(start_ns) > _MAX_COMMANDS or len(known.starts) > _SAMPLES
    windows = _samples(table, known) if sampled else zip(known.starts.tolist(), known.ends.tolist(), strict=True)
    idle = np.zeros(len(Cause))
    waited = np.zeros(len(Cause))
    stages: defaultdict[int, float] = defaultdict(float)
    total = overlapped = 0.0
    for first_ns, last_ns in (one for one in windows if one[0] < one[1]):
        piece = history.slice(first_ns, last_ns)
        waits = explain(piece)
        load = measure_load(piece)
        weight = 1 if sampled else last_ns - first_ns
        idle += waits.idle_ns() * (weight / (last_ns - first_ns))
        waited += waits.waited_ns(first_ns, last_ns) * (weight / (last_ns - first_ns))
        for stage, share in load.stages.items():
            stages[stage] += weight * share
        total += weight
        overlapped += weight * (load.overlap or 0) * load.busy
    if not total:
        return None
    # The busy time is known exactly, and the samples only divide it and the idle time up.
    busy = float(table.track().covered(known.starts, known.ends).sum() / (known.ends - known.starts).sum())
    sampled_busy = total - idle.sum()
    return Breakdown(
        busy,
        overlapped / sampled_busy if sampled_busy > 0 else None,
        {cause: (1 - busy) * idle[cause] / idle.sum() for cause in Cause if idle[cause]},
        {cause: waited[cause] / waited.sum() for cause in Cause if waited[cause]},
        {stage: busy * share / sampled_busy for stage, share in sorted(stages.items()) if share and sampled_busy > 0},
        sampled,
    )
