"""A station: owns the state of one run at a time, and carries out its clients' commands."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, singledispatchmethod
from pathlib import Path

from qmon.analysis.status import status, unanswered
from qmon.model.crash_log import unexpected
from qmon.model.errors import BadInput, Failure, QmonError
from qmon.model.heap import return_freed_memory
from qmon.model.losses import Place
from qmon.model.messages import (
    Change,
    DeviceInfo,
    Devices,
    Done,
    ListDevices,
    Message,
    Notice,
    Private,
    RunRequest,
    Vet,
)
from qmon.model.notices import NoticeKind, Subsystem
from qmon.model.processing import FetchTable, TableValues
from qmon.model.results.reading import Release
from qmon.model.settings import LIVE_OPTIONS, TRIGGER_OPTIONS, Settings
from qmon.model.source_kinds import kind_of
from qmon.station.alarm_command import AlarmCommand
from qmon.station.alarms import Alarms
from qmon.station.engines import Engine, start_engine
from qmon.station.handover import Handover, HandoverFile
from qmon.station.link import protocol
from qmon.station.link.protocol import Answer, Glance, Insights, StationState
from qmon.station.machine.witness import Witness
from qmon.station.observers import Job
from qmon.station.permissions import check_change, check_next_run
from qmon.station.session import Session
from qmon.workloads.file import python_files

STEP_S = 0.03
_IDLE_STEP_S = 0.4
_SILENT_S = 1.5
_MAX_WAITING = 1000
_EXPLAINED_EPISODES = 16
_TREND_NS = 60_000_000_000
_TREND_POINTS = 60

Reply = Callable[[Answer], None]


@dataclass(slots=True)
class _NextRun:
    """A run that starts once the engine has accepted its settings and the present run has drained."""

    settings: Settings
    reply: Reply
    cleared: tuple[str, ...]
    deferred: list[tuple[protocol.SetOptions, Reply]] = field(default_factory=list)  # changes that arrived meanwhile


class Station:
    """Owns the engine process, and a session and alarms for each run. A `Server` calls it from one thread.

    Each command has a handler below, which returns the answer, or None if it calls `reply` later.
    """

    def __init__(
        self, settings: Settings, name: str, single_run: bool, engine: Engine | None = None, is_scripted: bool = False
    ) -> None:
        """Raises BadInput for invalid settings. With `single_run`, the station ends when its first run ends."""
        self.name = name
        self.single_run = single_run
        self.run_number = 0
        self.ended = False
        self.window_pids: set[int] = set()  # of the attached windows on this computer
        self._folder = str(Path.cwd())
        self._python_files = python_files(settings.workload)  # the only ones that it will ever run
        self._engine = engine or start_engine(settings.engine)
        self._devices: tuple[DeviceInfo, ...] = ()
        self._is_ending = False
        self._is_kept = False
        self._is_scripted = is_scripted
        self._next_run: _NextRun | None = None
        self._awaiting_end: list[Reply] = []
        try:
            self._start(settings)
        except QmonError:
            self._engine.kill("The run did not start.")
            self._engine.close()
            raise
        self._handover_file = HandoverFile(name) if settings.name and settings.engine != "thread" else None
        if self._handover_file:
            self._take_over(self._handover_file.read())

    def _take_over(self, handover: Handover) -> None:
        for notice in handover.notices():
            self.session.tell(notice)

    def _start(self, settings: Settings, cleared: tuple[str, ...] = ()) -> None:
        if not self._engine.alive:
            self._engine.close()
            self._engine = start_engine(settings.engine)
        if not self._devices:
            self._engine.send(ListDevices())
        session = Session(
            settings, self._engine, waits_to_play=self._is_scripted, follows=self.run_number > 0, cleared=cleared
        )
        self.session = session
        self._witness = Witness(session.history, session.tell, self._engine.pid)
        self._alarm_command = AlarmCommand(settings.on_alarm or "", session.tell)
        self._alarms = Alarms(self._alarm_command, self.name, session.history)
        self._is_live = kind_of(settings.source).is_live
        self.run_number += 1

    @property
    def outlives_windows(self) -> bool:
        is_lasting = self.single_run or self._is_kept or (self._is_live and not self._is_scripted)
        is_running = self.session.running or self._next_run is not None
        return is_running and is_lasting and self._engine.kind != "thread"

    @property
    def _is_closing(self) -> bool:
        """Whether the run has ended, but its files are still closing or its alarms still running."""
        return not self.session.running and (self._alarm_command.busy or self.session.saving)

    @property
    def _is_idle(self) -> bool:
        """Whether nothing will happen after a run until a client asks."""
        return not (self.single_run or self._is_ending or self._is_closing or self._next_run)

    def pump(self) -> list[Message]:
        """Waits briefly for news, or until `wake` is called."""
        session = self.session
        messages = session.pump(STEP_S)
        if not (messages or session.running):
            self._engine.inbox.pause(_IDLE_STEP_S if self._is_idle else STEP_S)
        for message in messages:
            if isinstance(message, Devices):
                self._devices = message.devices
        if self._handover_file:
            self._handover_file.update(session.history, self._is_live)
        jobs: list[Job] = [(Subsystem.EVIDENCE, lambda: self._witness.update(self.window_pids))]
        if session.settings.on_alarm:
            jobs.append((Subsystem.ALARMS, self._alarms.update))
        if not messages or any(not isinstance(one, Done | Private) for one in messages):
            session.observers.run(jobs)
        if not (messages or session.running or self._is_closing or self.ended):
            self._after_run()
        return messages

    def wake(self) -> None:
        """From any thread."""
        self._engine.inbox.wake()

    def _after_run(self) -> None:
        if self._is_ending or self.single_run:
            self._close_run()
            self.ended = True
            for reply in self._awaiting_end:
                reply(Answer())
        elif self._next_run:
            self._start_next(self._next_run)

    # Commands

    def obey(self, command: protocol.Command, reply: Reply) -> None:
        """`reply` is called once: when the command has taken effect, or has failed."""
        answer: Answer | None
        try:
            if self.ended and not isinstance(command, protocol.EndStation | protocol.Ping):
                raise Failure(f"The station {self.name} has ended.")
            answer = self._carry_out(command, reply)
        except QmonError as error:
            answer = Answer(error)
        except Exception as error:  # a faulty command must not end the run
            answer = Answer(unexpected("The command", error))
        if answer:
            reply(answer)

    @singledispatchmethod
    def _carry_out(self, command: object, reply: Reply) -> Answer | None:
        raise BadInput("The station does not know this command. Use the same release of qmon for both.")

    @_carry_out.register
    def _forward(self, request: RunRequest, reply: Reply) -> Answer | None:
        if isinstance(request, Change | Vet):
            raise BadInput("Settings reach the engine only through the station's own commands.")
        self._ask_engine(request, reply)
        return None

    @_carry_out.register
    def _set_options(self, command: protocol.SetOptions, reply: Reply) -> Answer | None:
        if self._next_run:
            self._next_run.deferred.append((command, reply))
            return None
        self._check_running()
        present = self.session.settings
        wanted = command.changes.applied_to(present)
        check_change(present, wanted, self._python_files)
        if command.changes.names.intersection(TRIGGER_OPTIONS):
            self.session.set_trigger(wanted)
        changes = command.changes.only(LIVE_OPTIONS)
        if not (changes.paths or command.reload):
            return Answer(settings=self.session.settings)
        self._ask_engine(Change(changes, command.reload), reply)
        return None

    @_carry_out.register
    def _start_run(self, command: protocol.StartRun, reply: Reply) -> Answer | None:
        session = self.session
        check_next_run(session.settings, command.settings, self._python_files)
        if self.single_run:
            raise BadInput(f"That change needs a new run, and qmon run has only one. Restart {self.name} with it.")
        if self._is_ending:
            raise BadInput(f"The station {self.name} is ending.")
        self._cancel_next_run(Answer(Failure("A later request replaced this one."), is_superseded=True))
        self._next_run = _NextRun(command.settings, reply, command.cleared)
        if session.running and not session.stopping and session.history.setup:
            session.send(Vet(command.settings), partial(self._vetted, self._next_run))
        else:
            self._drain()
        return None

    @_carry_out.register
    def _ping(self, command: protocol.Ping, reply: Reply) -> Answer | None:
        return Answer()

    @_carry_out.register
    def _stop_run(self, command: protocol.StopRun, reply: Reply) -> Answer | None:
        self.stop(command.drains)
        return Answer()

    @_carry_out.register
    def _end_station(self, command: protocol.EndStation, reply: Reply) -> Answer | None:
        if self.ended:
            return Answer()
        self.end()
        self._alarm_command.hurry()
        self._awaiting_end.append(reply)
        return None

    @_carry_out.register
    def _keep_running(self, command: protocol.KeepRunning, reply: Reply) -> Answer | None:
        self._is_kept = True
        return Answer()

    @_carry_out.register
    def _record(self, command: protocol.Record, reply: Reply) -> Answer | None:
        if command.path is not None:
            self.session.start_recording(command.path, force=command.replaces)
            return Answer()
        recording = self.session.recording
        if failure := self.session.stop_recording():
            raise Failure(failure)
        return Answer(text=f"Saved {recording}." if recording else "")

    @_carry_out.register
    def _add_note(self, command: protocol.AddNote, reply: Reply) -> Answer | None:
        if recording := self.session.note(command.text[: protocol.MAX_NOTE]):
            return Answer(text=f"The note is kept in {recording}.")
        return Answer(text="The note is in the event log only, because nothing is being recorded.")

    @_carry_out.register
    def _acknowledge(self, command: protocol.Acknowledge, reply: Reply) -> Answer | None:
        history = self.session.history
        if history.account.needs_acknowledgement:
            is_overrun = any(kind.place == Place.RING for kind in history.account.new_losses)
            records = history.totals.ledger.lost if is_overrun else 0
            self.session.tell(Notice.of(NoticeKind.ACKNOWLEDGED, records=records))
        return Answer()

    def _check_running(self) -> None:
        if not self.session.running:
            raise BadInput(f"The run of {self.name} has ended.")
        if self.session.stopping:
            raise BadInput(f"The run of {self.name} is ending.")
        if self.session.unanswered >= _MAX_WAITING:
            raise Failure(f"{_MAX_WAITING:,} requests are already waiting for the engine. Try again later.")

    def _ask_engine(self, request: RunRequest, reply: Reply) -> None:
        if not (isinstance(request, Release) and self.session.running):
            self._check_running()

        def answer(done: Done) -> None:
            settings = self.session.settings if isinstance(request, Change) else None
            table = self.session.history.latest_event(TableValues) if isinstance(request, FetchTable) else None
            values = table.values if table and not done.error else None
            reply(Answer(done.error, first_record=done.first_record, settings=settings, values=values))

        self.session.send(request, answer)

    # Stopping and restarting

    def _drain(self) -> None:
        if self.session.running and not self.session.stopping:
            self.session.stop()

    def stop(self, drains: bool = True) -> None:
        self._cancel_next_run(Answer(Failure("The run was stopped before it could start."), is_superseded=True))
        self._drain()
        if not drains:
            self._alarm_command.hurry()
            if self.session.running:
                self.session.stop()

    def end(self) -> None:
        """Drain the run. `ended` becomes true once it has finished."""
        self._is_ending = True
        self.stop()

    def _vetted(self, next_run: _NextRun, done: Done) -> None:
        if next_run is not self._next_run:
            return
        if done.error and self.session.running:
            self._cancel_next_run(Answer(done.error))
        else:
            self._drain()

    def _cancel_next_run(self, answer: Answer) -> None:
        if next_run := self._next_run:
            self._settle(next_run, answer)

    def _settle(self, next_run: _NextRun, answer: Answer) -> None:
        self._next_run = None
        next_run.reply(answer)
        for command, reply in next_run.deferred:
            self.obey(command, reply)

    def _start_next(self, next_run: _NextRun) -> None:
        last = self.session
        was_live = self._is_live
        self._close_run()
        try:
            self._start(next_run.settings, next_run.cleared)
        except QmonError as error:
            self._settle(next_run, Answer(error))
            return
        self._is_kept = False
        self._take_over(Handover.of(last.history, was_live))
        if last.recorded and not next_run.settings.record:
            self.session.tell(Notice(f"This run is not being recorded: {last.recorded} ended with the last one."))
        self._settle(next_run, Answer())
        del last
        return_freed_memory()

    # What clients see

    def state(self, windows: int, shown: bool) -> StationState:
        session = self.session
        return StationState(
            name=self.name,
            pid=os.getpid(),
            folder=self._folder,
            single_run=self.single_run,
            run=self.run_number,
            settings=session.settings,
            running=session.running,
            has_started=session.history.setup is not None,
            awaits_source=bool(session.history.account.awaited and not session.history.setup),
            error=session.history.finished.error if session.history.finished else None,
            stopping=session.stopping,
            restarting=self._next_run is not None,
            saving=self._is_closing,
            ended=self.ended,
            live=self._is_live,
            outlives_windows=self.outlives_windows,
            windows=windows,
            shown=shown,
            devices=self._devices,
            recording=str(session.recording) if session.recording else None,
            recorded=str(session.recorded) if session.recorded else None,
            triggered_ns=session.triggered_ns,
            silent_s=self._silent_s,
        )

    @property
    def _silent_s(self) -> int:
        return round(self.session.silent_s) if self.session.silent_s > _SILENT_S else 0

    def insights(self) -> Insights:
        analyst = self.session.analyst
        episodes = self.session.history.episodes.all[-_EXPLAINED_EPISODES:]
        return Insights(
            analyst.current, analyst.overall, {one.start_ns: (one.cause, one.explanation) for one in episodes}
        )

    def glance(self) -> Glance:
        history = self.session.history
        now = status(history)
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
        self._alarm_command.wait()
        self.session.close()

    def close(self) -> None:
        self._close_run()
        self._engine.close()
