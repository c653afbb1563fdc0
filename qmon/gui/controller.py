"""Starting, stopping and restarting runs, and changing their settings, on the operator's behalf."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from qmon.analysis.advice.advice import Advice
from qmon.analysis.run_view import RunView
from qmon.analysis.saving import current_saving
from qmon.analysis.status import State, Status
from qmon.client.link import Address
from qmon.client.station import StationClient
from qmon.gui.stations.follower import Follower
from qmon.model.changes import OptionChanges
from qmon.model.errors import QmonError
from qmon.model.processing import ReplaceTable, TableStatus
from qmon.model.settings import LIVE_OPTIONS, Settings
from qmon.model.source_kinds import kind_named
from qmon.model.units import exact_number
from qmon.station.link import protocol
from qmon.station.link.protocol import Answer
from qmon.station.permissions import fixed_options, needs_new_run
from qmon.workloads.file import BUILT_IN, Spec, load_workload, with_valid_parameters

_RING_OPTIONS = {"buffers", "batch", "memory"}


class Controller(Follower):
    """Turns the operator's actions into commands, and asks first if one would lose data or replace a file."""

    def __init__(
        self, settings: Settings, ask: Callable[[str, str], bool], choose: Callable[[str, Sequence[str]], str | None]
    ) -> None:
        super().__init__(settings, choose)
        self.ask = ask
        self.experimenting = False  # an experiment is using the device, so no run may start
        self.undo_steps: list[dict[str, object]] = []
        self._after_stop: Callable[[], object] | None = None  # called when the run has drained
        self._may_pause_card = False
        self._announcements: list[str] = []  # for the next run
        self._cleared_tables: set[str] = set()  # since the run ended; the next one does not inherit their captures

    @property
    def _is_drafting(self) -> bool:
        return self._after_stop is not None

    @property
    def captured_tables(self) -> list[str]:
        """The tables of the run whose values come from a capture, and are in no file."""
        history = self.watched.history
        if not (history.setup and (status := history.latest_event(TableStatus))):
            return []
        others = {*dict(history.setup.settings.table), *self._cleared_tables}
        return [name for name, origin in status.origins.items() if origin and name not in others]

    @property
    def pending_options(self) -> list[str]:
        """The options whose new values the running engine has yet to apply or refuse."""
        if not (self.session and self.state and self.watched.history.setup):
            return []
        return [name for name in self.settings.differences(self.state.settings) if name in LIVE_OPTIONS]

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

    def _replace(self, watched: RunView, station: StationClient | None, path: Path | None) -> None:
        self._cancel_restart()
        super()._replace(watched, station, path)

    def _cancel_restart(self) -> None:
        """An experiment that is waiting for the run to stop still goes ahead."""
        if not self.experimenting:
            self._after_stop = None

    def _begin_run(self) -> None:
        self._may_pause_card = False
        self.undo_steps.clear()
        self._cleared_tables.clear()
        super()._begin_run()
        if self._announcements and self.session and self.state and not self.watched.history.finished:
            self.failed.emit("\n".join(self._announcements))
            self._announcements = []

    def attach(self, address: Address) -> None:
        self._announcements = []
        super().attach(address)

    def tick(self) -> None:
        super().tick()
        if (act := self._after_stop) and not (self.visits.leaving or (self.station and self.station.busy)):
            self._after_stop = None
            act()

    def _return_to_run(self) -> bool:
        """If a file is shown while a station is running, show that station again."""
        if self.station is None and self.last_station and self.last_station.running:
            self.show(self.last_station)
            return True
        return False

    def start(self, then: Callable[[], object] = lambda: None) -> None:
        """Starts a run with the present settings. `then` is called once commands would reach that run."""
        if not (self.experimenting or self._return_to_run()) and self._check_control():
            self._request_run(then)

    def _request_run(self, then: Callable[[], object]) -> None:
        wanted = self.settings
        settings = self._with_consent(self._with_valid_parameters())
        station = self.last_station
        if settings is None:
            if self.session:
                self._adopt_station_settings()
            self.changed.emit()
            return
        self._announcements = [
            f"The workload does not accept {name}={exact_number(value)}, so this run starts without that value."
            for name, value in wanted.param
            if (name, value) not in settings.param
        ]
        if station and (
            station.absent or not self._can_host(station, settings) or (station.state and station.state.error)
        ):
            self._announcements += (
                f"The captured table {name} ended with the last engine process, so this run uses its default."
                for name in self.captured_tables
            )
        if station is None or station.absent:
            self._launch(settings, then)
        elif self._can_host(station, settings):
            self.show(station)
            self.settings = replace(settings, force=wanted.force)
            station.start_run(settings, partial(self._started, station, then), tuple(self._cleared_tables))
        elif station.address.host:
            self.failed.emit(f"These settings need a new station. Start one on {station.address.host}.")
        else:  # the old station must first release its name and the device
            station.ask(protocol.EndStation(), lambda _: self._launch(settings, then))

    @staticmethod
    def _can_host(station: StationClient, settings: Settings) -> bool:
        return station.state is not None and not fixed_options(station.state.settings, settings)

    def _started(self, station: StationClient, then: Callable[[], object], answer: Answer) -> None:
        self._answered(station, answer)
        if answer.error is None:
            then()

    def _with_consent(self, settings: Settings) -> Settings | None:
        question = f"Close {self.path and self.path.name}, and start a new run with the source {settings.source}?"
        if self.path and not self.ask(question, "Start a new run"):
            return None
        taken = [] if settings.force or self.remote else self._files_taken(settings)
        if not taken:
            return settings
        agreed = self.ask(f"Starting would replace {' and '.join(map(str, taken))}.", "Replace")
        return replace(settings, force=True) if agreed else None

    def _files_taken(self, settings: Settings) -> list[Path]:
        """The files of a run with these settings that hold something, or will when the present run has ended."""
        folder = Path(self.state.folder if self.state else "")
        paths = [folder / Path(name).expanduser() for name in (settings.output, settings.record) if name]
        return [path for path in paths if path.is_file() and (self.session or path.stat().st_size)]

    def _launch(self, settings: Settings, then: Callable[[], object]) -> None:
        if self.visits.leaving:
            return
        try:
            self.show(StationClient.launch_for(settings))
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
        station = self.station
        if station and (station.running or station.restarting):
            self._cancel_restart()
            self._command(protocol.StopRun(drains=station.restarting or not station.stopping))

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
        """The station stops its run only after the engine has accepted the new settings."""
        self._return_to_run()
        station = self.station
        state = self.state if self.session else None
        # A station of `qmon run` refuses to restart, in its own words.
        needs_no_consent = (station and station.restarting) or (state and state.single_run)
        if self._check_control() and (needs_no_consent or self.may_interrupt(what)):
            self.settings = settings
            if state and state.single_run and station:
                station.start_run(settings, partial(self._answered, station))
            elif (
                station
                and station.state
                and not self.experimenting
                and (self.remote or self._can_host(station, settings))
            ):
                self._request_run(lambda: None)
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
        self.failed.emit(self._alarm)
        self.apply(replace(settings, param=(), measure=()) if settings.workload != self.settings.workload else settings)

    def apply(self, settings: Settings, reload: bool = False) -> None:
        """Change the running acquisition, or restart it if the change needs a new run."""
        if not self._check_control():
            return
        station = self.station
        changes = OptionChanges.between(self.settings, replace(settings, force=self.settings.force))
        if station and not self._is_drafting and (station.restarting or (station.running and not station.stopping)):
            if needs_new_run(changes.names) or not (self.remote or self._can_host(station, settings)):
                self.restart(settings, "This change")
                return
            if not self._confirm_card_pause(changes.names):
                settings = self.settings
            elif changes.paths or reload:
                self.failed.emit(self._alarm)
                station.change(changes, reload, partial(self._answered, station))
        self.settings = settings
        self.changed.emit()

    def replace_table(self, name: str, file: str | None) -> None:
        """None restores the table's default."""
        self.failed.emit(self._alarm)
        if self.session and self.watched.history.setup:
            self.send(ReplaceTable(name, file))
        else:
            if file is None:
                self._cleared_tables.add(name)
            files = dict(self.settings.table) | {name: file or ""}
            self.apply(replace(self.settings, table=tuple(sorted(one for one in files.items() if one[1]))))

    def _confirm_card_pause(self, names: set[str]) -> bool:
        """A card must be stopped to be given new buffers. One confirmation covers the rest of the run."""
        if self._may_pause_card or not (kind_named(self.settings.source).pauses_for_ring and names & _RING_OPTIONS):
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
