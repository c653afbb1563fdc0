"""`qmon.start`, `qmon.attach`, and the `Run` that they return."""

import os
import time
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from numpy.typing import NDArray

from qmon.analysis.status import Status
from qmon.client.link import Address
from qmon.client.script.acquiring import collect, describe_loss
from qmon.client.script.following import Following
from qmon.client.script.links import Links
from qmon.client.script.options import as_text, as_texts, settings_from, take_arrays
from qmon.client.script.results import DataLost, Results, SourceEnded, Timeout
from qmon.client.station import StationClient
from qmon.ipc import pictures
from qmon.model.changes import OptionChanges
from qmon.model.errors import Failure, QmonError
from qmon.model.processing import CAPTURED_RECORDS, CaptureTable, FetchTable, ReplaceTable, ResetState
from qmon.model.results.reading import Play
from qmon.model.results.saving import StartSaving, StopSaving, save_request
from qmon.model.settings import FLAG, Kind, count, parse_as, seconds
from qmon.model.summary import SaveSummary, Summary
from qmon.model.units import counted
from qmon.station.background import Launch
from qmon.station.link import protocol
from qmon.station.link.protocol import Answer, Command

FileName = str | os.PathLike[str]

_RECORDS = count(1, 10**9)
_TIMEOUT = seconds(0, 1e8)
_LAUNCH_S = 60
_FIRST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 0.1


def start(config: FileName | None = None, **options: Any) -> "Run":
    """Starts a run, with the options of `qmon run` by their names. It ends when it is stopped, or the script ends.

    Returns once the run is acquiring, or is waiting for its source. A file waits for the first call that needs it.
    """
    arrays = take_arrays(options)
    settings = settings_from(config, options)
    keeper = StationClient.launch_for(settings, Launch(settings, is_scripted=True), "state")
    try:
        keeper.await_state(_LAUNCH_S)
        _await_ready(keeper)
    except BaseException:
        keeper.close()
        assert keeper.launch
        keeper.launch.wait()
        raise
    run = Run(keeper)
    try:
        run.set(table=arrays)
    except BaseException:
        run.close()
        raise
    return run


def attach(name: str) -> "Run":
    """Joins a run that `qmon list` shows, or `HOST:NAME` on another computer."""
    return Run(StationClient.connect(Address.parse(str(name))))


def _await_ready(client: StationClient) -> None:
    def is_settled() -> bool:
        state = client.await_state()
        return state.has_started or state.awaits_source or not state.running

    client.poll_until(is_settled)
    if error := client.await_state().error:
        raise error


def _checked(kind: Kind, name: str, value: Any) -> Any:
    return parse_as(kind, name, as_text(name, value))


def _deadline_s(timeout_s: float | None) -> float | None:
    return None if timeout_s is None else time.monotonic() + _checked(_TIMEOUT, "timeout_s", timeout_s)


class Run:
    """A run, as a script sees it. Each call returns once it has taken effect, and any thread may make one.

    Leaving its `with` block stops a run that the script started, and only detaches from another.
    """

    def __init__(self, keeper: StationClient) -> None:
        self._links = Links(keeper)

    @property
    def name(self) -> str:
        """For `qmon attach NAME` and the other commands."""
        return str(self._links.address)

    def __repr__(self) -> str:
        return f"<Run {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        """What leaving the `with` block does."""
        try:
            if self._links.keeper.launch:
                self.stop()
        finally:
            self._links.close()

    def _call(self, command: Command) -> Answer:
        with self._links.lend() as reader:
            return reader.client.call(command)

    def _call_and_play(self, command: Command) -> Answer:
        """For a command that needs records. A file that was waiting starts just after it."""
        answers: list[Answer] = []
        with self._links.lend() as reader:
            reader.client.ask(command, answers.append)
            reader.client.ask(Play())
            try:
                return reader.client.await_answer(answers)
            except QmonError as error:
                if reader.client.running and not reader.client.stopping:
                    raise
                raise SourceEnded(str(error)) from None

    def _first_record(self, command: Command) -> int:
        return self._call(command).first_record or 0

    # Results

    def acquire(self, n: int, reset: bool = False, gaps: bool = False, timeout_s: float | None = None) -> Results:
        """The results of the next `n` records that begin after this call.

        With `reset`, averages and filters begin again exactly at the first. Raises DataLost if one is missing or
        incomplete, unless `gaps`; SourceEnded if the run ends first; and Timeout.
        """
        n = _checked(_RECORDS, "n", n)
        reset = _checked(FLAG, "reset", reset)
        deadline_s = _deadline_s(timeout_s)
        with self._links.lend() as reader:
            results = collect(reader, n, reset, deadline_s)
        if not gaps and (results.missing or results.incomplete):
            raise DataLost(describe_loss(results), results)
        return results

    def results(self, timeout_s: float | None = None) -> Following:
        """Every record from now on, in pieces, until the run ends. What a slow loop misses is in their `gaps`.

        Waiting longer than `timeout_s` for a piece raises Timeout, after which the iterator can go on.
        """
        return Following(self._links, None if timeout_s is None else _checked(_TIMEOUT, "timeout_s", timeout_s))

    def save(
        self, file: FileName, records: int | None = None, duration: float | str | None = None, **options: Any
    ) -> "Save":
        """Saves from now on, with the options of `qmon save`. Returns once the file is open."""
        given = {"records": records, "duration": duration, **options}
        texts = {name: as_text(name, value) for name, value in given.items() if value is not None}
        request = save_request(os.fspath(file), texts, is_local=not self._links.address.host)
        return Save(self, request, self._call_and_play(request).first_record)

    # Settings, state and tables

    def set(self, **options: Any) -> int:
        """Changes options as `qmon set` does. Returns the first record that has all the changes.

        A table may be given as an array, and None brings back an option's or a table's default.
        """
        requests = [ReplaceTable(name, None, values) for name, values in take_arrays(options).items()]
        texts = as_texts(options)
        first_record = 0
        if texts:
            with self._links.lend() as reader:
                reader.client.call(protocol.Ping())
                first_record = reader.client.set_options(texts.items()).first_record or 0
        return max([first_record, *map(self._first_record, requests)])

    def reset(self) -> int:
        """Makes averages and filters begin again. Returns the record at which they do."""
        return self._first_record(ResetState())

    def reload(self) -> int:
        """Reads the workload's files again. Returns the first record that the edited workload processes."""
        return self._first_record(protocol.SetOptions(OptionChanges(), reload=True))

    def restart(self, **options: Any) -> None:
        """Stops the run and starts another, for options that cannot change during one. Records count from 0 again."""
        texts = as_texts(options)
        with self._links.lend() as reader:
            client = reader.client
            client.call(protocol.Ping())
            settings = client.changes_for(texts.items()).applied_to(client.await_state().settings)
            client.call(protocol.StartRun(settings))
            _await_ready(client)

    def capture(self, table: str, records: int = CAPTURED_RECORDS) -> int:
        """Fills a table with the mean of the next records. Returns the first record that is processed with it."""
        return self._call_and_play(CaptureTable(table, _checked(_RECORDS, "records", records))).first_record or 0

    def table(self, name: str) -> NDArray[Any]:
        """The values that a table has now."""
        values = self._call(FetchTable(name)).values
        assert values is not None
        return values

    # The run as a whole

    def status(self) -> Status:
        """What the window's status line shows: `state`, `reason`, and the figures of the last few seconds."""
        return self._fetch("glance").glance.status

    def summary(self) -> Summary:
        """The summary so far, with the keys of `--json`."""
        return self._fetch("summary").summary()

    def _fetch(self, wanted: protocol.Wanted) -> StationClient:
        try:
            with self._links.lend() as reader:
                reader.client.fetch(wanted)
                return reader.client
        except QmonError:
            if self._links.await_end():
                return self._links.keeper
            raise

    def note(self, text: str) -> None:
        """Adds a note to the run's events and its recording."""
        self._call(protocol.note(str(text)))

    def acknowledge(self) -> None:
        """Clears the warning of a loss or a failure, so that a new one shows. The counts are kept."""
        self._call(protocol.Acknowledge())

    def record(self, file: FileName | None, force: bool = False) -> None:
        """Records the run's timing in a `.qmon` file. None ends the recording."""
        self._call(protocol.Record(None if file is None else self._on_station(file), force))

    def _on_station(self, file: FileName) -> str:
        return os.fspath(file) if self._links.address.host else str(Path(file).expanduser().absolute())

    def screenshot(self, file: FileName) -> None:
        """Saves a picture of the run's window, as PNG, SVG or PDF. It needs no display."""
        pictures.draw_station(self.name, Path(file))

    def wait(self, timeout_s: float | None = None) -> Summary:
        """Waits until the run has ended by itself and its files are closed. Raises its error, if it failed."""
        deadline_s = _deadline_s(timeout_s) or float("inf")
        with suppress(QmonError), self._links.lend() as reader:  # the summary tells of a station that has ended
            client = reader.client
            client.ask(Play())
            client.call(protocol.Ping())
            client.poll_until(lambda: not client.busy or time.monotonic() > deadline_s)
        summary = self.summary()
        if summary["error"]:
            raise Failure(summary["error"])
        if not summary["ended"]:
            raise Timeout(f"The run of {self.name} is still going.")
        return summary

    def stop(self) -> Summary:
        """Ends the run as `qmon stop` does, whoever started it. Returns its final summary."""
        with suppress(QmonError):  # it has ended already, or the summary tells why it cannot be reached
            self._call(protocol.EndStation())
        self._links.await_end()
        if launch := self._links.keeper.launch:
            launch.wait()
        return self.summary()


class Save:
    """A save that `Run.save` has started. It goes on without the script."""

    def __init__(self, run: Run, request: StartSaving, first_record: int | None) -> None:
        self.first_record = first_record
        self._run = run
        self._key = request.key
        self._wanted = request.options.records or 0

    def status(self) -> SaveSummary:
        """Its entry of the summary's `saves`."""
        summary = self._run.summary()
        for save in summary["saves"]:
            if save["key"] == self._key:
                if summary["error"] and not save["closed"]:
                    raise Failure(f"The run ended without closing {save['place']}. {summary['error']}")
                return save
        raise Failure("The station no longer lists this save.")

    def wait(self, timeout_s: float | None = None, gaps: bool = False) -> SaveSummary:
        """Returns once the save has ended and is on the disk. Raises DataLost if it lacks records, unless `gaps`."""
        deadline_s = _deadline_s(timeout_s) or float("inf")
        pause_s = _FIRST_PAUSE_S
        while not (save := self.status())["closed"]:
            if time.monotonic() > deadline_s:
                raise Timeout(f"{save['place']} is still being saved.")
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        if save["error"]:
            raise Failure(save["error"])
        if save["records"] + save["skipped"] + save["missing"] < self._wanted:
            raise SourceEnded(f"{save['place']} has only {save['records']:,} of the {counted(self._wanted, 'record')}.")
        if (lacking := save["skipped"] + save["missing"]) and not gaps:
            raise DataLost(f"{save['place']} lacks {counted(lacking, 'record')}. {save['why_skipped'] or ''}".strip())
        return save

    def stop(self, gaps: bool = False) -> SaveSummary:
        """Ends the save now, and waits for it."""
        self._wanted = 0
        with suppress(QmonError):  # it has ended already, or `wait` says why it cannot
            self._run._call(StopSaving(self._key))
        return self.wait(gaps=gaps)
