"""What was true during the range that a frozen timeline shows, for pictures of an earlier moment."""

from dataclasses import replace

from qmon.analysis.caption import time_of_day
from qmon.analysis.history.episodes import Episode
from qmon.analysis.history.figures import figures_between
from qmon.analysis.history.history import History
from qmon.analysis.status import State, Status
from qmon.gui.timeline.view import View
from qmon.model.camera import CameraControls
from qmon.model.messages import Setup
from qmon.model.units import counted


def _episodes_in(history: History, view: View) -> list[Episode]:
    return [one for one in history.episodes.all if one.start_ns <= view.end_ns and one.end_ns >= view.start_ns]


def past_explanation(history: History, view: View) -> str:
    """The explanation of the first overrun in view, if there is one."""
    return next((one.explanation for one in _episodes_in(history, view)), "")


def past_status(history: History, view: View, current: Status) -> Status | None:
    """The status of the range in view, or None if the current status and settings also describe that range."""
    if view.follows or history.setup is None or (view.whole and history.finished):
        return None
    when = time_of_day(history, max(0, view.start_ns))
    has_changed = history.setup_at(view.start_ns) is not history.setup
    episodes = _episodes_in(history, view)
    if not (has_changed or (episodes and (history.finished or current.state != State.OVERRUN))):
        return None
    state = State.WATCHING
    what = "other settings were in use"
    if episodes:
        state = State.OVERRUN
        what = f"{counted(sum(one.records for one in episodes), 'record')} lost in this overrun"
    now = "The run has ended." if history.finished else f"Current state: {current.state}."
    figures = figures_between(history, view.start_ns, view.end_ns)
    return Status(
        state,
        f"Earlier, at {when}: {what}. The figures are those of the timeline. {now}",
        records_per_s=figures.records_per_s,
        bytes_per_s=figures.records_per_s and figures.records_per_s * history.setup.record_bytes,
        headroom=figures.least_headroom,
        latency_p99_ns=figures.longest_latency_ns,
        lost=figures.lost,
    )


def settings_time_ns(history: History, view: View) -> int:
    """The time whose settings explain the range in view: that of its first loss, or else its start."""
    marks = history.episodes.marks
    starts_ns = marks["start"][(marks["end"] >= view.start_ns) & (marks["start"] <= view.end_ns)]
    return max(view.start_ns, int(starts_ns.min())) if len(starts_ns) else view.start_ns


def camera_as_set(setup: Setup) -> CameraControls | None:
    """The exposure and gain of an earlier time: those that were set then, or else those of the start."""
    camera = setup.source.camera
    settings = setup.settings
    if camera and settings.exposure is not None:
        camera = replace(camera, exposure_s=settings.exposure)
    if camera and settings.gain is not None:
        camera = replace(camera, gain=settings.gain)
    return camera
