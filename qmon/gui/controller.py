"""What the window is watching, and the operator's intents turned into commands to a station."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from qmon.analysis.advice.advice import Advice
from qmon.analysis.history.history import History
from qmon.analysis.saving import current_saving
from qmon.analysis.status import Status, status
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
    Totals,
)
from qmon.model.results.preview import Viewport
from qmon.model.settings import LIVE_OPTIONS, Settings
from qmon.station.link import protocol
from qmon.station.link.client import Address
from qmon.station.link.protocol import Answer, Command, StationState
from qmon.station.permissions import fixed_options
from qmon.station.trigger import TRIGGER_OPTIONS
from qmon.station.views.attached import StationView
from qmon.station.views.run_view import RunView
from qmon.station.views.static import StaticView
from qmon.workloads.file import with_valid_parameters

_FRAME_MS = 15
_IDLE_MS = 100  # once the run has ended
_OF_THE_RING = {"buffers", "batch", "memory"}


class Controller(QObject):
    """Every panel reads `watched`. `station` is the same view where it has controls, and None for a file."""

    replaced = Signal()  # another run or trace is being watched
    changed = Signal()  # the settings, the devices, or whether it runs
    updated = Signal()  # the history
    revised = Signal()  # older parts of the history
    failed = Signal(str)
    noticed = Signal(str)
    heard = Signal(object)  # a RunEvent
    left = Signal()  # the window may close now

    def __init__(
        self, settings: Settings, ask: Callable[[str, str], bool], choose: Callable[[str, Sequence[str]], str | None]
    ) -> None:
        super().__init__()
        self.settings, self.ask = settings, ask
        self.watched: RunView = StaticView(History())
        self.station: StationView | None = None
        self.last_station: StationView | None = None  # it runs on while a file is shown
        self.launched: StationView | None = None  # the last that this window started
        self.visits = Visits(choose)
        self.may_control = True
        self.experimenting = False  # an experiment has the device, so no run may start
        self.path: Path | None = None  # of an opened trace
        self.undo_steps: list[dict[str, object]] = []
        self._acknowledged = Totals()  # of a file
        self._after_stop: Callable[[], object] | None = None
        self._vetting: Settings | None = None
        self._starting: Settings | None = None  # of a run that the station has been asked for
        self._stops_card = False
        self._unanswered = 0
        self._viewport = Viewport()
        # As the station stood at the last tick.
        self._state: StationState | None = None
        self._revision, self._stale = 0, ""
        self._timer = QTimer(self, interval=_FRAME_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self.tick)

    @property
    def session(self) -> StationView | None:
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

    def status(self) -> Status:
        return self.station.status() if self.station else status(self.watched.history, self._acknowledged)

    def watch(self, watched: RunView, path: Path | None = None) -> None:
        """A file. A station that was shown runs on."""
        self._replace(watched, None, path)

    def show(self, station: StationView) -> None:
        if station is not self.station:
            self.visits.add(station)
            station.link.want(wanted="history", viewport=self._viewport)
            self.last_station = station
            self.launched = station if station.launch else self.launched
            self._replace(station, station, None)

    def attach(self, address: Address) -> None:
        self.show(self.visits.find(address))

    def _replace(self, watched: RunView, station: StationView | None, path: Path | None) -> None:
        if self.station:
            self.station.link.want(wanted="state")
        else:
            self.watched.close()
        self.watched, self.station, self.path = watched, station, path
        self._state, self._starting = self.state, None
        self._cancel_restart()
        self._timer.start()
        self._begin_run()

    def _cancel_restart(self) -> None:
        """An experiment that waits for the run to stop still goes ahead."""
        self._vetting = None
        if not self.experimenting:
            self._after_stop = None

    def _begin_run(self) -> None:
        self._acknowledged, self._vetting, self._stops_card = Totals(), None, False
        self.undo_steps.clear()
        self._take_settings()
        self.replaced.emit()
        history = self.watched.history
        if self.station:  # what was said before this window came
            notices = [entry.text for entry in history.log if entry.kind == "notice"]
            self.noticed.emit("".join(notices[-1:]))
            if problem := (history.finished and history.finished.error) or self._alarm:
                self.failed.emit(str(problem))
        self.changed.emit()

    def _take_settings(self) -> None:
        """Consent to replace files is this window's own."""
        if (state := self.state) and not (self._unanswered or self._after_stop or self._starting):
            self.settings = replace(state.settings, force=self.settings.force)

    @property
    def _alarm(self) -> str:
        return (self.state and self.state.alarm) or ""

    def _allowed(self) -> bool:
        if not self.may_control:
            self.failed.emit("This window is set to view only. Clear Run → View only to control the station.")
            self.changed.emit()
        return self.may_control

    def _command(self, command: Command, then: Callable[[Answer], object] | None = None) -> None:
        if (station := self.station) is None or not self._allowed():
            return

        def answered(answer: Answer) -> None:
            self._unanswered -= 1
            if answer.error and not self._is_superseded(command):
                self.failed.emit(str(answer.error))
            elif answer.text:
                self.noticed.emit(answer.text)
            if station is self.station:
                if then:
                    then(answer)
                if self.session:
                    self._take_settings()
                self.changed.emit()

        self._unanswered += 1
        station.ask(command, answered)

    def _is_superseded(self, command: Command) -> bool:
        """The settings of a restart include every change that was asked for before it."""
        is_change = isinstance(command, protocol.SetOptions | protocol.VetRun)
        return is_change and self._vetting is not None and command != protocol.VetRun(self._vetting)

    def _back_to_the_run(self) -> bool:
        """From a file, if there is a run to go back to."""
        if self.station is None and self.last_station and self.last_station.running:
            self.show(self.last_station)
            return True
        return False

    def start(self, then: Callable[[], object] = lambda: None) -> None:
        if self.experimenting or self._back_to_the_run() or not self._allowed():
            return
        if self._starting:
            then()
            return
        settings = self._with_consent(self._with_valid_parameters())
        station = self.last_station
        if settings is None:
            self.changed.emit()
        elif station and station.state and not (station.absent or fixed_options(station.state.settings, settings)):
            self.show(station)
            self.settings = self._starting = replace(settings, force=self.settings.force)
            self._command(protocol.StartRun(settings))
            then()
        elif station and station.address.host:
            self.failed.emit(f"This needs another station. Start one on {station.address.host}.")
        elif station and not station.absent:  # it holds the name, and its engine holds the device
            station.ask(protocol.EndStation(), lambda _: self._launch(settings, then))
        else:
            self._launch(settings, then)

    def _with_consent(self, settings: Settings) -> Settings | None:
        question = f"This closes {self.path and self.path.name}, and starts a new run on the source {settings.source}."
        if self.path and not self.ask(question, "Start a new run"):
            return None
        folder = Path(self.state.folder if self.state else "")
        taken = [folder / Path(name).expanduser() for name in (settings.output, settings.record) if name]
        if (
            settings.force
            or self.remote
            or not (taken := [one for one in taken if one.is_file() and one.stat().st_size])
        ):
            return settings
        agreed = self.ask(f"Starting would replace {' and '.join(map(str, taken))}.", "Replace")
        return replace(settings, force=True) if agreed else None

    def _launch(self, settings: Settings, then: Callable[[], object]) -> None:
        if self.visits.leaving:
            return
        try:
            self.show(StationView.start(settings))
        except QmonError as error:
            self.failed.emit(str(error))
            self.changed.emit()
        else:
            then()

    def _with_valid_parameters(self) -> Settings:
        """The workload may have been edited since a slider was moved. What else is wrong with it, the engine says."""
        with suppress(QmonError):
            return self.settings if self.remote else with_valid_parameters(self.settings)
        return self.settings

    def reload_workload(self) -> None:
        self.apply(self._with_valid_parameters(), reload=True)

    def stop(self) -> None:
        if session := self.session:
            self._cancel_restart()
            self._command(protocol.StopRun(drains=not session.stopping))

    def at_stake(self) -> str:
        """What stopping the run would cost: empty for a simulator or replay that writes nothing."""
        session, state = self.session, self.state
        if session is None or state is None or session.stopping:
            return ""
        saving = current_saving(session.history)
        written = " and ".join(filter(None, (state.recording, state.settings.output, saving.file if saving else None)))
        if state.live:
            setup = session.history.setup
            source = setup.source.name if setup else state.settings.source
            return f"the live acquisition from {source}{f', which is being written to {written}' if written else ''}"
        return f"the run that is being written to {written}" if written else ""

    def may_interrupt(self, what: str) -> bool:
        """Asks the operator if stopping the run would lose data or cut a file short."""
        if not (stake := self.at_stake()):
            return True
        if self.state and self.state.live:
            return self.ask(f"{what} stops {stake}. What it sends meanwhile is lost.", "Stop acquiring")
        return self.ask(f"{what} stops {stake}.", "Stop the run")

    def stop_then(self, act: Callable[[], object]) -> None:
        if self.station and self.station.busy:
            self._after_stop = act
            self._command(protocol.StopRun())
        else:
            act()

    def restart(self, settings: Settings, what: str) -> None:
        """A run that is going on is stopped only once the engine has found nothing wrong with the new settings."""
        self._back_to_the_run()
        state = self.state if self.session else None
        if self._allowed() and (self._vetting or (state and state.single_run) or self.may_interrupt(what)):
            self.settings = settings
            replaceable = not (self.remote or (state and state.single_run))
            if not self.session or (state and replaceable and fixed_options(state.settings, settings)):
                self._vetting = None
                self.stop_then(self.start)
            else:
                self._vetting = settings
                self._command(protocol.VetRun(settings), lambda answer: self._vetted(settings, answer))
        self.changed.emit()

    def _vetted(self, settings: Settings, answer: Answer) -> None:
        if self._vetting is settings:
            self._vetting = None
            if answer.error is None:
                self.stop_then(self.start)

    def _catch_up(self, started: Settings) -> None:
        """With what was changed while the station was starting a run."""
        wanted, self.settings, self._starting = self.settings, started, None
        if wanted != started:
            self.apply(wanted)

    def edit(self, name: str, text: str) -> None:
        try:
            settings = self.settings.with_text(name, text)
        except QmonError as error:
            self.failed.emit(str(error))
            self.changed.emit()
            return
        self.failed.emit(self._alarm)
        self.apply(replace(settings, param=(), table=()) if settings.workload != self.settings.workload else settings)

    def apply(self, settings: Settings, reload: bool = False) -> None:
        """A running acquisition takes these up, or starts anew if it cannot."""
        if not self._allowed():
            return
        session, names = self.session, set(settings.differences(self.settings)) - {"force"}
        if session and not (session.stopping or self._after_stop):
            if self._vetting or names - LIVE_OPTIONS - set(TRIGGER_OPTIONS):
                self.restart(settings, "This change")
                return
            if not self._may_stop_card(names):
                settings = self.settings
            elif names or reload:
                self.failed.emit(self._alarm)
                self._command(protocol.SetOptions({name: getattr(settings, name) for name in names}, reload))
        self.settings = settings
        self.changed.emit()

    def _may_stop_card(self, names: set[str]) -> bool:
        """A card must be stopped to be given other buffers. One yes serves for the rest of the run."""
        if self._stops_card or not (self.settings.source.startswith("py:") and names & _OF_THE_RING):
            return True
        question = "This change stops the card for a moment, and so does each later change of the ring. Data is lost."
        self._stops_card = self.ask(question, "Change it")
        return self._stops_card

    def take_advice(self, advice: Advice) -> None:
        advised = self.settings.with_options(advice.options)
        self.undo_steps.append({name: getattr(self.settings, name) for name in advised.differences(self.settings)})
        self.apply(advised)
        if self.settings != advised:
            del self.undo_steps[-1:]

    def undo(self) -> None:
        if self.undo_steps and self._allowed():
            self.apply(replace(self.settings, **self.undo_steps.pop()))  # type: ignore[arg-type]

    def send(self, request: RunRequest) -> None:
        if self.session:
            self._command(request)

    def show_previews(self, viewport: Viewport) -> None:
        self._viewport = viewport
        if self.station:
            self.station.link.want(viewport=viewport)

    def record(self, path: str | None, replaces: bool = False) -> None:
        """None ends the recording. If no run is going on, one starts."""
        command = protocol.Record(path, replaces)
        self._back_to_the_run()
        if self.session:
            self._command(command)
        elif path:
            self.start(lambda: self._command(command))

    def acknowledge(self) -> None:
        if self.station and not self.station.ended:
            self._command(protocol.Acknowledge())
            return
        self._acknowledged = self.watched.history.totals
        if self.station:
            self.station.acknowledged = self._acknowledged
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
            self.noticed.emit(f"The note is kept in {path}." if path else "The note is in the log, but no recording.")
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
        if watched is not self.watched:  # an answer has led elsewhere
            return
        if self.station:
            self._follow(self.station)
        if self._starting and not self._unanswered:
            self._catch_up(self._starting)
        for message in messages:
            self._hear(message)
        if messages:
            self.updated.emit()
        is_idle = watched.history.finished and not (messages or self._starting or self._after_stop)
        if self._timer.interval() != (interval_ms := _IDLE_MS if is_idle else _FRAME_MS):
            self._timer.setInterval(interval_ms)
        if self.visits.left:
            self.left.emit()
        elif (act := self._after_stop) and not (self.visits.leaving or (self.station and self.station.busy)):
            self._after_stop = None
            act()

    def _follow(self, station: StationView) -> None:
        before, state = self._state, station.state
        if state and state is not before:
            self._state = state
            if before is None or (before.pid, before.run) != (state.pid, state.run):
                self._begin_run()
            else:
                if before.settings != state.settings:
                    self._take_settings()
                if before.alarm != state.alarm:
                    self.failed.emit(self._alarm)
                self.changed.emit()
        if self._stale != (stale := station.link.stale):
            self._stale = stale
            self.changed.emit()
        if self._revision != station.revision:
            self._revision = station.revision
            self.revised.emit()

    def _hear(self, message: Message) -> None:
        match message:
            case Notice(text):
                self.noticed.emit(text)
            case Finished(error=error) if error is not None:
                self.failed.emit(str(error))
            case RunEvent():
                self.heard.emit(message)
        if isinstance(message, Started | Changed | Refused | Finished):
            self.changed.emit()

    def close(self) -> None:
        self._timer.stop()
        self._after_stop = None
        self.visits.close()
        if self.station is None:
            self.watched.close()
