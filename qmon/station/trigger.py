"""The trigger: as on an oscilloscope, it marks a bad moment, and can save the seconds around it."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread

import numpy as np

from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.episodes import Episodes
from qmon.analysis.history.history import History
from qmon.ipc import pictures
from qmon.model.errors import BadInput, QmonError
from qmon.model.messages import Finished, Message, Notice, Report
from qmon.model.settings import Settings
from qmon.model.trace import Outcome
from qmon.model.units import format_bytes
from qmon.station.recorder import Journal, Snapshot
from qmon.storage.files import check_writable
from qmon.storage.recording.writer import RecordingWriter

_PREFIX = "trigger-"
_MAX_WAITING = 3
_PICTURE_BYTES = 750 << 10
_MIN_BYTES = 256 << 10
_SHOWN_DEADLINES = 3


def _low_headroom_ns(report: Report, headroom: float) -> int | None:
    fills = report.fills[(report.fills["outcome"] == Outcome.PROCESSED) & (report.fills["deadline"] >= 0)]
    crossed_ns = fills["complete"] + ((1 - headroom) * fills["deadline"]).astype(np.int64)
    if len(late_ns := crossed_ns[fills["end"] > crossed_ns]):
        return int(late_ns.min())
    return report.time_ns if (report.oldest_used or 0) > 1 - headroom else None


def _used_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob(f"{_PREFIX}*"))


class Trigger:
    """Fires once per burst of overruns or low headroom, and re-arms after a quiet interval. The session feeds it."""

    def __init__(
        self, settings: Settings, journal: Journal, analyst: Analyst, history: History, tell: Callable[[Notice], None]
    ) -> None:
        self._journal, self._analyst, self._history, self._tell = journal, analyst, history, tell
        self.fired_ns: int | None = None
        self._count = 0
        self._seen_ns: dict[str, int] = {}
        self._armed: tuple[int, str, Settings] | None = None  # a capture that is waiting for its post-trigger time
        self._savers: list[Thread] = []
        self.set(settings)

    def set(self, settings: Settings) -> None:
        if settings.trigger != "off" and settings.trigger_folder:
            folder = Path(settings.trigger_folder).expanduser()
            try:
                folder.mkdir(parents=True, exist_ok=True)
                check_writable(folder)
            except OSError as error:
                raise BadInput(f"Cannot save into {folder}: {error.strerror}. Name another trigger folder.") from None
        self._settings = settings
        self._seen_ns.clear()

    def see(self, message: Message) -> None:
        """Call this after the message has been added to the history."""
        settings = self._settings
        if isinstance(message, Report) and settings.trigger != "off":
            if len(message.losses):
                self._occurs("overrun", int(message.losses["start"].min()), int(message.losses["end"].max()))
            if (
                settings.trigger == "headroom"
                and (at := _low_headroom_ns(message, settings.trigger_headroom)) is not None
            ):
                self._occurs("low headroom", at, message.time_ns)
        if self._armed:
            due_ns = self._armed[0] + self._armed[2].trigger_time * 1e9
            if isinstance(message, Finished) or self._history.report.settled_ns >= due_ns:
                self._capture()

    def _occurs(self, cause: str, start_ns: int, end_ns: int) -> None:
        last_ns, self._seen_ns[cause] = self._seen_ns.get(cause), end_ns
        quiet_ns = Episodes.quiet_ns(self._history.period_ns)
        if last_ns is not None and start_ns - last_ns <= quiet_ns:
            return
        if cause == "overrun":  # an overrun implies low headroom, so do not fire for both
            self._seen_ns["low headroom"] = end_ns
        self.fired_ns, self._count = start_ns, self._count + 1
        self._tell(Notice(f"Trigger {self._count:,} fired at {start_ns / 1e9:.3f} s: {cause}."))
        if self._armed and start_ns > self._armed[0] + self._armed[2].trigger_time * 1e9:
            self._capture()
        if self._settings.trigger_folder and not self._armed:  # otherwise the pending capture covers this moment
            self._armed = start_ns, f"Trigger {self._count:,}", self._settings

    def _capture(self) -> None:
        assert self._armed is not None
        (moment_ns, name, settings), self._armed, history = self._armed, None, self._history
        self._savers = [thread for thread in self._savers if thread.is_alive()]
        if len(self._savers) >= _MAX_WAITING:
            self._tell(Notice(f"{name} was only counted: {_MAX_WAITING} earlier captures are still being saved."))
            return
        around_ns = round(settings.trigger_time * 1e9)
        snapshot = Snapshot.of(self._journal, self._analyst, history, moment_ns - around_ns)
        # A Finished that the history has not reached would count the records in flight as aborted.
        if not history.finished:
            snapshot.events[:] = [entry for entry in snapshot.events if not isinstance(entry[1], Finished)]
        buffers = history.setup.buffers if history.setup else 1
        shown_ns = min(around_ns, round(_SHOWN_DEADLINES * buffers * history.period_ns) or around_ns)
        focus_ns = max(0, moment_ns - shown_ns), max(moment_ns + 1, min(history.now_ns, moment_ns + shown_ns))
        timestamp = time.strftime("%Y%m%d-%H%M%S", time.localtime((history.wall_time_s or 0) + moment_ns / 1e9))
        earlier = self._savers[-1:]

        def save() -> None:
            for thread in earlier:
                thread.join()
            earlier.clear()
            try:
                outcome = _save(snapshot, settings, timestamp, moment_ns, focus_ns)
            except (QmonError, OSError) as error:
                outcome = f"was not saved. {error}"
            self._tell(Notice(f"{name} {outcome}"))

        self._savers.append(Thread(target=save, name="qmon trigger", daemon=True))
        self._savers[-1].start()

    @property
    def saving(self) -> bool:
        return any(thread.is_alive() for thread in self._savers)

    def wait(self, timeout_s: float | None) -> None:
        if self._savers:
            self._savers[-1].join(timeout_s)

    def finish(self) -> None:
        """Begins to save a capture that was still waiting for its time."""
        if self._armed:
            self._capture()


def _save(snapshot: Snapshot, settings: Settings, timestamp: str, moment_ns: int, focus_ns: tuple[int, int]) -> str:
    """Saves a capture. Returns the outcome, as the rest of a sentence that starts with the trigger's name."""
    folder, quota = Path(settings.trigger_folder or "").expanduser(), settings.trigger_quota
    full = f"the captures in {folder} have reached the quota of {format_bytes(quota)}"
    if (room := quota - _used_bytes(folder) - _PICTURE_BYTES) < _MIN_BYTES:
        return f"was only counted: {full}. Remove some, or raise trigger-quota."
    path, number = folder / f"{_PREFIX}{timestamp}.qmon", 1
    while path.exists() or path.with_suffix(".png").exists():
        path = folder / f"{_PREFIX}{timestamp}-{(number := number + 1)}.qmon"
    writer = RecordingWriter(path, room)
    try:
        snapshot.write(writer, moment_ns)
        writer.put("focus", focus_ns)
        writer.close("end of capture")
    except QmonError:
        writer.abandon()
        path.unlink(missing_ok=True)
        raise
    # On Linux, nice affects only this thread and its children, so the run keeps its priority.
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(19)
    try:
        pictures.draw(path, picture := path.with_suffix(".png"), "window", focus_ns)
    except QmonError as error:
        return f"was saved as {path}, with no picture. {error}"
    if _used_bytes(folder) > quota:
        picture.unlink()
        return f"was saved as {path}, with no picture: {full}."
    return f"was saved as {path}, with a picture."
