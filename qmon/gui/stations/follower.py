"""Following one run or file: polling it, relaying its messages as Qt signals, and sending commands to its station."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.analysis.status import State, Status, status
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.client.views.static import StaticView
from qmon.gui.stations.visits import Visits
from qmon.model.errors import QmonError
from qmon.model.messages import (
    Changed,
    DeviceInfo,
    Finished,
    Message,
    Notice,
    Refused,
    RunEvent,
    RunRequest,
    Started,
)
from qmon.model.notices import NoticeKind
from qmon.model.results.preview import Viewport
from qmon.model.settings import Settings
from qmon.station.link import protocol
from qmon.station.link.protocol import Answer, Command, StationState

_POLL_MS = 8  # short, because the link fetches the next report only once the last has been taken
_IDLE_POLL_MS = 100  # once the run has ended


class Follower(QObject):
    """Keeps the window's view of a run up to date. It never starts or stops a run; `Controller` adds that.

    Every panel reads `watched`. `station` is the same view if it accepts commands, and None for an opened file.
    """

    replaced = Signal()  # a different run or trace is being watched
    changed = Signal()  # the settings, the devices or the running state changed
    updated = Signal()  # the history has grown
    revised = Signal()  # older parts of the history changed
    failed = Signal(str)  # an error to show; an empty text clears it
    noticed = Signal(str)
    heard = Signal(object)  # a RunEvent
    left = Signal()  # the window may close now

    def __init__(self, settings: Settings, choose: Callable[[str, Sequence[str]], str | None]) -> None:
        super().__init__()
        self.settings = settings
        self.watched: RunView = StaticView(History())
        self.station: StationClient | None = None
        self.last_station: StationClient | None = None  # it keeps running while a file is shown
        self.launched: StationClient | None = None  # the last station that this window started
        self.visits = Visits(choose)
        self.may_control = True
        self.path: Path | None = None  # of an opened trace
        self._viewport = Viewport()
        # What the last poll saw, to detect changes.
        self._state: StationState | None = None
        self._revision = 0
        self._stale = ""
        self._timer = QTimer(self, interval=_POLL_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self.tick)

    @property
    def session(self) -> StationClient | None:
        """The station, while it runs."""
        return self.station if self.station and self.station.running else None

    @property
    def state(self) -> StationState | None:
        return self.station.state if self.station else None

    @property
    def remote(self) -> bool:
        return bool(self.station and self.station.address.host)

    @property
    def devices(self) -> tuple[DeviceInfo, ...]:
        return self.last_station.state.devices if self.last_station and self.last_station.state else ()

    @property
    def _alarm(self) -> str:
        """The failures that stay on the screen until they are acknowledged."""
        faults = self.watched.history.account.new_faults if self.station else []
        return " ".join(fault.text for fault in faults)

    @property
    def _is_drafting(self) -> bool:
        """Whether `settings` belong to a run that no station has been asked for yet."""
        return False

    def status(self) -> Status:
        if self.station:
            return self.station.status()
        history = self.watched.history
        if not (self.path or history.setup or history.observed):
            return Status(State.STOPPED, "No run has been started. Choose a source, and press Start.")
        return status(history)

    def watch(self, watched: RunView, path: Path | None = None) -> None:
        """Show a file. The station that was shown keeps running."""
        self._replace(watched, None, path)

    def show(self, station: StationClient) -> None:
        if station is not self.station:
            self.visits.add(station)
            station.link.want(wanted="history", viewport=self._viewport)
            self.last_station = station
            self.launched = station if station.launch else self.launched
            self._replace(station, station, None)

    def attach(self, address: Address) -> None:
        self.show(self.visits.find(address))

    def _replace(self, watched: RunView, station: StationClient | None, path: Path | None) -> None:
        if self.station:
            self.station.link.want(wanted="state")
        else:
            self.watched.close()
        self.watched, self.station, self.path = watched, station, path
        self._state = self.state
        self._timer.start()
        self._begin_run()

    def _begin_run(self) -> None:
        self._adopt_station_settings()
        self.replaced.emit()
        history = self.watched.history
        if self.station:  # repeat what the station reported before this window attached
            notices = [entry.text for entry in history.log if entry.kind == "notice"]
            self.noticed.emit("".join(notices[-1:]))
            if problem := (history.finished and history.finished.error) or self._alarm:
                self.failed.emit(str(problem))
        self.changed.emit()

    def _adopt_station_settings(self) -> None:
        """All but `force`: consent to replace files belongs to this window."""
        if self.station and (wanted := self.station.wanted_settings) and not self._is_drafting:
            self.settings = replace(wanted, force=self.settings.force)

    def _check_control(self) -> bool:
        if not self.may_control:
            self.failed.emit("This window is set to view only. Clear Run → View only to control the station.")
            self.changed.emit()
        return self.may_control

    def _command(self, command: Command) -> None:
        if self.station and self._check_control():
            self.station.ask(command, partial(self._answered, self.station))

    def _answered(self, station: StationClient, answer: Answer) -> None:
        if answer.error and not answer.is_superseded:
            self.failed.emit(str(answer.error))
        elif answer.text:
            self.noticed.emit(answer.text)
        if station is self.station:
            if station.running and not station.stopping:
                self._adopt_station_settings()
            self.changed.emit()

    def send(self, request: RunRequest) -> None:
        if self.session:
            self._command(request)

    def show_previews(self, viewport: Viewport) -> None:
        self._viewport = viewport
        if self.station:
            self.station.link.want(viewport=viewport)

    def acknowledge(self) -> None:
        if self.station and not self.station.ended:
            self._command(protocol.Acknowledge())
            return
        history = self.watched.history
        history.account = history.account.after_acknowledgement()
        self.changed.emit()

    def note(self, text: str) -> None:
        if self.station and not self.station.ended:
            self._command(protocol.AddNote(text))
            return
        try:
            path = self.watched.note(text)
        except QmonError as error:
            self.failed.emit(str(error))
        else:
            unsaved = "The note was added to the event log. It is not saved, because there is no recording."
            self.noticed.emit(f"The note was saved in {path}." if path else unsaved)
        self.revised.emit()

    def set_view_only(self, view_only: bool) -> None:
        self.may_control = not view_only
        self.failed.emit(self._alarm)
        self.changed.emit()

    def tick(self) -> None:
        watched = self.watched
        for view in list(self.visits.views):
            if view is not watched:
                view.pump()
        messages = watched.pump()
        if watched is not self.watched:  # an answer's callback switched to another run
            return
        if self.station:
            self._follow(self.station)
        for message in messages:
            self._relay(message)
        if messages:
            self.updated.emit()
        is_idle = watched.history.finished and not (
            messages or self._is_drafting or (self.station and self.station.restarting)
        )
        if self._timer.interval() != (interval_ms := _IDLE_POLL_MS if is_idle else _POLL_MS):
            self._timer.setInterval(interval_ms)
        if self.visits.left:
            self.left.emit()

    def _follow(self, station: StationClient) -> None:
        before, state = self._state, station.state
        if state and state is not before:
            self._state = state
            if before is None or (before.pid, before.run) != (state.pid, state.run):
                self._begin_run()
            else:
                if before.settings != state.settings:
                    self._adopt_station_settings()
                self.changed.emit()
        if self._stale != (stale := station.link.stale):
            self._stale = stale
            self.changed.emit()
        if self._revision != station.revision:
            self._revision = station.revision
            self.revised.emit()

    def _relay(self, message: Message) -> None:
        match message:
            case Notice(text, kind):
                self.noticed.emit(text)
                if kind in (NoticeKind.FAILED, NoticeKind.RESUMED, NoticeKind.ACKNOWLEDGED):
                    self.failed.emit(self._alarm)
                    self.changed.emit()
            case Finished(error=error) if error is not None:
                self.failed.emit(str(error))
            case RunEvent():
                self.heard.emit(message)
        if isinstance(message, Started | Changed | Refused | Finished):
            self.changed.emit()

    def close(self) -> None:
        self._timer.stop()
        self.visits.close()
        if self.station is None:
            self.watched.close()
