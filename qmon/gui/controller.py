"""What the window is watching, and the operator's intents turned into runs and changes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from qmon.analysis.advice import Advice
from qmon.analysis.history import History
from qmon.analysis.status import State, Status, status
from qmon.control.engines import Engine, start_engine
from qmon.control.session import Session
from qmon.control.still import Still
from qmon.control.trigger import TRIGGER_OPTIONS
from qmon.control.watched import Watched
from qmon.model.errors import QmonError
from qmon.model.messages import (
    Changed,
    DeviceInfo,
    Devices,
    Finished,
    ListDevices,
    Message,
    Note,
    Notice,
    Refused,
    Started,
    Totals,
)
from qmon.model.settings import LIVE_OPTIONS, Settings

_FRAME_MS = 15
_SILENT_S = 1.5


class Controller(QObject):
    replaced = Signal()  # another run or trace is being watched
    changed = Signal()  # the settings, the devices, or whether it runs
    updated = Signal()  # the history
    failed = Signal(str)
    noticed = Signal(str)

    def __init__(self, settings: Settings, ask: Callable[[str, str], bool]) -> None:
        super().__init__()
        self.settings, self._ask = settings, ask
        self.watched: Watched = Still(History())
        self.experimenting = False  # an experiment has the device, so no run may start
        self.path: Path | None = None  # of an opened trace
        self.devices: tuple[DeviceInfo, ...] = ()
        self.acknowledged = Totals()
        self.undo_steps: list[dict[str, object]] = []
        self._engine: Engine | None = None
        self._after_stop: Callable[[], object] | None = None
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

    def watch(self, watched: Watched, path: Path | None = None) -> None:
        self.watched.close()
        self.watched, self.path, self.acknowledged, self._alarm = watched, path, Totals(), None
        if isinstance(watched, Session):
            self._engine = watched.engine
        self._timer.start()
        self.replaced.emit()
        self.changed.emit()

    def start(self) -> None:
        if self.experimenting:
            return
        settings = self.settings
        taken = [Path(name).expanduser() for name in (settings.output, settings.record) if name]
        if not settings.force and (taken := [path for path in taken if path.is_file() and path.stat().st_size]):
            if not self._ask(f"Starting would replace {' and '.join(map(str, taken))}.", "Replace"):
                self.changed.emit()
                return
            settings = replace(settings, force=True)
        self.watched.close()
        if self._engine is None or not self._engine.alive or self._engine.kind != settings.engine:
            self._close_engine()
            self._engine = start_engine(settings.engine)
        try:
            if not self.devices:
                self._engine.send(ListDevices())
            self.watch(Session(settings, self._engine))
        except QmonError as error:
            self.failed.emit(str(error))
            self.changed.emit()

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
        if setup.source.kind == "LIVE":
            return self._ask(
                f"{what} stops the live acquisition from {setup.source.name}. What it sends meanwhile is lost.",
                "Stop acquiring",
            )
        if written := session.recording or setup.settings.output:
            return self._ask(f"{what} stops the run that is being written to {written}.", "Stop the run")
        return True

    def stop_then(self, act: Callable[[], object]) -> None:
        if (session := self.session) is None:
            act()
            return
        self._after_stop = act
        if not session.stopping:
            session.stop()
        self.changed.emit()

    def restart(self, settings: Settings, what: str) -> None:
        if self.may_interrupt(what):
            self.settings = settings
            self.undo_steps.clear()
            self.stop_then(self.start)
        self.changed.emit()

    def edit(self, name: str, text: str) -> None:
        try:
            settings = self.settings.with_text(name, text)
        except QmonError as error:
            self.failed.emit(str(error))
            self.changed.emit()
            return
        self.apply(replace(settings, param=()) if settings.workload != self.settings.workload else settings)

    def apply(self, settings: Settings, reload: bool = False) -> None:
        """A running acquisition takes these up, or starts anew if it cannot."""
        session, names = self.session, set(settings.differences(self.settings)) - {"force"}
        if session and not session.stopping:
            if names - LIVE_OPTIONS - set(TRIGGER_OPTIONS):
                self.restart(settings, "This change")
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

    def take_advice(self, advice: Advice) -> None:
        advised = self.settings.with_options(advice.options)
        self.undo_steps.append({name: getattr(self.settings, name) for name in advised.differences(self.settings)})
        self.apply(advised)

    def undo(self) -> None:
        if self.undo_steps:
            self.apply(replace(self.settings, **self.undo_steps.pop()))  # type: ignore[arg-type]

    def acknowledge(self) -> None:
        self.acknowledged = self.watched.history.totals
        self.updated.emit()

    def note(self, text: str) -> None:
        note = Note(self.watched.history.now_ns, text)
        if self.session:
            self.session.tell(note)
        else:
            self.watched.history.add(note)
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
            case Changed():
                self.failed.emit(self._alarm or "")
        if isinstance(message, Refused) and self.session and not self.session.stopping:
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
