"""The metadata of an export."""

from dataclasses import dataclass

import numpy as np

from qmon.model.program.calls import CALLS
from qmon.model.program.info import Program
from qmon.model.trace import Activity, Outcome, Rows, Stage

VERSION = 1
ACTIVITIES = {activity.value: activity.name.lower() for activity in Activity}
OUTCOMES = {outcome.value: outcome.name.lower() for outcome in Outcome}
MISSING = "Detail was not kept here. Something may have run."


@dataclass(frozen=True, slots=True)
class About:
    title: str
    device: str | None
    wall_time_s: float | None
    start_ns: int
    end_ns: int
    stages: tuple[Stage, ...]
    queues: tuple[str, ...]
    reports_overruns: bool
    missing: tuple[tuple[int, int], ...]  # the time ranges whose rows were not kept
    log: tuple[tuple[int, str, str], ...]  # time, kind and text
    program: Program | None = None  # if the trace is of another program
    version: int = VERSION


def span_keys(spans: Rows) -> Rows:
    """One number for each span's activity and stage, from which its name follows."""
    keys: Rows = spans["stage"].astype(np.int64) * len(Activity) + spans["activity"]
    return keys


def span_name(about: About, key: int) -> str:
    """Another program's host calls have stages of their own, which name them."""
    stage, activity = divmod(key, len(Activity))
    if 0 <= stage < len(about.stages) and about.stages[stage].kind == "other" and activity in CALLS:
        return about.stages[stage].name
    return ACTIVITIES[activity]
