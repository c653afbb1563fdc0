"""What one buffer costs, as measured: the input of every prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.analysis.detail import Slice
from qmon.analysis.intervals import Track
from qmon.analysis.waits import Waits, find
from qmon.model.messages import Setup
from qmon.model.trace import NONE, Activity, Outcome, Times

Values = NDArray[np.float64]
_OUTLIER_NS = 2_000_000
_OUTLIER_FACTOR = 20


@dataclass(frozen=True, slots=True)
class Profile:
    """Arrays have a row for each measured buffer, in their order, so that tails and slow spells are kept."""

    setup: Setup
    running_ns: Values  # buffers by stages
    calling_ns: Values  # buffers by stages
    host_ns: dict[Activity, Values]
    launch_ns: float  # from the enqueue call until an idle device starts
    handoff_ns: list[float]  # by stage: from the end of the command that it waited for
    notice_ns: float  # from the end of a chain until an idle host has seen it
    stalls_ns: Times  # each time that the host or the device stood still for far longer than usual
    length_ns: int
    records_per_s: float  # leaving the stalls out


def _median(values: Values | Times, otherwise: float) -> float:
    return max(0.0, float(np.median(values))) if len(values) else otherwise


def _without_outliers(values: Values, found: list[Times], starts_ns: Times) -> Values:
    """A rare, very long time is a stall, which says nothing of the rate that can be sustained."""
    usual = np.median(values, axis=0)
    stalled = values > np.maximum(_OUTLIER_FACTOR * np.percentile(values, 90, axis=0, method="lower"), _OUTLIER_NS)
    found.append(np.stack([starts_ns[stalled], (starts_ns + values.astype(np.int64))[stalled]]))
    return np.where(stalled, usual, values)


def measure_profile(piece: Slice, waits: Waits, setup: Setup) -> Profile | None:
    """None if the window holds no whole chain of this setup."""
    commands, spans, count = piece.commands, piece.spans, len(setup.plan.steps)
    fills = piece.fills[(piece.fills["end"] >= piece.start_ns) & (piece.fills["start"] <= piece.end_ns)]
    wanted = fills["record"][:, None] * len(piece.stages) + setup.first_stage + np.arange(count)
    rows = find(commands["record"] * len(piece.stages) + commands["stage"], wanted.ravel()).reshape(-1, count)
    whole = (rows != NONE).all(axis=1)
    fills, rows = fills[whole], rows[whole]
    if not len(fills):
        return None
    start_ns, end_ns, call_ns = (commands[name][rows] for name in ("start", "end", "call_start"))
    stalled = spans[spans["activity"] == Activity.STALL]
    found = [np.stack([stalled["start"], stalled["end"]])]
    running_ns = _without_outliers((end_ns - start_ns).astype(float), found, start_ns)
    calling_ns = _without_outliers((commands["call_end"][rows] - call_ns).astype(float), found, call_ns)
    host_ns, taking_ns = {}, fills["end"].copy()
    for activity in (Activity.READ, Activity.ALLOCATE, Activity.OUTPUT, Activity.TAKE, Activity.WORK):
        mine = spans[spans["activity"] == activity]
        owner = find(fills["record"], mine["record"])
        mine, owner = mine[owner != NONE], owner[owner != NONE]
        began_ns = np.zeros(len(fills), np.int64)
        began_ns[owner] = mine["start"]
        host_ns[activity] = np.bincount(owner, mine["end"] - mine["start"], len(fills)).astype(float)
        if activity != Activity.OUTPUT:
            host_ns[activity] = _without_outliers(host_ns[activity], found, began_ns)
        if activity in (Activity.TAKE, Activity.WORK):
            taking_ns[owner] = mine["start"]
    lag_ns = start_ns - waits.ready[rows]
    alone = Track.of(commands).covered(waits.ready[rows], start_ns) == 0
    by_host = waits.ready[rows] <= call_ns
    handoff_ns = [
        float(np.percentile(lag[~host], 25)) if (~host).any() else 0.0
        for lag, host in zip(lag_ns.T, by_host.T, strict=True)
    ]
    launch_ns = _median(lag_ns[by_host & alone], _median(calling_ns.min(axis=1), 0) + max(handoff_ns))
    notice_ns = min(float(np.percentile(np.maximum(0, taking_ns - end_ns.max(axis=1)), 25)), 1e6)
    stalls = Track(*np.concatenate(found, axis=1))
    good = fills[fills["outcome"] == Outcome.PROCESSED]
    first_ns, last_ns = (int(good["end"].min()), int(good["end"].max())) if len(good) else (0, 0)
    worked_ns = last_ns - first_ns - int(stalls.covered(first_ns, last_ns))
    return Profile(
        setup, running_ns, calling_ns, host_ns, launch_ns, handoff_ns, notice_ns, stalls.ends - stalls.starts,
        piece.end_ns - piece.start_ns, float(good["count"][1:].sum()) * 1e9 / worked_ns if worked_ns > 0 else 0.0,
    )  # fmt: skip
