"""Why each command waited, and why the device stood idle. Every nanosecond of both gets exactly one cause."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.analysis.detail import Slice
from qmon.analysis.intervals import Track
from qmon.model.schedule import NEVER
from qmon.model.trace import NONE, Activity, Rows, Times

_BLOCKED_CALL_NS = 200_000
_LAUNCH_NS = (50_000, 1_000_000)  # the least and the most that counts as launch latency


class Cause(IntEnum):
    NO_RECORD = 0
    NO_BUFFER = 1
    NOT_ENQUEUED = 2
    HOST_BLOCKED = 3
    DEPENDENCY = 4
    QUEUE = 5
    DEVICE_BUSY = 6
    LAUNCH = 7
    UNEXPLAINED = 8

    @property
    def label(self) -> str:
        return _WORDS[self][0]

    @property
    def sentence(self) -> str:
        return _WORDS[self][1]


_WORDS = {
    Cause.NO_RECORD: ("no record yet", "the next record was not complete yet"),
    Cause.NO_BUFFER: ("no free buffer", "the ring had no free buffer for the next record"),
    Cause.NOT_ENQUEUED: ("not enqueued", "the host had not enqueued the next command"),
    Cause.HOST_BLOCKED: ("host blocked", "the host was blocked in a call or an allocation"),
    Cause.DEPENDENCY: ("dependency", "a stage that it depends on had not finished"),
    Cause.QUEUE: ("queue", "an unrelated command was ahead of it in its queue"),
    Cause.DEVICE_BUSY: ("device busy", "the device was busy with another queue"),
    Cause.LAUNCH: ("launch latency", "the driver was launching the command"),
    Cause.UNEXPLAINED: ("unexplained", "nothing in the trace explains it"),
}
PIECE = np.dtype([("start", np.int64), ("end", np.int64), ("cause", np.int8), ("command", np.int64)])


@dataclass(frozen=True, slots=True)
class Waits:
    """A command's wait is cut at `edges` into parts, each with its cause. Most of the parts are empty."""

    edges: Times  # commands by parts + 1, ending with the command's start
    causes: NDArray[np.int8]  # commands by parts
    fill: Times  # each command's row among the slice's fills, or NONE
    dependency: Times  # the last of its dependencies to end, or NONE
    ready: Times  # when nothing but the device held it back
    idle: Rows  # of PIECE: the device's idle time in the window, with the command that ended each stretch

    def main_cause(self, command: int) -> Cause:
        return Cause(self.causes[command, np.argmax(np.diff(self.edges[command]))])

    def idle_ns(self) -> Times:
        """By cause."""
        return _by_cause(self.idle["cause"], self.idle["end"] - self.idle["start"])

    def waited_ns(self, start_ns: int, end_ns: int) -> Times:
        """By cause, summed over the commands, within a window."""
        return _by_cause(self.causes.ravel(), np.diff(np.clip(self.edges, start_ns, end_ns)).ravel())


def _by_cause(causes: NDArray[Any], lengths_ns: NDArray[Any]) -> Times:
    return np.bincount(causes, lengths_ns, len(Cause)).astype(np.int64)


def find(keys: Times, wanted: Times) -> Times:
    """Where each wanted value is among the keys, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    at = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    return np.where((keys[at] == wanted) & (wanted >= 0), at, NONE)


def _at(values: Times, index: Times) -> Times:
    """With NONE standing for long ago."""
    return np.append(values, -NEVER)[index]


def _previous(groups: NDArray[Any], times: Times) -> Times:
    """For each row, the one before it in its group, or NONE."""
    order = np.lexsort((times, groups))
    previous = np.full(len(order), NONE)
    previous[order[1:]] = np.where(groups[order[1:]] == groups[order[:-1]], order[:-1], NONE)
    return previous


def _dependencies(piece: Slice) -> Times:
    commands, count = piece.commands, len(piece.stages)
    keys, latest = commands["record"] * count + commands["stage"], np.full(len(commands), NONE)
    for stage in np.unique(commands["stage"]).tolist():
        mine = np.flatnonzero(commands["stage"] == stage)
        for earlier in piece.stages[stage].after:
            found = find(keys, commands["record"][mine] * count + earlier)
            later = _at(commands["end"], found) > _at(commands["end"], latest[mine])
            latest[mine[later]] = found[later]
    return latest


def blocked_track(piece: Slice) -> Track:
    commands, spans = piece.commands, piece.spans
    long = (commands["call_start"] != NONE) & (commands["call_end"] - commands["call_start"] > _BLOCKED_CALL_NS)
    long_calls = (spans["activity"] == Activity.CALL) & (spans["end"] - spans["start"] > _BLOCKED_CALL_NS)
    track = Track(commands["call_start"][long], commands["call_end"][long])
    blocking = spans[(spans["activity"] == Activity.ALLOCATE) | long_calls]
    track.add(blocking["start"], blocking["end"])
    return track


def _record_times(piece: Slice) -> tuple[Times, Times]:
    """For each fill: when the instrument could have had a record ready, and when this one was in a buffer."""
    fills = piece.fills
    freed_ns = _at(fills["end"], _previous(fills["buffer"], fills["record"]))
    before = _previous(np.zeros(len(fills)), fills["record"])
    skipped = (before != NONE) & (fills["record"] > _at(fills["record"] + fills["count"], before))
    held = (
        Track.of(piece.spans[piece.spans["activity"] == Activity.HELD]).covered(fills["start"] - 1000, fills["start"])
        > 0
    )
    sooner_ns = np.minimum(fills["complete"], _at(fills["complete"], before) + fills["complete"] - fills["start"])
    could_ns = np.full(len(fills), -NEVER) if piece.flat_out else np.where(skipped | held, sooner_ns, fills["complete"])
    return could_ns, np.maximum(fills["complete"], freed_ns)


def explain(piece: Slice) -> Waits:
    commands, spans = piece.commands, piece.spans
    start_ns, called = commands["start"], commands["call_start"] != NONE
    fill, dependency = find(piece.fills["record"], commands["record"]), _dependencies(piece)
    could_ns, there_ns = (_at(times, fill) for times in _record_times(piece))

    gates = spans[spans["activity"] == Activity.GATE]
    opened_ns = _at(gates["end"], find(gates["record"], commands["record"]))
    call_ns = np.where(called, commands["call_start"], np.where(commands["queued"] != NONE, commands["queued"], -NEVER))
    host_ns = np.maximum(call_ns, opened_ns)
    ahead = _previous(commands["queue"], start_ns) if piece.in_order else np.full(len(commands), NONE)
    holders = np.stack([_at(commands["end"], dependency), _at(commands["end"], ahead), host_ns])
    ready_ns = np.minimum(start_ns, np.maximum(holders.max(axis=0), there_ns))

    busy, known = Track.of(commands), (host_ns != -NEVER) | (there_ns != -NEVER)
    first_ns = np.where(fill != NONE, _at(piece.fills["complete"], fill), start_ns)
    first_ns = np.minimum(first_ns, np.where(call_ns != -NEVER, call_ns, start_ns))
    lag_ns = start_ns - ready_ns
    alone = known & (busy.covered(ready_ns, start_ns) == 0)
    launch_ns = int(np.clip(4 * np.median(lag_ns[alone]) if alone.any() else 0, *_LAUNCH_NS))
    # Past its launch latency, a ready command is held by other commands as long as any run, and then by nothing.
    late_ns = np.where(known, np.maximum(ready_ns, start_ns - launch_ns), start_ns)
    crowded_ns = ready_ns + busy.covered(ready_ns, late_ns)

    blocked = blocked_track(piece)

    def host_causes(begin_ns: Times, end_ns: Times, otherwise: Any) -> NDArray[Any]:
        return np.where(2 * blocked.covered(begin_ns, end_ns) > end_ns - begin_ns, Cause.HOST_BLOCKED, otherwise)

    marks = np.maximum.accumulate(
        np.stack([could_ns, there_ns, ready_ns, crowded_ns, late_ns, start_ns], axis=1), axis=1
    )
    marks = np.minimum(marks, start_ns[:, None])
    edges = np.column_stack([first_ns, np.maximum(marks, first_ns[:, None])])
    by_host = np.where(known, host_causes(edges[:, 2], edges[:, 3], Cause.NOT_ENQUEUED), Cause.UNEXPLAINED)
    holder = np.choose(holders.argmax(axis=0), [Cause.DEPENDENCY, Cause.QUEUE, by_host])
    rest = host_causes(edges[:, 4], edges[:, 5], Cause.UNEXPLAINED)
    causes = np.stack(
        np.broadcast_arrays(Cause.NO_RECORD, Cause.NO_BUFFER, holder, Cause.DEVICE_BUSY, rest, Cause.LAUNCH), axis=1
    ).astype(np.int8)

    # An idle stretch is part of the wait of the command that ends it, which no other command was holding back.
    gap_starts, gap_ends = np.append(piece.start_ns, busy.ends), np.append(busy.starts, piece.end_ns)
    ender = np.append(np.searchsorted(start_ns, busy.starts), NONE)
    gap_starts, gap_ends = (np.clip(times, piece.start_ns, piece.end_ns) for times in (gap_starts, gap_ends))
    cuts = np.vstack([marks, np.full(6, -NEVER)])[ender]
    cuts = np.column_stack([gap_starts, np.clip(cuts, gap_starts[:, None], gap_ends[:, None]), gap_ends])
    idle = np.empty((len(ender), 7), PIECE)
    idle["start"], idle["end"], idle["command"] = cuts[:, :-1], cuts[:, 1:], ender[:, None]
    idle["cause"] = np.vstack([np.column_stack([causes, rest]), np.full(7, Cause.UNEXPLAINED)])[ender]
    hosted = np.append(known, False)[ender]
    idle["cause"][:, 2] = np.where(hosted, host_causes(cuts[:, 2], cuts[:, 3], Cause.NOT_ENQUEUED), Cause.UNEXPLAINED)
    idle["cause"][:, 3] = idle["cause"][:, 4]
    return Waits(edges, causes, fill, dependency, ready_ns, idle[idle["end"] > idle["start"]])
