"""What the window is watching, and the operator's intents turned into runs and changes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from qmon.analysis.advice.advice import Advice
from qmon.analysis.history.history import History
from qmon.analysis.status import State, Status, status
from qmon.model.errors import QmonError
from qmon.model.messages import (
    Changed,
    DeviceInfo,
    Devices,
    Finished,
    ListDevices,
    Message,
    Notice,
    Refused,
    RunEvent,
    RunRequest,
    SettingsAccepted,
    Started,
    Totals,
)
from qmon.model.settings import LIVE_OPTIONS, Settings
from qmon.model.units import counted
from qmon.station.engines import Engine, start_engine
from qmon.station.session import Session
from qmon.station.trigger import TRIGGER_OPTIONS
from qmon.station.views.run_view import RunView
from qmon.station.views.static import StaticView
from qmon.workloads.file import with_valid_parameters

_FRAME_MS = 15
_SILENT_S = 1.5
_OF_THE_RING = {"buffers", "batch", "memory"}


class Controller(QObject):
    replaced = Signal()  # another run or trace is being watched
    changed = Signal()  # the settings, the devices, or whether it runs
    updated = Signal()  # the history
    failed = Signal(str)
    noticed = Signal(str)
    heard = Signal(object)  # a RunEvent

    def __init__(self, settings: Settings, ask: Callable[[str, str], bool]) -> None:
        super().__init__()
        self.settings, self._ask = settings, ask
        self.watched: RunView = StaticView(History())
        self.experimenting = False  # an experiment has the device, so no run may start
        self.path: Path | None = None  # of an opened trace
        self.devices: tuple[DeviceInfo, ...] = ()
        self.acknowledged = Totals()
        self.undo_steps: list[dict[str, object]] = []
        self._engine: Engine | None = None
        self._after_stop: Callable[[], object] | None = None
        self._vetting = self._stops_card = False
        self._alarm: str | None = None
        self._timer = QTimer(self, interval=_FRAME_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self.tick)

    @property
    def session(self) -> Session | None:
        """The live run, while it runs."""
        return self.watched if isinstance(self.watched, Session) and self.watched.running else None

    def status(self) -> Status:
        now = status(self.watched.history, self.acknowledged)
        if self.session and self.session.silent_s > _SILENT_S:
            return Status(
                State.NO_ANSWER, f"The engine has said nothing for {self.session.silent_s:.0f} s.", lost=now.lost
            )
        return now

    def watch(self, watched: RunView, path: Path | None = None) -> None:
        self.watched.close()
        self.watched, self.path, self.acknowledged, self._alarm = watched, path, Totals(), None
        self._vetting = self._stops_card = False
        self.undo_steps.clear()
        if isinstance(watched, Session):
            self._engine = watched.engine
        self._timer.start()
        self.replaced.emit()
        self.changed.emit()

    def start(self) -> None:
        if self.experimenting:
            return
        settings = self.settings = self._with_valid_parameters()
        taken = [Path(name).expanduser() for name in (settings.output, settings.record) if name]
        if not settings.force and (taken := [path for path in taken if path.is_file() and path.stat().st_size]):
            if not self._ask(f"Starting would replace {' and '.join(map(str, taken))}.", "Replace"):
                self.changed.emit()
                return
            settings = replace(settings, force=True)
        self.watched.close()
        left = self._left_behind()
        if self._engine is None or not self._engine.alive or self._engine.kind != settings.engine:
            self._close_engine()
            self._engine = start_engine(settings.engine)
        try:
            if not self.devices:
                self._engine.send(ListDevices())
            self.watch(session := Session(settings, self._engine))
            if left:
                session.tell(Notice(left))
        except QmonError as error:
            self.failed.emit(str(error))
            self.changed.emit()

    def _left_behind(self) -> str:
        """What the operator must not miss when a new run takes the place of the last one."""
        if not isinstance(last := self.watched, Session):
            return ""
        words = []
        if last.history.totals.ledger.lost > self.acknowledged.ledger.lost:
            words.append(f"The run before this one lost {counted(last.history.totals.ledger.lost, 'record')}.")
        if last.recorded and not self.settings.record:
            words.append(f"This run is not being recorded: {last.recorded} ended with the last one.")
        return " ".join(words)

    def _with_valid_parameters(self) -> Settings:
        """The workload may have been edited since a slider was moved. What else is wrong with it, the engine says."""
        with suppress(QmonError):
            return with_valid_parameters(self.settings)
        return self.settings

    def reload_workload(self) -> None:
        self.apply(self._with_valid_parameters(), reload=True)

    def stop(self) -> None:
        if self.session:
            self._after_stop = None
            self.session.stop()
            self.changed.emit()

    def may_interrupt(self, what: str) -> bool:
        """Asks the operator if stopping the run would lose data or cut a file short."""
        session = self.session
        if session is None or session.stopping or (setup := session.history.setup) is None:
            return True
        written = " and ".join(str(name) for name in (session.recording, setup.settings.output) if name)
        if setup.source.kind == "LIVE":
            question = f"{what} stops the live acquisition from {setup.source.name}. What it sends meanwhile is lost."
            return self._ask(question + (f" Writing to {written} ends." if written else ""), "Stop acquiring")
        return not written or self._ask(f"{what} stops the run that is being written to {written}.", "Stop the run")

    def stop_then(self, act: Callable[[], object]) -> None:
        if (session := self.session) is None:
            act()
            return
        self._after_stop = act
        if not session.stopping:
            session.stop()
        self.changed.emit()

    def restart(self, settings: Settings, what: str) -> None:
        """A run that is going on is stopped only once the engine has found nothing wrong with the new settings."""
        if self._vetting or self.may_interrupt(what):
            self.settings = settings
            if (session := self.session) and not session.stopping:
                self._vetting, self._after_stop = True, self.start
                session.vet(settings)
            else:
                self.stop_then(self.start)
        self.changed.emit()

    def edit(self, name: str, text: str) -> None:
        try:
            settings = self.settings.with_text(name, text)
        except QmonError as error:
            self.failed.emit(str(error))
            self.changed.emit()
            return
        self.failed.emit(self._alarm or "")
        self.apply(replace(settings, param=()) if settings.workload != self.settings.workload else settings)

    def apply(self, settings: Settings, reload: bool = False) -> None:
        """A running acquisition takes these up, or starts anew if it cannot."""
        session, names = self.session, set(settings.differences(self.settings)) - {"force"}
        if session and not session.stopping:
            if self._vetting or names - LIVE_OPTIONS - set(TRIGGER_OPTIONS):
                self.restart(settings, "This change")
                return
            if not self._may_stop_card(session, names):
                self.changed.emit()
                return
            try:
                if names.intersection(TRIGGER_OPTIONS):
                    session.set_trigger(settings)
                if reload or names & LIVE_OPTIONS:
                    session.change(replace(settings, force=session.settings.force), reload)
            except QmonError as error:
                self.failed.emit(str(error))
                settings = self.settings
        self.settings = settings
        self.changed.emit()

    def _may_stop_card(self, session: Session, names: set[str]) -> bool:
        """A card must be stopped to be given other buffers. One yes serves for the rest of the run."""
        if self._stops_card or not (session.settings.source.startswith("py:") and names & _OF_THE_RING):
            return True
        question = "This change stops the card for a moment, and so does each later change of the ring. Data is lost."
        self._stops_card = self._ask(question, "Change it")
        return self._stops_card

    def take_advice(self, advice: Advice) -> None:
        advised = self.settings.with_options(advice.options)
        self.undo_steps.append({name: getattr(self.settings, name) for name in advised.differences(self.settings)})
        self.apply(advised)
        if self.settings != advised:
            del self.undo_steps[-1:]

    def undo(self) -> None:
        if self.undo_steps:
            self.apply(replace(self.settings, **self.undo_steps.pop()))  # type: ignore[arg-type]

    def send(self, request: RunRequest) -> None:
        if self.session:
            self.session.send(request)

    def acknowledge(self) -> None:
        self.acknowledged = self.watched.history.totals
        self.updated.emit()

    def note(self, text: str) -> None:
        try:
            path = self.watched.note(text)
        except QmonError as error:
            self.failed.emit(str(error))
        else:
            self.noticed.emit(f"The note is kept in {path}." if path else "The note is in the log, but no recording.")
        self.updated.emit()

    def tick(self) -> None:
        watched = self.watched
        messages = watched.pump()
        for message in messages:
            self._hear(message)
        if isinstance(watched, Session) and watched.alarm != self._alarm:
            self._alarm = watched.alarm
            self.failed.emit(watched.alarm or "")
            self.changed.emit()
        if messages or (self.session and self.session.silent_s > _SILENT_S):
            self.updated.emit()
        if isinstance(watched, Session) and not (watched.running or watched.saving):
            self._timer.stop()
        if watched.history.finished and (act := self._after_stop):
            self._after_stop = None
            act()

    def _hear(self, message: Message) -> None:
        match message:
            case Devices(devices):
                self.devices = devices
            case Notice(text):
                self.noticed.emit(text)
            case Refused(reason=reason) if self.path is None:
                self.failed.emit(f"The change was refused, and the run goes on. {reason}")
            case Finished(error=error) if error is not None:
                self.failed.emit(str(error))
            case RunEvent():
                self.heard.emit(message)
            case Changed():
                self.failed.emit(self._alarm or "")
        if self._vetting and isinstance(message, SettingsAccepted | Refused) and message.settings == self.settings:
            self._vetting = False
            if self.session and not self.session.stopping:
                self._after_stop = None
                if isinstance(message, SettingsAccepted):
                    self.stop_then(self.start)
        if isinstance(message, Refused) and self.session and not (self.session.stopping or self._vetting):
            self.settings = replace(self.session.settings, force=self.settings.force)
        if isinstance(message, Devices | Started | Changed | Refused | Finished):
            self.changed.emit()

    def _close_engine(self) -> None:
        if self._engine is not None:
            self._engine.close()
        self._engine = None

    def close(self) -> None:
        self._timer.stop()
        self._after_stop = None
        self.watched.close()
        self._close_engine()
