"""Starting, stopping and restarting runs, and changing their settings, on the operator's behalf."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qmon.analysis.advice.advice import Advice
from qmon.analysis.run_view import RunView
from qmon.analysis.saving import current_saving
from qmon.analysis.status import State, Status
from qmon.client.link import Address
from qmon.client.views.attached import StationView
from qmon.gui.stations.follower import Follower
from qmon.model.errors import QmonError
from qmon.model.messages import Finished, Message, Refused
from qmon.model.processing import ReplaceTable, TableStatus
from qmon.model.settings import LIVE_OPTIONS, Settings
from qmon.model.units import exact_number
from qmon.station.link import protocol
from qmon.station.link.protocol import Answer
from qmon.station.permissions import fixed_options
from qmon.station.trigger import TRIGGER_OPTIONS
from qmon.workloads.file import BUILT_IN, Spec, load_workload, with_valid_parameters

_RING_OPTIONS = {"buffers", "batch", "memory"}


class Controller(Follower):
    """Turns the operator's actions into commands, and asks first if one would lose data or replace a file.

    A change that needs a new run has three steps: the engine checks the new settings, the old run drains, and the
    new run starts. The operator may make further changes during any of them.
    """

    def __init__(
        self, settings: Settings, ask: Callable[[str, str], bool], choose: Callable[[str, Sequence[str]], str | None]
    ) -> None:
        super().__init__(settings, choose)
        self.ask = ask
        self.experimenting = False  # an experiment is using the device, so no run may start
        self.undo_steps: list[dict[str, object]] = []
        self._checking: Settings | None = None  # the engine is checking these for a restart
        self._after_stop: Callable[[], object] | None = None  # called when the run has drained
        self._starting: Settings | None = None  # the station has been asked to start a run with these
        self._may_pause_card = False
        self._dropped_tables: list[str] = []  # captures that ended with their run, to announce in the next one
        self._dropped_parameters: list[tuple[str, float]] = []  # values that the starting run's workload cannot take

    @property
    def _is_restarting(self) -> bool:
        return bool(self._after_stop or self._starting)

    @property
    def captured_tables(self) -> list[str]:
        """The tables of the run whose values come from a capture, and are in no file."""
        history = self.watched.history
        if not (history.setup and isinstance(status := history.latest.get(TableStatus), TableStatus)):
            return []
        files = dict(history.setup.settings.table)
        return [name for name, origin in status.origins.items() if origin and name not in files]

    @property
    def pending_options(self) -> list[str]:
        """The options whose new values the running engine has yet to apply or refuse."""
        if not (self.session and self._unanswered_commands and (setup := self.watched.history.setup)):
            return []
        return [name for name in self.settings.differences(setup.settings) if name in LIVE_OPTIONS]

    def workload_spec(self) -> Spec | None:
        """What the workload's file declares, for panels that have no plan to show. None if it cannot be read here."""
        if self.settings.workload in BUILT_IN or not self.remote:
            with suppress(QmonError):
                return load_workload(self.settings.workload).spec
        return None

    def status(self) -> Status:
        status = super().status()
        if self.experimenting and status.state == State.STOPPED:
            return replace(status, reason="Doctor, Compare or Tune is using the device.")
        return status

    def _replace(self, watched: RunView, station: StationView | None, path: Path | None) -> None:
        self._starting = None
        self._cancel_restart()
        super()._replace(watched, station, path)

    def _cancel_restart(self) -> None:
        """An experiment that is waiting for the run to stop still goes ahead."""
        self._checking = None
        if not self.experimenting:
            self._after_stop = None

    def _begin_run(self) -> None:
        self._checking = None
        self._may_pause_card = False
        self.undo_steps.clear()
        super()._begin_run()
        if self.session and self.state and not self.watched.history.finished:
            self._announce_defaults()

    def _announce_defaults(self) -> None:
        words = [
            f"The captured table {name} ended with the last run, so this run uses its default. "
            "To keep a capture, press Save… in the Tables panel."
            for name in self._dropped_tables
            if name not in dict(self.settings.table)
        ]
        words += (
            f"The workload does not accept {name}={exact_number(value)}, so this run starts without that value."
            for name, value in self._dropped_parameters
        )
        self._dropped_tables, self._dropped_parameters = [], []
        if words:
            self.failed.emit("\n".join(filter(None, [self._alarm, *words])))

    def attach(self, address: Address) -> None:
        self._dropped_tables, self._dropped_parameters = [], []
        super().attach(address)

    def _relay(self, message: Message) -> None:
        super()._relay(message)
        if not (self.station and (setup := self.watched.history.setup)):
            return
        match message:
            case Finished():
                self._dropped_tables = self.captured_tables
            # A request about a table is answered before the engine has tried it, so the answer cannot report this.
            case Refused(_, settings, reason) if set(settings.differences(setup.settings)) <= {"table"}:
                self.failed.emit(f"The change was refused, and the run goes on. {reason}")

    def tick(self) -> None:
        super().tick()
        if self._starting and not self._unanswered_commands:
            self._catch_up(self._starting)
        if (act := self._after_stop) and not (self.visits.leaving or (self.station and self.station.busy)):
            self._after_stop = None
            act()

    def _request_change(
        self, command: protocol.SetOptions | protocol.VetRun, then: Callable[[Answer], object] | None = None
    ) -> None:
        """A later restart supersedes this change, because its settings include every earlier change."""
        self._command(command, then, lambda: self._checking is not None and command != protocol.VetRun(self._checking))

    def _return_to_run(self) -> bool:
        """If a file is shown while a station is running, show that station again."""
        if self.station is None and self.last_station and self.last_station.running:
            self.show(self.last_station)
            return True
        return False

    def start(self, then: Callable[[], object] = lambda: None) -> None:
        if self.experimenting or self._return_to_run() or not self._check_control():
            return
        if self._starting:
            then()
            return
        settings = self._with_consent(self._with_valid_parameters())
        station = self.last_station
        self._dropped_parameters = [pair for pair in self.settings.param if settings and pair not in settings.param]
        if settings is None:
            self.changed.emit()
        elif station and station.state and not (station.absent or fixed_options(station.state.settings, settings)):
            self.show(station)
            self.settings = self._starting = replace(settings, force=self.settings.force)
            self._command(protocol.StartRun(settings))
            then()
        elif station and station.address.host:
            self.failed.emit(f"These settings need a new station. Start one on {station.address.host}.")
        elif station and not station.absent:  # the old station must first release its name and the device
            station.ask(protocol.EndStation(), lambda _: self._launch(settings, then))
        else:
            self._launch(settings, then)

    def _with_consent(self, settings: Settings) -> Settings | None:
        question = f"Close {self.path and self.path.name}, and start a new run with the source {settings.source}?"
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
        """Drop parameter values that an edit of the workload has made invalid. The engine reports other errors."""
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
        """Describe the run if stopping it has a cost. Empty for a simulator or replay that writes no file."""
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
            return self.ask(f"{what} stops {stake}. Data that arrives while it is stopped is lost.", "Stop acquiring")
        return self.ask(f"{what} stops {stake}.", "Stop the run")

    def stop_then(self, act: Callable[[], object]) -> None:
        if self.station and self.station.busy:
            self._after_stop = act
            self._command(protocol.StopRun())
        else:
            act()

    def restart(self, settings: Settings, what: str) -> None:
        """The current run is stopped only after the engine has accepted the new settings."""
        self._return_to_run()
        state = self.state if self.session else None
        if self._check_control() and (self._checking or (state and state.single_run) or self.may_interrupt(what)):
            self.settings = settings
            replaceable = not (self.remote or (state and state.single_run))
            if not self.session or (state and replaceable and fixed_options(state.settings, settings)):
                self._checking = None
                self.stop_then(self.start)
            else:
                self._checking = settings
                self._request_change(protocol.VetRun(settings), lambda answer: self._checked(settings, answer))
        self.changed.emit()

    def _checked(self, settings: Settings, answer: Answer) -> None:
        if self._checking is settings:
            self._checking = None
            if answer.error is None:
                self.stop_then(self.start)

    def _catch_up(self, started: Settings) -> None:
        """Apply the changes that were made while the station was starting the run."""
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
        """Change the running acquisition, or restart it if the change needs a new run."""
        if not self._check_control():
            return
        session, names = self.session, set(settings.differences(self.settings)) - {"force"}
        if session and not (session.stopping or self._after_stop):
            if self._checking or names - LIVE_OPTIONS - set(TRIGGER_OPTIONS):
                self.restart(settings, "This change")
                return
            if not self._confirm_card_pause(names):
                settings = self.settings
            elif names or reload:
                self.failed.emit(self._alarm)
                self._request_change(protocol.SetOptions({name: getattr(settings, name) for name in names}, reload))
        self.settings = settings
        self.changed.emit()

    def replace_table(self, name: str, file: str | None) -> None:
        """None restores the table's default."""
        self.failed.emit(self._alarm)
        if self.session and self.watched.history.setup:
            self.send(ReplaceTable(name, file))
        else:
            files = dict(self.settings.table) | {name: file or ""}
            self.apply(replace(self.settings, table=tuple(sorted(one for one in files.items() if one[1]))))

    def _confirm_card_pause(self, names: set[str]) -> bool:
        """A card must be stopped to be given new buffers. One confirmation covers the rest of the run."""
        if self._may_pause_card or not (self.settings.source.startswith("py:") and names & _RING_OPTIONS):
            return True
        question = "This change stops the card briefly and loses data. So does every later change of the ring."
        self._may_pause_card = self.ask(question, "Apply the change")
        return self._may_pause_card

    def take_advice(self, advice: Advice) -> None:
        advised = self.settings.with_options(advice.options)
        self.undo_steps.append({name: getattr(self.settings, name) for name in advised.differences(self.settings)})
        self.apply(advised)
        if self.settings != advised:
            del self.undo_steps[-1:]

    def undo(self) -> None:
        if self.undo_steps and self._check_control():
            self.apply(replace(self.settings, **self.undo_steps.pop()))  # type: ignore[arg-type]

    def record(self, path: str | None, replaces: bool = False) -> None:
        """Start recording, and start a run if none is running. A path of None ends the recording."""
        command = protocol.Record(path, replaces)
        self._return_to_run()
        if self.session:
            self._command(command)
        elif path:
            self.start(lambda: self._command(command))

    def close(self) -> None:
        self._after_stop = None
        super().close()
