"""A station: hosts one run at a time, and carries out its clients' commands."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qmon.analysis.status import status, unanswered
from qmon.model.crash_log import unexpected
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.messages import (
    Changed,
    DeviceInfo,
    Devices,
    Finished,
    ListDevices,
    Message,
    Notice,
    Refused,
    RunRequest,
    SettingsAccepted,
    Totals,
)
from qmon.model.settings import LIVE_OPTIONS, OPTIONS, Settings, find_option
from qmon.model.source_kinds import names_a_file
from qmon.model.units import counted
from qmon.station.alarms import Alarms
from qmon.station.engines import Engine, start_engine
from qmon.station.link import protocol
from qmon.station.link.protocol import Answer, Findings, Glance, StationState
from qmon.station.machine.witness import Witness
from qmon.station.permissions import fixed_options
from qmon.station.session import Session
from qmon.station.trigger import TRIGGER_OPTIONS

_STEP_S = 0.03
_SILENT_S = 1.5
_MAX_WAITING = 1000
_EXPLAINED_EPISODES = 16
_TREND_NS = 60_000_000_000
_TREND_POINTS = 60

Reply = Callable[[Answer], None]


@dataclass(frozen=True, slots=True)
class _Waiting:
    """A request that the engine has yet to accept or refuse."""

    settings: Settings
    vets: bool
    reply: Reply


def _checked(name: str, value: Any) -> Any:
    """Validate a client's value against the same limits as a typed one."""
    option = find_option(name)
    if value == getattr(Settings(), option.name):
        return value
    try:
        return option.parse(option.kind.show(value))
    except (TypeError, ValueError):
        raise BadInput(f"{option.key} cannot be {value!r:.60}. Give {option.kind.wanted}.") from None


def _keys(names: set[str]) -> str:
    return " and ".join(sorted(OPTIONS[name].key for name in names))


class Station:
    """Owns the engine process, and a session and alarms for each run. A `Server` calls it from one thread."""

    def __init__(self, settings: Settings, name: str, single_run: bool, engine: Engine | None = None) -> None:
        """Raises BadInput for invalid settings. With `single_run`, the station ends when its first run ends."""
        self.name, self.single_run = name, single_run
        self.run, self.ended = 0, False
        self.window_pids: set[int] = set()  # of the attached windows on this computer
        self._folder = str(Path.cwd())
        self._engine = engine or start_engine(settings.engine)
        self._devices: tuple[DeviceInfo, ...] = ()
        self._ending, self._kept = False, False
        self._waiting: list[_Waiting] = []
        self._awaiting_end: list[Reply] = []
        try:
            self._start(settings)
        except QmonError:
            self._engine.kill("The run did not start.")
            self._engine.close()
            raise

    def _start(self, settings: Settings) -> None:
        if not self._engine.alive:
            self._engine.close()
            self._engine = start_engine(settings.engine)
        if not self._devices:
            self._engine.send(ListDevices())
        session = self.session = Session(settings, self._engine)
        self._alarms = Alarms(settings.on_alarm, self.name, session.history, session.tell)
        self._witness = Witness(session.history, session.tell, self._engine.pid)
        self.acknowledged = Totals()
        self.run += 1

    @property
    def live(self) -> bool:
        """Whether the source is live. Until the engine reports, anything but a simulator or a file counts as live."""
        if setup := self.session.history.setup:
            return setup.source.kind == "LIVE"
        source = self.session.settings.source
        return not (source.partition(":")[0] == "sim" or (names_a_file(source) and Path(source).expanduser().is_file()))

    @property
    def outlives_windows(self) -> bool:
        is_lasting = self.single_run or self.live or self._kept
        return self.session.running and is_lasting and self._engine.kind != "thread"

    @property
    def _saving(self) -> bool:
        session = self.session
        return not session.running and (self._alarms.busy or session.saving)

    def pump(self) -> list[Message]:
        session = self.session
        messages = session.pump(_STEP_S)
        if not (messages or session.running):
            time.sleep(_STEP_S)
        for message in messages:
            self._handle(message)
        self._witness.update(self.window_pids)
        self._alarms.update(session.alarm)
        if (self._ending or self.single_run) and not (session.running or self._saving or self.ended):
            self._close_run()
            self.ended = True
            for reply in self._awaiting_end:
                reply(Answer())
        return messages

    def _handle(self, message: Message) -> None:
        match message:
            case Devices(devices):
                self._devices = devices
            case Changed(setup=setup):
                self._settle(setup.settings, Answer(), vets=False)
            case SettingsAccepted(settings):
                self._settle(settings, Answer(), vets=True)
            case Refused(settings=settings, reason=reason):
                for vets in (False, True):
                    self._settle(
                        settings, Answer(BadInput(f"The change was refused, and the run goes on. {reason}")), vets
                    )
            case Finished():
                waiting, self._waiting = self._waiting, []
                for one in waiting:
                    one.reply(Answer(None if one.vets else Failure("The run ended before the change was made.")))

    def _settle(self, settings: Settings, answer: Answer, vets: bool) -> None:
        """Answer this request and all earlier ones. The engine skips a request that a later one includes."""
        for at, one in enumerate(self._waiting):
            if one.vets == vets and not set(one.settings.differences(settings)) - set(TRIGGER_OPTIONS):
                settled, self._waiting = self._waiting[: at + 1], self._waiting[at + 1 :]
                skipped = Answer(Failure("Another change came first. Try again."))
                for earlier in settled:
                    earlier.reply(answer if earlier is one or not (vets or earlier.vets) else skipped)
                return

    def obey(self, command: object, reply: Reply) -> None:
        """`reply` is called once, now or in a later `pump`."""
        try:
            if (text := self._carry_out(command, reply)) is not None:
                reply(Answer(text=text))
        except QmonError as error:
            reply(Answer(error))
        except Exception as error:  # a faulty command must not end the run
            reply(Answer(unexpected("The command", error)))

    def _carry_out(self, command: object, reply: Reply) -> str | None:
        """Returns the reply text, or None if the reply will come later."""
        session = self.session
        match command:
            case protocol.EndStation():
                self.end()
                if not self.ended:
                    self._awaiting_end.append(reply)
                    return None
            case _ if self.ended:
                raise Failure(f"The station {self.name} has ended.")
            case protocol.StartRun(Settings() as settings):
                self._start_next(self._allowed(settings))
            case protocol.VetRun(Settings() as settings):
                settings = self._allowed(settings)
                if session.running and not session.stopping:
                    session.vet(settings)
                    self._waiting.append(_Waiting(settings, True, reply))
                    return None
            case protocol.SetOptions(dict(values), reload, tuple(tables)):
                return self._set(values, bool(reload), tuple(map(str, tables)), reply)
            case protocol.StopRun(drains):
                self.stop(drains)
            case protocol.KeepRunning():
                self._kept = True
            case protocol.Record(str(path), replaces):
                session.start_recording(path, force=bool(replaces))
            case protocol.Record(None):
                recording = session.recording
                session.stop_recording()
                return f"Saved {recording}." if recording and not session.alarm else ""
            case protocol.AddNote(str(text)):
                kept = session.note(text[: protocol.MAX_NOTE])
                return (
                    f"The note is kept in {kept}."
                    if kept
                    else "The note is in the event log only, because nothing is being recorded."
                )
            case protocol.Acknowledge():
                totals = session.history.totals
                if session.running and (lost := totals.ledger.lost) > self.acknowledged.ledger.lost:
                    session.tell(Notice(f"The overrun was acknowledged, with {counted(lost, 'record')} lost so far."))
                self.acknowledged = totals
            case RunRequest():
                self._check_running()
                session.send(command)
            case _:
                raise BadInput("The station does not know this command. Use the same release of qmon for both.")
        return ""

    def _check_running(self) -> None:
        if not self.session.running or self.session.stopping:
            raise BadInput(f"The run of {self.name} {'is ending' if self.session.running else 'has ended'}.")
        if len(self._waiting) >= _MAX_WAITING:
            raise Failure(f"{_MAX_WAITING:,} changes are already waiting for the engine. Try again later.")

    def _refuse_fixed(self, settings: Settings) -> None:
        if names := fixed_options(self.session.settings, settings):
            raise BadInput(f"No client can set {_keys(names)} to that on a station. Start another station with it.")

    def _allowed(self, settings: Settings) -> Settings:
        """A client's settings for a new run."""
        settings = Settings(**{name: _checked(name, getattr(settings, name)) for name in OPTIONS})
        self._refuse_fixed(settings)
        if self.single_run:
            raise BadInput(f"That change needs a new run, and qmon run has only one. Restart {self.name} with it.")
        return settings

    def _start_next(self, settings: Settings) -> None:
        last, acknowledged = self.session, self.acknowledged
        if last.running or self._saving or self._ending:
            raise BadInput(f"The last run of {self.name} has not ended yet.")
        self._close_run()
        self._start(settings)
        self._kept = False
        # Carry warnings over from the previous run, so that a restart does not hide them.
        words = []
        if (lost := last.history.totals.ledger.lost) > acknowledged.ledger.lost:
            words.append(f"The run before this one lost {counted(lost, 'record')}.")
        if last.recorded and not settings.record:
            words.append(f"This run is not being recorded: {last.recorded} ended with the last one.")
        if words:
            self.session.tell(Notice(" ".join(words)))

    def _set(self, values: dict[Any, Any], reload: bool, tables: tuple[str, ...], reply: Reply) -> str | None:
        session = self.session
        checked = {find_option(str(name)).name: _checked(str(name), value) for name, value in values.items()}
        settings = replace(session.settings, **checked)
        self._refuse_fixed(settings)
        self._check_running()
        names = set(settings.differences(session.settings))
        if fixed := names - LIVE_OPTIONS - set(TRIGGER_OPTIONS):
            raise BadInput(f"{_keys(fixed)} cannot change during a run. Start another run with it.")
        if names.intersection(TRIGGER_OPTIONS):
            session.set_trigger(settings)
        # While an earlier change is pending, even unchanged values are not in force yet.
        if not (reload or tables or names & LIVE_OPTIONS or any(not one.vets for one in self._waiting)):
            return ""
        session.change(settings, reload, tables)
        self._waiting.append(_Waiting(settings, False, reply))
        return None

    def stop(self, drains: bool = True) -> None:
        session = self.session
        if session.running and not session.stopping:
            session.stop()
        if session.running and not drains:
            session.stop()

    def end(self) -> None:
        """Drain the run. `ended` becomes true once it has finished."""
        self._ending = True
        self.stop()

    def state(self, windows: int, shown: bool) -> StationState:
        session = self.session
        return StationState(
            name=self.name,
            pid=os.getpid(),
            folder=self._folder,
            single_run=self.single_run,
            run=self.run,
            settings=session.settings,
            running=session.running,
            stopping=session.stopping,
            saving=self._saving,
            ended=self.ended,
            live=self.live,
            outlives_windows=self.outlives_windows,
            windows=windows,
            shown=shown,
            devices=self._devices,
            acknowledged=self.acknowledged,
            recording=str(session.recording) if session.recording else None,
            recorded=str(session.recorded) if session.recorded else None,
            alarm=session.alarm,
            triggered_ns=session.triggered_ns,
            silent_s=self._silent_s,
        )

    @property
    def _silent_s(self) -> int:
        return round(self.session.silent_s) if self.session.silent_s > _SILENT_S else 0

    def findings(self) -> Findings:
        analyst, episodes = self.session.analyst, self.session.history.episodes.all[-_EXPLAINED_EPISODES:]
        return Findings(analyst.current, analyst.overall, {one.start_ns: one.explanation for one in episodes})

    def glance(self) -> Glance:
        history = self.session.history
        now = status(history, self.acknowledged)
        trend = history.trends.series(max(0, history.now_ns - _TREND_NS), history.now_ns, _TREND_POINTS)
        return Glance(
            status=unanswered(now, self._silent_s) if self._silent_s else now,
            title=history.title,
            device=history.setup.device if history.setup else None,
            duration_s=history.now_ns / 1e9,
            trend_per_s=tuple(trend.processed_per_s.tolist()),
            trend_lost=tuple(trend.lost.tolist()),
        )

    def _close_run(self) -> None:
        self._witness.close()
        self._alarms.close()
        self.session.close()

    def close(self) -> None:
        self._close_run()
        self._engine.close()
