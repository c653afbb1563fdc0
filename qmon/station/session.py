"""One live run: starts the engine, forwards changes of settings, and keeps the history."""

import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Lock

from qmon.analysis.advice.advice import Assessment
from qmon.analysis.advice.analyst import Analyst
from qmon.analysis.history.history import History
from qmon.analysis.run_view import RunView
from qmon.analysis.saving import current_saving
from qmon.analysis.status import format_hint, shortfall
from qmon.analysis.summary import Summary, summarise
from qmon.model.errors import BadInput
from qmon.model.messages import (
    Change,
    Changed,
    Finished,
    Message,
    Note,
    Notice,
    Refused,
    Report,
    RunRequest,
    Start,
    Stop,
)
from qmon.model.results.saving import CUT_SHORT, AbandonResults, SavingStatus
from qmon.model.settings import Settings
from qmon.station.engines import Engine, start_engine
from qmon.station.recorder import Journal, Recorder, claim_for_run
from qmon.station.trigger import TRIGGER_OPTIONS, Trigger
from qmon.storage.recording.writer import append_note

THREAD_WARNING = "The engine shares this process, so painting and analysis can themselves cause overruns."
_PUMP_S = 0.03
_MAX_SILENCE_STEP_S = 0.25
_SILENCE_MARGIN_S = 2
_SAVING_STOPPED = "Saving has stopped."
_ABANDON_S = 3  # time for the engine to list its unwritten results, before it is killed
_LONGEST_START_S = 60


def _with_trigger(settings: Settings, of: Settings) -> Settings:
    return replace(settings, **{name: getattr(of, name) for name in TRIGGER_OPTIONS})


class Session(RunView):
    """One run of the engine, with its history, analysis, recorder and trigger. Its owner calls `pump` in a loop.

    An engine that is passed in is left running for the next session, unless it has failed.
    """

    def __init__(
        self, settings: Settings, engine: Engine | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.settings = settings  # the latest requested settings that were not refused
        self.history = History()
        self.analyst = Analyst(self.history)
        self.alarm: str | None = None  # why the recording stopped by itself
        self._first, self._owns_engine, self._clock = settings, engine is None, clock
        self._silent_s, self._looked_s, self.stopping = 0.0, clock(), False
        self._taps: tuple[Callable[[Message], None], ...] = ()
        self._tapping = Lock()
        self._told: deque[Notice | Note] = deque()
        self._fell_short = self._hinted = False
        self._journal = Journal()
        self._recorder: Recorder | None = None
        self.recorded: Path | None = None  # the recording that was closed because the run ended
        record = claim_for_run(settings.record, settings.force, settings) if settings.record else None
        # Avoid a reference cycle: an ended run's history would stay in memory until a full garbage collection.
        session = weakref.proxy(self)
        self._trigger = Trigger(settings, self._journal, self.analyst, self.history, lambda one: session.tell(one))
        with ExitStack() as services:
            if settings.metrics_port:
                from qmon.station.metrics import Metrics

                metrics = Metrics(settings.metrics_host, settings.metrics_port)
                services.callback(metrics.close)
                self.add_tap(metrics.update)
            self.engine = engine or start_engine(settings.engine)
            self._services = services.pop_all()
        if record:
            self._record(record)
        self.engine.tap = self._tap
        if self.engine.kind == "thread":
            self.tell(Notice(THREAD_WARNING))
        self._kill_at_s: float | None = None
        self.engine.send(Start(settings))

    def _tap(self, message: Message) -> None:
        with self._tapping:
            self._journal.add(message)
            for tap in self._taps:
                tap(message)

    def add_tap(self, tap: Callable[[Message], None]) -> None:
        """Call `tap` with every later message, on the engine's reader thread, so a busy owner cannot delay it."""
        self._taps += (tap,)

    def remove_tap(self, tap: Callable[[Message], None]) -> None:
        self._taps = tuple(one for one in self._taps if one != tap)

    @property
    def running(self) -> bool:
        return self.history.finished is None

    def tell(self, message: Notice | Note) -> None:
        """Add a notice or note, from any thread. The next `pump` puts it into the history."""
        self._tap(message)
        self._told.append(message)

    def note(self, text: str) -> Path | None:
        self.tell(note := Note(self.history.now_ns, text))
        if self.running or self._recorder:
            return self.recording
        if self.recorded:
            append_note(self.recorded, note)
        return self.recorded

    def change(self, settings: Settings, reload: bool = False, tables: tuple[str, ...] = ()) -> None:
        """Ask the engine to apply these settings. Trigger options are ignored: use `set_trigger` for them."""
        self.settings = _with_trigger(settings, self.settings)
        self.engine.send(Change(_with_trigger(settings, self._first), reload, tables=tables))

    def vet(self, settings: Settings) -> None:
        """Validate settings for a new run. The engine replies `SettingsAccepted` or `Refused`, unless it ends first."""
        self.engine.send(Change(settings, vets=True))

    def send(self, request: RunRequest) -> None:
        self.engine.send(request)

    def set_trigger(self, settings: Settings) -> None:
        """Apply the trigger options in these settings. Raises BadInput if the folder cannot be used."""
        self._trigger.set(settings)
        self.settings = _with_trigger(self.settings, settings)

    @property
    def triggered_ns(self) -> int | None:
        """When the trigger last fired."""
        return self._trigger.fired_ns

    @property
    def saving(self) -> bool:
        """Whether a recording or trigger capture is still being finished, or a notice is queued for `pump`."""
        return self._trigger.saving or bool(self._told) or bool(self._recorder and not self.running)

    @property
    def recording(self) -> Path | None:
        return self._recorder.path if self._recorder else None

    def start_recording(self, path: Path | str, force: bool = False) -> None:
        """The recording has the whole run's summaries, and detail from a few seconds ago."""
        if self._recorder:
            raise BadInput(f"The run is being recorded in {self._recorder.path}. Stop that recording first.")
        if not self.running:
            raise BadInput("The run has ended. Start another one to record it.")
        self._record(claim_for_run(path, force, self.settings))

    def _record(self, path: Path) -> None:
        with self._tapping:
            self._recorder = Recorder(path, self.settings.record_limit, self._journal, self.analyst, self.history)
            self.add_tap(self._recorder.add)
        self.alarm = None

    def stop_recording(self) -> None:
        """Returns when the file is complete."""
        recorder, self._recorder = self._recorder, None
        if recorder:
            self.remove_tap(recorder.add)
            recorder.close()
            if recorder.error:
                self.alarm = f"The recording has stopped. {recorder.error}"
                self.tell(Notice(self.alarm))
            elif self.history.finished and self.history.setup:
                self.recorded = recorder.path

    def stop(self) -> None:
        """The first call drains the ring and ends the run. A second call ends it without draining."""
        setup = self.history.setup
        if not self.stopping:
            self.stopping = True
            if setup is None:
                self._silent_s = 0  # it may have waited for its source for hours
            self.engine.send(Stop())
        elif self._kill_at_s is None and setup and (setup.settings.output or current_saving(self.history)):
            self._kill_at_s = self._clock() + _ABANDON_S
            self.engine.send(AbandonResults())
        else:
            self.engine.kill(CUT_SHORT)

    def pump(self, timeout_s: float = 0) -> list[Message]:
        messages: list[Message] = []
        ended_before = not self.running
        end_s = self._clock() + timeout_s + _PUMP_S
        while self.running and (not messages or self._clock() < end_s):
            if (message := self.engine.inbox.get(0 if messages else timeout_s)) is None:
                break
            self._handle(message)
            messages.append(message)
            self.analyst.update()
            self._trigger.see(message)
        self._check_engine(bool(messages))
        if not (self.running or messages):
            self._trigger.wait(timeout_s)
        return messages + self._update_recorder(ended_before)

    def _update_recorder(self, ended_before: bool = True) -> list[Message]:
        """The recording stays open for one `pump` after the run ends, so that notices about the end are saved."""
        if recorder := self._recorder:
            if recorder.error or (ended_before and not self._trigger.saving):
                self.stop_recording()
            else:
                recorder.share_findings()
        told: list[Message] = [self._told.popleft() for _ in range(len(self._told))]
        for message in told:
            self.history.add(message)
        return told

    def _handle(self, message: Message) -> None:
        if isinstance(message, Changed):
            self.analyst.update(closing=True)
            # Loading or capturing a table changes its setting, without a request from this session.
            if self.history.setup and self.settings.table == self.history.setup.settings.table:
                self.settings = replace(self.settings, table=message.setup.settings.table)
        self.history.add(message)
        if isinstance(message, Refused | Changed) and self.history.setup:
            asked = message.settings if isinstance(message, Refused) else message.setup.settings
            if _with_trigger(asked, self.settings) == self.settings:
                self.settings = _with_trigger(self.history.setup.settings, self.settings)
        if isinstance(message, Report):
            self._check_rate()
        if isinstance(message, SavingStatus):
            if message.error:
                self.alarm = f"{_SAVING_STOPPED} {message.error}"
            elif (self.alarm or "").startswith(_SAVING_STOPPED):  # it has been started again
                self.alarm = None
        if isinstance(message, Finished):
            self.engine.tap = None
            if message.error is not None and message.error.exit_status == 1:  # its device may be in any state
                self.engine.kill("The engine process was ended after a failure.")

    def _check_rate(self) -> None:
        history = self.history
        if history.totals.held_ns > history.recent[0][1].held_ns:  # qmon held the source back
            return
        if not self._fell_short and (text := shortfall(history)):
            self._fell_short, self._hinted = True, self._hinted or bool(format_hint(history))
            self.tell(Notice(text))
        if not self._hinted and (text := format_hint(history)):
            self._hinted = True
            self.tell(Notice(text))

    def _check_engine(self, heard: bool) -> None:
        """Kill an unresponsive engine. Time in which this process was suspended does not count."""
        elapsed_s, self._looked_s = self._clock() - self._looked_s, self._clock()
        self._silent_s = 0 if heard else self._silent_s + min(elapsed_s, _MAX_SILENCE_STEP_S)
        setup = self.history.setup
        if not (self.running and self.engine.alive):
            return
        if self._kill_at_s is not None and self._clock() > self._kill_at_s:
            self.engine.kill(CUT_SHORT)
        elif setup is None:
            if self.stopping and self._silent_s > _LONGEST_START_S:
                self.engine.kill(f"The run was stopped, and had still not started after {self._silent_s:.0f} s.")
        elif self._silent_s > setup.patience_s + _SILENCE_MARGIN_S:
            silence = f"The engine has not answered for {self._silent_s:.0f} s, so qmon ended it."
            self.engine.kill(f"{silence} {setup.hang_advice}")

    @property
    def silent_s(self) -> float:
        """Time since the last message from a running engine."""
        return self._silent_s if self.running and self.history.setup else 0.0

    def wait(self) -> None:
        while self.running:
            self.pump(0.1)
        self._update_recorder()

    @property
    def assessment(self) -> Assessment:
        return self.analyst.current

    def summary(self) -> Summary:
        return summarise(self.history, self.analyst.overall)

    def close(self) -> None:
        if self._owns_engine or self.running or not self.engine.alive:
            self.engine.close()
            while self.running and self.pump():
                pass
        self._trigger.close()
        self.stop_recording()
        self._update_recorder()
        self._services.close()
