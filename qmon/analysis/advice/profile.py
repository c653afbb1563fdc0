"""The measured cost of processing one buffer, which is the input of every prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.analysis.explain.load import host_track
from qmon.analysis.explain.waits import Waits, find
from qmon.analysis.history.detail import Slice
from qmon.analysis.history.intervals import Track
from qmon.analysis.history.table import pick
from qmon.model.messages import Setup
from qmon.model.trace import NONE, Activity, Rows, Times

Values = NDArray[np.float64]
_OUTLIER_NS = 2_000_000
_OUTLIER_FACTOR = 20
_LONGEST_NOTICE_NS = 1e6
_BACKLOGGED_SHARE = 0.8
_LEAST_ROUNDS = 4
_LEAST_LAUNCHES = 8
_PER_BUFFER = (Activity.READ, Activity.ALLOCATE, Activity.OUTPUT, Activity.TAKE, Activity.WORK)


@dataclass(frozen=True, slots=True)
class Profile:
    """Arrays have a row for each measured buffer, in their order, so that tails and slow spells are kept."""

    setup: Setup
    records: Times  # the number of records in each chain
    running_ns: Values  # buffers by stages
    calling_ns: Values  # buffers by stages
    host_ns: dict[Activity, Values]
    launch_ns: float  # from the enqueue call until an idle device starts
    handoff_ns: list[float]  # by stage: from the end of the command that it waited for
    notice_ns: float  # from the end of a chain until an idle host has seen it
    neighbours: float  # how many other kernels ran beside each, on average
    drag: float  # the share of its own time by which each neighbour slows a kernel
    stalls_ns: Times  # each time that the host or the device stalled for far longer than usual
    stalled: str  # host, or the kind of stage in which the longest stall was
    length_ns: int
    records_per_s: float  # excluding stalls; 0 if there were too few buffers to measure
    backlogged: bool  # every queue had records waiting nearly all the time


def _median(values: Values | Times, otherwise: float) -> float:
    return max(0.0, float(np.median(values))) if len(values) else otherwise


def _outliers(lengths_ns: Values | Times) -> NDArray[np.bool_]:
    """A rare, very long time is a stall, which says nothing of the rate that can be sustained."""
    if lengths_ns.max(initial=0) <= _OUTLIER_NS:
        return np.zeros(lengths_ns.shape, bool)
    common_ns = np.percentile(lengths_ns, 90, axis=0, method="lower")
    found: NDArray[np.bool_] = lengths_ns > np.maximum(_OUTLIER_FACTOR * common_ns, _OUTLIER_NS)
    return found


def _without_stalls(starts_ns: Times, lengths_ns: Times, stalls: Track, sizes: Values | float = 1.0) -> Values:
    """The lengths, with each stall replaced by the median and added to `stalls`.

    `sizes` says how many times the usual number of records a chain carried: it may take that much longer.
    """
    if not (stalled := _outliers(lengths_ns / sizes)).any():
        return lengths_ns.astype(float)
    stalls.add(starts_ns[stalled], (starts_ns + lengths_ns)[stalled])
    return np.where(stalled, np.median(lengths_ns, axis=0), lengths_ns)


def _longest_ns(track: Track) -> int:
    return int((track.ends - track.starts).max(initial=0))


def _whole_chains(piece: Slice, setup: Setup) -> tuple[Rows, Times]:
    """The fills whose commands are all in the slice, and the indices of those commands (buffers by stages)."""
    commands, fills, count = piece.commands, piece.fills, len(setup.plan.steps)
    keys = commands["record"] * len(piece.stages) + commands["stage"]
    fills = pick(fills, np.isin(fills["record"], commands["record"]))
    wanted = fills["record"][:, None] * len(piece.stages) + setup.first_stage + np.arange(count)
    rows = find(keys, wanted.ravel()).reshape(-1, count)
    whole = (rows != NONE).all(axis=1)
    return pick(fills, whole), rows[whole]


def _host_times(spans: Rows, fills: Rows, stalls: Track) -> dict[Activity, Values]:
    owners, lengths_ns, times = find(fills["record"], spans["record"]), spans["end"] - spans["start"], {}
    for activity in _PER_BUFFER:
        mine = (spans["activity"] == activity) & (owners != NONE)
        usual_ns = lengths_ns[mine].astype(float)
        if activity != Activity.OUTPUT:  # a slow disk holds up a few buffers for long, and that is its real rate
            usual_ns = _without_stalls(spans["start"][mine], lengths_ns[mine], stalls)
        times[activity] = np.bincount(owners[mine], usual_ns, len(fills)).astype(float)
    reports = spans["activity"] == Activity.REPORT
    _without_stalls(spans["start"][reports], lengths_ns[reports], stalls)
    return times


def _delays(piece: Slice, waits: Waits, fills: Rows, rows: Times) -> tuple[float, list[float], float]:
    """The profile's launch, handoff and notice times, each measured only where nothing else caused a delay."""
    commands, ready_ns = piece.commands, waits.ready[rows]
    start_ns, call_ns = commands["start"][rows], commands["call_start"][rows]
    lag_ns, by_host = start_ns - ready_ns, ready_ns <= call_ns
    handoff_ns = [
        float(np.sort(lags := lag[~host])[len(lags) // 4]) if not host.all() else 0.0
        for lag, host in zip(lag_ns.T, by_host.T, strict=True)
    ]
    # Rows before the window are incomplete, so a command that was ready then may only seem to run alone.
    alone = by_host & (ready_ns >= piece.start_ns) & (Track.of(commands).covered(ready_ns, start_ns) == 0)
    launch_ns = _median((commands["call_end"][rows] - call_ns).min(axis=1), 0) + max(handoff_ns)
    if alone.sum() >= min(_LEAST_LAUNCHES, len(fills)):
        launch_ns = _median(lag_ns[alone], 0)
    # Results are collected in ring order, so a chain is due only once the previous one has been collected.
    due_ns = np.maximum(commands["end"][rows].max(axis=1), np.append(0, fills["end"][:-1]))
    unseen_ns = fills["end"] - due_ns - host_track(piece).covered(due_ns, fills["end"])
    return launch_ns, handoff_ns, min(_LONGEST_NOTICE_NS, max(0.0, float(np.sort(unseen_ns)[len(fills) // 4])))


def _crowding(setup: Setup, start_ns: Times, end_ns: Times, running_ns: Values) -> tuple[float, float]:
    """The profile's `neighbours` and `drag`. Drag needs a kernel's time alone: measured, or calibrated on a GPU."""
    kernels = [at for at, step in enumerate(setup.plan.steps) if step.kind == "kernel"]
    start_ns, end_ns, usual_ns = start_ns[:, kernels], end_ns[:, kernels], running_ns[:, kernels].sum(axis=1)
    if not usual_ns.any():
        return 0.0, 0.0
    times = np.concatenate([start_ns.ravel(), end_ns.ravel()])
    order = np.argsort(times, kind="stable")
    summed = np.append(0, np.cumsum(np.cumsum(np.where(order < start_ns.size, 1, -1))[:-1] * np.diff(times[order])))
    together_ns = (np.interp(end_ns, times[order], summed) - np.interp(start_ns, times[order], summed)).sum(axis=1)
    beside = together_ns / np.maximum((end_ns - start_ns).sum(axis=1), 1) - 1
    neighbours, asked_s = max(0.0, float(beside.mean())), [setup.plan.steps[at].lasts_s for at in kernels]
    calibrated = all(asked_s) and setup.device.kind != "CPU"
    alone_ns = 1e9 * sum(filter(None, asked_s)) if calibrated else _median(usual_ns[beside < 0.1], 0)
    if neighbours < 0.5 or not alone_ns:
        return neighbours, 0.0
    return neighbours, float(np.clip((np.median(usual_ns) / alone_ns - 1) / neighbours, 0, 1))


def _throughput(fills: Rows, queues: int, stalls: Track, working: Track) -> float:
    """Records/s over whole rounds of the queues, excluding the time for which a stall kept the device idle."""
    if (count := (len(fills) - 1) // queues * queues) < _LEAST_ROUNDS * queues:
        return 0.0
    first_ns, last_ns = int(fills["end"][-count - 1]), int(fills["end"][-1])
    starts_ns, ends_ns = np.clip(stalls.starts, first_ns, last_ns), np.clip(stalls.ends, first_ns, last_ns)
    worked_ns = last_ns - first_ns - int((ends_ns - starts_ns - working.covered(starts_ns, ends_ns)).sum())
    return float(fills["count"][-count:].sum()) * 1e9 / worked_ns if worked_ns > 0 else 0.0


def _backlogged(fills: Rows, setup: Setup) -> bool:
    if setup.chain_records > 1:  # only a backlog makes chains about as long as they may be
        return float((fills["count"] > setup.chain_records // 2).mean()) > _BACKLOGGED_SHARE
    ahead = 2 * setup.settings.queues + 1
    waiting = fills["complete"][ahead:] < fills["end"][:-ahead]
    return len(waiting) > 0 and float(waiting.mean()) > _BACKLOGGED_SHARE


def measure_profile(piece: Slice, waits: Waits, setup: Setup) -> Profile | None:
    """None if the slice holds no whole chain of this setup."""
    commands, spans, queues = piece.commands, piece.spans, setup.settings.queues
    fills, rows = _whole_chains(piece, setup)
    if not len(fills):
        return None
    start_ns, end_ns, call_ns = (commands[name][rows] for name in ("start", "end", "call_start"))
    within = (spans["end"] > piece.start_ns) & (spans["start"] < piece.end_ns)
    stalls, device_stalls = Track.of(spans[within & (spans["activity"] == Activity.STALL)]), Track()
    records = fills["count"] if setup.chain_records else np.full(len(fills), setup.batch)
    sizes = np.maximum(1, records / np.median(records))[:, None]
    running_ns = _without_stalls(start_ns, end_ns - start_ns, device_stalls, sizes)
    calling_ns = _without_stalls(call_ns, commands["call_end"][rows] - call_ns, stalls)
    host_ns, stalled = _host_times(spans, fills, stalls), "host"
    if _longest_ns(device_stalls) > 2 * _longest_ns(stalls):  # a CPU device stalls whenever its host does
        stalled = setup.plan.steps[int((end_ns - start_ns - running_ns).max(axis=0).argmax())].kind
    stalls.add(device_stalls.starts, device_stalls.ends)
    working = Track(start_ns.ravel(), (start_ns + running_ns.astype(np.int64)).ravel())
    return Profile(
        setup, records, running_ns, calling_ns, host_ns, *_delays(piece, waits, fills, rows),
        *_crowding(setup, start_ns, end_ns, running_ns), stalls.ends - stalls.starts, stalled,
        max(1, piece.end_ns - piece.start_ns), _throughput(fills, queues, stalls, working), _backlogged(fills, setup),
    )  # fmt: skip
