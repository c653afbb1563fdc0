"""The critical path of one record: each wait and stage from its arrival until its result was collected."""

from dataclasses import dataclass

import numpy as np

from qmon.analysis.explain.load import host_track
from qmon.analysis.explain.waits import Cause, Waits, first_complete_ns
from qmon.analysis.history.detail import Slice
from qmon.model.program.calls import CALLS
from qmon.model.trace import HOST_LANE, NONE, Activity

ACTIVITY_WORDS = {
    Activity.CALL: "in an enqueue call",
    Activity.TAKE: "collecting results",
    Activity.READ: "waiting for the file to be read",
    Activity.ALLOCATE: "allocating memory",
    Activity.WORK: "doing host work",
    Activity.OUTPUT: "waiting for results to be written",
    Activity.STALL: "paused by the operating system",
    Activity.REPORT: "sending timing data to the monitor",
    Activity.GATE: "waiting for the record to arrive",
    Activity.HOST_STAGE: "in a host stage",
    Activity.HELD: "making the source wait",
    Activity.BUILD: "compiling kernels",
    Activity.WAIT: "waiting for the device",
    Activity.SLEEP: "asleep, or waiting for something other than the device",
}


@dataclass(frozen=True, slots=True)
class Leg:
    start_ns: int
    end_ns: int
    text: str
    command: int = NONE  # the command that ran or waited
    cause: Cause | None = None

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


def _named_call(piece: Slice, start_ns: int, end_ns: int) -> str:
    """The call in which another program spent most of that time, if there is one."""
    spans = piece.spans[np.isin(piece.spans["activity"], CALLS) & (piece.spans["stage"] != NONE)]
    lengths_ns = np.minimum(spans["end"], end_ns) - np.maximum(spans["start"], start_ns)
    if not piece.program or 2 * lengths_ns.max(initial=0) <= end_ns - start_ns:
        return ""
    return f"in {piece.stages[spans['stage'][lengths_ns.argmax()]].name}"


def with_host(text: str, piece: Slice, start_ns: int, end_ns: int) -> str:
    """The text, with the host's activity added if one activity took most of that time."""
    for activity in HOST_LANE:
        if 2 * host_track(piece, (activity,), start_ns, end_ns).covered(start_ns, end_ns) > end_ns - start_ns:
            call = _named_call(piece, start_ns, end_ns) if activity in CALLS else ""
            return f"{text} (the host was {call or ACTIVITY_WORDS[activity]})"
    return text


def critical_path(piece: Slice, waits: Waits, record: int) -> list[Leg]:
    """The legs add up to the record's latency. Empty if the slice does not contain the record.

    If the record has no fill row, the path runs from the first call to the end of the last command.
    """
    commands, fills = piece.commands, piece.fills[piece.fills["record"] == record]
    mine = np.flatnonzero(commands["record"] == record)
    if record == NONE or not len(mine):
        return []
    path = [int(mine[np.argmax(commands["end"][mine])])]
    while (earlier := int(waits.dependency[path[0]])) not in (NONE, *path):
        if piece.stages[commands["stage"][path[0]]].follows and commands["record"][earlier] != record:
            # The wait for the state is one leg. The path goes on through the record's own stages.
            own = mine[np.isin(commands["stage"][mine], piece.stages[commands["stage"][path[0]]].after)]
            if not len(own):
                break
            earlier = int(own[commands["end"][own].argmax()])
        path.insert(0, earlier)
    legs: list[Leg] = []
    now_ns = int(
        first_complete_ns(piece)[piece.fills["record"] == record][0] if len(fills) else waits.edges[mine, 0].min()
    )
    taken_ns = int(fills["end"][0] if len(fills) else commands["end"][path[-1]])

    def extend(until_ns: int, text: str, command: int = NONE, cause: Cause | None = None) -> None:
        nonlocal now_ns
        if (until_ns := min(until_ns, taken_ns)) > now_ns:
            if command == NONE or cause in (Cause.NOT_ENQUEUED, Cause.HOST_BLOCKED):
                text = with_host(text, piece, now_ns, until_ns)
            legs.append(Leg(now_ns, until_ns, text, command, cause))
            now_ns = until_ns

    extend(int(waits.edges[path[0], 0]), "record waiting to be enqueued", cause=Cause.NOT_ENQUEUED)
    for command in path:
        name = piece.stages[commands["stage"][command]].name
        for until_ns, cause in zip(waits.edges[command, 1:].tolist(), map(Cause, waits.causes[command]), strict=True):
            phrase = piece.program.in_own_words(cause.phrase) if piece.program else cause.phrase
            extend(until_ns, f"{name} waiting {phrase}", command, cause)
        extend(int(commands["end"][command]), f"{name} running", command)
    extend(taken_ns, "result waiting to be collected")
    return legs
