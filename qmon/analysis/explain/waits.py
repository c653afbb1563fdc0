"""Why each command waited, and why the device stood idle. Every nanosecond of both gets exactly one cause."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qmon.analysis.history.detail import Slice
from qmon.analysis.history.intervals import Track
from qmon.model.program.calls import GL_CALLS, is_wait
from qmon.model.trace import NEVER, NONE, Activity, Rows, Times

_BLOCKED_CALL_NS = 200_000
_HOLD_SLACK_NS = 1000  # allows for rounding in a schedule that has slipped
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
    SHARING = 9
    DRIVER = 10

    @property
    def label(self) -> str:
        return _WORDS[self][0]

    @property
    def sentence(self) -> str:
        return _WORDS[self][1]

    @property
    def phrase(self) -> str:
        """The words that follow "waiting" in a critical path."""
        return _WORDS[self][2]


# The label, the sentence and the phrase of each cause.
_WORDS = {
    Cause.NO_RECORD: ("no record yet", "the next record had not arrived yet", "for its record"),
    Cause.NO_BUFFER: ("no free buffer", "the ring had no free buffer for the next record", "for a free buffer"),
    Cause.NOT_ENQUEUED: ("not enqueued", "the host had not enqueued the next command", "to be enqueued"),
    Cause.HOST_BLOCKED: ("host blocked", "the host was blocked in a call or an allocation", "for a blocked host call"),
    Cause.DEPENDENCY: ("dependency", "a stage that it depends on had not finished", "for an earlier stage"),
    Cause.QUEUE: (
        "earlier command",
        "an earlier command in its queue had not finished",
        "for an earlier command in its queue",
    ),
    Cause.DEVICE_BUSY: (
        "device busy",
        "the device was busy with another queue",
        "for the device (busy with another queue)",
    ),
    Cause.LAUNCH: ("launch latency", "the driver was launching the command", "for the driver to launch it"),
    Cause.UNEXPLAINED: ("unexplained", "nothing in the trace explains it", "for an unknown reason"),
    Cause.SHARING: ("OpenGL hand-over", "objects were being handed over between OpenGL and OpenCL", "for OpenGL"),
    Cause.DRIVER: ("driver's delay", "the host was waiting, and only the driver could go on", "for the driver"),
}
PIECE = np.dtype([("start", np.int64), ("end", np.int64), ("cause", np.int8), ("command", np.int64)])


@dataclass(frozen=True, slots=True)
class Waits:
    """A command's wait is cut at `edges` into parts, each with its cause. Most of the parts are empty."""

    edges: Times  # commands by parts + 1, ending with the command's start
    causes: NDArray[np.int8]  # commands by parts
    fill: Times  # each command's row among the slice's fills, or NONE
    dependency: Times  # the last of its dependencies to end, or NONE
    ready: Times  # from when each command waited only for the device
    idle: Rows  # of PIECE: the device's idle time in the window, with the command that ended each stretch

    def main_cause(self, command: int) -> Cause:
        """The cause of the longest part of the wait, or UNEXPLAINED if the trace shows no wait."""
        lengths_ns = np.diff(self.edges[command])
        return Cause(self.causes[command, lengths_ns.argmax()]) if lengths_ns.any() else Cause.UNEXPLAINED

    def idle_ns(self) -> Times:
        """The device's idle time, indexed by cause."""
        return _by_cause(self.idle["cause"], self.idle["end"] - self.idle["start"])

    def waited_ns(self, start_ns: int, end_ns: int) -> Times:
        """The commands' total waiting time within a window, indexed by cause."""
        return _by_cause(self.causes.ravel(), np.diff(np.clip(self.edges, start_ns, end_ns)).ravel())


def _by_cause(causes: NDArray[Any], lengths_ns: NDArray[Any]) -> Times:
    return np.bincount(causes, lengths_ns, len(Cause)).astype(np.int64)


def find(keys: Times, wanted: Times) -> Times:
    """The index of each wanted value in `keys`, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    at = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    return np.where((keys[at] == wanted) & (wanted >= 0), at, NONE)


def _at(values: Times, index: Times) -> Times:
    """`values[index]`, where an index of NONE gives a time in the distant past."""
    return np.append(values, -NEVER)[index]


def _previous(groups: NDArray[Any], times: Times) -> Times:
    """For each row, the one before it in its group, or NONE."""
    order = np.lexsort((times, groups))
    previous = np.full(len(order), NONE)
    previous[order[1:]] = np.where(groups[order[1:]] == groups[order[:-1]], order[:-1], NONE)
    return previous


def _dependencies(piece: Slice) -> Times:
    """For each command, the dependency that ended last."""
    commands, count = piece.commands, len(piece.stages)
    after = np.full((count, max((len(stage.after) for stage in piece.stages), default=0) + 1), NONE)
    for at, stage in enumerate(piece.stages):
        after[at, : len(stage.after)] = stage.after
    earlier, first_key = after[commands["stage"]], commands["record"] * count
    found, real = np.full(earlier.shape, NONE), earlier != NONE
    found[real] = find(first_key + commands["stage"], (first_key[:, None] + earlier)[real])
    if any(stage.follows for stage in piece.stages):
        found = np.hstack([found, _followed(piece)])
    latest: Times = found[np.arange(len(found)), _at(commands["end"], found).argmax(axis=1)]
    return latest


def _followed(piece: Slice) -> Times:
    """For each command, the commands of the previous chain that last used its state arrays."""
    commands, count = piece.commands, len(piece.stages)
    follows = np.full((count, max(len(stage.follows) for stage in piece.stages)), NONE)
    for at, stage in enumerate(piece.stages):
        follows[at, : len(stage.follows)] = stage.follows
    records, chain = np.unique(commands["record"], return_inverse=True)
    earlier = follows[commands["stage"]]
    keys = np.where((earlier != NONE) & (chain > 0)[:, None], records[chain - 1, None] * count + earlier, NONE)
    return find(commands["record"] * count + commands["stage"], keys.ravel()).reshape(keys.shape)


def _linked(piece: Slice, ahead: Times) -> Times:
    """`_dependencies` for another program, from wait lists and from a record's earlier command in the same queue."""
    commands, links = piece.commands, piece.spans[piece.spans["activity"] == Activity.LINK]
    same_record = (commands["record"] != NONE) & (_at(commands["record"], ahead) == commands["record"])
    awaited = np.append(find(commands["call_start"], links["start"]), ahead[same_record])
    waiting = np.append(find(commands["call_start"], links["end"]), np.flatnonzero(same_record))
    order = np.argsort(_at(commands["end"], awaited), kind="stable")
    latest = np.full(len(commands) + 1, NONE)
    latest[waiting[order]] = awaited[order]  # with repeated indices, the last assignment wins
    return latest[:-1]


def _gates_ns(piece: Slice) -> Times:
    """For each command, when the host signalled the user event that it was pre-armed behind."""
    commands, gates = piece.commands, piece.spans[piece.spans["activity"] == Activity.GATE]
    if piece.program and (gates["record"] == NONE).all():
        gates = gates[np.argsort(-gates["end"])]
        return _at(gates["end"], find(gates["start"], commands["call_start"]))
    return _at(gates["end"], find(gates["record"], commands["record"]))


def _ahead(piece: Slice) -> Times:
    """For each command, the one before it in its queue. A driver may run an out-of-order queue in order."""
    commands = piece.commands
    ahead = _previous(commands["queue"], commands["start"])
    passed = _at(commands["end"], ahead) > commands["start"] + piece.false_overlap_ns
    return np.where(passed | (not piece.in_order and passed.any()), NONE, ahead)


class _Host:
    """The times at which the host was blocked in a call."""

    def __init__(self, piece: Slice) -> None:
        commands, spans = piece.commands, piece.spans
        called = commands["call_start"] != NONE
        long = called & (commands["call_end"] - commands["call_start"] > _BLOCKED_CALL_NS)
        long_calls = (spans["activity"] == Activity.CALL) & (spans["end"] - spans["start"] > _BLOCKED_CALL_NS)
        traits = enumerate(piece.program.stages if piece.program else ())
        # A copy of pageable memory keeps the host busy. Any other blocking call only waits.
        blocks = np.isin(commands["stage"], [at for at, one in traits if one.blocking and not one.pageable]) & called
        self._blocked = Track(commands["call_start"][long & ~blocks], commands["call_end"][long & ~blocks])
        of_waits = [at for at, stage in enumerate(piece.stages) if is_wait(stage.name)] if piece.program else []
        waits = np.isin(spans["stage"], of_waits) & (spans["activity"] != Activity.SLEEP)
        self._waiting = Track.of(spans[waits & (spans["activity"] != Activity.LINK)])
        self._waiting.add(commands["call_start"][blocks], commands["call_end"][blocks])
        blocking = spans[np.isin(spans["activity"], (Activity.ALLOCATE, Activity.BUILD)) | (long_calls & ~waits)]
        self._blocked.add(blocking["start"], blocking["end"])
        self._is_program = piece.program is not None
        of_gl = [at for at, stage in enumerate(piece.stages) if stage.name in GL_CALLS]
        self.hands_over = np.isin(commands["stage"], of_gl)  # by command
        self._sharing = Track.of(spans[np.isin(spans["stage"], of_gl) & (spans["activity"] == Activity.CALL)])
        self._sharing.add(
            commands["call_start"][self.hands_over & called], commands["call_end"][self.hands_over & called]
        )

    def cause(self, begin_ns: Times, end_ns: Times, otherwise: Any) -> NDArray[Any]:
        tracks = self._sharing, self._blocked, self._waiting
        held = [2 * track.covered(begin_ns, end_ns) > end_ns - begin_ns for track in tracks]
        return np.select(held, [Cause.SHARING, Cause.HOST_BLOCKED, Cause.DRIVER], otherwise)

    def cause_once_ready(self, begin_ns: Times, end_ns: Times, returned_ns: Times, otherwise: Any) -> NDArray[Any]:
        """Once a program's call has returned, a later call that blocks is not what holds its command back."""
        causes = self.cause(begin_ns, end_ns, otherwise)
        is_enqueued = self._is_program & (returned_ns > 0) & (2 * returned_ns <= begin_ns + end_ns)
        return np.where(is_enqueued & (causes == Cause.HOST_BLOCKED), Cause.DRIVER, causes)


def _is_unscheduled(piece: Slice) -> bool:
    """Whether these are another program's records, with unknown arrival times."""
    return piece.program is not None and bool((piece.fills["buffer"] == NONE).all())


def first_complete_ns(piece: Slice) -> Times:
    """For each fill, the earliest time at which its chain could have started."""
    fills = piece.fills
    if not piece.gathers or piece.flat_out:
        return fills["complete"]
    first_ns: Times = fills["start"] + (fills["complete"] - fills["start"]) // np.maximum(1, fills["count"])
    return first_ns


def _record_times(piece: Slice) -> tuple[Times, Times]:
    """For each fill: when the instrument could have had a record ready, and when this one was in a buffer."""
    fills, holds = piece.fills, Track.of(piece.spans[piece.spans["activity"] == Activity.HELD])
    if _is_unscheduled(piece):
        return np.full(len(fills), -NEVER), np.full(len(fills), -NEVER)
    complete_ns = first_complete_ns(piece)
    there_ns = np.maximum(complete_ns, _at(fills["end"], _previous(fills["buffer"], fills["record"])))
    if piece.flat_out:
        return np.full(len(fills), -NEVER), there_ns
    before = _previous(np.zeros(len(fills)), fills["record"])
    skipped = (before != NONE) & (fills["record"] > _at(fills["record"] + fills["count"], before))
    held = holds.covered(fills["start"] - _HOLD_SLACK_NS, fills["start"]) > 0
    sooner_ns = np.minimum(complete_ns, _at(fills["complete"], before) + complete_ns - fills["start"])
    return np.where(skipped | held, sooner_ns, complete_ns), there_ns


def _idle(piece: Slice, busy: Track, host: _Host, marks: Times, known: NDArray[np.bool_]) -> Rows:
    """Each idle interval takes its causes from the wait of the command that ends it."""
    fills, window = piece.fills, (piece.start_ns, piece.end_ns)
    starts_ns = np.clip(np.append(piece.start_ns, busy.ends), *window)[:, None]
    ends_ns = np.clip(np.append(busy.starts, piece.end_ns), *window)[:, None]
    ender = np.append(np.searchsorted(piece.commands["start"], busy.starts), NONE)
    # No command ends the last stretch, but the next record takes at least as long to write as the last one did.
    unpaced = piece.flat_out or not len(fills) or _is_unscheduled(piece)
    next_ns = -NEVER if unpaced else fills["complete"][-1] + first_complete_ns(piece)[-1] - fills["start"][-1]
    next_ns = NEVER if piece.drained else next_ns
    no_record, no_buffer, ready, _, late, _ = np.vstack([marks, np.full(6, next_ns)])[ender].T
    late = np.where(ender == NONE, NEVER, late)
    cuts = np.clip(np.column_stack([no_record, no_buffer, ready, late]), starts_ns, ends_ns)
    cuts = np.hstack([starts_ns, cuts, ends_ns])
    by_host = host.cause(cuts[:, 2], cuts[:, 3], Cause.NOT_ENQUEUED)
    by_host = np.where(np.append(known, False)[ender], by_host, Cause.UNEXPLAINED)
    sees_every_call = piece.program is not None and piece.program.missed == 0
    rest = np.where((ender == NONE) & sees_every_call, Cause.NOT_ENQUEUED, Cause.UNEXPLAINED)
    rest = host.cause_once_ready(cuts[:, 3], cuts[:, 4], _at(piece.commands["call_end"], ender), rest)
    rest = np.where(np.append(host.hands_over, False)[ender], Cause.SHARING, rest)
    causes = np.stack(np.broadcast_arrays(Cause.NO_RECORD, Cause.NO_BUFFER, by_host, rest, Cause.LAUNCH), axis=1)
    gap, part = np.nonzero(np.diff(cuts) > 0)
    if piece.program and piece.program.unseen:  # the device may have been at work
        causes[:] = Cause.UNEXPLAINED
    idle = np.empty(len(gap), PIECE)
    idle["start"], idle["end"] = cuts[gap, part], cuts[gap, part + 1]
    idle["cause"], idle["command"] = causes[gap, part], ender[gap]
    return idle


def explain(piece: Slice) -> Waits:
    commands, host, ahead = piece.commands, _Host(piece), _ahead(piece)
    start_ns, busy = commands["start"], Track.of(commands)
    fill = find(piece.fills["record"], commands["record"])
    declared = not piece.program or any(stage.after for stage in piece.stages)
    dependency = _dependencies(piece) if declared else _linked(piece, ahead)
    could_ns, there_ns = (_at(times, fill) for times in _record_times(piece))

    # After its record arrives, a command's wait is attributed to what finished last: dependency, queue or host.
    call_ns = np.where(commands["call_start"] != NONE, commands["call_start"], commands["queued"])
    call_ns = np.where(call_ns != NONE, call_ns, -NEVER)
    host_ns = np.maximum(call_ns, _gates_ns(piece))
    holders = np.stack([_at(commands["end"], dependency), _at(commands["end"], ahead), host_ns])
    ready_ns = np.minimum(start_ns, np.maximum(holders.max(axis=0), there_ns))
    known = (host_ns != -NEVER) | (there_ns != -NEVER)

    # Beyond the launch latency, a ready command's wait is DEVICE_BUSY while other commands run, else UNEXPLAINED.
    alone = known & (busy.covered(ready_ns, start_ns) == 0)
    launch_ns = int(np.clip(4 * np.median((start_ns - ready_ns)[alone]) if alone.any() else 0, *_LAUNCH_NS))
    late_ns = np.where(known, np.maximum(ready_ns, start_ns - launch_ns), start_ns)
    crowded_ns = ready_ns + busy.covered(ready_ns, late_ns)

    marks = np.stack([could_ns, there_ns, ready_ns, crowded_ns, late_ns, start_ns], axis=1)
    marks = np.minimum(np.maximum.accumulate(marks, axis=1), start_ns[:, None])
    first_ns = np.minimum(start_ns, np.where(fill != NONE, _at(first_complete_ns(piece), fill), NEVER))
    first_ns = np.minimum(first_ns, np.where(call_ns != -NEVER, call_ns, NEVER))
    edges = np.column_stack([first_ns, np.maximum(marks, first_ns[:, None])])
    by_host = np.where(known, host.cause(edges[:, 2], edges[:, 3], Cause.NOT_ENQUEUED), Cause.UNEXPLAINED)
    hands_over = np.append(host.hands_over, False)
    by_dependency = np.where(hands_over[dependency], Cause.SHARING, Cause.DEPENDENCY)
    by_queue = np.where(hands_over[ahead], Cause.SHARING, Cause.QUEUE)
    holder = np.choose(holders.argmax(axis=0), [by_dependency, by_queue, by_host])
    rest = host.cause_once_ready(edges[:, 4], edges[:, 5], commands["call_end"], Cause.UNEXPLAINED)
    rest = np.where(host.hands_over, Cause.SHARING, rest)
    parts = np.broadcast_arrays(Cause.NO_RECORD, Cause.NO_BUFFER, holder, Cause.DEVICE_BUSY, rest, Cause.LAUNCH)
    causes = np.stack(parts, axis=1).astype(np.int8)
    return Waits(edges, causes, fill, dependency, ready_ns, _idle(piece, busy, host, marks, known))
