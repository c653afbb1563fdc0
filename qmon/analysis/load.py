"""How busy the device, each stage and the host were in a window."""

from dataclasses import dataclass

import numpy as np

from qmon.analysis.detail import Slice
from qmon.analysis.intervals import Track, concurrency
from qmon.model.trace import NONE, Activity, Rows


@dataclass(frozen=True, slots=True)
class Load:
    """Shares of the window's time."""

    busy: float
    overlap: float | None  # the share of the busy time in which two commands or more ran
    stages: dict[int, float]
    kinds: dict[str, float]
    host: dict[Activity, float]


def measure_load(piece: Slice) -> Load:
    commands, spans, length_ns = piece.commands, piece.spans, max(1, piece.end_ns - piece.start_ns)

    def share(rows: Rows, start: str = "start", end: str = "end") -> float:
        return float(Track(rows[start], rows[end]).covered(piece.start_ns, piece.end_ns)) / length_ns

    running = concurrency(commands, piece.start_ns, piece.end_ns)
    busy_ns = int(running[1:].sum())
    stages = {stage: share(commands[commands["stage"] == stage]) for stage in np.unique(commands["stage"]).tolist()}
    kind = np.array([stage.kind for stage in piece.stages], str)[commands["stage"]]
    kinds = {one: share(commands[kind == one]) for one in ("upload", "kernel", "download")}
    host = {one: share(spans[spans["activity"] == one]) for one in Activity}
    host[Activity.CALL] += share(commands[commands["call_start"] != NONE], "call_start", "call_end")
    return Load(busy_ns / length_ns, running[2:].sum() / busy_ns if busy_ns else None, stages, kinds, host)
