"""How busy the device, each stage and the host were in a window."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qmon.analysis.history.detail import Slice
from qmon.analysis.history.intervals import Track
from qmon.model.timing.overlap import busy_and_overlapped_ns
from qmon.model.trace import HOST_LANE, NEVER, NONE, Activity

HOST_ACTIVITIES = tuple(one for one in HOST_LANE if one != Activity.SLEEP)


@dataclass(frozen=True, slots=True)
class Load:
    """Shares of the window's time."""

    busy: float
    overlap: float | None  # the share of the busy time in which two commands or more ran
    stages: dict[int, float]
    kinds: dict[str, float]
    host: dict[Activity, float]


def host_track(
    piece: Slice, activities: tuple[Activity, ...] = HOST_ACTIVITIES, start_ns: int = -NEVER, end_ns: int = NEVER
) -> Track:
    """The time that the host spent in any of these activities, from the rows that overlap the window."""
    spans, commands = piece.spans, piece.commands
    wanted = np.array([one in activities for one in Activity])[spans["activity"]]
    starts, ends = spans["start"][wanted], spans["end"][wanted]
    if Activity.CALL in activities:
        called = (commands["call_start"] != NONE) & (commands["call_end"] != NONE)
        starts, ends = np.append(starts, commands["call_start"][called]), np.append(ends, commands["call_end"][called])
    touching = (ends > start_ns) & (starts < end_ns)
    return Track(starts[touching], ends[touching])


def measure_load(piece: Slice) -> Load:
    commands, window = piece.commands, (piece.start_ns, piece.end_ns)

    def share(track: Track) -> float:
        return float(track.covered(*window)) / max(1, piece.end_ns - piece.start_ns)

    def running_share(which: NDArray[np.bool_]) -> float:
        return share(Track(commands["start"][which], commands["end"][which]))

    stage, kind = commands["stage"], np.array([one.kind for one in piece.stages], str)
    busy_ns, overlapped_ns = busy_and_overlapped_ns(commands["start"].clip(*window), commands["end"].clip(*window))
    return Load(
        busy_ns / max(1, piece.end_ns - piece.start_ns),
        overlapped_ns / busy_ns if busy_ns else None,
        {one: running_share(stage == one) for one in np.unique(stage).tolist()},
        {one: running_share((kind == one)[stage]) for one in ("upload", "kernel", "download")},
        {one: share(host_track(piece, (one,), *window)) for one in Activity},
    )
